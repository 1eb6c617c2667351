# SPDX-License-Identifier: GPL-2.0
"""Installing and removing the module as an administrator would, from a clone of the last commit.

`make install` goes into a scratch folder. The package goes through dpkg and DKMS in a throwaway
overlay of this machine, which takes root. The machine's own files stay as they are.
"""
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import kernels
from .kernels import Kernel
from .system import (CACHE, JOBS, ROOT, LabError, as_root, install, output,
                     refresh_package_lists, step)

FOLDER = CACHE / "package"
CLONE = FOLDER / "clone"
DESTDIR = FOLDER / "destdir"
OVERLAY = FOLDER / "overlay"
PRIVATE = OVERLAY / "private"  # its folders hide the machine's own
PACKAGES = ("git", "lsb-release", "patch", "dpkg-dev")
BENCH_FILES = ("bin/rds-bench", "share/man/man1/rds-bench.1")

# Arguments: the overlay's folder, the cache, and a command to run inside.
ENTER = """set -e
cd "$1"
mkdir -p upper work root
mount -t overlay -o "lowerdir=/,upperdir=$1/upper,workdir=$1/work" overlay root
for folder in lib/modules boot var/lib/dkms; do
    mkdir -p "private/$folder" "root/$folder"
    mount --bind "private/$folder" "root/$folder"
done
mkdir -p "root$2"
mount --bind -o ro "$2" "root$2"
mount --rbind /dev root/dev
mount -t proc proc root/proc
shift 2
exec chroot root env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
"""


@dataclass(frozen=True)
class Installed:
    file: Path  # a copy, which outlives the removal
    place: Path  # where it was, under lib/modules/<release>/


def _add_image(kernel: Kernel, root: Path) -> None:
    """Put in as much of a kernel's image package as matters here: depmod is slow on all of it."""
    modules = root / "lib/modules" / kernel.release
    for folder in ("kernel/net/rds", "kernel/drivers/infiniband/core"):
        shutil.copytree(kernel.modules / folder, modules / folder)
    for name in ("modules.builtin", "modules.order", "modules.builtin.modinfo"):
        shutil.copy(kernel.modules / name, modules)
    (root / "boot").mkdir(exist_ok=True)
    for file in (kernel.root / "boot").iterdir():
        shutil.copy(file, root / "boot")
    output(["/sbin/depmod", "-b", root, kernel.release])


def _expect(root: Path, kernel: Kernel, ours: bool) -> Path:
    """Check whose module modprobe would load, and return its file."""
    plan = output(["/sbin/modprobe", "-C", "/dev/null", "-d", root, "-S", kernel.release,
                   "--show-depends", "rds_rdma"])
    file = Path(re.findall(r"^insmod (.*?) *$", plan, re.M)[-1])
    if ("rds-fastreg" in output(["/sbin/modinfo", "-F", "description", file])) != ours:
        raise LabError(f"modprobe picks {file}, which is not {'ours' if ours else 'stock'}")
    if output(["/sbin/modinfo", "-F", "vermagic", file]).split()[0] != kernel.release:
        raise LabError(f"{file} is not built for {kernel.release}")
    return file


def _keep(root: Path, kernel: Kernel) -> Installed:
    file = _expect(root, kernel, ours=True)
    copy = FOLDER / f"{root.name}-{file.name}"
    shutil.copy(file, copy)
    return Installed(copy, file.relative_to(root / "lib/modules" / kernel.release))


@cache
def _clone() -> Path:
    """The clone is kept between runs, for its objects."""
    install(PACKAGES)
    if not (CLONE / ".git").exists():
        output(["git", "clone", "--quiet", ROOT.as_uri(), CLONE])
    output(["git", "-C", CLONE, "fetch", "--quiet", ROOT.as_uri(), "HEAD"])
    output(["git", "-C", CLONE, "reset", "--quiet", "--hard", "FETCH_HEAD"])
    return CLONE


def _make(target: str, kernel: Kernel) -> None:
    step(f"make {target}, in a clone",
         ["make", "-C", _clone(), JOBS, target, f"KDIR={kernel.build}", f"DESTDIR={DESTDIR}"])


@cache
def from_make_install() -> Installed:
    """Return the module that `make install` installs for Debian's 6.12."""
    kernel = kernels.get("6.12")
    shutil.rmtree(DESTDIR, ignore_errors=True)
    _add_image(kernel, DESTDIR)
    _expect(DESTDIR, kernel, ours=False)
    _make("install", kernel)
    for name in BENCH_FILES:
        if not (DESTDIR / "usr/local" / name).exists():
            raise LabError(f"make install left out {name}")
    return _keep(DESTDIR, kernel)


