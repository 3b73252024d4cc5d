"""Turns what a sitemap, a feed or a list page says about URLs into the model's terms.

Workers leave these listings in the store, where whoever plans finds them.
"""

import logging
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.model import Listing, host_id
from scrapy_freshness.model.listing import Kind
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.stores.values import new_id

logger = logging.getLogger(__name__)

HINTS = "hints"


def listing(
    kind: Kind, source: str, now: float, entries: Iterable[tuple[str, float]] | None
) -> Listing:
    """Make a listing from `entries`, which pair each URL with its date or its card's digest.

    None in place of the entries says that the source is as it was.
    """
    pairs, site = list(entries or ()), host_id(urls.host(source))
    addresses = np.array([urls.address(page) for page, _ in pairs], np.uint64)
    values = np.array([value for _, value in pairs], float)
    return Listing(kind, urls.address(source), site, now, addresses, values, entries is None)


def add_hints(store: Store, listings: Sequence[Listing]) -> None:
    if listings:
        store.put(HINTS, {f"{new_id()}:{new_id()}": each.dump() for each in listings})


class HintInbox:
    """The stored listings, each given out once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: set[str] = set()

    def take(self) -> list[Listing]:
        listings = []
        for name, data in self._store.entries(HINTS):
            if name not in self._read:
                self._read.add(name)
                try:
                    listings.append(Listing.load(data))
                except (msgspec.DecodeError, ValueError):
                    logger.warning("A stored hint is corrupt and is ignored.")
        return listings

    def clear(self) -> None:
        """Delete the listings that were given out. Call once the model has been saved."""
        if self._read:
            self._store.put(HINTS, dict.fromkeys(self._read))
            self._read = set()
