"""Plans for continuous mode: queues each revisit for its time, at an even pace."""

import math
from collections.abc import Collection

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.plan import RETRY_SHARE, Plan
from scrapy_freshness.planner.planner import Planner


class Pacing:
    def __init__(self, context: Context, planner: Planner, leases: Leases) -> None:
        self.out_of_reach = False
        """Whether some page has neither a stored request nor one in this worker's memory."""
        self._context, self._planner, self._leases = context, planner, leases
        self._retries = 0.0

    def tick(self, asked: Keys, parked: Collection[int], ahead: float) -> dict[int, FetchReason]:
        """Queue what falls due within `ahead` seconds. Returns the picks that are `parked`."""
        context, planner, table = self._context, self._planner, self._planner.table
        eligibility, account = planner.look(asked), planner.account
        planner.open_account(eligibility, ahead)
        at_hand = table.has(Flag.HAS_REQUEST) | table.mask(list(parked))
        self.out_of_reach = bool((eligibility.counted & ~at_hand).any())
        # A failover may lose the queue, so a page counts as waiting in it only while some do.
        waiting = eligibility.queued & (context.store.queued()[0] > 0)
        waiting |= table.mask(list(self._leases.held))
        open_pages = at_hand & ~waiting

        must, rested = eligibility.must, table.rows["failures"] > 0
        urgent = (eligibility.lost & eligibility.in_plan) | (must == FetchReason.REQUESTED)
        urgent |= (eligibility.lost & table.has(Flag.HAS_REQUEST)) | (
            (must == FetchReason.NEW) & rested
        )
        urgent &= open_pages & (eligibility.in_plan | eligibility.lost)
        owed = table.has(Flag.OWED) & (context.now() - table.rows["attempted"] > 0)
        picks = {int(at): (FetchReason(must[at]), context.now()) for at in np.flatnonzero(urgent)}

        available = account.available
        self._retries = (
            math.inf if available is None else min(self._retries, 1) + RETRY_SHARE * available
        )
        plan = Plan(planner.estimates, account, open_pages & eligibility.in_plan & ~urgent)
        eligibility.due[owed & (eligibility.due == 0) & eligibility.may] = FetchReason.RETRY
        plan.add_duties(eligibility, self._retries)
        if available != 0 and (plan.open & eligibility.may).any():
            planner.learn(eligibility)
            overdue = planner.estimates.forecast.begin_run(
                int(eligibility.counted.sum()), available
            )
            plan.add_picks(eligibility, ~waiting, context.now(), overdue=overdue, sampling=False)
        for at in plan.pages.tolist():
            if account.affords([host := int(table.rows["host"][at])]):
                account.charge(host)
                picks[at] = FetchReason(plan.reasons[at]), account.slot()
                self._retries -= picks[at][0] is FetchReason.RETRY
                planner.estimates.forecast.spend(1)
        if account.available:
            account.forfeit()
        # The account first: a crash in between then wastes budget instead of exceeding it.
        if not account.save():
            return {}
        by_key = {int(table.keys[at]): pick for at, pick in picks.items()}
        self._leases.enqueue({key: pick for key, pick in by_key.items() if key not in parked})
        free = self._leases.take([key for key in by_key if key in parked])
        return {leased.key: by_key[leased.key][0] for leased in free if leased}

    def next_visit(self) -> float:
        """When the next revisit is expected."""
        planner, estimates = self._planner, self._planner.estimates
        eligibility = planner.look()
        planner.learn(eligibility)
        visits = estimates.forecast.next_visits(
            estimates.weights(eligibility.counted),
            estimates.max_intervals(),
            planner.account.per_second or None,
        )
        return float(visits[eligibility.counted[: len(visits)]].min(initial=math.inf))
