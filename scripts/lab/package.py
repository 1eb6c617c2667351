# SPDX-License-Identifier: GPL-2.0
"""Installing the module as an administrator would, from a clone of the last commit.

`make install` goes into a scratch folder. The package goes through apt and DKMS in a throwaway
installation of Debian, with Debian's own kernel packages.
"""
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import chroot, kernels
from .debian import DEBIAN_12, Release
from .system import CACHE, JOBS, ROOT, LabError, cached, install, output, require_gcc_16, step

FOLDER = CACHE / "package"
CLONE = FOLDER / "clone"
DESTDIR = FOLDER / "destdir"
NAME = "rds-fastreg-dkms"
RELEASES = {"0.1.0": "731dcac"}  # the commit of each
APT = ("apt-get", "-y", "--no-install-recommends")

# With every driver, depmod and the initrd would take longer than the builds.
FEW_MODULES = "".join(
    [f"path-exclude=*/modules/*/kernel/{part}/*\n" for part in ("drivers", "fs", "net", "sound")]
    + [f"path-include=*/modules/*/kernel/{part}*\n" for part in ("drivers/infiniband", "net/rds")])
SMALL_INITRD = "MODULES=list\nCOMPRESS=zstd\nCOMPRESSLEVEL=1\n"


@dataclass(frozen=True)
class Installed:
    file: Path  # a copy, which outlives the removal
    place: Path  # where it was, under lib/modules/<release>/


def chosen(root: Path, release: str) -> Path:
    """Return the file that modprobe would load as rds_rdma, for the kernel under that root."""
    plan = output(["/sbin/modprobe", "-C", "/dev/null", "-d", root, "-S", release,
                   "--show-depends", "rds_rdma"])
    file = Path(re.findall(r"^insmod (.*?) *$", plan, re.MULTILINE)[-1])
    if modinfo(file, "vermagic").split()[0] != release:
        raise LabError(f"{file} is not built for {release}")
    return file


def modinfo(file: Path, field: str) -> str:
    return output(["/sbin/modinfo", "-F", field, file]).strip()


def whose(root: Path, release: str) -> str:
    """Return "ours" or "stock", for the module that modprobe would load."""
    return "ours" if "rds-fastreg" in modinfo(chosen(root, release), "description") else "stock"


def _keep(root: Path, release: str, name: str) -> Installed:
    file = chosen(root, release)
    if whose(root, release) != "ours":
        raise LabError(f"modprobe picks {file}, which is not ours")
    copy = FOLDER / f"{name}-{file.name}"
    shutil.copy(file, copy)
    return Installed(copy, file.relative_to(root / "lib/modules" / release))


@cache
def _clone() -> Path:
    """The clone is kept between runs, for its objects."""
    require_gcc_16()
    install(["git", "kmod", "libc6-dev", "dpkg-dev"])
    if not (CLONE / ".git").exists():
        output(["git", "clone", "--quiet", ROOT.as_uri(), CLONE])
    output(["git", "-C", CLONE, "fetch", "--quiet", ROOT.as_uri(), "HEAD"])
    output(["git", "-C", CLONE, "reset", "--quiet", "--hard", "FETCH_HEAD"])
    return CLONE


def make_in_destdir(target: str) -> None:
    """Run `make install` or `make uninstall` for Debian's 6.12, with this machine's tools."""
    install(["gcc-12", "pahole", "xz-utils"])
    step(f"make {target}, in a clone",
         ["make", "-C", _clone(), JOBS, target, f"KDIR={kernels.get('6.12').build}",
          f"DESTDIR={DESTDIR}"])


@cache
def from_make_install() -> Installed:
    """Return the module that `make install` installs for Debian's 6.12."""
    kernel = kernels.get("6.12")
    shutil.rmtree(DESTDIR, ignore_errors=True)
    modules = DESTDIR / "lib/modules" / kernel.release
    for folder in ("kernel/net/rds", "kernel/drivers/infiniband/core"):
        shutil.copytree(kernel.modules / folder, modules / folder)
    for name in ("modules.builtin", "modules.order", "modules.builtin.modinfo"):
        shutil.copy(kernel.modules / name, modules)
    make_in_destdir("install")
    return _keep(DESTDIR, kernel.release, "make-install")


