"""All that is known of one page, for `explain` and the report."""

import math
from typing import Any

import msgspec
from msgspec.structs import asdict

from scrapy_freshness.changes.log import of_page
from scrapy_freshness.importance.weights import Weights
from scrapy_freshness.model import describe
from scrapy_freshness.pages.page import ROOT, Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner import backoff
from scrapy_freshness.report import changes, lists
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.report.why import explain_decision
from scrapy_freshness.units import DAY

ROUNDING = 5.0
"""The seconds by which a history may be off about the time of a change."""

_MOST_ITEM_CHANGES = 5  # of each kind


class LastChange(msgspec.Struct):
    time: float  # when it was found
    reason: str
    regions: tuple[str, ...]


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


class PageFacts:
    """One stored page, with what a snapshot's model and plan make of it."""

    def __init__(self, snapshot: Snapshot, index: int, redirects_to: str | None = None) -> None:
        """`redirects_to` is the target of the page's redirect, where the caller knows it."""
        (record,), page = snapshot.records([index]), Summary.load(snapshot.table.summary(index))
        assert page
        self.snapshot, self.record, self.summary = snapshot, record, page
        self.why = explain_decision(snapshot, index, page, record.url)
        self.parent = None if page.parent == ROOT else _url_of(snapshot, page.parent) or None
        self.redirects_to = redirects_to or (
            _url_of(snapshot, page.redirect_key) if page.redirect_key else None
        )
        """Empty if it redirects to a URL that is no page of its own."""
        self.history = past = describe(page.history) if page.has(Flag.SEEN) else None
        self.change = last_change(past.changed_at, record) if past and past.changed_at else None
        self.item_changes = item_changes(snapshot, index, self.change)
        self.its_list, self.was_answered = lists.of_page(snapshot, index), snapshot.answered[index]
        self.by_rows = bool(self.its_list and self.its_list.by_rows)
        """Whether its list decides when it is downloaded, so that the page's own rate does not."""
        is_modelled = snapshot.counted[index] and not self.by_rows
        self.estimate = _estimate(snapshot, index) if is_modelled else None
        self.due = FetchReason(snapshot.reasons[index])
        """Why a run that started now would download it."""
        self.every_run = bool(snapshot.every_run[index])
        self.in_plan = bool(snapshot.eligibility.in_plan[index])
        self.unlinked_since = snapshot.unlinked_since(index)
        self.rests_until = snapshot.rests_until(index, record.url)
        self.max_interval = page.max_interval or snapshot.config.max_interval
        is_planned = self.estimate and not (page.failures or page.has(Flag.VERSIONED))
        self.next_visit = snapshot.next_visit(index) if is_planned else None

    def as_data(self) -> dict[str, Any]:
        """Return the page's entry in `explain --json`."""
        record, page, past = self.record, self.summary, self.history
        fetch_reason = _slug(page.reason) if self.was_answered else None
        lost_links = {"since": self.unlinked_since, "left_plan": not self.in_plan}
        return {
            "url": record.url,
            "why": self.why,
            "callback": record.callback_name,
            "is_start": page.has(Flag.START),
            "parent": self.parent,
            "redirects_to": self.redirects_to,
            "unstorable": record.unstorable or None,
            "obstacle": _slug(page.obstacle),
            "status": record.status,
            "reason": record.reason,
            "attempted": page.attempted if record.status else None,
            "vouched": page.visited if page.has(Flag.SEEN | Flag.GONE) else None,
            "fetched_in_last_run": bool(fetch_reason),
            "fetch_reason": fetch_reason,
            "failures": page.failures,
            "gone": page.has(Flag.GONE),
            "retired": backoff.is_retired(page),
            "rests_until": self.rests_until,
            "unlinked": None if self.unlinked_since is None else lost_links,
            "history": past
            and {
                "first_seen": past.first_seen,
                "visited": past.visited,
                "visits": past.visits,
                "changes": past.changes,
                "recent": [{"time": time, "changed": changed} for time, changed in past.recent],
            },
            "last_change": self.change,
            "text_change": record.excerpt and asdict(record.excerpt),
            "item_changes": self.item_changes,
            "list": self.its_list,
            "rebuilt": page.has(Flag.REBUILT),
            "versioned": page.has(Flag.VERSIONED),
            "estimate": self.estimate,
            "due": _slug(self.due),
            "every_run": self.every_run,
            "max_interval": self.max_interval,
            "next_visit": self.next_visit,
        }


def last_change(time: float, record: Record) -> LastChange:
    """Describe a page's last change. If the detector gave no reason, it moved or came back."""
    if record.status == "gone":
        return LastChange(time, f"It is gone. {record.reason}", ())
    if record.status == "changed" and not record.reason.endswith(record.change_reason or "\0"):
        return LastChange(time, record.reason, ())
    return LastChange(time, record.change_reason or "It moved, or came back.", record.regions)


def item_changes(
    snapshot: Snapshot, index: int, last: LastChange | None, since: float = -math.inf
) -> list[changes.FeedRecord]:
    """List the changes to a page's items, latest first. Additions before `last` are left out."""
    found = of_page(snapshot.store, int(snapshot.table.keys[index]), since, _MOST_ITEM_CHANGES)
    return [
        changes.record(change)
        for change in found.changes
        if change.event.kind != "added" or (last and change.event.time >= last.time - ROUNDING)
    ]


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


def _url_of(snapshot: Snapshot, key: int) -> str:
    found = snapshot.table.find([key])
    return snapshot.records(found)[0].url if found[0] >= 0 else ""
