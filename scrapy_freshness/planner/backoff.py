"""How long a page rests after a failed download, or after it was found gone."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.model.arrays import find
from scrapy_freshness.pages.page import Flag, Mask, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.units import DAY, WEEK

RETIRED = 3
"""So many downloads in a row confirm that a page is gone."""

_LONG_GONE = 7  # without a budget, which leaves no reason to be sparing
_FIRST_PAUSE = 60  # times the least interval: an hour by default
_GROWTH = 6.0
_GROWTH_WHEN_GONE = 36.0
_FAILING_HOST = 5  # pages


def is_retired(page: Summary) -> bool:
    """Whether enough downloads have confirmed that the page is gone."""
    return page.has(Flag.GONE) and page.failures >= RETIRED


def pause(failures: NDArray[np.uint8], gone: Mask, config: Config) -> NDArray[np.float64]:
    """Seconds from the last attempt to the next, for pages that have failed at least once."""
    count = np.minimum(failures, 20).astype(float)
    least = max(config.min_interval, min(1.0, config.max_interval))
    if config.has_budget or config.continuous:
        retry = np.where(count > 1, _FIRST_PAUSE * least * _GROWTH ** (count - 2), 0.0)
        confirm = _FIRST_PAUSE * least * _GROWTH_WHEN_GONE ** (count - 1)
        confirm = np.where(count >= RETIRED, WEEK * (count - RETIRED + 1), confirm)
        seconds = np.where(gone, confirm, np.maximum(retry, least * config.continuous))
    else:
        seconds = np.where(gone & (count >= _LONG_GONE), DAY * 2 ** (count - _LONG_GONE + 1), 0)
    return np.minimum(seconds, config.max_interval)


def rests_until(table: PageTable, config: Config, now: float) -> NDArray[np.float64]:
    """When each failing or gone page may be tried again; minus infinity for the others."""
    attempted, gone = table.rows["attempted"], table.has(Flag.GONE)
    until = np.full(len(table), -np.inf)
    pages = np.flatnonzero((table.rows["failures"] > 0) & (attempted <= now) & ~recovered(table))
    seconds = pause(table.rows["failures"][pages], gone[pages], config)
    until[pages] = np.where(seconds > 0, attempted[pages] + seconds, -np.inf)
    # Where many pages of a host fail, each run probes it with the one that has waited longest.
    pages = pages[np.argsort(attempted[pages], kind="stable")]
    pages = pages[~gone[pages]]
    _, first, counts = np.unique(table.rows["host"][pages], return_index=True, return_counts=True)
    probes = pages[first[counts >= _FAILING_HOST]]
    until[probes] = np.minimum(until[probes], attempted[probes] + config.entry_interval)
    return until


def recovered(table: PageTable) -> Mask:
    """The failing pages on whose host another has since ended a series of failures."""
    rows, good = table.rows, np.flatnonzero(table.has(Flag.RECOVERED))
    good = good[np.argsort(-rows["attempted"][good], kind="stable")]
    hosts, latest = np.unique(rows["host"][good], return_index=True)
    failing = np.flatnonzero((rows["failures"] > 0) & ~table.has(Flag.GONE))
    places, found = find(hosts, rows["host"][failing])
    failing, since = failing[found], rows["attempted"][good[latest[places[found]]]]
    return table.mask(table.keys[failing[rows["attempted"][failing] < since]])
