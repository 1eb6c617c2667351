# SPDX-License-Identifier: GPL-2.0
"""The oddities of real adapters, as the stand-in imitates them. It warns of any misuse."""
import errno
import time

from lab import standin
from lab.host import until
from rds import (BACKENDS, CSWP, FADD, FENCE, INVALIDATE, KIB, MASKED_FADD, MIB, NOTIFY,
                 OTHER_ERROR, PAGE, REMOTE_ERROR, SILENT, SUCCESS, SYSCTL, USE_ONCE, WRITE, Socket,
                 connected, connection, counting, fresh_lane, has_struck, inject, needs, pair,
                 parametrize, pool, raises, replace_device, sockaddr, tracing, within)
from test_atomics import counter
from test_malformed import GREETING, PORT, offer
from test_rdma import behind_reads
from test_resets import DEAD_KEY, statuses, tear_down


def with_oddity(host, name, value=1):
    """Give the host a new device of which nothing is known yet, until the test is over."""
    host.undo.callback(replace_device, host)
    host.set(f"{standin.PARAMETERS}/{name}", value)
    replace_device(host)


@needs("cxgb4")
def test_write_waits_for_a_fenced_read(a, b):
    owner, user = pair(a, b, tos=fresh_lane())
    remote, copy, source = owner.buffer(8 * KIB), user.buffer(8 * KIB), user.buffer(PAGE)
    cookie = owner.get_mr(remote)
    a.cut()  # Both wait for the connection, and then share a frame.
    user.rdma(cookie, copy, FENCE | SILENT, payload=b"")
    user.rdma(cookie, source, WRITE | NOTIFY, remote.size - PAGE)
    a.mend()
    assert user.status() == (0, SUCCESS) and owner.receive().data == b"done"
    assert copy.holds(remote) and remote[-PAGE:].holds(source)


@needs("cxgb4")
def test_write_waits_for_a_fenced_read_with_an_older_peer(a, b):
    """With version 2 the WRITE waits anyway. Both are queued until the peer's hello comes."""
    b.undo.callback(replace_device, b, b.fabric)
    replace_device(b, "siw")  # for the scripted peer
    tos = fresh_lane()
    user = Socket(a, tos=tos)
    page, peer = user.buffer(PAGE), sockaddr(b.address, 9)
    b.spawn(f"rds-peer connect {b.address} {a.address} {PORT} {offer(b.address, a.address, tos)} "
            f"wait:2000 {' '.join(GREETING)} hangup")
    until("it is accepted", lambda: connection(a, b, tos)["state"] == "up")
    with tracing(a, "rds_ib_post_send", "rds_ib_completion", on=connection(a, b, tos)) as hits:
        user.rdma(DEAD_KEY, page, FENCE | NOTIFY, to=peer)
        user.rdma(DEAD_KEY, page, WRITE, to=peer)
        user.status()
    assert behind_reads(hits) == [[]]


@needs("cxgb4")
@parametrize("has_run", (0, 1))
def test_replay_maps_the_pages_anew(a, b, has_run):
    owner, user = connected(a, b)
    target = owner.buffer(64 * PAGE)
    owner.get_mr(target)
    b.cut()
    owner.send(b"in flight")
    a.reset_all()
    with counting(a) as grown:
        inject(a, "flush", skip=has_run)
        cookie = owner.offer(target)
    b.mend()
    assert has_struck(a, "flush") and (has_run or grown["ib_frmr_replayed"])
    assert user.receive().data == b"in flight"
    assert user.receive().cookie == cookie and user.can_write(cookie, target)


@needs("cxgb4")
def test_loopback_qp_is_rebuilt_for_an_exiting_process(a):
    a.set(f"{SYSCTL}/mr_grace_ms", 60000)
    owner = Socket(a)
    owner.keep_to_one_shard()
    page = owner.buffer(PAGE)
    owner.get_mr(page)
    inject(a, "post")
    with raises(errno.EAGAIN):
        owner.get_mr(page)
    with counting(a) as grown:
        owner.agent.restart()
    assert grown["ib_loopback_builds"] == 1 and not a.pinned_pages()


