"""The report's sections on the runs so far: requests saved, and freshness."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean
from xml.etree.ElementTree import Element

from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.report import words
from scrapy_freshness.report.html.chart import Axis, Chart, linear
from scrapy_freshness.report.html.markup import empty, section
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.units import DAY

_MOST_BARS = 60
_FEWEST_BARS = 6  # that there is room for, so that a lone one is not as wide as the chart
_NO_RUN = "No run has ended yet."


def saved_share(logs: Sequence[RunLog]) -> float | None:
    """Of the fetches that full crawls would have made. A first crawl has nothing to save."""
    later = [log for log in logs if log.fetched + log.skipped > log.new]
    total = sum(_full_crawl(log) for log in later)
    return max(0, 1 - sum(log.fetched for log in later) / total) if total else None


def _full_crawl(log: RunLog) -> int:
    """In an hour of a continuous run, a page may be fetched several times."""
    return log.pages if log.mode == "continuous" else log.fetched + log.skipped


def requests(snapshot: Snapshot) -> Element:
    title, groups = "Requests saved", _groups(snapshot.logs)
    span = "hour" if snapshot.config.continuous else "run"
    lead = f"Against a full crawl in every {span}."
    if not groups:
        return section(title, lead, empty(_NO_RUN))
    if len(groups[0]) > 1:
        lead += f" Each bar is the mean of {len(groups[0])} {span}s."
    layers: dict[str, list[tuple[float, float, str]]] = {"Revisited": [], "New": [], "Skipped": []}
    highest = 4.0
    for group in groups:
        fetched, new = fmean(log.fetched for log in group), fmean(log.new for log in group)
        skipped = max(0, fmean(map(_full_crawl, group)) - fetched)
        tip = f"{words.moment(group[-1].time)}: {fetched:,.0f} fetched, {skipped:,.0f} skipped"
        layers["Revisited"].append((0, fetched - new, tip))
        layers["New"].append((fetched - new, fetched, tip))
        layers["Skipped"].append((fetched, fetched + skipped, tip))
        highest = max(highest, fetched + skipped)
    chart = Chart(title, _dates(groups), linear(0, highest, words.compact, "Pages"))
    for (name, spans), style in zip(layers.items(), ("main", "second", "faint"), strict=True):
        chart.bars(spans, style, name)
    return section(title, lead, chart.figure())


def freshness(snapshot: Snapshot) -> Element:
    title, groups, config = "Freshness over time", _groups(snapshot.logs), snapshot.config
    lead = "The share of pages that the model expected to be up to date."
    if not groups:
        return section(title, lead, empty(_NO_RUN))
    after = [(x, fmean(log.fresh_after for log in group)) for x, group in enumerate(groups)]
    before = [
        (x, fmean(shares))
        for x, group in enumerate(groups)
        if (shares := [log.fresh_before for log in group if log.fresh_before is not None])
        and group[-1].mode != "continuous"
    ]
    lowest = min(0.96, config.target, *(share for _, share in before + after))
    x_axis = _dates(groups)
    chart = Chart(title, x_axis, linear(lowest, 1, "{:.0%}".format, "Up to date"))
    if not config.budget:
        chart.line([(x_axis.low, config.target), (x_axis.high, config.target)], "guide", "Target")
    series = {"second": ("Before a run", before), "main": ("After", after)}
    for style, (name, points) in series.items():
        if points:
            chart.line(points, style, "Each hour" if config.continuous else name)
            tips = (f"{words.moment(groups[x][-1].time)}: {words.share(y)}" for x, y in points)
            radius = 2.5 if len(groups) <= _MOST_BARS / 2 else 1.5
            chart.dots(((*xy, radius, tip) for xy, tip in zip(points, tips, strict=True)), style)
    return section(title, lead, chart.figure())


def _groups(logs: Sequence[RunLog]) -> list[list[RunLog]]:
    return list(batched(logs, max(1, math.ceil(len(logs) / _MOST_BARS))))


def _dates(groups: list[list[RunLog]]) -> Axis:
    times = [group[-1].time for group in groups]
    span = times[-1] - times[0]
    form = "%b %Y" if span > 300 * DAY else "%b %d" if span > 0.9 * DAY else "%H:%M"
    places = range(0, len(times), math.ceil(len(times) / 5))
    ticks = [(x, datetime.fromtimestamp(times[x], UTC).strftime(form)) for x in places]
    return Axis(-0.5, max(len(times), _FEWEST_BARS) - 0.5, ticks)
