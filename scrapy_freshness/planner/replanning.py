"""Keeps a batch run's plan current: makes a new one when enough has been learned to pay for it.

A plan covers every page that the run has yet to answer, asked for or not. So a page that has to be
picked or passed over now competes with those that are still to come.

A new plan goes over all pages, so a large table gets only a few in a run. In between, the pages at
hand are weighed by the latest hints against the last plan's threshold of worth.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag, Indices, Keys, Mask, Record
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.plan import Plan, retry_allowance
from scrapy_freshness.planner.planner import Planner

MOST_HELD = 10_000
"""Pages that a run holds back. Each takes about 3.5 kB."""

MOST_SMALL = 20_000
"""Pages of a table that is small enough to be planned anew whenever that may help."""

PICKED, PASSED = 1, 2
"""The table's marks for a page that has been decided, until it is committed."""

_PAGES_A_DOWNLOAD = 500  # that may be planned anew for each download, which bounds the CPU
_MOST_UNFORESEEN = 20
_MOST_FINAL_PLANS = 25
# A large table is planned anew when a run has downloaded this share of it, and again each time that
# its downloads have grown so many times over. And it gets this many plans for the last pages.
_FIRST_SHARE, _GROWTH, _LARGE_FINAL_PLANS = 0.005, 5, 2


