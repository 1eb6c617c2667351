# SPDX-License-Identifier: GPL-2.0
"""The kernel's checkers on the C, and the usual ones on user-space C, Python and shell."""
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

from . import image, kernels, layers
from .system import ROOT, Command, LabError, conda, install, output, say, step

PACKAGES = ("git", "perl", "sparse", "mypy", "shellcheck", "clang-tidy-22", "librdmacm-dev")
KERNEL_CODE = ("net/", "include/", "tests/kunit/", "tests/standin/",
               "tests/socket/slow_listener/")
TEST_OPTIONS = ("KUNIT", "FAULT_INJECTION", "FAULT_INJECTION_DEBUG_FS", "RDS_RDMA_KUNIT_TEST",
                "RDS_RDMA_FAULT_INJECTION")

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
    "net/rds/proto/ib_reason.h": LIST_MACROS,
    "net/rds/base/ib_stats.h": LIST_MACROS,
    "tests/kunit/wire_test.c": ("COMPLEX_MACRO",),
    # An entry of a list macro that starts with an array designator
    "net/rds/conn/ib_endpoint.c": ("BRACKET_SPACE",),
    # The argument is the name of a field or of a loop's variable, and has no side effects.
    # And Linux 6.1 takes no const table of sysctls.
    "net/rds/base/ib_config.c": ("MACRO_ARG_REUSE", "CONST_STRUCT"),
    "net/rds/dev/ib_dev.h": ("MACRO_ARG_REUSE",),
    "net/rds/mr/ib_mr_priv.h": ("MACRO_ARG_REUSE",),
    # The stand-in exists to change a table of operations, and its shim to replace arguments.
    "tests/standin/": ("CONST_STRUCT", "MACRO_ARG_UNUSED"),
}


def _tracked(*patterns: str) -> list[str]:
    return output(["git", "-C", ROOT, "ls-files", "--", *patterns]).splitlines()


def _findings(command: Command, cwd: Path = ROOT) -> str:
    """Run a checker that prints nothing when it is content."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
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


def _in_parallel(check: Callable[[str], str], names: list[str]) -> str:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return "".join(pool.map(check, names))


def _checkpatch() -> str:
    return _in_parallel(partial(_checkpatch_file, kernels.source() / "scripts/checkpatch.pl"),
                        _tracked("*.[ch]"))


def _sparse() -> str:
    """With the flags of Debian's 6.12, since the newest headers are beyond Debian's sparse."""
    kernel = kernels.get("6.12")
    printed = step("  building, to learn kbuild's flags",
                   image.module_command(kernel, "C=2", "CHECK=echo sparse"))
    command = re.findall(r"^(sparse .*) \S+/ib_main\.c$", printed, re.MULTILINE)[0].split()
    # That kernel lacks these options, but its headers have all that the test code needs.
    command += [f"-DCONFIG_{option}=1" for option in TEST_OPTIONS] + [f"-I{ROOT}/net/rds"]
    findings = _in_parallel(lambda name: _findings([*command, ROOT / name], kernel.build),
                            _tracked("net/*.c", "tests/kunit/*.c"))
    return "".join(line for line in dict.fromkeys(findings.splitlines(keepends=True))
                   if not line.startswith((str(kernel.root), "./")) and ": note: " not in line)


def _kernel_doc() -> str:
    files = [name for name in _tracked("*.[ch]") if name.startswith(KERNEL_CODE)]
    return _findings([sys.executable, "-B", kernels.source() / "scripts/kernel-doc", "-none",
                      *files])


def _clang_tidy_file(name: str) -> str:
    done = subprocess.run(
        ["clang-tidy-22", "--quiet", name, "--", "-std=gnu23", "-D_GNU_SOURCE",
         "-D__SANE_USERSPACE_TYPES__", "-Wall", "-Wextra", "-Itests/fuzz/shim",
         "-Inet/rds/proto"],
        cwd=ROOT, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr if done.returncode else ""


def _clang_tidy() -> str:
    return _in_parallel(_clang_tidy_file,
                        [name for name in _tracked("*.c") if not name.startswith(KERNEL_CODE)])


def _ruff() -> str:
    return _findings([conda("ruff") / "ruff", "check", "--quiet", *_tracked("*.py")])


def _mypy() -> str:
    return _findings(["/usr/bin/mypy", "--no-error-summary", "scripts/lab"])


def _shellcheck() -> str:
    scripts = [name for name in _tracked()
               if re.match(rb"#!.*\b(ba)?sh\b", (ROOT / name).read_bytes())]
    return _findings(["shellcheck", "--format=gcc", "dkms.conf", *scripts])


CHECKERS: dict[str, Callable[[], str]] = {
    "ruff": _ruff,
    "mypy": _mypy,
    "shellcheck": _shellcheck,
    "layers": lambda: layers.findings(ROOT / "net/rds"),
    "kernel-doc": _kernel_doc,
    "checkpatch": _checkpatch,
    "clang-tidy": _clang_tidy,
    "sparse": _sparse,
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
