"""All that is known of one page, and the reason why the last run downloaded it or did not."""

import math

import msgspec
import numpy as np
from msgspec.structs import astuple

from scrapy_freshness import urls
from scrapy_freshness.changes.log import of_page
from scrapy_freshness.config import Config
from scrapy_freshness.frontier.pauses import LONGEST_WAIT, pause_ends
from scrapy_freshness.importance.weights import Weights
from scrapy_freshness.model import describe
from scrapy_freshness.pages.page import ROOT, Flag, Record, Status, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.runlog import last_settings
from scrapy_freshness.report import changes, words
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.units import DAY, format_duration

ROUNDING = 5.0
"""The seconds by which a history may be off about the time of a change."""

_MOST_ITEM_CHANGES = 5  # of each kind


class Revisit(msgspec.Struct):
    time: float
    changed: bool


class PageHistory(msgspec.Struct):
    first_seen: float
    visited: float  # the last download that gave a usable answer
    visits: int
    changes: int
    recent: list[Revisit]


class LastChange(msgspec.Struct):
    time: float  # when it was found
    reason: str
    regions: tuple[str, ...]


class TextChange(msgspec.Struct):
    """The detector's last change, which the spider need not have noticed."""

    time: float
    removed: tuple[str, ...]
    added: tuple[str, ...]


class Cluster(msgspec.Struct):
    name: str
    pages: int
    changes_per_day: float


class LastHint(msgspec.Struct):
    source: str
    says: str | None  # since the last visit
    reliability: float


class Estimate(msgspec.Struct):
    changes_per_day: float
    own_changes_per_day: float | None  # from its own revisits alone
    guessed: bool  # no page has been seen to change yet
    stale: float  # the chance that it has changed since the last visit
    cluster: Cluster
    hints: LastHint | None
    importance: float  # 1 on average
    importance_factors: dict[str, float]


class LostLinks(msgspec.Struct):
    since: float
    left_plan: bool


class PageFacts(msgspec.Struct):
    """Reasons are slugs of `FetchReason`."""

    url: str
    why: str
    callback: str
    is_start: bool
    parent: str | None
    redirects_to: str | None  # empty when the target is no page of its own
    unstorable: str | None  # what keeps its request from being stored, where a mode needs that
    obstacle: str | None  # why it cannot be replayed
    status: Status | None  # of the last download
    reason: str
    attempted: float | None
    vouched: float | None
    fetched_in_last_run: bool
    fetch_reason: str | None  # why it was
    failures: int
    gone: bool
    retired: bool
    rests_until: float | None
    unlinked: LostLinks | None
    history: PageHistory | None
    last_change: LastChange | None
    text_change: TextChange | None  # of a page without items
    item_changes: list[changes.Record]  # the latest first
    estimate: Estimate | None
    due: str | None  # why a run that started now would download it
    every_run: bool
    max_interval: float
    next_visit: float | None


def gather(snapshot: Snapshot, index: int) -> PageFacts:
    (record,), page = snapshot.records([index]), Summary.load(snapshot.table.summary(index))
    assert page
    history = change = None
    if page.has(Flag.SEEN):
        past = describe(page.history)
        recent = [Revisit(*revisit) for revisit in past.recent]
        history = PageHistory(past.first_seen, past.visited, past.visits, past.changes, recent)
        change = last_change(past.changed_at, record) if past.changed_at else None
    counted, gone = bool(snapshot.counted[index]), page.has(Flag.GONE)
    answered = bool(snapshot.run and page.run == snapshot.run.id) and not page.has(Flag.QUEUED)
    rests_until = float(snapshot.estimates.rests_until(snapshot.now)[index])
    if snapshot.eligibility.paused[index]:
        rests_until = max(rests_until, pause_ends(snapshot.store, urls.host(record.url)))
    facts = PageFacts(
        url=record.url,
        why="",
        callback=record.kind,
        is_start=page.has(Flag.START),
        parent=None if page.parent == ROOT else _url_of(snapshot, page.parent) or None,
        redirects_to=_url_of(snapshot, page.landing) if page.landing else None,
        unstorable=record.unstorable or None,
        obstacle=_slug(page.obstacle),
        status=record.status,
        reason=record.reason,
        attempted=page.attempted if record.status else None,
        vouched=page.visited if history or gone else None,
        fetched_in_last_run=answered and bool(page.reason),
        fetch_reason=_slug(page.reason) if answered else None,
        failures=page.failures,
        gone=gone,
        retired=gone and page.failures >= backoff.RETIRED,
        rests_until=rests_until if snapshot.now < rests_until else None,
        unlinked=_lost_links(snapshot, index),
        history=history,
        last_change=change,
        text_change=TextChange(*astuple(record.excerpt)) if record.excerpt else None,
        item_changes=item_changes(snapshot, index, change),
        estimate=_estimate(snapshot, index) if counted else None,
        due=_slug(snapshot.reasons[index]),
        every_run=bool(snapshot.every_run[index]),
        max_interval=page.max_interval or snapshot.config.max_interval,
        next_visit=float(snapshot.next_visits[index]) if counted and not page.failures else None,
    )
    facts.why = _why(snapshot, index, facts, answered=answered)
    return facts


def cause(slug: str) -> str:
    return FetchReason[slug.upper()].cause


