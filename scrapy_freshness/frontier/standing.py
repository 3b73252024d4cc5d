"""Where each page stands at one moment of a run: whether it must, may or may not be fetched."""

import time

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.page import Flag, Indices, Mask
from scrapy_freshness.frontier.reach import Reach
from scrapy_freshness.frontier.survey import Survey

_FORGOTTEN_SECONDS = 600.0  # after which a continuous worker's pick is taken to be lost


class Standing:
    """Masks over the table, valid until its next refresh."""

    def __init__(self, context: Context, survey: Survey, reach: Reach) -> None:
        table, config, now = survey.table, context.config, context.now()
        rows = self._rows = table.rows
        self._table = table
        seen, gone, left = table.has(Flag.SEEN), table.has(Flag.GONE), reach.left
        failing = rows["failures"] > 0
        idle_for = np.abs(now - rows["attempted"])

        if config.continuous:
            forgotten = time.monotonic() - table.picked > _FORGOTTEN_SECONDS
            waiting = ~left & ((table.picked == 0) | forgotten)
            self.fetched = np.zeros(len(table), bool)
        else:
            waiting = ~left & (table.picked == 0)
            self.fetched = rows["run"] == context.run.id
        is_open = waiting & ~self.fetched
        self.usable = ~left & (now >= survey.rests_until())
        ready = is_open & self.usable
        self.counted = seen & ~gone & ~left

        stale_request = rows["request_code"] != context.code
        # An orphan that is kept has no parent to ask, so its stored request has to do.
        kept = reach.orphaned if config.keep_unlinked else False
        self.needs_parent = table.has(Flag.UNSTORABLE) | (stale_request & ~np.asarray(kept))

        lost = np.isin(rows["delivery"], list(context.deliveries.lost))
        lost &= waiting & self.usable & ~(self.fetched & failing)
        self.new = (ready & ~seen & ~gone) | (lost & table.has(Flag.FIRST))
        if config.continuous or context.fleet.others:
            # A worker is probably fetching these, so their parents need not be fetched again.
            self.new &= ~(self.needs_parent & ~seen & ~failing & (idle_for < config.entry_interval))
        self.owed = lost | (ready & table.has(Flag.OWED))
        self.on_top = is_open & table.has(Flag.FORCED) & (not config.continuous)
        if config.stands_in:
            unstored = table.has(Flag.HAS_ITEMS) & ~table.has(Flag.ITEMS_STORED)
            put_out = np.isin(rows["worker"], list(context.fleet.dead), invert=True) & self.fetched
            self.on_top |= waiting & unstored & ~put_out
        if config.mode == "full":
            self.on_top |= is_open & self.usable

        old_output = table.has(Flag.OUTDATED) | (rows["code"] != context.code) | stale_request
        self.outdated = ready & self.counted & old_output
        self.due = is_open & table.has(Flag.DUE)
        self.retries = ready & failing & (seen | gone)
        if config.continuous:
            # The entry chain repeats a login as a whole. One step alone could end the session.
            ready &= ~table.has(Flag.LOGIN) | (idle_for > 2 * config.entry_interval)
        self.eligible = ready & self.counted & ~failing & (idle_for >= config.min_interval)
        settled = ready & self.counted & (idle_for >= config.entry_interval * config.continuous)
        self.lists = settled & table.has(Flag.LISTS)
        self.awaited = ready & self.counted & reach.awaited()

    def oldest_first(self, mask: Mask) -> Indices:
        """Parents go before the rest, because their fetch may bring the rest up to date."""
        indices = np.flatnonzero(mask)
        leaves = self._rows["flags"][indices] & Flag.HAS_LINKS == 0
        return indices[np.lexsort((self._rows["attempted"][indices], leaves))]
