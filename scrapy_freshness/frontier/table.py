"""Every page's summary in arrays, kept up with the store."""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scrapy_freshness.frontier.memory import Spillable, trim_heap
from scrapy_freshness.frontier.page import ROW, SUMMARY, Flag, Indices, Keys, Mask, Summary
from scrapy_freshness.model import HISTORY
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_BATCH = 5000
_DELETED = 1 << 31  # a flag that only this table uses


class PageTable:
    """The `seen` pages that have a history come first, so that the model gets a plain slice.

    The plan reads `rows` and the model `histories`, so asking for one lets the other leave memory.
    """

    def __init__(self, store: Store, code: int = 0) -> None:
        self.seen = 0
        self._store = store
        self._blank = Summary(request_code=code).dump()
        self._mark: bytes | None = None
        self._size = 0
        self._keys: Keys = np.zeros(0, np.uint64)
        self._rows, self._histories = Spillable(0, ROW), Spillable(0, HISTORY)
        self._in_use: Spillable | None = None
        self._picked = np.zeros(0)
        self._order = np.zeros(0, np.int32)
        self._sorted: Keys = self._keys

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Keys:
        return self._keys[: self._size]

    @property
    def rows(self) -> NDArray[np.void]:
        return self._use(self._rows)

    @property
    def histories(self) -> NDArray[np.void]:
        return self._use(self._histories)

    def summary(self, index: int) -> bytes:
        return b"".join([self.rows[index].tobytes(), self.histories[index].tobytes()])

    def make_room(self) -> None:
        """Call before work that needs much memory, and neither rows nor histories."""
        if self._histories.in_file:
            self._spill()
            trim_heap()

    def _spill(self) -> None:
        self._rows.spill()
        self._histories.spill()

    def _use(self, part: Spillable) -> NDArray[np.void]:
        if part is not self._in_use:
            self._in_use = part
            self._spill()
        return part.array[: self._size]

    @property
    def picked(self) -> NDArray[np.float64]:
        """When the planner picked each page, or zero. Reset when the page is next written."""
        return self._picked[: self._size]

    def has(self, flags: int) -> Mask:
        return np.asarray(self.rows["flags"] & flags, bool)

    def find(self, keys: ArrayLike) -> Indices:
        """Each key's index, or -1."""
        wanted = np.asarray(keys, np.uint64)
        if not len(self._sorted):
            return np.full(wanted.shape, -1, np.intp)
        places = np.minimum(np.searchsorted(self._sorted, wanted), len(self._sorted) - 1)
        return np.where(self._sorted[places] == wanted, self._order[places], np.intp(-1))

    def mask(self, keys: ArrayLike) -> Mask:
        found, mask = self.find(keys), np.zeros(self._size, bool)
        mask[found[found >= 0]] = True
        return mask

    def spread(self, keys: Keys, values: NDArray[Any], default: float) -> NDArray[Any]:
        """Each page's value, where `keys` has it. Sorted keys are found several times faster."""
        found, spread = self.find(keys), np.full(self._size, default, values.dtype)
        spread[found[found >= 0]] = values[found >= 0]
        return spread

    def refresh(self) -> None:
        """Catch up with the store. Indices from before are void."""
        changes = self._store.changes(self._mark) if self._mark is not None else None
        if changes is None:
            self._reload()
            return
        keys, self._mark = changes
        keys = list(set(keys))
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            self._apply(batch, self._store.read("summary", batch))
        if keys:
            self._arrange()

    def _reload(self) -> None:
        self._mark = self._store.mark()
        self._size = 0
        self._picked = np.zeros(len(self._keys))
        self._reserve(self._store.count())
        for batch in self._store.scan("summary"):
            keys = np.array([key for key, _ in batch], np.uint64)
            self._append(keys, self._decode(keys, [summary for _, summary in batch]))
        order = np.argsort(self.keys, kind="stable")
        repeated = order[:-1][np.diff(self.keys[order]) == 0]
        self.rows["flags"][repeated] = _DELETED
        self._arrange()

    def _apply(self, batch: list[int], summaries: list[bytes | None]) -> None:
        keys = np.array(batch, np.uint64)
        deleted = np.array([summary is None for summary in summaries])
        rows = self._decode(keys, [summary or self._blank for summary in summaries]).copy()
        rows["row"]["flags"][deleted] = _DELETED
        found = self.find(keys)
        known = found >= 0
        self.histories[found[known]] = rows["history"][known]
        self.rows[found[known]], self._picked[found[known]] = rows["row"][known], 0
        self._append(keys[~known], rows[~known])

    def _decode(self, keys: Keys, summaries: list[bytes]) -> NDArray[np.void]:
        for index, summary in enumerate(summaries):
            if len(summary) != SUMMARY.itemsize:
                # As a page that was never fetched, it is fetched by this run, which reports it.
                logger.debug("The summary of %016x is corrupt.", keys[index])
                summaries[index] = self._blank
        return np.frombuffer(b"".join(summaries), SUMMARY)

    def _append(self, keys: Keys, rows: NDArray[np.void]) -> None:
        start, end = self._size, self._size + len(keys)
        self._reserve(end)
        self._size = end
        self.keys[start:], self.histories[start:] = keys, rows["history"]
        self.rows[start:] = rows["row"]

    def _reserve(self, size: int) -> None:
        if size <= len(self._keys):
            return
        # Spare rows cost no memory until they are written.
        capacity = 2 * size
        keys, picked = self.keys, self.picked
        self._keys, self._picked = np.zeros(capacity, np.uint64), np.zeros(capacity)
        self.keys[:], self.picked[:] = keys, picked
        self._rows = self._grown(self._rows, capacity)
        self._histories = self._grown(self._histories, capacity)

    def _grown(self, part: Spillable, capacity: int) -> Spillable:
        grown = Spillable(capacity, part.array.dtype)
        for start in range(0, self._size, _BATCH):
            batch = slice(start, min(start + _BATCH, self._size))
            grown.array[batch] = part.array[batch]
            grown.spill()
        part.spill()
        return grown

    def _arrange(self) -> None:
        kept = self._move_to_front(~self.has(_DELETED))
        self.picked[kept:], self._size = 0, kept
        self.seen = self._move_to_front(self.has(Flag.SEEN))
        self._order = np.argsort(self.keys).astype(np.int32)
        self._sorted = self.keys[self._order]

    def _move_to_front(self, chosen: Mask) -> int:
        """Swaps only the rows that are out of place, so the table is never copied whole."""
        count = int(chosen.sum())
        holes, strays = np.flatnonzero(~chosen[:count]), count + np.flatnonzero(chosen[count:])
        for start in range(0, len(holes), _BATCH):
            here, there = holes[start : start + _BATCH], strays[start : start + _BATCH]
            for column in (self._keys, self._picked, self._histories.array, self._rows.array):
                column[here], column[there] = column[there], column[here]
                self._spill()
        return count