@needs("cxgb4")
def test_region_over_the_devices_limit_is_named(a):
    owner = Socket(a)
    assert owner.get_mr(owner.buffer(128 * PAGE))
    with raises(errno.EMSGSIZE):
        owner.get_mr(owner.buffer(128 * PAGE, 1))
    until("it is logged", lambda: "524288 bytes is over the limit of 128 pages of 4096" in a.log())


@needs("cxgb4")
def test_qp_that_cannot_be_drained_is_still_replaced(a, b):
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    cookie = owner.share(target)
    assert user.is_refused(cookie, offset=PAGE) and user.can_write(cookie, target)


@needs("qedr")
def test_reset_does_not_wait_for_the_peer(a, b):
    owner, user = connected(a, b)
    cookie = owner.share(owner.buffer(PAGE))
    user.round_trip()
    a.cut()
    assert user.send_many(4, user.buffer(MIB)) == 4  # more than TCP takes
    tear_down(b, a)
    a.mend()
    assert owner.drain(4) == 4 and not user.is_refused(cookie)


@needs("irdma")
def test_refusal_is_reported_for_its_own_operation(a, b):
    owner, user = connected(a, b)
    source = user.buffer(PAGE)
    cookie = owner.share(owner.buffer(PAGE))
    user.round_trip()
    a.cut()
    user.send(b"in flight, and without a completion")
    with counting(b) as grown:
        for token, key in enumerate((cookie, cookie, DEAD_KEY)):
            user.rdma(key, source, WRITE | NOTIFY, token=token)
        a.mend()
        assert statuses(user, 3) == [(0, SUCCESS), (1, SUCCESS), (2, REMOTE_ERROR)]
        user.send(b"last")
        assert owner.drain(4) == 4
    assert grown["send_rdma_bytes"] == 3 * PAGE, "only what has failed is tried again"


@needs("hns")
def test_keys_die_without_local_invalidation(a, b):
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    owner.get_mr(target)
    with counting(a) as grown:
        cookie = owner.share(target, USE_ONCE | INVALIDATE)
        assert user.can_write(cookie, target) and a.pinned_pages() == 1
    assert grown["ib_rdma_mr_8k_free"] >= 1 and not grown["ib_loopback_builds"]
    assert user.is_refused(cookie)


@needs("hns")
def test_every_lane_has_a_service_level(a, b):
    assert connected(a, b, tos=0xff) and connection(a, b, 0xff)["state"] == "up"


@needs("bnxt_re")
def test_atomic_with_a_wrong_result_is_refused_and_others_work(a, b):
    owner, user, word, cookie, old = counter(a, b)
    for token, (kind, operands) in enumerate(((FADD, (2,)), (MASKED_FADD, (2, 0x80)))):
        user.atomic(kind, cookie, old, *operands, token=token)
        assert user.status() == (token, OTHER_ERROR)
    user.atomic(CSWP, cookie, old, 40, 7)
    assert user.status() == (0, SUCCESS) and owner.receive().data == b"done"
    assert word.words() == (7,) and "fails some atomics" in b.log()


@needs("bnxt_re")
def test_silent_peer_is_not_blamed_for_a_key(a, b):
    tos = fresh_lane()
    a.set(f"{SYSCTL}/ack_timeout", 15)
    left, _ = connected(a, b, tos=tos)
    b.cut()
    left.send(b"lost")
    until("it gives up", lambda: connection(a, b, tos)["last_drop"] != "none")
    assert connection(a, b, tos)["last_drop"] == "peer_silent"


@needs("mlx5 ours")
def test_ack_timeout_sets_how_soon_a_dead_link_is_noticed(a, b):
    tos = fresh_lane()
    a.set(f"{SYSCTL}/ack_timeout", 14)
    left, _ = connected(a, b, tos=tos)
    b.cut()
    with within(2, a):  # The CM's own timeout would take nearly 4 s.
        left.send(b"lost")
        until("it gives up", lambda: connection(a, b, tos)["last_drop"] == "peer_silent")


@needs("mlx5 ours")
def test_deepest_send_queue_still_connects(a, b):
    a.set(f"{SYSCTL}/max_send_wr", 8192)
    tos = fresh_lane()
    connected(a, b, tos=tos)
    assert connection(a, b, tos)["send_queue"].endswith("/4095")


