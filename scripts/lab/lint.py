# SPDX-License-Identifier: GPL-2.0
"""The kernel's checkers on the C, and the usual ones on the lab's Python and shell."""
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import image, kernels
from .system import ROOT, Command, LabError, install, output, say, step

PACKAGES = ("git", "perl", "sparse", "flake8", "mypy", "shellcheck")
KERNEL_CODE = ("net/", "include/", "tests/kunit/")

# checkpatch's rules that cannot apply.
# These ask for types, macros and functions that only the kernel has.
USER_SPACE = ("PREFER_KERNEL_TYPES", "PREFER_DEFINED_ATTRIBUTE_MACRO", "STRCPY", "STRNCPY")
# A list macro names its argument once for each entry, and neither it nor an entry is an expression.
LIST_MACROS = ("COMPLEX_MACRO", "MACRO_ARG_REUSE", "MACRO_ARG_UNUSED", "TRAILING_SEMICOLON")
EXCEPTIONS = {
    # Tracepoints have a layout of their own throughout the kernel.
    "include/trace/": ("OPEN_ENDED_LINE", "PARENTHESIS_ALIGNMENT"),
    # RDS_CORE_VALUE is a declaration, and its argument the name declared.
    "include/rds/core.h": ("COMPLEX_MACRO", "MACRO_ARG_PRECEDENCE"),
    "net/rds/ib_reason.h": LIST_MACROS,
    "net/rds/ib_stats.h": LIST_MACROS,
    # An entry of a list macro that starts with an array designator
    "net/rds/ib_reason.c": ("BRACKET_SPACE",),
    # The argument is the name of a field or of a loop's variable, and has no side effects.
    "net/rds/ib_config.c": ("MACRO_ARG_REUSE",),
    "net/rds/ib_device.h": ("MACRO_ARG_REUSE",),
}


def _tracked(*patterns: str) -> list[str]:
    return output(["git", "-C", ROOT, "ls-files", "--", *patterns]).splitlines()


def _findings(command: Command, cwd: Path = ROOT) -> str:
    """Run a checker that prints nothing when it is content."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    return printed or (f"{command[0]} gave {done.returncode}\n" if done.returncode else "")


def _checkpatch_file(script: Path, name: str) -> str:
    ignored = [*(() if name.startswith(KERNEL_CODE) else USER_SPACE),
               *(kind for prefix, kinds in EXCEPTIONS.items() if name.startswith(prefix)
                 for kind in kinds)]
    # It leaves files where it runs, and some of its rules go by the path from there.
    with tempfile.TemporaryDirectory() as scratch:
        for needed in (name, ".checkpatch.conf"):
            Path(scratch, needed).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / needed, Path(scratch, needed))
        return _findings([script, "--terse", "--no-summary",
                          *(f"--ignore={kind}" for kind in ignored), "--file", name], Path(scratch))


def _checkpatch() -> str:
    check = partial(_checkpatch_file, kernels.source() / "scripts/checkpatch.pl")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return "".join(pool.map(check, _tracked("*.[ch]")))


def _compiler(name: str) -> str:
    kernel = kernels.get(name)
    folder = image.BUILD / "lint" / name
    shutil.rmtree(folder, ignore_errors=True)  # an object that is up to date draws no warning
    printed = step(f"  building for {kernel.release}",
                   [*image.module_command(kernel, folder), "-s", "-Otarget", "W=1", "C=1"])
    warnings = re.findall(r"^.*\b(?:warning|error)\b.*\n", printed, re.M | re.I)
    foreign = (str(kernel.root), str(kernels.source()), "./")
    return "".join(dict.fromkeys(line for line in warnings if not line.startswith(foreign)))


def _kernel_doc() -> str:
    files = [name for name in _tracked("*.[ch]") if name.startswith(KERNEL_CODE)]
    return _findings([kernels.source() / "scripts/kernel-doc", "-none", *files])


def _flake8() -> str:
    return _findings(["/usr/bin/flake8", *_tracked("*.py")])


def _mypy() -> str:
    return _findings(["/usr/bin/mypy", "--no-error-summary", "scripts/lab"])


def _shellcheck() -> str:
    scripts = [name for name in _tracked()
               if re.match(rb"#!.*\b(ba)?sh\b", (ROOT / name).read_bytes())]
    return _findings(["shellcheck", "--format=gcc", "dkms.conf", *scripts])


CHECKERS: dict[str, Callable[[], str]] = {
    "flake8": _flake8,
    "mypy": _mypy,
    "shellcheck": _shellcheck,
    "kernel-doc": _kernel_doc,
    "checkpatch": _checkpatch,
    "sparse and W=1 on Debian's 6.12": partial(_compiler, "6.12"),
    "sparse and W=1 on the debug kernel": partial(_compiler, "debug"),
}


def run() -> None:
    """Run every checker and print its findings. Fail at the end if there were any."""
    install(PACKAGES)
    failed = []
    for name, checker in CHECKERS.items():
        say(name)
        findings = checker()
        sys.stdout.write(findings)
        if findings:
            failed.append(name)
    if failed:
        raise LabError(f"findings from: {', '.join(failed)}")
