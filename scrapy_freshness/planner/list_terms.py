"""The terms on which a list is read by its rows: its part of the budgets, and its hints' worth."""

import math
from collections import Counter

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.lists.index import ListIndex
from scrapy_freshness.lists.stored import StoredList
from scrapy_freshness.planner.budget import ALL
from scrapy_freshness.planner.planner import Planner


class ListTerms:
    """Every method blocks."""

    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner = context, planner
        self._weighed: ListIndex | None = None
        self._weights = Counter[int]()  # by host, and for `ALL`

    def allowance(self, stored: StoredList, host: int) -> float:
        """The pages that a reading may pick. Each row earns what a page of its own would."""
        context, account, state = self._context, self._planner.account, stored.state
        config, now = context.config, context.now()
        # Each worker of a fleet repeats the start requests.
        if config.continuous and abs(now - state.picked) < config.entry_interval / 2:
            return 0
        if not config.has_budget:
            return math.inf
        self._weigh()
        rows, elapsed = sum(len(page.rows) for page in stored.pages), abs(now - state.credited)
        earned = min(
            min(account.allowance(each), (account.per_second(each) * elapsed) or math.inf)
            * min(rows / max(self._weights[each], 1), 1)
            for each in account.limits([host])
        )
        state.credit, state.credited = min(state.credit + earned, len(stored.keys)), now
        left = [] if config.continuous else list(map(account.left, account.limits([host])))
        return max(min([state.credit + 1e-6, *left]), 0)

    def hint_worth(self, host: int) -> float:
        """The share of a host's changes that no sitemap tells of."""
        return 1 - self._planner.estimates.forecast.sitemap_recalls.get(host, 0)

    def _weigh(self) -> None:
        planner, table = self._planner, self._planner.table
        if self._weighed is not planner.lists:
            planner.open_account(eligibility := planner.refresh())
            weights, pages = eligibility.counted.astype(float), np.flatnonzero(eligibility.by_rows)
            weights[pages] = table.details["rows"][pages]
            hosts, places = np.unique(table.rows["host"], return_inverse=True)
            sums = dict(zip(hosts.tolist(), np.bincount(places, weights).tolist(), strict=True))
            self._weighed, self._weights = (
                planner.lists,
                Counter(sums | {ALL: float(weights.sum())}),
            )
