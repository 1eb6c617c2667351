# SPDX-License-Identifier: GPL-2.0
"""The README's commands on a new Debian 13 that has only what the README asks for."""
import pytest

from lab import chroot
from lab.debian import DEBIAN_13
from lab.system import CACHE, ROOT, conda


@pytest.fixture(scope="module")
def run():
    """Run a command in a clone. The cache is shared, so that no kernel is built again."""
    gcc = conda("gcc_impl_linux-64=16") / "x86_64-conda-linux-gnu-gcc"
    with chroot.throwaway(DEBIAN_13, [ROOT, CACHE]) as debian:
        debian.run("installing make and python3", "apt-get", "install", "-y",
                   "--no-install-recommends", "make", "python3", "git")
        debian.run("cloning", "git", "-c", "safe.directory=*", "clone", "--quiet", ROOT, "/clone")
        yield lambda command: debian.run(
            f"{command}, on Debian 13", "env", f"XDG_CACHE_HOME={CACHE.parent}",
            f"CC={gcc} --sysroot=/", "sh", "-c", f"cd /clone && {command}")


def test_demo(run):
    assert "| Ratio |" in run("make demo")


def test_test(run):
    """A few cases of each kind. The rest would only repeat what this machine runs."""
    printed = run("make test ARGS='kunit/rds_ib_region every_size_is_exact debug/malformed'")
    assert " passed" in printed.splitlines()[-1]
