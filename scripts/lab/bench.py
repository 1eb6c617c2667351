# SPDX-License-Identifier: GPL-2.0
"""The demo and the benchmarks: ours beside stock, in turns, printed as Markdown tables."""
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from . import chart, cluster, image, kernels, measure, report, workloads
from .host import Host
from .measure import Figures
from .report import number
from .system import say
from .workloads import Machines, Workload

DEFAULT = Machines("")
# The speed of a shared machine drifts within seconds, so the sides alternate faster than that.
TURNS = 6
WORK = ("work requests", "posts", "completions", "packets", "sleeps", "sleeps in registration")


class Samples(defaultdict[tuple[Workload, str], list[Figures]]):
    """The figures of each workload, one set for each turn, by what the client ran"""

    def __init__(self) -> None:
        super().__init__(list)

    def median(self, workload: Workload, side: str, figure: str = "ops_per_s") -> float:
        return median([run[figure] for run in self[workload, side]] or [float("nan")])

    def ratios(self, workload: Workload, figure: str = "ops_per_s") -> list[float]:
        """By how much each of our turns beat the turn of stock's that was next to it"""
        return [(ours[figure] / stock[figure]) ** (-1 if workload.beside else 1) for ours, stock
                in zip(self[workload, "ours"], self[workload, "stock"], strict=False)]

    def ratio(self, workload: Workload, figure: str = "ops_per_s") -> float:
        return median(self.ratios(workload, figure) or [float("nan")])


def _phases(chosen: list[Workload]) -> list[tuple[str, str, list[Workload]]]:
    phases = [("ours", "ours", [each for each in chosen if not each.stock_peer]),
              ("stock", "stock", [each for each in chosen if each.works_on_stock]),
              ("ours", "stock", [each for each in chosen if each.stock_peer])]
    return [phase for phase in phases if phase[2]]


def _time(hosts: list[Host], samples: Samples, side: str, chosen: list[Workload],
          seconds: float) -> None:
    for workload in chosen:
        samples[workload, side].append(measure.rate(hosts[0], hosts[1], workload, seconds))
        say(f"{side}: {workload.title}: {samples[workload, side][-1]['ops_per_s']:,.0f}/s")


def _alternate(workload: Workload, sides: dict[str, list[Host]], samples: Samples,
               seconds: float) -> None:
    turns = TURNS if workload.takes_turns else 1
    for turn in range(turns):
        for side, hosts in list(sides.items())[::-1 if turn % 2 else 1]:
            _time(hosts, samples, side, [workload], seconds * TURNS / turns)


def _compare(machines: Machines, chosen: list[Workload], boots: int, seconds: float) -> Samples:
    samples = Samples()
    for boot in range(boots):
        with ExitStack() as stack:
            # A pair of hosts for each side, so that a workload's runs are seconds apart
            pairs = []
            for client, server, some in _phases(chosen)[::-1 if boot % 2 else 1]:
                hosts = stack.enter_context(
                    cluster.boot([machines.kernel] * 2, machines.cpus, machines.mtu))
                measure.start(hosts[0], hosts[1], client, server)
                pairs.append((hosts, client, some))
            for workload in chosen:
                _alternate(workload, {client: hosts for hosts, client, some in pairs
                                      if workload in some}, samples, seconds)
    return samples


def _print_rates(title: str, chosen: list[Workload], samples: Samples) -> None:
    report.table(title, ("Workload", "Ours", "Stock", "Ratio", "Target", "Met", "95% interval"), (
        [each.title + f", {figure[:3]} in µs" * bool(each.beside),
         *(number(samples.median(each, side, figure)) for side in ("ours", "stock")),
         *report.judge(samples.ratio(each, figure), each.target),
         report.interval(samples.ratios(each, figure))]
        for each in chosen for figure in each.figures))


def _count_work(chosen: list[Workload]) -> list[list[str]]:
    counted: dict[tuple[Workload, str], Figures] = {}
    with cluster.boot(["6.12"] * 2) as (a, b):
        for client, server, some in _phases(chosen):
            measure.start(a, b, client, server)
            for workload, figures in measure.work(a, b, some).items():
                counted[workload, client] = figures
            measure.stop(a, b)
    return [[each.title, *(" / ".join(number(counted[each, side][name], 2)
                                      for side in ("ours", "stock")) for name in WORK)]
            for each in chosen]


