"""A visit: one answer to a page and its follow-ups, from the lease to the commit."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from scrapy_freshness.detection import Document, Verdict
from scrapy_freshness.frontier.hosts import Host
from scrapy_freshness.pages.page import ROOT, Excerpt, Flag, Record, Status, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange


class Options(NamedTuple):
    """A request's `freshness_*` meta."""

    force: bool = False
    importance: float = 1.0
    cluster: str | None = None
    max_interval: float = 0.0


class Link(NamedTuple):
    """How the spider asked for a page."""

    url: str  # without secrets
    kind: str  # names the callback
    parent: int = ROOT
    depth: int = 0
    origin: int = 0  # Flag.START or Flag.IDLE
    options: Options = Options()
    request: bytes | None = None  # None where no mode needs it, and empty if it cannot be stored
    unstorable: str = ""
    spec: int = 0
    is_get: bool = True


class Item(Protocol):
    @property
    def digest(self) -> int: ...

    @property
    def fields(self) -> dict[str, int]: ...

    @property
    def data(self) -> bytes: ...


@dataclass(slots=True)
class Output:
    """What a page's callback and those of its follow-ups yielded."""

    items: list[Item] = field(default_factory=list)
    emitted: Counter[int] = field(default_factory=Counter)  # digests of those that went on
    varied: set[str] = field(default_factory=set)  # fields that the run alone cannot have filled
    links: set[int] = field(default_factory=set)
    new_links: int = 0
    handed: int = 0  # digest of the data that its requests pass on
    follow_ups: int = 0
    posts: int = 0
    error: str = ""  # a callback failed
    refused: str = ""  # a pipeline or a feed did not take an item
    incomplete: str = ""  # a follow-up failed

    def __bool__(self) -> bool:
        return bool(self.items or self.links or self.follow_ups)


@dataclass(slots=True, eq=False)
class Download:
    """What the site said of a page."""

    time: float
    status: Status
    reason: str
    verdict: Verdict | None = None
    document: Document | None = None  # until it is known whether its response is stored
    previous: Document | None = None  # if it has changed, until its output is known
    excerpt: Excerpt | None = None
    landing: int = 0  # the key that it redirects to
    landing_url: str = ""
    etag: bytes = b""
    last_modified: bytes = b""
    not_modified: bool = False
    cached: bool = False
    soft: bool = False  # gone, although the site did not say so
    content: tuple[str, bytes] | None = None  # its text and body, where its impact needs them


@dataclass(slots=True, eq=False)
class Visit:
    key: int
    link: Link | None  # None for a page that is requested as it was stored
    reason: FetchReason | None  # None leaves it to the plan
    entry: bool = False
    shared: bool = False  # every worker of a fleet needs what it sets or leads to
    retraces: bool = False  # it is needed for its links, even if the run has answered it
    optional: bool = False  # without a download or a stored response, it is skipped

    # What admission found
    page: Summary = field(default_factory=Summary)
    record: Record = field(default_factory=Record)
    host: Host | None = None
    stored_record: bytes = b""
    stored_links: bytes = b""
    stored: list[Exchange] = field(default_factory=list)
    skipped: bool = False
    passive: bool = False  # another visit answers it, so nothing is kept or put out
    conditional: bool = False  # validators may be sent
    undelivered: bool = False  # its last version may have reached no feed
    unconfirmed: bool = False  # that version is on its way to another worker's feed

    # What came of it
    download: Download | None = None
    output: Output = field(default_factory=Output)
    exchanges: list[Exchange] | None = None  # to store in place of `stored`
    obstacle: FetchReason | None = None  # to a replay, from now on
    series: int | None = None
    is_login_step: bool | None = None

    @property
    def known(self) -> bool:
        return self.page.has(Flag.SEEN)

    @property
    def url(self) -> str:
        return self.link.url if self.link else self.record.url

    @property
    def news(self) -> Status | None:
        """What was reported of its last version, if that may have reached nobody."""
        return self.record.news if self.undelivered or self.page.has(Flag.OWED) else None

    @property
    def reached_spider(self) -> bool:
        """A 304 calls no callback if there is no stored response to give it."""
        return bool(self.stored) or not (self.download and self.download.not_modified)

    @property
    def failed(self) -> bool:
        """Whether it was downloaded, and gave no usable version."""
        download = self.download
        return bool(download and (download.status == "unavailable" or self.output.incomplete))
