"""Turns what a sitemap, a feed or a list page says about URLs into the model's terms.

Workers leave these listings in the store, where whoever plans finds them.
"""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.model import Listing, host_id
from scrapy_freshness.model.listing import Kind
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.stores.values import new_id

logger = logging.getLogger(__name__)

HINTS = "hints"
_MOST_ADDED = 20_000  # names, which pile up in a run that has nothing to plan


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


def add_hints(store: Store, listings: Sequence[Listing]) -> list[str]:
    """Store listings. Returns their names, by which a store that sorts gives the oldest first."""
    named = {f"{each.seen:015.3f}:{new_id()}:{new_id()}": each.dump() for each in listings}
    if named:
        store.put(HINTS, named)
    return list(named)


class HintInbox:
    """The stored listings, each of which is taken once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: set[str] = set()
        self._added = deque[str](maxlen=_MOST_ADDED)

    def add(self, listings: Sequence[Listing]) -> None:
        """Store listings of this worker's own, which `peek` finds without a search."""
        self._added += add_hints(self._store, listings)

    def peek(self) -> list[Listing]:
        """What was added since the last `peek` or `take`. It is still there to be taken."""
        names = list(self._added)
        self._added.clear()
        return list(_loaded(self._store.get(HINTS, names) if names else ()))

    def take(self) -> Iterator[Listing]:
        self._added.clear()
        for name, data in self._store.entries(HINTS):
            if name not in self._read:
                self._read.add(name)
                yield from _loaded([data])

    def clear(self) -> None:
        """Delete the listings that were taken. Call once the model has been saved."""
        if self._read:
            self._store.put(HINTS, dict.fromkeys(self._read))
        self.reset()

    def reset(self) -> None:
        """Let every stored listing be taken again."""
        self._read = set()


def _loaded(stored: Iterable[bytes | None]) -> Iterator[Listing]:
    for data in filter(None, stored):
        try:
            yield Listing.load(data)
        except (msgspec.DecodeError, ValueError):
            logger.warning("A stored hint is corrupt and is ignored.")
