"""One namespace at one moment, as the planner of a run that started now would see it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import Heartbeat, current_run
from scrapy_freshness.pages.page import Indices, Mask, Record
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import RunLog, run_logs
from scrapy_freshness.report.bars import waiting
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

# A missing or damaged response takes only one download.
_ALWAYS = [
    reason
    for reason in FetchReason
    if reason.role in ("entry", "forced", "unstored")
    and reason not in (FetchReason.NOT_STORED, FetchReason.DAMAGED)
]
_RECENT_RUNS = 15
_TELLING = 0.2  # the reliability from which a source of hints counts
_NAMING_PAGES = 30  # whose URLs name a cluster


class Snapshot:
    """It plans a run without joining one, so it writes nothing. Arrays follow `table`."""

    def __init__(
        self, store: Store, config: Config, namespace: str, inherited: Sequence[str] = ()
    ) -> None:
        """`inherited` names the settings that were taken from the last run."""
        self.store, self.namespace, self.inherited = store, namespace, inherited
        self.run, self.logs, membership = current_run(store), run_logs(store), store.members()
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
        context = Context(store, self.config)
        goes_on = self.workers and config.continuous
        self.next_run = context.run.id = self.run.id if self.run and goes_on else values.new_id()
        self.planner = Planner(context)
        self.estimates, self.table = self.planner.estimates, self.planner.table
        self.forecast = self.estimates.forecast
        self.table.refresh()
        with waiting("Planning", len(self.table)):
            self.eligibility, self.reasons = self.planner.dry_run()
            self.counted = self.eligibility.counted
            self.stale = self.forecast.stale()
            self.weights = self.estimates.weights(self.counted)

    @cached_property
    def every_run(self) -> Mask:
        """The pages that a run downloads whatever the time."""
        lists = (self.eligibility.due == FetchReason.LIST) & (self.reasons != FetchReason.NONE)
        return np.asarray(np.isin(self.reasons, _ALWAYS) | lists)

    @property
    def has_hints(self) -> bool:
        """Whether sitemaps, feeds or list pages tell a run which pages have changed."""
        sources = (source for source in self.forecast.sources() if source.kind != "unlinked")
        return any(source.checks and source.reliability > _TELLING for source in sources)

    @property
    def last_log(self) -> RunLog | None:
        """None while the last run is under way, and after it was cut short."""
        if not (self.run and self.logs) or self.logs[-1].time < self.run.started:
            return None
        return None if self.workers and self.run.mode != "continuous" else self.logs[-1]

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
        """Their revisits a second."""
        revisits = sum(log.fetched - log.new for log, _ in self.recent)
        seconds = sum(gap for _, gap in self.recent)
        return revisits / seconds if revisits and seconds else None

    @property
    def pace(self) -> float | None:
        """Revisits a second from now on."""
        if not (budget := self.config.budget):
            return self.recent_pace
        period = budget.period or self.run_gap
        return budget.allowance(int(self.counted.sum())) / period if period else None

    @cached_property
    def next_visits(self) -> NDArray[np.float64]:
        # A continuous worker follows the target itself, but a batch run reaches it only at its end.
        by_target = self.config.continuous and not self.config.budget
        pace = None if by_target else self.pace
        return self.forecast.next_visits(self.weights, self.estimates.max_intervals(), pace)

    def records(self, indices: Indices | Sequence[int]) -> list[Record]:
        stored = self.store.read("record", self.table.keys[np.asarray(indices, np.intp)].tolist())
        return [Record.load(data) or Record() for data in stored]

    def cluster(self, cluster: int) -> tuple[str, Indices]:
        """Its name and its pages. The name is the user's, or else what their URLs share."""
        among = self.counted[: self.table.seen]
        pages = np.flatnonzero((self.forecast.clusters() == cluster) & among)
        records = self.records(pages[:_NAMING_PAGES])
        urls = list({record.url for record in records})
        shared = commonprefix(urls)  # noqa: RUF071  (by character, as in /product-*)
        return records[0].cluster or shared + "*" * (len(urls) > 1), pages
