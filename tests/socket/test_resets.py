# SPDX-License-Identifier: GPL-2.0
"""A reset, a refused key, a cancel or a close costs no other operation or message anything."""
import errno
import socket
import struct
import time

from lab.guest import Op, Sys
from lab.host import SOL_RDS, until
from lab.load import Load
from rds import (BACKENDS, CANCELED, CANCEL_SENT_TO, DEVICE_ACKS, DROPPED, FADD, FENCE, INVALIDATE,
                 KIB, MIB, NOTIFY, PAGE, REMOTE_ERROR, SILENT, SUCCESS, SYSCTL, WRITE, Socket,
                 connected, connection, core, counting, eventually, flows, fresh_lane, has_struck,
                 inject, lone_message_is_acked, needs, pair, parametrize, raises, reset, settle,
                 sockaddr, tracing, within)
from test_messages import congest

DEAD_KEY = 0x7fffff01
# For Host.drop(): the CM's "ready to use", the last message of its handshake
RTU = "u8 0x64 0xff at 28 match u16 0x14 0xffff at 64"


def statuses(user, count):
    """The socket layer reverses the notifications that one call takes."""
    return sorted(user.status() for _ in range(count))


def all_succeed(user, count):
    return statuses(user, count) == [(token, SUCCESS) for token in range(count)]


def tear_down(host, peer, tos=0):
    """Reset a connection that is cut off, and wait until its QP has gone."""
    reset(host, peer, tos)
    until("it is torn down", lambda: connection(host, peer, tos)["state"] == "connecting")


def restart(host):
    """End the host's program and load our module anew, so that it remembers no connection."""
    host.agents[0].restart()
    host.wait_until_unused()
    host.change_to("ours")


@core(adapters=True)
@needs("ours")
@parametrize("lost", ("requests", "answers"))
def test_operations_in_flight_succeed_once(a, b, lost):
    owner, user = connected(a, b)
    remote, local = owner.buffer(6 * PAGE), user.buffer(6 * PAGE)
    cookie = owner.share(remote)
    user.round_trip()
    pages = [slice(n * PAGE, (n + 1) * PAGE) for n in range(6)]
    deaf = a if lost == "requests" else b
    deaf.cut()
    for token, page in enumerate(pages):
        user.rdma(cookie, local[page], (token < 3) * WRITE | NOTIFY, page.start, token,
                  payload=bytes([token]))
    settle()
    tear_down(b, a)
    deaf.mend()
    assert all_succeed(user, 6)
    assert [owner.receive().data for _ in pages] == [bytes([token]) for token in range(6)]
    assert remote[:3 * PAGE].holds(local[:3 * PAGE]) and local[3 * PAGE:].holds(remote[3 * PAGE:])
    user.round_trip()
    assert user.has_nothing() and owner.has_nothing()


@needs("ours")
def test_write_is_not_repeated_once_its_message_has_arrived(a, b):
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    cookie = owner.share(target)
    user.round_trip()
    b.cut()
    user.rdma(cookie, user.buffer(PAGE), WRITE | NOTIFY)
    assert owner.receive().data == b"done"
    target.fill()
    tear_down(b, a)
    b.mend()
    assert all_succeed(user, 1)
    user.round_trip()
    assert target.is_intact() and owner.has_nothing()


@needs("ours atomics direct")
def test_write_is_not_repeated_across_an_atomic(a, b):
    owner, user = connected(a, b)
    target, source, lock = owner.buffer(PAGE), user.buffer(PAGE), owner.buffer(8).set_words(0)
    keys = owner.share(target), owner.share(lock)
    user.atomic(FADD, keys[1], user.buffer(8), 0)
    assert all_succeed(user, 1) and owner.receive().data == b"done"
    user.round_trip()
    b.cut()
    user.rdma(keys[0], source, WRITE | SILENT | NOTIFY, token=1, payload=b"")
    user.atomic(FADD, keys[1], user.buffer(8), 1, flags=NOTIFY | SILENT, token=2)
    user.send(user.buffer(64 * KIB), to=sockaddr(a.address, 9))  # so that they do not gather
    until("both have run", lambda: lock.words() == (1,) and target.holds(source))
    target.fill()
    tear_down(b, a)
    b.mend()
    assert statuses(user, 2) == [(1, DROPPED), (2, DROPPED)]
    user.round_trip()
    assert target.is_intact() and lock.words() == (1,)


