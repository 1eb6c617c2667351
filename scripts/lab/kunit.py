# SPDX-License-Identifier: GPL-2.0
"""Runs the KUnit suites, which are part of the debug kernel's module, over soft-RoCE."""
import re
from collections.abc import Sequence

from . import cluster
from .host import Host, check_memory
from .system import ROOT, say
from .testing import Report, selects


def _suites() -> dict[str, list[str]]:
    sources = [path.read_text() for path in sorted(ROOT.glob("tests/kunit/*_test.c"))]
    return {suite: re.findall(r"KUNIT_CASE\w*\((\w+)", text)
            for text in sources for suite in re.findall(r'\.name = "(rds_ib_\w+)"', text)}


def _run(host: Host, report: Report, suite: str, glob: str, cases: list[str]) -> None:
    host.run(f"dmesg -c; echo -n '{suite}.{glob}' >/sys/module/kunit/parameters/filter_glob")
    host.load("ours")
    log = re.sub(r"^\[.*?\] ", "", host.run("dmesg"), flags=re.M)
    host.unload()
    passed = re.findall(r"^    ok \d+ (\w+)$", log, re.M)
    if set(cases) - set(passed):
        say("\n".join(line for line in log.splitlines() if not line.lstrip().startswith("ok")))
    for name in cases:
        report.add(f"kunit/{suite}/{name}", name in passed)


def run(report: Report, patterns: Sequence[str]) -> None:
    runs: list[tuple[str, str, list[str]]] = []
    for suite, cases in _suites().items():
        chosen = [name for name in cases if selects(patterns, f"kunit/{suite}/{name}")]
        runs += [(suite, "*", cases)] if chosen == cases else [(suite, n, [n]) for n in chosen]
    if not runs:
        return
    with cluster.boot(["debug"], cpus=2) as (host,):
        host.add_device("rxe")
        for suite, glob, cases in runs:
            _run(host, report, suite, glob, cases)
        report.attempt("kunit/leaves_nothing", host.check_no_leaks)
        report.attempt("kunit/kmemleak", lambda: check_memory([host]))
