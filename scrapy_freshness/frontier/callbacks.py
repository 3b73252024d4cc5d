"""What has been learned about the spider's callbacks from their output."""

import msgspec

from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_NAME = "callbacks"
_MEMORY = 1000  # comparisons, after which a field's counts are halved
_MOST_FIELDS = 500
_STEADY = 0.1  # the least share of comparisons in which a field that means something is equal


class _Learned(msgspec.Struct):
    fields: dict[str, dict[str, tuple[int, int]]] = {}  # callback -> field -> (equal, compared)
    lists: set[tuple[str, str]] = set()  # (callback, the callback of the pages that it lists)


class Callbacks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._learned = values.load(store, _NAME, _Learned) or _Learned()
        self._saved = values.encode(self._learned)

    def lists(self, parent: str, child: str) -> bool:
        return (parent, child) in self._learned.lists

    def note_list(self, parent: str, child: str) -> None:
        """One response has yielded several requests for `child`, so they are no follow-ups."""
        if not self.lists(parent, child):
            # Replaced, not changed: another thread may be saving it.
            self._learned.lists = self._learned.lists | {(parent, child)}

    def differ(self, kind: str, old: dict[str, int], new: dict[str, int]) -> bool:
        """Whether a page that looked unchanged gave other items, scrape times aside."""
        counts = self._learned.fields.setdefault(kind, {})
        differ = old.keys() != new.keys()
        for name in old.keys() & new.keys():
            equal, compared = counts.get(name, (0, 0))
            same = old[name] == new[name]
            differ |= not same and equal > _STEADY * compared
            if compared >= _MEMORY:
                equal, compared = equal // 2, compared // 2
            if name in counts or len(counts) < _MOST_FIELDS:
                counts[name] = equal + same, compared + 1
        return differ

    def save(self) -> None:
        if (data := values.encode(self._learned)) != self._saved:
            self._store.put(values.STATE, {_NAME: data})
            self._saved = data
