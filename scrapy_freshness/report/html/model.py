"""The report's sections that put the model to the test, and ask what another budget would buy."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import fmean
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import model
from scrapy_freshness.pages.page import Mask
from scrapy_freshness.report import words
from scrapy_freshness.report.html.chart import Axis, Chart, linear, logarithmic
from scrapy_freshness.report.html.markup import empty, meter, section, table
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.units import DAY

Floats = NDArray[np.float64]

_SAMPLE = 5000
_DOTS = 500
_CURVE = 200
_SLOWEST = 1e-6  # changes a day
_CAPPING_ROUNDS = 12
_MULTIPLES = {0.25: "A quarter", 0.5: "Half", 1: "As now", 2: "Twice", 4: "Four times"}
_GAINS = [1.02**step for step in range(250)]
_TOO_EARLY = "This needs revisits: run the spider again."


@dataclass(frozen=True)
class Sample:
    """Some of the counted pages. Keys are hashes, so those with the lowest are a fair sample."""

    rates: Floats  # changes a day
    weights: Floats
    visits: Floats  # revisits a day so far
    routine: Mask  # fetched in every run, whatever the plan
    share: float  # of all pages

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Sample":
        counted = np.flatnonzero(snapshot.counted)
        pages = counted[np.argsort(snapshot.table.keys[counted])[:_SAMPLE]]
        history = snapshot.table.histories[pages]
        # Up to the last fetch, so that a report made long after it shows the same.
        end = snapshot.table.rows["attempted"].max(initial=0)
        days = np.maximum(end - history["first_seen"], 1) / DAY
        return cls(
            np.maximum(snapshot.forecast.rates()[pages].astype(float) * DAY, _SLOWEST),
            snapshot.weights[pages].astype(float),
            (history["visits"] - 1) / days,
            snapshot.every_run[pages],
            len(pages) / max(len(counted), 1),
        )


def calibration(snapshot: Snapshot) -> Element:
    title, bins = "Predicted against observed", snapshot.forecast.calibration()
    if not bins:
        return section(title, "Each revisit tests a prediction.", empty(_TOO_EARLY))
    predicted, observed, visits = np.array(bins).T
    lead = (
        f"Over {words.count(visits.sum(), 'revisit')}, the model predicted "
        f"{words.count(predicted @ visits, 'change')} and {observed @ visits:,.0f} were found. "
        "A larger dot is more revisits."
    )
    # A square-root scale, because most predictions are of a few percent.
    ticks = [(share, f"{share:.0%}") for share in (0, 0.05, 0.2, 0.5, 1)]
    x = Axis(0, 1, ticks, "Predicted chance of a change", math.sqrt)
    chart = Chart(title, x, Axis(0, 1, ticks, "Found changed", math.sqrt))
    chart.line([(0, 0), (1, 1)], "guide", "Perfect")
    dots = (
        (
            p,
            o,
            3 + 7 * math.sqrt(n / visits.max()),
            f"{n:,} revisits: {p:.1%} predicted, {o:.1%} found",
        )
        for p, o, n in bins
    )
    chart.dots(dots, "main", "Revisits")
    return section(title, lead, chart.figure())


def visits(snapshot: Snapshot, sample: Sample) -> Element:
    title, planned = "Visits against change rate", ~sample.routine
    lead = (
        "The curve spreads the same visits best, for pages of equal importance and without hints."
    )
    if not sample.visits[planned].any():
        return section(title, lead, empty(_TOO_EARLY))
    rates = np.sort(sample.rates[planned])
    best = _allocate(snapshot, rates, np.ones(len(rates)), float(sample.visits[planned].sum()))
    curve = np.unique(np.searchsorted(rates, np.geomspace(rates[0], rates[-1], _CURVE)[:-1]))
    highest = max(float(np.quantile(sample.visits, 0.99)), float(best.max()))
    x = logarithmic(float(sample.rates.min()), float(sample.rates.max()), "Estimated changes a day")
    chart = Chart(title, x, linear(0, highest, words.compact, "Visits a day"))
    kinds = ("Planned page", planned, "main"), ("In every run", sample.routine, "guide")
    for name, kind, style in kinds:
        if pages := np.flatnonzero(kind[:_DOTS]).tolist():
            dots = ((sample.rates[page], sample.visits[page], 2.5, "") for page in pages)
            chart.dots(dots, f"{style} cloud", name)
    chart.line(((rates[page], best[page]) for page in [*curve, -1]), "second", "Optimal")
    if len(sample.rates) > _DOTS:
        lead += f" The dots are a sample of {_DOTS} pages."
    return section(title, lead, chart.figure())


def budgets(snapshot: Snapshot, sample: Sample) -> Element:
    title, lead = "What another budget would buy", "The long-run freshness that the rates allow."
    if not (snapshot.pace and len(sample.rates)):
        return section(title, lead, empty(_TOO_EARLY))
    gain, gap, rows = _hint_gain(snapshot, sample), snapshot.run_gap, []
    most = float(snapshot.counted.sum()) * DAY / gap if gap else math.inf
    for multiple, name in _MULTIPLES.items():
        per_day = snapshot.pace * DAY * multiple
        after, average = _freshness(snapshot, sample, per_day * gain)
        row: list[Element | str] = [name, words.amount(min(per_day, most))]
        row += [meter(after, words.share(after))]
        rows.append([*row, words.share(average)] if gap else row)
    if gain > 1:
        lead += f" Hints have made one revisit worth about {words.amount(gain)}."
    if gap:
        lead += " No page is visited more often than the spider runs."
    shares = ["Fresh after a run", "On average"] if gap else ["Fresh on average"]
    grid = table(["Budget", "Revisits a day", *shares], rows)
    grid.set("class", "budgets")
    return section(title, lead, grid)


def _freshness(snapshot: Snapshot, sample: Sample, per_day: float) -> tuple[float, float]:
    """At the end of a run, and averaged over time."""
    rates, weights = sample.rates, sample.weights
    fresh = _fresh(rates, _allocate(snapshot, rates, weights, per_day * sample.share))
    # A page that is visited every k runs is 0, 1, ... or k - 1 runs old when one ends.
    after = fresh / _fresh(rates, DAY / snapshot.run_gap) if snapshot.run_gap else fresh
    return min(float(np.average(after, weights=weights)), 1), float(
        np.average(fresh, weights=weights)
    )


def _hint_gain(snapshot: Snapshot, sample: Sample) -> float:
    """How many times their revisits the recent runs would have needed without hints."""
    if not ((pace := snapshot.recent_pace) and snapshot.has_hints):
        return 1.0
    reached = fmean(log.fresh_after for log, _ in snapshot.recent)
    found = bisect_left(
        _GAINS, reached, key=lambda gain: _freshness(snapshot, sample, pace * DAY * gain)[0]
    )
    return _GAINS[min(found, len(_GAINS) - 1)]


def _allocate(snapshot: Snapshot, rates: Floats, weights: Floats, budget: float) -> Floats:
    """The best visits a day, where no page can have more than one a run."""
    most = DAY / max(snapshot.run_gap or 0, snapshot.config.min_interval, 1e-3)
    best, free = np.full(len(rates), most), np.ones(len(rates), bool)
    for _ in range(_CAPPING_ROUNDS):
        left = budget - most * np.count_nonzero(~free)
        best[free] = model.allocate(rates[free], left, snapshot.config.objective, weights[free])
        if not (best > most).any():
            break
        free &= best <= most
        best = np.minimum(best, most)
    return best


def _fresh(rates: Floats, visits: Floats | float) -> Floats:
    return np.asarray(-np.expm1(-rates / np.maximum(visits, 1e-12)) * visits / rates)
