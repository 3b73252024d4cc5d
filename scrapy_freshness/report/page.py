"""The report: one HTML page with inline SVG and CSS, no script and no network."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.pages.page import Flag, Mask, Record
from scrapy_freshness.report import changes, figures, status, words
from scrapy_freshness.report.budgets import Budgets
from scrapy_freshness.report.explain import ROUNDING, item_changes, last_change
from scrapy_freshness.report.markup import fill
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.serialization.credentials import MASK

_MOST_ROWS = 10
_MOST_ITEMS = 3  # in one row


def render(snapshot: Snapshot) -> str:
    budgets, groups = Budgets(snapshot), figures.grouped(snapshot.logs)
    bins, history = snapshot.forecast.calibration(), snapshot.table.histories
    stale, weights, visited = snapshot.stale, snapshot.weights, history["visited"][:]
    found = visited - history["quiet"][:]
    modelled = (snapshot.counted & ~snapshot.eligibility.by_rows)[: len(stale)]
    stalest = _highest(snapshot, stale * weights, modelled & (stale > 0))
    changed = _highest(snapshot, found, snapshot.table.has(Flag.SEEN) & (history["changes"][:] > 0))
    return fill(
        "report.html",
        snapshot=snapshot,
        status=status.as_data(snapshot),
        mask=MASK,
        hint_names=words.HINT_SOURCES,
        saved=figures.saved_share(snapshot.logs),
        runs_a_bar=len(groups[0]) if groups else 0,
        requests=figures.requests(groups),
        freshness=figures.freshness(groups, snapshot.config),
        calibration=figures.calibration(bins),
        tested=np.sum([(n, p * n, o * n) for p, o, n in bins] or [(0, 0, 0)], axis=0),
        visits=figures.visits(budgets),
        dots=figures.DOTS,
        budgets=budgets,
        spending=status.spending(snapshot.last_ended),
        sample_finding=status.sample_finding(snapshot.last_ended),
        held=status.held_groups(snapshot),
        clusters=list(_clusters(snapshot)),
        stalest=[(r.url, visited[n], weights[n], stale[n]) for n, r in stalest],
        changes=[_change(snapshot, n, record, float(found[n])) for n, record in changed],
        noise=heapq.nlargest(2 * _MOST_ROWS, snapshot.ignored_regions()),
    )


def _change(snapshot: Snapshot, index: int, record: Record, time: float) -> dict[str, Any]:
    """Return the row of "Latest changes" for a page that was found changed at `time`."""
    change = last_change(time, record)
    records = item_changes(snapshot, index, change, time - ROUNDING)[:_MOST_ITEMS]
    items = [
        (each["change"], changes.summary(each), [*changes.differences(each)]) for each in records
    ]
    text = record.excerpt if record.excerpt and abs(record.excerpt.time - time) < ROUNDING else None
    return {"url": record.url, "change": change, "records": items, "text": text}


def _clusters(snapshot: Snapshot) -> Iterator[dict[str, Any]]:
    """Yield a row for each of the largest clusters."""
    counted, history = np.flatnonzero(snapshot.counted), snapshot.table.histories
    ids, sizes = np.unique(snapshot.forecast.clusters()[counted], return_counts=True)
    for cluster in ids[np.argsort(-sizes, kind="stable")[:_MOST_ROWS]].tolist():
        name, pages = snapshot.cluster(cluster)
        yield {
            "name": name.split("://")[-1],
            "callback": snapshot.records(pages[:1])[0].callback_name,
            "pages": len(pages),
            "rate": float(snapshot.forecast.rates()[pages].mean()),
            "revisits": int(history["visits"][pages].sum()) - len(pages),
            "changes": int(history["changes"][pages].sum()),
            "fresh": 1 - float(snapshot.stale[pages].mean()),
        }


def _highest(
    snapshot: Snapshot, values: NDArray[np.floating], among: Mask
) -> list[tuple[int, Record]]:
    """Return the index and record of the pages with the highest values, highest first."""
    pages = np.flatnonzero(among)
    pages = pages[np.argsort(-values[pages], kind="stable")[:_MOST_ROWS]]
    return list(zip(pages.tolist(), snapshot.records(pages), strict=True))
