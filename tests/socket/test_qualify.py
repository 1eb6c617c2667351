# SPDX-License-Identifier: GPL-2.0
"""rds-bench qualify, as a user runs it. Host a owns the keys, and b serves."""
import json
import signal
import struct

from lab.guest import TIMEOUT, Op, Sys
from lab.host import until
from rds import PAGE, SYSCTL, Socket, needs, parametrize, sockaddr
from test_rdma import largest

PATIENT = f"--timeout {TIMEOUT // 5}"
MODULE_VERSION = "/sys/module/rds_rdma/version"

ON_KEYS = ("largest", "write", "read", "refill", "neighbours", "atomics", "atomics-masked", "exact",
           "pinned", "dead-invalidate", "dead-flush", "dead-close", "dead-exit",
           "dead-once-invalidate", "dead-once", "dead-free", "alive-resent", "alive-lane",
           "alive-cancel", "alive-silent", "alive-reset", "not-reissued", "bystander",
           "rate-write-8k")
OTHERS = {"messages", "rate-stream-64", "rate-stream-64k", "rate-rpc-64", "rate-rpc-256",
          "rate-read-8k.map", "rate-write-64k.map", "rate-read-64k.map"}


def names(*checks, ways=("map", "get-mr")):
    return {f"{check}.{way}" for check in checks for way in ways}


ATOMICS = names("atomics", "atomics-masked")


def serve(host):
    return host.spawn(f"rds-bench serve --local {host.address}")


def command(a, b, options):
    return f"rds-bench qualify --local {a.address} --peer {b.address} --seconds 0.1 {options}"


def parse(status, printed):
    """Return a JSON report, with its checks by name."""
    assert printed.startswith("{") and printed.count("\n") == 1, printed
    report = json.loads(printed)
    report["checks"] = {check["name"]: check for check in report["checks"]}
    assert (status, report["result"]) == ((1, "fail") if found(report, "fail") else (0, "pass"))
    return report


def qualify(a, b, options=PATIENT):
    return parse(*a.shell.try_run(command(a, b, f"--json {options}")))


def found(report, result):
    """The details of the checks that have this result."""
    return {name: check["detail"] for name, check in report["checks"].items()
            if check["result"] == result}


@needs("qualify")
def test_passes_between_two_of_ours(a, b, setup):
    serve(b)
    report = qualify(a, b)
    checks = report["checks"]
    assert not found(report, "fail") and not found(report, "skip")
    assert set(checks) == names(*ON_KEYS) | OTHERS
    assert set(found(report, "unsupported")) == (
        names("atomics-masked") if "atomics" in setup.tags else ATOMICS)
    assert all(0 <= checks[name]["bytes"] - largest(a) <= PAGE for name in names("largest"))
    assert all(check["ops_per_s"] > 0 for name, check in checks.items() if name.startswith("rate"))
    for host, facts in ((a, report["local"]), (b, report["peer"])):
        assert facts["driver"] and facts["module"] == "rds-fastreg"
        assert [facts[name] for name in ("address", "device", "kernel", "module_version")] == [
            host.address, host.device, *host.run(f"uname -r; cat {MODULE_VERSION}").split()]


@needs("mixed our-b")
def test_stock_fails_just_what_it_is_known_to(a, b):
    """Two of its checks wait out the timeout: stock cannot reconnect while a key is held."""
    serve(b)
    report = qualify(a, b, "--timeout 10")
    failed = found(report, "fail")
    assert set(failed) == names(*ON_KEYS, ways=["get-mr"]) - ATOMICS | names(
        "exact", "pinned", "dead-once-invalidate", "dead-once", "dead-free", "alive-reset",
        "not-reissued", "bystander", ways=["map"]), failed
    assert set(found(report, "skip")) == ATOMICS and report["local"]["module"] == "stock"
    assert all("RDS_GET_MR" in failed[name] for name in failed if name.endswith("get-mr"))
    assert failed["exact.map"] == ("expected RDS_RDMA_REMOTE_ERROR for a WRITE of the byte after a "
                                   "region, but got RDS_RDMA_SUCCESS")


@needs("mixed our-a")
def test_keys_die_on_time_with_a_stock_server(a, b):
    serve(b)
    report = qualify(a, b, f"{PATIENT} --only dead-once.map --only 'atomics*'")
    assert set(found(report, "pass")) == {"dead-once.map"}, report
    assert set(found(report, "skip")) == ATOMICS


@needs("once")
def test_text_names_the_hosts_and_each_verdict(a, b):
    serve(b)
    a.set(f"{SYSCTL}/mr_grace_ms", 60000)
    printed = a.run(command(a, b, f"{PATIENT} --only 'atomics*.map' --only dead-free.map "
                                  "--only rate-rpc-64"))
    head, body, summary = ([line.split() for line in part.splitlines()]
                           for part in printed.split("\n\n"))
    assert ["address", a.address, b.address] in head and ["driver", "rxe", "rxe"] in head
    assert {"kernel", "firmware", "module_version"} <= {line[0] for line in head}
    assert [line[:2] for line in body] == [
        ["pass", "atomics.map"], ["unsupported", "atomics-masked.map"], ["skip", "dead-free.map"],
        ["pass", "rate-rpc-64"]]
    assert "ops/s," in body[-1]
    assert " ".join(*summary) == "PASS: 2 passed, 0 failed, 1 not supported, 1 skipped"


