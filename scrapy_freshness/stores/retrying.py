"""Rides out a store's outages: each call is repeated, with back-off, for a stated time."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from scrapy_freshness.errors import StoreError, StoreUnavailableError
from scrapy_freshness.stores.protocol import Membership, Store

logger = logging.getLogger(__name__)

_STREAMS = frozenset({"scan", "entries"})
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_BEAT_PAUSE = 0.1, 2.0, 0.5
_GRACE_SECONDS = 2.0


@dataclass
class _Silence:
    """A time in which the worker's heartbeats do not get through."""

    error: StoreUnavailableError
    began: float
    grace_ends: float = math.inf

    @property
    def lasts(self) -> bool:
        return self.grace_ends == math.inf


class RetryingStore:
    """Wraps a store, and repeats each call that fails with `StoreUnavailableError`.

    After an outage every lease looks expired. So until the other workers have had time for a
    heartbeat, only heartbeats go through, and nobody takes a living worker's pages or its plan.
    """

    def __init__(self, store: Store, seconds: float) -> None:
        self.seconds = seconds
        self._store = store
        self._silence: _Silence | None = None
        self._failing: set[int] = set()  # threads
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        """The store, raising StoreError only once it has been away for `seconds`."""
        return cast("Store", self)

    def shorten(self, seconds: float) -> None:
        """From now on, wait no longer than that for the store."""
        self.seconds = min(self.seconds, seconds)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)
        if not callable(member):
            return member
        return partial(self._stream if name in _STREAMS else self._call, member)

    def beat(self, worker: int, info: bytes, ttl: float) -> Membership:
        silence = self._silence
        began = silence.began if silence and silence.lasts else time.monotonic()
        while True:
            try:
                membership = self._store.beat(worker, info, ttl)
            except StoreUnavailableError as error:
                self._silence = _Silence(error, began)
                self._pause(error, began, _LONGEST_BEAT_PAUSE)
            else:
                now, silence = time.monotonic(), self._silence
                if silence and silence.lasts:
                    silence.grace_ends = now + min(now - silence.began, _GRACE_SECONDS)
                self._recovered()
                return membership

    def _call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        (result,) = self._stream(lambda: [method(*arguments, **named)], began=time.monotonic())
        return result

    def _stream(
        self, method: Callable[..., Iterable[Any]], *arguments: Any, began: float | None = None
    ) -> Iterator[Any]:
        """Yield what `method` yields, and start over after a fault: a scan may repeat itself.

        The time allowed counts from `began`, or else from the first fault.
        """
        while True:
            self._await_heartbeats()
            try:
                yield from method(*arguments)
            except StoreUnavailableError as error:
                self._pause(error, began := began or time.monotonic(), _LONGEST_PAUSE)
            else:
                self._recovered()
                return

    def _await_heartbeats(self) -> None:
        while (silence := self._silence) and time.monotonic() < silence.grace_ends:
            if silence.lasts:
                self._give_up_in_time(silence.error, silence.began)
            time.sleep(_FIRST_PAUSE)

    def _pause(self, error: StoreUnavailableError, began: float, longest: float) -> None:
        with self._lock:
            if not self._failing:
                logger.warning(
                    "Trying again for up to %.0f seconds, because %s", self.seconds, error
                )
            self._failing.add(threading.get_ident())
        self._give_up_in_time(error, began)
        time.sleep(min(_FIRST_PAUSE + (time.monotonic() - began) / 2, longest))

    def _give_up_in_time(self, error: StoreUnavailableError, began: float) -> None:
        if (waited := time.monotonic() - began) >= self.seconds:
            raise StoreError(
                f"{error}. Gave up after {waited:.0f} seconds; see FRESHNESS_STORE_TIMEOUT."
            ) from None

    def _recovered(self) -> None:
        # Only the calls that had failed can tell: a full store still answers reads.
        if (thread := threading.get_ident()) in self._failing:
            with self._lock:
                self._failing.remove(thread)
                if not self._failing:
                    logger.info("The store is back.")
