"""How many requests of its own the add-on can afford, so that a crawl never costs much more.

Each run earns the requests that it has saved, and a small share of a full crawl. It can leave one
run's earnings to the next, so a week that saves nothing makes under 5% more requests.
"""

import msgspec

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

SITEMAPS, UNLINKED = "sitemaps", FetchReason.UNLINKED.slug
"""The kinds of the add-on's own requests."""

_NAME = "own requests"
_SHARE = 0.04


class _Allowance(msgspec.Struct):
    balance: float = 0.0  # when the last run was logged
    sent: dict[str, int] = {}  # since then, by any worker, by kind


def note_own(store: Store, kind: str, requests: int) -> None:
    """Record requests that the add-on has made for itself."""
    allowance = _load(store)
    allowance.sent[kind] = allowance.sent.get(kind, 0) + requests
    values.save(store, _NAME, allowance)


def affordable(context: Context, planner: Planner) -> float:
    """The own requests that this run may yet make. A continuous crawl is bound by its pace."""
    if context.config.continuous:
        return float("inf")
    allowance, pages = _load(context.store), len(planner.table) - len(planner.unlinked.rows)
    earned = context.counts()["requests/skipped"] + _SHARE * pages
    return allowance.balance + earned - sum(allowance.sent.values())


def settle_own(store: Store, *, pages: int, saved: int) -> dict[str, int]:
    """Close the account of a run that has `saved` so many of its pages. Returns what was sent."""
    allowance, earned = _load(store), saved + _SHARE * pages
    balance, most = allowance.balance + earned - sum(allowance.sent.values()), max(earned, 1.0)
    values.save(store, _NAME, _Allowance(min(max(balance, -most), most)))
    return allowance.sent


def _load(store: Store) -> _Allowance:
    return values.load(store, _NAME, _Allowance) or _Allowance()
