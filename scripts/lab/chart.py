# SPDX-License-Identifier: GPL-2.0
"""The benchmark's bar chart, as SVG."""
from html import escape

LEFT, TOP, ROW, WIDTH = 350, 34, 22, 400


def ratios(rows: list[tuple[str, float, float]]) -> str:
    """Draw (title, ratio, target) for each workload."""
    scale = WIDTH / max(max(row[1:]) for row in rows)
    bottom = TOP + ROW * len(rows)
    parts = ['<rect width="100%" height="100%" fill="white"/>',
             ('<text x="10" y="20" font-weight="bold">Rate as a multiple of stock\'s, on emulated '
              'soft-RoCE. Black marks are the targets.</text>')]
    for index, (title, ratio, target) in enumerate(rows):
        y = TOP + ROW * index
        parts += [f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(title)}</text>',
                  f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="17" fill="#48a"/>',
                  f'<rect x="{LEFT + target * scale:.0f}" y="{y - 1}" width="2" height="19"/>',
                  (f'<text x="{LEFT + max(ratio, target) * scale + 8:.0f}" y="{y + 13}">'
                   f'{ratio:.2f}</text>')]
    return (f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" '
            f'height="{bottom + 8}" font-family="sans-serif" font-size="12">\n'
            + "\n".join(parts) + "\n</svg>\n")
