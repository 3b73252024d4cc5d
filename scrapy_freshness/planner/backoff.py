"""How long a page rests after a failed download, or after it was found gone."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.pages.page import Mask
from scrapy_freshness.units import DAY, WEEK

RETIRED = 3
"""So many downloads in a row confirm that a page is gone."""

_LONG_GONE = 7  # without a budget, which leaves no reason to be sparing
_FIRST_PAUSE = 60  # times the least interval: an hour by default
_GROWTH = 6.0
_GROWTH_WHEN_GONE = 36.0


def pause(failures: NDArray[np.uint8], gone: Mask, config: Config) -> NDArray[np.float64]:
    """Seconds from the last attempt to the next, for pages that have failed at least once."""
    count = np.minimum(failures, 20).astype(float)
    if not (config.has_budget or config.continuous):
        seconds = np.where(gone & (count >= _LONG_GONE), DAY * 2 ** (count - _LONG_GONE + 1), 0)
    else:
        least = max(config.min_interval, min(1.0, config.max_interval))
        retry = np.where(count > 1, _FIRST_PAUSE * least * _GROWTH ** (count - 2), 0.0)
        confirm = _FIRST_PAUSE * least * _GROWTH_WHEN_GONE ** (count - 1)
        confirm = np.where(count >= RETIRED, WEEK * (count - RETIRED + 1), confirm)
        seconds = np.where(gone, confirm, np.maximum(retry, least * config.continuous))
    return np.minimum(seconds, config.max_interval)
