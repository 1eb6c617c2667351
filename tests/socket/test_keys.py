# SPDX-License-Identifier: GPL-2.0
"""The promises of docs/memory-registration.md, in its order."""
import errno
import re
import time

from lab.guest import Op, Sys, words
from lab.host import SOL_RDS, until
from lab.load import Load
from rds import (BACKENDS, CANCEL_SENT_TO, FREE_MR, GET_MR, INVALIDATE, KIB, MIB, NOTIFY,
                 PAGE, RDMA_DEST, RDMA_MAP, REMOTE_ERROR, SUCCESS, SYSCTL, USE_ONCE, WRITE, Socket,
                 connected, connection, control, core, counting, eventually, flows, fresh_lane,
                 has_struck, inject, needs, pair, parametrize, pool, raises, reload, replace_device,
                 reset, settle, sockaddr, tracing)
from test_rdma import largest

SPARE_MRS = 512


def long_grace(host):
    """Then only the mechanism under test can kill a key."""
    host.set(f"{SYSCTL}/mr_grace_ms", 60000)


def register_many(owner, count, buffer, backend="fmr", free=None):
    """Return the cookies of as many registrations as succeed, and the agent's reply."""
    args, cookie = owner.region(buffer)
    if backend == "fmr":
        calls = [(Sys.SETSOCKOPT, owner.fd, SOL_RDS, GET_MR, owner.agent.place(args), 32)]
    else:
        calls = [(Sys.SENDMSG, owner.fd, owner.header(b"", control(RDMA_MAP, args)), 0)]
    release = owner.agent.place(words([0, free or 0], 2))
    if free is not None:
        calls.append((Sys.SETSOCKOPT, owner.fd, SOL_RDS, FREE_MR, release, 16))
    reply, cookies = owner.repeat(count, *calls, watched=cookie.address, copy=release)
    return cookies, reply


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_exact_bounds(a, b, backend):
    owner, user = connected(a, b)
    for size, offset in ((1, 0), (1, 4095), (PAGE, 1), (8 * KIB, 4095), (largest(a), 1)):
        guarded = owner.buffer(size + 2 * PAGE, offset)
        before, target, after = guarded[:PAGE], guarded[PAGE:-PAGE], guarded[-PAGE:]
        cookie = owner.share(target, backend=backend)
        assert user.can_write(cookie, target)
        assert user.is_refused(cookie, offset=size)
        assert user.is_refused(cookie, offset=-1)
        assert before.is_intact() and after.is_intact()
    assert user.is_refused(cookie, size=2, offset=size - 1, flags=0)


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_unaligned_8k_comes_from_the_8k_pool(a, b, backend):
    owner, _ = connected(a, b)
    for size, name in ((8 * KIB, "8k"), (8 * KIB + 1, "1m")):
        with counting(a) as grown:
            owner.share(owner.buffer(size, 4095), backend=backend)
        assert grown[f"ib_rdma_mr_{name}_used"] == 1


def shared(a, b, backend, flags=0, process=0):
    """A key that b has, whose message is acked; and a socket of a's that outlives the owner."""
    _, user = connected(a, b)
    owner = Socket(a, process=process)
    owner.peer = user
    target = owner.buffer(8 * KIB, 100)
    cookie = owner.share(target, flags, backend)
    user.round_trip()
    return owner, user, target, cookie


def free_then_flush(owner, cookie):
    owner.free_mr(cookie)
    owner.free_mr(0)


WAYS_TO_KILL = {
    "invalidate": lambda owner, cookie: owner.free_mr(cookie, INVALIDATE),
    "cookie_0": free_then_flush,
    "close": lambda owner, _: owner.close(),
    "process_exit": lambda owner, _: owner.agent.restart(),
}


@core
@needs("ours full")
@parametrize("backend", BACKENDS)
@parametrize("way", WAYS_TO_KILL)
def test_dead_on_return(a, b, way, backend):
    long_grace(a)
    owner, user, _, cookie = shared(a, b, backend, process=1)
    assert a.pinned_pages() == 3
    WAYS_TO_KILL[way](owner, cookie)
    assert a.pinned_pages() == 0
    assert user.is_refused(cookie)


