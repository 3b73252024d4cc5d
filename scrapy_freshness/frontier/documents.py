"""Small typed values in the store's tables."""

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


def new_id() -> int:
    """For a worker, a run or a delivery. Not from `random`, which a spider may have seeded."""
    return 1 + secrets.randbelow(2**31 - 1)
