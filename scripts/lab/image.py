# SPDX-License-Identifier: GPL-2.0
"""What a guest boots: our module and programs built for a kernel, in an initramfs."""
import lzma
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from . import kernels
from .kernels import Kernel
from .system import JOBS, ROOT, install, output, step

BUILD = ROOT / "build"
PROGRAMS = BUILD / "programs"
PACKAGES = ("qemu-system-x86", "busybox-static", "cpio", "iproute2", "qperf", "librdmacm-dev",
            "ibverbs-providers")
MODULES = ("virtio_pci", "virtio_console", "virtio_net", "crc32_generic", "crc32c_generic",
           "libcrc32c", "rdma_rxe", "rdma_cm", "rdma_ucm", "rds", "rds_rdma", "rds_tcp",
           "sch_ingress", "cls_matchall", "cls_u32", "act_gact")
HOST_FILES = {"/bin/busybox": "bin/busybox", "/sbin/modprobe": "sbin/modprobe",
              "/sbin/depmod": "sbin/depmod", "/bin/ip": "sbin/ip",
              "/sbin/tc": "sbin/tc", "/usr/bin/rdma": "sbin/rdma", "/usr/bin/qperf": "lab/qperf"}
# Debian ships no siw, and the older kernel's rxe can crash at a reset: see docs/limits.md.
NEWEST_PROVIDERS = {"6.12": "siw", "older": "rxe"}
DEBUG_OPTIONS = "OPTIONS=FAULT_INJECTION KUNIT_TEST"


def module_command(kernel: Kernel, folder: Path) -> list[str | Path]:
    options = [DEBUG_OPTIONS] if kernel.name == "debug" else []
    return ["make", "-C", ROOT, JOBS, f"KDIR={kernel.build}", f"BUILD={folder}", *options]


def _module(kernel: Kernel) -> Path:
    folder = BUILD / kernel.release
    step(f"building rds_rdma.ko for {kernel.release}", module_command(kernel, folder))
    return folder / "rds_rdma.ko"


@cache
def _programs() -> list[Path]:
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    step("building the guests' programs",
         ["make", "-C", Path(__file__).parent, JOBS, f"O={PROGRAMS}"])
    return [path for path in PROGRAMS.iterdir() if not path.suffix]


def _copy(source: Path | str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _add_program(source: Path | str, root: Path, name: str) -> None:
    _copy(source, root / name)
    needed = subprocess.run(["ldd", source], capture_output=True, text=True).stdout
    for library in re.findall(r"(/\S+) \(0x", needed):
        _copy(library, root / library[1:])


def _add_kernel_modules(kernel: Kernel, root: Path) -> None:
    listing = subprocess.run(["/sbin/modprobe", "-C", "/dev/null", "-d", kernel.root, "-S",
                              kernel.release, "--show-depends", "-qa", *MODULES],
                             capture_output=True, text=True).stdout
    for source in map(Path, set(re.findall(r"^insmod (\S+)", listing, re.M))):
        target = root / source.relative_to(kernel.root)
        _copy(source, target)
        if target.suffix == ".xz":  # slow to undo in an emulated guest
            target.with_suffix("").write_bytes(lzma.decompress(target.read_bytes()))
            target.unlink()
    folder = root / "lib/modules" / kernel.release
    for name in ("modules.builtin", "modules.order", "modules.builtin.modinfo"):
        _copy(kernel.modules / name, folder / name)
    if kernel.name in NEWEST_PROVIDERS:
        module = kernels.provider(kernel, NEWEST_PROVIDERS[kernel.name])
        _copy(module, folder / "updates" / module.name)
    output(["/sbin/depmod", "-b", root, kernel.release])


def _add_providers(root: Path) -> None:
    for fabric in ("rxe", "siw"):
        for provider in Path("/usr/lib/x86_64-linux-gnu/libibverbs").glob(f"lib{fabric}-*"):
            _add_program(provider, root, str(provider)[1:])
        _copy(f"/etc/libibverbs.d/{fabric}.driver", root / f"etc/libibverbs.d/{fabric}.driver")


@cache
def initramfs(name: str) -> Path:
    """Build the module for a kernel, and return an initramfs that has it in /lab."""
    install(PACKAGES)
    kernel = kernels.get(name)
    root = BUILD / "images" / name
    shutil.rmtree(root, ignore_errors=True)
    for folder in ("proc", "sys", "dev", "tmp", "lab", "var/run"):
        (root / folder).mkdir(parents=True)
    _copy(Path(__file__).with_name("init"), root / "init")
    if name != kernels.BUILT_IN:
        output(["strip", "--strip-debug", "-o", root / "lab/rds_rdma.ko", _module(kernel)])
    _add_kernel_modules(kernel, root)
    for program in _programs():
        _add_program(program, root, f"lab/{program.name}")
    for source, target in HOST_FILES.items():
        _add_program(source, root, target)
    _add_providers(root)

    archive = root.parent / f"{name}.cpio"
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    with open(archive, "wb") as file:
        subprocess.run(["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0"], cwd=root,
                       input=names.encode(), stdout=file, check=True)
    return archive
