"""What the frontier and the planner of one worker share."""

import threading
from collections import Counter

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.deliveries import Deliveries
from scrapy_freshness.frontier.fleet import Fleet, SharedRun
from scrapy_freshness.frontier.pauses import Pauses
from scrapy_freshness.stores.protocol import Store


class Context:
    def __init__(self, store: Store, config: Config, version: int = 0) -> None:
        """`version` tells one edition of the spider's code from another."""
        self.store = store
        self.config = config
        self.fleet = Fleet(store, config, version)
        self.worker = self.fleet.worker
        self.now = self.fleet.now
        self.deliveries = Deliveries(store, self.worker)
        self.pauses = Pauses(store, self.now)
        self.gauges: dict[str, float] = {}
        """The planner's latest figures, for the progress line and metrics. Replaced, not edited."""
        self.entry_failure: str | None = None
        self.distrusted: frozenset[int] = frozenset()
        """The hosts, of those met so far, whose 304s are not believed."""
        self._lost_links, self._gained_links = set[int](), set[int]()
        self._counts: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._lock = threading.Lock()

    @property
    def run(self) -> SharedRun:
        return self.fleet.run

    def count(self, name: str, amount: int = 1) -> None:
        """Add to the stat `freshness/<name>`, from any thread."""
        if amount:
            with self._lock:
                self._counts[name] += amount
                self._totals[name] += amount

    def note_trust(self, host: int, holds: bool) -> None:
        with self._lock:
            if holds == (host in self.distrusted):
                self.distrusted ^= {host}

    def note_links(self, *, lost: set[int], gained: set[int]) -> None:
        """A list was downloaded."""
        if not self.config.continuous:
            self._lost_links |= lost
            self._gained_links |= gained

    def take_dropped_links(self, among: list[int]) -> list[int]:
        """Those that a list has lost in this run and none has gained, each only once."""
        dropped = self._lost_links.intersection(among) - self._gained_links
        self._lost_links -= dropped
        return list(dropped)

    def take_total(self, name: str) -> int:
        """Since the last call."""
        with self._lock:
            return self._totals.pop(name, 0)

    def take_counts(self) -> Counter[str]:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        return counts
