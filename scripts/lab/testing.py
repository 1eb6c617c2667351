# SPDX-License-Identifier: GPL-2.0
"""The test runner: which case runs on which hosts, and the KTAP that reports it."""
import importlib
import inspect
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from types import ModuleType

from . import cluster
from .guest import Hung
from .host import Host, check_memory
from .system import ROOT, LabError, say

Test = Callable[..., None]

SLOW_SECONDS = 5
SUITES = ROOT / "tests/socket"


@dataclass(frozen=True)
class Setup:
    """Hosts 0 and 1 run our module and host 2 runs stock; order says who plays a, b and c."""
    name: str
    kernel: str
    tags: str
    order: tuple[int, ...] = (0, 1, 2)
    fabric: str = "rxe"
    parameters: str = ""
    by_default: bool = True  # if not, it runs when a pattern selects it
    only: str = ""  # a tag without which a case is left to the other set-ups

    def takes(self, needs: frozenset[str]) -> bool:
        return set(self.only.split()) <= needs <= set(f"{self.tags} {self.only}".split())

    @property
    def kernels(self) -> tuple[str, str, str]:
        # Stock trips lockdep, so it never runs on the debug kernel.
        return self.kernel, self.kernel, "6.12" if self.kernel == "debug" else self.kernel


def _with_stock(kernel: str) -> list[Setup]:
    return [Setup(f"{kernel}-ours-stock", kernel, "mixed our-a roce wide", (0, 2, 1)),
            Setup(f"{kernel}-stock-ours", kernel, "mixed our-b roce wide", (2, 0, 1))]


OURS = "ours our-a our-b"
SETUPS = [
    Setup("debug", "debug", f"{OURS} roce wide full debug network"),
    Setup("debug-ours-stock", "debug", "mixed our-a roce wide debug", (0, 2, 1)),
    Setup("debug-cuts", "debug", "", by_default=False, only="cuts"),
    Setup("debug-long", "debug", "roce", by_default=False, only="long"),
    Setup("debug-small", "debug", f"{OURS} roce small faults", parameters="small_limits=1",
          by_default=False),
    Setup("debug-siw", "debug", f"{OURS} iwarp wide full debug", fabric="siw"),
    Setup("debug-siw-cuts", "debug", "", fabric="siw", by_default=False, only="cuts"),
    Setup("debug-siw-long", "debug", "", fabric="siw", by_default=False, only="long"),
    Setup("debug-siw-network", "debug", "", fabric="siw", by_default=False, only="network"),
    Setup("debug-siw-small", "debug", f"{OURS} iwarp small faults", fabric="siw",
          parameters="small_limits=1", by_default=False),
    Setup("6.12-siw", "6.12", OURS, fabric="siw", by_default=False, only="timed"),
    Setup("6.12", "6.12", f"{OURS} roce wide full timed once"),
    *_with_stock("6.12"),
    Setup("6.1", "6.1", f"{OURS} roce wide full timed"),
    *_with_stock("6.1"),
    Setup("older", "older", f"{OURS} roce wide full", by_default=False),
]


@dataclass(frozen=True)
class Case:
    name: str
    needs: frozenset[str]
    test: Test


_cases: list[Case] = []


def case(needs: str = "", **variants: Sequence[object]) -> Callable[[Test], Test]:
    """Register a test of hosts a, b and perhaps c, for each set-up that has the needed tags.

    One keyword argument may name values; the test then runs once with each.
    """
    def register(test: Test) -> Test:
        name = f"{test.__module__.removeprefix('test_')}/{test.__name__}"
        tests = {f"{name}.{value}": partial(test, **{key: value})
                 for key, values in variants.items() for value in values} or {name: partial(test)}
        _cases.extend(Case(label, frozenset(needs.split()), run) for label, run in tests.items())
        return test
    return register


class Report:
    def __init__(self) -> None:
        self.passed = 0
        self.failed: list[str] = []
        print("KTAP version 1")

    def add(self, name: str, ok: bool) -> None:
        self.passed += ok
        self.failed += [] if ok else [name]
        print(f"{'ok' if ok else 'not ok'} {self.passed + len(self.failed)} {name}", flush=True)

    def attempt(self, name: str, test: Callable[[], None]) -> None:
        start = time.monotonic()
        try:
            test()
        except (AssertionError, OSError, LabError) as error:
            say("".join(traceback.format_exception(error, limit=-5)))
            self.add(name, False)
            if isinstance(error, Hung):
                raise
        else:
            self.add(name, True)
        if time.monotonic() - start > SLOW_SECONDS:
            say(f"that took {time.monotonic() - start:.0f} s")

    def close(self) -> None:
        print(f"1..{self.passed + len(self.failed)}")
        for name in self.failed:
            say(f"failed: {name}")
        print(f"{self.passed} passed, {len(self.failed)} failed")
        if self.failed or not self.passed:
            sys.exit(1)


def selects(patterns: Sequence[str], name: str) -> bool:
    """A pattern matches whole parts of SETUP/SUITE/CASE, anywhere in it."""
    return not patterns or any(fnmatchcase(f"/{name.replace('.', '/')}/",
                                           f"*/{pattern.replace('.', '/')}/*")
                               for pattern in patterns)


def _run_case(test: Test, hosts: list[Host]) -> None:
    count = sum(name in "abc" for name in inspect.signature(test).parameters)
    with ExitStack() as stack:
        for host in hosts:
            stack.callback(host.check_log)
            stack.callback(host.check_idle)
        for host in hosts:
            stack.callback(host.tidy)
        try:
            test(*hosts[:count])
        except (KeyboardInterrupt, Hung):
            # The guests are out of step, and an error in tidying would hide this one.
            stack.pop_all()
            raise
        except (AssertionError, OSError, LabError) as error:
            for host in hosts[:count]:
                error.add_note(f"host {host.name}: {host.first_connections()}")
            raise


def _steps(setup: Setup, cases: list[Case], hosts: list[Host]) -> Iterator[tuple[str, Test]]:
    for host in hosts[:2]:
        host.add_device(setup.fabric)
        host.load("ours", setup.parameters)
    cast = [hosts[index] for index in setup.order]
    for each in cases:
        yield each.name, partial(_run_case, each.test, cast)
    yield "leaves_nothing", partial(_run_case, _leaves_nothing, hosts)


def _leaves_nothing(a: Host, b: Host) -> None:
    for host in (a, b):
        host.dismantle()


def load_suite(name: str) -> ModuleType:
    if str(SUITES) not in sys.path:
        sys.path.insert(0, str(SUITES))
    return importlib.import_module(name)


def _plan(patterns: Sequence[str]) -> list[tuple[Setup, list[Case]]]:
    for path in sorted(SUITES.glob("test_*.py")):
        load_suite(path.stem)
    plan = [(setup, [each for each in _cases if setup.takes(each.needs)
                     and selects(patterns, f"{setup.name}/{each.name}")])
            for setup in SETUPS if patterns or setup.by_default]
    return [(setup, cases) for setup, cases in plan if cases]


def run_in_guests(report: Report, patterns: Sequence[str]) -> None:
    for kernels, plans in groupby(_plan(patterns), lambda plan: plan[0].kernels):
        with cluster.boot(kernels, cpus=2, cards=2) as hosts:
            hosts[2].add_device("rxe")
            hosts[2].load("stock")
            for setup, cases in plans:
                for name, test in _steps(setup, cases, hosts):
                    report.attempt(f"{setup.name}/{name}", test)
            if "debug" in kernels:
                report.attempt("debug/kmemleak", partial(check_memory, hosts))
