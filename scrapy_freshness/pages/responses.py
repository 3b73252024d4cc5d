"""A page's stored responses, compressed against a sibling page, which shares their template."""

import struct
import zlib
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.pages.dictionaries import Dictionaries, Dictionary
from scrapy_freshness.pages.dictionaries import zstd as zstd
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store, Write

_HEADER = struct.Struct("<II")  # the checksum of the rest, and the dictionary's id
_LEVEL = 2  # on real pages, a third less CPU than the default of 3 for 5% more bytes
_BATCH = 100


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
    may_be_masked: bool = True  # False spares each replay the search for stand-ins

    @property
    def is_placeholder(self) -> bool:
        """A middleware gave a blank one, because it gets the page's data in another way."""
        return self.early and self.status == 200 and not (self.body or self.headers)


decode_exchanges = msgspec.msgpack.Decoder(list[Exchange]).decode


def template_of(record: Record) -> str:
    """Names the pages that share a dictionary with this one."""
    return f"{urls.host(record.url)} {record.callback_name}"


class ResponseArchive:
    """Packs and unpacks responses, and keeps them readable when a dictionary is deleted.

    Whoever deletes a dictionary first withdraws it, and then repacks the pages that need it.
    Whoever stores a response then calls `confirm`. So one of the two finds each such page.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._dictionaries = store, Dictionaries(store)
        self._unconfirmed: dict[int, Dictionary] = {}

    def pack(self, exchanges: list[Exchange], template: str, key: int = 0) -> tuple[bytes, int]:
        """The bytes to store for the page `key`, and the id of the dictionary that they need."""
        if not exchanges:
            return b"", 0
        data = msgspec.msgpack.encode(exchanges)
        if dictionary := self._dictionaries.for_page(template, key, data):
            packed = zstd.compress(data, _LEVEL, zstd_dict=dictionary.content.as_digested_dict)
            dictionary.note_ratio(len(packed) / len(data))
            number = dictionary.id
            self._unconfirmed[number] = dictionary
        else:
            packed, number = zstd.compress(data, _LEVEL), 0
        return _HEADER.pack(zlib.crc32(packed, number), number) + packed, number

    def confirm(self, writes: Sequence[Write]) -> None:
        """Call after storing packed responses. Repacks those whose dictionary was withdrawn."""
        if self._unconfirmed and self._dictionaries.withdrawn(self._unconfirmed):
            self._repack([write.key for write in writes if write.response])
        self._unconfirmed.clear()

    def unpack(self, stored: bytes) -> list[Exchange] | None:
        """None if it, or its dictionary, is damaged."""
        try:
            checksum, number = _HEADER.unpack_from(stored)
            packed = memoryview(stored)[_HEADER.size :]
            dictionary = self._unconfirmed.get(number) or self._dictionaries.get(number)
            if zlib.crc32(packed, number) != checksum or (number and not dictionary):
                return None
            content = dictionary.content if dictionary else None
            return decode_exchanges(zstd.decompress(packed, content))
        except (struct.error, zstd.ZstdError, msgspec.DecodeError):
            return None

    def read(self, keys: Sequence[int]) -> list[Sequence[Exchange]]:
        """The pages' stored responses. A page has none if they are missing or damaged."""
        found = self._store.read("response", keys)
        self._dictionaries.load(map(_dictionary_of, found))
        return [(one and self.load(key, one)) or () for key, one in zip(keys, found, strict=True)]

    def load(self, key: int, stored: bytes) -> list[Exchange] | None:
        """Unpack what was read of a page, or else read it again: it may have been repacked."""
        return self.unpack(stored) or self.unpack(self._store.read("response", [key])[0] or b"")

    def drop_unused(self, table: PageTable) -> None:
        """Delete the dictionaries that no page uses."""
        listed = self._dictionaries.listed()
        table.refresh()
        if unused := listed.difference(np.unique(table.details["dictionary"][:]).tolist()):
            self._delete(unused, kept=listed - unused)

    def drop_copies(self, keys: set[int]) -> None:
        """Delete each dictionary that may be a copy of these pages, or of one that is deleted."""
        stored, sources = self._dictionaries.stored(), self._dictionaries.sources()
        summaries = self._store.read("summary", list(sources.values()))
        pages = zip(sources.items(), summaries, strict=True)
        kept = {number for (number, key), summary in pages if summary and key not in keys}
        if copies := stored.union(sources) - kept:
            self._delete(copies, kept)

    def _delete(self, numbers: set[int], kept: set[int]) -> None:
        """Delete dictionaries, and leave alone the pages that use one of those that are `kept`.

        A visit that spans a repacking commits a summary that names the former dictionary. So it is
        not enough to look at the pages that name one of `numbers`.
        """
        self._dictionaries.withdraw(numbers)
        summaries = chain.from_iterable(self._store.scan("summary"))
        pages = ((key, Summary.load(data)) for key, data in summaries)
        keys = (key for key, p in pages if p and p.dictionary and p.dictionary not in kept)
        for batch in batched(keys, _BATCH):
            self._repack(batch)
        self._dictionaries.delete(numbers)

    def _repack(self, keys: list[int]) -> None:
        """Take pages off the dictionaries that are out of service.

        They are not leased, because a crawl leaves out a page that another worker holds. So a write
        may come too late, and the pages are read again until none is left to write.
        """
        while pages := self._store.snapshot(keys):
            used = {_dictionary_of(page.response) for page in pages}
            withdrawn = self._dictionaries.withdrawn(used - {0})
            writes = [write for page in pages if (write := self._repacked(page, withdrawn))]
            self._store.restore(writes, {page.key: page.summary or b"" for page in pages})
            keys = [write.key for write in writes]
        self._unconfirmed.clear()

    def _repacked(self, stored: Write, withdrawn: set[int]) -> Write | None:
        """The write that repacks a page, or has its summary name its dictionary, if any is due."""
        if not (page := Summary.load(stored.summary)):
            return None
        response, number = None, _dictionary_of(stored.response)
        if number in withdrawn and (exchanges := self.unpack(stored.response or b"")):
            template = template_of(Record.load(stored.record) or Record())
            response, number = self.pack(exchanges, template, stored.key)
        if number == page.dictionary and not response:
            return None
        page.dictionary = number
        return Write(stored.key, page.dump(), response=response)


def _dictionary_of(response: bytes | None) -> int:
    return int.from_bytes((response or b"")[4 : _HEADER.size], "little")
