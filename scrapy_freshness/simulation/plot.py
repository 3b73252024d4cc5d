"""A comparison as one SVG picture: freshness against revisits."""

import math
from collections.abc import Iterator
from html import escape

import numpy as np

from scrapy_freshness.simulation.comparison import OURS, Comparison
from scrapy_freshness.terminal import printable

_WIDTH, _HEIGHT = 760, 460
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 570, 50, 400
_SHARE_TICKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_STEPS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_MOST_STEPS = 8
# Okabe and Ito's colours, with dashes that tell the lines apart in grey too.
_STROKES = (
    'stroke="#0072b2" stroke-width="3.5"',
    'stroke="#555" stroke-width="1.5"',
    'stroke="#cc79a7" stroke-width="1.5" stroke-dasharray="8 3 2 3"',
    'stroke="#e69f00" stroke-width="1.5" stroke-dasharray="9 3"',
    'stroke="#d55e00" stroke-width="1.5" stroke-dasharray="4 3"',
    'stroke="#009e73" stroke-width="2" stroke-dasharray="2 3"',
)


class _Axes:
    """Revisits on a logarithmic scale, from the smallest budget that was tried."""

    def __init__(self, comparison: Comparison) -> None:
        tried = [point.revisits for point in comparison.curves[OURS].points if point.revisits]
        self.least = min(max(min([*tried, *comparison.budgets]), _SHARE_TICKS[0]), 0.5)
        lowest = min(curve.freshness(self.least) for curve in comparison.curves.values())
        self.step = next(step for step in _STEPS if 1 - lowest <= _MOST_STEPS * step)
        self.steps = max(1, math.ceil((1 - lowest) / self.step))
        self.floor = 1 - self.steps * self.step

    def x(self, revisits: float) -> float:
        return round(_RIGHT - (_RIGHT - _LEFT) * math.log(revisits, self.least), 1)

    def y(self, freshness: float) -> float:
        return round(_TOP + (_BOTTOM - _TOP) * (1 - freshness) / (1 - self.floor), 1)


def plot(comparison: Comparison) -> str:
    axes = _Axes(comparison)
    title = escape(printable(comparison.timeline.name))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img"'
            f' width="{_WIDTH}" font-family="system-ui, sans-serif" font-size="13" fill="#222">',
            f"<title>Freshness against revisits: {title}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            f'<text x="{_LEFT}" y="28" font-size="16" font-weight="bold">{title}</text>',
            *_grid(axes),
            *_target(axes, comparison.target),
            *_curves(axes, comparison),
            "</svg>\n",
        ]
    )


def _grid(axes: _Axes) -> Iterator[str]:
    for share in _SHARE_TICKS:
        if share >= 0.98 * axes.least:
            yield f'<path d="M{axes.x(share)} {_TOP}V{_BOTTOM}" stroke="#e4e4e4"/>'
            yield _text(axes.x(share), _BOTTOM + 18, f"{share * 100:g}%", "middle")
    for step in range(axes.steps + 1):
        freshness = 1 - step * axes.step
        yield f'<path d="M{_LEFT} {axes.y(freshness)}H{_RIGHT}" stroke="#e4e4e4"/>'
        yield _text(_LEFT - 8, axes.y(freshness) + 4, f"{round(freshness, 4):g}", "end")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 42, "Share of the pages revisited a run", "middle")
    label = _text(-(_TOP + _BOTTOM) / 2, 18, "Freshness", "middle")
    yield f'<g transform="rotate(-90)">{label}</g>'


def _target(axes: _Axes, target: float) -> Iterator[str]:
    if target >= axes.floor:
        yield f'<path d="M{_LEFT} {axes.y(target)}H{_RIGHT}" stroke="#222" stroke-width="0.7"/>'
        yield _text(_RIGHT - 4, axes.y(target) + 15, f"Target {target:g}", "end")


def _curves(axes: _Axes, comparison: Comparison) -> Iterator[str]:
    shares = np.geomspace(axes.least, 1, 80).tolist()
    for row, (name, curve) in enumerate(comparison.curves.items()):
        line = " ".join(f"{axes.x(share)},{axes.y(curve.freshness(share))}" for share in shares)
        y = _TOP + 10 + 24 * row
        yield f'<polyline points="{line}" fill="none" {_STROKES[row]}/>'
        yield f'<path d="M{_RIGHT + 20} {y}h34" {_STROKES[row]}/>'
        yield _text(_RIGHT + 62, y + 4, name)
    for revisits, freshness in comparison.curves[OURS].points:
        if revisits >= axes.least:
            yield f'<circle cx="{axes.x(revisits)}" cy="{axes.y(freshness)}" r="4" fill="#0072b2"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{text}</text>'
