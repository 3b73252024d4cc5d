"""What is stored about a page: a fixed-width summary for planning, and a record for fetching."""

import struct
from collections.abc import Iterable
from typing import Final, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import HISTORY

Status = Literal["new", "changed", "unchanged", "unavailable", "gone"]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

ROOT: Final = 0
"""The parent of a page that no other page yields."""

ELSEWHERE: Final = 1
"""The landing of a redirect that Scrapy refused to follow."""


class Flag:
    """Bits of `Summary.flags`. Plain integers, which numpy and the hot path both need."""

    # The page
    SEEN: Final = 1 << 0  # it has a usable version, and so a history
    FIRST: Final = 1 << 1  # that version is its first
    CHANGED: Final = 1 << 2  # its last visit found a change
    GONE: Final = 1 << 3
    # Reasons to fetch it ahead of the plan
    OUTDATED: Final = 1 << 4  # its request differs from the one that made its output
    DUE: Final = 1 << 5  # its fetch was cut short, or it is gone and linked anew
    OWED: Final = 1 << 6  # a change was fetched, but the callback or a pipeline failed
    FORCED: Final = 1 << 7
    # Its request
    START: Final = 1 << 8
    UNSTORABLE: Final = 1 << 9
    CARRIES_DATA: Final = 1 << 10
    # Its output
    HAS_ITEMS: Final = 1 << 11
    ITEMS_STORED: Final = 1 << 12
    EVER_ITEMS: Final = 1 << 13
    HAS_LINKS: Final = 1 << 14
    EVER_REQUESTS: Final = 1 << 15
    LISTS: Final = 1 << 16  # it only lists other pages
    LOGIN: Final = 1 << 17  # it looks like a step of a login
    NEEDS_CALLBACK: Final = 1 << 18  # it yields requests that are not stored, so a 304 will not do


_FIELDS: Final = {
    "address": "Q",
    "parent": "Q",
    "landing": "Q",
    "attempted": "d",
    "spec": "I",
    "options": "I",
    "code": "I",
    "request_code": "I",
    "run": "I",
    "worker": "I",
    "delivery": "I",
    "shape": "I",
    "host": "I",
    "max_interval": "f",
    "importance": "f",
    "impact": "f",
    "size": "f",
    "flags": "I",
    "depth": "H",
    "failures": "B",
}
ROW: Final = np.dtype([(name, f"<{code}") for name, code in _FIELDS.items()])
SUMMARY: Final = np.dtype([("row", ROW), ("history", HISTORY)])
_LAYOUT: Final = struct.Struct(f"<{''.join(_FIELDS.values())}{HISTORY.itemsize}s")


class Summary(msgspec.Struct, gc=False):
    """One element of `SUMMARY`."""

    address: int = 0
    parent: int = ROOT
    landing: int = 0  # the key that it redirects to
    attempted: float = 0.0  # when it was last fetched, or else found
    spec: int = 0  # digest of its callback, cb_kwargs and meta
    options: int = 0  # digest of its freshness_* meta
    code: int = 0  # digest of the spider's code that made its output
    request_code: int = 0  # and of the code that yielded its request
    run: int = 0  # the run that last fetched it
    worker: int = 0  # the worker that put its items out in that run, if one did
    delivery: int = 0
    shape: int = 0  # digest of its callback and the shape of its URL
    host: int = 0
    max_interval: float = 0.0  # zero for the setting's
    importance: float = 1.0
    impact: float = -1.0  # mean impact of its recent changes; negative while unknown
    size: float = -1.0  # mean size of its recent changes; negative while unknown
    flags: int = 0
    depth: int = 0
    failures: int = 0  # fetches in a row that failed, or that found it gone
    history: bytes = bytes(HISTORY.itemsize)

    @classmethod
    def load(cls, data: bytes | None) -> "Summary | None":
        if data is None or len(data) != _LAYOUT.size:
            return None
        return cls(*_LAYOUT.unpack(data))

    def dump(self) -> bytes:
        return _LAYOUT.pack(*msgspec.structs.astuple(self))

    def has(self, flags: int) -> bool:
        """Whether any of `flags` is set."""
        return bool(self.flags & flags)

    def set(self, flags: int, on: object = True) -> None:
        self.flags = self.flags | flags if on else self.flags & ~flags


class Record(msgspec.Struct, array_like=True, omit_defaults=True):
    """Stored as an array, so new fields go at the end, with defaults."""

    url: str = ""  # without secrets
    kind: str = ""  # names the callback
    request: bytes = b""  # empty when it cannot be stored
    unstorable: str = ""  # why not
    cluster: str | None = None
    # The last usable version
    fingerprint: bytes = b""
    template: int = 0
    etag: bytes = b""
    last_modified: bytes = b""
    downloaded: float = 0.0  # when its body was last seen
    not_modified: int = 0  # 304s since
    items: bytes = b""  # digests of the items that the spider's consumers hold
    fields: dict[str, int] = {}  # digest of each field over those items
    stored: int = 0  # digest of the stored items
    news: Status | None = None  # what to report again if its delivery is lost
    # For people
    status: Status | None = None
    reason: str = ""
    change_reason: str = ""
    change_size: float = 0.0
    regions: tuple[str, ...] = ()
    # For its weight
    terms: bytes = b""  # how often the last version has each term of the query log
    impacts: tuple[float, ...] = ()  # of its recent changes

    @classmethod
    def load(cls, data: bytes | None) -> "Record | None":
        try:
            return _RECORD.decode(data) if data else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self)


_RECORD: Final = msgspec.msgpack.Decoder(Record)


class StoredItems(msgspec.Struct, array_like=True):
    url: str
    items: list[bytes]


def pack_keys(keys: Iterable[int]) -> bytes:
    ordered = sorted(keys)
    return struct.pack(f"<{len(ordered)}Q", *ordered)


def unpack_keys(data: bytes | None) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(data) // 8}Q", data) if data else ()
