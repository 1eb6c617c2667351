# SPDX-License-Identifier: GPL-2.0
"""Loading and unloading, what an administrator sees, and what a connection costs."""
import re
import socket
import struct
import time

from lab import image, kernels
from lab.guest import Op, Sys, words
from lab.host import until
from lab.soak import reload_under_fire
from lab.system import ROOT, output
from rds import (KIB, MIB, PAGE, SYSCTL, Socket, connected, connection, core, fresh_lane, needs,
                 pool, reload)


@needs("timed roce")
def test_loading_beside_stock_fails_with_a_message(a, b, c):
    status, printed = c.shell.try_run("insmod /lab/rds_rdma.ko")
    assert status and "File exists" in printed
    connected(a, c)


@needs("network")
def test_loading_fails_with_a_message_if_the_port_is_taken(a):
    a.unload()
    a.undo.callback(a.load, "ours")
    a.cut()  # or a peer would take up the offer
    a.spawn(f"rds-peer accept {a.address} 18634 -", "/tmp/peer")
    until("it listens", lambda: "listening" in a.run("cat /tmp/peer"))
    assert a.shell.try_run("insmod /lab/rds_rdma.ko")[0]
    assert "is another RDS/RDMA transport loaded?" in a.run("dmesg")


@core
@needs("ours full")
def test_unload_under_traffic(a, b):
    a.undo.callback(b.shell.try_run, "killall -9 rds-bench")
    gone = Socket(a)
    gone.close()
    flood = Socket(b, process=1)
    call = (Sys.SENDMSG, flood.fd, flood.header(bytes(5000), to=gone.name), 0)
    spare = flood.agent.reserve(8)
    flood.agent.start(Op.REPEAT, 1500, spare, spare, data=words(call, 7))
    b.undo.callback(flood.agent.finish)
    reload_under_fire(a, [b], 3)
    connected(a, b)


@needs("once")
def test_message_on_a_socket_of_another_transport_holds_the_module(a, b):
    a.run("/sbin/modprobe rds_tcp")
    a.undo.callback(a.run, "rmmod rds_tcp")
    foreign, sender = Socket(a, transport=2), Socket(b)
    a.undo.callback(foreign.close)
    message = sender.buffer(10 * KIB)
    sender.send(message, to=foreign.name)
    until("it is delivered", lambda: connection(a, b).get("unread") == "1")
    assert a.shell.try_run("rmmod rds_rdma")[0]
    a.remove_device()
    assert foreign.receive().payload.holds(message)
    a.wait_until_unused()


@needs("timed roce")
def test_stocks_settings_work(a, b, c):
    stock = c.run(f"cd {SYSCTL}; grep . *").split()
    reload(a, " ".join(c.run("cd /sys/module/rds_rdma/parameters; grep . * | tr : =").split()))
    for setting in stock:
        name, value = setting.split(":")
        a.set(f"{SYSCTL}/{name}", value)
    assert pool(a, "1m")["limit"] == 4096
    tos = fresh_lane()  # c may have dialled its old lanes before the settings were made
    connected(a, c, tos=tos)
    row = connection(a, c, tos)
    assert row["send_queue"].endswith("/256") and row["recv_queue"].endswith("/1024")


@core
@needs("ours full")
def test_rds_info_describes_a_connection(a, b):
    tos = fresh_lane()
    connected(a, b, tos=tos)
    connected(a, b, tos=tos, ips=(a.address6, b.address6))
    v4, = (row for row in struct.iter_unpack("4s4s16s16s5IBBxxI", a.info(10008)) if row[9] == tos)
    assert v4[:2] == (socket.inet_aton(a.address), socket.inet_aton(b.address))
    assert any(v4[2]) and any(v4[3]) and v4[4] == 120 and v4[7] == 16384
    both = [row for row in struct.iter_unpack("16s16s16s16s5IBBxxI", a.info(10017))
            if row[9] == tos]
    assert len(both) == 2 and v4[2:] in [row[2:] for row in both]
    assert socket.inet_pton(socket.AF_INET6, b.address6) in [row[1] for row in both]


