"""Takes a batch run through its pages in rounds, so that each learns from the last.

A crawl and the simulator both drive it: they hold pages back, ask for a round when nothing else
moves, and tell it of each admission and commit. The budget is charged for what goes out.
"""

from collections.abc import Sequence
from itertools import compress

import msgspec
import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import State, Visit
from scrapy_freshness.model.samples import LEAST_SAMPLE
from scrapy_freshness.pages.page import Flag, Indices, Keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.replanning import PASSED, PICKED, Replanner
from scrapy_freshness.planner.runlog import RunLog, RunLogger
from scrapy_freshness.stores import values

Picks = dict[int, FetchReason]
"""The plan's word on pages: its reason to download each, or REPLAY."""

_ENDING = "ending"
_EARLY_SAMPLES = 3
_MANY = 50  # the part of all pages that is worth a new plan, if it has to be decided at once
_DUE_UNASKED = FetchReason.FORCED, FetchReason.REQUESTED, FetchReason.NEW


class _Ending(msgspec.Struct):
    """How the last run ended."""

    early: bool = False
    closed: int = 0  # its id, if the spider or one of its limits closed it


class Rounds:
    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner, self._table = context, planner, planner.table
        ending = values.load(context.store, _ENDING, _Ending) or _Ending()
        self.last_ended_early = ending.early
        self._plans = Replanner(context, planner, ending.closed if context.config.budget else 0)
        self.note_committed = self._plans.note_committed
        self._paid: dict[int, int] = {}  # the host of each page that is paid for, until it goes out
        self._would_download: Keys | None = None
        if context.config.mode == "full" and context.fleet.leads:
            _, reasons = planner.dry_run()
            self._would_download = self._table.keys[reasons != 0]

    def next_round(self, held: Keys, *, complete: bool) -> Picks | None:
        """Decide some of the held pages, and queue kept ones. None if there is nothing to do yet.

        `complete` says that nothing but these pages can lead the spider to others.
        """
        plans = self._plans
        pages = plans.find(
            held, eager=plans.suspect_dropped(held) or plans.is_final or plans.sampled > 0
        )
        if len(unknown := np.setdiff1d(held, self._table.keys[pages], assume_unique=True)):
            return dict.fromkeys(unknown.tolist(), FetchReason.REPLAY)
        # Lists come first, for their hints and for the pages that they bring.
        rows = self._table.rows[pages]
        if (is_list := rows["role"] >= Role.LIST).any():
            return self._decide(pages[is_list])
        if (picks := self._take_round(pages)) is not None:
            return picks
        if len(passed := pages[rows["flags"] & Flag.HAS_LINKS != 0]):
            self._sample_early(passed)
        elif complete:
            pages = passed = plans.find_finally(held)
        picks = self._take_round(pages)
        return self._decide(passed) or None if picks is None else picks

    def decide_now(self, keys: Keys) -> Picks:
        """Decide pages that cannot wait for a round."""
        plans, many = self._plans, len(keys) * _MANY > len(self._table)
        plans.suspect_dropped(keys)
        is_early_sample = plans.sampled > 0 and plans.taken[FetchReason.SAMPLE] <= _EARLY_SAMPLES
        self._sample_early(pages := plans.find(keys, eager=many or is_early_sample))
        return dict.fromkeys(keys.tolist(), FetchReason.REPLAY) | self._decide(pages)

    def decide_list(self, keys: Keys) -> Picks:
        """Decide the pages of a list that is downloaded together, or not at all."""
        pages, plans = self._plans.find(keys), self._plans
        is_needed = plans.eligibility.must[pages].any() and not self._context.config.has_budget
        plans.plan.join_list(pages, is_needed=bool(is_needed))
        return self._decide(pages)

    def take_sample(self, held: Keys) -> Picks:
        """Decide only those of the held pages that the sample has drawn."""
        plans, sample = self._plans, self._planner.sample
        plans.keep_current(held)
        if self._early_samples:
            self._sample_early(plans.known(held))
        return self._take(plans.plan.wanted(np.sort(plans.review(sample.waiting_among(held)))))

    def note_admitted(self, visits: Sequence[Visit]) -> None:
        """Charge for the revisits that the plan has not paid for, since no budget can cut them."""
        revisits = (v for v in visits if v.state is State.ANSWERING and v.reason.is_revisit)
        unpaid = [visit for visit in revisits if self._paid.pop(visit.key, None) is None]
        # A page from the store's queue was paid for when it was put there.
        hosts = [v.page.host for v in unpaid if not (v.was_queued or v.reason is FetchReason.FULL)]
        if hosts and self._context.config.has_budget:
            if not self._plans.has_begun:  # the first plan opens the account
                self._plans.find(np.zeros(0, np.uint64))
            self._planner.account.spend([hosts], always=True)

    def queue_leftovers(self) -> bool:
        """Queue the pages that nobody asked for, but that are to reach the spider all the same."""
        eligibility, table, config = self._planner.refresh(), self._table, self._context.config
        wanted = eligibility.kept & (~table.has(Flag.GONE) | (config.mode == "full"))
        if config.emit == "changed" and config.mode != "full":
            owed = (eligibility.lost | table.has(Flag.UNDELIVERED)) & table.has(Flag.HAS_REQUEST)
            wanted = eligibility.kept & np.isin(eligibility.must, _DUE_UNASKED)
            wanted |= ~eligibility.linked & owed
        pages = np.flatnonzero(wanted & ~eligibility.answered & (table.marks == 0))
        table.marks[pages] = PASSED
        self._enqueue(self._picks(pages, eligibility.must[pages]))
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
        closed = 0 if finished or reason == "shutdown" else fleet.run.id
        values.save(context.store, _ENDING, _Ending(not finished, closed))
        if not fleet.is_alone:
            planner.unlinking.report_asked(asked)
            return None
        self._plans.forget()
        if whole:
            planner.unlinking.unlink(asked, fleet.run.started)
            planner.unlinking.save()
        eligibility = planner.refresh()
        planner.sample.review(~eligibility.answered | eligibility.queued)
        changed = (eligibility.downloaded & self._table.has(Flag.CHANGED)).sum()
        share = float(changed / max(eligibility.counted.sum(), LEAST_SAMPLE))
        planner.estimates.forecast.events.note_changes(fleet.run.started, share)
        planner.save(eligibility)
        if reason == "shutdown":
            return None
        return RunLogger(context, planner).write(eligibility, entry_failure, self._would_download)

    @property
    def _early_samples(self) -> int:
        """How many pages are yet to be sampled early."""
        sampled = self._plans.taken[FetchReason.SAMPLE]
        return (_EARLY_SAMPLES - sampled) * (
            sampled < min(_EARLY_SAMPLES, self._planner.sample.size)
        )

    def _sample_early(self, pages: Indices) -> None:
        """Sample a few of the pages that are about to be replayed for good, if none was yet."""
        if count := self._early_samples:
            self._plans.plan.sample_among(pages, self._planner.sample, count)

    def _take_round(self, pages: Indices) -> Picks | None:
        """Take the next picks among `pages` and the kept ones, which go to the store's queue."""
        kept = self._plans.kept() if self._context.fleet.leads else pages[:0]
        pages, held = np.union1d(pages, kept), self._table.keys[pages]
        while len(wanted := self._plans.plan.wanted(pages)):
            sampled = int(np.isin(wanted, self._planner.sample.waiting()).sum())
            if picks := self._take(wanted[: max(self._plans.round_size, sampled, 1)]):
                unasked = picks.keys() - held.tolist()
                self._context.leases.give_back(unasked)
                self._enqueue({key: picks.pop(key) for key in unasked})
                return picks
        return None

    def _decide(self, pages: Indices) -> Picks:
        """Take the pages that the plan wants, and pass the others over."""
        self._table.marks[pages] = PASSED
        self._plans.plan.close(pages)
        passed = dict.fromkeys(self._table.keys[pages].tolist(), FetchReason.REPLAY)
        return passed | self._take(self._plans.plan.wanted(pages), len(pages))

    def _take(self, pages: Indices, decided: int = 0) -> Picks:
        """Lease the pages and pay for them, in order, as far as the budgets allow."""
        plan, table, leases = self._plans.plan, self._table, self._context.leases
        reasons, keys = plan.reasons[pages], table.keys[pages].tolist()
        reserved = leases.reserve(keys)
        self._pay(pages[[key in reserved for key in keys]])
        leases.give_back(reserved - self._paid.keys())
        is_taken = [key in reserved and key in self._paid for key in keys]
        plan.close(pages[is_taken], picked=True)
        plan.close(pages)
        plan.drop(pages)
        pages, reasons = pages[is_taken], reasons[is_taken]
        table.marks[pages], picks = PICKED, self._picks(pages, reasons)
        self._plans.note_decided(decided, picks.values())
        self._planner.sample.note_picks(pages[reasons == FetchReason.PLANNED])
        return picks

    def _pay(self, pages: Indices) -> None:
        """Pay for what the budgets allow."""
        keys, hosts = self._table.keys[pages].tolist(), self._table.rows["host"][pages].tolist()
        bills = [pair for pair in zip(keys, hosts, strict=True) if pair[0] not in self._paid]
        self._paid.update(compress(bills, self._planner.account.spend([[h] for _, h in bills])))

    def _picks(self, pages: Indices, reasons: np.ndarray) -> Picks:
        keys = self._table.keys[pages].tolist()
        return dict(zip(keys, map(FetchReason, reasons.tolist()), strict=True))

    def _enqueue(self, picks: Picks) -> None:
        """Leave pages to any worker. One that is not made is refunded by the next run."""
        for key in picks:
            self._paid.pop(key, None)
        self._context.leases.enqueue({key: (reason, 0.0) for key, reason in picks.items()})
