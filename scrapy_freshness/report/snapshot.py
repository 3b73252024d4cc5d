"""One namespace at one moment, as the planner of a run that started now would see it.

No other module of `report` calls the frontier or the planner, except for `why`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import msgspec
import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.changes.entries import Kind
from scrapy_freshness.changes.held import Cause, held_back
from scrapy_freshness.config import Config
from scrapy_freshness.detection import Site
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import Heartbeat, current_run
from scrapy_freshness.frontier.hosts import SITES
from scrapy_freshness.frontier.pauses import pause_ends
from scrapy_freshness.lists.state import LISTS, ListState
from scrapy_freshness.pages.page import Flag, Indices, Mask, Record, read_records
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import RunLog, count_pages, last_settings, run_logs
from scrapy_freshness.report import progress
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

# A missing or damaged response takes only one download.
_ALWAYS = [
    reason
    for reason in FetchReason
    if reason.group in ("entry", "forced", "unstored")
    and reason not in (FetchReason.NOT_STORED, FetchReason.DAMAGED)
]
_RECENT_RUNS = 15
_USEFUL = 0.2  # the reliability from which a source of hints counts
_NAMING_PAGES = 30  # whose URLs name a cluster


class BudgetUse(msgspec.Struct):
    limit: str
    allowance: float  # revisits for each run or period
    spent: int  # by the last run, or by the one under way
    available: int  # to a run that started now


class Snapshot:
    """Plans a run without joining one, so it writes nothing. Its arrays follow `table`."""

    def __init__(self, store: Store, settings: Mapping[Any, Any], namespace: str) -> None:
        """A setting that is not among `settings` is taken from the last run."""
        self.store, self.namespace = progress.with_scan_bars(store), namespace
        self.inherited = {n: v for n, v in last_settings(store).items() if n not in settings}
        config = Config.from_settings({**settings, **self.inherited})
        self.run, self.logs, membership = current_run(store), run_logs(store), store.members()
        self.last_ended = self.logs[-1] if self.logs else None
        """The log of the last run that ended. A later run may have started since."""
        # Entries without a heartbeat are editors, such as `forget`.
        self.workers = [
            (heartbeat, membership.now - worker.seen)
            for worker in membership.workers
            if worker.info and (heartbeat := values.decode(worker.info, Heartbeat))
        ]
        # The last run may have had another clock, or another machine's.
        ended = self.last_log.time if self.last_log else 0
        self.now = max(config.clock(), self.run.started if self.run else 0, ended)
        mode = "batch" if config.mode == "full" else config.mode
        self.config = replace(config, mode=mode, clock=lambda: self.now)
        goes_on = self.workers and config.continuous
        run = self.run.id if self.run and goes_on else values.new_id()
        self._context = Context(self.store, self.config, run=run)
        self._planner = Planner(self._context)
        self.estimates, self.table = self._planner.estimates, self._planner.table
        self.forecast = self.estimates.forecast
        self.table.refresh()
        with progress.waiting("Planning", len(self.table)):
            self.eligibility, self.reasons = self._planner.dry_run()
            self.counted, self.lists = self.eligibility.counted, self._planner.lists.lists
            self.stale = self.forecast.stale()
            self.weights = self.estimates.weights(self.counted)

    @cached_property
    def page_counts(self) -> dict[str, int]:
        """The number of pages in each state, by its key in `status --json`."""
        table, eligibility, gone = self.table, self.eligibility, self.table.has(Flag.GONE)
        alive = eligibility.in_plan & ~gone & (table.rows["obstacle"] != FetchReason.REFUSED)
        return {
            "pages": count_pages(table, self.counted),
            "unfetched": int((alive & ~table.has(Flag.SEEN)).sum()),
            "failing": int(eligibility.failing.sum()),
            "gone": int(gone.sum()),
            "unlinked": int((~eligibility.linked & ~gone).sum()),
        }

    @cached_property
    def held(self) -> Counter[tuple[Kind | None, Cause]]:
        """The number of records that the change feed holds back, by their kind and cause."""
        return Counter((change.event.kind, cause) for change, cause in held_back(self.store))

    def expected_freshness(self) -> float | None:
        """Return the share of the pages that are up to date now, or None without pages."""
        if not (self.counted | self.eligibility.failing).any():
            return None
        # What a run could not check, it did not claim. Nothing has been checked since.
        claimed = self.last_log.fresh_after if self.last_log and not self.workers else 1.0
        return min(self._planner.freshness(self.eligibility, entry_failed=False), claimed)

    def needed_for_target(self) -> int:
        """Return the revisits that FRESHNESS_TARGET would take without a budget."""
        may, longest = self.eligibility.may[: self.table.seen], self.estimates.max_intervals()
        # The lists that are read by their rows keep to the target by themselves.
        weights = self.weights * ~self.eligibility.by_rows[: self.table.seen]
        return len(self.forecast.rank(may, weights, longest, count=None, overdue=0).picks)

    def budget_use(self) -> BudgetUse | None:
        if not self.config.budget:
            return None
        budget = BudgetAccount(self.store, self.config)
        spent = budget.account.spent if self.run and budget.account.run == self.run.id else 0
        budget.advance(self._context.fleet.run.id, self.now, {0: int(self.counted.sum())})
        return BudgetUse(str(self.config.budget), budget.allowance(), spent, budget.available or 0)

    @cached_property
    def every_run(self) -> Mask:
        """The pages that a run downloads whatever the time."""
        lists = (self.eligibility.due == FetchReason.LIST) & (self.reasons != FetchReason.REPLAY)
        return np.asarray(np.isin(self.reasons, _ALWAYS) | lists)

    @property
    def has_hints(self) -> bool:
        """Whether sitemaps, feeds or list pages tell a run which pages have changed."""
        sources = (source for source in self.forecast.sources() if source.kind != "unlinked")
        return any(source.checks and source.reliability > _USEFUL for source in sources)

    @property
    def last_log(self) -> RunLog | None:
        """The log of the last run that started. None while it runs, or if it was cut short."""
        if not (self.run and self.logs) or self.logs[-1].time < self.run.started:
            return None
        return None if self.workers and self.run.mode != "continuous" else self.logs[-1]

    @property
    def interrupted(self) -> bool:
        """Whether the last run that started was stopped or killed."""
        return bool(self.run and not self.workers and not self.last_log)

    @cached_property
    def run_gap(self) -> float | None:
        """The usual time between batch runs, once there have been two."""
        times = [log.time for log in self.logs[-_RECENT_RUNS:]]
        if self.config.continuous or len(times) < 2:
            return None
        return float(np.median(np.diff(times))) or None

    @cached_property
    def recent(self) -> list[tuple[RunLog, float]]:
        """The last runs that followed a plan, each with the time since the run before."""
        pairs = pairwise(self.logs[-_RECENT_RUNS:])
        return [(log, log.time - before.time) for before, log in pairs if log.mode != "full"]

    @property
    def recent_pace(self) -> float | None:
        """The revisits a second of the `recent` runs."""
        revisits = sum(log.fetched - log.new for log, _ in self.recent)
        seconds = sum(gap for _, gap in self.recent)
        return revisits / seconds if revisits and seconds else None

    @property
    def pace(self) -> float | None:
        """The revisits a second to expect from now on."""
        if not (budget := self.config.budget):
            return self.recent_pace
        period = budget.period or self.run_gap
        return budget.allowance(int(self.counted.sum())) / period if period else None

    def next_visit(self, index: int) -> float:
        """Estimate when a counted page will next be downloaded."""
        # A continuous worker follows the target itself, but a batch run reaches it only at its end.
        by_target = self.config.continuous and not self.config.budget
        pace, longest = None if by_target else self.pace, self.estimates.max_intervals()
        return float(self.forecast.next_visits(self.weights, longest, pace)[index])

    def rests_until(self, index: int, url: str) -> float | None:
        """Return when a page's back-off and its host's pause end, if that is still to come."""
        until = float(backoff.rests_until(self.table, self.config, self.now)[index])
        if self.eligibility.paused[index]:
            until = max(until, pause_ends(self.store, urls.host(url)))
        return until if self.now < until else None

    def unlinked_since(self, index: int) -> float | None:
        """Return when the spider stopped asking for a page, if it has."""
        rows = self._planner.unlinked.rows
        return next(map(float, rows["since"][rows["key"] == self.table.keys[index]]), None)

    @cached_property
    def answered(self) -> Mask:
        """The pages that the last run that started has downloaded or replayed."""
        is_stamped = self.table.rows["run"] == (self.run.id if self.run else -1)
        return np.asarray(is_stamped & ~self.table.has(Flag.QUEUED))

    def last_reading(self, list_id: int) -> ListState | None:
        """Return a list's state, if the last run that started has read it by its rows."""
        state = self._list_states.get(str(list_id))
        return state if state and self.run and state.time >= self.run.started else None

    @cached_property
    def _list_states(self) -> dict[str, ListState]:
        return dict(values.load_all(self.store, LISTS, ListState))

    def ignored_regions(self) -> Iterator[tuple[int, str, str, str]]:
        """Yield the count, host, region and reason of each difference that was ignored as noise."""
        for host, data in self.store.entries(SITES):
            for noise in Site.load(data).noise():
                yield noise.count, host, noise.region, noise.reason

    def records(self, indices: Indices | Sequence[int]) -> list[Record]:
        return read_records(self.store, self.table.keys[np.asarray(indices, np.intp)].tolist())

    def cluster(self, cluster: int) -> tuple[str, Indices]:
        """Return a cluster's name and pages. The name is the user's, or what the URLs share."""
        among = self.counted[: self.table.seen]
        pages = np.flatnonzero((self.forecast.clusters() == cluster) & among)
        records = self.records(pages[:_NAMING_PAGES])
        distinct = list({record.url for record in records})
        shared = commonprefix(distinct)  # noqa: RUF071  (by character, as in /product-*)
        return records[0].cluster or shared + "*" * (len(distinct) > 1), pages
