# SPDX-License-Identifier: GPL-2.0
"""Cost stays in proportion to the number of sockets and connections."""
import errno
import socket
import statistics
import struct
import time

from lab.guest import Op, Sys
from lab.host import SOL_RDS, until
from rds import GET_MR, Socket, eventually, needs, sockaddr

BATCH = 100


def open_key_holders(owner, count):
    """Open sockets that hold a key each, and return their descriptors."""
    agent, page = owner.agent, owner.buffer(1)
    first = agent.call(Sys.SOCKET, socket.AF_RDS, socket.SOCK_SEQPACKET, 0)
    owner.repeat(count - 1, (Sys.SOCKET, socket.AF_RDS, socket.SOCK_SEQPACKET, 0))
    for start in range(first, first + count, BATCH):
        name, args = agent.place(sockaddr(owner.ip, 0)), agent.place(owner.region(page)[0])
        for fd in range(start, start + BATCH):
            agent.queue(Op.CALL, Sys.BIND, fd, name, 16)
            agent.queue(Op.CALL, Sys.SETSOCKOPT, fd, SOL_RDS, GET_MR, args, 32)
        agent.call(Sys.GETPID)
    return range(first, first + count)


def seconds_to_close(owner, descriptors):
    call = owner.agent.ask(Op.CALL, Sys.CLOSE_RANGE, descriptors[0], descriptors[-1], 0)
    return call.checked().extra / 1e9


@needs("timed")
def test_close_costs_the_same_among_many_key_holders(a):
    def close(descriptor):
        return owner.agent.ask(Op.CALL, Sys.CLOSE, descriptor).extra

    def cost():
        """In closes of a UDP socket, since the machine's own speed changes meanwhile."""
        rds, udp = zip(*((close(Socket(a).fd),
                          close(owner.agent.call(Sys.SOCKET, socket.AF_INET, socket.SOCK_DGRAM, 0)))
                         for _ in range(40)), strict=True)
        return min(rds) / min(udp)
    owner = Socket(a)
    alone = cost()
    open_key_holders(owner, 2000)
    assert cost() < 2 * alone


@needs("scale")
def test_closing_ten_times_the_sockets_takes_ten_times_as_long(a):
    owner = Socket(a)

    def ratio():
        few = [seconds_to_close(owner, open_key_holders(owner, 1000)) for _ in range(3)]
        many = seconds_to_close(owner, open_key_holders(owner, 10000))
        print(f"1,000: {few}, 10,000: {many}")
        return many / statistics.median(few)
    assert min(ratio() for _ in range(2)) < 11  # a tenth is for the noise
    assert not a.pinned_pages()


def ping_on_1000_connections(a, b):
    """Return a socket for each of 250 lanes, which has pinged four addresses of b."""
    addresses = [b.address, *(f"192.0.2.{number}" for number in (61, 62, 63))]
    for address in addresses[1:]:
        b.run(f"/sbin/ip addr add {address}/25 dev eth0")
        b.undo.callback(b.run, f"/sbin/ip addr del {address}/25 dev eth0")
    senders = [Socket(a, tos=tos) for tos in range(1, 251)]
    for sender in senders:
        for address in addresses:
            sender.send(to=sockaddr(address, 0))
    return senders


def share_of_a_cpu(host, seconds):
    def idle():
        return float(host.shell.read("/proc/uptime").split()[1]), time.monotonic()
    cpus = int(host.run("nproc"))
    before = idle()
    time.sleep(seconds)
    after = idle()
    return cpus - (after[0] - before[0]) / (after[1] - before[1])


@needs("scale")
def test_1000_refused_connections_take_under_5_percent_of_a_cpu(a, b):
    b.unload()
    b.undo.callback(b.load, "ours")
    ping_on_1000_connections(a, b)
    until("all were refused", lambda: sum(
        row["last_failure"] == "rejected" for row in a.table("connections")) >= 1000, 300)
    time.sleep(20)  # Each tries a few times before it waits for its turn.
    share = share_of_a_cpu(a, 20)
    print(f"share of a CPU: {share:.3f}")
    assert share < 0.05


@needs("scale")
def test_unloading_with_1000_connections_takes_under_5_s(a, b):
    for sender in ping_on_1000_connections(a, b):
        sender.option(socket.SO_RCVTIMEO, struct.pack("qq", 1, 0), socket.SOL_SOCKET)
        for _ in range(4):
            eventually(sender.receive, errno.ETIMEDOUT)
    assert sum(row["state"] == "up" for row in a.table("connections")) >= 1000
    a.tidy()
    a.wait_until_unused()
    a.undo.callback(a.load, "ours")
    b.cut()  # or its own teardown would take half of this machine
    start = time.monotonic()
    a.unload()
    seconds = time.monotonic() - start
    print(f"unloaded in {seconds:.1f} s")
    assert seconds < 5
