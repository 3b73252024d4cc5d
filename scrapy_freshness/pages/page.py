"""What is stored about a page: a fixed-width summary for planning, and a record for visits."""

import struct
from collections.abc import Iterable, Sequence
from typing import Final, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import HISTORY
from scrapy_freshness.model.history import HISTORY_LIMITS, TIMES
from scrapy_freshness.pages.limits import Limits
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.stores.protocol import Store

Status = Literal["new", "changed", "unchanged", "unavailable", "gone"]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

ROOT: Final = 0
"""The parent of a page that no other page yields."""

ELSEWHERE: Final = 1
"""The `redirect_key` of a redirect that Scrapy refused to follow."""


class Flag:
    """Bits of `Summary.flags`. Plain integers, which numpy and the hot path both need."""

    # The page
    SEEN: Final = 1 << 0  # it has a usable version, and so a history
    FIRST: Final = 1 << 1  # that version is its first
    CHANGED: Final = 1 << 2  # its last download found a change
    GONE: Final = 1 << 3
    INTERRUPTED: Final = 1 << 4  # its worker stopped before it could commit the page
    UNDELIVERED: Final = 1 << 5  # its callback, a pipeline or a feed failed on its last version
    ERRED: Final = 1 << 6  # its callback failed on the download too
    QUEUED: Final = 1 << 7  # `run` has left it to whichever worker is free
    REQUESTED: Final = 1 << 8  # it is to be downloaded, even if the budget is spent
    DOUBTED: Final = 1 << 17  # a record is held back until its next download
    # Its request
    START: Final = 1 << 9
    IDLE: Final = 1 << 10  # the spider asks for it, or for an ancestor, when it is idle
    FORCED: Final = 1 << 11
    HAS_REQUEST: Final = 1 << 12  # the record holds it
    NOT_GET: Final = 1 << 21
    VERSIONED: Final = 1 << 22  # it has `freshness_version`
    # Its output
    HAS_LINKS: Final = 1 << 13
    HAS_FOLLOW_UPS: Final = 1 << 14
    EVER_ITEMS: Final = 1 << 15
    EVER_REQUESTS: Final = 1 << 16
    SIBLINGS_YIELD: Final = 1 << 23  # its callback has made items of other pages
    REBUILT: Final = 1 << 24  # its stored response has other rows than its last download
    JUST_REBUILT: Final = 1 << 25  # its last visit made it so
    # Its host
    RECOVERED: Final = 1 << 19  # its last download ended a series of failures
    NOT_MODIFIED: Final = 1 << 20  # its last good download was a 304
    # What a run knows of the page at one moment. These are never stored.
    EXPIRED: Final = 1 << 26  # it has failed for so long that its response stands in no more
    RESTING: Final = 1 << 27  # it has failed, and its back-off is not over
    LOST: Final = 1 << 28  # its last output was part of a delivery that is lost
    HAS_RESPONSE: Final = 1 << 29  # a stored response has been loaded, replayable or not
    KEPT: Final = 1 << 30  # only FRESHNESS_KEEP_UNLINKED has it in the plan


_FIELDS: Final = {
    "address": "Q",
    "parent": "Q",
    "redirect_key": "Q",
    "attempted": "d",
    "position": "d",
    "pagination_id": "I",
    "series": "I",
    "cb_data_digest": "I",
    "version": "I",
    "run": "I",
    "worker": "I",
    "delivery": "I",
    "host": "I",
    "dictionary": "I",
    "max_interval": "f",
    "importance": "f",
    "impact": "f",
    "size": "f",
    "flags": "I",
    "depth": "H",
    "items": "H",
    "rows": "H",
    "failures": "B",
    "reason": "B",
    "obstacle": "B",
    "role": "B",
}
ROW: Final = np.dtype([(name, f"<{code}") for name, code in _FIELDS.items()])
SUMMARY: Final = np.dtype([("row", ROW), ("history", HISTORY)])
_LAYOUT: Final = struct.Struct(f"<{''.join(_FIELDS.values())}{HISTORY.itemsize}s")
LIMITS: Final = Limits(
    SUMMARY,
    {
        "attempted": TIMES,
        "position": (-1, 1e18),
        "max_interval": (0, float(np.finfo(np.float32).max)),
        "importance": (0, 1e12),
        "impact": (-1, 1e12),
        "size": (-1, 1),
        "flags": (0, Flag.EXPIRED - 1),
        "role": (0, max(Role)),
        **HISTORY_LIMITS,
    },
)
"""A summary that breaks these is damaged."""