@needs("once")
def test_text_from_sysfs_stays_text(a, b):
    for host in (a, b):
        host.shell.write("/tmp/version", b'1"\\\x1b[2J\xff\t' + b"x" * 200)
        host.run(f"mount --bind /tmp/version {MODULE_VERSION}")
        host.undo.callback(host.run, f"umount {MODULE_VERSION}")
    serve(b)
    shown = '1"\\?[2J??'.ljust(95, "x")
    report = qualify(a, b, "--only pinned.map")
    assert report["local"]["module_version"] == report["peer"]["module_version"] == shown
    assert a.run(command(a, b, "--only pinned.map")).count(shown) == 2


@needs("once")
def test_needs_no_privilege_and_takes_ipv6(a, b):
    b.spawn(f"rds-bench serve --local {b.address6}")
    a.run("mkdir -p /etc; echo user:x:1000:1000::/:/bin/sh >/etc/passwd")
    a.undo.callback(a.run, "rm /etc/passwd")
    a.set("/proc/sys/net/core/wmem_max", 212992)
    report = parse(*a.shell.try_run(
        f"su user -c '/lab/rds-bench qualify --local {a.address6} --peer {b.address6} --json "
        f"--seconds 0.1 {PATIENT} --only messages --only dead-exit.map --only not-reissued.map'"))
    assert len(found(report, "pass")) == 3, report
    assert report["checks"]["messages"]["detail"].endswith("to 212992 bytes")
    assert report["local"]["device"] == report["peer"]["device"] == a.device


BAD_ARGUMENTS = {
    "no_peer": ("qualify --local {a}", "qualify needs --peer"),
    "two_locals": ("qualify --local {a} --local {a} --peer {a}", "qualify takes one --local"),
    "pattern": ("qualify --local {a} --peer {a} --only nothing", "no check matches 'nothing'"),
    "tcp": ("qualify --local {a} --peer {a} --transport tcp", "for --transport ib only"),
    "timeout": ("qualify --local {a} --peer {a} --timeout 1", "--timeout of at least 2"),
    "last_lane": ("qualify --local {a} --peer {a} --tos 255", "go past TOS 255"),
    "only": ("rpc --local {a} --peer {a} --only messages", "--only is for qualify only"),
}


@needs("once")
@parametrize("case", BAD_ARGUMENTS)
def test_bad_arguments(a, case):
    arguments, complaint = BAD_ARGUMENTS[case]
    status, printed = a.shell.try_run(f"rds-bench {arguments.format(a=a.address)}")
    assert status == 2 and complaint in printed, printed


@needs("once")
def test_no_server(a, b):
    status, printed = a.shell.try_run(command(a, b, "--timeout 2 --json"))
    assert status == 1 and printed.count("\n") == 1
    assert printed.startswith("rds-bench: timeout") and "waiting for the server" in printed


@needs("once")
def test_refusal_of_an_old_server_is_explained(a, b):
    """An older server takes the same hello, of 23 parameters, and has no such workload."""
    server = Socket(b, port=4000)
    client = a.spawn(command(a, b, PATIENT), "/tmp/report")
    hello = server.receive()
    assert hello.length == 16 + 8 * (1 + 23)
    server.send(struct.pack(">4sH10x", b"RDB\1", 5) + b"workload is out of range",
                to=sockaddr(a.address, hello.port))
    a.wait_for(client)
    assert a.shell.read("/tmp/report") == (
        "rds-bench: the server's rds-bench is too old for qualify: upgrade it\n")


def start(a, b, options):
    """Return the process ids of a run and of its first check, once that has a key."""
    pid = a.spawn(command(a, b, f"--timeout 3 {options}"), "/tmp/report")
    until("the check has a key", a.pinned_pages)
    return pid, int(a.shell.read(f"/proc/{pid}/task/{pid}/children"))


@needs("slow roce")
def test_stuck_check_is_ended_and_spares_the_next(a, b):
    serve(b)
    pid, check = start(a, b, "--seconds 1 --warmup 0 --only not-reissued.map --only rate-rpc-64")
    a.shell.ask(Op.CALL, Sys.KILL, check, signal.SIGSTOP)
    a.wait_for(pid)
    printed = a.shell.read("/tmp/report")
    assert "expected the check to end within 20000 ms" in printed
    assert "FAIL: 1 passed, 1 failed" in printed


@needs("slow roce")
def test_server_that_goes_away_ends_the_run(a, b):
    server = serve(b)
    pid, _ = start(a, b, "--seconds 5 --only not-reissued.map --only 'rate-*'")
    b.kill(server)
    a.wait_for(pid)
    assert "FAIL: 0 passed, 4 failed, 0 not supported, 6 skipped" in a.shell.read("/tmp/report")
