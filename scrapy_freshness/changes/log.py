"""The recent changes, for people: the last few of each item."""

import heapq
from collections.abc import Iterable, Iterator

from scrapy_freshness.changes.entries import ITEMS, PAGES, Change, Entry, Rows, name_of
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store


def recent(store: Store, since: float, limit: int) -> list[Change]:
    """The latest first."""
    changes = (change for change in _changes(store.entries(ITEMS)) if change.event.time >= since)
    return heapq.nlargest(limit, changes, key=_order)


def of_page(store: Store, key: int, limit: int) -> list[Change]:
    """Those of the items that a page yields now, the latest first."""
    stored = values.load(store, name_of(key), Rows, PAGES) or Rows(0, [])
    names = sorted({name_of(row.identity) for row in stored.rows})
    entries = zip(names, store.get(ITEMS, names), strict=True)
    return heapq.nlargest(limit, _changes(entries), key=_order)


def _changes(entries: Iterable[tuple[str, bytes | None]]) -> Iterator[Change]:
    for name, data in entries:
        yield from reversed([*Entry.load(data).changes(int(name, 16))])


def _order(change: Change) -> float:
    return change.event.time
