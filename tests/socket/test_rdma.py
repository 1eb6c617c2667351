# SPDX-License-Identifier: GPL-2.0
"""READ and WRITE, their notifications, and the ways to register memory."""
import errno
import socket
import struct
import time

from lab.guest import Op, Sys, words
from lab.host import until
from lab.load import Load
from rds import (BACKENDS, CANCELED, CANCEL_SENT_TO, DROPPED, FENCE, GET_MR_FOR_DEST, INVALIDATE,
                 KIB, MIB, NOTIFY, PAGE, RDMA_MAP, RECVERR, REMOTE_ERROR, SILENT, SUCCESS, USE_ONCE,
                 WRITE, connected, connection, control, core, counting, fresh_lane, needs, ours,
                 pair, parametrize, pool, raises, reset, settle, tracing)

WRITE_OPCODE, SEND_OPCODE, FENCE_FLAG = "0", "2", 1
READ_OPCODES = ("4", "11")  # the second is iWARP's, which invalidates its sink


def largest(host):
    if host.parameters or host.fabric == "cxgb4":
        return 127 * PAGE
    return 255 * PAGE if host.provider == "siw" else MIB


@core(adapters=True)
@parametrize("direction", ("write", "read"))
def test_every_size_is_exact(a, b, direction):
    owner, user = connected(a, b)
    for size, offset in ((1, 0), (4096, 1), (8192, 4095), (70001, 123), (largest(a), 4095)):
        remote, local = owner.buffer(size, offset), user.buffer(size, 77)
        cookie = owner.share(remote, USE_ONCE)
        user.transfer(cookie, local, WRITE if direction == "write" else 0)
        assert remote.holds(local) if direction == "write" else local.holds(remote), size


