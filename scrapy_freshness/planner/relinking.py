"""Which pages a crawl that stays open has lost, and which have come back.

It downloads a paginated list page by page, so a row that one page has lost may be on another.
"""

import math

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.model.history import last_changes
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.eligibility import behind
from scrapy_freshness.planner.planner import Planner


class Relinking:
    def __init__(self, context: Context, planner: Planner, leases: Leases) -> None:
        self._context, self._planner, self._leases = context, planner, leases
        self._missing_since: dict[int, float] = {}

    def lists_seen(self) -> float:
        """What was missing before this time is on no page of a list that has yet to catch up."""
        in_plan, table = self._planner.look().in_plan, self._planner.table
        return float(table.rows["attempted"][behind(table, in_plan)].min(initial=math.inf))

    def unlink(self, asked: Keys, began: float) -> bool:
        """A pass has asked for these. Whether another has to decide on some of the rest."""
        planner, seen, now = self._planner, self.lists_seen(), self._context.now()
        table = planner.table
        if (last_changes(table.histories[np.flatnonzero(table.has(Flag.LEADS))]) > began).any():
            seen = min(seen, began)  # it may have replayed a list that has changed since
        missing = table.keys[~table.mask(asked) & ~planner.unlinked.mask(table)]
        since = self._missing_since = {k: self._missing_since.get(k, now) for k in missing.tolist()}
        spared = np.array([key for key in since if since[key] > seen], np.uint64)
        self.relink(asked)
        planner.unlink(np.concatenate([asked, spared]))
        planner.save_unlinked()
        return bool(len(spared))

    def relink(self, asked: Keys) -> None:
        """Pages that had left the plan are replayed at once, since their items count as removed."""
        table, unlinked = self._planner.table, self._planner.unlinked
        returned = table.mask(np.intersect1d(unlinked.left, asked)) & table.has(Flag.HAS_REQUEST)
        due = FetchReason.NONE, self._context.now()
        self._leases.enqueue(dict.fromkeys(table.keys[returned].tolist(), due))
        unlinked.relink(asked)
