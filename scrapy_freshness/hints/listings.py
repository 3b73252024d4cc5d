"""Turns what a sitemap, a feed or a list page says about URLs into the model's terms."""

from collections.abc import Iterable

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.model import Listing, host_id
from scrapy_freshness.model.listing import Kind


def listing(kind: Kind, source: str, now: float, entries: Iterable[tuple[str, float]]) -> Listing:
    """`entries` pair each listed URL with its date, or with its card's digest."""
    pairs = list(entries)
    addresses = np.array([urls.address(page) for page, _ in pairs], np.uint64)
    values = np.array([value for _, value in pairs], float)
    return Listing(kind, urls.address(source), host_id(urls.host(source)), now, addresses, values)