@needs("ours full")
def test_queue_pairs_and_regions_show_in_rdma_resource(a, b):
    owner, _ = connected(a, b)
    owner.get_mr(owner.buffer(PAGE))
    assert re.search(rf"lqpn {connection(a, b)['qp']} .*type RC state RTS.*\[(rds_rdma|rdma_cm)\]",
                     a.run("rdma resource show qp"))
    assert "mrlen 4096" in a.run("rdma resource show mr")


@needs("once")
def test_shared_workqueue_is_used_only_where_paths_have_none(a):
    """The module would build and load if the probe for a path's workqueue missed."""
    uses = output(["nm", "--undefined-only", "-j", image.BUILD / a.run("uname -r").strip()
                   / "rds_rdma.ko"]).split()
    assert ("rds_wq" in uses) == (a.kernel in kernels.LINUX_6)


@needs("once")
def test_documented_names_are_the_modules(a, b):
    text = (ROOT / "docs/configuration.md").read_text()
    actual = {
        "Module parameters": a.run("ls /sys/module/rds_rdma/parameters").split(),
        "Sysctls": a.run(f"ls {SYSCTL}").split(),
        "Counters": [name for name in a.counters() if name.startswith("ib_")],
        "Tracepoints": a.run("cd /sys/kernel/tracing/events/rds_rdma; ls -d rds_*").split(),
    }
    for title, names in actual.items():
        section = text.split(f"## {title}\n")[1].split("\n## ")[0]
        cells = " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))
        assert set(re.findall(r"`(?:net\.rds\.ib\.)?(\w+)`", cells)) == set(names), title
    reasons = re.findall(r'R\(\w+, "(\w+)"', (ROOT / "net/rds/proto/ib_reason.h").read_text())
    advice = (ROOT / "docs/troubleshooting.md").read_text()
    assert [name for name in reasons if f"`{name}`" not in advice] in ([], ["none"])


def await_redials():
    """Peers come back after a reload, and their connections are not to be counted."""
    time.sleep(3)


def free_memory(host):
    """In bytes, counting the pages that CPUs keep for themselves."""
    # Or the kernel would now and then fill the agents' memory up to huge pages.
    host.set("/sys/kernel/mm/transparent_hugepage/khugepaged/max_ptes_none", 0)
    host.pinned_pages()
    zones = host.shell.read("/proc/zoneinfo")
    return PAGE * sum(map(int, re.findall(r"(?:pages free|count:) +(\d+)", zones)))


@needs("once")
def test_idle_connection_holds_at_most_1_mib(a, b):
    reload(a, "")
    reload(b, "")
    connected(a, b)
    a.agents[0].restart()  # its own memory, in huge pages, is not to be counted
    await_redials()
    before = free_memory(a)
    for _ in range(40):
        left, right = connected(a, b, tos=fresh_lane())
        assert right.send_many(10, bytes(100 * KIB)) == left.drain(10) == 10
    a.agents[0].restart()
    time.sleep(3)  # pages are kept for reuse for a second, and wide windows for two
    each = (before - free_memory(a)) // 40
    print(f"# {each // KIB} KiB for each idle connection")
    assert each <= MIB


@needs("once")
def test_unread_message_of_64_bytes_holds_at_most_512(a, b):
    left, _ = connected(a, b)
    await_redials()
    before = free_memory(b)
    assert left.send_many(50000, bytes(64)) == 50000
    until("all have arrived", lambda: connection(b, a)["unread"] == "50000")
    each = (before - free_memory(b)) // 50000
    print(f"# {each} B for each unread message")
    assert each <= 512


@needs("once")
def test_connections_send_and_receive_on_all_completion_vectors(a, b):
    lanes = [fresh_lane() for _ in range(4)]
    for tos in lanes:
        connected(a, b, tos=tos)
    # A software device has a vector for each CPU.
    assert sorted(connection(a, b, tos)["vectors"] for tos in lanes) == ["0/1", "0/1", "1/0", "1/0"]
