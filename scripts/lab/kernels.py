# SPDX-License-Identifier: GPL-2.0
"""The kernels that the lab boots, fetched or built once and kept in the cache."""
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from .debian import DEBIAN_12, DEBIAN_13, Release
from .system import (CACHE, CC, JOBS, ROOT, LabError, cached, install, output, require_gcc_16,
                     step)

SOURCE_PACKAGES = ("make", "libc6-dev", "flex", "bison", "bc", "lz4", "kmod", "xz-utils",
                   "libelf-dev")
BUILT_IN = "built-in"  # the kernel that has our transport linked in, and no IPv6
# The sanitizers check the code that handles our objects: the RDMA core, the socket layer, locks,
# timers, workqueues and lists. Modules built apart are checked whole. Checks in the rest, such as
# the IP stack and the scheduler, would take much of the time of the build and of every test.
SANITIZED = "drivers/infiniband% net/rds% kernel kernel/locking kernel/time lib lib/kunit"
SANITIZER_FLAGS = (f"KASAN_SANITIZE=$(if $(filter {SANITIZED},$(obj)),,n)",
                   "KASAN_SANITIZE_lockdep.o=n",
                   "UBSAN_SANITIZE=$(if $(filter drivers/infiniband% net/rds%,$(obj)),,n)")


@dataclass(frozen=True)
class Packaged:
    """Where one of Debian's kernels comes from. No version is pinned."""
    debian: Release
    headers: str  # a package that depends on the newest headers; with *, the oldest that matches
    backports: bool = False

    def headers_package(self) -> str:
        prefix, wildcard, _ = self.headers.partition("*")
        if wildcard:
            names = output(self.debian.apt("apt-cache", "pkgnames", prefix))
            found: list[str] = re.findall(rf"^\S+\d-{self.debian.arch}$", names, re.MULTILINE)
        else:
            found = self.debian.dependencies(self.headers, r"linux-headers-\S+", self.backports)
        if not found:
            raise LabError(f"Debian's {self.debian} has no {self.headers}")
        return min(found, key=lambda name: [int(part) for part in re.findall(r"\d+", name)])


PACKAGED = {
    "newest": Packaged(DEBIAN_13, "linux-headers-amd64", backports=True),
    "6.12": Packaged(DEBIAN_12, "linux-headers-6.12-amd64"),
    "6.1": Packaged(DEBIAN_12, "linux-headers-amd64"),
    "older": Packaged(DEBIAN_12, "linux-headers-6.12.*"),
    "arm64": Packaged(Release("trixie", "arm64"), "linux-headers-arm64", backports=True),
    "arm64-6.1": Packaged(Release("bookworm", "arm64"), "linux-headers-arm64"),
}
NAMES = (*PACKAGED, "debug")
LINUX_6 = ("6.12", "6.1", "older")


@dataclass(frozen=True)
class Part:
    """One of the kernel's own modules."""
    folder: str
    file: str
    choice: str  # the argument of make that builds it, and nothing else in its folder


# By the first word of the names of their patches
PARTS = {
    "rxe": Part("drivers/infiniband/sw/rxe", "rdma_rxe.ko", "CONFIG_RDMA_RXE=m"),
    "siw": Part("drivers/infiniband/sw/siw", "siw.ko", "CONFIG_RDMA_SIW=m"),
    "iwcm": Part("drivers/infiniband/core", "iw_cm.ko", "iw_cm.ko"),
    "rds": Part("net/rds", "rds.ko", "rds.ko"),
}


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

    def extent_of(self, symbol: str) -> tuple[int, int]:
        """Return a symbol's address and the next one's, in a kernel that the lab has built."""
        found = re.search(rf"^(\w+) \w {symbol}\n(\w+)", (self.build / "System.map").read_text(),
                          re.MULTILINE)
        if not found:
            raise LabError(f"the {self.name} kernel has no {symbol}")
        return int(found[1], 16), int(found[2], 16)

    @property
    def arch(self) -> str:
        return PACKAGED[self.name].debian.arch if self.name in PACKAGED else "amd64"

    @property
    def cross_prefix(self) -> str:
        return "aarch64-linux-gnu-" if self.arch == "arm64" else ""

    def sandbox(self) -> list[str | Path]:
        """Return the prefix of a command that sees only the tools of this kernel's Debian."""
        config = (self.build / ".config").read_text()
        compiler = f"gcc-{re.findall(r'CONFIG_GCC_VERSION=([0-9]{2})', config)[0]}"
        return Release(PACKAGED[self.name].debian.codename).sandbox(
            f"{compiler}-{self.cross_prefix}".rstrip("-"))

    def command(self, *words: str | Path) -> list[str | Path]:
        """Return a command that runs among the tools that this kernel was built with."""
        return [*(self.sandbox() if self.name in PACKAGED else []), *words]

    def make(self, *arguments: str | Path) -> list[str | Path]:
        """Return a command of make that has this kernel's own compiler."""
        compiler = f"CROSS_COMPILE={self.cross_prefix}" if self.name in PACKAGED else f"CC={CC}"
        return self.command("make", JOBS, compiler, *arguments)


