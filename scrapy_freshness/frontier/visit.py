"""What passes between a crawl and the frontier: links go in, and visits go out and come back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol

from scrapy_freshness.detection import Verdict
from scrapy_freshness.pages.page import ROOT, Flag, Record, Status, Summary, unpack_keys
from scrapy_freshness.frontier.hosts import Host


class Options(NamedTuple):
    """A request's `freshness_*` meta."""

    force: bool = False
    importance: float = 1.0
    cluster: str | None = None
    max_interval: float = 0.0


class Details(NamedTuple):
    """The parts of a link that cost too much to work out for every skipped request."""

    url: str  # without secrets
    request: bytes = b""
    unstorable: str = ""


class Item(Protocol):
    @property
    def digest(self) -> int: ...
    @property
    def fields(self) -> dict[str, int]: ...
    @property
    def data(self) -> bytes | None: ...


@dataclass(slots=True)
class Brood:
    """Counts the requests that one response yields."""

    size: int = 0


@dataclass(slots=True, eq=False)
class Link:
    """A request for a page, as the spider yielded it."""

    key: int
    kind: str
    spec: int
    details: Callable[[], Details]
    source: "Visit | None" = None
    origin: Literal["start", "page", "idle"] = "page"
    depth: int = 0
    carries_data: bool = False
    options: Options = field(default_factory=Options)
    brood: Brood = field(default_factory=Brood)
    from_entry: bool = False  # the entry chain yielded it
    duplicate: bool = False  # the duplicate filter has seen its request
    may_follow: bool = False  # it may be a follow-up that completes its source's item

    @property
    def parent(self) -> int:
        return self.source.key if self.source else ROOT


class Decision(Enum):
    """What becomes of a link that is not to be fetched as a page now."""

    SKIP = auto()
    PARK = auto()  # skip it, but keep the request: it is the only way to fetch the page
    FOLLOW = auto()  # fetch it as a part of its source


@dataclass(slots=True)
class Output:
    """What a page's callback and those of its follow-up requests yielded."""

    items: list[Item] = field(default_factory=list)
    links: set[int] = field(default_factory=set)
    new_links: int = 0
    emitted: int = 0  # items that went on to the pipelines
    followers: int = 0
    posts: int = 0
    lists_untracked: bool = False  # it lists pages that only its own fetch brings along
    needs_callback: bool = False
    redo: bool = False  # another worker held a page whose request it should have updated
    error: str = ""  # a callback, pipeline or feed failed
    incomplete: str = ""  # a follow-up request failed


@dataclass(slots=True, eq=False)
class Visit:
    """One fetch of a page with its follow-up requests, from the lease to the commit."""

    key: int
    page: Summary
    record: Record
    host: Host
    stored_links: bytes = b""
    brood: Brood | None = None  # its parent's requests, when it was reached from the entry chain
    entry: bool = False
    planned: bool = False  # the plan picked it
    passive: bool = False  # fetched only for its cookies and requests: nothing is kept or put out
    conditional: bool = False  # validators may be sent
    undelivered: bool = False  # its last version may have reached no feed
    unconfirmed: bool = False  # its last version is still on its way to one
    amendment: Link | None = None  # its request was yielded differently while it was under way
    # What the fetch found
    time: float = 0.0
    status: Status | None = None
    reason: str = ""
    verdict: Verdict | None = None
    content: tuple[str, bytes] | None = None  # its text and body, where its impact needs them
    landing: int = 0
    not_modified: bool = False
    cached: bool = False
    refused: bool = False  # its request will go on being refused, so its output no longer counts
    soft: bool = False  # gone, although the site did not say so
    sets_cookie: bool = False
    etag: bytes = b""
    last_modified: bytes = b""
    output: Output = field(default_factory=Output)
    _delivered: frozenset[int] | None = None

    @property
    def known(self) -> bool:
        return self.page.has(Flag.SEEN)

    def already_delivered(self, item: Item) -> bool:
        """Whether the page's last delivered version had an equal item."""
        if self._delivered is None:
            doubtful = self.undelivered or (self.unconfirmed and self.status != "unchanged")
            self._delivered = frozenset(() if doubtful else unpack_keys(self.record.items))
        return item.digest in self._delivered
