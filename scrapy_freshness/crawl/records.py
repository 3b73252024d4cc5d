"""The add-on's notes on a request while it is in Scrapy's hands.

A `Caller` yields requests. Each is a `Fetch`, and the fetches of a page and its follow-ups make up
one visit, of which the frontier knows the part that is free of Scrapy.
"""

from collections import Counter
from collections.abc import Container, Mapping, Set
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.http import Response

from scrapy_freshness.changes.identities import Sighting
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.lists.positions import Place
from scrapy_freshness.lists.reading import Rebuilt
from scrapy_freshness.pages.page import ROOT
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Asker, Exchange

STATUS, FETCHED, KEY = "freshness_status", "freshness_fetched", "freshness_key"

OWN = "_freshness_own"
"""The meta key of a request that the add-on makes for itself."""

TRY_AGAIN = frozenset({401, 403, 407, 408, 429, *range(500, 1000)})
"""The HTTP statuses that say nothing of a page, and are never stored."""

Stage = IntEnum("Stage", "QUEUED MIDDLEWARES DOWNLOADER ANSWERED CALLED YIELDING OVER")
"""How far a fetch has come. A retry or a redirect takes it back to the middlewares."""

Answer = Enum("Answer", "DOWNLOAD CONDITIONAL NOT_MODIFIED REPLAY")
"""Where a fetch's response comes from. CONDITIONAL is a download while it carries validators."""

_STORED = Answer.REPLAY, Answer.NOT_MODIFIED


class Early(NamedTuple):
    """A response that was downloaded before the spider asked, as the downloader gave it."""

    response: Response
    meta: dict[str, Any]  # what its download has added
    variant: int


@dataclass(slots=True, eq=False)
class Caller:
    """What yields requests: one call of a callback, `start()`, or an idle spider."""

    origin: int = 0  # Flag.START or Flag.IDLE
    entry: bool = False  # its requests may belong to the entry chain
    is_revisit: bool = False  # in continuous mode, outside a pass through the whole spider
    is_recovery_pass: bool = False  # a later pass, which needs the links of answered pages
    kept: bool = False  # the spider has not asked for its page, so its links do not count
    parent: int = ROOT
    place: Place | None = None  # of the parent, if that continues a list
    row_digests: Mapping[int, int] = field(default_factory=dict)  # of its requests' rows, by key
    items: int = 0
    requests: int = 0
    is_index: bool = False  # see `Visit.is_index`
    follow_ups: Container[Request] = ()  # among the requests that are being scheduled
    # By callback, its requests that share an object in `meta` or `cb_kwargs`
    unanswered: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True, weakref_slot=True, eq=False, kw_only=True)
