# SPDX-License-Identifier: GPL-2.0
"""The lab's commands, which the Makefile's targets of the same names run."""
import argparse
import sys

from . import kunit, testing
from .system import LabError


def test(arguments: argparse.Namespace) -> bool:
    report = testing.Report()
    try:
        kunit.run(report, arguments.patterns)
        testing.run_in_guests(report, arguments.patterns)
    except LabError as error:
        print(error)
    return report.close()


parser = argparse.ArgumentParser()
parser.add_argument("c")
parser.add_argument("patterns", nargs="*")
sys.exit(not test(parser.parse_args()))