def _relocate(root: Path) -> None:
    """Point the unpacked packages at each other and not at the installed system."""
    for link in [*root.glob("lib/modules/*/*"), *root.glob("usr/src/*/*")]:
        if link.is_symlink() and link.readlink().is_absolute():
            target = root / link.readlink().relative_to("/")
            link.unlink()
            link.symlink_to(target)
    for makefile in root.glob("usr/src/*64/Makefile"):
        makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))


def _fetch(name: str, root: Path) -> None:
    origin, kernel = PACKAGED[name], Kernel(name, root)
    debian, headers = origin.debian, origin.headers_package()
    image = headers.replace("headers", "image")
    needs = partial(debian.dependencies, backports=origin.backports)
    (root / "usr/lib").mkdir(parents=True)
    debian.unpack([headers, *needs(headers, r"linux-headers-\S+"), image,
                   *needs(image, r"linux-(?:base|binary|modules)-\S+")], root, origin.backports)
    # kbuild's own programs run on this machine, whatever they build for.
    Release(debian.codename).unpack(needs(headers, r"linux-kbuild-\S+"), root, origin.backports)

    # Older packages have /lib and /boot. Newer ones keep the image with the modules, in /usr/lib.
    if (root / "lib").exists():
        shutil.copytree(root / "lib", root / "usr/lib", symlinks=True, dirs_exist_ok=True,
                        copy_function=shutil.move)
        shutil.rmtree(root / "lib")
    (root / "lib").symlink_to("usr/lib")
    if not kernel.image.exists():
        kernel.image.parent.mkdir(exist_ok=True)
        kernel.image.hardlink_to(kernel.modules / "vmlinuz")
    _relocate(root)
    output(["/sbin/depmod", "-b", root, kernel.release])


@cache
def source(series: str = "newest") -> Path:
    """Return an unconfigured tree of Debian's Linux, "newest" or "6.12"."""
    def fetch(folder: Path) -> None:
        install(["xz-utils"])
        origin = PACKAGED[series]
        packages = [f"linux-source-{series}"]
        if series == "newest":
            packages = origin.debian.dependencies("linux-source", r"linux-source-\S+", True)
        origin.debian.unpack(packages, folder, origin.backports)
        (folder / "tree").mkdir()
        step("extracting the kernel source",
             ["tar", "-I", "xz -T0", "-xf", folder / f"usr/src/{packages[0]}.tar.xz",
              "-C", folder / "tree", "--strip-components=1"])
        shutil.rmtree(folder / "usr")
    return cached(f"sources/{series}", series, fetch) / "tree"


@cache
def with_ours(series: str = "newest") -> Path:
    """Return a kernel source tree that has our transport, and our patches that fit it."""
    install(["patch"])
    original = source(series)
    # The copy is made of hard links, so the inode tells whether it is of this source.
    tree = cached(f"in-tree/{series}", str((original / "Makefile").stat().st_ino),
                  lambda folder: output(["cp", "-al", original, folder / "tree"])) / "tree"
    output([ROOT / "scripts/into-tree", tree])
    return tree


