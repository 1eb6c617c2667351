# SPDX-License-Identifier: GPL-2.0
"""Runs KUnit cases, which are part of the debug kernel's module, for the kernel's tool to judge."""
import json
import subprocess
import sys
import tempfile
from typing import Any

from . import kernels
from .host import Host


def run(host: Host, glob: str) -> tuple[dict[str, bool], str]:
    """Return whether each case of one suite that matches SUITE.CASE has passed, and the report."""
    host.run("dmesg -c")
    host.shell.write("/sys/module/kunit/parameters/filter_glob", glob.encode())
    host.load("ours")
    host.shell.write("/sys/module/kunit/parameters/filter_glob", b"none")
    host.unload()
    with tempfile.NamedTemporaryFile("r") as results:
        tool = kernels.source() / "tools/testing/kunit/kunit.py"
        report = subprocess.run(
            [sys.executable, "-B", tool, "parse", "--failed", f"--json={results.name}"],
            input=host.run("dmesg"), capture_output=True, text=True, check=False).stdout
        suites: list[dict[str, Any]] = json.load(results)["sub_groups"]
    passed: dict[str, bool] = {}
    for suite in suites:
        passed |= {case["name"]: case["status"] == "PASS" for case in suite["test_cases"]}
        # A case with parameters is a group of its own.
        passed |= {case["name"]: case["misc"]["passed"] == case["misc"]["tests"]
                   and not case["misc"]["errors"] for case in suite["sub_groups"]}
    return passed, report
