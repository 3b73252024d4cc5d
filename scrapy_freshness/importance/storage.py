"""What importance reads from the store: pages' records, and values that workers share."""

import io
import logging
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec
import numpy as np

from scrapy_freshness.pages.page import Keys, Record, read_records
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TABLE = "importance"
_BATCH = 1000


def record_batches(store: Store, keys: Keys) -> Iterator[dict[int, Record]]:
    """Yield the pages' records by key, in batches. A missing or corrupt one is empty."""
    for batch in batched(map(int, keys), _BATCH):
        yield dict(zip(batch, read_records(store, batch), strict=True))


class Shared(Generic[T]):
    """A large value that one process stores, and of which every worker holds a copy."""

    def __init__(self, store: Store, name: str, kind: type[T]) -> None:
        self.value: T | None = None
        self.version: list[str] = []
        self._store, self._name, self._kind = store, name, kind

    def refresh(self) -> T | None:
        """Return the stored value. It is read again only if it has been replaced."""
        if (version := values.large_version(self._store, self._name, _TABLE)) != self.version:
            data = values.load_large(self._store, self._name, _TABLE)
            self.value, self.version = self._decode(data) if data else None, version
        return self.value

    def publish(self, value: T | None) -> None:
        """Store a value for all workers. None removes it."""
        data = None if value is None else msgspec.msgpack.encode(value, enc_hook=_dump_array)
        self.value, self.version = value, values.save_large(self._store, self._name, data, _TABLE)

    def _decode(self, data: bytes) -> T | None:
        try:
            return msgspec.msgpack.decode(data, type=self._kind, dec_hook=_load_array)
        except (msgspec.DecodeError, ValueError, EOFError):
            logger.warning("The stored %s cannot be read and no longer count.", self._name)
            return None


def _dump_array(array: np.ndarray) -> memoryview:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getbuffer()


def _load_array(kind: type, data: bytes) -> object:
    return np.load(io.BytesIO(data), allow_pickle=False)
