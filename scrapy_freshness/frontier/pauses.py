"""The hosts that have asked to be left alone for a time, which all workers and runs honour."""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from scrapy_freshness.model.history import CLOCK_SLACK
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import MINUTE, WEEK

LONGEST_WAIT = 2 * MINUTE
"""For a host, from the first of its refusals in a row. Beyond that, its pages are replayed."""

_TABLE = "pauses"
_LONGEST_PAUSE = WEEK


class _Pause(NamedTuple):
    began: float
    until: float


def pause_ends(store: Store, host: str) -> float:
    """When the last pause that is stored for the host ends. Zero without one."""
    pause = values.load(store, host, _Pause, _TABLE)
    return pause.until if pause else 0.0


class Pauses:
    """`refresh` and `save` block. The rest may be called from any thread."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self._store, self._now = store, now
        self._pauses: dict[str, _Pause] = {}
        self._unsaved: set[str] = set()
        # By the machine's clock, since the add-on's need not move while a request waits.
        self._ends: dict[str, float] = {}
        self._refusing_since: dict[str, float] = {}
        self._lock = threading.Lock()

    def note_refusal(self, host: str, seconds: float) -> None:
        now = self._now()
        with self._lock:
            self._refusing_since.setdefault(host, time.monotonic())
            if self._adopt(host, _Pause(now, now + min(seconds, _LONGEST_PAUSE))):
                self._unsaved.add(host)

    def note_answer(self, host: str) -> None:
        self._refusing_since.pop(host, None)

    def left(self, host: str) -> float:
        """The seconds until the host may be revisited."""
        if (pause := self._pauses.get(host)) is None:
            return 0.0
        return max(min(pause.until - self._now(), self._ends[host] - time.monotonic()), 0.0)

    def is_worth_a_wait(self, host: str) -> bool:
        return 0 < self.left(host) <= LONGEST_WAIT

    def is_long(self, host: str) -> bool:
        if not (left := self.left(host)):
            return False
        waited = time.monotonic() - self._refusing_since.get(host, math.inf)
        return left + max(waited, 0) > LONGEST_WAIT

    def long(self) -> dict[str, float]:
        """The hosts that are not waited for, and when their pauses end."""
        with self._lock:
            return {host: each.until for host, each in self._pauses.items() if self.is_long(host)}

    def refresh(self) -> None:
        stored = dict(values.load_all(self._store, _TABLE, _Pause))
        with self._lock:
            for host, pause in stored.items():
                if pause != self._pauses.get(host):
                    self._adopt(host, pause)

    def save(self) -> None:
        """Write this worker's news, and remove the pauses that are over."""
        if not self._unsaved:
            return
        self.refresh()  # another worker may have been told of a longer one
        stored = values.load_all(self._store, _TABLE, _Pause)
        over = dict.fromkeys(host for host, pause in stored if not self._holds(pause))
        with self._lock:
            news = {host: values.encode(self._pauses[host]) for host in self._unsaved}
            self._unsaved = set()
        self._store.put(_TABLE, over | news)

    def _holds(self, pause: _Pause) -> bool:
        return pause.began - CLOCK_SLACK <= self._now() < pause.until

    def _adopt(self, host: str, pause: _Pause) -> bool:
        seconds = pause.until - self._now()
        if not self._holds(pause) or seconds <= self.left(host):
            return False
        self._ends[host], self._pauses[host] = time.monotonic() + seconds, pause
        return True
