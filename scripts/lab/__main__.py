# SPDX-License-Identifier: GPL-2.0
"""The lab's commands, which the Makefile's targets of the same names run."""
import argparse
import signal
import subprocess
import sys
from functools import partial

from . import bench, cluster, cost, fuzz, kernels, lint, soak, standin
from .system import ROOT, LabError, install

# tests/conftest.py gives each its cases.
WORKERS = 3
# For each target, the options that say what pytest runs
TESTS = {
    "check": ["--scope=check"],
    "test": ["--scope=test"],
    "test-all": ["--scope=all"],
    "test-builds": ["--scope=all", "tests/install"],
    "foreign-faults": ["--scope=all", "--numprocesses=0", "tests/socket/foreign.py"],
}


def test(choice: list[str], words: list[str]) -> None:
    """Run pytest. The words are patterns, and options of pytest's own."""
    install(["python3-pytest", "python3-pytest-xdist"])
    pytest = [sys.executable, "-B", "-m", "pytest"]
    arguments = [*choice, *(word if word.startswith("-") else f"--match={word}" for word in words)]
    # The images are built first, so that no compiler runs beside a test that takes times.
    for options in (["--images=build", "-qq", "--capture=no"],
                    ["--images=built", f"--numprocesses={WORKERS}", "--dist=loadgroup"]):
        if status := subprocess.run([*pytest, *options, *arguments], cwd=ROOT,
                                    check=False).returncode:
            sys.exit(status)


def shell(kernel: str, modules: list[str], fabric: str) -> None:
    with cluster.boot([kernel] * len(modules), cpus=2, console=True) as hosts:
        for host, module in zip(hosts, modules, strict=True):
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
    for name, action in (("demo", bench.demo), ("lint", lint.run)):
        commands.add_parser(name).set_defaults(action=action)

    for name, choice in TESTS.items():
        # No prefix: the words that begin with a dash are pytest's.
        command = commands.add_parser(name, prefix_chars="+")
        command.add_argument("words", nargs="*", help="parts of SETUP/SUITE/CASE; * is a wildcard")
        command.set_defaults(action=partial(test, choice))

    for name, sweep, seconds in (("bench", bench.table, 0.3), ("bench-wide", bench.wide, 0.2)):
        command = commands.add_parser(name)
        command.add_argument("words", nargs="*", help="run the workloads whose titles have one")
        command.add_argument("--boots", type=int, default=3, choices=range(1, 100), metavar="N")
        command.add_argument("--seconds", type=float, default=seconds, help="of each turn")
        command.set_defaults(action=sweep)

    command = commands.add_parser("cost")
    command.add_argument("words", nargs="*", help="run the workloads whose titles have one")
    command.add_argument("--kernel", choices=("6.12", "newest"), default=cost.KERNEL)
    command.add_argument("--profile", type=int, default=0, metavar="N",
                         help="print the N functions in which ours spends most")
    command.set_defaults(action=cost.run)

    for name, exercise, seconds in (("soak", soak.run, 1800), ("fuzz", fuzz.run, 300)):
        command = commands.add_parser(name)
        command.add_argument("--seconds", type=int, default=seconds)
        command.add_argument("--seed", type=int, default=1)
        command.set_defaults(action=exercise)

    command = commands.add_parser("shell")
    command.add_argument("--kernel", choices=kernels.NAMES, default="6.12")
    command.add_argument("--modules", choices=("ours", "stock"), nargs="+", default=["ours"] * 2,
                         help="one for each host, up to three")
    command.add_argument("--fabric", choices=("rxe", "siw", *standin.PROVIDERS), default="rxe",
                         help="the adapters need the debug kernel")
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