def configure(tree: Path, objects: Path, options: Sequence[str], *flags: str) -> list[str | Path]:
    """Set these options and as few others as can be, and return the command that builds them."""
    install(SOURCE_PACKAGES)
    make: list[str | Path] = ["make", "-C", tree, f"O={objects}", JOBS, *flags]
    objects.mkdir(parents=True, exist_ok=True)
    (objects / "options").write_text("\n".join([*options, ""]))
    output([*make, f"KCONFIG_ALLCONFIG={objects}/options", "allnoconfig"])
    got = re.sub(r"# (\w+) is not set", r"\1=n", (objects / ".config").read_text()).split()
    refused = [option for option in options if option not in got]
    if refused:
        raise LabError(f"Kconfig refused {' '.join(refused)} for {objects.relative_to(CACHE)}")
    return make


def _options(name: str) -> list[str]:
    return [line for part in ("guest", name)
            for line in Path(__file__).with_name(f"{part}.config").read_text().splitlines()
            if line.startswith("CONFIG_")]


def _build(kernel: Kernel, tree: Path) -> None:
    require_gcc_16()
    objects = kernel.root / "tree"
    make = configure(tree, objects, _options(kernel.name), f"CC={CC}", f"HOSTCC={CC}",
                     *SANITIZER_FLAGS)
    step(f"building the {kernel.name} kernel (the first time, 5 to 10 minutes on 2 cores)",
         [*make, "all"])
    output([*make, f"INSTALL_MOD_PATH={kernel.root}", "DEPMOD=/sbin/depmod", "modules_install"])
    kernel.image.parent.mkdir(exist_ok=True)
    shutil.copy(objects / "arch/x86/boot/bzImage", kernel.image)


def _debug() -> Kernel:
    """Built afresh for a new source, and only in part for new options."""
    tree = source()
    kernel = Kernel("debug", cached("kernels/debug", str((tree.parent / "ready").stat().st_mtime),
                                    lambda _: None))
    stamp, options = kernel.root / "built", "\n".join([*_options("debug"), *SANITIZER_FLAGS])
    if not stamp.exists() or stamp.read_text() != options:
        _build(kernel, tree)
        stamp.write_text(options)
    return kernel


@cache
def get(name: str) -> Kernel:
    """Return the kernel of that name, fetching or building it if the cache lacks it."""
    install(["kmod"])
    if name == BUILT_IN:  # built each time, since our code changes
        kernel = Kernel(name, with_ours().parent / name)
        _build(kernel, with_ours())
        return kernel
    if name == "debug":
        return _debug()
    return Kernel(name, cached(f"kernels/{name}", repr(PACKAGED[name]), partial(_fetch, name)))


def built_apart(kernel: Kernel, name: str, shim: Path | None = None,
                symbols: Path | None = None) -> Path:
    """Return the module of one of PARTS, built apart from its kernel.

    A packaged 6.12 gets that of the newest 6.12 source, and a newer kernel its own with our
    patches. A shim is a header that is forced into each file, and may call the exported symbols.
    """
    part, old = PARTS[name], kernel.name in LINUX_6
    patches = [] if old else sorted(ROOT.glob(f"patches/{name}-*.patch"))
    shimmed = [f"KCPPFLAGS=-include {shim}", f"KBUILD_EXTRA_SYMBOLS={symbols}"] if shim else []

    def build(folder: Path) -> None:
        install(["patch"])
        shutil.copytree(source("6.12" if old else "newest") / part.folder, folder,
                        dirs_exist_ok=True)
        for patch in patches:
            output(["patch", "--batch", "--forward", f"-p{part.folder.count('/') + 2}",
                    "-d", folder, "-i", patch])
        step(f"building {name} for {kernel.release}",
             kernel.make("-C", kernel.build, f"M={folder}", part.choice, *shimmed))
        output(["strip", "--strip-debug", folder / part.file])
    inputs = (kernel.build / ".config", *patches, shim)
    recipe = "".join(path.read_text() for path in inputs if path)
    place = f"kernels/{kernel.name}/{name}{'-shimmed' if shim else ''}"
    return cached(place, recipe, build) / part.file