@needs("ours timed")
@parametrize("backend", BACKENDS)
def test_used_and_freed_keys_die_within_20_ms(a, b, backend):
    owner, user = connected(a, b)
    # The emulator translates code when it first runs.
    owner.free_mr(owner.share(owner.buffer(PAGE), backend=backend), INVALIDATE)
    for flags in (USE_ONCE, 0) * 3:
        target = owner.buffer(PAGE)
        with tracing(a, "rds_ib_mr_register", "rds_ib_mr_release", "rds_ib_mr_dead",
                     "rds_ib_mr_unpin") as hits:
            cookie = owner.share(target, flags, backend)
            stalled = a.seconds_stalled()
            assert user.can_write(cookie, target)
            if not flags:
                owner.free_mr(cookie)
            time.sleep(0.05)
            stalled = a.seconds_stalled() - stalled
            until("it is unpinned", lambda: not a.pinned_pages())
        assert [(event[10:], int(hit["key"], 0)) for _, event, hit in hits] == [
            (event, cookie) for event in ("register", "release", "dead", "unpin")]
        assert hits[3][0] - hits[1][0] < 0.020 + stalled
        assert user.is_refused(cookie)


@needs("ours full direct")
@parametrize("backend", BACKENDS)
def test_grace_keeps_a_freed_key_alive(a, b, backend):
    long_grace(a)
    owner, user, target, cookie = shared(a, b, backend)
    other = owner.get_mr(owner.buffer(1))
    owner.free_mr(cookie)
    owner.free_mr(other, INVALIDATE)
    settle()
    assert user.can_write(cookie, target) and a.pinned_pages() == 3


@core
@needs("ours full")
@parametrize("backend", BACKENDS)
def test_use_once_with_invalidate_is_dead_before_the_reply(a, b, backend):
    long_grace(a)
    owner, user, target, cookie = shared(a, b, backend, USE_ONCE | INVALIDATE)
    source = user.buffer(target.size)
    with counting(a) as grown:
        user.rdma(cookie, source, WRITE, to=owner.name)
        assert owner.receive().data == b"done"
        assert a.pinned_pages() == 0
    assert grown["ib_rx_held"] == 1
    assert target.holds(source) and user.is_refused(cookie)


@needs("ours debug")
def test_sustained_use_once_with_invalidate(a, b):
    owner, user = connected(a, b)
    target, source = owner.buffer(PAGE), user.buffer(PAGE)
    args, _ = owner.region(target, USE_ONCE | INVALIDATE)
    assert owner.send_many(40, b"key", control(RDMA_MAP, args)) == 40
    for _ in range(40):
        user.rdma(user.next().cookie, source, WRITE)
    assert owner.drain(40) == 40 and a.pinned_pages() == 0 and target.holds(source)


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_key_of_an_unanswered_message_is_freed_promptly(a, b, backend):
    long_grace(a)
    owner, _ = connected(a, b)
    owner.free_mr(owner.share(owner.buffer(PAGE), backend=backend), INVALIDATE)
    assert not a.pinned_pages()


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_close_kills_a_key_that_a_stuck_message_holds(a, b, backend):
    long_grace(a)
    owner, _, _, _ = shared(a, b, backend)
    _, user = connected(a, b)
    target = owner.buffer(PAGE)
    b.cut()
    cookie = owner.offer(target, backend=backend)
    owner.close()
    assert a.pinned_pages() == 0
    b.mend()
    assert user.is_refused(cookie) and target.is_intact()


@needs("ours full direct")
def test_at_most_one_packet_lands_after_the_free(a, b):
    # A software device finishes the packet that it is copying: see docs/limits.md.
    pages_of_a_packet = {"rxe": 1, "siw": 4}[a.provider]
    owner, user = connected(a, b)
    for _ in range(3):
        target, source = owner.buffer(256 * KIB), user.buffer(256 * KIB)
        cookie = owner.share(target)
        user.round_trip()
        user.send_many(12, b"", user.operation(cookie, source, WRITE))
        owner.free_mr(cookie, INVALIDATE)
        target.fill()
        user.send(b"end")
        until("the peer is through", lambda: owner.receive().data == b"end")
        assert target.changed_pages() <= pages_of_a_packet