@parametrize("direction", ("write", "read"))
def test_many_iovecs(a, b, direction):
    owner, user = connected(a, b)
    count = 1024 if b.module == "ours" else 100
    remote, local = owner.buffer(count * 300), user.buffer(count * 2 * PAGE)
    # Each straddles two pages.
    pieces = [local[(2 * i + 1) * PAGE - 100:(2 * i + 1) * PAGE + 200] for i in range(count)]
    user.transfer(owner.share(remote), pieces, WRITE if direction == "write" else 0)
    for i in (0, 1, 17, count // 2, count - 2, count - 1):
        part = remote[i * 300:(i + 1) * 300]
        assert part.holds(pieces[i]) if direction == "write" else pieces[i].holds(part), i
    assert local[:PAGE - 100].is_intact() and local[PAGE + 200:3 * PAGE - 100].is_intact()


@core
@parametrize("workload", ("write", "read"))
def test_pipelined_transfers(a, b, workload):
    assert Load(a, b, f"{workload} --size 8K --depth 32 --count 150").wait()["ops"] == 150


@needs("our-b")  # after a silent operation, stock's close does not return
def test_silent_write_sends_no_message(a, b):
    owner, user = connected(a, b)
    target, source = owner.buffer(8 * KIB), user.buffer(8 * KIB)
    user.rdma(owner.share(target), source, WRITE | SILENT | NOTIFY, token=1, payload=b"")
    assert user.status() == (1, SUCCESS)
    until("the source is unpinned, with no later message", lambda: not b.pinned_pages())
    user.round_trip()
    assert target.holds(source) and owner.has_nothing() and user.has_nothing()


@needs("ours timed")
def test_silent_writes_do_not_starve_an_ack(a, b):
    owner, user = connected(a, b)
    cookie, source = owner.share(owner.buffer(MIB)), user.buffer(MIB)
    user.round_trip()
    write = user.operation(cookie, source, WRITE | SILENT)
    assert user.send_many(200, b"", write) == 200
    owner.free_mr(owner.share(owner.buffer(PAGE)), INVALIDATE)
    until("the ack releases the key", lambda: pool(a, "8k")["pinned_pages"] == 0)
    assert b.pinned_pages(), "the WRITEs should still be running"


@core
def test_each_operation_is_reported_once_and_only_on_request(a, b):
    owner, user = connected(a, b)
    user.option(RECVERR, struct.pack("i", 1))
    cookie, local = owner.share(owner.buffer(PAGE)), user.buffer(PAGE)
    for token in range(8):
        user.rdma(cookie, local, (token & 1) * WRITE | (NOTIFY if token < 6 else 0), token=token)
    assert sorted(user.status() for _ in range(6)) == [(token, SUCCESS) for token in range(6)]
    assert owner.drain(8) == 8
    user.round_trip()
    assert user.has_nothing()


def behind_reads(hits):
    """For each READ, return the messages and WRITEs that were posted before it was over."""
    found, running = [], []
    for _, event, hit in hits:
        if event == "rds_ib_completion":
            running = [(ids, posts) for ids, posts in running if hit["id"] not in ids]
            continue
        for ids, posts in running:
            ids.add(hit["id"])
            if hit["opcode"] in (WRITE_OPCODE, SEND_OPCODE) and int(hit["len"]) > 48:
                posts.append(hit)
        if hit["opcode"] in READ_OPCODES:
            found.append([])
            running.append(({hit["id"]}, found[-1]))
    return found


@needs("our-b wide")
def test_frames_and_writes_do_not_overtake_reads(a, b):
    owner, user = connected(a, b)
    remote, copy, source = owner.buffer(16 * KIB), user.buffer(16 * KIB), user.buffer(16 * KIB)
    cookie = owner.share(remote)
    user.round_trip()
    with tracing(b, "rds_ib_post_send", "rds_ib_completion", on=connection(b, a)) as hits:
        user.transfer(cookie, copy, 0)
        user.transfer(cookie, copy, FENCE)
        user.rdma(cookie, copy, FENCE | SILENT, payload=b"")
        user.transfer(cookie, source, WRITE)
    behind = behind_reads(hits)
    assert len(behind) >= 3 and not behind[0]
    assert all(int(posts[0]["flags"], 0) & FENCE_FLAG for posts in behind if posts)
    assert copy.holds(remote) and remote.holds(source)


@needs("our-b")
def test_no_notification_while_the_device_has_the_buffer(a, b):
    owner, user = connected(a, b)
    cookie = owner.share(owner.buffer(PAGE))
    b.cut()
    user.rdma(cookie, user.buffer(PAGE), WRITE | NOTIFY, token=1)
    assert owner.receive().data == b"done"
    settle()
    assert user.has_nothing()
    b.mend()
    assert user.status() == (1, SUCCESS)


@core
@needs("our-b")
def test_recverr_reports_a_failure_unasked(a, b):
    _, user = connected(a, b, tos=fresh_lane())
    user.option(RECVERR, struct.pack("i", 1))
    user.rdma(0x7fffff01, user.buffer(PAGE), WRITE, token=5)
    # Stock may end the connection before its device has said why.
    assert user.status() in [(5, REMOTE_ERROR), *[(5, DROPPED)] * (a.module == "stock")]
    user.round_trip()
    assert user.has_nothing()


@needs("ours")
def test_cancel_reports_a_queued_operation(a, b):
    owner, user = pair(a, b, tos=fresh_lane())
    target = owner.buffer(PAGE)
    a.cut()
    user.rdma(owner.get_mr(target), user.buffer(PAGE), WRITE | NOTIFY, token=3)
    user.option(CANCEL_SENT_TO, owner.name)
    assert user.status() == (3, CANCELED)
    a.mend()
    user.round_trip()
    assert target.is_intact() and user.has_nothing()


@core(adapters=True)
@needs("our-a")
@parametrize("backend", BACKENDS)
def test_key_on_the_very_first_message(a, b, backend):
    tos = fresh_lane()
    owner, user = pair(a, b, tos=tos)
    target = owner.buffer(8 * KIB, 1)
    assert connection(a, b, tos)["state"] == "none"
    with counting(a) as grown:
        assert user.can_write(owner.share(target, USE_ONCE, backend), target)
    used = "frmr" if a.fabric == "qedr" else backend  # It has no loopback QP.
    assert [grown[f"ib_{name}_registrations"] for name in BACKENDS] == [
        int(name == used) for name in BACKENDS]


@needs("our-a")
def test_get_mr_for_dest(a, b):
    owner, user = pair(a, b)
    target = owner.buffer(3 * PAGE, 5)
    args, cookie = owner.region(target)
    owner.option(GET_MR_FOR_DEST, user.name.ljust(128, b"\0") + args)
    assert user.can_write(cookie.words()[0], target)


@needs("ours timed roce")
def test_registration_rides_an_idle_send_queue_without_sleeping(a, b):
    """Unless the sender is held up for a tick, after which the loopback QP takes it."""
    tick = 0.004
    owner, user = connected(a, b)
    args, _ = owner.region(owner.buffer(PAGE))
    owner.share(owner.buffer(1))

    def one_is_sent_within_a_tick():
        until("the queue is idle", lambda: connection(a, b)["send_queue"].startswith("0/"))
        time.sleep(5 * tick)  # the last registration's timer has run out
        with counting(a) as grown:
            call = owner.agent.ask(Op.CALL, Sys.SENDMSG, owner.fd,
                                   owner.header(b"key", control(RDMA_MAP, args)), 0)
            assert user.receive().cookie
        prompt = call.extra < tick * 1e9
        assert not grown["ib_mr_sleeps"] and (grown["ib_frmr_pipelined"] == 1 or not prompt)
        return prompt
    for _ in range(10):
        until("a call is not held up", one_is_sent_within_a_tick)


@needs("ours full")
def test_prefer_frmr_0_sends_everything_to_fmr(a, b):
    a.set("/sys/module/rds_rdma/parameters/prefer_frmr", 0)
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    with counting(a) as grown:
        assert user.can_write(owner.share(target), target)
    assert (grown["ib_fmr_registrations"], grown["ib_frmr_registrations"]) == (1, 0)


@needs("ours")
def test_impossible_regions_are_refused(a, b):
    owner, _ = pair(a, b)
    with raises(errno.EMSGSIZE):
        owner.get_mr(owner.buffer(largest(a) + PAGE + 1))
    with raises(errno.EFAULT):
        owner.option(2, words([PAGE, PAGE, 0, 0], 4))
    with raises(errno.EINVAL):
        owner.free_mr(12345)
    assert not a.pinned_pages()


@core
@needs("mixed")
def test_transfers_survive_resets(a, b):
    host = ours(a, b)
    for _ in range(2):
        owner, user = connected(a, b)
        target = owner.buffer(8 * KIB)
        assert user.can_write(owner.share(target), target)
        owner.close()
        reset(host, b if host is a else a)


@needs("ours wide")
def test_example_programs(a, b):
    b.spawn(f"rds-example-server {b.address}")
    until("the server is bound", lambda: socket.inet_aton(b.address) in b.info(10006))
    assert "Hello over RDMA" in a.run(f"rds-example-client {a.address} {b.address}")
