"""Plans for continuous mode: queues each revisit for its time, at an even pace."""

import math
from collections.abc import Collection

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.model.samples import sample_size
from scrapy_freshness.pages.page import Flag, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.plan import CAPPED, RETRY_SHARE, Plan
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.units import DAY


class Pacing:
    def __init__(self, context: Context, planner: Planner, leases: Leases) -> None:
        self.out_of_reach = False
        """Whether some page has neither a stored request nor one in this worker's memory."""
        self._context, self._planner, self._leases = context, planner, leases
        self._retries = 0.0
        self._owed_at = self._sampled_at = context.now()
        self._revisits = 0  # since the last sample began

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
        urgent = self._urgent(eligibility) & at_hand & ~waiting
        picks = {
            at: (FetchReason(eligibility.must[at]), context.now())
            for at in np.flatnonzero(urgent).tolist()
        }
        plan = self._plan(eligibility, at_hand & eligibility.in_plan & ~urgent, waiting)
        for at in plan.pages.tolist():
            if account.affords([host := int(table.rows["host"][at])]):
                account.charge(host)
                picks[at] = FetchReason(plan.reasons[at]), account.slot()
                self._retries -= picks[at][0] in CAPPED
                self._revisits += 1
        if planner.sample:
            planned = [at for at, (why, _) in picks.items() if why is FetchReason.PLANNED]
            planner.sample.note_picks(np.array(planned, np.intp))
        if account.available:
            account.forfeit()
        # The account first: a crash in between then wastes budget instead of exceeding it.
        if not account.save():
            return {}
        by_key = {int(table.keys[at]): pick for at, pick in picks.items()}
        self._leases.enqueue({key: pick for key, pick in by_key.items() if key not in parked})
        free = self._leases.take([key for key in by_key if key in parked])
        return {leased.key: by_key[leased.key][0] for leased in free if leased}

    def _urgent(self, eligibility: Eligibility) -> Mask:
        """The pages that go out now, on top of the budget: mostly replays for a delivery."""
        table, must, now = self._planner.table, eligibility.must, self._context.now()
        unseen = (must == FetchReason.NEW) & (table.rows["failures"] > 0) & ~eligibility.paused
        urgent = eligibility.lost | (
            eligibility.in_plan & (unseen | (must == FetchReason.REQUESTED))
        )
        if abs(now - self._owed_at) >= self._context.config.entry_interval:
            self._owed_at = now
            urgent |= table.has(Flag.OWED) & ~table.has(Flag.ERRED)
        return np.asarray(urgent)

    def _plan(self, eligibility: Eligibility, reachable: Mask, waiting: Mask) -> Plan:
        planner = self._planner
        available = self._planner.account.available
        now = self._context.now()
        earned = math.inf if available is None else RETRY_SHARE * available
        self._retries = min(self._retries, 1) + earned
        plan = Plan(planner.estimates, planner.account, reachable & ~waiting)
        plan.add_duties(eligibility, self._retries)
        if available == 0 or not (plan.open & eligibility.may).any():
            return plan
        if planner.sample:
            planner.sample.review(reachable)
        planner.learn(eligibility)
        pages = int(eligibility.counted.sum())
        # A sample a day, and more often if that takes no more than a tenth of the revisits.
        if abs(now - self._sampled_at) >= DAY or self._revisits >= 10 * sample_size(pages):
            allowance = None if available is None else int(DAY * planner.account.per_second)
            planner.begin_sample(eligibility, now, allowance)
            self._sampled_at, self._revisits = now, 0
        if planner.sample:
            plan.begin_sample(planner.sample)
        overdue = planner.estimates.forecast.begin_run(pages, available)
        plan.add_picks(eligibility, ~waiting, now, overdue=overdue, sampling=False)
        if planner.sample:
            plan.complete_sample(planner.sample, eligibility)
        return plan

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
