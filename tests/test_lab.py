# SPDX-License-Identifier: GPL-2.0
"""The lab's own promises: that no case is left out, and what a pattern chooses."""
import re
import subprocess
import sys

import pytest

from lab import report
from lab.setups import Scope, selects
from lab.system import ROOT


def test_make_test_runs_every_case():
    """But for those that only take figures at full scale, which need a machine to themselves."""
    defined = {f"tests/socket/{path.name}::{name}"
               for path in ROOT.glob("tests/socket/test_*.py")
               for name in re.findall(r'(?<!@needs\("scale"\)\n)^def (test_\w+)',
                                      path.read_text(), re.MULTILINE)}
    listing = subprocess.run([sys.executable, "-B", "-m", "pytest", "--collect-only", "-q",
                              "--scope=test", "tests/socket"],
                             cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert {line.partition("[")[0] for line in listing.splitlines() if "::" in line} == defined


@pytest.mark.parametrize(("pattern", "least", "chosen"), [
    ("keys", Scope.TEST, True),
    ("key", Scope.TEST, False),
    ("exact_*", Scope.TEST, True),
    ("keys/exact_bounds.frmr", Scope.TEST, True),
    ("exact_bounds.fmr", Scope.TEST, False),
    ("6.1", Scope.TEST, False),
    ("keys", Scope.ALL, False),
    ("6.12", Scope.ALL, True),
    ("6.*/keys", Scope.ALL, True),
])
def test_pattern(pattern, least, chosen):
    assert selects([pattern], Scope.TEST, "6.12/keys/exact_bounds.frmr", least) == chosen


@pytest.mark.parametrize(("count", "interval"),
                         [(5, "-"), (6, "1.00 to 6.00"), (18, "5.00 to 14.00")])
def test_confidence_interval_of_a_median(count, interval):
    assert report.interval(list(range(count, 0, -1))) == interval


def test_target_is_met_only_if_it_is_reached():
    assert [report.judge(ratio, 1)[-1] for ratio in (0.999, 1)] == ["NO", "yes"]
