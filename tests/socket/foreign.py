# SPDX-License-Identifier: GPL-2.0
"""Faults of other code that docs/limits.md lists, shown with our module not loaded.

A check passes while the fault is there, so these are no part of CI.
"""
import errno
import shutil
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from lab import cluster, image, kernels
from lab.guest import Sys
from lab.host import OTHERS_LEAKS, until
from lab.system import LabError, step
from rds import (FENCE, INVALIDATE, KIB, NOTIFY, PAGE, RDMA_MAP, SHORT_SENDS, SILENT, WRITE,
                 connected, control)
from test_malformed import PORT
from test_resources import each_failing_call, only_under

BARE_ACKS = "u8 0x10 0xff at 33"


def with_stock(hosts, fabric="rxe", parameters=""):
    for host in hosts:
        host.add_device(fabric)
        host.load("stock", parameters)


def test_socket_layer_leaks_pins():
    with cluster.boot(["debug", "6.12"]) as (a, b):
        with_stock((a, b))
        owner, _ = connected(a, b)
        args, _ = owner.region(owner.buffer(20 * KIB))
        call = (Sys.SENDMSG, owner.fd, owner.header(b"", control(RDMA_MAP, args)), 0)
        symbols = a.run(r"grep '\[rds]' /proc/kallsyms | sort | grep -w -A1 __rds_rdma_map")
        only_under(a, *(int(line.split()[0], 16) for line in symbols.splitlines()))
        assert -errno.ENOMEM in list(each_failing_call(owner.agent, *call))
        a.tidy()
        a.wait_until_unused()
        a.unload()
        a.forget_log()  # stock trips lockdep
        assert a.pinned_pages() >= 5


def test_stock_cannot_leave_the_newest_kernel():
    with suppress(LabError), cluster.boot(["newest"] * 2) as (a, b):
        with_stock((a, b))
        connected(a, b)
        a.tidy()
        a.wait_until_unused()
        a.unload()
    assert "Objects remaining" in a.log()


def test_rxe_stops_at_a_retransmitted_fence():
    with cluster.boot(["6.12"] * 2) as (a, b):
        with_stock((a, b), parameters="rds_ib_retry_count=7")
        owner, user = connected(a, b)
        source, targets = owner.buffer(PAGE), [user.buffer(PAGE), user.buffer(PAGE)]
        cookie = owner.share(source)
        user.round_trip()
        a.drop(SHORT_SENDS)
        for target in targets:
            user.rdma(cookie, target, FENCE | NOTIFY)
        a.mend()
        time.sleep(15)
        assert targets[0].holds(source) and owner.has_nothing()
        assert not b.counters()["conn_reset"]


def test_rxe_finishes_a_packet_after_the_invalidation():
    """Each round costs its connection, and stock reconnects slowly, so the lanes take turns."""
    with cluster.boot(["6.12"] * 2, cpus=2) as (a, b):
        with_stock((a, b))
        lanes = cycle([connected(a, b, tos=tos) for tos in range(20)])
        owner, user = next(lanes)
        target, source = owner.buffer(256 * KIB), user.buffer(256 * KIB)

        def one_page_changes():
            owner, user = next(lanes)
            user.round_trip()
            cookie = owner.share(target)
            user.round_trip()
            user.send_many(12, b"", user.operation(cookie, source, WRITE | SILENT))
            owner.free_mr(cookie, INVALIDATE)
            target.fill()
            time.sleep(0.02)
            return target.changed_pages() == 1
        until("a packet lands late", one_page_changes, 600)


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


def request_for_ever(client, server):
    """Ask for iWARP connections, without the cost of an RDMA program."""
    client.shell.write("/tmp/request", b"MPA ID Req Frame\0\1\0\0")
    client.undo.callback(client.shell.try_run, "killall -9 cat nc")
    for _ in range(12):
        client.spawn(f"sh -c 'while :; do nc {server.address} {PORT} "
                     "-e sh -c \"cat /tmp/request; cat\"; done'")


def test_closing_iwarp_listener_leaks_waiting_requests():
    debug, folder = kernels.get("debug"), image.BUILD / "slow_listener"
    shutil.copytree(Path(__file__).with_name("slow_listener"), folder, dirs_exist_ok=True)
    step("building a listener", debug.make("-C", debug.build, f"M={folder}"))
    with cluster.boot(["debug", "6.12"]) as (a, b):
        a.add_device("siw")
        a.shell.write("/tmp/slow_listener.ko", (folder / "slow_listener.ko").read_bytes())
        a.run("insmod /tmp/slow_listener.ko")
        request_for_ever(b, a)
        a.run("sleep 3; rmmod slow_listener")
        # Until their sockets and the device go, the forgotten records can still be reached.
        b.tidy()
        assert OTHERS_LEAKS.search(a.run("""cd /sys/kernel/debug; sleep 2; rdma link del lab0
            sleep 5; echo scan >kmemleak; echo scan >kmemleak; cat kmemleak"""))


def test_siw_drops_its_listener_at_an_early_close():
    with cluster.boot(["6.12"] * 2) as (a, b):
        def listens():
            return f":{PORT:04X} 00000000:0000 0A" in a.shell.read("/proc/net/tcp")
        with_stock([a], "siw")
        assert listens()
        # The end of the handshake is lost, so that the FIN completes it.
        a.drop(BARE_ACKS)
        b.run(f"nc {a.address} {PORT} -e true")
        until("the port is closed", lambda: not listens(), 5)
