"""Which pages have held a token, asked at any time after they came.

A token looks like any other random string until a request sends it. So a digest of every such
string goes into a temporary SQLite database, which moves to disk when it outgrows its cache.
"""

import re
import sqlite3
import string
import weakref
from collections import deque
from collections.abc import Collection, Iterable
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from xxhash import xxh3_64_intdigest

from scrapy_freshness.serialization import stand_ins

_RECENT = 32  # texts that are kept whole, for tokens that do not look random
_MOST_ROWS = 20_000_000  # about 500 MB of disk, after which a crawl that stays open starts afresh
_SHORTEST, _SHORTEST_WITHOUT_DIGITS = 8, 16
_TAIL = 12  # of a string, whose start may be glued to an escape such as %22
_SHORT_START = re.compile(rb"^[^\W_]{1,%d}(?=[\W_])" % (_TAIL - 1))  # where that would show
_IS_ALPHANUMERIC = bytes(chr(byte) in string.ascii_letters + string.digits for byte in range(256))
_INLINE_FILE = re.compile(rb";base64,[\w+/]+")
_FACTORS = np.array([xxh3_64_intdigest(bytes(at)) | 1 for at in range(_TAIL)], np.uint64)
_SIGN = 1 << 63  # SQLite's integers have one


class Origin(IntEnum):
    """Where a page has held a token."""

    REPLAY = 0
    DOWNLOAD = 1
    COOKIE = 2  # in a download's Set-Cookie
    NAMED = 3  # in a download, where it showed by its name or shape and so was never stored


class Holders:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE held"
            " (digest, page, origin, PRIMARY KEY (digest, page, origin)) WITHOUT ROWID"
        )
        self._rows = 0
        self._recent: deque[tuple[int, Origin, bytes, Collection[str]]] = deque(maxlen=_RECENT)

    def add(self, key: int, origin: Origin, text: bytes, known: Collection[str] = ()) -> None:
        """Note what a page holds, less the values that were `known` before it came."""
        forms = " ".join(form for value in known for form in stand_ins.spellings(value))
        self._insert(_digests(text) - _digests(forms.encode()), key, origin)
        self.add_briefly(key, origin, text, known)

    def add_briefly(
        self, key: int, origin: Origin, text: bytes, known: Collection[str] = ()
    ) -> None:
        """Like `add` at no cost, but only the next few pages can find it."""
        self._recent.append((key, origin, text, known))

    def of(self, token: str) -> set[tuple[int, Origin]]:
        """The pages that have held a token, by their keys."""
        own = xxh3_64_intdigest(token.encode(errors="replace")) - _SIGN
        for key, origin in self.recent(token):
            self._insert([own], key, origin)  # so that the answer stays the same
        found = self._select(own)
        for form in set(stand_ins.spellings(token)):
            rest = _SHORT_START.sub(b"", whole := form.encode())
            if parts := list(map(self._select, _digests(rest) or _digests(whole))):
                found |= set.intersection(*parts)
        return found

    def recent(self, token: str) -> set[tuple[int, Origin]]:
        """Those among the last few pages that have held a token."""
        return {
            (key, origin)
            for key, origin, text, known in self._recent
            if token not in known and stand_ins.holds_value(text, token)
        }

    def _insert(self, digests: Collection[int], key: int, origin: Origin) -> None:
        if self._rows > _MOST_ROWS:
            self._database.execute("DELETE FROM held")
            self._rows = 0
        rows = [(digest, key - _SIGN, int(origin)) for digest in sorted(digests)]
        added = self._database.executemany("INSERT OR IGNORE INTO held VALUES (?, ?, ?)", rows)
        self._rows += added.rowcount

    def _select(self, digest: int) -> set[tuple[int, Origin]]:
        query = "SELECT page, origin FROM held WHERE digest = ?"
        rows: Iterable[tuple[int, int]] = self._database.execute(query, [digest])
        return {(page + _SIGN, Origin(origin)) for page, origin in rows}


def _digests(text: bytes) -> set[int]:
    """A digest of each run of letters and digits that may be a token, or a part of one."""
    if len(text) < _SHORTEST:
        return set()
    text = b"%b%b " % (b" " * _TAIL, _INLINE_FILE.sub(b"", text))
    inside = np.frombuffer(text.translate(_IS_ALPHANUMERIC), np.bool_)
    edges = np.flatnonzero(inside[1:] != inside[:-1]) + 1
    ends, lengths = edges[1::2], edges[1::2] - edges[::2]
    ends, lengths = ends[is_long := lengths >= _SHORTEST], lengths[is_long]
    tails = sliding_window_view(np.frombuffer(text, np.uint8), _TAIL)[ends - _TAIL]
    tails *= np.arange(_TAIL, 0, -1) <= lengths[:, None]
    has_digit = ((tails >= ord("0")) & (tails <= ord("9"))).any(axis=1)
    tails = tails[has_digit | (lengths >= _SHORTEST_WITHOUT_DIGITS)]
    return set((tails.astype(np.uint64) @ _FACTORS).view(np.int64).tolist())