class CrawlVisit(Visit):
    """A visit with Scrapy's objects. A failed replay is followed by a download, and the reverse."""

    request: Request  # the page's own
    caller: Caller
    callback_name: str
    received: int = 0  # digest of the data that its request brings to its callback
    continues: Place | None = None  # if its parent proves to be a page of a list
    rebuilt: Rebuilt | None = None  # what its list has made for its replay
    known_items: list[bytes] | None = None  # the sketches of the items that those rows last gave
    is_repeat: bool = False  # the run has asked for its URL before
    is_claimed: bool = False  # it is made from its page's stored request
    meta: dict[str, Any] = field(init=False)  # as the spider gave it
    # A copy of the data in its `cb_kwargs` and meta, for a second attempt
    passed: tuple[dict[str, Any], dict[str, Any]] | None = None
    feed_faults: int = 0  # when it began: one more before it ends may have cost it items
    variant: int | None = None  # that of its own fetch
    open: int = 0  # its fetches
    attempts: int = 0
    reached: dict[int, int] = field(init=False)  # the last attempt to send each later request
    sightings: list[Sighting] = field(init=False)  # of its items, for the ledger
    delivered: frozenset[int] | None = None  # the items that its consumers are sure to hold

    # The present attempt
    is_replay: bool = False
    unused: list[Exchange] = field(init=False)  # the stored responses that are yet to be replayed
    used: list[Exchange] = field(init=False)
    awaited: list[Request] = field(init=False)  # those that have bypassed the scheduler
    withheld: Counter[int] = field(init=False)  # the items that an earlier attempt has put out
    earlier_sightings: list[Sighting] = field(init=False)  # and what the pipelines made of them
    earlier_links: Set[int] = frozenset()
    tokens: frozenset[str] = frozenset()  # the credentials that its follow-ups sent
    obstacle: FetchReason = FetchReason.REPLAY  # to a replay, if it has met one
    is_downloaded: bool = False  # one of its responses is
    is_answered: bool = False  # its own request has had a response that is no error
    cookie_rank: int = 0  # of the pages that have set a cookie in this run, if it has set one
    posts: int = 0
    logs_in: bool = False
    knows_of_replay: bool = False  # a callback has asked whether its response is stored
    has_waited: bool = False  # a callback has paused, perhaps for the pages that it had yielded
    next_page: str = ""  # of its list, if it yields one
    unannounced: tuple[Response | None, ...] = ()  # for a signal that awaits the final status

    def begin_attempt(self, reason: FetchReason, *, replay: bool = False) -> None:
        self.earlier_links = self.links if self.attempts else frozenset()
        Visit.begin_attempt(self, reason)
        if not self.attempts:
            self.reached, self.sightings, self.awaited = {}, [], []
        self.attempts, self.earlier_sightings = self.attempts + 1, self.sightings
        self.sightings = []
        self.is_replay, self.withheld = replay or not reason.is_download, self.emitted.copy()
        self.unused, self.used = list(self.stored) if self.is_replay else [], []
        self.obstacle, self.delivered, self.unannounced = FetchReason.REPLAY, None, ()
        self.is_downloaded = self.is_answered = False
        self.tokens, self.cookie_rank, self.posts, self.next_page = frozenset(), 0, 0, ""

    def drop_responses(self) -> None:
        Visit.drop_responses(self)
        self.used, self.unused, self.unannounced, self.rebuilt = [], [], (), None

    @property
    def is_used(self) -> bool:
        """Whether the spider has made anything of it. The links before a failure do not count."""
        redirect = {self.download.redirect_key} if self.download else set()
        return bool(self.items or (self.links - redirect and not self.incomplete))


@dataclass(slots=True, eq=False)
class Fetch:
    """One request of a visit, through its retries and redirects."""

    request: Request
    visit: CrawlVisit
    caller: Caller
    callback_name: str = ""  # empty for a request that is awaited
    is_follow_up: bool = False
    variant: int | None = None  # digest of its headers and cookies, as the spider gave them
    stage: Stage = Stage.QUEUED
    answer: Answer = Answer.DOWNLOAD
    redirect_key: int = 0
    digest: int = 0  # of its present request
    exchange: Exchange | None = None  # that answers it, or that it has brought
    early: Early | None = None  # its response, if its list has looked ahead
    asker: Asker | None = None  # of its present request
    meta_before: frozenset[str] = frozenset()  # the keys that its download has not added
    is_counted: bool = False  # among the downloaded follow-ups
    callee: Caller = field(init=False)  # its own callback

    @property
    def is_stored(self) -> bool:
        """Whether its response is the stored one."""
        return self.answer in _STORED


CURRENT: ContextVar[tuple[Fetch | None, Stage]] = ContextVar("fetch", default=(None, Stage.OVER))
"""The fetch that the running code is at work on, and the stage that this code belongs to.

Tasks and timers inherit it from whoever made them, and may outlast that stage.
"""


def current_callback() -> Fetch | None:
    """The fetch whose callback is running, if one is."""
    fetch, stage = CURRENT.get()
    return fetch if fetch and fetch.stage is stage >= Stage.CALLED else None
