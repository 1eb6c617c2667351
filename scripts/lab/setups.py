# SPDX-License-Identifier: GPL-2.0
"""Which case runs on which hosts, and how `make test`'s patterns name it."""
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase


class Scope(IntEnum):
    """How much a run takes. Each scope includes those before it."""
    CHECK = 0
    TEST = 1
    ALL = 2


@dataclass(frozen=True)
class Setup:
    """Hosts 0 and 1 run our module and host 2 runs stock; order says who plays a, b and c."""
    name: str
    kernels: tuple[str, str, str]
    tags: str
    core: Scope = Scope.ALL  # the least scope that runs the core cases here
    rest: Scope = Scope.ALL  # likewise for the other cases
    only: str = ""  # a tag without which a case is left to the other set-ups
    home_of: str = ""  # `make test` runs the cases with one of these tags here, core or not
    order: tuple[int, int, int] = (0, 1, 2)
    fabric: str = "rxe"
    parameters: str | None = ""  # of our module; with None it is not loaded
    boot: str = ""  # set-ups with the same kernels and the same word here share their VMs
    cpus: int = 2  # in `make test`; one is much cheaper to emulate, and finds fewer races

    def takes(self, needs: frozenset[str]) -> bool:
        return set(self.only.split()) <= needs <= set(f"{self.tags} {self.only}".split())

    def leads_into(self, other: "Setup | None") -> bool:
        """Can the other's cases follow, with the same module and devices?"""
        return other is self or (other is not None and other.kernels == self.kernels
                                 and "mixed" in self.tags and "mixed" in other.tags)

    def scope(self, core: bool, needs: frozenset[str]) -> Scope:
        """Return the least scope that runs such a case here."""
        if needs & set(self.home_of.split()):
            return min(Scope.TEST, self.core if core else self.rest)
        return self.core if core else self.rest


CHECK, TEST = Scope.CHECK, Scope.TEST
OURS = "ours our-a our-b"
# Stock trips lockdep, so it never runs on the debug kernel.
DEBUG = ("debug", "debug", "newest")
LEAKS = "leaks"  # in `make test` only the first of these VMs has kmemleak: it takes error paths
WAITS = "waits"  # the VMs whose cases mostly wait for timers
UNLIKE = ("6.12", "6.1", "newest")


def _packaged(kernel: str, tags: str = "", core: Scope = Scope.ALL,
              home_of: str = "") -> list[Setup]:
    three = (kernel, kernel, kernel)
    return [Setup(kernel, three, f"{OURS} roce wide full timed {tags}", core, home_of=home_of),
            Setup(f"{kernel}-ours-stock", three, "mixed our-a roce wide", core, order=(0, 2, 1)),
            Setup(f"{kernel}-stock-ours", three, "mixed our-b roce wide", core, order=(2, 0, 1))]


SETUPS = [
    Setup("newest-slow", ("newest",) * 3, "roce", TEST, TEST, only="slow", boot=WAITS, cpus=1),
    Setup("debug-cuts", DEBUG, "roce", TEST, TEST, only="cuts", boot=WAITS, cpus=1),
    Setup("debug-siw-cuts", DEBUG, "iwarp", only="cuts", home_of="iwarp", fabric="siw", boot=WAITS,
          cpus=1),
    Setup("kunit", DEBUG, "", CHECK, CHECK, only="kunit", parameters=None, boot=LEAKS, cpus=1),
    Setup("debug-small", DEBUG, f"{OURS} roce small faults", home_of="faults", boot=LEAKS,
          cpus=1, parameters="small_limits=1"),
    Setup("debug", DEBUG, f"{OURS} roce wide full debug network", CHECK, TEST),
    Setup("debug-long", DEBUG, "roce", TEST, TEST, only="long"),
    Setup("debug-ours-stock", DEBUG, "mixed our-a roce wide debug", TEST, home_of="mixed debug",
          order=(0, 2, 1)),
    Setup("debug-stock-ours", DEBUG, "mixed our-b roce wide", home_of="mixed", order=(2, 0, 1)),
    Setup("debug-siw", DEBUG, f"{OURS} iwarp wide full debug", TEST, fabric="siw"),
    Setup("debug-siw-long", DEBUG, "", only="long", fabric="siw", boot="siw"),
    Setup("debug-siw-network", DEBUG, "", only="network", fabric="siw", boot="siw"),
    Setup("debug-siw-small", DEBUG, f"{OURS} iwarp small faults", fabric="siw", boot="siw",
          parameters="small_limits=1"),
    # Cases that measure time or memory would measure the debug kernel's checks.
    *_packaged("newest", "once", TEST, home_of="timed once"),
    Setup("newest-scale", ("newest",) * 3, "roce", only="scale", boot="scale"),
    Setup("6.12-with-6.1", UNLIKE, f"{OURS} roce wide full", TEST),
    Setup("6.1-with-6.12", UNLIKE, f"{OURS} roce wide full", order=(1, 0, 2)),
    Setup("6.12-with-newest-stock", UNLIKE, "mixed our-a roce wide", TEST, order=(0, 2, 1)),
    Setup("6.12-siw", ("6.12",) * 3, OURS, only="timed", fabric="siw"),
    Setup("6.12-siw-slow", ("6.12",) * 3, "", only="slow", fabric="siw"),
    Setup("6.12-slow", ("6.12",) * 3, "roce", only="slow"),
    *_packaged("6.12", "once"),
    *_packaged("6.1"),
    Setup("older", ("older",) * 3, f"{OURS} roce wide full"),
    Setup("arm64", ("arm64",) * 3, f"{OURS} roce"),
]


def matches(pattern: str, name: str) -> bool:
    """A pattern matches whole parts of SETUP/SUITE/CASE.VARIANT, anywhere in it."""
    return fnmatchcase(f"/{name.replace('.', '/')}/", f"*/{pattern.replace('.', '/')}/*")


def selects(patterns: Sequence[str], scope: Scope, name: str, least: Scope) -> bool:
    """Patterns choose within the scope. One that begins with a set-up chooses among all of it."""
    if not patterns:
        return least <= scope
    setup = name.partition("/")[0]
    return any(matches(pattern, name)
               and (least <= scope or fnmatchcase(setup, pattern.partition("/")[0]))
               for pattern in patterns)
