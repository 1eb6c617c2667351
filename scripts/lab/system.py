# SPDX-License-Identifier: GPL-2.0
"""The machine that runs the lab: its packages, its cache and its commands."""
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rds-fastreg"
JOBS = f"-j{os.cpu_count()}"
CC = os.environ.get("CC", "gcc")  # GCC 16, for programs and for the kernels that the lab builds
SUDO = ["sudo"] if os.geteuid() else []
PROGRESS_SECONDS = 20

Command = Sequence[str | Path]


class LabError(Exception):
    """Something is missing, hung or broken; the message says what."""


def say(text: str) -> None:
    """Report progress, marked so that it stands apart from results."""
    for line in text.splitlines():
        print(f"# {line}", flush=True)


def output(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def step(title: str, command: Command, cwd: Path | None = None) -> str:
    """Run a long command, with a sign of life now and then. Return what it printed."""
    say(title)
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log,
                              stderr=subprocess.STDOUT) as process:
            while process.returncode is None:
                try:
                    process.wait(PROGRESS_SECONDS)
                except subprocess.TimeoutExpired:
                    say(f"  ... {time.monotonic() - start:.0f} s")
        log.seek(0)
        printed = log.read()
    if process.returncode:
        sys.stderr.write(printed[-8000:])
        raise LabError(f"failed: {title}")
    return printed


def as_root(command: list[str]) -> None:
    if subprocess.run([*SUDO, "env", "DEBIAN_FRONTEND=noninteractive", *command],
                      stdout=subprocess.DEVNULL, check=False).returncode:
        raise LabError(f"failed: {' '.join(command)}")


@cache
def refresh_package_lists() -> None:
    say("updating Debian's package lists")
    as_root(["apt-get", "update"])


def install(packages: Sequence[str]) -> None:
    """Install those of the Debian packages that are missing."""
    states = output(["dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n"])
    present = {line.split()[0] for line in states.splitlines() if line.endswith(" installed")}
    missing = [name for name in packages if name not in present]
    if missing:
        refresh_package_lists()
        say(f"installing Debian packages: {' '.join(missing)}")
        as_root(["apt-get", "install", "-y", "--no-install-recommends", *missing])


def require_gcc_16() -> None:
    install(["make"])
    output(["make", "-s", "-f", ROOT / "scripts/user-space.mk", f"CC={CC}", "check-compiler"])


def cached(name: str, recipe: str, make: Callable[[Path], object]) -> Path:
    """Return a folder of the cache, made afresh unless it is whole and from the same recipe."""
    folder = CACHE / name
    stamp = folder / "ready"
    if not stamp.exists() or stamp.read_text() != recipe:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        stamp.write_text(recipe)
    return folder


def conda(package: str) -> Path:
    """Return the folder of programs of a conda-forge package, for what Debian does not have."""
    def create(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise LabError(f"{package} comes from conda-forge: install micromamba")
        step(f"installing {package} from conda-forge",
             ["micromamba", "create", "-y", "-p", folder / "env", "--override-channels",
              "-c", "conda-forge", package])
    return cached(f"conda/{package.partition('=')[0]}", package, create) / "env/bin"