def _check_uninstall() -> None:
    kernel = kernels.get("6.12")
    from_make_install()
    _make("uninstall", kernel)
    _expect(DESTDIR, kernel, ours=False)
    left = [str(path) for path in DESTDIR.glob("usr/**/*") if path.is_file()]
    if left:
        raise LabError(f"make uninstall left {' '.join(left)}")


def _inside(title: str, *command: str | Path) -> str:
    sudo = ["sudo"] if os.geteuid() else []
    return step(title, [*sudo, "unshare", "--mount", "sh", "-c", ENTER, "sh", OVERLAY, CACHE,
                        *command])


def _add_headers(kernel: Kernel) -> None:
    modules = PRIVATE / "lib/modules" / kernel.release
    modules.mkdir(parents=True)
    (modules / "build").symlink_to(f"/usr/src/linux-headers-{kernel.release}")
    _inside(f"adding the headers of {kernel.release} to the overlay", "cp", "-a",
            "--remove-destination", kernel.root / "usr/src", kernel.root / "usr/lib", "/usr")


def _dkms_package() -> Path:
    if not list(FOLDER.glob("dkms_*.deb")):
        refresh_package_lists()
        step("downloading dkms", ["apt-get", "download", "dkms"], FOLDER)
    return next(FOLDER.glob("dkms_*.deb"))


@cache
def from_package() -> Installed:
    """Return the module that the package of `make deb` installs for Debian's 6.12."""
    kernel = kernels.get("6.12")
    for old in _clone().glob("build/*.deb"):
        old.unlink()
    _make("deb", kernel)
    as_root(["rm", "-rf", "--one-file-system", str(OVERLAY)])
    (PRIVATE / "boot").mkdir(parents=True)
    _add_headers(kernel)
    _add_image(kernel, PRIVATE)
    _expect(PRIVATE, kernel, ours=False)
    _inside("installing dkms in the overlay", "dpkg", "-i", _dkms_package())
    _inside("installing our package in the overlay", "dpkg", "-i", *CLONE.glob("build/*.deb"))
    _inside("running its rds-bench", "/usr/bin/rds-bench", "--help")
    return _keep(PRIVATE, kernel)


def _check_second_kernel() -> None:
    from_package()
    kernel = kernels.get("6.1")
    _add_headers(kernel)
    _add_image(kernel, PRIVATE)
    _inside("running the hook of its image package", "/etc/kernel/postinst.d/dkms", kernel.release)
    _expect(PRIVATE, kernel, ours=True)


def _check_removal() -> None:
    from_package()
    _inside("removing our package", "dpkg", "--remove", "rds-fastreg-dkms")
    for kernel in (kernels.get("6.12"), kernels.get("6.1")):
        if (PRIVATE / "lib/modules" / kernel.release).exists():
            _expect(PRIVATE, kernel, ours=False)
    if (PRIVATE / "var/lib/dkms/rds-fastreg").exists():
        raise LabError("DKMS still has the module after the package's removal")


def _mixed_headers(types: Kernel) -> Path:
    """Return 6.12's headers, in a root where that release has the rds.ko of the given kernel."""
    kernel, root = kernels.get("6.12"), FOLDER / "mixed"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(types.modules / "kernel/net/rds",
                    root / "lib/modules" / kernel.release / "kernel/net/rds")
    shutil.copytree(kernel.build, root / "headers", symlinks=True)
    return root / "headers"


def _expect_refusal(headers: Path, message: str) -> None:
    command: list[str | Path] = ["make", "-C", _clone(), f"KDIR={headers}",
                                 f"BUILD={headers.parent / 'build'}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.returncode or message not in done.stderr:
        raise LabError(f"the build did not stop with '{message}':\n{done.stderr}")


def _check_other_release() -> None:
    _expect_refusal(_mixed_headers(kernels.get("6.1")), "but the headers are for")


def _check_other_build() -> None:
    headers = _mixed_headers(kernels.get("6.12"))
    versions = headers / "Module.symvers"
    versions.write_text(re.sub(r"0x\w+(?=\trds_conn_create\t)", "0x00000001", versions.read_text()))
    _expect_refusal(headers, "symbol versions differ")


def _check_install() -> None:
    from_make_install()


def _check_package() -> None:
    from_package()


def checks() -> list[tuple[str, Callable[[], None]]]:
    return [("make-install-replaces-stock", _check_install),
            ("make-uninstall-restores-stock", _check_uninstall),
            ("package-replaces-stock", _check_package),
            ("package-builds-for-a-new-kernel", _check_second_kernel),
            ("package-removal-restores-stock", _check_removal),
            ("types-of-another-release-stop-the-build", _check_other_release),
            ("types-of-another-build-stop-the-build", _check_other_build)]
