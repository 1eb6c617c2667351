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
    order: tuple[int, int, int] = (0, 1, 2)
    fabric: str = "rxe"
    parameters: str | None = ""  # of our module; with None it is not loaded
    boot: str = ""  # set-ups with the same kernels and the same word here share their VMs

    def takes(self, needs: frozenset[str]) -> bool:
        return set(self.only.split()) <= needs <= set(f"{self.tags} {self.only}".split())

    def scope(self, core: bool, needs: frozenset[str]) -> Scope:
        """Return the least scope that runs such a case here."""
        if needs & UNFIT_FOR_DEBUG and self.name == "newest":
            return Scope.TEST
        return self.core if core else self.rest


CHECK, TEST = Scope.CHECK, Scope.TEST
OURS = "ours our-a our-b"
# These cases measure time or memory, or need a module that the debug kernel lacks.
UNFIT_FOR_DEBUG = {"timed", "once"}
# Stock trips lockdep, so it never runs on the debug kernel.
DEBUG = ("debug", "debug", "newest")
UNLIKE = ("6.12", "6.1", "newest")


def _packaged(kernel: str, tags: str = "", core: Scope = Scope.ALL) -> list[Setup]:
    kernels = (kernel, kernel, kernel)
    return [Setup(kernel, kernels, f"{OURS} roce wide full timed {tags}", core),
            Setup(f"{kernel}-ours-stock", kernels, "mixed our-a roce wide", core, order=(0, 2, 1)),
            Setup(f"{kernel}-stock-ours", kernels, "mixed our-b roce wide", core, order=(2, 0, 1))]


SETUPS = [
    Setup("debug-long", DEBUG, "roce", TEST, TEST, only="long", boot="long"),
    Setup("debug-cuts", DEBUG, "", TEST, TEST, only="cuts", boot="long"),
    Setup("debug-ours-stock", DEBUG, "mixed our-a roce wide debug", TEST, TEST, order=(0, 2, 1),
          boot="long"),
    Setup("kunit", DEBUG, "", CHECK, CHECK, only="kunit", parameters=None),
    Setup("debug", DEBUG, f"{OURS} roce wide full debug network", CHECK, TEST),
    Setup("debug-small", DEBUG, f"{OURS} roce small", parameters="small_limits=1"),
    Setup("debug-faults", DEBUG, "roce", TEST, TEST, only="faults", parameters="small_limits=1"),
    Setup("debug-siw", DEBUG, f"{OURS} iwarp wide full debug", TEST, fabric="siw"),
    Setup("debug-siw-cuts", DEBUG, "", only="cuts", fabric="siw"),
    Setup("debug-siw-long", DEBUG, "", only="long", fabric="siw"),
    Setup("debug-siw-network", DEBUG, "", only="network", fabric="siw"),
    Setup("debug-siw-small", DEBUG, f"{OURS} iwarp small faults", fabric="siw",
          parameters="small_limits=1"),
    *_packaged("newest", "once", TEST),
    Setup("6.12-with-6.1", UNLIKE, f"{OURS} roce wide full", TEST),
    Setup("6.1-with-6.12", UNLIKE, f"{OURS} roce wide full", TEST, order=(1, 0, 2)),
    Setup("6.12-with-newest-stock", UNLIKE, "mixed our-a roce wide", TEST, order=(0, 2, 1)),
    Setup("6.12-siw", ("6.12",) * 3, OURS, only="timed", fabric="siw"),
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
