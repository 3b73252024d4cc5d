"""Decides the pages that a batch run holds back, in rounds, so that each learns from the last.

A plan covers every page that the run has yet to answer, asked for or not. So a page that has to be
decided now competes with those that are still to come, and the budget is charged only for a page
that goes out.
"""

from collections.abc import Sequence

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag, Indices, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.plan import UNWANTED, Plan, retry_allowance
from scrapy_freshness.planner.planner import Planner

Decisions = dict[int, FetchReason]

MOST_HELD = 10_000
"""Pages that a run holds back. Each takes about 3.5 kB."""

_PICKED, _PASSED = 1, 2  # the table's marks, until the page is committed
_PAGES_A_DOWNLOAD = 500  # that may be planned anew for each download, which bounds the CPU
_STALE_SHARE = 0.5  # of the most held pages, which one plan may decide
_MOST_UNFORESEEN = 20
_EARLY_SAMPLES = 3
_MOST_ROUNDS = 25  # once all pages are at hand


class Rounds:
    def __init__(
        self, context: Context, planner: Planner, leases: Leases, closed_early: int = 0
    ) -> None:
        """`closed_early` is the last run, if its spider closed itself. No budget is then set aside
        for the pages that it never reached.
        """
        self._news = 0  # downloads since the model last learned
        self._decided = 0  # pages, by the last plan
        self._surprises = self._known_surprises = 0  # sampled pages that had changed
        self._context, self._planner, self._leases = context, planner, leases
        self._table, self._account = planner.table, planner.account
        self._closed_early = closed_early if context.config.budget else 0
        self._plan: Plan | None = None
        self._eligibility: Eligibility
        self._is_final = False  # whether the plan is for the pages at hand alone
        self._at_hand: Keys = np.zeros(0, np.uint64)
        self._begun = self._has_sampled = False  # the latter, since the last plan
        self._refreshes, self._unforeseen = -1, 0
        self._picks = self._sampled = self._size = self._overdue = self._final_rounds = 0
        self._retries = 0.0
        self._series_costs: dict[int, list[int]] = {}
        self._paid_series: set[int] = set()

    def next_round(self, held: Keys, *, complete: bool) -> Decisions | None:
        """Decide some of the held pages, and queue kept ones. None if there is nothing to do yet.

        `complete` says that nothing but these pages can lead the spider to others.
        """
        has_suspects = self._suspect_dropped(held)
        self._keep_current(held, force=self._is_final or self._has_sampled or has_suspects)
        pages, flags = self._find(held)
        if unknown := held[pages < 0].tolist():
            return dict.fromkeys(unknown, FetchReason.NONE)
        # Lists come first, for their hints and for the pages that they bring.
        is_list = (flags & Flag.LISTS != 0) | (self._table.rows["series"][pages] != 0)
        if is_list.any():
            return self._decide(pages[is_list])
        if (decisions := self._take_round(pages)) is not None:
            return decisions
        if (leads := flags & Flag.HAS_LINKS != 0).any():
            self._sample_early(pages[leads])
            if (decisions := self._take_round(pages)) is not None:
                return decisions
            return self._decide(pages[leads])
        if not complete:
            return None
        if self._news or not self._is_final:
            self._replan(held, final=True)
            pages, _ = self._find(held)
            if (decisions := self._take_round(pages[pages >= 0])) is not None:
                return decisions
        return self._decide(pages[pages >= 0]) or None

    def decide_now(self, keys: Keys) -> Decisions:
        """Decide pages that cannot wait for a round."""
        self._suspect_dropped(keys)
        many = len(keys) * _PAGES_A_DOWNLOAD > 10 * len(self._table)
        self._keep_current(
            keys, force=many or (self._has_sampled and self._sampled <= _EARLY_SAMPLES)
        )
        pages, _ = self._find(keys)
        self._sample_early(pages[pages >= 0])
        return dict.fromkeys(keys.tolist(), FetchReason.NONE) | self._decide(pages[pages >= 0])

    def take_sample(self, held: Keys) -> Decisions:
        """Decide only those of the held pages that the sample has drawn."""
        self._keep_current(held, force=False)
        assert self._plan
        pages, _ = self._find(held)
        self._sample_early(pages := pages[pages >= 0])
        return self._take(pages[self._plan.ranks[pages] < 0])

    def note_commits(self, visits: Sequence[Visit]) -> None:
        for visit in visits:
            self._news += visit.download is not None
            self._surprises += visit.reason is FetchReason.SAMPLE and visit.page.has(Flag.CHANGED)

    def charge(self, visits: Sequence[Visit]) -> None:
        """Charge for admitted visits that the budget cannot cut."""
        hosts = [
            visit.page.host
            for visit in visits
            if not (visit.skipped or visit.passive or visit.link is None)
            and (
                visit.reason in (FetchReason.UNDELIVERED, FetchReason.REQUESTED)
                or (
                    visit.reason is FetchReason.PAGINATION
                    and visit.page.series not in self._paid_series
                )
            )
        ]
        if hosts and self._context.config.has_budget:
            if not self._begun:
                self._replan(np.zeros(0, np.uint64), final=False)
            self._spend([[host] for host in hosts], always=True)

    def give_back(self, keys: Sequence[int]) -> None:
        """These pages will not go out after all. Refund those that were picked."""
        picked = [key for key in keys if key in self._leases.held]
        self._leases.give_back(picked)
        pages = self._table.find(picked)
        if len(pages) and self._context.config.has_budget:
            hosts = self._table.rows["host"][pages[pages >= 0]].tolist()
            self._spend([hosts], always=True, each=-1)

    def queue_leftovers(self) -> bool:
        """Queue the pages that nobody asked for, but that are to reach the spider all the same."""
        eligibility, table = self._planner.look(), self._table
        owed = (eligibility.lost | table.has(Flag.OWED)) & table.has(Flag.HAS_REQUEST)
        config, must = self._context.config, eligibility.must
        if config.mode == "full":
            wanted, must = eligibility.kept, np.full_like(must, FetchReason.FULL)
        elif config.emit == "all":
            wanted = eligibility.kept & ~table.has(Flag.GONE)
        else:
            is_due = np.isin(must, (FetchReason.FORCED, FetchReason.REQUESTED, FetchReason.NEW))
            wanted = (~eligibility.linked & owed) | (eligibility.kept & is_due)
        pages = np.flatnonzero(wanted & ~eligibility.answered & (table.marks == 0))
        table.marks[pages] = _PASSED
        reasons = map(FetchReason, must[pages].tolist())
        keys = table.keys[pages].tolist()
        self._leases.enqueue({key: (why, 0.0) for key, why in zip(keys, reasons, strict=True)})
        return bool(keys)

    def _suspect_dropped(self, keys: Keys) -> bool:
        """A page that its list has dropped may still be linked from others, which are replayed."""
        if dropped := self._context.take_dropped_links(keys.tolist()):
            self._planner.suspect(np.array(dropped, np.uint64))
            self._news += len(dropped)
        return bool(dropped)

    def _find(self, keys: Keys) -> tuple[Indices, np.ndarray]:
        pages = self._table.find(keys)
        return pages, self._table.rows["flags"][pages] if len(self._table) else np.zeros_like(pages)

    def _keep_current(self, held: Keys, *, force: bool) -> None:
        affordable = self._news >= self._size or self._news * _PAGES_A_DOWNLOAD >= len(self._table)
        force |= self._surprises > 2 * self._known_surprises
        is_void = self._refreshes != self._table.refreshes
        if self._closed_early and not is_void:
            pages = self._table.find(held)
            last_runs = self._table.rows["run"][pages[pages >= 0]]
            self._unforeseen += int(np.count_nonzero(last_runs != self._closed_early))
            if self._unforeseen > _MOST_UNFORESEEN:  # this run goes further than the last
                self._closed_early, is_void = 0, True
        if is_void or (self._news and (affordable or force)):
            self._replan(held, final=self._is_final and self._covers(held))
        elif self._is_final and not self._covers(held):
            self._replan(held, final=False)
        elif self._decided >= _STALE_SHARE * MOST_HELD:
            # The next pages to overflow were asked for after the plan, by lists that it never saw.
            self._decided = 0
            if self._planner.estimates.hear(self._context.now()):
                self._choose(held, final=self._is_final)

    def _covers(self, held: Keys) -> bool:
        """Whether the last final plan was made with all of these pages at hand."""
        return bool(np.isin(held, self._at_hand).all())

    def _replan(self, held: Keys, *, final: bool) -> None:
        planner, table = self._planner, self._table
        eligibility = self._eligibility = planner.look(held)
        if planner.sample:
            undecided = self._undecided(self._expected(held, final=final))
            planner.sample.review(undecided | eligibility.queued | (table.marks == _PICKED))
        planner.learn(eligibility)
        planner.open_account(eligibility)
        if not self._begun:
            self._begin(eligibility)
        self._final_rounds = self._final_rounds + 1 if final else 0
        self._choose(held, final=final)
        self._is_final, self._at_hand, self._news = final, held, 0
        self._refreshes, self._has_sampled = table.refreshes, False
        self._known_surprises = self._surprises

    def _choose(self, held: Keys, *, final: bool) -> None:
        """Make the plan, from the table and the model as they stand."""
        context, planner, table = self._context, self._planner, self._table
        eligibility, expected = self._eligibility, self._expected(held, final=final)
        undecided = self._undecided(expected)
        open_pages = undecided & (eligibility.must == FetchReason.NONE)
        # What is on its way to the site will be up to date, and what nobody asks for is no loss.
        coming = (table.marks == _PICKED) | (undecided & ~open_pages)
        coming |= eligibility.queued & (table.rows["reason"] != FetchReason.NONE)
        passed = (eligibility.answered & ~eligibility.downloaded) | (table.marks == _PASSED)
        counted = (expected | eligibility.answered | passed) & ~coming
        plan = self._plan = Plan(planner.estimates, self._account, open_pages)
        if self._final_rounds <= _MOST_ROUNDS:
            if planner.sample:
                plan.begin_sample(planner.sample)
            plan.add_duties(eligibility, self._retries)
            sampling = self._picks < max(self._size, 1)
            plan.add_picks(
                eligibility, counted, context.now(), overdue=self._overdue, sampling=sampling
            )
            if planner.sample:
                plan.complete_sample(planner.sample, eligibility)
            if final:  # nothing else is left to spend the budget on
                plan.add_duties(eligibility, np.inf)
        self._series_costs = plan.join_series(open_pages, passed & ~coming)
        total = self._picks + plan.size
        self._size = planner.estimates.forecast.round_size(total, first=not self._picks)
        if plan.room:  # the budget covers every page, so there is nothing to learn first
            self._size = total
        self._decided = 0

    def _begin(self, eligibility: Eligibility) -> None:
        context = self._context
        forecast = self._planner.estimates.forecast
        available = self._account.available
        if abs(context.run.started - forecast.last_run) >= context.config.min_interval:
            self._planner.begin_sample(eligibility, context.run.started, available)
        self._begun, self._retries = True, retry_allowance(available)
        self._overdue = forecast.begin_run(int(eligibility.counted.sum()), available)

    def _sample_early(self, pages: Indices) -> None:
        """These pages are about to be replayed for good, so some go first if no sample has yet."""
        sample, plan = self._planner.sample, self._plan
        if sample and plan and self._sampled < min(_EARLY_SAMPLES, sample.size):
            others = pages[
                (plan.ranks[pages] == UNWANTED) & (plan.open & self._eligibility.may)[pages]
            ]
            drawn = sample.draw(others, _EARLY_SAMPLES - self._sampled)
            # They take the places of pages that would have come later.
            later = np.setdiff1d(np.flatnonzero(plan.ranks < 0), pages)[: len(drawn)]
            sample.withdraw(later)
            plan.ranks[later], plan.open[later] = UNWANTED, True
            plan.ranks[drawn], plan.reasons[drawn] = -1, FetchReason.SAMPLE

    def _expected(self, held: Keys, *, final: bool) -> Mask:
        """The pages that this run may yet be asked for, or can ask for by itself."""
        context, table, eligibility = self._context, self._table, self._eligibility
        expected = eligibility.linked
        if self._closed_early:
            expected = expected & (table.rows["run"] == self._closed_early)
        if final and not context.config.keep_unlinked:
            expected = expected & table.has(Flag.IDLE)
        return np.asarray(table.mask(held) | expected | eligibility.kept)

    def _undecided(self, pages: Mask) -> Mask:
        return np.asarray(pages & ~self._eligibility.answered & (self._table.marks == 0))

    def _take_round(self, pages: Indices) -> Decisions | None:
        assert self._plan
        ranks, table = self._plan.ranks, self._table
        kept = self._eligibility.kept & (ranks != UNWANTED) & self._context.fleet.leads
        wanted = np.union1d(pages[ranks[pages] != UNWANTED], np.flatnonzero(kept))
        while len(wanted):
            wanted = wanted[np.argsort(ranks[wanted], kind="stable")]
            size = max(self._size, int(np.count_nonzero(ranks[wanted] < 0)), 1)  # a whole sample
            picks, wanted = self._take(wanted[:size]), wanted[size:]
            held = set(table.keys[pages].tolist()) if picks else set()
            unasked = {key: (why, 0.0) for key, why in picks.items() if key not in held}
            self._leases.give_back(list(unasked))
            self._leases.enqueue(unasked)
            if picks:
                return {key: why for key, why in picks.items() if key in held}
        return None

    def _decide(self, pages: Indices) -> Decisions:
        """Take those that the plan wants, and pass the others."""
        assert self._plan
        ranks, table = self._plan.ranks, self._table
        wanted = pages[ranks[pages] != UNWANTED]
        table.marks[pages] = _PASSED
        self._decided += len(pages)
        picks = self._take(wanted[np.argsort(ranks[wanted], kind="stable")])
        return dict.fromkeys(table.keys[pages].tolist(), FetchReason.NONE) | picks

    def _take(self, pages: Indices) -> Decisions:
        """Lease the pages and charge for them, in order, as far as the budgets allow."""
        assert self._plan
        plan, table, config = self._plan, self._table, self._context.config
        plan.ranks[pages] = UNWANTED
        reserved = self._leases.reserve(table.keys[pages].tolist())
        pages = pages[[key in reserved for key in table.keys[pages].tolist()]]
        rows = table.rows[pages]
        costs = [[host] for host in rows["host"].tolist()]
        whole_lists: dict[int, int] = {}  # series -> the first of its pages, which pays for all
        for at in np.flatnonzero(plan.reasons[pages] == FetchReason.PAGINATION).tolist():
            series = int(rows["series"][at])
            is_first = whole_lists.setdefault(series, at) == at and series not in self._paid_series
            costs[at] = self._series_costs.get(series, costs[at]) if is_first else []
        paid = np.array(self._spend(costs) if config.has_budget else [True] * len(costs), bool)
        for series, at in whole_lists.items():
            paid[rows["series"] == series] = paid[at]
            if paid[at]:
                self._paid_series.add(series)
        self._leases.give_back(table.keys[pages[~paid]].tolist())
        pages, reasons = pages[paid], plan.reasons[pages[paid]]
        table.marks[pages] = _PICKED
        self._picks += len(pages)
        if sample := self._planner.sample:
            sample.note_picks(pages[reasons == FetchReason.PLANNED])
        self._sampled += int(np.count_nonzero(reasons == FetchReason.SAMPLE))
        self._has_sampled |= FetchReason.SAMPLE in reasons
        self._retries -= np.count_nonzero(reasons == FetchReason.RETRY)
        self._overdue -= int(np.count_nonzero(reasons == FetchReason.OVERDUE))
        self._news += len(pages) * bool(self._context.fleet.others)  # others may download them
        return dict(
            zip(table.keys[pages].tolist(), map(FetchReason, reasons.tolist()), strict=True)
        )

    def _spend(self, costs: list[list[int]], *, always: bool = False, each: int = 1) -> list[bool]:
        """Each cost names the host of each of its revisits. Returns which were paid."""
        account, context = self._account, self._context
        while costs:
            paid = []
            for hosts in costs:
                paid.append(always or account.affords(hosts))
                for host in hosts if paid[-1] else ():
                    account.charge(host, each)
            # Before the pages go out: a crash in between then wastes budget, and exceeds none.
            if account.save():
                if (available := account.available) is not None:
                    context.gauges = context.gauges | {"budget_left": available}
                return paid
            self._planner.open_account(self._eligibility)
        return []
