"""The add-on's notes on a request while it is in Scrapy's hands."""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from scrapy import Request

from scrapy_freshness.changes.identities import Sighting
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import ROOT
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange

STATUS, FETCHED, KEY = "freshness_status", "freshness_fetched", "freshness_key"


@dataclass(slots=True, eq=False)
class Source:
    """What yields requests: one call of a callback, `start()`, or an idle spider."""

    origin: int = 0  # Flag.START or Flag.IDLE
    entry: bool = False
    steady: bool = False  # in continuous mode, outside a pass through the whole spider
    retraces: bool = False  # a later pass, which needs the links of pages that are answered
    kept: bool = False  # the spider has not asked for its page, so its links do not count
    parent: int = ROOT
    series: int = 0  # the parent's paginated list
    items: int = 0
    requests: int = 0
    # By callback, its requests that share an object in `meta` or `cb_kwargs`
    unanswered: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True, eq=False)
class Fetch:
    """One request, through its retries and redirects."""

    request: Request
    source: Source
    kind: str = ""  # names the callback
    key: int = 0  # of its page; zero for a follow-up and an untracked request
    reason: FetchReason | None = None  # None leaves it to the plan
    spec: int = 0  # digest of the data that it passes on
    is_follow_up: bool = False
    is_awaited: bool = False  # so it has bypassed the scheduler
    is_repeat: bool = False
    is_claimed: bool = False  # made from its page's stored request
    entry: bool = False
    shared: bool = False
    optional: bool = False
    series: int = 0  # the paginated list that it would continue
    attempt: "Attempt | None" = None  # from its admission until the attempt is concluded

    # In the downloader
    has_left: bool = False  # so that another request for it is a redirect or a retry
    variant: int | None = None
    landing: int = 0
    digest: int = 0  # of its present request
    exchange: Exchange | None = None  # that answers it, or that it has brought
    is_replayed: bool = False
    meta_before: frozenset[str] = frozenset()
    reached_downloader: bool = False
    conditional: bool = False
    not_modified: bool = False
    is_answered: bool = False  # its response is on its way through the middlewares
    awaited: list[Request] | None = None  # by them, to complete it
    is_counted: bool = False
    is_skipped: bool = False
    document: Document | None = None  # while its callback runs


@dataclass(slots=True, weakref_slot=True, eq=False)
class Attempt:
    """One try at a visit. A replay that fails is followed by a download, and the reverse."""

    visit: Visit
    fetch: Fetch
    request: Request  # the page's own, with `meta` as the spider gave it
    meta: dict[str, object]
    feed_faults: int  # so far: one more before the visit ends may have cost it items
    unused: list[Exchange] | None = None  # those to replay; None for a download
    used: list[Exchange] = field(default_factory=list)
    downloaded: bool = False  # any of them
    size: int = 0
    open: int = 1  # its fetches
    reached: set[int] = field(default_factory=set)  # the keys of its redirects and follow-ups
    earlier: "Attempt | None" = None
    delivered: frozenset[int] | None = None
    withheld: Counter[int] = field(default_factory=Counter)  # what the earlier one has put out
    sightings: list[Sighting] = field(default_factory=list)  # of its items, for the ledger
    is_answered: bool = False  # its own request has had a response that is no error
    tokens: set[str] = field(default_factory=set)  # the credentials that its follow-ups sent
    obstacle: FetchReason = FetchReason.NONE
    sets_cookie: bool = False
    gives_cookie: bool = False  # and is one of the first pages of the run to set it
    logs_in: bool = False
    next_page: str = ""  # of its list, if it yields one
    is_abandoned: bool = False
    tell: Callable[[], None] | None = None  # sends a signal that waits for the final status

    @property
    def has_output(self) -> bool:
        """Whether the spider has made anything of it. The links before a failure do not count."""
        output = self.visit.output
        return bool(output.items or (output.links - {self.fetch.landing} and not output.incomplete))


@dataclass(slots=True, eq=False)
class Scope:
    """A callback at work. What it awaits or schedules belongs to its page."""

    fetch: Fetch
    source: Source
    awaited: list[Request]
    active: bool = True
    follow_up: Request | None = None  # the request being scheduled, if it completes an item
    stem: str = ""  # with which the URL of a next page would start


SCOPE: ContextVar[Scope | None] = ContextVar("freshness_scope", default=None)

DOWNLOAD: ContextVar[Fetch | None] = ContextVar("freshness_download", default=None)
"""The fetch that the downloader's middlewares are at work on."""


def current_scope() -> Scope | None:
    """Tasks and timers inherit the variable from whoever made them, and may outlast its scope."""
    scope = SCOPE.get()
    return scope if scope and scope.active else None
