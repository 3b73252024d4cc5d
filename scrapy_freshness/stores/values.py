"""Typed values in the store's tables."""

import io
import logging
import secrets
from collections.abc import Iterator
from typing import IO, Any, TypeVar

import msgspec

from scrapy_freshness.stores.encoding import BATCH_BYTES
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)
T = TypeVar("T")

STATE = "state"
"""The table of values of which a namespace has only one."""

PARTS = "parts"
"""The table of the parts of large values."""

encode = msgspec.msgpack.encode


class _Replacing(msgspec.Struct):
    """The entry of a large value while it is being replaced. At rest it is the list of parts."""

    parts: list[str]
    spare: list[str]  # of the next value or of the last: what to delete after a crash


_LARGE_ENTRY: Any = _Replacing | list[str]


def decode(data: bytes | None, kind: type[T]) -> T | None:
    """Decode a stored value. A missing or corrupt one gives None: it can be learned again."""
    if data is None:
        return None
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("A stored %s is corrupt and is ignored.", getattr(kind, "__name__", "value"))
        return None


def load(store: Store, name: str, kind: type[T], table: str = STATE) -> T | None:
    return decode(store.get(table, [name])[0], kind)


def load_all(store: Store, table: str, kind: type[T]) -> Iterator[tuple[str, T]]:
    for name, data in store.entries(table):
        if (value := decode(data, kind)) is not None:
            yield name, value


def save(store: Store, name: str, value: object, table: str = STATE) -> None:
    store.put(table, {name: encode(value)})


def large_version(store: Store, name: str, table: str = STATE) -> list[str]:
    """List the parts of a large value, which differ for each save. Empty if there is no value."""
    return _large_entry(store.get(table, [name])[0]).parts


def load_large(store: Store, name: str, table: str = STATE) -> bytes | None:
    tried: list[str] = []
    # Parts go missing when the value is replaced meanwhile.
    while (names := large_version(store, name, table)) and names != tried:
        if all(parts := store.get(PARTS, tried := names)):
            return b"".join(filter(None, parts))
    return None


def save_large(
    store: Store, name: str, data: bytes | IO[bytes] | None, table: str = STATE
) -> list[str]:
    """Save a value in parts, because a client copies it several times and Redis caps its size.

    A crash leaves the old value whole, and of two saves at once the later one counts. None removes
    the value. Returns its `large_version`.
    """
    file = io.BytesIO(data or b"") if isinstance(data, bytes | None) else data
    version, starts = new_id(), range(0, file.seek(0, io.SEEK_END), BATCH_BYTES)
    names = [f"{version}.{number}:{name}" for number in range(len(starts))]

    def advance(old: bytes | None, new: object) -> bytes | None:
        # Only the next look tells, because a swap may go through and its reply be lost.
        store.swap(table, name, old, entry := encode(new))
        return entry if store.get(table, [name]) == [entry] else None

    announced = None
    while not announced:
        old = _large_entry(stored := store.get(table, [name])[0])
        store.put(PARTS, dict.fromkeys(old.spare))
        announced = advance(stored, _Replacing(old.parts, names))
    file.seek(0)
    for part in names:
        store.put(PARTS, {part: file.read(BATCH_BYTES)})
    if switched := advance(announced, _Replacing(names, old.parts)):
        store.put(PARTS, dict.fromkeys(old.parts))
        advance(switched, names)
    elif large_version(store, name, table) != names:
        store.put(PARTS, dict.fromkeys(names))
    return names


def _large_entry(data: bytes | None) -> _Replacing:
    """Read the entry of a large value, in either of its two forms."""
    entry = decode(data, _LARGE_ENTRY) or []
    return entry if isinstance(entry, _Replacing) else _Replacing(entry, [])


def new_id() -> int:
    """Draw an id for a worker, run or delivery, without `random`, which a spider may seed."""
    return 1 + secrets.randbelow(2**31 - 1)
