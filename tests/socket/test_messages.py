# SPDX-License-Identifier: GPL-2.0
"""Datagrams, between two of ours and with stock in either role."""
import errno
import re
import socket
import struct

import pytest

from lab.guest import Op, Sys
from lab.host import until
from lab.load import Load
from rds import (CANCEL_SENT_TO, CONG_MONITOR, KIB, MIB, Socket, connected, connection, core,
                 counting, eventually, flows, fresh_lane, needs, ours, pair, parametrize, raises,
                 reset, settle, sockaddr, tracing, within)

SIZES = (0, 1, 47, 48, 49, 64, 65, 1024, 1025, 2047, 2048, 2049, 4048, 4095, 4096, 4097, 8192,
         12345, 65488, 65535, 65536, 65537, 300001, MIB - 1, MIB)


@core(adapters=True)
def test_every_size_arrives_whole_and_in_order(a, b):
    left, right = pair(a, b, tos=fresh_lane())
    source = left.buffer(MIB + len(SIZES))
    sent = [source[index:index + size] for index, size in enumerate(SIZES)]
    for message in sent:
        assert left.send(message) == message.size
    for message in sent:
        got = right.receive()
        assert got.port == left.port and got.payload.holds(message), message.size
    assert right.has_nothing()


@core
@parametrize("size", (1, 1000, 5000, 70000))
def test_streams_both_ways(a, b, size):
    count = min(600, 2 * MIB // size)
    assert Load(a, b, f"stream --size {size} --count {count} --both-ways").wait()["ops"] == count


@core
def test_format_is_fast_only_between_ours(a, b):
    tos = fresh_lane()
    connected(a, b, tos=tos)
    host = ours(a, b)
    expected = "fast" if a.module == b.module else "stock"
    assert connection(host, b if host is a else a, tos)["format"] == expected


@needs("ours timed roce")
def test_messages_behind_two_in_flight_share_a_frame(a, b):
    tos = fresh_lane()
    left, right = connected(a, b, tos=tos)
    b.cut()
    with tracing(a, "rds_ib_post_send", on=connection(a, b, tos)) as posts:
        assert left.send_many(40, b"x" * 64) == 40
        b.mend()
        assert right.drain(40) == 40
    assert 1 <= sum(int(post["len"]) > 48 for _, _, post in posts) <= 4


@core
def test_ping_is_answered(a, b):
    pinger = Socket(a)
    pinger.send(to=sockaddr(b.address, 0))
    pong = pinger.receive()
    assert (pong.length, pong.port) == (0, 0)


@parametrize("size", (100, 10000))
def test_peek_truncate_and_fault(a, b, size):
    left, right = pair(a, b)
    message = left.buffer(size)
    left.send(message)
    left.send(b"next")
    assert right.next(flags=socket.MSG_PEEK).payload.holds(message)
    with raises(errno.EFAULT):
        right.next(into=8)
    assert right.next(10, socket.MSG_PEEK | socket.MSG_TRUNC).length == size
    got = right.next(size // 2)
    assert got.flags & socket.MSG_TRUNC and got.payload.holds(message[:size // 2])
    assert right.receive().data == b"next"


def test_message_to_an_unbound_port_is_acked(a, b):
    sender = Socket(a, buffers=8 * KIB)
    for _ in range(10):
        sender.send(bytes(4 * KIB), to=sockaddr(b.address, 9))


def congest(left, right):
    right.option(socket.SO_RCVBUF, struct.pack("i", 8 * KIB), socket.SOL_SOCKET)
    sent = []

    def is_refused():
        try:
            sent.append(left.send(bytes(4 * KIB), flags=socket.MSG_DONTWAIT))
        except OSError as error:
            assert error.errno == errno.ENOBUFS
            return True
    until("the port is congested", is_refused)
    return len(sent)


def itself(host):
    if host.fabric == "qedr":
        pytest.skip("this adapter cannot connect to itself")
    return host


@core
@parametrize("where", ("remote", "local"))
def test_congested_port_holds_up_no_other(a, b, where):
    b = b if where == "remote" else itself(a)
    left, right = pair(a, b)
    left.option(CONG_MONITOR, struct.pack("i", 1))
    sent = congest(left, right)
    connected(a, b)
    assert right.drain(sent) == sent
    assert left.next().uncongested == 1 << right.port % 64
    left.round_trip()


@needs("our-a")
def test_cancelled_messages_are_not_sent(a, b):
    tos = fresh_lane()
    left, right = pair(a, b, tos=tos)
    other = Socket(b, tos=tos)
    b.cut()
    left.send(b"cancelled")
    left.send(b"kept", to=other.name)
    left.option(CANCEL_SENT_TO, right.name)
    b.mend()
    assert other.receive().data == b"kept"
    assert right.has_nothing()


@needs("our-a wide")
def test_close_keeps_256_fragments(a, b):
    left, right = connected(a, b)
    b.cut()
    assert left.send_many(256, bytes(4 * KIB)) == 256
    left.close()
    b.mend()
    assert right.drain(256) == 256


@core
@needs("our-a")
def test_same_host_traffic(a):
    left, right = connected(a, itself(a))
    message = left.buffer(100 * KIB)
    left.send(message)
    assert right.receive().payload.holds(message)
    target = left.buffer(20 * KIB)
    assert right.can_write(left.share(target), target)


def test_crossing_connects(a, b):
    def crossed():
        left, right = pair(a, b, tos=fresh_lane())
        headers = [end.header(b"first") for end in (left, right)]
        with counting(a) as on_a, counting(b) as on_b:
            for end, header in zip((left, right), headers, strict=True):
                end.agent.start(Op.CALL, Sys.SENDMSG, end.fd, header, 0)
            assert [end.agent.finish().value for end in (left, right)] == [5, 5]
            assert left.receive().data == right.receive().data == b"first"
        assert left.has_nothing() and right.has_nothing()
        return on_a["ib_connect_raced"] + on_b["ib_connect_raced"]
    for _ in range(3):
        until("the connects cross", crossed)


@needs("ours")
@parametrize("first", ("lower", "higher"))
def test_connect_meets_one_that_was_lost(a, b, first):
    early, late = (a, b) if first == "lower" else (b, a)

    def crossed():
        tos = fresh_lane()
        left, right = pair(early, late, tos=tos)
        with counting(early) as grown:
            late.cut()
            left.send(b"first")
            until("it dials", lambda: connection(early, late, tos)["state"] == "connecting")
            late.mend()
            right.send(b"first")
            assert left.receive().data == right.receive().data == b"first"
        return grown["ib_connect_raced"]
    until("the connects cross", crossed)


@needs("ours full")
def test_window_widens_under_load_and_narrows_when_idle(a, b):
    def posted():
        return int(connection(b, a)["recv_queue"].split("/")[0])
    load = Load(a, b, "stream --size 64K")
    flows(b)
    narrow = int(connection(a, b)["credits"].split("/")[1])
    until("the window is wide", lambda: posted() > 3 * narrow)
    assert load.finish()["total_ops"]
    with within(10, a, b):
        until("it is narrow again", lambda: posted() == narrow)
    assert int(connection(a, b)["credits"].split("/")[0]) <= narrow


@needs("ours timed roce")
def test_stream_of_small_messages_fills_its_frames_and_gives_the_stage_back(a, b):
    def stage():
        return int(connection(a, b, tos)["stage"])
    tos = fresh_lane()
    left, right = connected(a, b, tos=tos)
    small = stage()
    settle()  # the last ack has gone
    b.cut()
    with tracing(a, "rds_ib_post_send", on=connection(a, b, tos)) as posts:
        assert left.send_many(140, bytes(KIB)) == 140
    assert stage() > 120 * KIB > 8 * small
    b.mend()
    assert right.drain(140) == 140
    # The first one or two go alone, and what follows the last full frame waits.
    assert [int(post["len"]) // (48 + KIB) for _, _, post in posts
            if int(post["len"]) > 48] in ([1, 61, 61], [1, 1, 61, 61])
    with within(10, a):
        until("the stage has shrunk", lambda: stage() == small)


@core
@parametrize("size", (200, 100000))
def test_nothing_is_lost_or_repeated_across_resets(a, b, size):
    host = ours(a, b)
    peer = b if host is a else a
    load = Load(a, b, f"stream --size {size} --both-ways")
    with counting(host) as grown:
        for _ in range(3):
            flows(host, 5)
            until("it is up", lambda: connection(host, peer)["state"] == "up")
            resets = host.counters()["conn_reset"]
            reset(host, peer)
            until("it has gone down", lambda: host.counters()["conn_reset"] > resets)
        flows(host, 5)
    assert load.finish()["total_ops"] and grown["conn_reset"] >= 3


@core
@parametrize("scope", ("global", "link_local"))
def test_ipv6(a, b, scope):
    if a.fabric == "erdma":
        pytest.skip("this adapter has no IPv6")
    ips = (a.address6, b.address6) if scope == "global" else (a.link_local, b.link_local)
    left, right = connected(a, b, ips=ips)
    target = left.buffer(20 * KIB)
    assert right.can_write(left.share(target), target)


def test_each_lane_is_a_connection(a, b):
    lanes = [fresh_lane(), fresh_lane()]
    (left, right), _ = (connected(a, b, tos=tos) for tos in lanes)
    congest(left, right)
    connected(a, b, tos=lanes[1])
    for host in (a, b):
        listed = [row[9] for row in struct.iter_unpack("II16s16s5IBBxxI", host.info(10008))]
        assert set(lanes) <= set(listed)


@needs("wide roce")
@parametrize("test", ("rds_bw", "rds_lat"))
def test_qperf(a, b, test):
    b.spawn("qperf")
    printed = "connect failed"
    # qperf names a TCP port for its set-up before it listens there.
    for _ in range(5):
        if "connect failed" in printed:
            _, printed = a.shell.try_run(f"qperf {b.address} -t 1 -m 4096 {test}")
    assert re.search(r"(bw|latency) += +[1-9]", printed), printed


@needs("once")
def test_second_signal_ends_a_benchmark_that_has_no_server(a, b):
    client = a.spawn(f"rds-bench rpc --local {a.address} --peer {b.address} --port 9 --timeout 60")
    until("its socket is bound", lambda: socket.inet_aton(a.address) in a.info(10006))
    a.run(f"kill {client}")
    settle()
    a.run(f"kill {client}")
    with within(5, a):
        until("it has ended", lambda: not a.is_running(client), 30)


@needs("ours full")
def test_only_an_rdma_address_of_the_first_namespace_binds(a):
    with raises(errno.ENOPROTOOPT):
        Socket(a, ip="192.0.2.99")
    agent = a.agents[1]
    agent.call(Sys.UNSHARE, 0x40000000)
    agent.try_run(f"/sbin/ip link set lo up; /sbin/ip addr add {a.address}/24 dev lo")
    descriptor = agent.call(Sys.SOCKET, socket.AF_RDS, socket.SOCK_SEQPACKET, 0)
    with raises(errno.EADDRNOTAVAIL):
        agent.call(Sys.BIND, descriptor, agent.place(sockaddr(a.address, 0)), 16)


@needs("ours full")
def test_receive_memory_is_capped_and_traffic_resumes(a, b):
    b.set("/proc/sys/net/rds/ib/max_recv_allocation", 64)
    left, right = connected(a, b)
    assert left.send_many(700, bytes(4000)) == 700
    until("the sender pauses", lambda: connection(a, b)["paused"] == "1")
    settle()
    assert int(b.table("pools")[-1]["unread_bytes"]) < 2 * MIB
    right.send(b"the other way")
    assert left.receive().data == b"the other way"
    assert right.drain(700) == 700


@needs("mixed our-b")
def test_stock_is_held_off_at_the_cap(a, b):
    b.set("/proc/sys/net/rds/ib/max_recv_allocation", 64)
    left, right = connected(a, b)
    assert left.send_many(700, bytes(4000)) == 700
    until("no receive is posted", lambda: connection(b, a)["recv_queue"].startswith("0/"))
    assert int(b.table("pools")[-1]["unread_bytes"]) < 2 * MIB
    assert right.drain(700) == 700


@needs("slow")
@parametrize("size", (0, 1))
def test_stopped_reader_of_tiny_messages_holds_up_no_other_port(a, b, size):
    left, right = connected(a, b, buffers=0)
    sent = []

    def pour():
        sent.append(left.send_many(5000, bytes(size), flags=socket.MSG_DONTWAIT))
        assert int(b.table("pools")[-1]["unread_bytes"]) < 32 * MIB
        return sent[-1] == 0 and connection(b, a)["unread"] == str(sum(sent))
    until("the port is congested", pour)
    with raises(errno.ENOBUFS):
        left.send(bytes(size), flags=socket.MSG_DONTWAIT)
    connected(a, b)
    assert right.drain(sum(sent)) == sum(sent)
    eventually(lambda: left.send(b"again", flags=socket.MSG_DONTWAIT), errno.ENOBUFS)
    assert right.receive().data == b"again"
