"""Compares items with those that their page last gave, field by field, without their values."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

Fields = dict[str, int]
"""A 32-bit digest of each field."""

SCRAPE_TIME = 0
"""The digest of a field whose value is the time of the scrape."""

_MOST_CANDIDATES = 64


class FieldChange(NamedTuple):
    """One way in which an item differs from its earlier self."""

    field: str
    is_lost: bool = False  # the field had a value, and is empty or missing


FEWER_ITEMS = FieldChange("", True)


def sketch(fields: Fields) -> bytes:
    """What is stored of one item for a later comparison: four bytes for each field."""
    return struct.pack(f"<{len(fields)}I", *sorted(_marks(fields).values()))


class Baseline:
    """The items that a page last gave. Their order does not count."""

    def __init__(self, sketches: Sequence[bytes], names: Iterable[str]) -> None:
        """`names` are the fields that any of them had."""
        self._items = [frozenset(struct.unpack_from(f"<{len(s) // 4}I", s)) for s in sketches]
        self._names = frozenset(names)
        self._holders = defaultdict[int, list[frozenset[int]]](list)
        for item in self._items:
            for mark in item:
                self._holders[mark].append(item)

    def identify(self, fields: Mapping[str, int]) -> frozenset[int] | None:
        """The earlier item that shares with this one a value which no other had, if one does."""
        marks = _marks(fields).values()
        holders = (self._holders.get(mark, ()) for mark in marks)
        return _closest([each[0] for each in holders if len(each) == 1], marks)

    def compare(self, fields: Mapping[str, int], empty: frozenset[str]) -> set[FieldChange] | None:
        """How an item differs from its earlier self. None for one that the page did not give.

        `empty` names those of its fields that hold nothing.
        """
        if 2 * len(self._names.intersection(fields)) < len(fields) or not self._items:
            return None  # an item of another kind
        marks, known = _marks(fields), self.identify(fields)
        shared = (self._holders[mark] for mark in marks.values() if mark in self._holders)
        candidates = min(shared, key=len, default=self._items)[:_MOST_CANDIDATES]
        old = known or _closest(candidates, marks.values()) or frozenset()
        differing = {name for name, mark in marks.items() if mark not in old}
        # What was the time of the download is no longer recognised as one on a replay.
        times = _marks(dict.fromkeys(differing, SCRAPE_TIME))
        differing = {name for name in differing if times[name] not in old}
        is_unlike = len(differing - empty) > max(len(fields) / 2, 1)
        if len(self._items) > 1 and is_unlike and not known:
            return None
        missing = self._names.difference(fields) if len(old) > len(fields) else ()
        lost = (empty & self._names).union(missing)
        return {FieldChange(name, name in lost) for name in differing.union(missing)}


def _closest(items: Sequence[frozenset[int]], marks: Iterable[int]) -> frozenset[int] | None:
    return max(items, key=lambda item: len(item.intersection(marks)), default=None)


def _marks(fields: Mapping[str, int]) -> dict[str, int]:
    """Each field's digest, mixed with its name."""
    return {
        name: zlib.crc32(name.encode(errors="replace"), digest) for name, digest in fields.items()
    }