def _compare_iwarp(chosen: list[Workload], boots: int, seconds: float) -> list[list[str]]:
    samples = Samples()
    for _ in range(boots):
        with cluster.boot(["6.12"] * 2) as hosts:
            for side in ("ours", "tcp"):
                measure.start(hosts[0], hosts[1], side, side, "siw")
                _time(hosts, samples, side,
                      [each for each in chosen if side == "ours" or not each.needs_rdma], seconds)
                measure.stop(hosts[0], hosts[1])
    return [[each.title, *(number(samples.median(each, side)) for side in ("ours", "tcp"))]
            for each in chosen]


def _among_many_connections(seconds: float) -> list[list[str]]:
    """Time one connection alone, then as one of 1,000 that are up, then all of those at once."""
    chosen = [workloads.STREAM_64, workloads.RPC_1]
    addresses = [f"192.0.2.{10 + n}" for n in range(4)]
    spread = " --sockets 1000 --lanes 250 --warmup 3" + "".join(
        f" --local {address}" for address in addresses)
    samples = Samples()
    with cluster.boot(["6.12"] * 2) as hosts:
        measure.start(hosts[0], hosts[1], "ours", "ours")
        _time(hosts, samples, "one", chosen * 3, seconds)
        for address in addresses:
            hosts[0].run(f"/sbin/ip addr add {address}/25 dev eth0; sleep 1; rds-bench first "
                         f"--count 250 --local {address} --peer {hosts[1].address}")
        _time(hosts, samples, "many", chosen * 3, seconds)
        for each in chosen * 3:
            samples[each, "all"].append(measure.rate(
                hosts[0], hosts[1], Workload(each.title, each.arguments + spread), 3))
    return [[each.title, *(number(samples.median(each, side)) for side in ("one", "many", "all"))]
            for each in chosen]


def demo() -> None:
    samples = _compare(Machines("", kernel="newest"), workloads.DEMO, 1, 0.35)
    report.table("Verified operations per second, between two emulated hosts on soft-RoCE and "
                 f"Linux {kernels.get('newest').release}",
                 ("Workload", "Ours", "Stock", "Ratio"),
                 ([each.title, *(number(samples.median(each, side)) for side in ("ours", "stock")),
                   f"{samples.ratio(each):.1f}x"] for each in workloads.DEMO))


def table(words: list[str], boots: int, seconds: float) -> None:
    chosen = workloads.choose(workloads.TABLE, words)
    samples = _compare(DEFAULT, chosen, boots, seconds)
    work = _count_work(chosen)
    iwarp = [] if words else _compare_iwarp(workloads.IWARP, boots, seconds * TURNS)
    _print_rates(f"Operations per second on soft-RoCE, medians of {boots * TURNS} turns", chosen,
                 samples)
    report.table("Per operation, ours / stock", ("Workload", *map(str.capitalize, WORK)), work)
    if iwarp:
        report.table("Operations per second over TCP", ("Workload", "Ours on siw", "rds_tcp"),
                     iwarp)
    drawing = image.BUILD / "performance.svg"
    drawing.write_text(chart.ratios([(each.title, samples.ratio(each), each.target)
                                     for each in chosen]))
    print(f"\nThe chart is in {drawing}")


def wide(words: list[str], boots: int, seconds: float) -> None:
    results = [(machines, chosen, _compare(machines, chosen, boots, seconds))
               for machines, among in workloads.WIDE.items()
               if (chosen := workloads.choose(among, [] if machines.title in words else words))]
    if not words:
        report.table("Per second, medians of 3 runs",
                     ("Workload", "One connection", "One, with 1,000 others up", "1,000 at once"),
                     _among_many_connections(seconds * TURNS))
    for machines, chosen, samples in results:
        _print_rates(f"{machines.title}: per second, medians of {boots * TURNS} turns", chosen,
                     samples)
