"""The README's chart of accuracy against speed."""

import math
from pathlib import Path

LEFT, RIGHT, TOP, BOTTOM = 60, 690, 20, 290
SLOWEST, FASTEST, WORST, BEST = 0.003, 100, 0.55, 0.72


def _x(speed: float) -> float:
    return round(LEFT + (RIGHT - LEFT) * math.log(speed / SLOWEST) / math.log(FASTEST / SLOWEST), 1)


def _y(aji: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * (aji - WORST) / (BEST - WORST), 1)


def draw_chart(path: Path, ours: dict, theirs: dict, unscored: dict) -> None:
    """Points are (speed, AJI) by name; `unscored` has a speed alone."""
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for aji in (0.55, 0.6, 0.65, 0.7):
        parts.append(f'<path d="M{LEFT} {_y(aji)}H{RIGHT}" stroke="#e4e1ea"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{_y(aji) + 4}" text-anchor="end">{aji:.2f}</text>')
    parts += [
        f'<text x="{_x(s)}" y="{BOTTOM + 18}" text-anchor="middle">{s:g}×</text>' for s in (0.01, 0.1, 1, 10, 100)
    ]
    for name, speed in unscored.items():
        parts.append(f'<path d="M{_x(speed)} {TOP}V{BOTTOM}" stroke="#888" stroke-dasharray="4"/>')
        parts.append(f'<text x="{_x(speed) + 6}" y="{BOTTOM - 22}">{name}</text>')
        parts.append(f'<text x="{_x(speed) + 6}" y="{BOTTOM - 8}" font-size="11">not scored</text>')
    for points, colour in ((ours, "#472d7b"), (theirs, "#777")):
        for name, (speed, aji) in points.items():
            side = 'text-anchor="end" dx="-9"' if "high" in name else 'dx="9"'
            parts.append(f'<circle cx="{_x(speed)}" cy="{_y(aji)}" r="5" fill="{colour}"/>')
            parts.append(f'<text x="{_x(speed)}" y="{_y(aji) + 4}" {side} fill="{colour}">{name}</text>')
    parts.append(
        f'<text x="375" y="{BOTTOM + 40}" text-anchor="middle">Speed on tiles, in CPU time, against StarDist</text>'
    )
    parts.append('<text transform="translate(16 155) rotate(-90)" text-anchor="middle">AJI on MoNuSeg test</text>')
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="345" font-family="sans-serif" font-size="13">'
    )
    path.write_text("\n".join([opening, *parts, "</svg>\n"]), encoding="utf-8")
