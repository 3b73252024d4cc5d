"""One namespace at one moment, as the planner of a run that started now would see it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.stores import values
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import Presence, current_run
from scrapy_freshness.pages.page import Flag, Indices, Mask, Record
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import RunLog, entry_chain, run_logs
from scrapy_freshness.report.bars import waiting
from scrapy_freshness.stores.protocol import Store

EVERY_RUN = ("entry", "forced", "unstored", "list")
"""The reasons to fetch a page that hold whatever the time."""

_RECENT_RUNS = 15
_TELLING = 0.2  # the reliability from which a source of hints counts


class Snapshot:
    """It rehearses a run without joining one, so it writes nothing. Arrays follow `table`."""

    def __init__(
        self, store: Store, config: Config, namespace: str, inherited: Sequence[str] = ()
    ) -> None:
        """`inherited` names the settings that were taken from the last run."""
        self.store, self.namespace, self.inherited = store, namespace, inherited
        self.run, self.logs, roll = current_run(store), run_logs(store), store.roll()
        # Entries without a presence are editors, such as `forget`.
        self.workers = [
            (presence, roll.now - worker.seen)
            for worker in roll.workers
            if worker.info and (presence := values.decode(worker.info, Presence))
        ]
        self.now = config.clock()
        mode = "batch" if config.mode == "full" else config.mode
        self.config = replace(config, mode=mode, clock=lambda: self.now)
        context = Context(store, self.config, self.run.code if self.run else 0, depth_limited=False)
        goes_on = self.run and self.workers and config.continuous
        context.run.id = self.run.id if self.run and goes_on else values.new_id()
        self.next_run = context.run.id
        self.planner = Planner(context)
        self.survey, self.reach = self.planner.survey, self.planner.reach
        self.table, self.forecast = self.survey.table, self.survey.forecast
        self._rehearse()

    def _rehearse(self) -> None:
        table = self.table
        table.refresh()
        # The crawl may have had another clock, or another machine's.
        self.now = max(self.now, float(table.rows["attempted"].max(initial=0)))
        with waiting("Planning", len(table)):
            if self.config.budget:
                table.picked[entry_chain(table)] = time.monotonic()  # it comes on top
            self.picked = table.mask(sorted(self.planner.rehearse()))
            self.standing = self.planner.standing()
            self.counted = self.standing.counted
            self.stale = self.forecast.stale()
            self.weights = self.survey.weights(self.counted)

    @cached_property
    def reasons(self) -> dict[str, Mask]:
        """The pages that a run would fetch now, each under the first reason that holds for it."""
        table, standing, picked = self.table, self.standing, self.picked
        overdue = np.zeros(len(table), bool)
        waited = self.now - table.histories["visited"][: table.seen]
        overdue[: table.seen] = waited >= self.survey.max_intervals()
        lists = table.has(Flag.LISTS) & self.counted & standing.usable & (not self.config.budget)
        reasons = {
            "entry": entry_chain(table) & ~self.reach.left & ~self.reach.orphaned,
            "forced": table.has(Flag.FORCED) & standing.on_top,
            "unstored": standing.on_top,
            "list": lists,
            "new": standing.new,
            "undelivered": standing.owed,
            "interrupted": picked & standing.due,
            "outdated": picked & standing.outdated,
            "retry": picked & standing.retries,
            "moved_link": picked & standing.awaited,
            "overdue": picked & overdue,
            "planned": picked,
        }
        free = np.ones(len(table), bool)
        for name, pages in reasons.items():
            reasons[name] = pages & free
            free &= ~pages
        return reasons

    @property
    def every_run(self) -> Mask:
        return np.asarray(np.any([self.reasons[name] for name in EVERY_RUN], axis=0))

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
        return self.forecast.next_visits(self.weights, self.survey.max_intervals(), pace)

    def records(self, indices: Indices | Sequence[int]) -> list[Record]:
        stored = self.store.read("record", self.table.keys[np.asarray(indices, np.intp)].tolist())
        return [Record.load(data) or Record() for data in stored]
