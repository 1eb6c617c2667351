# SPDX-License-Identifier: GPL-2.0
"""`make cost`: what each workload costs the host, leaving out the device's work."""
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

from . import image, kernels, meter, report, standin, workloads
from .meter import HOST, Meter, Owner, Reading
from .system import say
from .workloads import Workload

KERNEL = "6.12"
FABRICS = {"rxe": "soft-RoCE", "mlx5-direct": "the mlx5 stand-in"}
SIDES = ("ours", "stock")
SERVER = "192.0.2.10"
# In the guest's seconds, of a thousand million instructions each
LENGTH = "--warmup 0.05 --seconds 0.1"
# After this many, both transports' pools have stopped growing.
PRIMING_KEYS = 6000
# Each is the calls of some functions, by some owners.
EVENTS = {
    "Posts": (r"rxe_post_(send|recv)", tuple(Owner)),
    "Completions": (r"rxe_cq_post", tuple(Owner)),
    "Context switches": (r"__switch_to", tuple(Owner)),
    "Timers": (r"hrtimer_start_range_ns|add_timer(_on|_global)?|mod_timer", (Owner.TRANSPORT,)),
    "Worker wake-ups": (r"__queue_work", HOST),
    "MR commands": (r"rxe_(alloc|dereg)_mr", tuple(Owner)),
}


@dataclass(frozen=True)
class Cost:
    """All figures are for one operation, and for both ends together."""
    reading: Reading
    operations: int

    def instructions(self, *owners: Owner) -> float:
        return sum(self.reading.instructions[owner].total() for owner in owners) / self.operations

    def events(self, name: str) -> float:
        functions, owners = EVENTS[name]
        return sum(calls for owner in owners
                   for function, calls in self.reading.calls[owner].items()
                   if re.fullmatch(functions, function)) / self.operations


def start(bench: Meter, fabric: str, side: str) -> None:
    """The host talks to itself, over a real pair of connections between two addresses."""
    host = bench.host
    host.run(f"/sbin/ip addr add {SERVER}/25 dev eth0")
    host.add_device(fabric)
    host.load(side)
    bench.learn_symbols()
    host.spawn(f"rds-bench serve --local {SERVER}")
    measure(bench, f"write --depth 24 --count {PRIMING_KEYS}", length="")


def measure(bench: Meter, arguments: str, length: str = LENGTH) -> Cost:
    printed = bench.host.run(f"rds-bench {arguments} --local {bench.host.address} --peer {SERVER} "
                             f"--json {length}")
    return Cost(bench.take_reading(), json.loads(printed)["ops"])


def _measure_all(kernel: str, fabric: str, side: str, chosen: list[Workload]) -> list[Cost]:
    costs = []
    with meter.boot(kernel) as bench:
        start(bench, fabric, side)
        for workload in chosen:
            costs.append(measure(bench, workload.arguments))
            say(f"{side} on {fabric}: {workload.title}: {costs[-1].instructions(*HOST):,.0f}")
    return costs


def _print_costs(device: str, rows: list[tuple[Workload, Cost, Cost]]) -> None:
    def summary(workload: Workload, ours: Cost, stock: Cost) -> list[str]:
        ratio = stock.instructions(*HOST) / ours.instructions(*HOST)
        return [workload.title,
                *(report.number(cost.instructions(*HOST)) for cost in (ours, stock)),
                *report.judge(ratio, workload.target)]
    report.table(f"Host instructions per operation on {device}",
                 ("Workload", "Ours", "Stock", "Stock / ours", "Target", "Met"),
                 (summary(*row) for row in rows))
    report.table(f"Per operation on {device}, ours / stock", ("Workload", *EVENTS),
                 ([workload.title, *(" / ".join(report.number(cost.events(name), 2)
                                                for cost in costs) for name in EVENTS)]
                  for workload, *costs in rows))


def print_profile(title: str, cost: Cost, length: int) -> None:
    found = sorted(((count, owner, function) for owner in HOST
                    for function, count in cost.reading.instructions[owner].items()), reverse=True)
    shares = ", ".join(f"{owner.name.lower()} {cost.instructions(owner):,.0f}" for owner in HOST)
    report.table(f"{title}: {shares}", ("Function", "Owner", "Instructions", "Calls"),
                 ([function, owner.name.lower(), report.number(count / cost.operations),
                   report.number(cost.reading.calls[owner][function] / cost.operations, 2)]
                  for count, owner, function in found[:length]))


def run(words: list[str], kernel: str, profile: int) -> None:
    chosen = workloads.choose(workloads.COSTS, words)
    image.initramfs(kernel)
    standin.modules(kernels.get(kernel), "rxe")
    # The counts do not depend on the machine's load, so two VMs run side by side.
    with ThreadPoolExecutor(2) as pool:
        runs = {(fabric, side): pool.submit(_measure_all, kernel, fabric, side, chosen)
                for fabric, side in product(FABRICS, SIDES)}
    for fabric, device in FABRICS.items():
        ours, stock = (runs[fabric, side].result() for side in SIDES)
        _print_costs(device, list(zip(chosen, ours, stock, strict=True)))
        for workload, cost in zip(chosen if profile else [], ours, strict=False):
            print_profile(f"{workload.title}, ours on {device}", cost, profile)