@core
@needs("our-a bounce")
def test_lasting_region_is_synced_without_the_socket_layer(a, b):
    """It would hold the region meanwhile, and a free would miss it. It knows no other's keys.

    A newer stock peer puts a second extension behind the one with the key.
    """
    _, user, target, cookie = shared(a, b, "frmr")
    other = Socket(a)
    with counting(a) as grown:
        user.rdma(cookie, user.buffer(target.size), WRITE, to=other.name)
        assert other.receive().data == b"done"
    assert grown["ib_dma_region_syncs"] == 1


@needs("ours full bounce")
@parametrize("backend", BACKENDS)
def test_mappings_and_syncs_are_counted(a, b, backend):
    owner, user = connected(a, b)
    owner.free_mr(owner.get_mr(owner.buffer(1)), INVALIDATE)
    target = owner.buffer(5 * PAGE)
    with counting(a) as grown:
        cookie = owner.share(target, backend=backend)
        assert user.can_write(cookie, target)
        owner.free_mr(cookie, INVALIDATE)
    # For the device at RDS_CMSG_RDMA_DEST, and for the CPU at the reply
    assert grown["ib_dma_region_syncs"] == 1 + (backend == "fmr")
    assert grown["ib_dma_region_maps"] == grown["ib_dma_region_unmaps"] == 1


@needs("ours debug")
@parametrize("fault", ("post", "flush"))
def test_mr_is_destroyed_before_its_pages_go_if_invalidation_fails(a, b, fault):
    Socket(a).keep_to_one_shard()
    owner, user, target, cookie = shared(a, b, "fmr")
    with tracing(a, "rds_ib_mr_destroy", "rds_ib_mr_unpin") as hits:
        inject(a, fault)
        owner.free_mr(cookie, INVALIDATE)
    assert [event for _, event, hit in hits if int(hit["key"], 0) == cookie & 0xffffffff] == [
        "rds_ib_mr_destroy", "rds_ib_mr_unpin"]
    assert user.is_refused(cookie) and target.is_intact()
    with counting(a) as grown:
        assert user.can_write(owner.get_mr(target), target)
    assert grown["ib_loopback_builds"] == 1


@needs("ours full roce")
@parametrize("backend", BACKENDS)
def test_key_works_in_a_payload_to_a_third_host_and_on_another_lane(a, b, c, backend):
    owner, _ = connected(a, b)
    others = [connected(a, c), connected(a, b, tos=fresh_lane())]
    b.cut()
    # The key's own message is stuck behind this one.
    owner.send(b"in flight")
    for number, (messenger, user) in enumerate(others):
        target = owner.buffer(PAGE)
        cookie = owner.offer(target, backend=backend)
        messenger.send(words([cookie], 1))
        if number:
            b.mend()
        assert user.can_write(user.receive().payload.words()[0], target)


@needs("ours full")
def test_frame_waits_for_a_registration_made_for_another_connection(a, b):
    (owner, other), (messenger, user) = connected(a, b, tos=fresh_lane()), connected(a, b)
    other.send(b"unread, so that the owner's messages gather")
    target = owner.buffer(PAGE)
    args, cookie = owner.region(target)
    calls = [(Sys.SENDMSG, owner.fd, owner.header(b"", control(RDMA_MAP, args)), 0),
             (Sys.SENDMSG, messenger.fd, messenger.header(cookie), 0)]
    for _ in range(5):
        with tracing(a, "rds_ib_post_send") as hits:
            owner.repeat(1, *calls)
            key, = user.receive().payload.words()
        order = [int(hit["key"], 0) for _, _, hit in hits
                 if int(hit["key"], 0) == key or hit["len"] == "56"]
        assert order == [key, 0] and user.can_write(key, target)


