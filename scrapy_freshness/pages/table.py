"""Every page's summary in arrays, kept up with the store."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scrapy_freshness.model.arrays import find, parts
from scrapy_freshness.pages.page import LIMITS, ROW, SUMMARY, Flag, Indices, Keys, Mask, Summary
from scrapy_freshness.spill import Column, SpilledArray
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store

_BATCH = 5000
_DELETED = 1 << 31  # a flag that only this table uses
_BLANK = Summary().dump()
_BUSY = [
    *("attempted", "pagination_id", "run", "host", "flags"),
    *("items", "failures", "reason", "obstacle", "role"),
]
"""The fields that are read all the time, and so stay in memory however many pages there are."""


class PageTable:
    """The `seen` pages that have a history come first, so that the model gets a plain slice."""

    def __init__(self, store: Store) -> None:
        self.seen = 0
        self.refreshes = 0
        self.sorted_keys: Keys = np.zeros(0, np.uint64)
        self.order = np.zeros(0, np.int32)  # the index of each of the sorted keys
        self._store = store
        self._mark: bytes | None = None
        self._size = 0
        self._keys: Keys = np.zeros(0, np.uint64)
        self._rows = np.zeros(0, [(name, ROW[name]) for name in _BUSY])
        self._summaries = SpilledArray(SUMMARY)
        self._marks = np.zeros(0, np.uint8)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Keys:
        return self._keys[: self._size]

    @property
    def rows(self) -> NDArray[np.void]:
        """The fields of `ROW` that are in memory."""
        return self._rows[: self._size]

    @property
    def details(self) -> Column:
        """All fields of `ROW`."""
        return Column(self._summaries, self._size, "row")

    @property
    def histories(self) -> Column:
        return Column(self._summaries, self._size, "history")

    @property
    def marks(self) -> NDArray[np.uint8]:
        """The reader's own note on each page. It is cleared when the page is next written."""
        return self._marks[: self._size]

    def summary(self, index: int) -> bytes:
        return self._summaries.read(range(index, index + 1)).tobytes()

    def has(self, flags: int) -> Mask:
        return np.asarray(self.rows["flags"] & flags, bool)

    def find(self, keys: ArrayLike) -> Indices:
        """Each key's index, or -1."""
        wanted = np.asarray(keys, np.uint64)
        if not len(self.order):
            return np.full(wanted.shape, -1, np.intp)
        places, found = find(self.sorted_keys, wanted)
        return np.where(found, self.order[places], np.intp(-1))

    def mask(self, keys: ArrayLike) -> Mask:
        wanted, mask = np.asarray(keys, np.uint64), np.zeros(self._size, bool)
        for part in parts(len(wanted)):
            found = self.find(np.sort(wanted[part]))
            mask[found[found >= 0]] = True
        return mask

    def spread(self, keys: Keys, values: NDArray[Any], default: float) -> NDArray[Any]:
        """Each page's value, where `keys` has it. Sorted keys are found several times faster."""
        found, spread = self.find(keys), np.full(self._size, default, values.dtype)
        spread[found[found >= 0]] = values[found >= 0]
        return spread

    def refresh(self) -> None:
        """Catch up with the store. Indices from before are void."""
        self.refreshes += 1
        changes = self._store.changes(self._mark) if self._mark is not None else None
        if changes is None:
            self._reload()
            return
        keys, self._mark = changes
        keys = list(set(keys))
        for batch in batched(keys, _BATCH):
            summaries = self._store.read("summary", batch)
            rows = _decode([summary or _BLANK for summary in summaries])
            rows["row"]["flags"][[summary is None for summary in summaries]] = _DELETED
            self._apply(batch, rows, are_written=True)
        if keys:
            self._arrange()

    def _reload(self) -> None:
        """Read every summary. The pages that are still there keep their places."""
        self._mark = self._store.mark()
        self.rows["flags"][:] = _DELETED
        self._reserve(self._store.count())
        for batch in self._store.scan("summary"):
            keys, summaries = zip(*batch, strict=True)
            self._apply(keys, _decode(summaries), are_written=False)
        if len(self) > len(self.order) and not np.diff(np.sort(self.keys)).all():
            order = np.argsort(self.keys, kind="stable")  # a scan may give a page twice
            self.rows["flags"][order[:-1][np.diff(self.keys[order]) == 0]] = _DELETED
        self._arrange()

    def _apply(self, batch: Sequence[int], rows: NDArray[np.void], *, are_written: bool) -> None:
        """Unless the pages `are_written` for sure, those that a run has answered count as such."""
        found = self.find(keys := np.array(batch, np.uint64))
        if (known := found >= 0).any():
            found, old = found[known], rows[known]
            self._marks[found[are_written | (self._rows["run"][found] != old["row"]["run"])]] = 0
            self._summaries.write(found, old)
            self._rows[found] = old["row"][_BUSY]
            keys, rows = keys[~known], rows[~known]
        self._append(keys, rows)

    def _append(self, keys: Keys, rows: NDArray[np.void]) -> None:
        start, end = self._size, self._size + len(keys)
        self._reserve(end)
        self._keys[start:end], self._size = keys, end
        self._summaries.write(range(start, end), rows)
        self._rows[start:end] = rows["row"][_BUSY]

    def _reserve(self, size: int) -> None:
        if size > len(self._keys):
            # Spare rows cost no memory until they are written.
            self._keys = _grown(self.keys, 2 * size)
            self._rows = _grown(self.rows, 2 * size)
            self._marks = _grown(self.marks, 2 * size)

    def _arrange(self) -> None:
        kept = self._move_to_front(~self.has(_DELETED))
        self.marks[kept:], self._size = 0, kept
        self.seen = self._move_to_front(self.has(Flag.SEEN))
        is_same = len(self.order) == kept and (self.keys[self.order] == self.sorted_keys).all()
        if not is_same:  # new arrays, since an index may share the old ones
            self.order = np.argsort(self.keys).astype(np.int32)
            self.sorted_keys = self.keys[self.order]

    def _move_to_front(self, chosen: Mask) -> int:
        """Swaps only the rows that are out of place, so the table is never copied whole."""
        count = int(chosen.sum())
        holes, strays = np.flatnonzero(~chosen[:count]), count + np.flatnonzero(chosen[count:])
        for start in range(0, len(holes), _BATCH):
            here, there = holes[start : start + _BATCH], strays[start : start + _BATCH]
            summaries = Column(self._summaries, self._size)
            for column in (self._keys, self._marks, self._rows, summaries):
                column[here], column[there] = column[there], column[here]
        return count


def _grown(column: NDArray[Any], capacity: int) -> NDArray[Any]:
    grown = np.zeros(capacity, column.dtype)
    grown[: len(column)] = column
    return grown


def _decode(summaries: Sequence[bytes]) -> NDArray[np.void]:
    """A damaged summary gives that of a new page. So the run downloads it, and reports it then."""
    size = SUMMARY.itemsize
    rows = np.frombuffer(
        bytearray().join([s if len(s) == size else _BLANK for s in summaries]), SUMMARY
    )
    rows[~LIMITS.allow_each(rows)] = np.frombuffer(_BLANK, SUMMARY)
    return rows


def read_summary(store: Store, key: int) -> Summary | None:
    """One page's summary as it is stored now. None if it is missing or damaged."""
    return Summary.load(store.read("summary", [key])[0])
