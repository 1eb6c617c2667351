# SPDX-License-Identifier: GPL-2.0
"""The machine that runs the lab: its packages, its cache and its commands."""
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rds-fastreg"
JOBS = f"-j{os.cpu_count()}"
PROGRESS_SECONDS = 20

Command = Sequence[str | Path]


class LabError(Exception):
    """Something is missing, hung or broken; the message says what."""


def say(text: str) -> None:
    """Report progress as a KTAP comment, so that it may stand among results."""
    for line in text.splitlines():
        print(f"# {line}", flush=True)


def output(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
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
    prefix = ["sudo"] if os.geteuid() else []
    if subprocess.run([*prefix, "env", "DEBIAN_FRONTEND=noninteractive", *command],
                      stdout=subprocess.DEVNULL).returncode:
        raise LabError(f"failed: {' '.join(command)}")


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


def backports() -> list[str]:
    """Return options that point apt at Debian's backports, and leave the machine's own lists be."""
    mirrors = output(["apt-get", "indextargets", "--format", "$(REPO_URI)",
                      "Codename: bookworm", "Origin: Debian"]).split()
    if not mirrors:
        raise LabError("the lab needs Debian 12 among the package sources")
    folder = CACHE / "backports"
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    (folder / "sources.list").write_text(f"deb {mirrors[0]} bookworm-backports main\n")
    options = [f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-",
               f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
    step("fetching the list of Debian's backports", ["apt-get", *options, "update"])
    return options


def unpack(packages: Sequence[str], target: Path, apt_options: Sequence[str] = ()) -> None:
    """Put the files of Debian packages under target, without installing them."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        step(f"downloading {' '.join(packages)}",
             ["apt-get", *apt_options, "download", *packages], Path(folder))
        for deb in sorted(Path(folder).glob("*.deb")):
            step(f"unpacking {deb.name}", ["dpkg-deb", "-x", deb, target])
