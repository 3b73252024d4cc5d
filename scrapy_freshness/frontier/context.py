"""The store, the settings and the services that all parts of one worker share."""

import threading
from collections import Counter

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.deliveries import Deliveries
from scrapy_freshness.frontier.fleet import Fleet
from scrapy_freshness.frontier.health import Health
from scrapy_freshness.frontier.hosts import Hosts
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.frontier.pauses import Pauses
from scrapy_freshness.hints.listings import HintInbox
from scrapy_freshness.stores.protocol import Store


class Context:
    """Its attributes never change."""

    def __init__(
        self, store: Store, config: Config, code: int = 0, version: int = 0, run: int = 0
    ) -> None:
        """`code` is a digest of the spider's code, and `version` one of its code and settings.

        `run` is the id under which a verb acts, since it joins no run.
        """
        self.store, self.config, self.code, self.version = store, config, code, version
        self.fleet = Fleet(store, config, code, run)
        self.worker, self.now = self.fleet.worker, self.fleet.now
        self.deliveries = Deliveries(store, self.worker, has_ledger=config.keeps_items)
        self.leases = Leases(store, self.fleet, self.deliveries)
        self.hosts, self.pauses = Hosts(store), Pauses(store, self.now)
        self.health, self.hints = Health(store), HintInbox(store)
        self._counts, self._lock = Counter[str](), threading.Lock()

    def count(self, name: str, amount: int = 1) -> None:
        """Add to the stat `freshness/<name>`, from any thread."""
        if amount:
            with self._lock:
                self._counts[name] += amount

    def counts(self) -> Counter[str]:
        """A copy of the stats so far."""
        with self._lock:
            return self._counts.copy()
