# SPDX-License-Identifier: GPL-2.0
"""Packages of any Debian release and architecture, unpacked into the cache and never installed.

They come from this machine's mirrors, through package lists of the lab's own. So the lab is the
same on Debian 12 and 13, and the machine's apt is left as it is.
"""
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .system import CACHE, ROOT, LabError, cached, install, output, refresh_package_lists, step

# What `make` needs for the module, beside the kernel's compiler
BUILD_TOOLS = ("base-files", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "sed",
               "mawk", "make", "kmod", "pahole", "gzip", "xz-utils", "zstd", "libelf-dev")


@cache
def _mirror(label: str) -> str:
    refresh_package_lists()
    found = output(["apt-get", "indextargets", "--format", "$(REPO_URI)",
                    "Origin: Debian", f"Label: {label}"]).split()
    if not found:
        raise LabError(f"the lab needs the archive {label} among this machine's package sources")
    return found[0]


@dataclass(frozen=True)
class Release:
    """A Debian release with its security updates. Its backports win only where asked for."""
    codename: str
    arch: str = "amd64"

    def __str__(self) -> str:
        return f"{self.codename}-{self.arch}"

    def sources(self) -> list[str]:
        """Return the lines of its sources.list."""
        return [f"deb {_mirror('Debian')} {self.codename} main",
                f"deb {_mirror('Debian')} {self.codename}-backports main",
                f"deb {_mirror('Debian-Security')} {self.codename}-security main"]

    def apt(self, tool: str, *arguments: str, backports: bool = False) -> list[str]:
        """Return a command of apt-get or apt-cache that sees this release, and none installed."""
        target = ["-t", f"{self.codename}-backports"] if backports else []
        return [tool, *_apt_options(self), *target, *arguments]

    def dependencies(self, package: str, pattern: str, backports: bool = False) -> list[str]:
        listing = output(self.apt("apt-cache", "depends", package, backports=backports))
        return re.findall(rf"Depends: ({pattern})$", listing, re.MULTILINE)

    def unpack(self, packages: Sequence[str], target: Path, backports: bool = False) -> None:
        """Put the files of these packages under target."""
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            step(f"fetching {' '.join(packages[:6])}{' ...' * (len(packages) > 6)} of {self}",
                 self.apt("apt-get", "download", *packages, backports=backports), Path(folder))
            for deb in sorted(Path(folder).glob("*.deb")):
                output(["dpkg-deb", "-x", deb, target])

    def root(self, name: str, packages: Sequence[str]) -> Path:
        """Return a folder with the files of these packages, and of all that they depend on."""
        def fill(folder: Path) -> None:
            plan = output(self.apt("apt-get", "-s", "--no-install-recommends", "install",
                                   *packages))
            self.unpack(re.findall(r"^Inst (\S+)", plan, re.MULTILINE), folder)
        return cached(f"roots/{self}-{name}", " ".join(packages), fill)

    def sandbox(self, compiler: str, *libraries: str) -> list[str | Path]:
        """Return the prefix of a command that sees only this release's tools and that compiler.

        The project and the cache keep their paths.
        """
        install(["bubblewrap"])
        root = self.root(compiler, [*BUILD_TOOLS, compiler, *libraries])
        awk = root / "usr/bin/awk"  # a link that mawk's installation would make
        if not awk.is_symlink():
            awk.symlink_to("mawk")
        command: list[str | Path] = ["bwrap", "--die-with-parent", "--dev", "/dev", "--proc",
                                     "/proc", "--tmpfs", "/tmp", "--bind", CACHE, CACHE,
                                     "--bind", ROOT, ROOT, "--setenv", "PATH", "/usr/bin:/bin"]
        for folder in ("bin", "sbin", "lib", "lib64", "usr"):
            command += ["--ro-bind", root / folder, f"/{folder}"]
        return command


@cache
def _apt_options(release: Release) -> list[str]:
    folder = CACHE / "apt" / str(release)
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    (folder / "sources.list").write_text("\n".join([*release.sources(), ""]))
    options = [f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-",
               "-oDir::Etc::Preferences=-", "-oDir::Etc::PreferencesParts=-",
               f"-oDir::State::Lists={folder}/lists", "-oDir::State::status=/dev/null",
               f"-oDir::Cache={folder}", "-oAcquire::Languages=none",
               f"-oAPT::Architecture={release.arch}", f"-oAPT::Architectures={release.arch}"]
    step(f"fetching the package lists of {release}",
         ["apt-get", *options, "--error-on=any", "update"])
    return options


DEBIAN_12 = Release("bookworm")
DEBIAN_13 = Release("trixie")
