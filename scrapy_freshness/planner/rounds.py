"""Plans a batch run in rounds, so that each learns from the last. The simulator drives it too.

A plan covers every page that the run has yet to answer, asked for or not. So a page that has to be
picked or passed over now competes with those that are still to come, and the budget is charged only
for a page that goes out.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import State, Visit
from scrapy_freshness.model.samples import LEAST_SAMPLE
from scrapy_freshness.pages.page import Flag, Indices, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.plan import Plan, retry_allowance
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import RunLog, RunLogger
from scrapy_freshness.stores import values

Picks = dict[int, FetchReason]
"""The plan's word on pages: its reason to download each, or REPLAY."""

MOST_HELD = 10_000
"""Pages that a run holds back. Each takes about 3.5 kB."""

_ENDING = "ending"
_PICKED, _PASSED = 1, 2  # the table's marks, until the page is committed
_PAGES_A_DOWNLOAD = 500  # that may be planned anew for each download, which bounds the CPU
_STALE_SHARE = 0.5  # of the most held pages, which one plan may decide
_MOST_UNFORESEEN = 20
_EARLY_SAMPLES = 3
_MOST_ROUNDS = 25  # once all pages are at hand


class _Ending(msgspec.Struct):
    """How the last run ended."""

    early: bool = False
    closed: int = 0  # its id, if the spider or one of its limits closed it


