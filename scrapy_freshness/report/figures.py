"""The report's charts. Each is None while there is nothing to show."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from statistics import fmean

import numpy as np

from scrapy_freshness.config import Config
from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.report import words
from scrapy_freshness.report.budgets import Budgets
from scrapy_freshness.report.chart import Axis, Chart, Mark, Series, linear, logarithmic
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.units import DAY

DOTS = 500
_CURVE = 200
_MOST_BARS = 60
_FEWEST_BARS = 6  # that there is room for, so that a lone one is not as wide as the chart

Groups = list[list[RunLog]]


def grouped(logs: Sequence[RunLog]) -> Groups:
    """Split the runs into groups, one for each bar of a chart."""
    return list(batched(logs, max(1, math.ceil(len(logs) / _MOST_BARS))))


def saved_share(logs: Sequence[RunLog]) -> float | None:
    """Return the share of full crawls' downloads that was saved, leaving out a first crawl."""
    later = [log for log in logs if log.full_crawl > log.new]
    total = sum(log.full_crawl for log in later)
    return sum(log.saved for log in later) / total if total else None


def requests(groups: Groups) -> Chart | None:
    """Chart the requests that each run spent on revisits and hints, on new pages, and saved."""
    if not groups:
        return None
    revisited, new, saved = [], [], []
    for x, group in enumerate(groups):
        fetched, first = fmean(log.spent for log in group), fmean(log.new for log in group)
        full = fmean(log.full_crawl for log in group)
        tip = f"{words.moment(group[-1].time)}: {fetched:,.0f} of {full:,.0f} downloaded"
        revisited.append(Mark(x, fetched - first, tip))
        new.append(Mark(x, fetched, tip, bottom=fetched - first))
        saved.append(Mark(x, max(full, fetched), tip, bottom=fetched))
    layers = ("Revisited", "main", revisited), ("New", "second", new), ("Saved", "faint", saved)
    y = linear(0, max(4, *(mark.y for mark in saved)), words.compact, "Requests")
    return Chart(_dates(groups), y, [Series(*layer, bars=True) for layer in layers])


def freshness(groups: Groups, config: Config) -> Chart | None:
    """Chart the expected freshness before and after each run, and its blind sample's."""
    if not groups:
        return None
    radius = 2.5 if len(groups) <= _MOST_BARS / 2 else 1.5

    def marks(share_of: Callable[[RunLog], float | None]) -> list[Mark]:
        shares = ([y for log in group if (y := share_of(log)) is not None] for group in groups)
        means = ((x, fmean(known)) for x, known in enumerate(shares) if known)
        return [
            Mark(x, y, f"{words.moment(groups[x][-1].time)}: {words.share(y)}", radius)
            for x, y in means
        ]

    before = marks(lambda log: None if log.mode == "continuous" else log.fresh_before)
    after = marks(lambda log: log.fresh_after)
    sampled = marks(lambda log: 1 - log.sample_changed / log.sampled if log.sampled else None)
    lowest = min(0.96, config.target, *(mark.y for mark in before + after + sampled))
    chart = Chart(_dates(groups), linear(lowest, 1, "{:.0%}".format, "Up to date"))
    if not config.budget:
        chart.series.append(chart.level("Target", config.target))
    chart.series.append(Series("Before a run", "second", before, line=True))
    chart.series.append(Series("Claimed", "main", after, line=True))
    chart.series.append(Series("Blind sample", "guide", sampled))
    return chart


def calibration(bins: list[tuple[float, float, int]]) -> Chart | None:
    """Chart the predicted chance of a change against the share that was found changed."""
    if not bins:
        return None
    most = max(revisits for *_, revisits in bins)
    dots = [
        Mark(p, o, f"{n:,} revisits: {p:.1%} predicted, {o:.1%} found", 3 + 7 * math.sqrt(n / most))
        for p, o, n in bins
    ]
    # A square-root scale, because most predictions are of a few percent.
    ticks = [(share, f"{share:.0%}") for share in (0, 0.05, 0.2, 0.5, 1)]
    x = Axis(0, 1, ticks, "Predicted chance of a change", math.sqrt)
    perfect = Series("Perfect", "guide", [Mark(0, 0), Mark(1, 1)], line=True)
    y = Axis(0, 1, ticks, "Found changed", math.sqrt)
    return Chart(x, y, [perfect, Series("Revisits", "main", dots)])


def visits(sample: Budgets) -> Chart | None:
    """Chart pages' visits against their change rates, beside the optimum."""
    planned = ~sample.every_run
    if not sample.visits[planned].any():
        return None

    def dots(name: str, style: str, pages: np.ndarray) -> Series:
        shown = np.flatnonzero(pages[:DOTS]).tolist()
        return Series(
            name, style, [Mark(sample.rates[n], sample.visits[n], "", 2.5) for n in shown]
        )

    rates = np.sort(sample.rates[planned])
    best = sample.allocate(rates, np.ones(len(rates)), float(sample.visits[planned].sum()))
    # Rounding can put a step beyond the last rate, so that rate is left out of the search.
    steps = np.searchsorted(rates[:-1], np.geomspace(rates[0], rates[-1], _CURVE))
    optimum = [Mark(rates[n], best[n]) for n in np.union1d(steps, [len(rates) - 1])]
    highest = max(float(np.quantile(sample.visits, 0.99)), float(best.max()))
    return Chart(
        logarithmic(sample.rates.min(), sample.rates.max(), "Estimated changes a day"),
        linear(0, highest, words.compact, "Visits a day"),
        [
            dots("Planned page", "main cloud", planned),
            dots("In every run", "guide cloud", sample.every_run),
            Series("Optimal", "second", optimum, line=True),
        ],
    )


def _dates(groups: Groups) -> Axis:
    times = [group[-1].time for group in groups]
    span = times[-1] - times[0]
    form = "%b %Y" if span > 300 * DAY else "%b %d" if span > 0.9 * DAY else "%H:%M"
    places = range(0, len(times), math.ceil(len(times) / 5))
    ticks = [(x, datetime.fromtimestamp(times[x], UTC).strftime(form)) for x in places]
    return Axis(-0.5, max(len(times), _FEWEST_BARS) - 0.5, ticks)
