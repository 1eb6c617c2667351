# SPDX-License-Identifier: GPL-2.0
"""What a message or a key never waits for on an adapter: see docs/performance.md."""
import re
import time

from lab.guest import Sys
from lab.host import until
from lab.load import Load
from rds import (INVALIDATE, NOTIFY, PAGE, SUCCESS, TRACING, USE_ONCE, WRITE, Socket, connected,
                 connection, counting, fresh_lane, needs, parametrize, pool, replace_device,
                 tracing)
from test_adapters import with_oddity
from test_keys import SPARE_MRS, long_grace, register_many
from test_rdma import FENCE_FLAG, READ_OPCODES, SEND_OPCODE
from test_resets import statuses

LOCAL_INV_OPCODE, REG_MR_OPCODE = "7", "32"
EDR, NDR = 32, 128  # enum ib_port_speed: 100 and 400 Gb/s on four lanes
IN_THE_BACKGROUND = "keepalive|monitor|trim|refill|connect|shutdown|_cm_|cq_free"
adapter = needs("direct adapter")


def posts(hits, *opcodes):
    return [hit for _, _, hit in hits if hit.get("opcode") in opcodes]


def is_by(sock, hit):
    """Did the socket's own process cause the event?"""
    return not hit["softirq"] and hit["pid"] == sock.agent.call(Sys.GETPID)


@adapter
def test_each_of_a_few_messages_is_posted_by_its_sendmsg(a, b):
    """On a software device an unread message would make them wait for the cork timer."""
    tos = fresh_lane()
    left, right = connected(a, b, tos=tos)
    right.send(b"unread")
    until("it has arrived", lambda: connection(a, b, tos)["unread"] == "1")
    b.cut()
    with tracing(a, "rds_ib_post_send", on=connection(a, b, tos)) as hits:
        assert left.send_many(4, bytes(100)) == 4
    b.mend()
    frames = [hit for hit in posts(hits, SEND_OPCODE) if hit["len"] != "48"]
    assert [(hit["len"], is_by(left, hit)) for hit in frames] == [("148", True)] * 4
    assert right.drain(4) == 4


@adapter
def test_messages_are_packed_under_back_pressure(a, b):
    left, right = connected(a, b, tos=fresh_lane())
    with counting(a) as grown:
        b.cut()
        assert left.send_many(200, bytes(100)) == 200
        b.mend()
        assert right.drain(200) == 200
    assert grown["ib_tx_frames"] < 30


@adapter
@parametrize("workload", ("rpc", "write"))
def test_round_trip_has_no_worker_on_its_way(a, b, workload):
    """The grace puts off the flush. Periodic work, and other lanes' reconnects, do not count."""
    rounds = 200
    long_grace(a)
    Load(a, b, f"{workload} --count 1").wait()
    for host in a, b:
        host.shell.write(f"{TRACING}/trace", b"")
        host.set(f"{TRACING}/events/workqueue/workqueue_execute_start/enable", 1)
    assert Load(a, b, f"{workload} --count {rounds}").wait()["ops"] == rounds
    for host in a, b:
        workers = re.findall(r"function (\w+)", host.shell.read(f"{TRACING}/trace"))
        on_the_way = [name for name in workers
                      if name.startswith("rds_") and not re.search(IN_THE_BACKGROUND, name)]
        assert len(workers) > rounds and len(on_the_way) < rounds / 4, on_the_way


@adapter
def test_registration_is_posted_by_its_call_while_the_peer_is_away(a, b):
    owner, user = connected(a, b, tos=fresh_lane())
    targets = [owner.buffer(PAGE) for _ in range(12)]
    owner.share(targets[0])
    b.cut()
    with counting(a) as grown, tracing(a, "rds_ib_post_send") as hits:
        cookies = [owner.offer(target) for target in targets]
    b.mend()
    assert [(int(hit["key"], 0), is_by(owner, hit)) for hit in posts(hits, REG_MR_OPCODE)] == [
        (cookie & 0xffffffff, True) for cookie in cookies]
    assert not grown["ib_mr_sleeps"]
    assert [user.receive().cookie for _ in cookies] == cookies
    assert user.can_write(cookies[-1], targets[-1])