@needs("ours roce")
def test_fenced_read_is_not_repeated_behind_a_write(a, b):
    owner, user = connected(a, b)
    remote, copy, source = owner.buffer(PAGE), user.buffer(PAGE), user.buffer(PAGE)
    cookie = owner.share(remote)
    user.round_trip()
    b.cut()
    user.rdma(cookie, copy, FENCE | SILENT | NOTIFY, token=0, payload=b"")
    with tracing(b, "rds_ib_post_send", on=connection(b, a)) as posts:
        user.rdma(cookie, source, WRITE | NOTIFY, token=1, payload=user.buffer(64 * KIB))
        settle()
    assert not [post for _, _, post in posts if post["opcode"] == "0"]
    tear_down(b, a)
    b.mend()
    assert all_succeed(user, 2) and copy.holds(remote) and remote.holds(source)


@core
@needs("our-b roce")
def test_reset_drops_nothing_that_was_not_posted(a, b):
    owner, user = connected(a, b)
    target, source = owner.buffer(256 * KIB), user.buffer(256 * KIB)
    cookie = owner.share(target)
    user.round_trip()
    a.cut()
    for token in range(30):
        user.rdma(cookie, source, WRITE | NOTIFY, token=token)
    if a.module == "stock":  # it cannot reconnect while it holds a key
        owner.free_mr(cookie, INVALIDATE)
    tear_down(b, a)
    posted = 16 if a.module == "stock" else 0  # 4 MiB
    assert statuses(user, posted) == [(n, DROPPED) for n in range(posted)]
    assert user.has_nothing()
    if a.module == "ours":
        a.mend()
        assert all_succeed(user, 30) and owner.drain(30) == 30


@core(adapters=True)
@needs("ours")
def test_refused_key_fails_that_operation_alone(a, b):
    owner, user = connected(a, b)
    _, culprit = connected(a, b)
    here, there = owner.buffer(PAGE), user.buffer(PAGE)
    to_a, to_b = owner.share(here), user.share(there)
    sources = user.buffer(PAGE), owner.buffer(PAGE)
    user.round_trip()
    a.cut()
    for token in range(6):
        user.rdma(to_a, sources[0], WRITE | NOTIFY, token=token)
        owner.rdma(to_b, sources[1], WRITE | NOTIFY, token=token)
        if token in (2, 3):
            culprit.rdma(DEAD_KEY, sources[0], (token & 1) * WRITE | NOTIFY, token=token)
    a.mend()
    assert statuses(culprit, 2) == [(2, REMOTE_ERROR), (3, REMOTE_ERROR)]
    assert all_succeed(user, 6) and all_succeed(owner, 6)
    assert [end.receive().data for end in (owner, user) for _ in range(6)] == [b"done"] * 12
    assert here.holds(sources[0]) and there.holds(sources[1])
    culprit.round_trip()
    assert culprit.has_nothing() and user.has_nothing() and owner.has_nothing()


@needs("ours timed")
def test_killed_client_costs_its_neighbours_nothing(a, b):
    neighbours = [Load(a, b, f"{workload} --depth 4") for workload in ("write", "read")]
    for _ in range(2):
        victim = Load(a, b, "write --depth 16")
        flows(a, 150)
        victim.kill_client()
    flows(a)
    assert all(load.finish()["total_ops"] for load in neighbours)


@needs("our-b")
@parametrize("ending", ("cancel", "close", "exit"))
def test_at_most_8_mib_go_out_after_the_end(a, b, ending):
    owner, other = connected(a, b)
    user = Socket(b, process=1)
    user.peer = owner
    size = 256 * KIB
    target, source = owner.buffer(size), user.buffer(size)
    cookie = owner.share(target)
    other.round_trip()
    a.cut()
    assert user.send_many(80, b"done", user.operation(cookie, source, WRITE)) == 80
    call = {"cancel": (Sys.SETSOCKOPT, user.fd, SOL_RDS, CANCEL_SENT_TO,
                       user.agent.place(owner.name), 16),
            "close": (Sys.CLOSE, user.fd), "exit": (Sys.EXIT, 0)}[ending]
    user.agent.start(Op.CALL, *call)
    settle()
    a.mend()
    user.agent.greet() if ending == "exit" else user.agent.finish()
    other.send(b"end")
    arrived = 0
    while owner.receive().data == b"done":
        arrived += 1
    assert arrived * size <= 8 * MIB


@needs("our-b direct")
def test_buffer_is_not_written_after_a_cancellation_is_reported(a, b):
    owner, user = connected(a, b)
    remote, local = owner.buffer(PAGE), user.buffer(PAGE)
    cookie = owner.share(remote)
    user.round_trip()
    b.cut()
    user.rdma(cookie, local, NOTIFY, token=1)
    # The call waits for the READ, and a signal ends that wait.
    user.agent.interrupted(Sys.SETSOCKOPT, user.fd, SOL_RDS, CANCEL_SENT_TO,
                           user.agent.place(owner.name), 16)
    assert user.has_nothing()
    b.mend()
    assert user.status() == (1, SUCCESS) and local.holds(remote)


