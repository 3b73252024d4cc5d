"""Large values that one process stores and every worker holds a copy of."""

import io
import logging
from typing import Generic, TypeVar

import msgspec
import numpy as np

from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TABLE = "importance"


class Shared(Generic[T]):
    """A value with arrays in it, which is read again only when it has been replaced."""

    def __init__(self, store: Store, name: str, kind: type[T]) -> None:
        self.value: T | None = None
        self.version: list[str] = []
        self._store, self._name, self._kind = store, name, kind

    def refresh(self) -> T | None:
        if (version := values.large_version(self._store, self._name, _TABLE)) != self.version:
            data = values.load_large(self._store, self._name, _TABLE)
            self.value, self.version = self._decode(data) if data else None, version
        return self.value

    def publish(self, value: T | None) -> None:
        """None removes it."""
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
