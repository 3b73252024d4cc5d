"""Plans for continuous mode: queues each revisit for its time, at an even pace."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.model.history import last_changes
from scrapy_freshness.model.samples import sample_size
from scrapy_freshness.pages.page import Flag, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.planner.eligibility import Eligibility, behind
from scrapy_freshness.planner.plan import CAPPED, RETRY_SHARE, Plan
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.stores import values
from scrapy_freshness.units import DAY

_LINKS_MOVED = "links moved"


class Pacing:
    def __init__(self, context: Context, planner: Planner) -> None:
        self.out_of_reach = False
        """Whether some page has neither a stored request nor one in this worker's memory."""
        self._context, self._planner, self._table = context, planner, planner.table
        self._owed_at = self._sampled_at = context.now()
        self._retries, self._revisits = 0.0, 0  # the latter since the last sample began

    def tick(self, asked: Keys, parked: Collection[int], ahead: float) -> dict[int, FetchReason]:
        """Queue what falls due within `ahead` seconds. Returns the picks that are `parked`."""
        context, planner, table = self._context, self._planner, self._table
        eligibility, account = planner.refresh(asked), planner.account
        planner.open_account(eligibility, ahead)
        at_hand = table.has(Flag.HAS_REQUEST) | table.mask(list(parked))
        self.out_of_reach = bool((eligibility.counted & ~at_hand & ~eligibility.by_rows).any())
        # A failover may lose the queue, so a page counts as waiting in it only while some do.
        waiting = eligibility.queued & (context.store.queued()[0] > 0)
        waiting |= table.mask(list(context.leases.held))
        urgent = self._urgent(eligibility) & at_hand & ~waiting
        picks = {
            int(table.keys[at]): (FetchReason(eligibility.must[at]), context.now())
            for at in np.flatnonzero(urgent)
        }
        plan = self._plan(eligibility, at_hand & eligibility.in_plan & ~urgent, waiting)
        for at in plan.wanted():
            if account.affords([host := int(table.rows["host"][at])]):
                picks[int(table.keys[at])] = FetchReason(plan.reasons[at]), account.charge(host)
                self._retries -= plan.reasons[at] in CAPPED
                self._revisits += 1
        is_planned = table.mask(list(picks)) & (plan.reasons == FetchReason.PLANNED)
        planner.sample.note_picks(np.flatnonzero(is_planned))
        account.forfeit()
        # The account first: a crash in between then wastes budget instead of exceeding it.
        if not account.save():
            return {}
        context.leases.enqueue({key: pick for key, pick in picks.items() if key not in parked})
        return {key: picks[key][0] for key in context.leases.take(list(picks.keys() & parked))}

    def next_visit(self) -> float:
        """When the next revisit is expected."""
        planner, estimates = self._planner, self._planner.estimates
        planner.learn(eligibility := planner.refresh())
        visits = estimates.forecast.next_visits(
            estimates.weights(eligibility.counted),
            estimates.max_intervals(),
            planner.account.per_second() or None,
        )
        return float(visits[eligibility.counted[: len(visits)]].min(initial=math.inf))

    def _urgent(self, eligibility: Eligibility) -> Mask:
        """The pages that go out now, on top of the budget: mostly replays for a delivery."""
        table, now = self._table, self._context.now()
        unseen = (
            (eligibility.must == FetchReason.NEW)
            & (table.rows["failures"] > 0)
            & ~eligibility.resting
        )
        is_due = (unseen | (eligibility.must == FetchReason.REQUESTED)) & ~eligibility.held_back
        urgent = eligibility.lost | (eligibility.in_plan & is_due)
        if abs(now - self._owed_at) >= self._context.config.entry_interval:
            self._owed_at = now
            urgent |= table.has(Flag.UNDELIVERED) & ~table.has(Flag.ERRED)
        return np.asarray(urgent)

    def _plan(self, eligibility: Eligibility, reachable: Mask, waiting: Mask) -> Plan:
        planner, now = self._planner, self._context.now()
        available = self._planner.account.available
        earned = math.inf if available is None else RETRY_SHARE * available
        self._retries, pages = min(self._retries, 1) + earned, int(eligibility.counted.sum())
        plan = planner.plan(eligibility, reachable & ~waiting)
        if available == 0 or not (reachable & ~waiting & eligibility.may).any():
            plan.add_duties(self._retries)
            return plan
        planner.sample.review(reachable)
        planner.learn(eligibility)
        # A sample a day, and more often if that takes no more than a tenth of the revisits.
        if abs(now - self._sampled_at) >= DAY or self._revisits >= 10 * sample_size(pages):
            planner.begin_sample(
                eligibility, now, available and int(DAY * planner.account.per_second())
            )
            self._sampled_at, self._revisits = now, 0
        overdue = planner.estimates.forecast.begin_run(pages, available)
        plan.fill(~waiting, now, planner.sample, retries=self._retries, overdue=overdue)
        return plan


class Relinking:
    """Finds which pages a crawl that stays open has lost, and which have come back.

    It downloads a paginated list page by page, so a row that one page has lost may be on another.
    """

    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner, self._table = context, planner, planner.table
        self._missing_since: dict[int, float] = {}

    def note_committed(self, visits: Sequence[Visit]) -> None:
        """Ask for a pass if a known page has lost a link, or gained one to another known page."""
        known = (visit for visit in visits if visit.leased.summary)
        if any(len(v.links.symmetric_difference(v.links_before)) > v.new_links for v in known):
            self.want_pass(True)

    def want_pass(self, wanted: bool) -> None:
        values.save(self._context.store, _LINKS_MOVED, wanted)

    def is_pass_wanted(self) -> bool:
        return bool(values.load(self._context.store, _LINKS_MOVED, bool))

    def lists_seen(self) -> float:
        """The time before which a missing row is on no page of a list that has yet to catch up."""
        eligibility = self._planner.refresh()
        lagging = behind(self._table, eligibility.in_plan & ~eligibility.by_rows)
        return float(self._table.rows["attempted"][lagging].min(initial=math.inf))

    def unlink(self, asked: Keys, began: float) -> None:
        """Unlink the pages that a pass has not asked for, or leave them to the next pass."""
        planner, table, seen = self._planner, self._table, self.lists_seen()
        now = self._context.now()
        leads = np.flatnonzero(table.has(Flag.HAS_LINKS) | (table.rows["role"] >= Role.LIST))
        if (last_changes(table.histories[leads]) > began).any():
            seen = min(seen, began)  # it may have replayed a list that has changed since
        missing = table.keys[~table.mask(asked) & ~planner.unlinked.mask(table)].tolist()
        since = self._missing_since = {key: self._missing_since.get(key, now) for key in missing}
        spared = np.array([key for key in since if since[key] > seen], np.uint64)
        self.relink(asked)
        planner.unlinking.unlink(np.append(asked, spared), now)
        planner.unlinking.save()
        if len(spared):
            self.want_pass(True)

    def relink(self, asked: Keys) -> None:
        """Replay at once the pages that had left the plan, since their items count as removed."""
        table, unlinked = self._table, self._planner.unlinked
        returned = table.mask(np.intersect1d(unlinked.left, asked)) & table.has(Flag.HAS_REQUEST)
        due = FetchReason.REPLAY, self._context.now()
        self._context.leases.enqueue(dict.fromkeys(table.keys[returned].tolist(), due))
        unlinked.relink(asked)
