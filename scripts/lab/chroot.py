# SPDX-License-Identifier: GPL-2.0
"""Throwaway installations of Debian, with a real apt. They take root, and change no file of this
machine outside the cache and the folders that they are given."""
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .debian import DEBIAN_13, Release
from .system import SUDO, Command, as_root, cached, install, step

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
ENVIRONMENT = ("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root",
               "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive")


@dataclass(frozen=True)
class Chroot:
    root: Path
    folders: Sequence[Path]  # of this machine, writable at the same paths

    def command(self, *command: str | Path, cwd: Path = Path("/")) -> list[str | Path]:
        """Return a command that runs this one inside, as root and on this machine's network."""
        return [*SUDO, "bwrap", "--die-with-parent", "--unshare-pid", "--bind", self.root, "/",
                "--dev", "/dev", "--dev-bind-try", "/dev/kvm", "/dev/kvm", "--proc", "/proc",
                "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf",
                "--ro-bind-try", "/etc/hosts", "/etc/hosts",
                *(part for folder in self.folders for part in ("--bind", str(folder), str(folder))),
                "--chdir", cwd, "env", "-i", *ENVIRONMENT, *command]

    def run(self, title: str, *command: str | Path, cwd: Path = Path("/")) -> str:
        """Run a command that must succeed, and return what it printed."""
        return step(title, self.command(*command, cwd=cwd))


def _archive(debian: Release) -> Path:
    def bootstrap(folder: Path) -> None:
        install(["mmdebstrap", "debian-archive-keyring"])
        step(f"installing a minimal {debian}",
             [*SUDO, "mmdebstrap", "--variant=apt", f"--keyring={KEYRING}",
              "--dpkgopt=force-unsafe-io", debian.codename, folder / "root.tar",
              *debian.sources()])
    return cached(f"chroots/{debian}", "\n".join(debian.sources()), bootstrap) / "root.tar"


@contextmanager
def throwaway(debian: Release, folders: Sequence[Path] = ()) -> Iterator[Chroot]:
    """Make a minimal installation with fresh package lists, and delete it afterwards."""
    install(["bubblewrap"])
    archive = _archive(debian)
    root = Path(tempfile.mkdtemp(prefix="root-", dir=archive.parents[1]))
    try:
        as_root(["tar", "-xf", str(archive), "-C", str(root), "--exclude=./dev/*"])
        chroot = Chroot(root, folders)
        chroot.run(f"fetching the package lists in {debian}", "apt-get", "--error-on=any", "update")
        yield chroot
    finally:
        as_root(["rm", "-rf", "--one-file-system", str(root)])


def run(title: str, command: Command, folders: Sequence[Path] = (), cwd: Path = Path("/"),
        debian: Release = DEBIAN_13) -> str:
    """Run one command in a throwaway installation, and return what it printed."""
    with throwaway(debian, folders) as chroot:
        return chroot.run(title, *command, cwd=cwd)
