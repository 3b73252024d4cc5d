"""A visit: one answer to a page and its follow-ups, from the spider's request to the commit."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from scrapy_freshness.detection import Document, Verdict
from scrapy_freshness.frontier.decision import Demand
from scrapy_freshness.frontier.hosts import Host
from scrapy_freshness.pages.page import ROOT, Excerpt, Flag, Record, Status, Summary, unpack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.stores.protocol import Leased


class Options(NamedTuple):
    """A request's `freshness_*` meta."""

    force: bool = False
    importance: float = 1.0
    cluster: str | None = None
    max_interval: float = 0.0
    version: int = 0  # a digest


class Link(NamedTuple):
    """What is stored of the spider's request for a page."""

    url: str  # without secrets
    callback_name: str
    parent: int = ROOT
    depth: int = 0
    flags: int = 0  # of Flag.START, Flag.IDLE and Flag.NOT_GET
    options: Options = Options()
    request: bytes = b""  # empty where no mode needs it, or it cannot be stored
    unstorable: str = ""  # why it cannot
    cb_data_digest: int = 0
    row: int = 0  # digest of the row that it came from, if its parent was downloaded


class ItemDigests(NamedTuple):
    digest: int
    fields: dict[str, int]  # a digest of each
    data: bytes = b""  # its values, to be searched for secrets
    # For the check of replays. A time counts by its day, since "3 days ago" is no more precise.
    compared: Mapping[str, int] = {}
    sketch: bytes = b""  # of those
    empty: frozenset[str] = frozenset()  # the fields that hold nothing
    expiry: float = math.inf  # of the first of its signed URLs
    lists: frozenset[str] = frozenset()  # the fields that hold a list of several values


class State(Enum):
    WAITING = "its page is not leased yet"
    ANSWERING = "it holds its page, and will commit it"
    LINKS_ONLY = "another visit answers its page, so nothing of it is kept or put out"
    DROPPED = "it goes no further"


@dataclass(slots=True, eq=False)
class Download:
    """What the site said of a page. The judge gives it its status."""

    time: float
    status: Status = "unavailable"
    detail: str = ""  # a sentence that explains the status
    redirect_key: int = 0
    redirect_url: str = ""
    etag: bytes = b""
    last_modified: bytes = b""
    not_modified: bool = False
    cached: bool = False
    is_bodiless: bool = False  # its data came another way, so the detector saw a stand-in
    document: Document | None = None  # until the visit ends
    previous: Document | None = None  # the stored response that the page's fingerprint describes
    verdict: Verdict | None = None
    excerpt: Excerpt | None = None
    titles: tuple[int, ...] = ()  # empty if it is no HTML page, or the record has them already
    content: tuple[str, bytes] | None = None  # its text and body, where its impact needs them


@dataclass(slots=True, eq=False)
class Visit:
    """Fields without a default are set at admission, so that a visit that waits stays small."""

    key: int  # zero for a request that is no page
    page: Summary  # as the planner's index has it, until admission loads the whole
    demand: Demand
    link: Link | None = None  # None for a page that is requested as it was stored
    entry: bool = False  # it belongs to the entry chain
    shared: bool = False  # every worker of a fleet needs what it sets or leads to
    is_recovery_pass: bool = False  # it is needed for its links, even if the run has answered it
    is_in_reading: bool = False  # its list is being read, and has decided it
    state: State = State.WAITING
    reason: FetchReason = FetchReason.PENDING

    # What admission has loaded
    leased: Leased = field(init=False)
    record: Record = field(init=False)
    host: Host = field(init=False)
    stored: Sequence[Exchange] = ()
    was_queued: bool = False  # the plan had left its page to any worker
    other_parts: frozenset[str] = frozenset()  # of its asker, unlike its stored response's
    may_stand_in: bool = False  # its stored responses, for a download that fails
    conditional: bool = False  # validators may be sent
    delivery: Literal["confirmed", "pending", "lost"] = "confirmed"  # of its last version
    pending_status: Status | None = None  # that version's, if it may have reached nobody

    # What the present attempt has brought
    download: Download | None = None
    exchanges: list[Exchange] | None = None  # to store in place of `stored`
    items: list[ItemDigests] = field(init=False)
    emitted: Counter[int] = field(init=False)  # the digests of those that went to the pipelines
    undelivered: frozenset[int] = frozenset()  # those of them whose files have failed
    links: set[int] = field(init=False)
    new_links: int = 0
    found: int = 0  # the links whose pages were first found here
    listed: int = 0  # those of them that have another callback
    is_index: bool = False  # it has found many pages, or links to some of another callback
    follow_ups: int = 0
    cb_data_digest: int = 0  # of the data that its requests pass on
    is_login_step: bool = False
    is_rebuilt: bool = False  # its response was made of its list's stored rows
    masks_a_secret: bool = False  # which its stored responses may hold unmasked
    error: str = ""  # how a callback failed
    refused: str = ""  # how a pipeline or a feed did
    incomplete: str = ""  # how a follow-up did

    def load(self, leased: Leased, state: State) -> bool:
        """Take in the page's stored parts. False if they are damaged."""
        page, record = Summary.load(leased.summary), Record.load(leased.record)
        self.leased, self.state, self.emitted = leased, state, Counter()
        self.page, self.record = page or Summary(), record or Record()
        return not leased.summary or bool(page and record)

    def begin_attempt(self, reason: FetchReason) -> None:
        """Begin with no output. What an earlier attempt has emitted still counts as emitted."""
        self.reason, self.items, self.links = reason, [], set()
        self.new_links = self.found = self.listed = self.follow_ups = self.cb_data_digest = 0
        self.error = self.refused = self.incomplete = ""
        self.is_index = False

    def drop_responses(self) -> None:
        """Call after its commit. Connections and timers may keep a visit for long."""
        self.stored, self.exchanges = (), None
        if self.download:
            self.download.verdict = self.download.content = None

    @property
    def known(self) -> bool:
        return self.page.has(Flag.SEEN)

    @property
    def url(self) -> str:
        return self.link.url if self.link else self.record.url

    @property
    def links_before(self) -> tuple[int, ...]:
        return unpack_keys(self.leased.links)

    @property
    def kept(self) -> Sequence[Exchange]:
        """The responses that the page will have in the store after the commit."""
        return self.stored if self.exchanges is None else self.exchanges

    @property
    def has_output(self) -> bool:
        return bool(self.items or self.links or self.follow_ups)

    @property
    def problem(self) -> str:
        """Why the output may be less than the page's whole, if it may."""
        return self.error or self.refused or self.incomplete

    @property
    def reached_spider(self) -> bool:
        """False after a 304 for which there is no stored response to give the callback."""
        return bool(self.stored) or not (self.download and self.download.not_modified)

    @property
    def failed(self) -> bool:
        """Whether it was downloaded, and gave no usable version."""
        return bool(self.download and (self.download.status == "unavailable" or self.incomplete))
