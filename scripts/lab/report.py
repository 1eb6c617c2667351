# SPDX-License-Identifier: GPL-2.0
"""Printing figures as Markdown tables."""
from collections.abc import Iterable
from math import isnan


def number(value: float, digits: int = 0) -> str:
    return "-" if isnan(value) else f"{value:,.{digits}f}"


def judge(ratio: float, target: float) -> list[str]:
    """Return the cells for a ratio, its target, and whether that is met."""
    return [number(ratio, 2), f"{target:g}",
            "-" if isnan(ratio) else "yes" if ratio >= target else "NO"]


def table(title: str, heads: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    cells = [list(row) for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
