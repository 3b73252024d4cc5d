"""Which pages a feed of recent changes vouches for by leaving them out.

Most feeds list only new pages, and their silence says nothing of the old ones. A feed of changes
shows itself by being in order of date, and by naming pages again that the crawl already knew.
"""

import numpy as np

from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.sitemaps import Index
from scrapy_freshness.hints.sources import HintSource, latest_meaning
from scrapy_freshness.model.arrays import Floats, Indices
from scrapy_freshness.units import HOUR

LONG_AGO = 0.0
"""The date under which the model gets such a page: it is before any visit, so it is no hint."""

_FEWEST_EDITS = 2
_ZONE_SLACK = 14 * HOUR  # by which a wrong time zone may date a new page after its first visit


def silent_pages(
    source: HintSource,
    feed: Index,
    previous: float,
    known: KnownPages,
    pages: Indices,
    dates: Floats,
) -> Indices:
    """The pages that the feed would have named, had they changed since their last visits.

    It was last downloaded at `previous`, and now gives `dates` to `pages`. What it has shown of
    itself is noted in `source`.
    """
    if feed.damage or not _is_in_order(feed.dates):
        source.complete_since = None
        return pages[:0]
    oldest = latest_meaning(min(feed.dates))
    if source.complete_since is None or oldest > previous:
        source.complete_since = oldest
    first_seen, visited, sections = known.pasts
    edits = np.count_nonzero((dates > first_seen[pages] + _ZONE_SLACK) & (visited[pages] > 0))
    if not source.sections and edits < _FEWEST_EDITS:
        return pages[:0]
    source.sections = sorted({*source.sections, *sections[pages].tolist()})
    silent = np.isin(sections, source.sections) & (visited >= source.complete_since) & known.counted
    if source.title_style is not None:
        silent &= known.titles.findable(source.title_style)
    silent[pages] = False
    return np.flatnonzero(silent)


def _is_in_order(dates: list[float]) -> bool:
    """Whether there are dates, and all run one way. Only then is the oldest where a feed ends."""
    steps = np.diff(dates)
    return bool(dates and np.isfinite(dates).all() and ((steps <= 0).all() or (steps >= 0).all()))
