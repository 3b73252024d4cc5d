"""The hosts that have asked to be left alone for a time, which all workers and runs honour."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from scrapy_freshness.model import host_id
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
    return (values.load(store, host, _Pause, _TABLE) or _Pause(0.0, 0.0)).until


class Pauses:
    """`refresh` and `save` block. The rest may be called from any thread."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self._store, self._now, self._has_news = store, now, False
        # Each with its end by the machine's clock, since the add-on's may stand still.
        self._pauses: dict[str, tuple[_Pause, float]] = {}
        self._refusing_since: dict[str, float] = {}

    def note_refusal(self, host: str, seconds: float) -> None:
        self._refusing_since.setdefault(host, time.monotonic())
        self._adopt(host, _Pause(now := self._now(), now + min(seconds, _LONGEST_PAUSE)))
        self._has_news = True

    def note_answer(self, host: str) -> None:
        self._refusing_since.pop(host, None)

    def left(self, host: str) -> float:
        """The seconds until the host may be revisited."""
        if host not in self._pauses:
            return 0.0
        pause, end = self._pauses[host]
        return max(min(pause.until - self._now(), end - time.monotonic()), 0.0)

    def is_worth_a_wait(self, host: str) -> bool:
        return 0 < self.left(host) <= LONGEST_WAIT

    def is_long(self, host: str) -> bool:
        left, waited = self.left(host), time.monotonic() - self._refusing_since.get(host, math.inf)
        return left > 0 and left + max(waited, 0) > LONGEST_WAIT

    def long(self) -> dict[str, float]:
        """The hosts that are not waited for, and when their pauses end."""
        return {host: self._pauses[host][0].until for host in [*self._pauses] if self.is_long(host)}

    def long_ids(self) -> set[int]:
        return set(map(host_id, self.long()))

    def refresh(self) -> dict[str, _Pause]:
        """Take in the stored pauses, and return them."""
        stored = dict(values.load_all(self._store, _TABLE, _Pause))
        for host, pause in stored.items():
            if pause not in self._pauses.get(host, ()):
                self._adopt(host, pause)
        return stored

    def save(self) -> None:
        """Write this worker's news, and remove the pauses that are over."""
        if self._has_news:
            self._has_news = False
            over = dict.fromkeys(self.refresh())  # another worker may know of a longer one
            pauses = list(self._pauses.items())
            holding = {host: values.encode(each) for host, (each, _) in pauses if self._holds(each)}
            self._store.put(_TABLE, over | holding)

    def _holds(self, pause: _Pause) -> bool:
        return pause.began - CLOCK_SLACK <= self._now() < pause.until

    def _adopt(self, host: str, pause: _Pause) -> None:
        if self._holds(pause) and (seconds := pause.until - self._now()) > self.left(host):
            self._pauses[host] = pause, time.monotonic() + seconds
