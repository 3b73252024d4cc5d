"""What is learned of the spider's callbacks: which list pages, and which fields mean something."""

import zlib
from collections.abc import Iterable

import msgspec

from scrapy_freshness.frontier.visit import Output
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.terminal import printable

Fields = dict[str, int]
"""A digest of each field, over all of a page's items."""

HANDED = "\0handed"
"""Stands among the fields for the data that a page's requests pass on."""

_NAME = "callbacks"
_MEMORY = 1000  # comparisons, after which a field's counts are halved
_MOST_FIELDS = 500
_MOST_ITEM_FIELDS = 64
_STEADY = 0.1  # the least share of comparisons in which a field that means something is equal
_SURE = 10  # comparisons before a field is named in the log

_Counts = dict[str, dict[str, tuple[int, int]]]  # callback -> field -> (equal, compared)


class _Learned(msgspec.Struct):
    fields: _Counts = {}  # between versions that the detector took for the same
    replays: _Counts = {}  # between two readings of the same bytes
    lists: set[tuple[str, str]] = set()  # (callback, the callback of the pages that it lists)
    joins: set[str] = set()  # the callbacks whose sibling requests make one item together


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
            # Replaced, not changed: the store's thread may be saving it.
            self._learned.lists = self._learned.lists | {(parent, child)}

    def joins(self, kind: str) -> bool:
        return kind in self._learned.joins

    def note_join(self, kind: str, *, joins: bool) -> None:
        if joins != self.joins(kind):
            self._learned.joins = self._learned.joins ^ {kind}

    def note_replay(self, kind: str, old: Fields, new: Fields) -> None:
        """The same code has read the same bytes again, so what differs is not from the page."""
        _count(self._learned.replays.setdefault(kind, {}), old, new)

    def note_same_bytes(self, kind: str, old: Fields, new: Fields) -> None:
        """A download has brought them. A field that only carried noise would rarely see that."""
        _count(self._learned.fields.setdefault(kind, {}), old, new)

    def differ(
        self, kind: str, old: Fields, new: Fields, varied: Iterable[str], *, suspected: bool
    ) -> bool | None:
        """Whether a download's output differs because of the page. None if the fields cannot tell.

        `suspected` says that the detector has seen a change too. One of the `varied` fields that
        differs on replays may still hide it, as a price at the day's exchange rate would.
        """
        replays = self._learned.replays.get(kind, {})
        names = [name for name in old.keys() | new.keys() if not _is_unsteady(replays, name)]
        differing = [name for name in names if old.get(name) != new.get(name)]
        if suspected:
            if differing:
                return True
            may_hide = any(_is_unsteady(replays, name) for name in varied)
            return None if may_hide or not names else False
        # Either the detector has missed a change, or the field carries the page's noise.
        quiet = self._learned.fields.setdefault(kind, {})
        missed = any(
            (name in quiet and not _is_unsteady(quiet, name)) or (name in old) != (name in new)
            for name in differing
        )
        _count(quiet, old, new)
        return missed if names else None

    def restless(self) -> list[str]:
        """The fields that differ whenever a callback runs."""
        return sorted(
            {
                printable(name)
                for counts in self._learned.replays.values()
                for name, (_, compared) in counts.items()
                if compared >= _SURE and _is_unsteady(counts, name) and name not in ("", HANDED)
            }
        )

    def save(self) -> None:
        if (data := values.encode(self._learned)) != self._saved:
            self._store.put(values.STATE, {_NAME: data})
            self._saved = data


def digest_fields(output: Output) -> Fields:
    """Whatever the order of the items."""
    digests = {HANDED: output.handed & 0xFFFFFFFF} if output.handed else {}
    for item in output.items:
        fields: Iterable[tuple[str, int]] = item.fields.items() or [("", item.digest)]
        for name, digest in fields:
            # Items whose keys are data would otherwise make the record as large as the page.
            if len(item.fields) > _MOST_ITEM_FIELDS:
                name, digest = "", digest ^ zlib.crc32(name.encode(errors="replace"))
            digests[name] = (digests.get(name, 0) + digest) & 0xFFFFFFFF
    return digests


def _count(counts: dict[str, tuple[int, int]], old: Fields, new: Fields) -> None:
    for name in old.keys() & new.keys():
        equal, compared = counts.get(name, (0, 0))
        if compared >= _MEMORY:
            equal, compared = equal // 2, compared // 2
        if name in counts or len(counts) < _MOST_FIELDS:
            counts[name] = equal + (old[name] == new[name]), compared + 1


def _is_unsteady(counts: dict[str, tuple[int, int]], name: str) -> bool:
    equal, compared = counts.get(name, (1, 0))
    return equal <= _STEADY * compared
