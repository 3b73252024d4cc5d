"""A page's stored responses, compressed against a sibling page, which shares their template."""

import struct
import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_DICTIONARIES = "dictionaries"
_DICTIONARY_IDS = "dictionary ids"  # for each host and callback, the latest last
_HEADER = struct.Struct("<II")  # the checksum of the rest, and the dictionary's id
_LEVEL = 2  # on real pages, a third less CPU than the default of 3 for 5% more bytes
_DICTIONARY_BYTES = 512, 512 << 10
_CACHED = 32
_MOST_TEMPLATES = 10_000
_POOR = 0.8  # of the size without a dictionary
_POOR_IN_A_ROW = 50  # after which the site is taken to have a new template


Asker = dict[str, int]
"""A digest of each part of who has asked: the account, each header and so on."""


class Exchange(msgspec.Struct, array_like=True, omit_defaults=True):
    """One response as the downloader gave it: a page's, a redirect's or a follow-up's."""

    request: int  # digest of the request that it answered
    status: int
    headers: dict[bytes, list[bytes]]
    body: bytes
    cls: str
    attributes: dict[str, Any]  # the other arguments of its class
    added_meta: list[str]  # the keys that its download added to the request's meta
    early: bool = False  # a middleware gave it, before the request reached the downloader
    asker: Asker | None = None

    @property
    def is_placeholder(self) -> bool:
        """A middleware gave a blank one, because it gets the page's data in another way."""
        return self.early and self.status == 200 and not (self.body or self.headers)


_decode = msgspec.msgpack.Decoder(list[Exchange]).decode


@dataclass
class _Dictionary:
    id: int
    content: zstd.ZstdDict
    ratio: float  # to which its own page compresses alone
    poor: int = 0


class ResponseArchive:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._dictionary = lru_cache(_CACHED)(self._read)
        self._ids: dict[str, list[int]] = {}
        self._written: Counter[str] = Counter()
        self._renewed: set[str] = set()

    def pack(self, exchanges: list[Exchange], template: str) -> tuple[bytes, int]:
        """The bytes to store, and the id of the dictionary that they need."""
        if not exchanges:
            return b"", 0
        data = msgspec.msgpack.encode(exchanges)
        dictionary = self._dictionary_for(template, data)
        content = dictionary.content.as_digested_dict if dictionary else None
        packed = zstd.compress(data, _LEVEL, zstd_dict=content)
        if dictionary:
            is_poor = len(packed) > _POOR * dictionary.ratio * len(data)
            dictionary.poor = dictionary.poor + 1 if is_poor else 0
        number = dictionary.id if dictionary else 0
        return _HEADER.pack(zlib.crc32(packed, number), number) + packed, number

    def unpack(self, stored: bytes) -> list[Exchange] | None:
        """None if it, or its dictionary, is damaged."""
        try:
            checksum, number = _HEADER.unpack_from(stored)
            packed = memoryview(stored)[_HEADER.size :]
            dictionary = self._dictionary(number) if number else None
            if zlib.crc32(packed, number) != checksum or (number and not dictionary):
                return None
            return _decode(zstd.decompress(packed, dictionary.content if dictionary else None))
        except (struct.error, zstd.ZstdError, msgspec.DecodeError):
            return None

    def drop_unused(self, table: PageTable) -> None:
        """Delete the dictionaries that no page uses. No other worker may be storing responses."""
        table.refresh()
        wanted = set(np.unique(table.details["dictionary"][:]).tolist())
        for template, ids in list(values.load_all(self._store, _DICTIONARY_IDS, list[int])):
            if unused := set(ids) - wanted:
                kept = [number for number in ids if number in wanted]
                self._store.put(_DICTIONARY_IDS, {template: values.encode(kept) if kept else None})
                self._store.put(_DICTIONARIES, dict.fromkeys(map(str, unused)))
                self._ids.pop(template, None)

    def _dictionary_for(self, template: str, data: bytes) -> _Dictionary | None:
        if template not in self._ids:
            if len(self._ids) >= _MOST_TEMPLATES:
                self._ids, self._written = {}, Counter()
            ids = values.load(self._store, template, list[int], _DICTIONARY_IDS)
            self._ids[template] = ids or []
        ids = self._ids[template]
        current = self._dictionary(ids[-1]) if ids else None
        if current and (current.poor < _POOR_IN_A_ROW or template in self._renewed):
            return current
        # A template's only page, as a start page is, would just be stored twice.
        self._written[template] += 1
        if self._written[template] < 3 or len(data) < _DICTIONARY_BYTES[0]:
            return current
        if current:
            self._renewed.add(template)
        content = data[: _DICTIONARY_BYTES[1]]
        number = zlib.crc32(content, zlib.crc32(template.encode(errors="replace"))) or 1
        packed = zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})
        self._store.put(_DICTIONARIES, {str(number): packed})
        ids.append(number)
        values.save(self._store, template, ids, _DICTIONARY_IDS)
        self._dictionary.cache_clear()  # it may have been found missing before
        return self._dictionary(number)

    def _read(self, number: int) -> _Dictionary | None:
        (packed,) = self._store.get(_DICTIONARIES, [str(number)])
        try:
            content = zstd.decompress(packed or b"?")
            dictionary = zstd.ZstdDict(content, is_raw=True)
        except (zstd.ZstdError, ValueError):
            return None
        return _Dictionary(number, dictionary, len(packed or b"") / len(content))
