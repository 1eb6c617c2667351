# SPDX-License-Identifier: GPL-2.0
"""Faults of other code that docs/limits.md lists, shown with our module not loaded.

A check that takes `patched` runs twice: the fault must be there in the kernel's own module, and
gone in one built with patches/. A check fails once the kernel is fixed, so these are no part of CI.
"""
import errno
import re
import shutil
import socket
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from lab import cluster, image, kernels
from lab.guest import Sys
from lab.host import SOL_RDS, until
from lab.system import LabError, step
from rds import (DEVICE_ACKS, FENCE, GET_MR, INVALIDATE, KIB, NOTIFY, PAGE, SHORT_SENDS, WRITE,
                 Socket, connected, raises)
from test_malformed import PORT
from test_resources import ALLOCATORS, each_failing_call, only_under, set_range

BARE_ACKS = "u8 0x10 0xff at 33"
ESTABLISHED, LISTEN = "01", "0A"  # in /proc/net/tcp
RETRY_FOR_EVER = "rds_ib_retry_count=7"


@pytest.fixture(params=["unpatched", "patched"])
def patched(request):
    return request.param == "patched"


def use(host, name, patched):
    """Choose which module of that part of the kernel is loaded next."""
    kernel = kernels.get(host.kernel)
    path = f"/lib/modules/{kernel.release}/updates/{kernels.PARTS[name].file}"
    host.run(f"mkdir -p $(dirname {path}); rm -f {path}")
    if patched:
        host.shell.write(path, kernels.built_apart(kernel, name).read_bytes())
    host.run("/sbin/depmod")


def use_socket_layer(host, patched):
    use(host, "rds", patched)
    host.run("rmmod rds && /sbin/modprobe rds")


def with_stock(hosts, fabric="rxe", parameters=""):
    for host in hosts:
        host.add_device(fabric)
        host.load("stock", parameters)


def start_listener(host, parameters=""):
    kernel = kernels.get(host.kernel)
    folder = image.BUILD / f"slow_listener-{kernel.release}"
    shutil.copytree(Path(__file__).with_name("slow_listener"), folder, dirs_exist_ok=True)
    step("building a listener", kernel.make("-C", kernel.build, f"M={folder}"))
    host.shell.write("/tmp/slow_listener.ko", (folder / "slow_listener.ko").read_bytes())
    host.run(f"insmod /tmp/slow_listener.ko {parameters}")


def served(host):
    return int(host.shell.read("/sys/module/slow_listener/parameters/served"))


def request(client, server, count):
    """Ask for iWARP connections, without the cost of an RDMA program."""
    client.shell.write("/tmp/request", b"MPA ID Req Frame\0\1\0\0")
    for _ in range(count):
        client.spawn(f"nc {server.address} {PORT} -e sh -c 'cat /tmp/request; cat >/dev/null'")


def tcp_states(host):
    """Of the sockets on the listener's port."""
    rows = [line.split() for line in host.shell.read("/proc/net/tcp").splitlines()]
    return [row[3] for row in rows if row[1].endswith(f":{PORT:04X}")]


def extent_of(host, module, function):
    symbols = host.run(rf"grep '\[{module}]' /proc/kallsyms | sort | grep -A1 ' {function}\s'")
    return [int(line.split()[0], 16) for line in symbols.splitlines()]


def fail_allocations(host, module, function, times):
    """Fail the next so many under that function. Return a function that tells if they have."""
    only_under(host, *extent_of(host, module, function))
    folder = ALLOCATORS["slab"]
    host.shell.write(f"{folder}/times", times)
    host.set(f"{folder}/probability", 100)
    return lambda: not int(host.shell.read(f"{folder}/times"))


