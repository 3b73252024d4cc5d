"""Compression dictionaries. Each is a copy of one page, for the pages that share its template.

A dictionary is *in service* while the store names the page that it was made from, its source. One
without a source can be read, but nothing new is compressed against it. That is how a dictionary is
withdrawn, and how those of releases that named no sources are phased out.
"""

import sys
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_CONTENTS = "dictionaries"
_SOURCES = "dictionary sources"
_IDS = "dictionary ids"  # for each template, the latest last
_LEAST_BYTES, _MOST_BYTES = 512, 512 << 10
_CACHED_BYTES = 48 << 20
_TABLE_BYTES = 64 << 10  # that zstd keeps for a dictionary, beside two copies of its content
_MOST_TEMPLATES = 10_000
_POOR = 0.8  # of the size without a dictionary
_POOR_IN_A_ROW = 50  # after which the site is taken to have a new template


@dataclass
class Dictionary:
    id: int
    content: zstd.ZstdDict
    ratio: float  # to which its own page compresses alone
    in_service: bool  # when it was read
    poor: int = 0

    @property
    def size(self) -> int:
        """About the memory that it takes."""
        return 2 * len(self.content) + _TABLE_BYTES

    def note_ratio(self, ratio: float) -> None:
        """Note the share of its size to which a page was compressed."""
        self.poor = self.poor + 1 if ratio > _POOR * self.ratio else 0


class Dictionaries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: dict[int, Dictionary] = {}  # the least recently used first
        self._cached_bytes = 0
        self._latest: dict[str, int] = {}
        self._written: Counter[str] = Counter()
        self._renewed: set[str] = set()

    def get(self, number: int) -> Dictionary | None:
        """The dictionary with an id. None for the id 0, and if it is missing or damaged."""
        if number not in self._cache:
            self.load([number])
        if dictionary := self._cache.pop(number, None):
            self._cache[number] = dictionary
        return dictionary

    def load(self, numbers: Iterable[int]) -> None:
        """Read into the cache, all at once, those of the dictionaries that it lacks."""
        if not (missing := [*{*numbers}.difference(self._cache, [0])]):
            return
        while self._cached_bytes > _CACHED_BYTES:
            self._cached_bytes -= self._cache.pop(next(iter(self._cache))).size
        contents, sources = (
            self._store.get(each, _names(missing)) for each in (_CONTENTS, _SOURCES)
        )
        for number, packed, source in zip(missing, contents, sources, strict=True):
            with suppress(zstd.ZstdError, ValueError):
                content = zstd.ZstdDict(zstd.decompress(packed or b"?"), is_raw=True)
                ratio = len(packed or b"") / len(content)
                self._cache[number] = Dictionary(number, content, ratio, source is not None)
                self._cached_bytes += self._cache[number].size

    def for_page(self, template: str, key: int, data: bytes) -> Dictionary | None:
        """The dictionary to compress a page's `data` against, which may be made of it."""
        if template not in self._latest:
            if len(self._latest) >= _MOST_TEMPLATES:
                self._latest, self._written = {}, Counter()
            self._latest[template] = [0, *self._ids(template)][-1]
        latest = self.get(self._latest[template])
        current = latest if latest and latest.in_service else None
        if current and (current.poor < _POOR_IN_A_ROW or template in self._renewed):
            return current
        # A template's only page, as a start page is, would just be stored twice.
        self._written[template] += 1
        if self._written[template] < 3 or len(data) < _LEAST_BYTES:
            return current
        if current:
            self._renewed.add(template)
        number = self._latest[template] = values.new_id()
        content = data[:_MOST_BYTES]
        packed = zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})
        values.save(self._store, str(number), key, _SOURCES)
        self._store.put(_CONTENTS, {str(number): packed})
        values.save(self._store, template, [*self._ids(template), number], _IDS)
        return self.get(number)

    def stored(self) -> set[int]:
        """The ids of all dictionaries. This reads them."""
        return {int(name) for name, _ in self._store.entries(_CONTENTS)}

    def listed(self) -> set[int]:
        """The ids of the templates' dictionaries. A crash or a race may leave one of them out."""
        return {each for _, ids in values.load_all(self._store, _IDS, list[int]) for each in ids}

    def sources(self) -> dict[int, int]:
        """The key of each dictionary's page, by the ids of those in service."""
        return {int(name): key for name, key in values.load_all(self._store, _SOURCES, int)}

    def withdrawn(self, numbers: Collection[int]) -> set[int]:
        """Those of the dictionaries that are out of service now, whatever was cached."""
        sources = zip(numbers, self._store.get(_SOURCES, _names(numbers)), strict=True)
        if found := {number for number, source in sources if source is None}:
            self._clear_cache()
        return found

    def withdraw(self, numbers: Collection[int]) -> None:
        self._store.put(_SOURCES, dict.fromkeys(_names(numbers)))
        self._clear_cache()

    def delete(self, numbers: set[int]) -> None:
        """Delete withdrawn dictionaries, which no page may need any more."""
        self._store.put(_CONTENTS, dict.fromkeys(_names(numbers)))
        for template, ids in list(values.load_all(self._store, _IDS, list[int])):
            if (kept := [number for number in ids if number not in numbers]) != ids:
                self._store.put(_IDS, {template: values.encode(kept) if kept else None})
        self._clear_cache()

    def _clear_cache(self) -> None:
        self._cache, self._cached_bytes, self._latest = {}, 0, {}

    def _ids(self, template: str) -> list[int]:
        return values.load(self._store, template, list[int], _IDS) or []


def _names(numbers: Iterable[int]) -> list[str]:
    return list(map(str, numbers))
