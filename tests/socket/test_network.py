# SPDX-License-Identifier: GPL-2.0
"""Cuts, loss, and peers and devices that come and go."""
import errno
import socket
import struct
import time

from lab.host import until
from lab.load import Load
from rds import (FADD, KIB, MIB, NOTIFY, PAGE, SHORT_SENDS, SUCCESS, SYSCTL, WRITE, Socket,
                 connected, connection, counting, eventually, flows, fresh_lane, needs, pair,
                 parametrize, pool, reset, sockaddr, tracing, within)
from test_rdma import largest


def state_is(host, peer, *states, tos=0):
    return lambda: connection(host, peer, tos)["state"] in states


def notices_within_10_s(host, peer):
    with within(10, host):
        until("the dead link is noticed", state_is(host, peer, "connecting", "down"))


@needs("cuts")
def test_teardown_with_full_queues_is_prompt_and_loses_nothing(a, b):
    left, right = connected(a, b)
    message = left.buffer(MIB)
    b.cut()
    assert left.send_many(3, message) == 3 and left.send_many(1100, b"x") == 1100
    with counting(a) as grown, within(3, a):
        reset(a, b)
        until("it is torn down", state_is(a, b, "connecting"))
    assert connection(a, b)["last_drop"] == "reset" and grown["conn_reset"]
    b.mend()
    assert all(right.receive().payload.holds(message) for _ in range(3))
    assert right.drain(1100) == 1100
    left.round_trip()


@needs("cuts")
@parametrize("cut", ("inward", "outward", "both"))
def test_streams_survive_a_cut(a, b, cut):
    load = Load(a, b, "stream --size 3000 --both-ways --window 16")
    flows(b)
    hosts = {"inward": [a], "outward": [b], "both": [a, b]}[cut]
    for host in hosts:
        host.cut()
    notices_within_10_s(a, b)
    for host in hosts:
        host.mend()
    flows(b)
    assert load.finish()["total_ops"]


def mend_and_expect_within_2_s(a, b, receiver):
    a.mend()
    b.mend()
    with within(2, a, b):
        assert receiver.receive().data == b"through"


@needs("slow roce")
@parametrize("seconds", (0.3, 2, 5, 9, 125))
def test_traffic_is_back_within_2_s(a, b, seconds):
    left, right = connected(a, b)
    a.cut()
    b.cut()
    left.send(b"through")
    time.sleep(seconds)
    mend_and_expect_within_2_s(a, b, right)


@needs("slow roce")
def test_traffic_is_back_within_2_s_of_the_last_unanswered_arp(a, b):
    left, right = connected(a, b)
    for host in (a, b):
        host.cut()
        host.run("/sbin/ip neigh flush all")
    reset(a, b)
    reset(b, a)
    left.send(b"through")
    until("it dials", state_is(a, b, "connecting"))
    time.sleep(2.2)  # The kernel asks three times, a second apart.
    mend_and_expect_within_2_s(a, b, right)


@needs("cuts")
def test_rdma_at_1_percent_loss_needs_no_reset(a, b):
    tos = fresh_lane()
    connected(a, b, tos=tos)
    a.cut(1)
    b.cut(1)
    for workload in ("write", "read"):
        assert Load(a, b, f"{workload} --depth 16 --count 150 --tos {tos}").wait()["ops"] == 150
    assert all(host.packets_dropped() for host in (a, b))
    assert connection(a, b, tos)["state"] == "up" and connection(a, b, tos)["last_drop"] == "none"


@needs("ours atomics direct")
@parametrize("operation", ("read", "atomic"))
def test_lost_fenced_frame_is_sent_again_before_later_reads(a, b, operation):
    owner, user = connected(a, b, tos=fresh_lane())
    source = owner.buffer(PAGE)
    cookie = owner.share(source)
    targets = [user.buffer(PAGE) for _ in range(2)]
    user.round_trip()
    a.drop(f"{SHORT_SENDS} match u32 4 0xffffffff at 56")  # with h_len 4: a probe gets through
    user.rdma(cookie, targets[0], NOTIFY, token=0)
    until("the first READ is done", lambda: targets[0].holds(source))
    if operation == "read":
        user.rdma(cookie, targets[1], NOTIFY, token=1)
    else:
        user.atomic(FADD, cookie, targets[1][:8], 0, token=1)
    # Enough for what has gathered to be posted
    user.send(user.buffer(64 * KIB))
    a.mend()
    assert [user.status() for _ in targets] == [(0, SUCCESS), (1, SUCCESS)]
    assert targets[1][:8].holds(source[:8])


@needs("cuts")
def test_messages_survive_10_percent_loss(a, b):
    a.cut(10)
    b.cut(10)
    load = Load(a, b, f"stream --size 500 --count 200 --both-ways --tos {fresh_lane()}")
    assert load.wait()["ops"] == 200


