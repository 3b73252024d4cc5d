"""What every way of planning needs: the table, the model, the budget and the unlinked pages."""

import math

import numpy as np
from numpy.typing import ArrayLike

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.lists import choice
from scrapy_freshness.lists.index import ListIndex
from scrapy_freshness.lists.state import LISTS, ListState
from scrapy_freshness.model.arrays import find
from scrapy_freshness.model.history import CLOCK_SLACK
from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.planner.budget import ALL, BudgetAccount
from scrapy_freshness.planner.eligibility import Eligibility, Reasons, entry_chain
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.planner.index import PageIndex
from scrapy_freshness.planner.plan import Plan, retry_allowance
from scrapy_freshness.planner.sampling import LastSample, Sample
from scrapy_freshness.planner.unlinking import Unlinking
from scrapy_freshness.stores import values

_LAST_SAMPLE = "last sample"


class Planner:
    _lists: ListIndex | None

    def __init__(self, context: Context) -> None:
        store, config, self._context = context.store, context.config, context
        self.estimates = PageEstimates(store, config, context.hints)
        self.account = BudgetAccount(store, config)
        self.table, self.unlinked = self.estimates.table, Unlinked(store, config.keep_unlinked)
        self.unlinking = Unlinking(context, self.table, self.unlinked)
        self.sample, self._lists = Sample(self.estimates), None
        self._last_sample = values.load(store, _LAST_SAMPLE, LastSample) or LastSample()
        self.fresh_before: float | None = None
        """The expected share of pages that were up to date when planning began."""
        self.gauges: dict[str, float] = {}
        """The latest figures, for the progress line and the metrics. Replaced, not edited."""

    @property
    def lists(self) -> ListIndex:
        """The lists as they were at the last `index`. A run's own commits would tear them."""
        self._lists = self._lists or ListIndex(self.table, ~self.unlinked.mask(self.table))
        return self._lists

    @property
    def budget_left(self) -> int | None:
        """What is left of a batch run's budget, once it has been planned."""
        return (
            self.account.available
            if self.gauges and not self._context.fleet.run.is_endless
            else None
        )

    @property
    def is_sample_due(self) -> bool:
        """False for a batch run that has begun within FRESHNESS_MIN_INTERVAL of the last sample."""
        run, waited = self._context.fleet.run, self._context.config.min_interval
        return run.is_endless or abs(run.started - self._last_sample.time) >= waited

    def reload(self) -> None:
        """Read again what another worker may have saved."""
        self.estimates.reload()
        self.unlinked.reload()
        self.gauges = {}

    def refresh(self, asked: ArrayLike = (), *, asked_all: bool = False) -> Eligibility:
        """Catch up with the store. Indices from before are void."""
        self._context.deliveries.refresh()
        self._context.pauses.refresh()
        self.table.refresh()
        linked = self.table.mask(asked) | asked_all
        return Eligibility(self._context, self.table, self.unlinked, self.lists, linked)

    def index(self, otherwise: FetchReason) -> PageIndex:
        """Index the pages. Those for which no download is due at once get the pick `otherwise`."""
        self._lists = None
        # Whoever looks a page up has been asked for it, so every page counts as linked.
        eligibility, table = self.refresh(asked_all=True), self.table
        kept = self.unlinked.kept(table, self._context.now()) & table.has(Flag.HAS_REQUEST)
        is_due = (eligibility.due != 0) & (not self._context.config.has_budget)
        picks = np.where(is_due, eligibility.due.astype(np.int8), np.int8(otherwise))
        return PageIndex(self.table, eligibility.flags | np.uint32(Flag.KEPT) * kept, picks)

    def learn(self, eligibility: Eligibility) -> None:
        """Bring the model up to the last `refresh`."""
        self.estimates.learn(self._context.now())
        freshness = self.estimates.freshness(eligibility.counted)
        self.fresh_before = freshness if self.fresh_before is None else self.fresh_before
        self.gauges = {"pages": int(eligibility.counted.sum()), "expected_freshness": freshness}

    def begin_sample(self, eligibility: Eligibility, time: float, budget: int | None) -> None:
        """Begin a blind sample of the pages outside the entry chain. Call after `learn`."""
        pages = int((eligibility.counted & ~eligibility.by_rows & ~entry_chain(self.table)).sum())
        self.sample = Sample(self.estimates, time, pages, math.inf if budget is None else budget)

    def plan(self, eligibility: Eligibility, open_pages: Mask) -> Plan:
        return Plan(self.estimates, self.account, eligibility, open_pages)

    def has_gaps(self) -> bool:
        """Whether a list fails, so that nobody knows what it holds now."""
        rows, absent = self.table.rows, self.table.has(Flag.GONE) | self.unlinked.mask(self.table)
        return bool(((rows["failures"] > 0) & (rows["role"] != Role.LEAF) & ~absent).any())

    def freshness(self, eligibility: Eligibility, *, entry_failed: bool) -> float:
        """The expected share of up-to-date pages among those that the spider should have.

        A page of a paginated list counts once for each of its items.
        What could not be checked is not claimed: a page that fails, is doubted or missing, or is
        cut off, and of the other replayed ones the share in which the sample has failed.
        Until a sample is due, the changes that the last one had not expected are taken to go on.
        """
        sample, fresh = self.sample, np.zeros(len(self.table), np.float32)
        fresh[: self.table.seen] = 1 - self.estimates.forecast.stale()
        lists, items = self.table.rows["pagination_id"], self.table.rows["items"]
        states = self._list_states()
        places, has_state = find(
            np.array(sorted(states), np.uint64), lists[eligibility.by_rows].astype(np.uint64)
        )
        shares = np.array([states[name].freshness(self._context.now()) for name in sorted(states)])
        fresh[np.flatnonzero(eligibility.by_rows)[has_state]] = shares[places[has_state]]
        failed = max(entry_failed, sample.failed / max(sample.pages + sample.failed, 1))
        since, rate = self._last_sample
        missed = 0 if self.is_sample_due else rate * abs(self._context.now() - since)
        fresh[~eligibility.downloaded] *= (1 - failed) * math.exp(-missed)
        fresh[unchecked := self.unlinking.unchecked(eligibility.in_plan) | eligibility.failing] = 0
        fresh[self.table.has(Flag.DOUBTED)] = 0
        wanted = eligibility.counted | unchecked
        weights = np.where(lists != 0, np.maximum(items, 1), 1)[wanted]
        return float(np.average(fresh[wanted], weights=weights)) if wanted.any() else 1.0

    def open_account(self, eligibility: Eligibility, ahead: float = 0.0) -> None:
        """Read the budget's account, and add what had been earned at the time of `eligibility`.

        What is earned later may be for pages that were not yet old enough, and would be forfeited.
        """
        table, run = self.table, self._context.fleet.run
        # A share of the pages means those that the run began with.
        found_now = eligibility.downloaded & table.has(Flag.FIRST) & (not run.is_endless)
        hosts, counts = np.unique(
            table.rows["host"][eligibility.counted & ~found_now], return_counts=True
        )
        pages = dict(zip(hosts.tolist(), counts.tolist(), strict=True))
        self.account.reload()
        self.account.advance(run.id, eligibility.now, pages, ahead)

    def refund(self, revisits: int) -> None:
        """Refund revisits that the last run was charged for, and did not make."""
        self.account.reload()
        self.account.spend(
            [[ALL] * min(revisits, self.account.account.spent)], always=True, each=-1
        )

    def dry_run(self) -> tuple[Eligibility, Reasons]:
        """Why a batch run that began now would download each page. Writes nothing."""
        eligibility = self.refresh()
        self.learn(eligibility)
        self.open_account(eligibility)
        entry, available = entry_chain(self.table) & eligibility.linked, self.account.available
        open_pages = eligibility.in_plan & (eligibility.must == 0) & ~entry
        plan = self.plan(eligibility, open_pages)
        plan.fill(
            open_pages,
            self._context.now(),
            Sample(self.estimates),
            retries=retry_allowance(available),
            overdue=len(self.table) if available is None else available // 2,
        )
        self._foresee_lists(plan, eligibility, entry)
        self.account.reload()
        return eligibility, eligibility.decide(plan.reasons, entry) * eligibility.in_plan

    def save(self, eligibility: Eligibility) -> None:
        """Keep what the model has learned, and forget the lost deliveries that are made good."""
        self.sample.review(~eligibility.answered | eligibility.queued)
        self.learn(eligibility)
        self.estimates.save()
        known = set(map(str, np.unique(self.table.rows["pagination_id"]).tolist()))
        if ended := [name for name, _ in self._context.store.entries(LISTS) if name not in known]:
            self._context.store.put(LISTS, dict.fromkeys(ended))
        last = self.sample.after(self._last_sample)
        if last.time > self._context.now() + CLOCK_SLACK:  # a wrong clock has dated it
            last = LastSample()
        if last != self._last_sample:
            values.save(self._context.store, _LAST_SAMPLE, last)
        owed = np.unique(self.table.details["delivery"][np.flatnonzero(eligibility.lost)])
        self._context.deliveries.forget_lost(owed.tolist())

    def _list_states(self) -> dict[int, ListState]:
        """The states of the lists whose readings have measured the rates of their rows."""
        states = values.load_all(self._context.store, LISTS, ListState)
        return {int(name): state for name, state in states if state.changes.exposure}

    def _foresee_lists(self, plan: Plan, eligibility: Eligibility, entry: Mask) -> None:
        """Add to a plan what the lists will download. Their shifts cannot be foreseen."""
        config, is_needed = self._context.config, entry | (eligibility.must != 0)
        for members in () if config.continuous else self.lists.lists.values():
            pages = self.table.find(members.keys)
            if members.why_whole:
                plan.join_list(pages, is_needed=is_needed[pages].any() and not config.has_budget)
            else:
                pages = pages[self.table.details["rows"][pages] > 0]
                ages = np.abs(eligibility.now - self.table.rows["attempted"][pages])
                plan.reasons[pages[choice.sample(ages.tolist())]] = FetchReason.LIST_SAMPLE
                plan.reasons[pages[[0, -1]]] = FetchReason.LIST_END
                plan.drop(pages[ages < config.min_interval])
