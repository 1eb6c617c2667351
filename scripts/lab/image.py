# SPDX-License-Identifier: GPL-2.0
"""What a guest boots: our module and programs built for a kernel, in an initramfs."""
import lzma
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from . import kernels, standin
from .debian import Release
from .kernels import Kernel
from .system import CC, JOBS, ROOT, install, output, require_gcc_16, step

BUILD = ROOT / "build"
PACKAGES = ("qemu-system-x86", "busybox-static", "cpio", "iproute2", "qperf", "librdmacm-dev",
            "ibverbs-providers", "binutils", "libc6-dev")
MODULES = ("virtio_pci", "virtio_console", "virtio_net", "crc32_generic", "crc32c_generic",
           "libcrc32c", "rdma_rxe", "siw", "rdma_cm", "rdma_ucm", "rds", "rds_rdma", "rds_tcp",
           "sch_ingress", "cls_matchall", "cls_u32", "act_gact")
TOOLS = {"bin/busybox": "bin/busybox", "sbin/modprobe": "sbin/modprobe",
         "sbin/depmod": "sbin/depmod", "bin/ip": "sbin/ip", "sbin/tc": "sbin/tc",
         "usr/bin/rdma": "sbin/rdma"}
TEST_OPTIONS = "OPTIONS=FAULT_INJECTION KUNIT_TEST"

_built: set[str] = set()


def module_command(kernel: Kernel, *arguments: str) -> list[str | Path]:
    """Return the command that builds our module. Any warning fails it.

    W=1 would also run kernel-doc on each file, which `make lint` does.
    """
    options = [TEST_OPTIONS] if kernel.name == "debug" else []
    return kernel.make("-C", ROOT, f"KDIR={kernel.build}", f"BUILD={BUILD / kernel.release}",
                       "W=1", "cmd_checkdoc=", "KCFLAGS=-Werror", *options, *arguments)


def module(kernel: Kernel) -> Path:
    built = BUILD / kernel.release / "rds_rdma.ko"
    # The newest kbuild does not rebuild an external module when the kernel's options change.
    if built.exists() and built.stat().st_mtime < (kernel.build / ".config").stat().st_mtime:
        shutil.rmtree(built.parent)
    step(f"building rds_rdma.ko for {kernel.release}", module_command(kernel))
    return built


@cache
def _programs() -> list[Path]:
    folder = BUILD / "programs"
    folder.mkdir(parents=True, exist_ok=True)
    step("building the guests' programs",
         ["make", "-C", Path(__file__).parent, JOBS, f"CC={CC}", f"O={folder}"])
    return [Path("/usr/bin/qperf"), *(path for path in folder.iterdir() if not path.suffix)]


def _arm64_programs() -> list[Path]:
    """No GCC 16 for arm64 is packaged for this machine, so these take Debian 13's."""
    folder = BUILD / "programs-arm64"
    folder.mkdir(parents=True, exist_ok=True)
    sandbox = Release("trixie").sandbox("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross")
    for source, program in (("scripts/lab", "agent"), ("tools", "rds-bench")):
        step(f"building {program} for arm64",
             [*sandbox, "make", "-C", ROOT / source, "--assume-old=check-compiler", f"O={folder}",
              "CC=aarch64-linux-gnu-gcc", "LDFLAGS=-static", folder / program])
    return list(folder.iterdir())


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _add_program(source: Path, root: Path, name: str, system: Path) -> None:
    """Copy a program or library, with the libraries that it needs from the system's root."""
    if (root / name).exists():
        return
    _copy(source, root / name)
    headers = output(["readelf", "--dynamic", "--program-headers", source])
    for loader in re.findall(r"interpreter: /(\S+)]", headers):
        _copy(system / loader, root / loader)
    for needed in re.findall(r"\(NEEDED\).*\[(\S+)]", headers):
        library = next(path for triplet in ("x86_64-linux-gnu", "aarch64-linux-gnu")
                       if (path := system / "lib" / triplet / needed).exists())
        _add_program(library, root, str(library.relative_to(system)), system)


def _add_programs(kernel: Kernel, root: Path) -> None:
    if kernel.arch == "arm64":
        install(["qemu-system-arm"])
        system = Release("trixie", "arm64").root(
            "guest", ["base-files", "busybox-static", "iproute2", "kmod"])
        programs = _arm64_programs()
    else:
        system, programs = Path("/"), _programs()
    for program in programs:
        _add_program(program, root, f"lab/{program.name}", system)
    for source, target in TOOLS.items():
        _add_program(system / source, root, target, system)
    for fabric in ("rxe", "siw"):
        for provider in system.glob(f"usr/lib/*/libibverbs/lib{fabric}-*"):
            _add_program(provider, root, str(provider.relative_to(system)), system)
            driver = f"etc/libibverbs.d/{fabric}.driver"
            _copy(system / driver, root / driver)


def _updates(kernel: Kernel) -> list[Path]:
    """Return the modules that take the place of the kernel's own, or join them."""
    if kernel.name == "debug":
        return standin.modules(kernel, "rxe", "siw")
    # Its own rxe would crash a test now and then: see docs/limits.md.
    return [kernels.built_apart(kernel, "rxe")] if kernel.name == "older" else []


def _add_kernel_modules(kernel: Kernel, root: Path) -> None:
    listing = subprocess.run(["/sbin/modprobe", "-C", "/dev/null", "-d", kernel.root, "-S",
                              kernel.release, "--show-depends", "-qa", *MODULES],
                             capture_output=True, text=True, check=False).stdout
    for source in map(Path, set(re.findall(r"^insmod (\S+)", listing, re.MULTILINE))):
        target = root / source.relative_to(kernel.root)
        _copy(source, target)
        if target.suffix == ".xz":  # slow to undo in an emulated guest
            target.with_suffix("").write_bytes(lzma.decompress(target.read_bytes()))
            target.unlink()
    folder = root / "lib/modules" / kernel.release
    for name in ("modules.builtin", "modules.order", "modules.builtin.modinfo"):
        _copy(kernel.modules / name, folder / name)
    for update in _updates(kernel):
        _copy(update, folder / "updates" / update.name)
    output(["/sbin/depmod", "-b", root, kernel.release])


def _build(name: str, root: Path, archive: Path) -> None:
    require_gcc_16()
    install(PACKAGES)
    kernel = kernels.get(name)
    shutil.rmtree(root, ignore_errors=True)
    for folder in ("proc", "sys", "dev", "tmp", "lab", "var/run"):
        (root / folder).mkdir(parents=True)
    _copy(Path(__file__).with_name("init"), root / "init")
    if name != kernels.BUILT_IN:
        output(kernel.command(f"{kernel.cross_prefix}strip", "--strip-debug", "-o",
                              root / "lab/rds_rdma.ko", module(kernel)))
    _add_kernel_modules(kernel, root)
    _add_programs(kernel, root)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    with archive.open("wb") as file:
        subprocess.run(["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0"], cwd=root,
                       input=names.encode(), stdout=file, check=True)


def take_as_built(names: set[str]) -> None:
    """Another process has just built the images of these kernels."""
    _built.update(names)


def initramfs(name: str) -> Path:
    """Return an initramfs that has our module in /lab. A process builds each one once."""
    archive = BUILD / "images" / f"{name}.cpio"
    if name not in _built:
        _build(name, archive.with_name(name), archive)
        _built.add(name)
    return archive
