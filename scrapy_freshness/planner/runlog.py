"""What each run achieved, and the settings that the last one planned by."""

import json
import math
from collections.abc import Mapping

import msgspec
import numpy as np

from scrapy_freshness.config import PREFIX, Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Flag, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_RUNS = "runs"
_OTHER_REQUESTS = ("follow_ups", "sitemaps", "untracked")
_KEPT_RUNS = 2000
_SETTINGS = "settings"
_PLANNING_FIELDS = (
    "emit",
    "replay",
    "budget",
    "host_budget",
    "target",
    "objective",
    "min_interval",
    "max_interval",
    "entry_interval",
    "keep_unlinked",
    "url_weights",
    "pagerank",
    "depth_weight",
    "weigh_by_size",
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
    totals: tuple[int, int] = (0, 0)  # the visits and the changes in all pages' histories
    reasons: dict[str, int] = {}  # the fetched pages, by the slug of their FetchReason
    other: dict[str, int] = {}  # its last worker's requests for no page, by their stat
    entry_failure: str | None = None
    sampled: int = 0  # the pages of its blind sample,
    sample_changed: int = 0  # how many of them had changed,
    sample_expected: float = 0.0  # and how many the forecast had expected to
    too_soon: int = 0  # the hinted pages that FRESHNESS_MIN_INTERVAL has kept back


class _Settings(msgspec.Struct):
    given: dict[str, str]  # by field of `Config`, as `-s` takes them
    continuous: bool = False
    has_impact: bool = False


def run_logs(store: Store) -> list[RunLog]:
    logs = dict(values.load_all(store, _RUNS, RunLog))
    latest = values.load(store, _RUNS, int) or 0
    # By their places in the ring, since a run may have had a wrong clock.
    return [
        logs[name] for name in sorted(logs, key=lambda name: (int(name) - latest - 1) % _KEPT_RUNS)
    ]


def count_pages(table: PageTable, pages: Mask) -> int:
    """A start URL that is also linked to is fetched twice, but to a user it is one page."""
    addresses, starts = table.details["address"][:], table.has(Flag.START)
    twins = pages & ~starts & np.isin(addresses, addresses[pages & starts])
    return int(pages.sum()) - len(np.unique(addresses[twins]))


def log_run(
    context: Context, planner: Planner, since: float = 0.0, dry_run: Keys | None = None
) -> RunLog:
    """Save the planner's state, and log the run. `dry_run` is what a batch run would download."""
    table, config, eligibility = planner.table, context.config, planner.save()
    fetched, counted = eligibility.downloaded, eligibility.counted
    if config.continuous:
        fetched = fetched & (table.rows["attempted"] >= since)
    reasons, counts = np.unique(table.rows["reason"][fetched], return_counts=True)
    first, changed = fetched & table.has(Flag.FIRST), fetched & table.has(Flag.CHANGED)
    sample = planner.sample_result
    is_recent = context.now() - table.rows["attempted"] < config.min_interval
    kept_back = (counted & is_recent & ~fetched)[: table.seen] & (not config.continuous)
    log = RunLog(
        time=context.now(),
        mode=config.mode,
        budget=str(config.budget) if config.budget else None,
        pages=count_pages(table, counted),
        fetched=int(fetched.sum()),
        skipped=int((counted & ~fetched).sum()),
        new=int(first.sum()),
        changed=int(changed.sum()),
        failing=int(eligibility.failing.sum()),
        fresh_before=planner.fresh_before,
        fresh_after=planner.freshness(eligibility),
        other={name: context.take_total(f"requests/{name}") for name in _OTHER_REQUESTS},
        entry_failure=context.entry_failure,
        too_soon=int((kept_back & planner.estimates.forecast.hinted()).sum()),
        sampled=sample.pages,
        sample_changed=sample.changed,
        sample_expected=sample.expected,
        reasons={
            FetchReason(r).slug: int(n) for r, n in zip(reasons.tolist(), counts, strict=True)
        },
    )
    history = table.histories
    log.totals = int(history["visits"][:].sum()), int(history["changes"][:].sum())
    number = values.load(context.store, _RUNS, int) or 0
    if config.continuous:
        # A page may have been fetched several times since the last log.
        last = values.load(context.store, str(number % _KEPT_RUNS), RunLog, _RUNS)
        visits, changes = last.totals if last else (0, 0)
        log.fetched = max(log.fetched, log.totals[0] - visits)
        log.changed = max(log.changed, log.totals[1] - changes)
    if dry_run is not None:
        skipped = fetched & (table.rows["reason"] == FetchReason.FULL) & ~table.mask(dry_run)
        log.would_skip, log.would_miss = int(skipped.sum()), int((skipped & changed).sum())
    _keep(context.store, log, number + 1)
    return log


def _keep(store: Store, log: RunLog, number: int) -> None:
    """The logs form a ring, so that the table stays small and no run has to read it."""
    values.save(store, str(number % _KEPT_RUNS), log, _RUNS)
    values.save(store, _RUNS, number)


def note_settings(store: Store, config: Config) -> None:
    """Settings given with `-s` reach the crawl alone, but the commands describe its plan."""
    default = Config(emit="changed" if config.continuous else "all")
    chosen = {name: getattr(config, name) for name in _PLANNING_FIELDS}
    given = {name: _text(v) for name, v in chosen.items() if v != getattr(default, name)}
    if not config.continuous:
        given.pop("entry_interval", None)
    values.save(store, _SETTINGS, _Settings(given, config.continuous, bool(config.impact)))


def last_settings(store: Store) -> dict[str, object]:
    """Those of the last run's planning settings that differ from the defaults."""
    noted = values.load(store, _SETTINGS, _Settings) or _Settings({})
    given: dict[str, object] = {n: v for n, v in noted.given.items() if n in _PLANNING_FIELDS}
    # A full run is an exception between batch runs, so only this mode carries over.
    if noted.continuous:
        given["mode"] = "continuous"
    # The plan asks only whether there is a hook, and no code is imported on a store's word.
    if noted.has_impact:
        given["impact"] = lambda *_: None
    return {PREFIX + name.upper(): value for name, value in given.items()}


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return json.dumps(value)
    if isinstance(value, float):
        return "forever" if value == math.inf else np.format_float_positional(value, trim="-")
    return str(value)
