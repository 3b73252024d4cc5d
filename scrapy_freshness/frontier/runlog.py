"""What each run achieved, and the settings that the last one planned by."""

import math

import msgspec
import numpy as np

from scrapy_freshness.config import PREFIX, Config
from scrapy_freshness.frontier import documents
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.page import Flag, Mask
from scrapy_freshness.frontier.planner import Planner
from scrapy_freshness.frontier.table import PageTable
from scrapy_freshness.stores.protocol import Store

_RUNS = "runs"
_KEPT_RUNS = 2000
_SETTINGS = "settings"
_PLANNING_FIELDS = (
    "emit",
    "budget",
    "host_budget",
    "target",
    "objective",
    "min_interval",
    "max_interval",
    "entry_interval",
    "keep_unlinked",
)


class RunLog(msgspec.Struct):
    """A run, or an hour of a continuous one, as its last worker saw it."""

    time: float
    mode: str
    budget: str | None
    pages: int
    fetched: int
    skipped: int
    new: int
    changed: int
    failing: int
    fresh_before: float | None  # the expected share of up-to-date pages when planning began
    fresh_after: float
    would_skip: int | None = None  # in full mode: what a batch run would have saved,
    would_miss: int | None = None  # and the changes that it would have left for later


def run_logs(store: Store) -> list[RunLog]:
    logs = dict(documents.load_all(store, _RUNS, RunLog))
    return sorted(logs.values(), key=lambda log: log.time)


def count_pages(table: PageTable, pages: Mask) -> int:
    """A start URL that is also linked to is fetched twice, but to a user it is one page."""
    addresses, starts = table.rows["address"], table.has(Flag.START)
    linked = np.isin(addresses[pages & starts], addresses[pages & ~starts])
    return int(pages.sum() - linked.sum())


def log_run(context: Context, planner: Planner, since: float, rehearsal: set[int] | None) -> RunLog:
    """Call after `Planner.save`."""
    table, config, standing = planner.survey.table, context.config, planner.standing()
    fetched = standing.fetched
    if config.continuous:
        fetched = (table.rows["attempted"] >= since) & (table.rows["run"] != 0)
    first, changed = fetched & table.has(Flag.FIRST), fetched & table.has(Flag.CHANGED)
    log = RunLog(
        time=context.now(),
        mode=config.mode,
        budget=str(config.budget) if config.budget else None,
        pages=count_pages(table, standing.counted),
        fetched=int(fetched.sum()),
        skipped=int((standing.counted & ~fetched).sum()),
        new=int(first.sum()),
        changed=int(changed.sum()),
        failing=int(((table.rows["failures"] > 0) & ~table.has(Flag.GONE)).sum()),
        fresh_before=planner.fresh_before,
        fresh_after=planner.survey.freshness(standing.counted),
    )
    if rehearsal is not None:
        entry = table.has(Flag.START) & (
            table.has(Flag.EVER_REQUESTS) | ~table.has(Flag.EVER_ITEMS)
        )
        entry |= table.has(Flag.LOGIN)
        skipped = fetched & table.has(Flag.SEEN) & ~first & ~entry & ~table.mask(list(rehearsal))
        log.would_skip, log.would_miss = int(skipped.sum()), int((skipped & changed).sum())
    _keep(context.store, log)
    return log


def _keep(store: Store, log: RunLog) -> None:
    """The logs form a ring, so that the table stays small and no run has to read it."""
    number = (documents.load(store, _RUNS, int) or 0) + 1
    documents.save(store, str(number % _KEPT_RUNS), log, _RUNS)
    documents.save(store, _RUNS, number)


def note_settings(store: Store, config: Config) -> None:
    """Settings given with `-s` reach the crawl alone, but the commands describe its plan."""
    default, settings = Config(), {}
    for name in _PLANNING_FIELDS:
        value = getattr(config, name)
        if value != getattr(default, name):
            settings[PREFIX + name.upper()] = "forever" if value == math.inf else str(value)
    # A full run is an exception between batch runs.
    if config.continuous:
        settings[f"{PREFIX}MODE"] = config.mode
    documents.save(store, _SETTINGS, settings)


def last_settings(store: Store) -> dict[str, str]:
    """Those of the last run's planning settings that differ from the defaults."""
    return documents.load(store, _SETTINGS, dict[str, str]) or {}
