"""Rides out a store's outages: each call is repeated, with back-off, for a stated time."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from scrapy_freshness.errors import StoreError, StoreUnavailableError
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_STREAMS = frozenset({"scan", "entries"})
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Patience:
    def __init__(self, store: Store, seconds: float) -> None:
        self.seconds = seconds
        self._store = store
        self._down_since: float | None = None
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        """The store, raising StoreError only once it has been away for `seconds`."""
        return cast("Store", self)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)
        if not callable(member):
            return member
        return partial(self._stream if name in _STREAMS else self._call, member)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        since = None
        while True:
            try:
                result = method(*arguments)
            except StoreUnavailableError as error:
                since = self._pause(error, since)
            else:
                self._recovered(since)
                return result

    def _stream(self, method: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
        """Starts over after a fault. Readers of a scan already expect repeats."""
        since = None
        while True:
            try:
                yield from method(*arguments)
            except StoreUnavailableError as error:
                since = self._pause(error, since)
            else:
                self._recovered(since)
                return

    def _pause(self, error: StoreUnavailableError, since: float | None) -> float:
        with self._lock:
            if self._down_since is None:
                self._down_since = time.monotonic()
                logger.warning("%s Trying again for up to %.0f seconds.", error, self.seconds)
            since = since or self._down_since
        waited = time.monotonic() - since
        if waited >= self.seconds:
            raise StoreError(f"{error} Gave up after {waited:.0f} seconds.") from None
        time.sleep(min(_FIRST_PAUSE + waited / 2, _LONGEST_PAUSE))
        return since

    def _recovered(self, since: float | None) -> None:
        # Only a call that had failed can tell: a full store still answers reads.
        if since is not None and self._down_since is not None:
            self._down_since = None
            logger.info("The store is back.")
