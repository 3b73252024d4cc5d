"""All that is known of one page, as data."""

import math

import msgspec
import numpy as np

from scrapy_freshness.frontier import backoff
from scrapy_freshness.pages.page import ELSEWHERE, ROOT, Flag, Record, Status, Summary
from scrapy_freshness.frontier.reach import load_orphans
from scrapy_freshness.importance.weights import Weights
from scrapy_freshness.model import Source, describe
from scrapy_freshness.report import clusters
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.units import DAY


class Revisit(msgspec.Struct):
    time: float
    changed: bool


class History(msgspec.Struct):
    first_seen: float
    visited: float  # the last fetch that gave a usable answer
    visits: int
    changes: int
    recent: list[Revisit]


class Change(msgspec.Struct):
    time: float  # when it was found
    reason: str
    regions: tuple[str, ...]


class Cluster(msgspec.Struct):
    name: str
    pages: int
    changes_per_day: float


class Hints(msgspec.Struct):
    source: str
    says: str | None  # since the last visit
    reliability: float


class Estimate(msgspec.Struct):
    changes_per_day: float
    own_changes_per_day: float | None  # from its own revisits alone
    guessed: bool  # no page has been seen to change yet
    multipliers: dict[str, float]
    stale: float  # the chance that it has changed since the last visit
    cluster: Cluster
    hints: Hints | None
    importance: float  # 1 on average
    importance_factors: dict[str, float]


class Unlinked(msgspec.Struct):
    since: float
    confirmed: bool  # every page that its link might have moved to has been fetched since
    left_plan: bool


class Dossier(msgspec.Struct):
    url: str
    callback: str
    is_start: bool
    parent: str | None
    redirects_to: str | None  # empty when the target is no page of its own
    unstorable: str | None  # what keeps its request from being stored
    through_parent: bool
    status: Status | None  # of the last fetch
    reason: str
    attempted: float | None
    fetched_in_last_run: bool
    failures: int
    gone: bool
    retired: bool
    rests_until: float | None
    unlinked: Unlinked | None
    history: History | None
    last_change: Change | None
    estimate: Estimate | None
    due: str | None  # why a run that started now would fetch it
    outdated: bool
    max_interval: float
    next_visit: float | None
    why: str = ""  # it was fetched in the last run, or was not


def compile_dossier(snapshot: Snapshot, index: int) -> Dossier:
    table, standing, (record,) = snapshot.table, snapshot.standing, snapshot.records([index])
    page = Summary.load(table.summary(index))
    assert page
    past = describe(page.history) if page.has(Flag.SEEN) else None
    counted, gone = bool(snapshot.counted[index]), page.has(Flag.GONE)
    rests_until = float(snapshot.survey.rests_until()[index])
    return Dossier(
        url=record.url,
        callback=record.kind,
        is_start=page.has(Flag.START),
        parent=None if page.parent == ROOT else _url_of(snapshot, page.parent) or None,
        redirects_to=_landing(snapshot, page),
        unstorable=(record.unstorable or "refused") if page.has(Flag.UNSTORABLE) else None,
        through_parent=bool(standing.needs_parent[index]),
        status=record.status,
        reason=record.reason,
        attempted=page.attempted if record.status else None,
        fetched_in_last_run=bool(snapshot.run and page.run == snapshot.run.id),
        failures=page.failures,
        gone=gone,
        retired=gone and page.failures >= backoff.RETIRED,
        rests_until=rests_until if snapshot.now < rests_until < math.inf else None,
        unlinked=_unlinked(snapshot, index),
        history=History(
            past.first_seen,
            past.visited,
            past.visits,
            past.changes,
            [Revisit(*revisit) for revisit in past.recent],
        )
        if past
        else None,
        last_change=last_change(past.changed_at, record) if past and past.changed_at else None,
        estimate=_estimate(snapshot, index) if counted else None,
        due=next((name for name, pages in snapshot.reasons.items() if pages[index]), None),
        outdated=bool(standing.outdated[index]),
        max_interval=page.max_interval or snapshot.config.max_interval,
        next_visit=float(snapshot.next_visits[index]) if counted and not page.failures else None,
    )


def last_change(time: float, record: Record) -> Change:
    """A change without a verdict is one of the page's whereabouts."""
    if record.status == "gone":
        return Change(time, f"It is gone. {record.reason}", ())
    if record.status == "changed" and not record.reason.endswith(record.change_reason or "\0"):
        return Change(time, record.reason, ())
    return Change(time, record.change_reason or "It moved, or came back.", record.regions)


def _estimate(snapshot: Snapshot, index: int) -> Estimate:
    why = snapshot.forecast.why(index)
    pages = clusters.members(snapshot, why.cluster)
    factors = Weights(snapshot.store, snapshot.config).factors(
        snapshot.table, snapshot.forecast, index
    )
    return Estimate(
        changes_per_day=why.rate * DAY,
        own_changes_per_day=None if why.own_rate is None else why.own_rate * DAY,
        guessed=not snapshot.table.histories["changes"].any(),
        multipliers=why.multipliers,
        stale=why.stale,
        cluster=Cluster(clusters.name(snapshot, pages), len(pages), why.cluster_rate * DAY),
        hints=_hints(why.hint, why.source),
        importance=float(snapshot.weights[index]),
        importance_factors=dict(factors),
    )


def _hints(says: str | None, source: Source | None) -> Hints | None:
    return Hints(source.kind, says, source.reliability) if source else None


def _unlinked(snapshot: Snapshot, index: int) -> Unlinked | None:
    orphans = load_orphans(snapshot.store)
    for orphan in orphans[orphans["key"] == snapshot.table.keys[index]]:
        return Unlinked(float(orphan["since"]), bool(orphan["confirmed"]), bool(orphan["left"]))
    return None


def _landing(snapshot: Snapshot, page: Summary) -> str | None:
    if not page.landing:
        return None
    return "" if page.landing == ELSEWHERE else _url_of(snapshot, page.landing)


def _url_of(snapshot: Snapshot, key: int) -> str:
    found = snapshot.table.find(np.array([key], np.uint64))
    return snapshot.records(found)[0].url if found[0] >= 0 else ""