@needs("ours full")
@parametrize("connection_is", ("down", "stalled"))
def test_key_of_a_stuck_message_is_registered_when_sendmsg_returns(a, b, connection_is):
    owner, _ = connected(a, b)
    b.cut()
    owner.send(b"in flight")
    if connection_is == "down":
        reset(a, b)
    settle()
    args, _ = owner.region(owner.buffer(PAGE))
    with tracing(a, "rds_ib_mr_register", "rds_ib_post_send") as hits:
        assert owner.send_many(8, b"", control(RDMA_MAP, args)) == 8
    keys = [int(hit["key"], 0) for _, _, hit in hits if int(hit["key"], 0)]
    assert len(keys) == 16 and keys[::2] == keys[1::2]


@needs("ours debug roce")
def test_operation_that_overtakes_a_registration_succeeds(a, b):
    """The key is passed outside RDS, while QPs fail under its REG_MR."""
    owner, _ = connected(a, b, tos=fresh_lane())
    _, user = connected(a, b)
    target, source = owner.buffer(PAGE), user.buffer(PAGE)
    owner.share(target)

    def one_is_refused_at_first():
        owner.round_trip()
        with counting(b) as grown:
            inject(a, "flush", times=12)
            user.transfer(owner.offer(target), source.fill(), WRITE)
        assert target.holds(source) and owner.peer.receive().cookie
        return grown["ib_key_errors"]
    until("a WRITE comes too early", one_is_refused_at_first)


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_held_key_survives_reconnects_and_delays_none(a, b, backend):
    owner, user = connected(a, b)
    target = owner.buffer(8 * KIB)
    cookie = owner.share(target, backend=backend)
    for host, peer in ((a, b), (b, a), (a, b)):
        reset(host, peer)
        owner.send(b"again", control(RDMA_DEST, words([cookie], 1)))
        assert user.receive().cookie == cookie
        user.round_trip()
        assert user.can_write(cookie, target)


@needs("ours debug")
@parametrize("when", ("before", "after"))
def test_key_survives_a_flushed_registration(a, b, when):
    owner, user = connected(a, b)
    owner.share(owner.buffer(1))
    target = owner.buffer(PAGE)

    def some_are_replayed():
        """A QP that fails just after the post may have done the registration, or not."""
        with counting(a) as grown:
            for _ in range(5):
                user.round_trip()
                inject(a, "flush", skip=int(when == "after"))
                cookie = owner.share(target)
                user.round_trip()
                assert has_struck(a, "flush") and user.can_write(cookie, target)
        return grown["ib_frmr_replayed"]
    with counting(a) as grown:
        until("a registration is flushed", some_are_replayed)
    with counting(a) as freed:
        owner.close()
        until("they are destroyed", lambda: not pool(a, "8k")["drop"])
    assert freed["ib_rdma_mr_8k_free"] >= grown["ib_frmr_replayed"] > 0


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_key_of_a_cancelled_message_works(a, b, backend):
    owner, absent = pair(a, b, tos=fresh_lane())
    _, user = connected(a, a)
    target = owner.buffer(PAGE)
    b.cut()
    cookie = owner.offer(target, backend=backend)
    owner.option(CANCEL_SENT_TO, absent.name)
    assert user.can_write(cookie, target)


@needs("slow roce")
@parametrize("backend", BACKENDS)
def test_key_is_not_reissued_within_65000(a, b, backend):
    owner, user = connected(a, b)
    user.close()
    target = owner.buffer(1)
    cookies = []
    # In parts, so that a slow machine is not taken for a hung one
    for _ in range(14 if backend == "frmr" else 7):
        part, _ = register_many(owner, 10000, target, backend, 0)
        cookies += part
        if len(part) < 10000:
            break
    assert len(cookies) >= 70000
    last = {}
    for index, cookie in enumerate(cookies):
        assert index - last.get(cookie, -65000) >= 65000
        last[cookie] = index


@needs("timed")
@parametrize("pool_size", (348160, 1))
def test_one_key_at_a_time_does_not_come_round(a, b, pool_size):
    reload(a, f"rds_ib_mr_8k_pool_size={pool_size}")
    owner = Socket(a)
    args, cookie = owner.region(owner.buffer(1))
    release, pong = owner.agent.place(words([0, INVALIDATE], 2)), owner.agent.place(bytes(56))
    ping = owner.header(b"", control(RDMA_MAP, args), sockaddr(b.address, 0))
    _, cookies = owner.repeat(
        600, (Sys.SENDMSG, owner.fd, ping, 0), (Sys.RECVMSG, owner.fd, pong, 0),
        (Sys.SETSOCKOPT, owner.fd, SOL_RDS, FREE_MR, release, 16),
        watched=cookie.address, copy=release)
    assert len(set(cookies)) == 600


