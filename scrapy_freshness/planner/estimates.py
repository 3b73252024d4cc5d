"""All pages with the model's view of them. The planner acts on it, and the commands show it."""

from collections.abc import Sequence
from functools import cached_property
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.hints.listings import HintInbox
from scrapy_freshness.importance.weights import Weights
from scrapy_freshness.model import Forecast, Listing, Policy, rewind
from scrapy_freshness.model.arrays import find
from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.planner import backoff
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_MODEL = "model"
_SMALL_STATE = 1 << 20  # bytes, which need no file
_FAILING_HOST = 5  # pages


class PageEstimates:
    """The model's arrays cover the table's first `table.seen` pages."""

    def __init__(self, store: Store, config: Config) -> None:
        self.table = PageTable(store)
        self._policy = Policy(
            config.objective,
            config.min_interval,
            config.max_interval,
            config.target,
            config.continuous,
            budgeted=bool(config.budget),
        )
        self._store = store
        self._config = config
        self._weights = Weights(store, config)
        self._inbox = HintInbox(store)

    @cached_property
    def forecast(self) -> Forecast:
        return Forecast(self._policy, values.load_large(self._store, _MODEL))

    def reload(self) -> None:
        vars(self).pop("forecast", None)
        self._inbox = HintInbox(self._store)

    def learn(self, now: float, extra: Sequence[Listing] = ()) -> None:
        """Bring the model up to the table, and to the hints that have come in."""
        table, listings = self.table, [*self._inbox.take(), *extra]
        histories = table.histories.first(table.seen)
        rewound = histories[ahead := np.flatnonzero(histories["visited"][:] > now)]
        rewind(rewound, now)
        histories[ahead] = rewound
        self.forecast.update(table.details["address"].first(table.seen), histories, listings, now)

    def hear(self, now: float) -> bool:
        """Up to the hints alone, if any have come in. The table must be as it was for `learn`."""
        if listings := self._inbox.take():
            self.forecast.apply_hints(listings, now)
        return bool(listings)

    def save(self) -> None:
        with SpooledTemporaryFile(_SMALL_STATE) as file:
            for piece in self.forecast.dump():
                file.write(piece)
            values.save_large(self._store, _MODEL, file)
        self._weights.save(self.table)
        self._inbox.clear()

    def weights(self, counted: Mask) -> NDArray[np.float32]:
        """Each page's weight: zero unless it is `counted`, and 1 on average over those."""
        return self._weights.of(self.table, self.forecast, counted[: self.table.seen])

    def freshness(self, counted: Mask) -> float:
        """The expected share of the `counted` pages that are up to date. Call after `learn`."""
        stale = self.forecast.stale()[counted[: self.table.seen]]
        return 1 - float(stale.mean()) if len(stale) else 1.0

    def max_intervals(self) -> NDArray[np.float32]:
        own = self.table.details["max_interval"][: self.table.seen]
        return np.where(own > 0, own, np.float32(self._config.max_interval))

    def overdue(self, now: float) -> Mask:
        """Of the seen pages."""
        waited = now - self.table.histories["visited"][: self.table.seen]
        return np.asarray(waited >= self.max_intervals())

    def rests_until(self, now: float) -> NDArray[np.float64]:
        """When each failing or gone page may be tried again; minus infinity for the others."""
        table = self.table
        until = np.full(len(table), -np.inf)
        failing = np.flatnonzero((table.rows["failures"] > 0) & (table.rows["attempted"] <= now))
        rows = table.rows[failing]
        pause = backoff.pause(rows["failures"], rows["flags"] & Flag.GONE != 0, self._config)
        until[failing] = np.where(pause > 0, rows["attempted"] + pause, -np.inf)
        until[self.recovered()] = -np.inf
        # Where many pages of a host fail, each run probes it with the one that has waited longest.
        failing = failing[~table.has(Flag.GONE)[failing]]
        failing = failing[np.argsort(table.rows["attempted"][failing], kind="stable")]
        _, first, counts = np.unique(
            table.rows["host"][failing], return_index=True, return_counts=True
        )
        probes = failing[first[counts >= _FAILING_HOST]]
        until[probes] = np.minimum(
            until[probes], table.rows["attempted"][probes] + self._config.entry_interval
        )
        return until

    def recovered(self) -> Mask:
        """The failing pages on whose host another has since ended a series of failures."""
        table, rows = self.table, self.table.rows
        good = np.flatnonzero(table.has(Flag.RECOVERED))
        good = good[np.argsort(-rows["attempted"][good], kind="stable")]
        hosts, latest = np.unique(rows["host"][good], return_index=True)
        failing = np.flatnonzero((rows["failures"] > 0) & ~table.has(Flag.GONE))
        places, found = find(hosts.astype(np.uint64), rows["host"][failing].astype(np.uint64))
        failing, since = failing[found], rows["attempted"][good[latest[places[found]]]]
        recovered = np.zeros(len(table), bool)
        recovered[failing] = rows["attempted"][failing] < since
        return recovered
