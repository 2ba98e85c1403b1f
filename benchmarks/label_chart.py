"""The chart of AJI against regions labelled."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

_COLOURS = {"uncertainty": "#0072b2", "style": "#d55e00", "random": "#666666"}
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 610, 20, 310


def draw_chart(path: Path, regions: Sequence[int], aji: dict[str, np.ndarray]) -> None:
    """`aji` is folds × regions for each strategy. A line is the mean; dots are the folds, moved to a common start."""
    aji = {name: folds - folds[:, :1] + folds[:, 0].mean() for name, folds in aji.items()}
    ticks = np.arange(np.floor(100 * np.min(list(aji.values()))), np.ceil(100 * np.max(list(aji.values()))) + 1) / 100

    def x(count: float) -> float:
        return round(float(np.interp(count, (0, regions[-1]), (_LEFT, _RIGHT))), 1)

    def y(score: float) -> float:
        return round(float(np.interp(score, ticks[[0, -1]], (_BOTTOM, _TOP))), 1)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="360" font-family="sans-serif" font-size="13">',
        '<rect width="640" height="360" fill="white"/>',
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="350" text-anchor="middle">Regions labelled</text>',
        '<text transform="translate(20 165) rotate(-90)" text-anchor="middle">AJI on other patients</text>',
        *(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#ddd"/>' for tick in ticks),
        *(f'<text x="{_LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick:.2f}</text>' for tick in ticks),
        *(f'<text x="{x(count)}" y="{_BOTTOM + 20}" text-anchor="middle">{count}</text>' for count in regions),
    ]
    for row, (name, folds) in enumerate(aji.items()):
        colour = _COLOURS[name]
        line = " ".join(f"{x(count)},{y(score)}" for count, score in zip(regions, folds.mean(axis=0), strict=True))
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        parts += [
            f'<circle cx="{x(regions[point]) + 5 * (row - 1)}" cy="{y(score)}" r="2.5" fill="{colour}" opacity="0.5"/>'
            for (_, point), score in np.ndenumerate(folds)
            if point
        ]
        parts.append(f'<text x="500" y="{_BOTTOM - 52 + 18 * row}" fill="{colour}" font-weight="bold">{name}</text>')
    path.write_text("\n".join([*parts, "</svg>\n"]))
