"""A comparison as data, as text and as an SVG plot."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from scrapy_freshness.report.chart import Axis, Chart, Mark, Series, linear
from scrapy_freshness.report.markup import fill
from scrapy_freshness.simulation.comparison import OURS, Results
from scrapy_freshness.terminal import printable
from scrapy_freshness.units import format_duration

_TICKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


def as_data(comparison: Results) -> dict[str, Any]:
    timeline = comparison.timeline
    return {
        "trace": timeline.name,
        "pages": timeline.site_pages,
        "simulated_pages": len(timeline),
        "runs": timeline.runs,
        "seconds_between_runs": timeline.gap,
        "budgets": list(comparison.budgets),
        "target": comparison.target,
        "budget_needed": _budget_needed(comparison),
        "full_recrawl": comparison.full._asdict(),
        "no_budget": comparison.unbudgeted._asdict(),
        "policies": {
            name: {
                "freshness": comparison.freshness(name),
                "revisits_needed": curve.revisits(comparison.target),
                "curve": [point._asdict() for point in curve.points],
            }
            for name, curve in comparison.curves.items()
        },
    }


def as_text(comparison: Results) -> str:
    return "\n".join([*_heading(comparison), "", *_table(comparison), "", *_advice(comparison)])


def as_svg(comparison: Results) -> str:
    """Plot freshness against revisits, on a log scale from the smallest budget tried."""
    curves, target = comparison.curves, comparison.target
    tried = [point for point in curves[OURS].points if point.revisits]
    least = min(max(min([*(p.revisits for p in tried), *comparison.budgets]), _TICKS[0]), 0.5)
    lowest = min(0.999, *(curve.freshness(least) for curve in curves.values()))
    ticks = [(share, f"{share * 100:g}%") for share in _TICKS if share >= 0.98 * least]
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


def _heading(comparison: Results) -> Iterator[str]:
    timeline = comparison.timeline
    sample = f", of which {len(timeline):,} are simulated" if timeline.sampled else ""
    yield f"{printable(timeline.name)}: {timeline.site_pages:,} pages{sample}"
    yield (
        f"{timeline.runs:,} runs, {format_duration(timeline.gap)} apart, from "
        f"{datetime.fromtimestamp(timeline.start, UTC):%Y-%m-%d}. "
        f"Mean freshness after the first {timeline.warm_up:,}:"
    )


def _table(comparison: Results) -> Iterator[str]:
    budgets = [f"{share * 100:g}%" for share in comparison.budgets]
    rows = [["Revisits a run", *budgets, f"Needed for {comparison.target:g}"]]
    for name, curve in comparison.curves.items():
        needed = curve.revisits(comparison.target)
        cells = [f"{freshness:.4f}" for freshness in comparison.freshness(name)]
        rows.append([name, *cells, "out of reach" if needed is None else f"{needed:.1%}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _advice(comparison: Results) -> Iterator[str]:
    unbudgeted, target = comparison.unbudgeted, comparison.target
    yield "Proportional and Oracle are told each page's true rate, which no crawler knows."
    yield f"A full recrawl in every run gives {comparison.full.freshness:.4f}."
    yield (
        f"With no budget, a run revisits {unbudgeted.revisits:.1%} of the pages, "
        f"which gives {unbudgeted.freshness:.4f}."
    )
    share = comparison.curves[OURS].revisits(target)
    if share is None:
        yield f"No budget gives {target:g}. Try more frequent runs, with --every."
    elif share == 0:
        yield f"So few pages change that {target:g} needs no revisits. Try a higher --target."
    else:
        revisits = math.ceil(share * comparison.timeline.site_pages)
        yield (
            f'For {target:g}, set FRESHNESS_BUDGET = "{_budget_needed(comparison)}": '
            f"about {revisits:,} revisits a run."
        )


def _budget_needed(comparison: Results) -> str | None:
    share = comparison.curves[OURS].revisits(comparison.target)
    return None if share is None else f"{min(math.ceil(share * 1000) / 10, 100):g}%/run"
