# SPDX-License-Identifier: GPL-2.0
"""Builds inside a kernel source tree, for configurations and machines that are not booted."""
import re
import shutil
from dataclasses import dataclass

import pytest

from lab import kernels
from lab.system import CC, ROOT, install, output, step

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
    series: str = "newest"

    @property
    def folder(self):
        return kernels.with_ours(self.series).parent / self.name

    @property
    def prefix(self):
        return f"{self.triplet}-" if self.triplet else ""


BUILDS = (
    Build("x86_64-module", "x86_64", f"{MODULE} IPV6=y"),
    Build("x86_64-built-in-kunit", "x86_64", f"{BUILT_IN} {KUNIT} IPV6=y"),
    Build("x86_64-6.12-module-kunit", "x86_64", f"{MODULE} {KUNIT} IPV6=m", series="6.12"),
    Build("i386-built-in-no-ipv6", "i386", f"{BUILT_IN} IPV6=n"),
    Build("arm64-64k-pages-module-kunit", "arm64", f"{MODULE} {KUNIT} IPV6=y ARM64_64K_PAGES=y",
          "aarch64-linux-gnu"),
    Build("powerpc32-big-endian-module-kunit", "powerpc",
          f"{MODULE} {KUNIT} {TRACING} IPV6=y CPU_BIG_ENDIAN=y", "powerpc-linux-gnu"),
)


def files_in(tree):
    return {path.relative_to(tree): path.read_bytes() for path in tree.rglob("*") if path.is_file()}


def into_tree(tree):
    """Return the first word of what it says of each patch."""
    install(["patch"])
    said = output([ROOT / "scripts/into-tree", tree])
    return dict(re.findall(r"^patches/(\S+): (\w+)", said, re.MULTILINE))


@pytest.fixture
def original(tmp_path):
    """The part of the newest source that into-tree changes."""
    for part in kernels.PARTS.values():
        shutil.copytree(kernels.source() / part.folder, tmp_path / "original" / part.folder)
    return tmp_path / "original"


def test_patches_apply_once_and_spare_hard_links(original, tmp_path):
    tree, before = tmp_path / "tree", files_in(original)
    names = [path.name for path in ROOT.glob("patches/*")]
    output(["cp", "-al", original, tree])
    assert into_tree(tree) == dict.fromkeys(names, "applied")
    after = files_in(tree)
    assert into_tree(tree) == dict.fromkeys(names, "already")
    assert files_in(tree) == after and files_in(original) == before


def test_patch_that_fits_in_part_leaves_no_trace(original):
    name = "siw-take-the-callback-lock-with-softirqs-off.patch"
    siw = original / kernels.PARTS["siw"].folder
    (siw / "siw_qp.c").write_text("/* other code */\n")
    results = into_tree(original)
    assert results.pop(name) == "SKIPPED" and set(results.values()) == {"applied"}
    assert "read_lock_bh" not in (siw / "siw_cm.c").read_text()
    assert not [*original.rglob("*.rej"), *original.rglob("*.orig")]


def symbols(build, which, objects):
    return set(output([f"{build.prefix}nm", "-j", which, *objects]).split())


@pytest.mark.parametrize("name", [build.name for build in BUILDS])
def test_compiles_and_needs_only_exported_symbols(name):
    build = next(build for build in BUILDS if build.name == name)
    install([f"gcc-{build.triplet or 12}"])
    # Linux 6.12 was written for the compiler of its Debian.
    compiler = (f"CROSS_COMPILE={build.prefix}" if build.triplet
                else "CC=gcc-12" if build.series == "6.12" else f"CC={CC}")
    make = kernels.configure(kernels.with_ours(build.series), build.folder,
                             [f"CONFIG_{option}" for option in f"{COMMON} {build.options}".split()],
                             "-s", "-k", f"ARCH={build.arch}", compiler)
    # Without IPv6, net/ipv6 holds the few helpers that remain.
    no_ipv6 = "IPV6=n" in build.options
    step(f"building {name}", [*make, "net/rds/", *["net/ipv6/"] * no_ipv6])

    rds = build.folder / "net/rds"
    ours = [*rds.rglob("ib_*.o"), *rds.glob("tests/*.o")]
    needed = symbols(build, "--undefined-only", ours) - symbols(build, "--defined-only", ours)
    offered = symbols(build, "--defined-only", list(build.folder.glob("net/*/*.o")))
    nearby = "rds_|ipv6|ip6|inet6|in6" if no_ipv6 else "rds_"
    assert "rds_send_xmit" in needed
    assert not [symbol for symbol in needed if NEVER_DEFINED.fullmatch(symbol)
                or (re.search(nearby, symbol) and f"__export_symbol_{symbol}" not in offered)]
