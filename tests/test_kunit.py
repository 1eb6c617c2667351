# SPDX-License-Identifier: GPL-2.0
"""Each KUnit case of kunit/SUITE_test.c as a test. A suite that is wanted whole runs once."""
import re
from pathlib import Path

import pytest

from lab import kunit

SUITES = {f"rds_ib_{path.name.removesuffix('_test.c')}":
          re.findall(r"KUNIT_CASE\w*\((\w+)", path.read_text())
          for path in sorted(Path(__file__).parent.glob("kunit/*_test.c"))}

_results = {}


@pytest.mark.needs("kunit")
@pytest.mark.parametrize(("suite", "case"),
                         [(suite, case) for suite, cases in SUITES.items() for case in cases])
def test_kunit(a, suite, case, request):
    wanted = [item.callspec.params["case"] for item in request.session.items
              if item.originalname == "test_kunit" and item.callspec.params["suite"] == suite]
    cases, glob = (wanted, f"{suite}.*") if wanted == SUITES[suite] else ([case], f"{suite}.{case}")
    if glob not in _results:
        _results[glob] = kunit.run(a, glob)
    passed, report = _results[glob]
    assert set(passed) == set(cases), report
    assert passed[case], report
