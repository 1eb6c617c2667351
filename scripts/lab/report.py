# SPDX-License-Identifier: GPL-2.0
"""Printing figures as Markdown tables."""
from collections.abc import Iterable
from math import comb, isnan


def number(value: float, digits: int = 0) -> str:
    return "-" if isnan(value) else f"{value:,.{digits}f}"


def judge(ratio: float, target: float) -> list[str]:
    """Return the cells for a ratio, its target, and whether that is met."""
    return [number(ratio, 2), f"{target:g}",
            "-" if isnan(ratio) else "yes" if ratio >= target else "NO"]


def interval(samples: list[float]) -> str:
    """Return a 95% confidence interval for the median, by the sign test. It takes six samples."""
    count, ordered = len(samples), sorted(samples)
    # The median is below sample k, counted from 0, if at most k samples are below the median.
    safe = [k for k in range(count) if sum(comb(count, i) for i in range(k + 1)) <= 2**count / 40]
    return f"{ordered[safe[-1]]:.2f} to {ordered[-1 - safe[-1]]:.2f}" if safe else "-"


def table(title: str, heads: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    cells = [list(row) for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