def happens(condition, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_failed_bind_blocks_the_unload(patched):
    with cluster.boot(["debug"], kmemleak=0) as (a,):
        use_socket_layer(a, patched)
        with_stock([a])
        taken = Socket(a)
        agent = taken.agent
        second = agent.call(Sys.SOCKET, socket.AF_RDS, socket.SOCK_SEQPACKET, 0)
        with raises(errno.EADDRINUSE):
            agent.call(Sys.BIND, second, agent.place(taken.name), len(taken.name))
        a.tidy()
        assert happens(lambda: not a.shell.try_run("rmmod rds_rdma")[0], 5) == patched


def test_socket_layer_leaks_pins(patched):
    with cluster.boot(["debug"], kmemleak=0) as (a,):
        use_socket_layer(a, patched)
        with_stock([a])
        owner = Socket(a)
        args, _ = owner.region(owner.buffer(20 * KIB))
        results = each_failing_call(owner.agent, Sys.SETSOCKOPT, owner.fd, SOL_RDS, GET_MR,
                                    owner.agent.place(args), len(args))
        # The scatterlist is the third allocation, and the transport is called after it.
        assert list(islice(results, 3)) == [-errno.ENOMEM] * 3
        a.tidy()
        a.wait_until_unused()
        assert a.pinned_pages() == (0 if patched else 5)


def test_stock_cannot_leave_the_newest_kernel():
    with suppress(LabError), cluster.boot(["newest"] * 2) as (a, b):
        with_stock((a, b))
        connected(a, b)
        a.tidy()
        a.wait_until_unused()
        a.unload()
    assert "Objects remaining" in a.log()


def test_rxe_stops_at_a_retransmitted_fence(patched):
    with cluster.boot(["newest"] * 2) as (a, b):
        use(b, "rxe", patched)
        with_stock((a, b), parameters=RETRY_FOR_EVER)
        owner, user = connected(a, b)
        source, targets = owner.buffer(PAGE), [user.buffer(PAGE), user.buffer(PAGE)]
        cookie = owner.share(source)
        user.round_trip()
        a.drop(SHORT_SENDS)
        for target in targets:
            user.rdma(cookie, target, FENCE | NOTIFY)
        until("the fenced SEND is lost", lambda: targets[0].holds(source) and a.packets_dropped())
        a.mend()
        assert happens(lambda: not owner.has_nothing(), 15) == patched
        if patched:
            assert [owner.receive().data for _ in targets] == [b"done"] * 2
            assert targets[1].holds(source)
        assert not b.counters()["conn_reset"]


def test_rxe_finishes_a_packet_after_the_invalidation(patched):
    """The responder is held up between its steps, by a slow debug message that names the next."""
    with cluster.boot(["newest"] * 2, cpus=2) as (a, b):
        def has_reached(state):
            return f"state = {state}" in a.log()
        use(a, "rxe", patched)
        with_stock((a, b), parameters=RETRY_FOR_EVER)
        owner, user = connected(a, b)
        target, source = owner.buffer(PAGE), user.buffer(PAGE)
        cookie = owner.share(target)
        user.round_trip()
        time.sleep(1)  # for the last acks
        a.run("""echo 'func rxe_receiver format "state = " +p' >/proc/dynamic_debug/control
            dmesg -n 8; echo 1000 >/proc/sys/kernel/printk_delay""")
        user.rdma(cookie, source, WRITE)
        until("the key is checked", lambda: has_reached("CHK_RKEY"))
        time.sleep(0.2)
        owner.free_mr(cookie, INVALIDATE)
        assert not a.pinned_pages() and target.is_intact() and not has_reached("EXECUTE")
        until("the packet is done with",
              lambda: "state = " in a.log().partition("state = EXECUTE")[2])
        assert target.is_intact() if patched else target.holds(source)


def test_rxe_reads_a_request_that_has_completed(patched):
    """The device's acks are lost, so a SEND of five packets that RDS has acked is sent again."""
    with cluster.boot(["debug", "newest"], cpus=2, mtu=1500, kmemleak=0) as (a, b):
        def reads_freed_memory():
            a.drop(DEVICE_ACKS)
            left.send(bytes(PAGE))
            right.send(right.receive().data[:1])
            left.receive()
            a.mend()
            time.sleep(1)
            # KASAN names the fault by what the freed memory has become.
            return re.search(r"KASAN: \S+ in rxe_mr_copy", a.log())
        use(a, "rxe", patched)
        with_stock((a, b), parameters=RETRY_FOR_EVER)
        left, right = connected(a, b)
        assert happens(reads_freed_memory, 30) != patched
        a.forget_log()


def test_rxe_cannot_drain_after_a_failed_allocation(patched):
    with cluster.boot(["debug", "newest"], kmemleak=0) as (a, b):
        use(a, "rxe", patched)
        for host in (a, b):
            host.add_device("rxe")
        start_listener(a)
        have_failed = fail_allocations(a, "rdma_rxe", "rxe_qp_from_attr", 1)
        b.spawn(f"rds-peer connect {b.address} {a.address} {PORT} -")
        until("the allocation fails", have_failed)
        assert happens(lambda: served(a), 10) == patched


def test_rxe_loses_its_management_qp_with_one_packet(patched):
    with cluster.boot(["newest"] * 2) as (a, b):
        def connect():
            return a.shell.try_run(f"rds-peer connect {a.address} {b.address} {PORT} -")[1]
        use(a, "rxe", patched)
        for host in (a, b):
            host.add_device("rxe")
        assert "rejected" in connect()  # Nobody listens, and a CM that works hears so.
        a.block_sends()
        assert "timeout" in connect()
        a.tidy()
        assert ("rejected" if patched else "timeout") in connect()


def test_older_rxe_crashes_at_a_disconnect():
    """Between RDMA programs, whose receiver hangs up in the middle of a stream."""
    with suppress(LabError), cluster.boot(["older"] * 2, cpus=2) as (a, b):
        a.run("/sbin/modprobe -a udp_tunnel ip6_udp_tunnel; "
              "insmod $(find /lib/modules/*/kernel -name rdma_rxe.ko)")
        for host in (a, b):
            host.add_device("rxe")
        for port in range(PORT, PORT + 4):
            for host, script in ((a, f"accept {a.address} {port} - expect:4"),
                                 (b, f"connect {b.address} {a.address} {port} - "
                                     + "send:+8192 " * 60)):
                host.spawn(f"sh -c 'while :; do rds-peer {script}; done'")
        until("it crashes", lambda: "RIP: " in a.log(), 300)
    assert "RIP: 0010:copy_data" in a.log()


def test_closing_iwarp_listener_leaks_waiting_requests(patched):
    """A forgotten request keeps its TCP connection. The debug kernel has its iw_cm built in."""
    with cluster.boot(["newest"] * 2) as (a, b):
        use(a, "iwcm", patched)
        use(a, "siw", patched=True)  # Debian's kernel has none
        a.run("rmmod rdma_ucm rdma_cm iw_cm && /sbin/modprobe rdma_cm")
        a.add_device("siw")
        start_listener(a, "delay_ms=2000")
        request(b, a, 12)
        until("requests wait", lambda: tcp_states(a).count(ESTABLISHED) >= 6)
        a.run("sleep 1; rmmod slow_listener")
        assert happens(lambda: ESTABLISHED not in tcp_states(a), 15) == patched


def test_siw_drops_its_listener_at_an_early_close(patched):
    with cluster.boot(["debug", "newest"], kmemleak=0) as (a, b):
        use(a, "siw", patched)
        a.add_device("siw")
        start_listener(a)
        assert tcp_states(a) == [LISTEN]
        # The end of the handshake is lost, so that the FIN completes it.
        a.drop(BARE_ACKS)
        b.run(f"nc {a.address} {PORT} -e true")
        assert happens(lambda: LISTEN not in tcp_states(a), 5) != patched
        if patched:
            a.mend()
            request(b, a, 1)
            until("it serves the next", lambda: served(a))
            a.run("rmmod slow_listener")


def test_siw_leaks_the_page_list_of_a_failed_mr(patched):
    with cluster.boot(["debug", "newest"]) as (a, b):
        use(a, "siw", patched)
        a.add_device("siw")
        start_listener(a)
        set_range(a, "reject", *extent_of(a, "siw", "siw_get_dma_mr"))  # spares the listener's PD
        # Several, since a stale pointer can hide the last from kmemleak.
        have_failed = fail_allocations(a, "siw", "siw_mr_add_mem", 4)
        request(b, a, 4)
        until("the allocations fail", lambda: have_failed() and served(a) == 4)
        a.tidy()
        leaks = a.run("""cd /sys/kernel/debug
            sleep 5; echo scan >kmemleak; echo scan >kmemleak; cat kmemleak""")
        assert ("siw_alloc_mr" in leaks) != patched
