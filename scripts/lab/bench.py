# SPDX-License-Identifier: GPL-2.0
"""The demo and the benchmarks: ours beside stock, in turns, printed as Markdown tables."""
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import product
from math import isnan
from statistics import median

from . import chart, cluster, image, kernels, measure, workloads
from .host import Host
from .measure import Figures
from .system import say
from .workloads import Machines, Workload

DEFAULT = Machines("")
# The speed of a shared machine drifts within seconds, so the sides alternate faster than that.
TURNS = 3
WORK = ("work requests", "posts", "completions", "packets", "sleeps", "sleeps in registration")


class Samples(defaultdict[tuple[Workload, str], list[Figures]]):
    """The figures of each workload, one set for each boot, by what the client ran"""

    def __init__(self) -> None:
        super().__init__(list)

    def median(self, workload: Workload, side: str, figure: str = "ops_per_s") -> float:
        return median([run[figure] for run in self[workload, side]] or [float("nan")])

    def spread(self, workload: Workload, figure: str = "ops_per_s") -> float:
        """The range of the runs over their median, for the side where that is larger"""
        sides = [[run[figure] for run in self[workload, side]] for side in ("ours", "stock")]
        return max((max(runs) - min(runs)) / median(runs) for runs in sides if runs)

    def ratio(self, workload: Workload) -> float:
        return self.median(workload, "ours") / self.median(workload, "stock")


def _number(value: float, digits: int = 0) -> str:
    return "-" if isnan(value) else f"{value:,.{digits}f}"


def _print_table(title: str, heads: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    cells = [list(row) for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")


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
    """Add one sample for each side: the medians of its turns."""
    turns = TURNS if workload.takes_turns else 1
    runs = Samples()
    for _, (side, hosts) in product(range(turns), sides.items()):
        _time(hosts, runs, side, [workload], seconds * TURNS / turns)
    for side in sides:
        samples[workload, side].append({figure: runs.median(workload, side, figure)
                                        for figure in workload.figures})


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


def _verdict(ratio: float, target: float, spread: float) -> str:
    """Where the target is only to be no slower, a loss within the spread is none."""
    return "-" if isnan(ratio) else "yes" if ratio >= target - spread * (target == 1) else "NO"


def _print_rates(title: str, chosen: list[Workload], samples: Samples) -> None:
    rows = []
    for each in chosen:
        for figure in each.figures:
            ours, stock = (samples.median(each, side, figure) for side in ("ours", "stock"))
            ratio = stock / ours if each.beside else ours / stock
            spread = samples.spread(each, figure)
            rows.append([each.title + f", {figure[:3]} in µs" * bool(each.beside), _number(ours),
                         _number(stock), _number(ratio, 2), f"{spread:.0%}", f"{each.target:g}",
                         _verdict(ratio, each.target, spread)])
    _print_table(title, ("Workload", "Ours", "Stock", "Ratio", "Spread", "Target", "Met"), rows)


def _count_work(chosen: list[Workload]) -> list[list[str]]:
    counted: dict[tuple[Workload, str], Figures] = {}
    with cluster.boot(["6.12"] * 2) as (a, b):
        for client, server, some in _phases(chosen):
            measure.start(a, b, client, server)
            for workload, figures in measure.work(a, b, some).items():
                counted[workload, client] = figures
            measure.stop(a, b)
    return [[each.title, *(" / ".join(_number(counted[each, side][name], 2)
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
    return [[each.title, *(_number(samples.median(each, side)) for side in ("ours", "tcp"))]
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
    return [[each.title, *(_number(samples.median(each, side)) for side in ("one", "many", "all"))]
            for each in chosen]


def _choose(among: list[Workload], words: list[str]) -> list[Workload]:
    return [each for each in among if not words or any(word in each.title for word in words)]


def demo() -> None:
    samples = _compare(Machines("", kernel="newest"), workloads.DEMO, 1, 0.7)
    _print_table("Verified operations per second, between two emulated hosts on soft-RoCE and "
                 f"Linux {kernels.get('newest').release}",
                 ("Workload", "Ours", "Stock", "Ratio"),
                 ([each.title, *(_number(samples.median(each, side)) for side in ("ours", "stock")),
                   f"{samples.ratio(each):.1f}x"] for each in workloads.DEMO))


def table(words: list[str], boots: int, seconds: float) -> None:
    chosen = _choose(workloads.TABLE, words)
    samples = _compare(DEFAULT, chosen, boots, seconds)
    work = _count_work(chosen)
    iwarp = [] if words else _compare_iwarp(workloads.IWARP, boots, seconds * TURNS)
    _print_rates(f"Operations per second on soft-RoCE, medians of {boots} boots", chosen, samples)
    _print_table("Per operation, ours / stock", ("Workload", *map(str.capitalize, WORK)), work)
    if iwarp:
        _print_table("Operations per second over TCP", ("Workload", "Ours on siw", "rds_tcp"),
                     iwarp)
    drawing = image.BUILD / "performance.svg"
    drawing.write_text(chart.ratios([(each.title, samples.ratio(each), each.target)
                                     for each in chosen]))
    print(f"\nThe chart is in {drawing}")


def wide(words: list[str], boots: int, seconds: float) -> None:
    results = [(machines, chosen, _compare(machines, chosen, boots, seconds))
               for machines, among in workloads.WIDE.items()
               if (chosen := among if machines.title in words else _choose(among, words))]
    if not words:
        _print_table("Per second, medians of 3 runs",
                     ("Workload", "One connection", "One, with 1,000 others up", "1,000 at once"),
                     _among_many_connections(seconds * TURNS))
    for machines, chosen, samples in results:
        _print_rates(f"{machines.title}: per second, medians of {boots} boots", chosen, samples)
