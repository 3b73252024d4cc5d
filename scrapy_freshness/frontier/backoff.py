"""How long a page rests after a failed fetch, or after it was found gone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.units import WEEK

RETIRED = 3
"""A page is retired when this many fetches in a row have found it gone."""

_FIRST_PAUSE = 60  # times the least interval: an hour by default
_GROWTH = 6.0
_GROWTH_WHEN_GONE = 36.0


def pause(failures: ArrayLike, gone: ArrayLike, config: Config) -> NDArray[np.float64]:
    """Seconds from the last attempt to the next. One failure is retried by the next run."""
    count = np.minimum(failures, 20).astype(float)
    least = max(config.min_interval, min(1.0, config.max_interval))
    retry = np.where(count > 1, _FIRST_PAUSE * least * _GROWTH ** (count - 2), 0.0)
    retry = np.maximum(retry, least * config.continuous)
    confirm = _FIRST_PAUSE * least * _GROWTH_WHEN_GONE ** (count - 1)
    seconds = np.minimum(np.where(gone, confirm, retry), config.max_interval)
    return np.where(np.logical_and(gone, count >= RETIRED), np.inf, seconds * (count > 0))


def rests(page: Summary, now: float, config: Config) -> bool:
    if not page.failures:
        return False
    return bool(now < page.attempted + pause(page.failures, page.has(Flag.GONE), config))


def retirement_over(page: Summary, now: float, config: Config) -> bool:
    """A retired page that the site still links to gets a look now and then."""
    rest = min(WEEK * (page.failures - RETIRED + 1), config.max_interval)
    return page.failures >= RETIRED and now >= page.attempted + rest
