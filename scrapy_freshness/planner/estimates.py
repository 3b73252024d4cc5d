"""All pages with the model's view of them. The planner acts on it, and the commands show it."""

from functools import cached_property
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.hints.listings import HintInbox
from scrapy_freshness.importance.weights import Weights
from scrapy_freshness.model import Forecast, Policy, rewind
from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_MODEL = "model"
_SMALL_STATE = 1 << 20  # bytes, which need no file


class PageEstimates:
    """The model's arrays cover the table's first `table.seen` pages."""

    def __init__(self, store: Store, config: Config, inbox: HintInbox | None = None) -> None:
        self.table, self._store, self._config = PageTable(store), store, config
        self._weights, self._inbox = Weights(store, config), inbox or HintInbox(store)

    @cached_property
    def forecast(self) -> Forecast:
        config = self._config
        policy = Policy(
            config.objective,
            config.min_interval,
            config.max_interval,
            config.target,
            config.continuous,
            budgeted=bool(config.budget),
        )
        return Forecast(policy, values.load_large(self._store, _MODEL))

    def reload(self) -> None:
        """Read again what another worker may have saved."""
        vars(self).pop("forecast", None)
        self._inbox.reset()

    def learn(self, now: float) -> None:
        """Bring the model up to the table, and to the hints that have come in."""
        histories = self.table.histories.first(self.table.seen)
        rewind(rewound := histories[ahead := np.flatnonzero(histories["visited"][:] > now)], now)
        histories[ahead] = rewound
        addresses = self.table.details["address"].first(self.table.seen)
        vouched = self.table.has(Flag.VERSIONED)[: self.table.seen]
        self.forecast.update(addresses, histories, self._inbox.take(), now, vouched)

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
        usual = np.broadcast_to(np.float32(self._config.max_interval), own.shape)
        return np.where(own > 0, own, usual) if own.any() else usual

    def overdue(self, now: float) -> Mask:
        """Which of the seen pages have waited for longer than their longest interval."""
        waited = now - self.table.histories["visited"][: self.table.seen]
        return np.asarray(waited >= self.max_intervals())