@needs("timed")
@parametrize("fate", ("held", "freed"))
def test_key_is_not_reissued_by_a_new_device(a, b, fate):
    owner, _ = pair(a, b)
    target = owner.buffer(1)
    replace_device(a)
    old = set(eventually(lambda: [owner.get_mr(target)], errno.ENODEV))
    old |= set(register_many(owner, 400, target)[0])
    # Soft-RoCE numbers MRs alike each time, so by chance some keys would be the same.
    for _ in range(3):
        if fate == "freed":
            owner.close()
            owner = Socket(a)
        replace_device(a)
        eventually(lambda: owner.get_mr(target), errno.ENODEV)
        new = set(register_many(owner, 400, target)[0])
        assert len(new) == 400 and not old & new
        old |= new


def regions(host, name):
    row = pool(host, name)
    return row["total"] - row["clean"] - row["drop"]


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_pool_sizes_are_hard_limits(a, b, backend):
    reload(a, "rds_ib_mr_8k_pool_size=20 rds_ib_mr_1m_pool_size=4")
    long_grace(a)
    owner, _ = connected(a, b)
    for size, name, limit in ((1, "8k", 20), (64 * KIB, "1m", 4)):
        target = owner.buffer(size)
        cookies, reply = register_many(owner, 100, target, backend)
        assert (len(cookies), reply.value) == (limit, -errno.EAGAIN)
        assert regions(a, name) == limit <= pool(a, name)["total"] <= limit + SPARE_MRS
        owner.free_mr(cookies[0])
        for _ in range(5):
            owner.free_mr(owner.offer(target, backend=backend))
        assert regions(a, name) == limit


@needs("ours timed")
def test_tiny_pool_loses_no_mr_to_flushes(a, b):
    reload(a, "rds_ib_mr_1m_pool_size=3")
    assert Load(a, b, "write --size 64K --depth 2 --count 600").wait()["ops"] == 600
    row = pool(a, "1m")
    assert row["clean"] == row["total"] <= 3 + SPARE_MRS


@needs("ours timed")
def test_pages_of_freed_regions_are_capped(a, b):
    long_grace(a)
    owner, _ = pair(a, b)
    region = owner.buffer(MIB)
    assert len(register_many(owner, 8, region, free=0)[0]) == 8
    assert a.pinned_pages() == 8 * MIB // PAGE
    assert len(register_many(owner, 200, region, free=0)[0]) == 200
    assert a.pinned_pages() <= 33 * MIB // PAGE


@needs("slow roce")
def test_many_live_keys_cost_others_nothing(a, b):
    owner, user = connected(a, b)
    other = Socket(a, process=1)
    target = other.buffer(PAGE)

    def costs():
        closes = []
        for _ in range(9):
            brief = Socket(a, process=1)
            brief.get_mr(target)
            closes.append(brief.agent.ask(Op.CALL, Sys.CLOSE, brief.fd).extra)
        return (min(register_many(other, 200, target, free=INVALIDATE)[1].extra for _ in range(5)),
                min(closes))
    alone = costs()
    small, large = owner.buffer(8 * KIB), owner.buffer(64 * KIB)
    cookies = register_many(owner, 20000, small)[0] + register_many(owner, 10000, large)[0]
    assert len(set(cookies)) == 30000
    assert user.can_write(cookies[0], small) and user.can_write(cookies[-1], large)
    assert all(crowded < 3 * before for crowded, before in zip(costs(), alone, strict=True))
    owner.close()
    assert a.pinned_pages() == 0
    until("the pools shrink", lambda: pool(a, "8k")["total"] == pool(a, "1m")["total"] == SPARE_MRS)