def _link_flags() -> list[str]:
    """A program that is linked with a newer C library cannot be installed on Debian 12."""
    return [] if platform.libc_ver()[1] == "2.36" else ["LDFLAGS=-static"]


@cache
def deb() -> Path:
    """Return the package that `make deb` makes."""
    for old in _clone().glob("build/*.deb"):
        old.unlink()
    step("make deb, in a clone", ["make", "-C", CLONE, JOBS, "deb", *_link_flags()])
    return next(CLONE.glob("build/*.deb"))


def _export(commit: str, folder: Path) -> None:
    output(["git", "-C", _clone(), "archive", "-o", folder / "source.tar", commit])
    output(["tar", "-xf", folder / "source.tar", "-C", folder])


def deb_of(commit: str) -> Path:
    """Return the package of an earlier commit."""
    def build(folder: Path) -> None:
        _export(commit, folder)
        step(f"making the package of {commit}",
             ["env", *_link_flags(), folder / "packaging/build-deb"])
    return next(cached(f"package/{commit}", commit, build).glob("build/*.deb"))


def module_of(commit: str, kernel: kernels.Kernel) -> Path:
    """Return the module of an earlier commit."""
    def build(folder: Path) -> None:
        _export(commit, folder)
        step(f"building the module of {commit}",
             kernel.make("-C", folder, f"KDIR={kernel.build}"))
        output(["strip", "--strip-debug", *folder.glob("build/*/rds_rdma.ko")])
    return next(cached(f"package/{commit}-{kernel.name}", kernel.release, build)
                .glob("build/*/rds_rdma.ko"))


@dataclass(frozen=True)
class Machine:
    """A throwaway Debian that can install kernels, and the packages above."""
    inside: chroot.Chroot

    @property
    def root(self) -> Path:
        return self.inside.root

    def shell(self, script: str) -> str:
        return output(self.inside.command("sh", "-ec", script))

    def apt(self, *arguments: str | Path) -> str:
        """Run apt-get, check that it leaves every package configured, and return its output."""
        words = " ".join(Path(word).name for word in arguments)
        printed = self.inside.run(f"apt-get {words}", *APT, *arguments)
        unfinished = self.shell("dpkg --audit")
        if unfinished:
            raise LabError(unfinished)
        return printed

    def apt_status(self, *arguments: str | Path) -> int:
        """Run apt-get where it may fail."""
        return subprocess.run(self.inside.command(*APT, *arguments), stdin=subprocess.DEVNULL,
                              capture_output=True, check=False).returncode

    def release_of(self, flavour: str, suite: str = "") -> str:
        """Return the release of the kernel that linux-headers-FLAVOUR stands for in the archive."""
        target = f"-t {suite}" if suite else ""
        listing = self.shell(f"apt-cache -o Dir::State::status=/dev/null {target} "
                             f"depends linux-headers-{flavour}")
        return str(re.findall(r"Depends: linux-headers-(\S+)", listing)[0])

    def whose(self, release: str) -> str:
        return whose(self.root, release)


@contextmanager
def machine(debian: Release) -> Iterator[Machine]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with chroot.throwaway(debian, [FOLDER]) as inside:
        made = Machine(inside)
        made.shell(f"echo '{FEW_MODULES}' >/etc/dpkg/dpkg.cfg.d/few-modules\n"
                   "mkdir -p /etc/initramfs-tools/conf.d\n"
                   f"echo '{SMALL_INITRD}' >/etc/initramfs-tools/conf.d/small")
        made.apt("install", "initramfs-tools", "zstd")
        yield made


def kernel_packages(release: str) -> list[str]:
    return [f"linux-image-{release}", f"linux-headers-{release}"]


@cache
def from_package() -> Installed:
    """Return the module that the package of `make deb` installs for Debian's 6.12."""
    kernel = kernels.get("6.12")
    with machine(DEBIAN_12) as made:
        if made.apt_status("--simulate", "install", *kernel_packages(kernel.release)):
            raise LabError(f"Debian no longer has {kernel.release}: delete {kernel.root}")
        made.apt("install", *kernel_packages(kernel.release), deb())
        return _keep(made.root, kernel.release, "package")
