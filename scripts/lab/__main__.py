# SPDX-License-Identifier: GPL-2.0
"""The lab's commands, which the Makefile's targets of the same names run."""
import argparse
import signal
import sys
from collections.abc import Callable

from . import bench, builds, cluster, fuzz, installed, kernels, kunit, lint, package, soak, testing
from .system import LabError, say


def test(patterns: list[str]) -> None:
    report = testing.Report()
    try:
        kunit.run(report, patterns)
        testing.run_in_guests(report, patterns)
    except LabError as error:
        say(str(error))
        report.add("lab", False)
    report.close()


def run_checks(checks: list[tuple[str, Callable[[], None]]]) -> None:
    report = testing.Report()
    for name, check in checks:
        report.attempt(name, check)
    report.close()


def test_builds() -> None:
    run_checks([*builds.checks(), *package.checks(), *installed.checks()])


def foreign_faults() -> None:
    run_checks(testing.load_suite("foreign").checks())


def shell(kernel: str, modules: list[str], fabric: str) -> None:
    with cluster.boot([kernel] * len(modules), cpus=2, console=True) as hosts:
        for host, module in zip(hosts, modules):
            host.add_device(fabric)
            host.load(module)
        for host in hosts[1:]:
            host.spawn(f"rds-bench serve --local {host.address}")
        print("\r\nThis is 192.0.2.1; the others run `rds-bench serve`. Try\r\n"
              "  rds-bench write --depth 32 --local 192.0.2.1 --peer 192.0.2.2\r\n"
              "`poweroff -f` ends the lab. Press Enter for a prompt.", end="\r\n", flush=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make", usage="make TARGET [ARGS='...']")
    commands = parser.add_subparsers(required=True)
    for name, action in (("demo", bench.demo), ("lint", lint.run), ("test-builds", test_builds),
                         ("foreign-faults", foreign_faults)):
        commands.add_parser(name).set_defaults(action=action)

    command = commands.add_parser("test")
    command.add_argument("patterns", nargs="*", help="parts of SETUP/SUITE/CASE; * is a wildcard")
    command.set_defaults(action=test)

    for name, sweep, seconds in (("bench", bench.table, 0.6), ("bench-wide", bench.wide, 0.3)):
        command = commands.add_parser(name)
        command.add_argument("words", nargs="*", help="run the workloads whose titles have one")
        command.add_argument("--boots", type=int, default=3, choices=range(1, 100), metavar="N")
        command.add_argument("--seconds", type=float, default=seconds, help="of each run")
        command.set_defaults(action=sweep)

    for name, exercise, seconds in (("soak", soak.run, 1800), ("fuzz", fuzz.run, 300)):
        command = commands.add_parser(name)
        command.add_argument("--seconds", type=int, default=seconds)
        command.add_argument("--seed", type=int, default=1)
        command.set_defaults(action=exercise)

    command = commands.add_parser("shell")
    command.add_argument("--kernel", choices=kernels.NAMES, default="6.12")
    command.add_argument("--modules", choices=("ours", "stock"), nargs="+", default=["ours"] * 2,
                         help="one for each host, up to three")
    command.add_argument("--fabric", choices=("rxe", "siw"), default="rxe")
    command.set_defaults(action=shell)
    return parser.parse_args()


def main() -> None:
    arguments = vars(parse())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.pop("action")(**arguments)
    except LabError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit("lab: interrupted")


main()