def last_change(time: float, record: Record) -> LastChange:
    """A change without a verdict is one of the page's whereabouts."""
    if record.status == "gone":
        return LastChange(time, f"It is gone. {record.reason}", ())
    if record.status == "changed" and not record.reason.endswith(record.change_reason or "\0"):
        return LastChange(time, record.reason, ())
    return LastChange(time, record.change_reason or "It moved, or came back.", record.regions)


def item_changes(
    snapshot: Snapshot, index: int, last: LastChange | None, since: float = -math.inf
) -> list[changes.Record]:
    """Those of a page's items. An addition is news only if it came with the page's last change."""
    found = of_page(snapshot.store, int(snapshot.table.keys[index]), since, _MOST_ITEM_CHANGES)
    return [
        changes.record(change)
        for change in found.changes
        if change.event.kind != "added" or (last and change.event.time >= last.time - ROUNDING)
    ]


def _why(snapshot: Snapshot, index: int, page: PageFacts, *, answered: bool) -> str:
    eligibility, row = snapshot.eligibility, snapshot.table.rows[index]
    if snapshot.config.continuous:
        queued = _slug(row["reason"]) if eligibility.queued[index] else None
        if page.due and page.every_run:
            return f"Downloaded whenever the spider asks for it, because {cause(page.due)}."
        if due := queued or page.due:
            return f"Due now, because {cause(due)}."
        return f"Not due now, because {_why_spared(snapshot, index, page, snapshot.config)}."
    run = "current run" if snapshot.workers else "last run"
    if page.fetch_reason:
        return f"Downloaded in the {run}, because {cause(page.fetch_reason)}."
    if (log := snapshot.last_log) and log.fetched and not log.reasons:
        return "The last run was made by an earlier release, which kept no reasons."
    # The reason lies in the settings of that run, whatever they are now.
    then = Config.from_settings(last_settings(snapshot.store))
    if answered and not page.obstacle:
        return f"Replayed in the {run}, because {_why_spared(snapshot, index, page, then)}."
    is_skippable = eligibility.optional[index] and page.obstacle  # which leaves no trace
    if not (answered or snapshot.last_log):
        reason = "its turn has not come" if snapshot.workers else "that run was cut short"
    elif answered or is_skippable or not eligibility.in_plan[index]:
        reason = _why_spared(snapshot, index, page, then)
    else:
        reason = "that run ended without coming to it"
    return f"Not downloaded in the {run}, because {reason}."


def _why_spared(snapshot: Snapshot, index: int, page: PageFacts, config: Config) -> str:
    """In the order in which the planner rules pages out."""
    run, row = snapshot.run, snapshot.table.rows[index]
    began = run.started if run and not config.continuous else snapshot.now
    if not snapshot.eligibility.in_plan[index]:
        return "the spider no longer asks for it"
    if snapshot.last_log and snapshot.last_log.entry_failure:
        return "the entry chain failed, so no revisits went out"
    if (until := pause_ends(snapshot.store, urls.host(page.url))) > began + LONGEST_WAIT:
        return f"its host asked for a pause until {words.moment(until)}"
    if snapshot.estimates.rests_until(snapshot.now)[index] > began:
        return (
            "it is gone" if page.gone else f"it rests after {words.count(page.failures, 'failure')}"
        )
    if page.attempted and abs(began - page.attempted) < config.min_interval:
        least = format_duration(config.min_interval)
        return f"its last download was within FRESHNESS_MIN_INTERVAL ({least})"
    account = BudgetAccount(snapshot.store, config)
    hosts, pages = np.unique(snapshot.table.rows["host"][snapshot.counted], return_counts=True)
    account.advance(
        account.account.run, began, dict(zip(hosts.tolist(), pages.tolist(), strict=True))
    )
    if account.available != 0 and (account.host_caps() or {}).get(row["host"]) == 0:
        return f"its host's budget of {config.host_budget} went to downloads that were worth more"
    if config.budget and account.available and row["series"]:
        return f"the budget of {config.budget} had no room for the whole of its paginated list"
    if config.budget:
        return f"the budget of {config.budget} went to downloads that were worth more"
    return f"{words.share(config.target)} of the pages could be kept up to date without it"


def _slug(reason: int) -> str | None:
    return FetchReason(reason).slug if reason else None


def _estimate(snapshot: Snapshot, index: int) -> Estimate:
    why = snapshot.forecast.why(index)
    name, pages = snapshot.cluster(why.cluster)
    factors = Weights(snapshot.store, snapshot.config).factors(
        snapshot.table, snapshot.forecast, index
    )
    return Estimate(
        changes_per_day=why.rate * DAY,
        own_changes_per_day=None if why.own_rate is None else why.own_rate * DAY,
        guessed=not snapshot.table.histories["changes"][:].any(),
        stale=why.stale,
        cluster=Cluster(name, len(pages), why.cluster_rate * DAY),
        hints=LastHint(why.source.kind, why.hint, why.source.reliability) if why.source else None,
        importance=float(snapshot.weights[index]),
        importance_factors=dict(factors),
    )


def _lost_links(snapshot: Snapshot, index: int) -> LostLinks | None:
    rows = snapshot.planner.unlinked.rows
    for since in rows["since"][rows["key"] == snapshot.table.keys[index]].tolist():
        return LostLinks(since, not snapshot.eligibility.in_plan[index])
    return None


def _url_of(snapshot: Snapshot, key: int) -> str:
    found = snapshot.table.find([key])
    return snapshot.records(found)[0].url if found[0] >= 0 else ""