@needs("cuts")
def test_dead_peer_is_noticed_while_paused_and_delays_no_other(a, b, c):
    b.set(f"{SYSCTL}/max_recv_allocation", 1)
    left, _ = connected(a, b)
    left.send_many(400, bytes(4000))
    until("the sender pauses", lambda: connection(a, b)["paused"] == "1")
    until("nothing is in flight", lambda: connection(a, b)["send_queue"].startswith("0/"))
    a.cut()  # or b would notice first, and say so
    b.cut()
    notices_within_10_s(a, b)
    assert connection(a, b)["last_drop"] == "peer_silent"
    a.mend()
    connected(a, a if a.provider == "siw" else c, tos=fresh_lane())


@needs("cuts")
def test_dead_peer_is_noticed_after_one_message(a, b):
    left, right = connected(a, b)
    a.cut()  # or b would notice first, and say so
    b.cut()
    left.send(b"into the void")
    notices_within_10_s(a, b)
    assert connection(a, b)["last_drop"] == "peer_silent"
    a.mend()
    b.mend()
    assert right.receive().data == b"into the void"


@needs("cuts")
def test_unanswered_connect_does_not_block_device_removal(a, b):
    connected(a, b)
    b.cut()
    left, _ = pair(a, b, tos=fresh_lane())
    left.send(b"first")
    time.sleep(0.3)
    with within(10, a):
        a.remove_device()


@needs("cuts")
def test_idle_connection_is_left_alone(a, b):
    tos = fresh_lane()
    connected(a, b, tos=tos)

    time.sleep(1.5)  # the last acks have come
    with tracing(a, "rds_ib_post_send", on=connection(a, b, tos)) as posts:
        time.sleep(4)
    assert len(posts) <= 4  # a probe, or the answer to one, every 3 s
    assert connection(a, b, tos)["last_drop"] == "none"


@needs("network")
def test_absent_peer_gets_few_attempts_and_no_log(a):
    lines = a.log().count("\n")
    Socket(a).send(to=sockaddr("192.0.2.98", 9))
    with tracing(a, "rds_ib_conn_drop") as hits:
        time.sleep(7)
    assert 1 <= sum(hit["peer"].endswith(".98") for _, _, hit in hits) <= 8
    assert a.log().count("\n") == lines


@needs("long")
def test_flapping_200_times_settles(a, b):
    loads = [Load(a, b, workload) for workload in (
        "stream --size 1 --both-ways", "write --depth 8", "read --depth 8")]
    flows(a, 1000)
    for flap in range(200):
        host, peer = (a, b) if flap % 2 else (b, a)
        until("it is up", state_is(host, peer, "up"))
        reset(host, peer)
        time.sleep(flap % 4 * 0.005)
    flows(a, 1000)
    assert all(load.finish()["total_ops"] for load in loads)


@needs("ours full")
def test_registration_meets_teardown(a, b):
    loads = [Load(a, b, f"{workload} --depth 4")
             for workload in ("write --free invalidate", "read", "write --get-mr --free lazy")]
    flows(a, 60)
    with counting(a) as grown:
        for flap in range(12):
            flows(a, 3)
            reset(*((a, b) if flap % 2 else (b, a)))
    assert all(load.finish()["total_ops"] for load in loads)
    assert grown["ib_frmr_registrations"] and grown["ib_fmr_registrations"]
    # Whatever the resets have flushed, the MRs in the pool are good.
    connected(a, b)
    qp = connection(a, b)["qp"]
    assert Load(a, b, "write --depth 16 --count 100").wait()["ops"] == 100
    assert connection(a, b)["qp"] == qp


@needs("cuts")
def test_message_never_arrives_without_its_data(a, b):
    owner, user = connected(a, b)
    for delay in (0, 0.01, 0.03, 0.1):
        target, source = owner.buffer(MIB), user.buffer(MIB)
        user.rdma(owner.share(target), source, WRITE | NOTIFY)
        time.sleep(delay)
        reset(b, a)
        assert owner.receive().data == b"done" and target.holds(source)
        assert user.status() == (0, SUCCESS)
        user.round_trip()
        assert user.has_nothing()


def slow_down(host, netem):
    def change_qdisc(change):
        fabric = host.fabric
        host.remove_device()  # soft-RoCE would not survive it
        host.run(f"/sbin/tc qdisc {change}")
        host.add_device(fabric)
    change_qdisc(f"add dev eth0 root netem {netem}")
    host.undo.callback(change_qdisc, "del dev eth0 root")


@needs("cuts roce")
def test_link_slower_than_the_first_deadline_connects(a, b):
    slow_down(b, "delay 1200ms")
    eventually(lambda: connected(a, b, tos=fresh_lane()), errno.ENOPROTOOPT)


@needs("cuts iwarp")
@parametrize("direction", ("write", "read"))
def test_slow_transfer_ends(a, b, direction):
    slow_down(b if direction == "write" else a, "rate 480kbit")
    owner, user = eventually(lambda: connected(a, b, tos=fresh_lane()), errno.ENOPROTOOPT)
    user.option(socket.SO_RCVTIMEO, struct.pack("qq", 50, 0), socket.SOL_SOCKET)
    remote, local = owner.buffer(largest(a)), user.buffer(largest(a))
    user.transfer(owner.share(remote), local, WRITE * (direction == "write"))
    assert remote.holds(local) if direction == "write" else local.holds(remote)


