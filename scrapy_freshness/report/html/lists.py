"""The report's tables: clusters, pages, sources of hints, and noise."""

import heapq
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.detection import Site
from scrapy_freshness.pages.page import Flag, Indices, Mask
from scrapy_freshness.frontier.hosts import SITES
from scrapy_freshness.report import clusters as cluster_names
from scrapy_freshness.report import words
from scrapy_freshness.report.explain import last_change
from scrapy_freshness.report.html.markup import (
    Content,
    empty,
    link,
    meter,
    note,
    section,
    shorten,
    table,
    tag,
)
from scrapy_freshness.report.snapshot import Snapshot

_Rows = list[list[Content]]
_MOST_ROWS = 10


def clusters(snapshot: Snapshot) -> Element:
    counted = np.flatnonzero(snapshot.counted)
    ids, sizes = np.unique(snapshot.forecast.clusters()[counted], return_counts=True)
    rates = snapshot.forecast.rates()
    rows: _Rows = []
    for cluster in ids[np.argsort(-sizes, kind="stable")[:_MOST_ROWS]].tolist():
        pages = cluster_names.members(snapshot, cluster)
        name = cluster_names.name(snapshot, pages).split("://")[-1]
        history = snapshot.table.histories
        revisits = int(history["visits"][pages].sum()) - len(pages)
        fresh = 1 - float(snapshot.stale[pages].mean())
        rows.append(
            [
                _named(
                    tag("span", shorten(name), class_="url"), snapshot.records(pages[:1])[0].kind
                ),
                f"{len(pages):,}",
                words.how_often(float(rates[pages].mean())),
                f"{revisits:,}",
                f"{int(history['changes'][pages].sum()):,}",
                meter(fresh, words.share(fresh)),
            ]
        )
    lead = "Pages that are alike share their evidence."
    if len(ids) > _MOST_ROWS:
        lead += f" These are the largest of {len(ids):,} clusters."
    headings = ["Cluster", "Pages", "A page changes", "Revisits", "Changes found", "Up to date"]
    return _listing("Clusters", lead, headings, rows, "No page is known yet.")


def stalest(snapshot: Snapshot) -> Element:
    seen, stale, weights = snapshot.table.seen, snapshot.stale, snapshot.weights
    pages = _highest(stale * weights, snapshot.counted[:seen] & (stale > 0))
    visited = snapshot.table.histories["visited"]
    rows: _Rows = [
        [
            link(record.url),
            words.ago(float(visited[page]), snapshot.now),
            f"{weights[page]:.3g}",
            meter(float(stale[page]), words.share(float(stale[page]))),
        ]
        for page, record in zip(pages, snapshot.records(pages), strict=True)
    ]
    return _listing(
        "Stalest important pages",
        "By the chance that a page has changed since its last visit, times its importance.",
        ["Page", "Last visit", "Importance", "Chance of a change"],
        rows,
        "Every page has just been fetched.",
    )


def changes(snapshot: Snapshot) -> Element:
    history = snapshot.table.histories
    found = history["visited"] - history["quiet"]
    pages = _highest(found, snapshot.table.has(Flag.SEEN) & (history["changes"] > 0))
    rows: _Rows = []
    for page, record in zip(pages, snapshot.records(pages), strict=True):
        change = last_change(float(found[page]), record)
        what = _named(change.reason, ", ".join(change.regions))
        rows.append([link(record.url), what, words.ago(change.time, snapshot.now)])
    return _listing(
        "Latest changes",
        "The last change of each page, and where in the page it was.",
        ["Page", "Change", "Found"],
        rows,
        "No revisit has found a change yet.",
    )


def noise(snapshot: Snapshot) -> Element:
    regions = (
        (region.count, host, region.region, region.reason)
        for host, data in snapshot.store.entries(SITES)
        for region in Site.load(data).noise()
    )
    rows: _Rows = [
        [_named(tag("code", shorten(region)), host), shorten(reason), f"{times:,}"]
        for times, host, region, reason in heapq.nlargest(2 * _MOST_ROWS, regions)
    ]
    return _listing(
        "Ignored as noise",
        "A difference in these regions is no change. If one matters, name it in "
        "FRESHNESS_CONTENT_SELECTORS.",
        ["Region", "Why", "Times"],
        rows,
        "No region has been ignored.",
    )


def hints(snapshot: Snapshot) -> Element:
    rows: _Rows = []
    sources = [one for one in snapshot.forecast.sources() if one.checks or one.kind != "unlinked"]
    for source in heapq.nlargest(_MOST_ROWS, sources, lambda one: one.checks):
        pages = np.flatnonzero(snapshot.table.rows["host"] == source.site)[:1]
        host = "".join(urls.host(record.url) for record in snapshot.records(pages))
        name = _named(words.HINT_SOURCES[source.kind].capitalize(), host)
        rows.append(
            [name, f"{source.checks:,}", meter(source.reliability, f"{source.reliability:.0%}")]
        )
    return _listing(
        "Hints",
        "Sitemaps, feeds and list pages tell of changes. Revisits check their word.",
        ["Source", "Checks", "Reliability"],
        rows,
        "None has been found. Name sitemaps and feeds in FRESHNESS_SITEMAPS.",
        wide=False,
    )


def _listing(
    title: str,
    lead: str,
    headings: list[str],
    rows: _Rows,
    otherwise: str,
    *,
    wide: bool = True,
) -> Element:
    return section(title, lead, table(headings, rows) if rows else empty(otherwise), wide=wide)


def _named(name: Content, detail: str) -> Element:
    return tag("div", name, note(detail) if detail else None)


def _highest(values: NDArray[np.floating], among: Mask) -> Indices:
    pages = np.flatnonzero(among)
    return pages[np.argsort(-values[pages], kind="stable")[:_MOST_ROWS]]
