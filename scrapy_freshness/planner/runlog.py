"""What each run achieved, and the settings that the last one planned by."""

import json
import math
from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np

from scrapy_freshness.config import PREFIX, Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.health import FLOOR, Health, RunVerdict
from scrapy_freshness.pages.page import Flag, Keys, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.planner.allowance import SITEMAPS, UNLINKED, settle_own
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_RUNS = "runs"
_OTHER_REQUESTS = ("follow_ups", "untracked")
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
    "rebuild_lists",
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
    other: dict[str, int] = {}  # requests for no page, by their stat; the spider's are one worker's
    entry_failure: str | None = None
    sampled: int = 0  # the pages of its blind sample,
    sample_changed: int = 0  # how many of them had changed,
    sample_expected: float = 0.0  # and how many the forecast had expected to
    too_soon: int = 0  # the hinted pages that FRESHNESS_MIN_INTERVAL has kept back
    verdict: RunVerdict = "ok"
    findings: list[str] = []  # the sentences that explain it
    unasked: int = 0  # the fetched pages of lists that the spider then did not ask for

    @property
    def full_crawl(self) -> int:
        """The downloads of a full crawl. A continuous hour may have fetched a page often."""
        if self.mode == "continuous":
            return self.pages
        return self.fetched + self.skipped - self.reasons.get(UNLINKED, 0) - self.unasked

    @property
    def spent(self) -> int:
        """The downloads of pages, lost ones included, and the requests for sitemaps and feeds."""
        return self.fetched + self.other.get(SITEMAPS, 0)

    @property
    def saved(self) -> int:
        """How many fewer requests than a full crawl it has made. Negative if it has made more."""
        return self.full_crawl - self.spent


class _Settings(msgspec.Struct):
    given: dict[str, str]  # by field of `Config`, as `-s` takes them
    continuous: bool = False
    has_impact: bool = False


def run_logs(store: Store) -> list[RunLog]:
    logs = dict(values.load_all(store, _RUNS, RunLog))
    latest = _last_number(store)
    # By their places in the ring, since a run may have had a wrong clock.
    return [
        logs[name] for name in sorted(logs, key=lambda name: (int(name) - latest - 1) % _KEPT_RUNS)
    ]


def amend_verdict(store: Store, log: RunLog, health: Health) -> None:
    """Bring the log that was last written up to what has come out since, such as a failed feed."""
    if log.findings != health.reasons:
        log.verdict, log.findings = health.verdict, health.reasons
        values.save(store, str(_last_number(store) % _KEPT_RUNS), log, _RUNS)


def count_pages(table: PageTable, pages: Mask) -> int:
    """Count pages as a user would: a start URL that is also linked to is one, not two."""
    addresses, starts = table.details["address"][:], table.has(Flag.START)
    twins = pages & ~starts & np.isin(addresses, addresses[pages & starts])
    return int(pages.sum()) - len(np.unique(addresses[twins]))


class RunLogger:
    """Logs a run, or each stretch of one that stays open."""

    def __init__(self, context: Context, planner: Planner, since: float = -math.inf) -> None:
        self._context, self._planner, self._counted = context, planner, Counter[str]()
        self.since = since
        """When the stretch began."""

    def write(
        self, eligibility: Eligibility, entry_failure: str | None, dry_run: Keys | None = None
    ) -> RunLog:
        """Call once the planner is saved. `dry_run` is what a batch run would have downloaded."""
        context, planner, table = self._context, self._planner, self._planner.table
        config, counted, rows = context.config, eligibility.counted, table.rows
        counts = context.counts()
        fetched = eligibility.downloaded & (rows["attempted"] >= self.since)
        fetched &= rows["reason"] != FetchReason.UNLINKED  # these are among the own requests
        changed = fetched & table.has(Flag.CHANGED)
        kept_back = counted & ~fetched & (context.now() - rows["attempted"] < config.min_interval)
        reasons = Counter(rows["reason"][fetched].tolist())
        log = RunLog(
            time=context.now(),
            mode=config.mode,
            budget=str(config.budget) if config.budget else None,
            pages=count_pages(table, counted),
            fetched=int(fetched.sum()),
            skipped=int((counted & ~fetched).sum()),
            new=int((fetched & table.has(Flag.FIRST)).sum()),
            changed=int(changed.sum()),
            failing=int(eligibility.failing.sum()),
            fresh_before=planner.fresh_before,
            fresh_after=planner.freshness(eligibility, entry_failed=bool(entry_failure)),
            totals=(
                int(table.histories["visits"][:].sum()),
                int(table.histories["changes"][:].sum()),
            ),
            reasons={FetchReason(reason).slug: reasons[reason] for reason in sorted(reasons)},
            other={name: (counts - self._counted)[f"requests/{name}"] for name in _OTHER_REQUESTS},
            entry_failure=entry_failure,
            sampled=planner.sample.pages,
            sample_changed=planner.sample.changed,
            sample_expected=planner.sample.expected,
            too_soon=int((kept_back[: table.seen] & planner.estimates.forecast.hinted()).sum()),
        )
        if log.fresh_after < config.floor:
            finding = (
                f"The run has ended with {log.fresh_after:.1%} up to date, under FRESHNESS_FLOOR."
            )
            context.health.fail(FLOOR, finding)
        log.verdict, log.findings = context.health.verdict, context.health.reasons
        number = _last_number(context.store)
        if config.continuous:
            # A page may have been fetched several times since the last log.
            last = values.load(context.store, str(number % _KEPT_RUNS), RunLog, _RUNS)
            visits, changes = last.totals if last else (0, 0)
            log.fetched, log.too_soon = max(log.fetched, log.totals[0] - visits), 0
            log.changed = max(log.changed, log.totals[1] - changes)
        own = settle_own(context.store, pages=log.full_crawl, saved=max(log.saved, 0))
        log.unasked = own.get(FetchReason.PAGINATION.slug, 0)
        log.other[SITEMAPS] = own.get(SITEMAPS, 0)
        for slug, count in own.items():
            if slug != SITEMAPS and count:
                log.fetched += count
                log.reasons[slug] = log.reasons.get(slug, 0) + count
        if dry_run is not None:
            skipped = fetched & (rows["reason"] == FetchReason.FULL) & ~table.mask(dry_run)
            log.would_skip, log.would_miss = int(skipped.sum()), int((skipped & changed).sum())
        # The logs form a ring, so that the table stays small and no run has to read it.
        values.save(context.store, str((number + 1) % _KEPT_RUNS), log, _RUNS)
        values.save(context.store, _RUNS, number + 1)
        self.since, self._counted = context.now(), counts
        return log


def note_settings(store: Store, config: Config) -> None:
    """Store the planning settings for the verbs, since those given with `-s` do not reach them."""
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


def _last_number(store: Store) -> int:
    """The number of the log that was last written. The first is 1."""
    return values.load(store, _RUNS, int) or 0


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return json.dumps(value)
    if isinstance(value, float):
        return "forever" if value == math.inf else np.format_float_positional(value, trim="-")
    return str(value)
