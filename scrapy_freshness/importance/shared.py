"""Large values that one process stores and every worker holds a copy of."""

import io
import logging
from typing import Generic, TypeVar

import msgspec
import numpy as np

from scrapy_freshness.stores.values import new_id
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TABLE = "importance"


class Shared(Generic[T]):
    """The entry `name` holds only the id of the current version.

    So looking for news is cheap, and a version takes effect whole or not at all.
    """

    def __init__(self, store: Store, name: str, kind: type[T]) -> None:
        self.value: T | None = None
        self.version = b""
        self._store, self._name, self._kind = store, name, kind

    def refresh(self) -> T | None:
        version = self._current()
        if not version:
            self.value, self.version = None, b""
        # The data is missing when it was replaced just now. The next refresh finds its successor.
        elif version != self.version and (data := self._store.get(_TABLE, [self._at(version)])[0]):
            self.value, self.version = self._decode(data), version
        return self.value

    def publish(self, value: T | None) -> None:
        """None removes it."""
        earlier, version = self._current(), b"" if value is None else b"%d" % new_id()
        if version:
            data = msgspec.msgpack.encode(value, enc_hook=_dump_array)
            self._store.put(_TABLE, {self._at(version): data})
        self._store.put(_TABLE, {self._name: version or None})
        self.value, self.version = value, version
        if earlier:
            self._store.put(_TABLE, {self._at(earlier): None})

    def _current(self) -> bytes:
        return self._store.get(_TABLE, [self._name])[0] or b""

    def _at(self, version: bytes) -> str:
        return f"{self._name}:{version.decode('latin-1')}"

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