class Summary(msgspec.Struct, gc=False):
    """One element of `SUMMARY`."""

    address: int = 0
    parent: int = ROOT
    redirect_key: int = 0  # the key of the page that it redirects to
    attempted: float = 0.0  # when it was last downloaded, or else found
    position: float = 0.0  # in its paginated list, or else in its series
    pagination_id: int = 0  # names the paginated list that it is a page of
    series: int = 0  # names the pages whose URLs differ from its own only in numbers
    cb_data_digest: int = 0  # of the data that its request passes on to its callback
    version: int = 0  # digest of its `freshness_version`, or else of its row, at its last download
    run: int = 0  # the run that last answered it, by a download or a replay
    worker: int = 0  # and the worker that did
    delivery: int = 0
    host: int = 0
    dictionary: int = 0  # the one that its response is compressed with
    max_interval: float = 0.0  # zero for the setting's
    importance: float = 1.0
    impact: float = -1.0  # mean impact of its recent changes; negative while unknown
    size: float = -1.0  # mean size of its recent changes; negative while unknown
    flags: int = 0
    depth: int = 0
    items: int = 0  # how many it last yielded
    rows: int = 0  # how many it has, if it is a page of a long list
    failures: int = 0  # downloads in a row that failed, or that found it gone
    reason: int = FetchReason.REPLAY  # why `run` downloaded it
    obstacle: int = FetchReason.NOT_STORED  # why it cannot be replayed; zero if it can
    role: int = Role.LEAF
    history: bytes = bytes(HISTORY.itemsize)

    @classmethod
    def load(cls, data: bytes | None) -> "Summary | None":
        """None if it is missing or damaged."""
        if data is None or not LIMITS.allow(data):
            return None
        return cls(*_LAYOUT.unpack(data))

    def dump(self) -> bytes:
        return _LAYOUT.pack(*msgspec.structs.astuple(self))

    @property
    def visited(self) -> float:
        """When the site last vouched for its stored response."""
        # A history starts with the time of its last visit. A gone page's stands still.
        (visited,) = struct.unpack_from("<d", self.history)
        return self.attempted if self.has(Flag.GONE) else float(visited)

    @property
    def leads(self) -> bool:
        """Whether other pages may be reached only through it."""
        return self.has(Flag.HAS_LINKS) or self.role >= Role.LIST

    def has(self, flags: int) -> bool:
        """Whether any of `flags` is set."""
        return bool(self.flags & flags)

    def set(self, flags: int, on: object = True) -> None:
        self.flags = self.flags | flags if on else self.flags & ~flags


class Excerpt(msgspec.Struct, array_like=True):
    """A few of the lines that a download found to differ."""

    time: float
    removed: tuple[str, ...]
    added: tuple[str, ...]


class Untrue(msgspec.Struct, array_like=True):
    """The finding that a page's replay does not give what its download does."""

    code: int  # digest of the spider's code
    since: float
    fields: list[str]


class Record(msgspec.Struct, array_like=True, omit_defaults=True):
    """Stored as an array, so new fields go at the end, with defaults."""

    url: str = ""  # without secrets
    callback_name: str = ""
    request: bytes = b""  # empty where no mode needs it, or it cannot be stored
    unstorable: str = ""  # why it cannot
    cluster: str | None = None
    # The last usable version
    fingerprint: bytes = b""
    unused: int = 0  # keeps the positions of the stored fields
    etag: bytes = b""
    last_modified: bytes = b""
    downloaded: float = 0.0  # when its body was last seen
    not_modified: int = 0  # 304s since
    items: bytes = b""  # digests of the items that the spider's consumers hold
    fields: dict[str, int] = {}  # digest of each field over those items
    version: int = 0  # of the spider's code and settings that made them
    pending_status: Status | None = None  # what to report again if its delivery is lost
    # For people
    status: Status | None = None
    reason: str = ""
    change_reason: str = ""
    change_size: float = 0.0
    regions: tuple[str, ...] = ()
    # For its weight
    terms: bytes = b""  # how often the last version has each term of the query log
    impacts: tuple[float, ...] = ()  # of its recent changes
    # For hints: the loose address and the host id of the URL that it redirects to
    landed: tuple[int, int] | None = None
    # For people, if it has no items to show its last change
    excerpt: Excerpt | None = None
    # For the check of its replays
    sketches: list[bytes] = []  # of its last items
    code: int = 0  # digest of the spider's code that made them
    untrue: Untrue | None = None
    renew_at: float = 0.0  # when the first signed URL in its items is half spent
    failing_since: float = 0.0  # the first of its failures in a row
    # For its list
    marker: str = ""  # the piece of its request that says which page it is
    rows: bytes = b""
    # For feeds whose entries give only a title: digests of the names that the page gives itself
    titles: tuple[int, ...] = ()

    @classmethod
    def load(cls, data: bytes | None) -> "Record | None":
        try:
            return _RECORD.decode(data) if data else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self)


_RECORD: Final = msgspec.msgpack.Decoder(Record)


def read_records(store: Store, keys: Sequence[int]) -> list[Record]:
    """The pages' records. A missing or damaged one is empty."""
    return [Record.load(data) or Record() for data in store.read("record", keys)]


def pack_keys(keys: Iterable[int]) -> bytes:
    ordered = sorted(keys)
    return struct.pack(f"<{len(ordered)}Q", *ordered)


def unpack_keys(data: bytes | None) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(data) // 8}Q", data) if data else ()