@adapter
def test_reads_are_in_flight_together_and_unfenced(a, b):
    tos = fresh_lane()
    user, owner = connected(a, b, tos=tos)
    remote = owner.buffer(PAGE)
    cookie, copies = owner.share(remote), [user.buffer(PAGE) for _ in range(6)]
    with tracing(a, "rds_ib_post_send", on=connection(a, b, tos)) as hits:
        b.cut()
        for token, copy in enumerate(copies):
            user.rdma(cookie, copy, NOTIFY, token=token, payload=bytes([token]))
        b.mend()
        assert [owner.receive().data[0] for _ in copies] == list(range(len(copies)))
    assert statuses(user, len(copies)) == [(token, SUCCESS) for token in range(len(copies))]
    assert all(copy.holds(remote) for copy in copies)
    assert [is_by(user, hit) for hit in posts(hits, *READ_OPCODES)] == [True] * len(copies)
    assert not any(int(hit["flags"], 0) & FENCE_FLAG for _, _, hit in hits)


@adapter
def test_invalidation_holds_only_the_messages_of_its_sockets(a, b):
    """The cut packs the later messages into one frame."""
    tos, count = fresh_lane(), 16
    owner, user = connected(a, b, tos=tos)
    other = Socket(a, tos=tos)
    cookies = [owner.share(owner.buffer(PAGE), USE_ONCE | INVALIDATE) for _ in range(2)]
    source = user.buffer(PAGE)
    with counting(a) as grown, tracing(a, "rds_ib_post_send", "rds_ib_mr_unpin") as hits:
        a.cut()
        assert user.send_many(count) == count
        for cookie in cookies:
            user.rdma(cookie, source, WRITE)
        user.send(b"behind")
        user.send(b"beside", to=other.name)
        a.mend()
        assert owner.drain(count) == count
        assert [owner.receive().data for _ in range(3)] == [b"done", b"done", b"behind"]
        assert other.receive().data == b"beside"
    assert (grown["ib_rx_held"], grown["ib_rx_parked"]) == (3, 0)
    assert [event for _, event, hit in hits if hit.get("opcode", LOCAL_INV_OPCODE)
            == LOCAL_INV_OPCODE] == ["rds_ib_post_send"] * 2 + ["rds_ib_mr_unpin"] * 2


@adapter
def test_pool_stays_warm_until_memory_is_short(a, b):
    replace_device(a)
    owner, _ = connected(a, b)
    target = owner.buffer(PAGE)
    owner.free_mr(owner.get_mr(target), INVALIDATE)
    until("the pool is warm", lambda: pool(a, "8k")["total"] >= SPARE_MRS)
    time.sleep(7)  # three runs of the trim, after which it stops
    with counting(a) as grown:
        cookies, _ = register_many(owner, 400, target, "frmr")
    assert len(cookies) == 400 and not grown["ib_mr_inline_allocs"]
    until("it has refilled", lambda: pool(a, "8k")["clean"] >= SPARE_MRS * 3 / 4)
    owner.close()

    def has_shrunk():
        a.shell.write("/proc/sys/vm/drop_caches", 2)
        time.sleep(0.5)
        return pool(a, "8k")["total"] < SPARE_MRS / 4
    until("the shrinker has taken the spares", has_shrunk)


@adapter
def test_sends_and_receives_have_vectors_of_their_own(a, b):
    lanes = fresh_lane(), fresh_lane()
    for tos in lanes:
        connected(a, b, tos=tos)
    vectors = [connection(a, b, tos)["vectors"].split("/") for tos in lanes]
    assert all(send != receive for send, receive in vectors) and vectors[0] != vectors[1]


def most_receives(host, peer, tos, wanted):
    """Wait until a stream from the peer has made the host post so many."""
    load = Load(peer, host, f"stream --size 64K --tos {tos}")
    until(f"it wants {wanted} receives",
          lambda: connection(host, peer, tos).get("recv_queue", "").endswith(f"/{wanted}"))
    load.finish()


@adapter
@parametrize("speed, window", ((EDR, 30), (NDR, 120)))
def test_window_grows_with_the_links_speed(a, b, speed, window):
    with_oddity(a, "speed", speed)
    most_receives(a, b, fresh_lane(), window)


@needs("mixed debug")
def test_stock_peers_receives_grow_with_the_links_speed(a, b):
    with_oddity(a, "speed", EDR)
    tos = fresh_lane()
    connected(b, a, tos=tos)
    most_receives(a, b, tos, 1008)
