# SPDX-License-Identifier: GPL-2.0
"""Running rds-bench between two hosts: for its rate, or to count the work behind it."""
import json
import re

from .host import Host
from .workloads import Workload

Figures = dict[str, float]

TRACING = "/sys/kernel/tracing"
# Counted inside soft-RoCE, so that stock's figures are taken exactly like ours
PROBES = {"rxe_post_send": "posts", "rxe_post_recv": "posts", "rxe_cq_post": "completions"}


def start(a: Host, b: Host, client: str, server: str, fabric: str = "rxe") -> None:
    """Load a transport on each host, on a new device, and start the server on b."""
    for host, module in ((a, client), (b, server)):
        host.add_device(fabric)
        host.load(module)
    b.spawn(f"rds-bench serve --local {b.address}{_transport(b)}")


def stop(a: Host, b: Host) -> None:
    """Make room for other transports."""
    b.tidy()
    for host in (a, b):
        host.wait_until_unused()
        host.unload()
        host.remove_device()
        host.undo.pop_all()


def _transport(host: Host) -> str:
    return " --transport tcp" if host.module == "tcp" else ""


def _command(a: Host, b: Host, arguments: str, seconds: float) -> str:
    length = "" if arguments.startswith("first") else f" --seconds {seconds}"
    return (f"rds-bench {arguments} --local {a.address} --peer {b.address} --json"
            f"{length}{_transport(a)}")


def rate(a: Host, b: Host, workload: Workload, seconds: float) -> Figures:
    other = a.spawn(_command(a, b, workload.beside, 600)) if workload.beside else 0
    figures: Figures = json.loads(a.run(_command(a, b, workload.arguments, seconds)))
    if other:
        a.run(f"kill {other}")
        a.wait_for(other)
    return figures


def _totals(hosts: tuple[Host, Host]) -> Figures:
    totals = dict.fromkeys(("work requests", "posts", "completions", "packets",
                            "sleeps in registration"), 0.0)
    for host in hosts:
        for line in host.shell.read(f"{TRACING}/kprobe_profile").splitlines():
            totals[PROBES[line.split()[0]]] += int(line.split()[1])
        totals["packets"] += int(host.shell.read(
            f"/sys/class/infiniband/{host.device}/ports/1/hw_counters/sent_pkts"))
        counters = host.counters()
        totals["work requests"] += counters.get("ib_work_requests", float("nan"))
        if host is hosts[0]:
            totals["sleeps in registration"] += counters.get("ib_mr_sleeps", float("nan"))
    return totals


def work(a: Host, b: Host, workloads: list[Workload]) -> dict[Workload, Figures]:
    """Count per operation, over both hosts. The probes slow them, so this is a run apart."""
    for host in (a, b):
        probes = "".join(f"p:lab/{name} {name}\\n" for name in PROBES)
        host.run(f"cd {TRACING}; echo 0 >tracing_on; printf '{probes}' >kprobe_events; "
                 "echo 1 >events/lab/enable; "
                 f"echo 0 >/sys/class/infiniband/{host.device}/ports/1/hw_counters/lifespan")
    results = {}
    for workload in workloads:
        before = _totals((a, b))
        printed = a.run(f"time -v {_command(a, b, workload.arguments, 0.5)}")
        totals = {name: value - before[name] for name, value in _totals((a, b)).items()}
        totals["sleeps"] = int(re.findall(r"\tVoluntary context switches: (\d+)", printed)[0])
        operations = json.loads(printed.splitlines()[0])["total_ops"]
        results[workload] = {name: value / operations for name, value in totals.items()}
    for host in (a, b):
        host.run(f"cd {TRACING}; echo 0 >events/lab/enable; echo >kprobe_events")
    return results
