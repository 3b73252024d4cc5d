"""The recent changes, for people: the last few of each item."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from scrapy_freshness.changes.entries import ITEMS, Entry, ItemChange, Kind, identities_on, name_of
from scrapy_freshness.stores.protocol import Store


class Latest(NamedTuple):
    """The limit is for each kind, so that a first run's additions do not bury the rest."""

    changes: list[ItemChange]  # the latest first
    counts: Counter[Kind | None]  # with those beyond the limit


def recent(store: Store, since: float, limit: int | None) -> Latest:
    return _latest(store.entries(ITEMS), since, limit)


def of_page(store: Store, key: int, since: float, limit: int) -> Latest:
    """Those of the items that a page yields now."""
    names = sorted(map(name_of, identities_on(store, key)))
    return _latest(zip(names, store.get(ITEMS, names), strict=True), since, limit)


def _latest(entries: Iterable[tuple[str, bytes | None]], since: float, limit: int | None) -> Latest:
    heaps: dict[Kind | None, list[tuple[float, int, ItemChange]]] = defaultdict(list)
    counts = Counter[Kind | None]()
    for name, data in entries:
        for change in Entry.load(data).changes(int(name, 16)):
            if (event := change.event).time >= since:
                counts[event.kind] += 1
                is_full = counts[event.kind] > (limit or math.inf)
                push = heapq.heappushpop if is_full else heapq.heappush
                push(heaps[event.kind], (event.time, counts.total(), change))
    kept = sorted((each for heap in heaps.values() for each in heap), reverse=True)
    return Latest([change for _, _, change in kept], counts)
