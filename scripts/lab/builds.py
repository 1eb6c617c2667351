# SPDX-License-Identifier: GPL-2.0
"""Builds inside a kernel source tree, for configurations and machines that are not booted."""
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import kernels
from .system import LabError, install, output, step

# WERROR: an object that drew a warning would otherwise pass the next run, from the cache.
COMMON = "WERROR=y SMP=y MODULES=y NET=y INET=y INFINIBAND_ADDR_TRANS=y"
MODULE = "INFINIBAND=m RDS=m RDS_RDMA=m"
BUILT_IN = "INFINIBAND=y RDS=y RDS_RDMA=y"
KUNIT = ("KUNIT=y SYSFS=y DEBUG_FS=y DEBUG_KERNEL=y FAULT_INJECTION=y FAULT_INJECTION_DEBUG_FS=y "
         "RDS_RDMA_FAULT_INJECTION=y RDS_RDMA_KUNIT_TEST=y")
TRACING = "FTRACE=y ENABLE_DEFAULT_TRACERS=y"

# Nothing is linked into a kernel, so these stand in for the linker's complaints: what the
# compiler calls for 64-bit division, and what the kernel's macros call for a wrong operand size.
NEVER_DEFINED = re.compile(r"__u?(div|mod|divmod)[dt]i[34]|__bad_.*|.*_wrong_size|.*_bad_size")


@dataclass(frozen=True)
class Build:
    name: str
    arch: str
    options: str
    triplet: str = ""

    @property
    def folder(self) -> Path:
        return kernels.IN_TREE / self.name

    @property
    def prefix(self) -> str:
        return f"{self.triplet}-" if self.triplet else ""


BUILDS = (
    Build("x86_64-module", "x86_64", f"{MODULE} IPV6=m"),
    Build("x86_64-built-in-kunit", "x86_64", f"{BUILT_IN} {KUNIT} IPV6=y"),
    Build("i386-built-in-no-ipv6", "i386", f"{BUILT_IN} IPV6=n"),
    Build("arm64-64k-pages-module-kunit", "arm64", f"{MODULE} {KUNIT} IPV6=y ARM64_64K_PAGES=y",
          "aarch64-linux-gnu"),
    Build("powerpc32-big-endian-module-kunit", "powerpc",
          f"{MODULE} {KUNIT} {TRACING} IPV6=y CPU_BIG_ENDIAN=y", "powerpc-linux-gnu"),
)


def _configure(build: Build) -> list[str | Path]:
    wanted = [f"CONFIG_{option}" for option in f"{COMMON} {build.options}".split()]
    make = kernels.configure(kernels.with_ours(), build.folder, wanted, "-s", "-k",
                             f"ARCH={build.arch}", f"CROSS_COMPILE={build.prefix}")
    got = re.sub(r"# (\w+) is not set", r"\1=n", (build.folder / ".config").read_text()).split()
    refused = [option for option in wanted if option not in got]
    if refused:
        raise LabError(f"{build.name}: Kconfig refused {' '.join(refused)}")
    return make


def _symbols(build: Build, which: str, objects: list[Path]) -> set[str]:
    return set(output([f"{build.prefix}nm", "-j", which, *objects]).split())


def _check_symbols(build: Build) -> None:
    rds = build.folder / "net/rds"
    ours = [*rds.glob("ib_*.o"), *rds.glob("tests/*.o")]
    needed = _symbols(build, "--undefined-only", ours) - _symbols(build, "--defined-only", ours)
    offered = _symbols(build, "--defined-only", list(build.folder.glob("net/*/*.o")))
    nearby = "rds_|ipv6|ip6|inet6|in6" if "IPV6=n" in build.options else "rds_"
    missing = sorted(name for name in needed if NEVER_DEFINED.fullmatch(name)
                     or re.search(nearby, name) and f"__export_symbol_{name}" not in offered)
    if missing:
        raise LabError(f"{build.name}: the kernel does not export {' '.join(missing)}")


def _check(build: Build) -> None:
    if build.triplet:
        install([f"gcc-{build.triplet}"])
    make = _configure(build)
    # Without IPv6, net/ipv6 holds the few helpers that remain.
    folders = ["net/rds/", "net/ipv6/"] if "IPV6=n" in build.options else ["net/rds/"]
    step(f"building {build.name}", [*make, *folders])
    _check_symbols(build)


def checks() -> list[tuple[str, Callable[[], None]]]:
    return [(build.name, partial(_check, build)) for build in BUILDS]