@needs("ours")
def test_cancel_does_not_wait_for_a_paused_peer(a, b):
    a.set(f"{SYSCTL}/max_recv_allocation", 1)
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    cookie = owner.share(target)
    hoarder, filler = connected(a, b)
    assert filler.send_many(200, bytes(4000)) == 200
    until("the sender pauses", lambda: connection(b, a)["paused"] == "1")
    user.rdma(cookie, user.buffer(PAGE), WRITE | NOTIFY, token=1)
    user.send(b"cancelled")
    user.option(CANCEL_SENT_TO, owner.name)
    assert user.status() == (1, CANCELED)
    assert hoarder.drain(200) == 200
    user.round_trip()
    assert target.is_intact() and user.has_nothing()


@needs("our-a wide")
@parametrize("fate", ("pause", "reset"))
def test_messages_arrive_after_close(a, b, fate):
    left, right = connected(a, b)
    b.cut()
    assert left.send_many(1100, b"x") == 1100 and left.send_many(9, bytes(256 * KIB)) == 9
    left.close()
    if fate == "reset":
        tear_down(a, b)
    b.mend()
    assert right.drain(1109) == 1109


@needs("ours roce")
def test_notification_precedes_the_peers_answer(a, b):
    """The acks of b's requests are lost, so a's answer overtakes their completions."""
    owner, user = connected(a, b)
    cookie = owner.share(owner.buffer(PAGE))
    user.round_trip()
    b.drop(DEVICE_ACKS)
    user.rdma(cookie, user.buffer(PAGE), WRITE | NOTIFY, token=1)
    assert owner.receive().data == b"done"
    owner.send(b"answer")
    settle()
    b.mend()
    assert user.next().statuses == [(1, SUCCESS)] and user.receive().data == b"answer"


@needs("our-b roce")
def test_silent_operations_do_not_pile_up_behind_a_message(a, b):
    owner, user = connected(a, b)
    cookie, source = owner.share(owner.buffer(PAGE)), user.buffer(PAGE)
    for _ in range(3):
        user.send(b"unanswered")
        write = user.operation(cookie, source, WRITE | SILENT)
        assert user.send_many(300, b"", write) == 300
        until("their pages are unpinned", lambda: not b.pinned_pages())
    assert int(connection(b, a)["messages"].split("/")[1]) <= 1024


@needs("ours debug")
@parametrize("what", ("operation", "payload"))
def test_failed_mapping_is_retried(a, b, what):
    owner, user = connected(a, b)
    target, source = owner.buffer(2 * PAGE), user.buffer(2 * PAGE)
    cookie = owner.share(target)
    user.round_trip()
    with counting(b) as grown:
        inject(b, "map")
        user.rdma(cookie, source, WRITE | NOTIFY, payload=source if what == "payload" else b"")
        assert all_succeed(user, 1) and has_struck(b, "map")
    assert target.holds(source) and owner.receive().length == (what == "payload") * source.size
    assert not grown["conn_reset"]


@core
@needs("ours")
@parametrize("backend", BACKENDS)
def test_free_kills_the_key_of_an_unacked_message(a, b, backend):
    (up, _), (down, receiver) = connected(a, b), pair(a, b, tos=fresh_lane())
    b.cut()
    for owner in (up, down):
        cookie = owner.offer(owner.buffer(PAGE), backend=backend)
        owner.free_mr(cookie, INVALIDATE)
        assert not a.pinned_pages()
    b.mend()
    assert receiver.receive().cookie == cookie


@needs("cuts")
def test_restarted_receiver_is_not_sent_what_it_has_read(a, b):
    tos = fresh_lane()
    left, right = lone_message_is_acked(a, b, tos)
    a.cut()
    b.cut()
    restart(b)
    successor = Socket(b, tos=tos, port=right.port)
    a.mend()
    b.mend()
    left.send(b"new")
    assert successor.receive().data == b"new" and successor.has_nothing()


@needs("cuts")
def test_operation_is_not_repeated_at_a_restarted_peer(a, b):
    owner, user = connected(a, b)
    cookie = owner.share(owner.buffer(PAGE))
    user.round_trip()
    a.cut()
    b.cut()
    user.rdma(cookie, user.buffer(PAGE), WRITE | NOTIFY, token=1)
    restart(a)
    a.mend()
    b.mend()
    assert user.status() == (1, DROPPED)


