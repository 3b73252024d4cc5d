"""Typed values in the store's tables."""

import logging
import secrets
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)
T = TypeVar("T")

STATE = "state"
"""The table of values of which a namespace has only one."""

_PARTS = "parts"
_PART_BYTES = 4 << 20

encode = msgspec.msgpack.encode


def decode(data: bytes | None, kind: type[T]) -> T | None:
    """None for a missing value, and for a corrupt one: each can be learned or made again."""
    if data is None:
        return None
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("A stored %s is corrupt and is ignored.", kind.__name__)
        return None


def load(store: Store, name: str, kind: type[T], table: str = STATE) -> T | None:
    return decode(store.get(table, [name])[0], kind)


def load_all(store: Store, table: str, kind: type[T]) -> Iterator[tuple[str, T]]:
    for name, data in store.entries(table):
        if (value := decode(data, kind)) is not None:
            yield name, value


def save(store: Store, name: str, value: object, table: str = STATE) -> None:
    store.put(table, {name: encode(value)})


def load_large(store: Store, name: str) -> bytes | None:
    names = load(store, name, list[str]) or []
    parts = [store.get(_PARTS, [part])[0] for part in names]
    return b"".join(filter(None, parts)) if names and all(parts) else None


def save_large(store: Store, name: str, data: bytes) -> None:
    """In parts, because a client copies a value several times and Redis caps its size.

    The new parts are all stored before they are named, so a crash leaves the old value whole.
    """
    old = load(store, name, list[str]) or []
    # Two sets of names take turns, so that what a crash has left is overwritten next time.
    turn = "b" if old and old[0].startswith("a") else "a"
    starts = range(0, len(data), _PART_BYTES)
    names = [f"{turn}{number}:{name}" for number in range(len(starts))]
    for part, start in zip(names, starts, strict=True):
        store.put(_PARTS, {part: data[start : start + _PART_BYTES]})
    save(store, name, names)
    store.put(_PARTS, dict.fromkeys(old))


def new_id() -> int:
    """For a worker, a run or a delivery. Not from `random`, which a spider may have seeded."""
    return 1 + secrets.randbelow(2**31 - 1)
