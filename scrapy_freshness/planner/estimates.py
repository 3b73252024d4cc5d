"""All pages with the model's view of them. The planner acts on it, and the commands show it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.frontier import backoff, documents
from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.importance.weights import Weights
from scrapy_freshness.model import Forecast, Listing, Policy
from scrapy_freshness.stores.protocol import Store

HINTS = "hints"
"""The table in which workers leave listings for the planner."""

_MODEL = "model"


class Survey:
    """The model's arrays cover the table's first `table.seen` pages."""

    def __init__(self, store: Store, config: Config, code: int = 0) -> None:
        self.table = PageTable(store, code)
        policy = Policy(
            config.objective,
            config.min_interval,
            config.max_interval,
            config.target,
            config.continuous,
        )
        self.forecast = Forecast(policy, values.load_large(store, _MODEL))
        self._store = store
        self._config = config
        self._weights = Weights(store, config)
        self._heard: set[str] = set()

    def learn(self, now: float, extra: Sequence[Listing] = ()) -> None:
        """Bring the model up to the table, and to the hints that have come in."""
        unheard = {n: data for n, data in self._store.entries(HINTS) if n not in self._heard}
        self._heard |= unheard.keys()
        listings = [*map(Listing.load, unheard.values()), *extra]
        del unheard
        listings.sort(key=lambda listing: listing.seen)
        table = self.table
        addresses = table.rows["address"][: table.seen].copy()
        table.make_room()
        self.forecast.update(addresses, table.histories[: table.seen], listings, now)
        del listings
        table.make_room()

    def save(self) -> None:
        self.table.make_room()  # for the model's state, which is packed whole
        values.save_large(self._store, _MODEL, self.forecast.dump())
        self.table.make_room()
        self._weights.save(self.table)
        if self._heard:
            self._store.put(HINTS, dict.fromkeys(self._heard))
            self._heard = set()

    def weights(self, counted: Mask) -> NDArray[np.float32]:
        """Each page's weight: zero unless it is `counted`, and 1 on average over those."""
        return self._weights.of(self.table, self.forecast, counted[: self.table.seen])

    def freshness(self, counted: Mask) -> float:
        """The expected share of the `counted` pages that are up to date. Call after `learn`."""
        stale = self.forecast.stale()[counted[: self.table.seen]]
        return 1 - float(stale.mean()) if len(stale) else 1.0

    def max_intervals(self) -> NDArray[np.float32]:
        own = self.table.rows["max_interval"][: self.table.seen]
        return np.where(own > 0, own, np.float32(self._config.max_interval))

    def rests_until(self) -> NDArray[np.float64]:
        """When each failing or gone page may be tried again; minus infinity for the others."""
        table = self.table
        until = np.full(len(table), -np.inf)
        failing = np.flatnonzero(table.rows["failures"])
        rows = table.rows[failing]
        pause = backoff.pause(rows["failures"], rows["flags"] & Flag.GONE != 0, self._config)
        until[failing] = np.where(pause > 0, rows["attempted"] + pause, -np.inf)
        return until