@core
@needs("ours full")
@parametrize("backend", BACKENDS)
def test_held_keys_do_not_block_device_removal(a, b, backend):
    owner, user = connected(a, b)
    target = owner.buffer(8 * KIB)
    cookies = [owner.share(target, backend=backend) for _ in range(3)]
    load = Load(a, b, "stream --size 3000 --both-ways")
    flows(a)
    fabric = a.fabric
    a.remove_device()
    assert a.pinned_pages() == 0
    owner.free_mr(cookies[0], INVALIDATE)
    with raises(errno.ENODEV):
        owner.get_mr(target)
    a.add_device(fabric)
    flows(a)
    load.finish()
    owner.send(b"old", control(RDMA_DEST, words([cookies[1]], 1)))
    assert user.is_refused(user.receive().cookie) and target.is_intact()
    assert user.can_write(owner.share(target, backend=backend), target)


@core
@needs("ours full roce")
def test_reset_for_a_dead_key_is_named_and_spares_other_sockets(a, b):
    _, user = connected(a, b)
    other_owner, other = connected(a, b)
    cookie = other_owner.share(other_owner.buffer(PAGE))
    local = user.buffer(PAGE)
    other.round_trip()
    a.cut()
    with counting(b) as grown:
        user.rdma(0x7fffff01, local, WRITE | NOTIFY, token=1)
        other.send(b"plain")
        other.rdma(cookie, local, WRITE | NOTIFY, token=2)
        a.mend()
        assert user.status() == (1, REMOTE_ERROR) and other.status() == (2, SUCCESS)
        assert [other_owner.receive().data for _ in range(2)] == [b"plain", b"done"]
    assert grown["ib_key_errors"] == 1
    other.round_trip()
    assert other.has_nothing() and user.has_nothing()
    assert connection(b, a)["last_drop"] == "key_refused"


@core
@needs("ours roce")
def test_refusal_is_not_cut_off_by_the_owners_teardown(a, b):
    """A device can raise its access error before it has sent the NAK."""
    owner, user = connected(a, b, tos=fresh_lane())
    for _ in range(10):
        assert user.is_refused(0x7fffff01)
    assert owner.has_nothing()


@needs("debug ours roce full")
def test_owner_names_the_misuse_of_its_key(a, b):
    """On the debug kernel, since the soft-RoCE of Linux 6 does not report it."""
    _, user = connected(a, b)
    with counting(a) as grown:
        assert user.is_refused(0x7fffff01)
    assert (grown["ib_key_errors"], connection(a, b)["last_drop"]) == (1, "key_misused")


def socket_of_user(host, process, uid):
    host.agents[process].call(Sys.SETUID, uid)
    return Socket(host, process=process)


@needs("ours full")
def test_user_who_leaks_keys_leaves_some_to_others(a):
    reload(a, "rds_ib_mr_1m_pool_size=64")
    leaker, other = socket_of_user(a, 0, 1000), socket_of_user(a, 1, 1001)
    cookies, reply = register_many(leaker, 100, leaker.buffer(12 * KIB))
    assert (len(cookies), reply.value) == (56, -errno.EAGAIN)
    with raises(errno.EAGAIN):
        Socket(a).get_mr(leaker.buffer(12 * KIB))
    assert leaker.get_mr(leaker.buffer(1)) and other.get_mr(other.buffer(12 * KIB))


@needs("once")
def test_user_pins_at_most_half_of_the_memory(a):
    half = int(re.findall(r"MemTotal: +(\d+)", a.shell.read("/proc/meminfo"))[0]) * KIB // 2
    leaker, other = socket_of_user(a, 0, 1000), socket_of_user(a, 1, 1001)
    cookies, reply = register_many(leaker, 1000, leaker.buffer(MIB))
    assert (len(cookies), reply.value) == (half // MIB, -errno.ENOMEM)
    assert other.get_mr(other.buffer(MIB))


@needs("ours full")
def test_pinned_pages_show_in_vmpin(a):
    def pinned():
        status = a.shell.read(f"/proc/{owner.agent.call(Sys.GETPID)}/status")
        return int(re.findall(r"VmPin:\s+(\d+)", status)[0]) * KIB
    owner = Socket(a)
    cookie = owner.get_mr(owner.buffer(5 * PAGE))
    assert pinned() == 5 * PAGE
    owner.free_mr(cookie, INVALIDATE)
    assert pinned() == 0
