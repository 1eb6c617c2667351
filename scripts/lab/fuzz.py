# SPDX-License-Identifier: GPL-2.0
"""Fuzzing the protocol layer's checks on a peer's input in user space."""
from .image import BUILD
from .system import ROOT, install, say, step


def run(seconds: int, seed: int) -> None:
    install(("clang-22", "libclang-rt-22-dev", "make"))
    folder = BUILD / "fuzz"
    step("building the fuzzer", ["make", "-C", ROOT / "tests/fuzz", f"O={folder}"])
    printed = step(f"fuzzing for {seconds} s; a failing input would be left in {folder}",
                   [folder / "wire-fuzz", f"-seed={seed}", f"-max_total_time={seconds}"], folder)
    say(printed.splitlines()[-1])
