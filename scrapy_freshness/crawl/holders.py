"""Which pages have held a token, asked at any time after they came.

A token looks like any other random string until a request sends it. So a digest of every such
string goes into a temporary SQLite database, which moves to disk when it outgrows its cache. Most
are never asked for, so they are written in bulk and only sorted into buckets now and then.
"""

import re
import sqlite3
import weakref
from collections import deque
from collections.abc import Collection
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from scrapy_freshness.serialization import stand_ins

_RECENT = 32  # texts that are kept whole, for tokens that do not look random
_MOST_ROWS = 20_000_000  # about 400 MB of disk, after which a crawl that stays open starts afresh
_MOST_UNSORTED, _BUCKETS, _UNSORTED = 1 << 15, 512, -1
_ROW = np.dtype([("digest", np.uint64), ("page", np.uint64), ("origin", np.uint8)])
_SHORTEST = 8  # of a run of letters and digits. One without a digit must be twice as long
_TAIL = 12  # of a string, whose start may be glued to an escape such as %22
_SHORT_START = re.compile(rb"^[^\W_]{1,%d}(?=[\W_])" % (_TAIL - 1))  # where that would show
_INLINE_FILE = re.compile(rb";base64,[\w+/]+")
_FACTORS = np.array([xxh3_64_intdigest(bytes(at)) | 1 for at in range(_TAIL)], np.uint64)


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
            "PRAGMA journal_mode = OFF; CREATE TABLE held (bucket, rows);"
            " CREATE INDEX by_bucket ON held (bucket)"
        )
        self._rows = self._unsorted = 0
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
        own = xxh3_64_intdigest(token.encode(errors="replace"))
        forms = map(str.encode, set(stand_ins.spellings(token)))
        parts = [_digests(_SHORT_START.sub(b"", form)) or _digests(form) for form in forms]
        rows = self._read(_UNSORTED, *{digest % _BUCKETS for digest in {own}.union(*parts)})
        found: set[tuple[int, Origin]] = set()
        for digests in filter(None, [{own}, *parts]):
            found |= set.intersection(*(_holders(rows, digest) for digest in digests))
        for holder in (recent := self.recent(token)) - found:
            self._insert([own], *holder)  # so that the answer stays the same
        return found | recent

    def recent(self, token: str) -> set[tuple[int, Origin]]:
        """Those among the last few pages that have held a token."""
        return {
            (key, origin)
            for key, origin, text, known in self._recent
            if token not in known and stand_ins.holds_value(text, token)
        }

    def _insert(self, digests: Collection[int], key: int, origin: Origin) -> None:
        rows = np.empty(len(digests), _ROW)
        rows["digest"], rows["page"], rows["origin"] = list(digests), key, origin
        self._write(_UNSORTED, rows)
        self._unsorted += len(rows)
        if self._unsorted > _MOST_UNSORTED:
            self._sort()

    def _sort(self) -> None:
        """Move each unsorted row to the bucket of its digest."""
        rows = self._read(_UNSORTED)
        self._database.execute("DELETE FROM held WHERE bucket = ?", [_UNSORTED])
        if self._rows > _MOST_ROWS:
            self._database.execute("DELETE FROM held")
            self._rows = 0
        self._rows, self._unsorted = self._rows + len(rows), 0
        buckets = (rows["digest"] % _BUCKETS).astype(np.uint16)
        ends = np.bincount(buckets).cumsum()
        for bucket, part in enumerate(np.split(rows.take(buckets.argsort(kind="stable")), ends)):
            self._write(bucket, part)

    def _write(self, bucket: int, rows: NDArray[np.void]) -> None:
        if len(rows):
            self._database.execute("INSERT INTO held VALUES (?, ?)", [bucket, rows.tobytes()])

    def _read(self, *buckets: int) -> NDArray[np.void]:
        query = f"SELECT rows FROM held WHERE bucket IN ({','.join('?' * len(buckets))})"
        found = self._database.execute(query, buckets)
        return np.frombuffer(b"".join(rows for (rows,) in found), _ROW)


def _holders(rows: NDArray[np.void], digest: int) -> set[tuple[int, Origin]]:
    return {(page, Origin(origin)) for _, page, origin in rows[rows["digest"] == digest].tolist()}


def _digests(text: bytes) -> set[int]:
    """A digest of each run of letters and digits that may be a token, or a part of one."""
    if len(text) < _SHORTEST:
        return set()
    padded = b"%b%b " % (b" " * 2 * _SHORTEST, _INLINE_FILE.sub(b"", text))
    data = np.frombuffer(padded, np.uint8)
    inside = (data - ord("0") < 10) | ((data | 0x20) - ord("a") < 26)
    begins_run = inside
    for step in 1, 2, 4:  # until it tells where eight letters and digits in a row begin
        begins_run = begins_run[:-step] & begins_run[step:]
    ends = np.flatnonzero(begins_run[:-1] & ~inside[_SHORTEST:]) + _SHORTEST
    tails = sliding_window_view(data, _TAIL)[ends - _TAIL].T.copy()
    for at in range(_TAIL - _SHORTEST):  # blank what comes before a shorter run
        tails[at] *= begins_run[ends - _TAIL + at]
    has_digit = (tails - ord("0") < 10).any(axis=0)
    is_long = begins_run[ends - 2 * _SHORTEST]
    return set((_FACTORS @ tails[:, has_digit | is_long]).tolist())