@needs("cuts roce")
def test_traffic_is_back_within_2_s_of_its_address(a, b):
    load = Load(a, b, "write --depth 4")
    flows(a)
    a.run(f"/sbin/ip addr del {a.address}/25 dev eth0; sleep 2; "
          f"/sbin/ip addr add {a.address}/25 dev eth0")
    with within(2, a, b):
        flows(a, 8)
    assert load.finish()["total_ops"]


def restart_peer(a, b, restart, lose_first_sends):
    """Messages queued on either side around a restart of b arrive."""
    left, right = connected(a, b)
    for _ in range(3):
        left.round_trip()
    b.tidy()
    b.wait_until_unused()
    a.cut()
    restart()
    right = Socket(b)
    left.peer, right.peer = right, left
    left.send(b"queued")
    if lose_first_sends:
        # b's first message must be taken although it has a low number and is a retransmission.
        a.mend()
        assert right.receive().data == b"queued"
        a.cut()
    right.send(b"first")
    if lose_first_sends:
        reset(b, a)
    a.mend()
    assert left.receive().data == b"first"
    assert lose_first_sends or right.receive().data == b"queued"


@needs("cuts")
def test_peer_reloads_its_module(a, b):
    restart_peer(a, b, lambda: b.change_to("ours"), lose_first_sends=True)


@needs("slow")
def test_peer_reboots(a, b):
    restart_peer(a, b, b.reboot, lose_first_sends=False)


@needs("mixed debug")
def test_peer_changes_to_ours_and_back(a, b):
    for module, form in (("ours", "fast"), ("stock", "stock")):
        restart_peer(a, b, lambda: b.change_to(module), lose_first_sends=False)
        assert connection(a, b)["format"] == form


def second_device(host):
    # First, or the new card would answer for the old one's address.
    host.set("/proc/sys/net/ipv4/conf/all/arp_ignore", 1)
    host.run("/sbin/ip link set eth1 mtu 9000 up; "
             f"rdma link add lab1 type {host.provider} netdev eth1")
    host.undo.callback(host.run, "rdma link del lab1; /sbin/ip addr flush eth1; "
                       "/sbin/ip link set eth1 down; /sbin/ip neigh flush all")


@needs("cuts")
def test_two_devices_have_their_own_pools(a, b):
    ips = ("192.0.2.129", "192.0.2.130")
    for host, ip in zip((a, b), ips, strict=True):
        second_device(host)
        host.run(f"/sbin/ip addr add {ip}/25 dev eth1")
    for owner, user in (pair(a, b), eventually(lambda: pair(a, b, ips), errno.ENOPROTOOPT)):
        target = owner.buffer(PAGE)
        assert user.can_write(owner.share(target), target)
    used = {row["device"]: row["used"] for row in a.table("pools") if row.get("pool") == "8k"}
    assert used == {a.device: "1", "lab1": "1"}


@needs("network")
def test_request_that_cannot_be_sent_stops_no_later_one(a, b):
    connected(a, b)
    tos = fresh_lane()
    left, right = pair(a, b, tos=tos)
    a.block_sends()
    left.send(b"later")
    until("an attempt fails", lambda: connection(a, b, tos)["last_failure"] != "none")
    a.undo.close()
    assert right.receive().data == b"later"


@needs("network")
def test_address_moves_to_another_device(a, b):
    def move(old, new):
        a.run(f"/sbin/ip addr del {a.address}/25 dev {old}; "
              f"/sbin/ip addr add {a.address}/25 dev {new}")
        b.run("/sbin/ip neigh flush all")
        reset(a, b)
    owner, user = connected(a, b)
    target = owner.buffer(8 * KIB)
    old = owner.share(target)
    second_device(a)
    move("eth0", "eth1")
    a.undo.callback(move, "eth1", "eth0")
    assert user.is_refused(old) and target.is_intact()
    assert user.can_write(owner.share(target), target)
    assert pool(a, "8k")["used"] == 1


@needs("long roce")
def test_storm_of_connects_does_not_feed_itself(a, b):
    """The debug kernel needs several deadlines' time for so many."""
    def all_are_up():
        time.sleep(0.5)  # reading so long a table without a pause would take one of a's CPUs
        return lanes <= {row["tos"] for row in a.table("connections") if row["state"] == "up"}
    lanes = {str(fresh_lane()) for _ in range(80)}
    senders = [connected(a, b, tos=int(tos))[0] for tos in lanes]
    with counting(a) as grown:
        for _ in range(3):
            a.reset_all()
            for sender in senders:  # an idle connection would be in no hurry
                sender.send(b"")
            with within(40, a):
                until("all are up", all_are_up)
    assert grown["ib_connect_timeouts"] < len(lanes) / 2, grown["ib_connect_timeouts"]
