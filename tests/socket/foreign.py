# SPDX-License-Identifier: GPL-2.0
"""Faults of other code that docs/limits.md lists, shown with our module not loaded.

A check passes while the fault is there, so these are no part of CI.
"""
import errno
import re
import time

from lab import cluster
from lab.guest import Sys
from lab.host import OTHERS_LEAKS, OTHERS_SPLATS, until
from rds import FENCE, KIB, NOTIFY, PAGE, RDMA_MAP, SHORT_SENDS, connected, control
from test_resources import each_failing_call


def with_stock(hosts, parameters=""):
    for host in hosts:
        host.add_device("rxe")
        host.load("stock", parameters)
    return connected(*hosts)


def socket_layer_leaks_pins():
    with cluster.boot(["debug", "6.12"]) as (a, b):
        owner, _ = with_stock((a, b))
        args, _ = owner.region(owner.buffer(20 * KIB))
        call = (Sys.SENDMSG, owner.fd, owner.header(b"", control(RDMA_MAP, args)), 0)
        leaks = (result == -errno.ENOMEM and a.pinned_pages()
                 for result in each_failing_call(owner.agent, *call))
        assert any(leaks)
        a.tidy()
        a.wait_until_unused()
        a.unload()
        assert a.pinned_pages() == 5
        a.forget_log()  # stock trips lockdep


def rxe_stops_at_a_retransmitted_fence():
    with cluster.boot(["6.12"] * 2) as (a, b):
        owner, user = with_stock((a, b), "rds_ib_retry_count=7")
        source = owner.buffer(PAGE)
        cookie = owner.share(source)
        user.round_trip()
        a.drop(SHORT_SENDS)
        for target in (user.buffer(PAGE), user.buffer(PAGE)):
            user.rdma(cookie, target, FENCE | NOTIFY)
        a.mend()
        time.sleep(15)
        assert user.status() == (0, 0) and user.has_nothing() and owner.has_nothing()
        assert not b.counters()["conn_reset"]


def siw_mishandles_a_closing_listener():
    with cluster.boot(["debug"] * 2, cpus=2) as (a, b):
        a.add_device("siw")
        b.add_device("siw")
        for _ in range(4):
            b.spawn(f"sh -c 'while :; do rds-peer connect {b.address} {a.address} 5000 -; done'")

        def shown():
            a.run(f"for n in $(seq 20); do timeout 1 rds-peer accept {a.address} 5000 -; done; "
                  "cd /sys/kernel/debug; echo scan >kmemleak")
            leaks = a.run("cat /sys/kernel/debug/kmemleak")
            print(bool(OTHERS_SPLATS.search(a.log())), bool(OTHERS_LEAKS.search(leaks)))
            return OTHERS_SPLATS.search(a.log()) and OTHERS_LEAKS.search(leaks)
        until("both reports have come", shown, 100)
        assert not re.search("^rds_rdma", a.shell.read("/proc/modules"), re.M)


def siw_drops_its_listener_at_an_early_close():
    with cluster.boot(["6.12"] * 2) as (a, b):
        a.add_device("siw")
        listener = a.spawn(f"rds-peer accept {a.address} 5000 -", "/tmp/peer")
        until("it listens", lambda: ":1388 00000000:0000 0A" in a.shell.read("/proc/net/tcp"))
        # The end of the handshake is lost, so that the FIN completes it.
        a.drop("u8 0x10 0xff at 33")
        b.run(f"nc {a.address} 5000 -e true")
        until("the port is closed", lambda: " 0A " not in a.shell.read("/proc/net/tcp"), 5)
        assert a.is_running(listener) and a.shell.read("/tmp/peer") == "listening\n"


def checks():
    return [(check.__name__, check) for check in (
        socket_layer_leaks_pins, rxe_stops_at_a_retransmitted_fence,
        siw_mishandles_a_closing_listener, siw_drops_its_listener_at_an_early_close)]
