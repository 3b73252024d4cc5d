"""The add-on's notes on requests while they are in Scrapy's hands."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scrapy import Request

from scrapy_freshness.detection import Document
from scrapy_freshness.frontier import Link, Visit
from scrapy_freshness.frontier.visit import Brood, Output

TOKEN = "_freshness"
"""The meta key that leads from a request, its retries and its redirects to their `Fetch`."""

STATUS = "freshness_status"
VALIDATORS = (b"If-None-Match", b"If-Modified-Since")


@dataclass(slots=True, eq=False)
class Unit:
    """A page with its follow-up requests, or an untracked request that no page yielded."""

    visit: Visit | None
    output: Output
    origin: Literal["start", "page", "idle"]
    entry: bool
    feed_faults: int  # so far: one more before the unit ends may have cost it items
    open: int = 0  # its fetches and its links that await admission
    logs_in: bool = False
    followed: set[int] = field(default_factory=set)

    @property
    def passive(self) -> bool:
        return bool(self.visit and self.visit.passive)


@dataclass(slots=True, eq=False)
class Fetch:
    """One request of a unit, through its retries and redirects."""

    unit: Unit
    request: Request
    kind: str
    visit: Visit | None = None  # set for the page's own request
    untracked: bool = False  # its items are put out whether or not they changed
    downloading: bool = False
    counted: bool = False
    landing: int = 0
    conditional: bool = False
    not_modified: bool = False


class Candidate(NamedTuple):
    """A request for a page, until the frontier has decided on it."""

    link: Link
    request: Request
    unit: Unit | None  # the one that yielded it


@dataclass(slots=True, eq=False)
class Scrape:
    """One call of a callback or an errback."""

    fetch: Fetch
    document: Document | None = None
    items: int = 0
    brood: Brood = field(default_factory=Brood)
    kinds: Counter[str] = field(default_factory=Counter)
    links: set[int] = field(default_factory=set)
    held: dict[str, Candidate] = field(default_factory=dict)  # possible follow-ups, by kind