class Rounds:
    _eligibility: Eligibility
    _plan: Plan

    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner, self._table = context, planner, planner.table
        ending = values.load(context.store, _ENDING, _Ending) or _Ending()
        self.last_ended_early = ending.early
        # No budget is set aside for the pages that a spider which closes itself never reaches.
        self._closed_run = ending.closed * bool(context.config.budget)
        self._taken = Counter[FetchReason]()
        self._paid: dict[int, int] = {}  # the host of each page that is paid for, until it goes out
        self._lost_links, self._gained_links = set[int](), set[int]()
        self._final_for: Keys | None = None  # the pages at hand, if the plan is for them alone
        self._news = self._decided = self._sampled = self._surprises = 0  # since the last plan
        self._planned_at = self._known_surprises = self._unforeseen = self._final_rounds = 0
        self._round_size = self._overdue = self._retries = 0
        self._would_download: Keys | None = None
        if context.config.mode == "full" and context.fleet.leads:
            _, reasons = planner.dry_run()
            self._would_download = self._table.keys[reasons != 0]

    def next_round(self, held: Keys, *, complete: bool) -> Picks | None:
        """Decide some of the held pages, and queue kept ones. None if there is nothing to do yet.

        `complete` says that nothing but these pages can lead the spider to others.
        """
        has_suspects, is_final = self._suspect_dropped(held), self._final_for is not None
        pages = self._find(held, replan=is_final or self._sampled > 0 or has_suspects)
        if len(pages) < len(held):
            unknown = np.setdiff1d(held, self._table.keys[pages])
            return dict.fromkeys(unknown.tolist(), FetchReason.REPLAY)
        # Lists come first, for their hints and for the pages that they bring.
        rows = self._table.rows[pages]
        if (is_list := (rows["role"] >= Role.LIST) | (rows["pagination_id"] != 0)).any():
            return self._decide(pages[is_list])
        if (picks := self._take_round(pages)) is not None:
            return picks
        if len(leads := pages[rows["flags"] & Flag.HAS_LINKS != 0]):
            self._sample_early(leads)
            return self._take_round(pages) or self._decide(leads)
        if not complete:
            return None
        if self._news or self._final_for is None:
            self._replan(held, final=True)
            if (picks := self._take_round(pages := self._known(held))) is not None:
                return picks
        return self._decide(pages) or None

    def decide_now(self, keys: Keys) -> Picks:
        """Decide pages that cannot wait for a round."""
        self._suspect_dropped(keys)
        many = len(keys) * _PAGES_A_DOWNLOAD > 10 * len(self._table)
        is_early_sample = self._sampled > 0 and self._taken[FetchReason.SAMPLE] <= _EARLY_SAMPLES
        self._sample_early(pages := self._find(keys, replan=many or is_early_sample))
        return dict.fromkeys(keys.tolist(), FetchReason.REPLAY) | self._decide(pages)

    def take_sample(self, held: Keys) -> Picks:
        """Decide only those of the held pages that the sample has drawn."""
        self._sample_early(pages := self._find(held, replan=False))
        return self._take(self._plan.wanted(np.intersect1d(pages, self._planner.sample.waiting())))

    def note_admitted(self, visits: Sequence[Visit]) -> None:
        """Charge for the revisits that the plan has not paid for, since no budget can cut them."""
        unpaid = [
            visit.page.host
            for visit in visits
            if visit.state is State.ANSWERING
            and visit.reason.is_revisit
            and self._paid.pop(visit.key, None) is None
            and visit.link
            and visit.reason is not FetchReason.FULL
        ]
        if unpaid and self._context.config.has_budget:
            self._find(np.zeros(0, np.uint64), replan=False)  # the first plan opens the account
            self._planner.account.spend([unpaid], always=True)

    def note_committed(self, visits: Sequence[Visit]) -> None:
        for visit in (each for each in visits if each.download):
            self._news += 1
            self._surprises += visit.reason is FetchReason.SAMPLE and visit.page.has(Flag.CHANGED)
            if visit.page.role != Role.LEAF and not visit.page.has(Flag.FIRST):
                self._lost_links |= set(visit.links_before) - visit.links
                self._gained_links |= visit.links.difference(visit.links_before)

    def queue_leftovers(self) -> bool:
        """Queue the pages that nobody asked for, but that are to reach the spider all the same."""
        state, table, config = self._planner.refresh(), self._table, self._context.config
        wanted = state.kept & (~table.has(Flag.GONE) | (config.mode == "full"))
        if config.emit == "changed" and config.mode != "full":
            is_due = np.isin(
                state.must, (FetchReason.FORCED, FetchReason.REQUESTED, FetchReason.NEW)
            )
            owed = (state.lost | table.has(Flag.UNDELIVERED)) & table.has(Flag.HAS_REQUEST)
            wanted = (~state.linked & owed) | (state.kept & is_due)
        pages = np.flatnonzero(wanted & ~state.answered & (table.marks == 0))
        table.marks[pages] = _PASSED
        self._enqueue(self._picks(pages, state.must[pages]))
        return len(pages) > 0

    def finish(
        self, asked: Keys, reason: str, *, finished: bool, whole: bool, entry_failure: str | None
    ) -> RunLog | None:
        """End this worker's part. The run's last worker unlinks pages, and returns the run's log.

        `finished` says that every request was answered, and `whole` that none was left unmade.
        """
        context, planner, fleet = self._context, self._planner, self._context.fleet
        context.leases.give_back(self._paid.keys() & context.leases.held)
        planner.account.spend([list(self._paid.values())], always=True, each=-1)
        is_closed = not finished and reason != "shutdown"
        values.save(context.store, _ENDING, _Ending(not finished, fleet.run.id * is_closed))
        if fleet.others or not fleet.leads:
            planner.unlinking.report_asked(asked)
            return None
        if whole:
            planner.unlinking.unlink(asked, fleet.run.started)
            planner.unlinking.save()
        state = planner.refresh()
        planner.sample.review(~state.answered | state.queued)
        changed = (state.downloaded & self._table.has(Flag.CHANGED)).sum()
        share = float(changed / max(state.counted.sum(), LEAST_SAMPLE))
        planner.estimates.forecast.events.note_changes(fleet.run.started, share)
        planner.save(state)
        if reason == "shutdown":
            return None
        return RunLogger(context, planner).write(state, entry_failure, self._would_download)

    def _suspect_dropped(self, keys: Keys) -> bool:
        """Hint at the pages that their list has dropped, though replayed ones may link to them."""
        if dropped := self._lost_links.intersection(keys.tolist()) - self._gained_links:
            self._lost_links -= dropped
            self._planner.unlinking.suspect(np.fromiter(dropped, np.uint64))
            self._news += len(dropped)
        return bool(dropped)

    def _known(self, keys: Keys) -> Indices:
        pages = self._table.find(keys)
        return pages[pages >= 0]

    def _find(self, held: Keys, *, replan: bool) -> Indices:
        """The pages' places in a plan that is current. `replan` makes any news worth a new one."""
        table, is_void = self._table, self._planned_at != self._table.refreshes
        if self._closed_run and not is_void:
            self._unforeseen += int(
                (table.rows["run"][self._known(held)] != self._closed_run).sum()
            )
            if self._unforeseen > _MOST_UNFORESEEN:  # this run goes further than the last
                self._closed_run, is_void = 0, True
        replan |= self._surprises > self._known_surprises
        replan |= self._news >= self._round_size or self._news * _PAGES_A_DOWNLOAD >= len(table)
        is_final = self._final_for is not None and bool(np.isin(held, self._final_for).all())
        if is_void or (self._news and replan) or is_final != (self._final_for is not None):
            self._replan(held, final=is_final)
        elif self._decided >= _STALE_SHARE * MOST_HELD:
            # The next pages to overflow were asked for after the plan, by lists that it never saw.
            self._decided = 0
            if self._planner.estimates.apply_hints(self._context.now()):
                self._choose(held)
        return self._known(held)

    def _replan(self, held: Keys, *, final: bool) -> None:
        context, planner, table = self._context, self._planner, self._table
        state = self._eligibility = planner.refresh(held)
        self._final_for, self._final_rounds = (
            held if final else None,
            (self._final_rounds + 1) * final,
        )
        undecided = self._expected(held) & ~state.answered & (table.marks == 0)
        planner.sample.review(undecided | state.queued | (table.marks == _PICKED))
        planner.learn(state)
        planner.open_account(state)
        if not self._planned_at:
            forecast, available = planner.estimates.forecast, planner.account.available
            if abs(context.fleet.run.started - forecast.last_run) >= context.config.min_interval:
                planner.begin_sample(state, context.fleet.run.started, available)
            self._retries = int(min(retry_allowance(available), len(table)))
            self._overdue = forecast.begin_run(int(state.counted.sum()), available)
        self._choose(held)
        self._planned_at, self._known_surprises = (
            table.refreshes,
            self._known_surprises + self._surprises,
        )
        self._news = self._sampled = self._surprises = 0

    def _choose(self, held: Keys) -> None:
        """Make the plan, from the table and the model as they stand."""
        planner, table, state, taken = self._planner, self._table, self._eligibility, self._taken
        expected = self._expected(held)
        undecided = expected & ~state.answered & (table.marks == 0)
        # What is on its way to the site will be up to date, and what nobody asks for is no loss.
        coming = (table.marks == _PICKED) | (undecided & (state.must != 0))
        coming |= state.queued & (table.rows["reason"] != FetchReason.REPLAY)
        passed = (state.answered & ~state.downloaded) | (table.marks == _PASSED)
        plan = self._plan = planner.plan(state, undecided & (state.must == 0))
        if self._final_rounds <= _MOST_ROUNDS:
            plan.fill(
                (expected | state.answered | passed) & ~coming,
                self._context.now(),
                planner.sample,
                retries=self._retries - taken[FetchReason.RETRY],
                overdue=self._overdue - taken[FetchReason.OVERDUE],
                sampling=taken.total() < max(self._round_size, 1),
            )
            if self._final_rounds:  # nothing else is left to spend the budget on
                plan.add_duties(np.inf)
        plan.join_lists(passed & ~coming)
        # If the budget covers every page, there is nothing to learn first.
        total, round_size = taken.total() + plan.size, planner.estimates.forecast.round_size
        self._round_size = total if plan.room() else round_size(total, first=not taken.total())
        self._decided = 0

    def _expected(self, held: Keys) -> Mask:
        """The pages that this run may yet be asked for, or can ask for by itself."""
        table, expected = self._table, self._eligibility.linked
        if self._closed_run:
            expected = expected & (table.rows["run"] == self._closed_run)
        if self._final_rounds and not self._context.config.keep_unlinked:
            expected = expected & table.has(Flag.IDLE)
        return np.asarray(table.mask(held) | expected | self._eligibility.kept)

    def _sample_early(self, pages: Indices) -> None:
        """Sample a few of the pages that are about to be replayed for good, if none was yet."""
        sample, sampled = self._planner.sample, self._taken[FetchReason.SAMPLE]
        if sampled < min(_EARLY_SAMPLES, sample.size):
            self._plan.sample_among(pages, sample, _EARLY_SAMPLES - sampled)

    def _take_round(self, pages: Indices) -> Picks | None:
        """Take the next picks among `pages` and the kept ones, which go to the store's queue."""
        kept = np.flatnonzero(self._eligibility.kept & self._context.fleet.leads)
        pages, held = np.union1d(pages, kept), self._table.keys[pages]
        while len(wanted := self._plan.wanted(pages)):
            sampled = int(np.isin(wanted, self._planner.sample.waiting()).sum())
            if picks := self._take(wanted[: max(self._round_size, sampled, 1)]):
                unasked = picks.keys() - held.tolist()
                self._context.leases.give_back(unasked)
                self._enqueue({key: picks.pop(key) for key in unasked})
                return picks
        return None

    def _decide(self, pages: Indices) -> Picks:
        """Take the pages that the plan wants, and pass the others over."""
        self._table.marks[pages] = _PASSED
        self._decided += len(pages)
        passed = dict.fromkeys(self._table.keys[pages].tolist(), FetchReason.REPLAY)
        return passed | self._take(self._plan.wanted(pages))

    def _take(self, pages: Indices) -> Picks:
        """Lease the pages and pay for them, in order, as far as the budgets allow."""
        plan, table, planner, leases = self._plan, self._table, self._planner, self._context.leases
        reasons, reserved = plan.reasons.copy(), leases.reserve(table.keys[pages].tolist())
        plan.drop(pages)
        pages = pages[np.isin(table.keys[pages], np.fromiter(reserved, np.uint64))]
        # The first page of a paginated list pays for all.
        lists = table.rows["pagination_id"][pages].tolist()
        units = {
            name if name in plan.lists else ~at: plan.lists.get(name, [at])
            for at, name in zip(pages.tolist(), lists, strict=True)
        }
        bills = list(map(self._bill, units.values()))
        paid = planner.account.spend([list(bill.values()) for bill in bills])
        for bill in itertools.compress(bills, paid):
            self._paid |= bill
        leases.give_back(reserved - self._paid.keys())
        pages = pages[[key in self._paid for key in table.keys[pages].tolist()]]
        table.marks[pages], picks = _PICKED, self._picks(pages, reasons[pages])
        self._taken.update(picks.values())
        self._sampled += FetchReason.SAMPLE in picks.values()
        planner.sample.note_picks(pages[reasons[pages] == FetchReason.PLANNED])
        planner.estimates.forecast.spend(len(pages))
        self._news += len(pages) * bool(self._context.fleet.others)  # others may download them
        return picks

    def _bill(self, pages: Indices | list[int]) -> dict[int, int]:
        """The host of each of the pages that is yet to be paid for, by its key."""
        keys, hosts = self._table.keys[pages].tolist(), self._table.rows["host"][pages].tolist()
        return {key: host for key, host in zip(keys, hosts, strict=True) if key not in self._paid}

    def _picks(self, pages: Indices, reasons: np.ndarray) -> Picks:
        keys = self._table.keys[pages].tolist()
        return dict(zip(keys, map(FetchReason, reasons.tolist()), strict=True))

    def _enqueue(self, picks: Picks) -> None:
        """Leave pages to any worker. One that is not made is refunded by the next run."""
        for key in picks:
            self._paid.pop(key, None)
        self._context.leases.enqueue({key: (reason, 0.0) for key, reason in picks.items()})
