"""A comparison as one SVG picture: freshness against revisits."""

import math

import numpy as np

from scrapy_freshness.report.chart import Axis, Chart, Mark, Series, linear
from scrapy_freshness.report.markup import fill
from scrapy_freshness.simulation.comparison import OURS, Results

_SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


def plot(comparison: Results) -> str:
    """Revisits are on a logarithmic scale, from the smallest budget that was tried."""
    curves, target = comparison.curves, comparison.target
    tried = [point for point in curves[OURS].points if point.revisits]
    least = min(max(min([*(p.revisits for p in tried), *comparison.budgets]), _SHARES[0]), 0.5)
    lowest = min(0.999, *(curve.freshness(least) for curve in curves.values()))
    ticks = [(share, f"{share * 100:g}%") for share in _SHARES if share >= 0.98 * least]
    chart = Chart(
        Axis(least, 1, ticks, "Share of the pages revisited a run", math.log),
        linear(lowest, 1, lambda share: f"{round(share, 4):g}", "Freshness"),
    )
    for number, (name, curve) in enumerate(curves.items()):
        marks = [Mark(x, curve.freshness(x)) for x in np.geomspace(least, 1, 80).tolist()]
        chart.series.append(Series(name, f"s{number}", marks, line=True))
    chart.series.append(Series("", "s0", [Mark(x, y, radius=4) for x, y in tried if x >= least]))
    if target >= chart.y.low:
        chart.series.append(chart.level(f"Target {target:g}", target))
    return fill("plot.svg", title=comparison.timeline.name, chart=chart)
