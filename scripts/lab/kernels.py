# SPDX-License-Identifier: GPL-2.0
"""The kernels that the lab boots, fetched or built once and kept in the cache."""
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .system import (CACHE, JOBS, ROOT, LabError, backports, install, output,
                     refresh_package_lists, step, unpack)

NAMES = ("6.12", "6.1", "debug", "older")
META_PACKAGES = {"6.12": "linux-headers-6.12-amd64", "6.1": "linux-headers-amd64"}
BUILD_PACKAGES = ("gcc", "gcc-12", "make", "libc6-dev", "pahole", "kmod", "xz-utils", "libelf-dev")
SOURCE_PACKAGES = ("flex", "bison", "bc", "libssl-dev")
IN_TREE = CACHE / "in-tree"
BUILT_IN = "built-in"  # the kernel that has our transport linked in, and no IPv6


@dataclass(frozen=True)
class Kernel:
    name: str
    root: Path  # laid out as an installed system: boot/ and lib/modules/

    @property
    def modules(self) -> Path:
        return next(self.root.glob("lib/modules/*"))

    @property
    def release(self) -> str:
        return self.modules.name

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def build(self) -> Path:
        return self.modules / "build"


def _dependencies(package: str, pattern: str, apt_options: list[str]) -> list[str]:
    return re.findall(rf"Depends: ({pattern})$",
                      output(["apt-cache", *apt_options, "depends", package]), re.M)


def _relocate(root: Path) -> None:
    """Point the unpacked packages at each other and not at the installed system."""
    for link in [*root.glob("lib/modules/*/*"), *root.glob("usr/src/*/*")]:
        if link.is_symlink() and link.readlink().is_absolute():
            target = root / link.readlink().relative_to("/")
            link.unlink()
            link.symlink_to(target)
    for makefile in root.glob("usr/src/*-amd64/Makefile"):
        makefile.write_text(makefile.read_text().replace(" /usr/src/", f" {root}/usr/src/"))


def _headers_package(name: str, apt_options: list[str]) -> str:
    """The newest release of a series; for "older", the oldest 6.12 in Debian's backports."""
    if name == "older":
        found: list[str] = re.findall(r"^\S+\d-amd64$", output(
            ["apt-cache", *apt_options, "pkgnames", "linux-headers-6.12."]), re.M)
    else:
        found = _dependencies(META_PACKAGES[name], r"linux-headers-\S+", apt_options)
    if not found:
        raise LabError(f"no headers for Linux {name}: the lab needs Debian 12 on amd64, "
                       "with its security updates among the package sources")
    return min(found, key=lambda package: [int(part) for part in re.findall(r"\d+", package)])


def _fetch_debian(kernel: Kernel) -> None:
    name, root = kernel.name, kernel.root
    refresh_package_lists()
    apt_options = backports() if name == "older" else []
    headers = _headers_package(name, apt_options)
    support = _dependencies(headers, r"linux-(?:headers|kbuild)-\S+", apt_options)
    unpack([headers, headers.replace("headers", "image"), *support], root, apt_options)
    if (root / "usr/lib/modules").exists():
        shutil.copytree(root / "usr/lib/modules", root / "lib/modules", symlinks=True,
                        dirs_exist_ok=True, copy_function=shutil.move)
    _relocate(root)
    output(["/sbin/depmod", "-b", root, kernel.release])


@cache
def source() -> Path:
    """Return an unconfigured tree of Debian's Linux 6.12."""
    folder = CACHE / "source"
    if not (folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        refresh_package_lists()
        unpack(["linux-source-6.12"], folder)
        tarball = folder / "usr/src/linux-source-6.12.tar.xz"
        step("extracting the kernel source", ["tar", "-xf", tarball, "-C", folder])
        shutil.rmtree(folder / "usr")
        (folder / "ready").touch()
    return folder / "linux-source-6.12"


@cache
def with_ours() -> Path:
    """Return a kernel source tree that has our transport."""
    tree = IN_TREE / "tree"
    if not (tree / "Makefile").exists() or not (tree / "Makefile").samefile(
            source() / "Makefile"):
        shutil.rmtree(IN_TREE, ignore_errors=True)
        IN_TREE.mkdir(parents=True)
        output(["cp", "-al", source(), IN_TREE / "partial"])
        (IN_TREE / "partial").rename(tree)
    output([ROOT / "scripts/into-tree", tree])
    return tree


def configure(tree: Path, objects: Path, options: Sequence[str], *flags: str) -> list[str | Path]:
    """Set options on top of tinyconfig, and return the command that builds with them."""
    install([*BUILD_PACKAGES, *SOURCE_PACKAGES])
    make: list[str | Path] = ["make", "-C", tree, f"O={objects}", JOBS, *flags]
    stamp = objects / "options"
    if not stamp.exists() or stamp.read_text().splitlines() != list(options):
        step(f"configuring {objects.relative_to(CACHE)}", [*make, "tinyconfig"])
        with open(objects / ".config", "a") as config:
            config.writelines(f"{option}\n" for option in options)
        stamp.write_text("\n".join(options))
    output([*make, "olddefconfig"])
    return make


def _options(name: str) -> str:
    return "".join(Path(__file__).with_name(f"{part}.config").read_text()
                   for part in ("guest", name))


def _build(kernel: Kernel, tree: Path) -> None:
    objects = kernel.root / "tree"
    make = configure(tree, objects, _options(kernel.name).splitlines())
    step(f"building the {kernel.name} kernel (the first time, 3 to 6 minutes on 2 cores)",
         [*make, "all"])
    output([*make, f"INSTALL_MOD_PATH={kernel.root}", "DEPMOD=/sbin/depmod", "modules_install"])
    kernel.image.parent.mkdir(exist_ok=True)
    shutil.copy(objects / "arch/x86/boot/bzImage", kernel.image)


def _cached(name: str, recipe: str, make: Callable[[Kernel], None]) -> Kernel:
    """Make a kernel afresh, unless the cache has it whole and from the same recipe."""
    kernel = Kernel(name, CACHE / "kernels" / name)
    stamp = kernel.root / "ready"
    if not stamp.exists() or stamp.read_text() != recipe:
        shutil.rmtree(kernel.root, ignore_errors=True)
        kernel.root.mkdir(parents=True)
        make(kernel)
        stamp.write_text(recipe)
    return kernel


@cache
def get(name: str) -> Kernel:
    """Return the kernel of that name, fetching or building it if the cache lacks it."""
    install(BUILD_PACKAGES)
    if name == BUILT_IN:  # built each time, since our code changes
        kernel = Kernel(name, IN_TREE / name)
        _build(kernel, with_ours())
        return kernel
    if name == "debug":
        return _cached(name, _options(name), lambda kernel: _build(kernel, source()))
    return _cached(name, name, _fetch_debian)


def provider(kernel: Kernel, name: str) -> Path:
    """Return the module of rxe or siw, built from the newest source for one of Debian's kernels."""
    folder = kernel.root / name
    if not any(folder.glob("*.ko")):
        shutil.copytree(source() / "drivers/infiniband/sw" / name, folder, dirs_exist_ok=True)
        step(f"building {name} for {kernel.release}",
             ["make", "-C", kernel.build, JOBS, f"M={folder}", f"CONFIG_RDMA_{name.upper()}=m"])
        output(["strip", "--strip-debug", *folder.glob("*.ko")])
    return next(folder.glob("*.ko"))
