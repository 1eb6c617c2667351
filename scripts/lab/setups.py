# SPDX-License-Identifier: GPL-2.0
"""Which case runs on which hosts, and how `make test`'s patterns name it."""
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase

from .standin import DIRECT, PROVIDERS


class Scope(IntEnum):
    """How much a run takes. Each scope includes those before it."""
    CHECK = 0
    TEST = 1
    ALL = 2
    NEVER = 3


@dataclass(frozen=True)
class Setup:
    """Hosts 0 and 1 run our module and host 2 runs stock; order says who plays a, b and c."""
    name: str
    kernels: tuple[str, str, str]
    tags: str
    core: Scope = Scope.ALL  # the least scope that runs the core cases here
    rest: Scope = Scope.ALL  # likewise for the other cases
    few: bool = False  # `make test` runs only the core cases that are marked for adapters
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

    def scope(self, core: bool, for_adapters: bool, needs: frozenset[str]) -> Scope:
        """Return the least scope that runs such a case here."""
        least = self.core if core else self.rest
        if self.few and not for_adapters and (core or "qualify" in needs):
            least = Scope.ALL
        return min(Scope.TEST, least) if needs & set(self.home_of.split()) else least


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
    return [Setup(kernel, three, f"{OURS} roce atomics direct wide full timed qualify {tags}",
                  core, home_of=home_of),
            Setup(f"{kernel}-ours-stock", three, "mixed our-a roce wide", core, order=(0, 2, 1)),
            Setup(f"{kernel}-stock-ours", three, "mixed our-b roce wide", core, order=(2, 0, 1))]


def _adapter(name: str) -> Setup:
    """mlx4's is the home of the cases on atomics, and some of those need direct DMA."""
    tags = {"mlx4": "direct atomics debug", "hns": "bounce atomics"}.get(name, "bounce")
    tags += " roce" if PROVIDERS[name] == "rxe" else " iwarp"
    return Setup(f"debug-{name}", DEBUG, f"{OURS} {name} qualify {tags}", TEST, Scope.NEVER,
                 few=True, home_of=f"{name} atomics",
                 fabric=name + DIRECT * ("direct" in tags), boot=PROVIDERS[name], cpus=1)


SETUPS = [
    Setup("newest-slow", ("newest",) * 3, "roce", TEST, TEST, only="slow", boot=WAITS, cpus=1),
    Setup("debug-cuts", DEBUG, "roce", TEST, TEST, only="cuts", fabric="mlx5", boot=WAITS, cpus=1),
    Setup("debug-siw-cuts", DEBUG, "iwarp", only="cuts", home_of="iwarp", fabric="siw", boot=WAITS,
          cpus=1),
    Setup("kunit", DEBUG, "", CHECK, CHECK, only="kunit", parameters=None, boot=LEAKS, cpus=1),
    Setup("debug-small", DEBUG, f"{OURS} roce small faults", home_of="faults", boot=LEAKS,
          cpus=1, parameters="small_limits=1"),
    Setup("debug", DEBUG, f"{OURS} roce wide full debug network bounce mlx5 qualify", CHECK, TEST,
          fabric="mlx5"),
    Setup("debug-long", DEBUG, "roce", TEST, TEST, only="long", fabric="mlx5"),
    Setup("debug-ours-stock", DEBUG, "mixed our-a roce wide debug bounce", TEST,
          home_of="mixed debug", order=(0, 2, 1), fabric="mlx5"),
    Setup("debug-stock-ours", DEBUG, "mixed our-b roce wide", home_of="mixed", order=(2, 0, 1),
          fabric="mlx5"),
    Setup("debug-siw", DEBUG, f"{OURS} iwarp direct wide full debug qualify", TEST, fabric="siw"),
    Setup("debug-siw-long", DEBUG, "", only="long", fabric="siw", boot="siw"),
    Setup("debug-siw-network", DEBUG, "", only="network", fabric="siw", boot="siw"),
    Setup("debug-siw-small", DEBUG, f"{OURS} iwarp small faults", fabric="siw", boot="siw",
          parameters="small_limits=1"),
    Setup("debug-direct", DEBUG, f"{OURS} roce direct wide full qualify adapter", TEST, few=True,
          home_of="direct", fabric=f"mlx5{DIRECT}", boot="rxe", cpus=1),
    *(_adapter(name) for name in PROVIDERS if name != "mlx5"),
    # Cases that measure time or memory would measure the debug kernel's checks.
    *_packaged("newest", "once", TEST, home_of="timed once atomics"),
    Setup("newest-scale", ("newest",) * 3, "roce", only="scale", boot="scale"),
    Setup("6.12-with-6.1", UNLIKE, f"{OURS} roce atomics direct wide full", TEST),
    Setup("6.1-with-6.12", UNLIKE, f"{OURS} roce atomics direct wide full", order=(1, 0, 2)),
    Setup("6.12-with-newest-stock", UNLIKE, "mixed our-a roce wide", TEST, order=(0, 2, 1)),
    Setup("6.12-siw", ("6.12",) * 3, OURS, only="timed", fabric="siw"),
    Setup("6.12-siw-slow", ("6.12",) * 3, "", only="slow", fabric="siw"),
    Setup("6.12-slow", ("6.12",) * 3, "roce", only="slow"),
    *_packaged("6.12", "once"),
    *_packaged("6.1"),
    Setup("older", ("older",) * 3, f"{OURS} roce atomics direct wide full"),
    Setup("arm64", ("arm64",) * 3, f"{OURS} roce atomics direct"),
]


def matches(pattern: str, name: str) -> bool:
    """A pattern matches whole parts of SETUP/SUITE/CASE.VARIANT, anywhere in it."""
    return fnmatchcase(f"/{name.replace('.', '/')}/", f"*/{pattern.replace('.', '/')}/*")


def selects(patterns: Sequence[str], scope: Scope, name: str, least: Scope) -> bool:
    """Patterns choose within the scope. One that begins with a set-up chooses among all of it."""
    if not patterns or least == Scope.NEVER:
        return least <= scope
    setup = name.partition("/")[0]
    return any(matches(pattern, name)
               and (least <= scope or fnmatchcase(setup, pattern.partition("/")[0]))
               for pattern in patterns)