@needs("cuts roce")
def test_lost_end_of_the_handshake_costs_no_reset(a, b):
    tos = fresh_lane()
    b.drop(RTU)
    connected(a, b, tos=tos)
    assert b.packets_dropped() and connection(b, a, tos)["last_failure"] == "none"


@needs("cuts roce")
def test_late_end_of_the_handshake_costs_no_reset(a, b):
    """If the CM were told that the RTU is lost, it would not ask for another."""
    tos = fresh_lane()
    b.drop(RTU)
    left, _ = connected(a, b, tos=tos)
    lost = b.packets_dropped()
    until("the CM has repeated its reply", lambda: b.packets_dropped() > lost)
    b.mend()
    time.sleep(6)  # the reply is repeated once more, and its RTU arrives
    left.round_trip()
    assert connection(b, a, tos)["last_drop"] == "none"


@needs("cuts roce")
def test_connection_that_lacks_the_end_of_its_handshake_can_be_reset(a, b):
    b.drop(RTU)
    left, right = connected(a, b, tos=fresh_lane())
    for host in a, b:
        host.reset_all()
        with within(10, a, b):
            left.round_trip()
            right.round_trip()


@needs("slow")
def test_idle_peers_death_is_noticed(a, b):
    lanes = fresh_lane(), fresh_lane()
    for tos in lanes:
        connected(a, b, tos=tos)
    time.sleep(1.5)  # the last acks have come
    b.cut()
    with within(15, a):
        until("both are down",
              lambda: all(connection(a, b, tos)["state"] != "up" for tos in lanes))


@needs("network")
def test_blocked_sender_between_local_addresses_wakes(a):
    second = "192.0.2.50"
    a.run(f"/sbin/ip addr add {second}/25 dev eth0")
    a.undo.callback(a.run, f"/sbin/ip addr del {second}/25 dev eth0")
    until("the device has the address", lambda: not a.shell.try_run(
        f"rds-bench first --count 1 --local {second} --peer {a.address}")[0])
    sender, reader = Socket(a, process=1), Socket(a, ip=second)
    sender.peer = reader
    reader.option(socket.SO_RCVBUF, struct.pack("i", 8 * KIB), socket.SOL_SOCKET)
    assert sender.send_many(2, bytes(6 * KIB)) == 2
    until("the port is congested", lambda: connection_to(a, second)["unread"] == "2")
    with raises(errno.ENOBUFS):
        sender.send(b"x", flags=socket.MSG_DONTWAIT)
    sender.agent.start(Op.CALL, Sys.SENDMSG, sender.fd, sender.header(b"woken"), 0)
    settle()
    assert reader.drain(2) == 2
    assert sender.agent.finish().value == 5 and reader.receive().data == b"woken"


def connection_to(host, local):
    return next(row for row in host.table("connections") if row["local"].endswith(f":{local}"))


@needs("network")
def test_outgoing_connections_do_not_lock_out_a_peer(a, b):
    accepted_at_most = len(a.table("connections"))
    a.set(f"{SYSCTL}/max_connections", accepted_at_most + 1)
    for _ in range(2):
        connected(a, b, tos=fresh_lane())
    connected(b, a, tos=fresh_lane())


@needs("slow roce")
def test_refused_connections_take_turns_and_idle_ones_sleep(a, b):
    def attempts():
        with tracing(a, "rds_ib_conn_attempt") as hits:
            time.sleep(3)
        return len(hits)
    for _ in range(20):  # These come first, and must not take the others' turns.
        connected(a, b, tos=fresh_lane())
    b.tidy()
    b.wait_until_unused()
    lanes = [fresh_lane() for _ in range(10)]
    b.unload()
    b.undo.callback(lambda: b.module or b.load("ours"))
    senders = [Socket(a, tos=tos) for tos in lanes]
    for sender in senders:
        sender.send(b"", to=sockaddr(b.address, 0))
    until("they take turns", lambda: 1 <= attempts() <= 4)
    b.load("ours")
    with within(3, a, b):
        assert [sender.receive().port for sender in senders] == [0] * len(lanes)
    b.unload()
    until("they sleep", lambda: not attempts())
    b.load("ours")
    connected(a, b, tos=lanes[0])


@needs("cuts")
def test_congested_port_of_a_restarted_peer_clears(a, b):
    left, right = connected(a, b)
    congest(left, right)
    a.cut()
    b.cut()
    restart(b)
    a.mend()
    b.mend()
    with within(15, a, b):
        eventually(lambda: left.send(b"x", flags=socket.MSG_DONTWAIT), errno.ENOBUFS)