class Replanner:
    plan: Plan
    eligibility: Eligibility
    _retries: float
    _overdue: int

    def __init__(self, context: Context, planner: Planner, closed_run: int) -> None:
        """No budget is set aside for pages that `closed_run` did not reach, if that is not zero."""
        self._context, self._planner, self._table = context, planner, planner.table
        self._closed_run, self._unforeseen = closed_run, 0
        self.taken = Counter[FetchReason]()
        self.has_begun, self._refreshes = False, -1
        self.round_size = self._known_surprises = self._final_plans = 0
        self._news = self._decided = self.sampled = self._surprises = 0  # since the last plan
        self._earlier_news = self._endings = self._weighed = 0
        self._outcomes: dict[int, bool] = {}  # whether each page sampled since then had changed
        self._kept: Indices | None = None
        self._at_hand: Keys = np.zeros(0, np.uint64)
        self._has_new_code = False  # for which a sampled page has changed
        self._lost_links, self._gained_links = set[int](), set[int]()

    @property
    def is_final(self) -> bool:
        """Whether the plan is for the pages at hand alone, since no others can come."""
        return self._final_plans > 0

    @property
    def _is_large(self) -> bool:
        return len(self._table) > MOST_SMALL

    def note_decided(self, decided: int, picks: Collection[FetchReason]) -> None:
        """So many pages have been decided, and some of them picked for these reasons."""
        self.taken.update(picks)
        self.sampled += FetchReason.SAMPLE in picks
        self._decided += decided
        if self._context.fleet.others:  # who may download them unseen
            self._news += len(picks)

    def note_committed(self, visits: Sequence[Visit]) -> None:
        for visit in (each for each in visits if each.download or each.is_rebuilt):
            self._news += bool(visit.download)
            if visit.reason is FetchReason.SAMPLE and not visit.failed:
                self._outcomes[visit.key] = visit.page.has(Flag.CHANGED)
            if visit.reason is FetchReason.SAMPLE and visit.page.has(Flag.CHANGED):
                self._surprises += 1
                before = Record.load(visit.leased.record) or visit.record
                self._has_new_code |= before.code not in (0, visit.record.code)
            if visit.page.has(Flag.FIRST):  # a list that has grown pushes links onto a new page
                self._gained_links |= visit.links & self._lost_links
            elif visit.page.role != Role.LEAF:
                self._lost_links |= set(visit.links_before) - visit.links
                self._gained_links |= visit.links.difference(visit.links_before)

    def suspect_dropped(self, keys: Keys) -> bool:
        """Hint at the pages that their list has dropped, though replayed ones may link to them."""
        if dropped := self._lost_links.intersection(keys.tolist()) - self._gained_links:
            self._lost_links -= dropped
            self._planner.unlinking.suspect(np.fromiter(dropped, np.uint64))
            self._news += len(dropped)
        return bool(dropped)

    def find(self, held: Keys, *, eager: bool = False) -> Indices:
        """The known pages' places in a plan that is current for them."""
        self.keep_current(held, eager=eager)
        return self.review(held)

    def find_finally(self, held: Keys) -> Indices:
        """The pages' places in a plan that counts on no others to come."""
        if not self._is_large:
            is_due = self._news > 0 or not self.is_final
        elif is_due := not self.is_final and self._endings < _LARGE_FINAL_PLANS:
            self._endings += 1
        if is_due:
            self._replan(held, final=True)
        return self.review(held)

    def keep_current(self, held: Keys, *, eager: bool = False) -> None:
        """Make a new plan if it is time. If `eager`, any news is worth one for a small table."""
        table, is_void = self._table, self._refreshes != self._table.refreshes
        if self._closed_run and not is_void:
            self._unforeseen += np.sum(table.rows["run"][self.known(held)] != self._closed_run)
            if self._unforeseen > _MOST_UNFORESEEN:  # this run goes further than the last
                self._closed_run, is_void = 0, True
        stays_final = self.is_final and bool(np.isin(held, self._at_hand).all())
        if is_void or stays_final != self.is_final or self._is_due(eager=eager):
            self._replan(held, final=stays_final)

    def review(self, keys: Keys) -> Indices:
        """The known pages' places. A large table's plan is brought up to date for these alone."""
        context, plan, pages = self._context, self.plan, self.known(keys)
        if self._is_large and len(pages):
            plan.review(pages, context.hints.peek(), context.now(), alone=not context.fleet.others)
            self._planner.sample.update_chances(pages[plan.reasons[pages] == FetchReason.SAMPLE])
        return pages

    def known(self, keys: Keys) -> Indices:
        pages = self._table.find(keys)
        return pages[pages >= 0]

    def kept(self) -> Indices:
        """The picks among the pages that only FRESHNESS_KEEP_UNLINKED has in the plan."""
        kept = np.flatnonzero(self.eligibility.kept) if self._kept is None else self._kept
        kept = self._kept = kept[self.plan.reasons[kept] != 0]
        return np.asarray(kept)

    def forget(self) -> None:
        """Free the plan's memory. The next look-up makes a new one."""
        for name in ("plan", "eligibility"):
            vars(self).pop(name, None)
        self._kept, self._refreshes = None, -1

    def _is_due(self, *, eager: bool) -> bool:
        """Whether enough has been learned to pay for a new plan."""
        news, pages = self._news, len(self._table)
        is_surprised = self._surprises > self._known_surprises
        if self._is_large:
            # Among many pages, a few sampled ones are expected to have changed. And a false alarm
            # must be called off soon, since it has many pages downloaded.
            sample = self._planner.sample
            if (is_surprised or sample.is_surprised) and self._weighed < len(self._outcomes):
                self._weighed, finding = len(self._outcomes), sample.finding(self._outcomes)
                is_calmed = sample.is_surprised and not finding.is_likely
                if is_calmed or (is_surprised and finding.is_suspicious):
                    return True
            return news >= max(_FIRST_SHARE * pages, (_GROWTH - 1) * self._earlier_news)
        eager |= is_surprised or news >= self.round_size or news * _PAGES_A_DOWNLOAD >= pages
        # The next pages to overflow were asked for after the plan, by lists that it never saw.
        is_behind = 2 * self._decided >= MOST_HELD and bool(self._context.hints.peek())
        return (news > 0 and eager) or is_behind

    def _replan(self, held: Keys, *, final: bool) -> None:
        context, planner, table = self._context, self._planner, self._table
        self.forget()
        eligibility = self.eligibility = planner.refresh(held)
        self._at_hand, self._final_plans = held, self._final_plans + 1 if final else 0
        undecided = self._expected(held) & ~eligibility.answered & (table.marks == 0)
        planner.sample.review(undecided | eligibility.queued | (table.marks == PICKED))
        planner.learn(eligibility)
        planner.open_account(eligibility)
        if not self.has_begun:
            forecast, available = planner.estimates.forecast, planner.account.available
            if planner.is_sample_due:
                planner.begin_sample(eligibility, context.fleet.run.started, available)
            self._retries = retry_allowance(available)
            self._overdue = forecast.begin_run(int(eligibility.counted.sum()), available)
        self._choose(held)
        self.has_begun, self._refreshes = True, table.refreshes
        self._known_surprises += self._surprises
        self._earlier_news, self._outcomes = self._earlier_news + self._news, {}
        self._news = self._decided = self.sampled = self._surprises = self._weighed = 0

    def _choose(self, held: Keys) -> None:
        """Make the plan, from the table and the model as they stand."""
        planner, eligibility = self._planner, self.eligibility
        taken, (open_pages, counted) = self.taken, self._scope(held)
        plan = self.plan = planner.plan(eligibility, open_pages)
        if self._final_plans <= _MOST_FINAL_PLANS:
            plan.fill(
                counted,
                self._context.now(),
                planner.sample,
                retries=self._retries - taken[FetchReason.RETRY],
                overdue=self._overdue - taken[FetchReason.OVERDUE],
                sampling=taken.total() < max(self.round_size, 1),
                lasting=self._is_large,
            )
            # No history tells which pages' fields have moved if no earlier code has read them.
            if self._has_new_code and planner.sample.is_surprised and plan.room() is None:
                plan.add_the_rest()
            if self.is_final:  # nothing else is left to spend the budget on
                plan.add_duties(np.inf)
        # If the budget covers every page, there is nothing to learn first.
        total, round_size = taken.total() + plan.size, planner.estimates.forecast.round_size
        self.round_size = total if plan.room() else round_size(total, first=not taken.total())

    def _scope(self, held: Keys) -> tuple[Mask, Mask]:
        """The pages that a plan may pick, and those whose staleness it has to mend."""
        table, eligibility = self._table, self.eligibility
        expected, answered = self._expected(held), eligibility.answered
        undecided = expected & ~answered & (table.marks == 0)
        # What is on its way to the site will be up to date, and what nobody asks for is no loss.
        coming = (table.marks == PICKED) | (undecided & (eligibility.must != 0))
        coming |= eligibility.queued & (table.rows["reason"] != FetchReason.REPLAY)
        passed = (answered & ~eligibility.downloaded) | (table.marks == PASSED)
        return undecided & (eligibility.must == 0), (expected | answered | passed) & ~coming

    def _expected(self, held: Keys) -> Mask:
        """The pages that this run may yet be asked for, or can ask for by itself."""
        table, expected = self._table, self.eligibility.linked
        if self._closed_run:
            expected = expected & (table.rows["run"] == self._closed_run)
        if self.is_final and not self._context.config.keep_unlinked:
            expected = expected & table.has(Flag.IDLE)
        return np.asarray(table.mask(held) | expected | self.eligibility.kept)
