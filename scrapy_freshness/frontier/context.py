"""What every part of one worker's frontier shares."""

import threading
from collections import Counter

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.deliveries import Deliveries
from scrapy_freshness.frontier.fleet import Fleet, Run
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.pages.page import Summary
from scrapy_freshness.stores.protocol import Store


class Context:
    def __init__(self, store: Store, config: Config, code: int, *, depth_limited: bool) -> None:
        self.store = store
        self.config = config
        self.code = code
        self.depth_limited = depth_limited
        self.fleet = Fleet(store, config, code)
        self.worker = self.fleet.worker
        self.now = self.fleet.now
        self.deliveries = Deliveries(store, self.worker)
        self.impacts = Impacts(store, config, self.count)
        self.gauges: dict[str, float] = {}
        """The planner's latest figures, for the progress line and metrics. Replaced, not edited."""
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    @property
    def run(self) -> Run:
        return self.fleet.run

    def covered(self, page: Summary) -> bool:
        """Whether the page needs no second fetch in this run."""
        if self.config.continuous or page.run != self.run.id:
            return False
        if page.delivery in self.deliveries.lost and not page.failures:
            return False
        return page.worker not in self.fleet.dead

    def count(self, name: str, amount: int = 1) -> None:
        """Add to the stat `freshness/<name>`, from any thread."""
        if amount:
            with self._lock:
                self._counts[name] += amount

    def take_counts(self) -> Counter[str]:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        return counts