@needs("mlx5 ours")
def test_host_that_posts_no_atomics_serves_a_peers(a, b):
    b.undo.callback(replace_device, b, b.fabric)
    replace_device(b, "mlx4")
    _, user, word, cookie, old = counter(a, b)
    user.atomic(FADD, cookie, old, 2)
    assert user.status() == (0, SUCCESS) and user.peer.receive() and word.words() == (42,)


@needs("mlx5 ours")
@parametrize("backend", BACKENDS)
def test_keys_work_where_they_cannot_allow_atomics(a, b, backend):
    with_oddity(a, "refuses_atomic_access")
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    with counting(a) as grown:
        assert user.can_write(owner.share(target, backend=backend), target)
    assert not grown["conn_reset"]


@needs("mlx4")
def test_trial_without_an_answer_stalls_nothing(a, b):
    with_oddity(b, "loses_own_packets")
    _, user, word, cookie, old = counter(a, b)
    other, _ = connected(b, a, tos=fresh_lane())
    page = other.buffer(PAGE)
    other.get_mr(page)
    user.atomic(FADD, cookie, old, 2, token=1)
    other.free_mr(other.share(page), INVALIDATE)
    assert user.has_nothing(), "the trial should still be running"
    assert user.status() == (1, OTHER_ERROR)
    with within(0.25, b):  # A trial takes three times as long.
        user.atomic(FADD, cookie, old, 2, token=2)
        assert user.status() == (2, OTHER_ERROR)
    assert word.words() == (40,)


@needs("mlx4")
@parametrize("loopback", ("with", "without"))
def test_freed_mr_serves_if_the_device_has_no_more(a, loopback):
    a.set(f"{SYSCTL}/mr_grace_ms", 60000)
    a.set(f"{standin.PARAMETERS}/no_loopback", int(loopback == "without"))
    with_oddity(a, "mr_limit", 4)
    owner = Socket(a)
    page = owner.buffer(PAGE)
    for _ in range(20):
        owner.free_mr(owner.get_mr(page))
    assert len({owner.get_mr(page) for _ in range(4)}) == 4
    with raises(errno.ENOMEM):
        owner.get_mr(page)


@needs("mlx4")
def test_loopback_qp_comes_back(a, b):
    def is_used_again():
        with counting(a) as grown:
            owner.get_mr(target)
        return grown["ib_fmr_registrations"]
    with_oddity(a, "no_loopback")
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    cookie = owner.get_mr(target)
    assert user.can_write(cookie, target) and not is_used_again()
    a.set(f"{standin.PARAMETERS}/no_loopback", 0)
    until("it is used again", is_used_again)
    owner.free_mr(cookie, INVALIDATE)
    assert user.is_refused(cookie)


@needs("qedr")
def test_keys_need_no_connection_without_a_loopback_qp(a, b):
    b.cut()
    replace_device(a)
    owner = Socket(a)
    target = owner.buffer(PAGE)
    freed, kept = owner.get_mr(target), owner.get_mr(target)
    owner.free_mr(freed, INVALIDATE)
    assert pool(a, "8k")["pinned_pages"] == 1 and "cannot connect to itself" in a.log()
    b.mend()
    _, user = connected(a, b)
    with counting(a) as grown:
        assert user.can_write(kept, target)
        user.round_trip()
        time.sleep(0.6)  # The connection is idle, and no message carries the next key.
        assert user.can_write(owner.get_mr(target), target)
    assert not grown["conn_reset"] and user.is_refused(freed)


@needs("mlx4")
@parametrize("skip", (0, 1))
def test_key_survives_its_qp_without_a_loopback_qp(a, b, skip):
    """The QP fails just before or just after the REG_MR is posted."""
    with_oddity(a, "no_loopback")
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    owner.share(target)
    owner.round_trip()
    time.sleep(0.6)  # so that the next post is the registration's
    with counting(a) as grown:
        inject(a, "flush", skip=skip)
        cookie = owner.share(target)
    assert has_struck(a, "flush") and (skip or grown["ib_frmr_replayed"] == 1)
    assert user.can_write(cookie, target)
