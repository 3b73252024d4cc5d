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
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from scrapy_freshness.serialization import stand_ins

# Texts that are kept whole, for tokens that do not look random
_RECENT, _RECENT_BYTES = 32, 4 << 20
_MOST_ROWS = 20_000_000  # about 400 MB of disk, after which a crawl that stays open starts afresh
_MOST_UNSORTED, _BUCKETS, _UNSORTED = 1 << 15, 512, -1
_ROW = np.dtype([("digest", np.uint64), ("page", np.uint64), ("origin", np.uint8)])
_SHORTEST = 8  # of a run of letters and digits. One without a digit must be twice as long
_TAIL = 12  # of a string, whose start may be glued to an escape such as %22
_SHORT_START = re.compile(rb"^[^\W_]{1,%d}(?=[\W_])" % (_TAIL - 1))  # where that would show
_INLINE_FILE = re.compile(rb";base64,[\w+/]+")
_BLOCK = 1 << 18  # bytes that are searched at once, which bounds the memory for a large page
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
        self._recent: deque[tuple[int, Origin, bytes, Collection[str]]] = deque()
        self._recent_bytes = 0

    def add(self, key: int, origin: Origin, text: bytes, known: Collection[str] = ()) -> None:
        """Note what a page holds, less the values that were `known` before it came."""
        digests = _digests(text)
        if forms := " ".join(form for value in known for form in stand_ins.spellings(value)):
            digests = np.setdiff1d(digests, _digests(forms.encode()), assume_unique=True)
        self._insert(digests, key, origin)
        self.add_briefly(key, origin, text, known)

    def add_briefly(
        self, key: int, origin: Origin, text: bytes, known: Collection[str] = ()
    ) -> None:
        """Like `add` at no cost, but only the next few pages can find it."""
        while len(self._recent) >= _RECENT or self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= len(self._recent.popleft()[2])
        self._recent.append((key, origin, text, known))
        self._recent_bytes += len(text)

    def of(self, token: str) -> set[tuple[int, Origin]]:
        """The pages that have held a token, by their keys."""
        own = xxh3_64_intdigest(token.encode(errors="replace"))
        forms = map(str.encode, set(stand_ins.spellings(token)))
        parts = [_digests(_SHORT_START.sub(b"", f)).tolist() or _digests(f).tolist() for f in forms]
        rows = self._read(_UNSORTED, *{digest % _BUCKETS for digest in {own}.union(*parts)})
        found: set[tuple[int, Origin]] = set()
        for digests in filter(None, [{own}, *parts]):
            found |= set.intersection(*(_holders(rows, digest) for digest in digests))
        for holder in (recent := self.recent(token)) - found:
            self._insert(np.array([own], np.uint64), *holder)  # so that the answer stays the same
        return found | recent

    def recent(self, token: str) -> set[tuple[int, Origin]]:
        """Those among the last few pages that have held a token."""
        return {
            (key, origin)
            for key, origin, text, known in self._recent
            if token not in known and stand_ins.holds_value(text, token)
        }

    def _insert(self, digests: NDArray[np.uint64], key: int, origin: Origin) -> None:
        rows = np.empty(len(digests), _ROW)
        rows["digest"], rows["page"], rows["origin"] = digests, key, origin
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


def _digests(text: bytes) -> NDArray[np.uint64]:
    """A digest of each run of letters and digits that may be a token, or a part of one."""
    if len(text) < _SHORTEST:
        return _FACTORS[:0]
    text, overlap = _INLINE_FILE.sub(b"", text), 2 * _SHORTEST
    blocks = (
        text[max(at - overlap, 0) : at + _BLOCK + 1] for at in range(0, len(text) + 1, _BLOCK)
    )
    return np.unique(np.concatenate([*map(_block_digests, blocks)]))


def _block_digests(text: bytes) -> NDArray[np.uint64]:
    """A run that a block's edge cuts gives a needless digest, and its true one in the next."""
    data = np.frombuffer(b"%b%b " % (b" " * 2 * _SHORTEST, text), np.uint8)
    is_digit = data - ord("0") < 10
    inside = is_digit | ((data | 0x20) - ord("a") < 26)
    begins_run, digit_ahead = inside, is_digit
    for step in 1, 2, 4:  # until they tell of the eight bytes from each place on
        begins_run = begins_run[:-step] & begins_run[step:]
        digit_ahead = digit_ahead[:-step] | digit_ahead[step:]
    # Each of these has an element for each place, from the 16th on, at which a run could end.
    is_end = begins_run[_SHORTEST:-1] > inside[2 * _SHORTEST :]
    has_digit = digit_ahead[_SHORTEST:-1] | digit_ahead[2 * _SHORTEST - _TAIL :][: len(is_end)]
    ends = np.flatnonzero(is_end & (has_digit | begins_run[: len(is_end)])) + 2 * _SHORTEST
    places = ends[:, None] + np.arange(-_TAIL, 0)
    tails = data[places]
    tails[:, :-_SHORTEST] *= begins_run[places[:, :-_SHORTEST]]  # what comes before a shorter run
    return np.asarray(tails @ _FACTORS)
