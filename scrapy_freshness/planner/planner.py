"""What every way of planning needs: the table, the model, the budget and the unlinked pages."""

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.model import Listing
from scrapy_freshness.model.arrays import among
from scrapy_freshness.model.samples import LEAST_SAMPLE
from scrapy_freshness.pages.page import Flag, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.doubts import LinkDoubts, absorbed, cut_off
from scrapy_freshness.planner.eligibility import Eligibility, Reasons, entry_chain, list_pages
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.planner.index import PageIndex
from scrapy_freshness.planner.plan import UNWANTED, Plan, retry_allowance
from scrapy_freshness.planner.sampling import Sample, SampleResult
from scrapy_freshness.stores import values

_ASKED = "asked"
"""The table in which a worker that leaves a run puts the keys that its spider asked for."""


class Planner:
    def __init__(self, context: Context) -> None:
        self.estimates = PageEstimates(context.store, context.config)
        self.table = self.estimates.table
        self.unlinked = Unlinked(context.store, context.config.keep_unlinked)
        self.account = BudgetAccount(context.store, context.config)
        self.fresh_before: float | None = None
        """The expected share of pages that were up to date when planning began."""
        self.sample: Sample | None = None
        self._doubts = LinkDoubts(context.store)
        self._missing: Keys = np.zeros(0, np.uint64)  # not asked for, by a run that is doubted
        self._context = context
        self._hints: list[Listing] = []

    def reload(self) -> None:
        """Read again what another worker may have saved."""
        self.estimates.reload()
        self.unlinked.reload()

    def look(self, asked: Keys | None = None) -> Eligibility:
        """Catch up with the store. Indices from before are void."""
        self._context.deliveries.refresh()
        self._context.pauses.refresh()
        self.table.refresh()
        return self._eligibility(self.table.mask([] if asked is None else asked))

    def index(self) -> PageIndex:
        """Whoever looks a page up has been asked for it, so every page counts as linked."""
        kept = self.look().kept
        eligibility = self._eligibility(np.ones(len(self.table), bool))
        eligibility.kept = kept
        return PageIndex(self.table, eligibility, budgeted=self._context.config.has_budget)

    def learn(self, eligibility: Eligibility) -> None:
        """Bring the model up to the last `look`."""
        context, hints, self._hints = self._context, self._hints, []
        self.estimates.learn(context.now(), hints)
        freshness = self.estimates.freshness(eligibility.counted)
        if self.fresh_before is None:
            self.fresh_before = freshness
        pages = int(eligibility.counted.sum())
        context.gauges = context.gauges | {"pages": pages, "expected_freshness": freshness}

    def begin_sample(self, eligibility: Eligibility, time: float, budget: int | None) -> Sample:
        """Call after `learn`."""
        # The entry chain is downloaded in any case.
        pages = int((eligibility.counted & ~entry_chain(self.table)).sum())
        self.sample = Sample(self.estimates, time, pages, budget)
        return self.sample

    @property
    def is_doubted(self) -> bool:
        """Whether the last `unlink` found too many pages missing to believe it."""
        return bool(len(self._missing))

    def has_gaps(self) -> bool:
        """Whether a list fails, so that nobody knows what it holds now."""
        table, linked = self.table, ~self.unlinked.mask(self.table)
        failing = (table.rows["failures"] > 0) & ~table.has(Flag.GONE) & linked
        return bool((failing & (list_pages(table, linked) | (table.rows["items"] > 1))).any())

    @property
    def sample_result(self) -> SampleResult:
        return self.sample.result if self.sample else SampleResult()

    def freshness(self, eligibility: Eligibility) -> float:
        """The expected share of up-to-date pages among those that the spider should have.

        What could not be checked is not claimed: a page that fails, is missing from a doubted run
        or is cut off, and of the other replayed ones the share in which the sample has failed.
        """
        table, sample = self.table, self.sample_result
        fresh = np.zeros(len(table), np.float32)
        fresh[: table.seen] = 1 - self.estimates.forecast.stale()
        checked = (
            0
            if self._context.entry_failure
            else 1 - sample.failed / max(sample.pages + sample.failed, 1)
        )
        fresh[~eligibility.downloaded] *= checked
        missing = table.mask(self._missing)
        unchecked = cut_off(table, eligibility.in_plan & ~missing, self.unlinked)
        unchecked |= eligibility.failing
        fresh[unchecked | missing] = 0
        wanted = eligibility.counted | unchecked
        return float(fresh[wanted].mean()) if wanted.any() else 1.0

    def open_account(self, eligibility: Eligibility, ahead: float = 0.0) -> None:
        """Read the budget's account, and add what has been earned."""
        context, table = self._context, self.table
        found_now = eligibility.downloaded & table.has(Flag.FIRST) & (not context.config.continuous)
        hosts = table.rows["host"][eligibility.counted & ~found_now]
        names, counts = np.unique(hosts, return_counts=True)
        self.account.reload()
        pages = dict(zip(names.tolist(), counts.tolist(), strict=True))
        self.account.advance(context.run.id, context.now(), pages, ahead)

    def refund(self, revisits: int) -> None:
        """The last run was charged for so many that it did not make."""
        if revisits:
            self.account.reload()
            self.account.charge(None, -min(revisits, self.account.account.spent))
            self.account.save()

    def dry_run(self) -> tuple[Eligibility, Reasons]:
        """Why a batch run that began now would download each page. Writes nothing."""
        eligibility = self.look()
        self.learn(eligibility)
        self.open_account(eligibility)
        reasons = eligibility.must.copy()
        reasons[entry_chain(self.table) & eligibility.linked] = FetchReason.ENTRY
        reasons[~eligibility.in_plan] = FetchReason.NONE
        open_pages, available = eligibility.in_plan & (reasons == 0), self.account.available
        plan = Plan(self.estimates, self.account, open_pages)
        plan.add_duties(eligibility, retry_allowance(available))
        overdue = len(self.table) if available is None else available // 2
        plan.add_picks(
            eligibility, open_pages, self._context.now(), overdue=overdue, sampling=False
        )
        plan.join_series(open_pages, np.zeros(len(self.table), bool))
        self.account.reload()
        return eligibility, np.where(plan.ranks != UNWANTED, plan.reasons, reasons).astype(np.uint8)

    def report_asked(self, asked: Keys) -> None:
        """Tell the run's last worker what this one's spider has asked for."""
        context = self._context
        values.save(context.store, str(context.worker), (context.run.id, asked.tobytes()), _ASKED)

    def unlink(self, asked: Keys, *, spare: int = 0) -> None:
        """The spider has asked for all that it will, but for the pages with a flag of `spare`."""
        context, table = self._context, self.table
        table.refresh()
        linked, before = table.mask(asked), table.mask(self.unlinked.saved["key"])
        for _, (run, keys) in values.load_all(context.store, _ASKED, tuple[int, bytes]):
            if run == context.run.id:
                linked |= table.mask(np.frombuffer(keys, np.uint64, len(keys) // 8))
        linked |= table.has(spare) & ~before
        # Pages that are kept lose nothing with their links.
        lost, pages = ~(linked | before | absorbed(table, linked)), int(np.count_nonzero(~before))
        # The URLs of a list's pages may hold cursors, which move with its rows.
        is_new = linked & table.has(Flag.FIRST) & (table.rows["run"] == context.run.id)
        series = table.rows["series"]
        lost &= (series == 0) | ~among(series, np.unique(series[is_new]))
        cut = int(np.count_nonzero(lost & cut_off(table, linked, self.unlinked)))
        is_doubted = not context.config.keep_unlinked and self._doubts.doubts(
            int(lost.sum()), cut, pages
        )
        self._missing = table.keys[lost & is_doubted]
        linked |= lost & is_doubted
        began = context.now() if context.config.continuous else context.run.started
        self.suspect(table.keys[~linked & ~self.unlinked.mask(table)])
        self.unlinked.replace(table.keys[~linked], began)

    def suspect(self, keys: Keys) -> None:
        """These pages have lost links, so they may well be gone."""
        context, rows = self._context, self.table.details[np.flatnonzero(self.table.mask(keys))]
        for host in np.unique(rows["host"]).tolist():
            addresses = rows["address"][rows["host"] == host]
            nothing = np.zeros(len(addresses))
            self._hints.append(Listing("unlinked", 0, host, context.now(), addresses, nothing))

    def save(self) -> Eligibility:
        """Keep what the model has learned, and forget the lost deliveries that are made good."""
        deliveries, eligibility = self._context.deliveries, self.look()
        if self.sample:
            self.sample.review(~eligibility.answered | eligibility.queued)
        if not self._context.config.continuous:
            changed = eligibility.downloaded & self.table.has(Flag.CHANGED)
            share = changed.sum() / max(eligibility.counted.sum(), LEAST_SAMPLE)
            self.estimates.forecast.events.note_changes(self._context.run.started, float(share))
        self.learn(eligibility)
        self.estimates.save()
        deliveries.forget_lost(
            np.unique(self.table.details["delivery"][np.flatnonzero(eligibility.lost)]).tolist()
        )
        return eligibility

    def save_unlinked(self) -> None:
        context, store = self._context, self._context.store
        self._doubts.save()
        context.count("pages/unlinked", self.unlinked.expire(context.now()))
        if reported := [name for name, _ in store.entries(_ASKED)]:
            store.put(_ASKED, dict.fromkeys(reported))

    def _eligibility(self, asked: Mask) -> Eligibility:
        return Eligibility(self._context, self.estimates, self.unlinked, asked)
