"""Where each host keeps its sitemaps and feeds, and what its robots.txt lets the add-on ask for."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec

from scrapy_freshness import urls
from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.sitemaps import read_index
from scrapy_freshness.hints.sources import CLOCK_SLACK, LONG_PAUSE
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY

SITES = "hint sites"
MOST_ROBOTS_BYTES = 500 << 10  # what RFC 9309 asks a crawler to read
MOST_FEEDS = 3

_MOST_SITEMAPS = 1000


class Site(msgspec.Struct, omit_defaults=True):
    origin: str  # the scheme, host and port
    asked: float = 0.0  # for its robots.txt
    failures: int = 0  # of that request, in a row
    rules: bytes | None = None  # compressed; None while they are unknown
    feeds: list[str] = []

    @property
    def robots_url(self) -> str:
        return f"{self.origin}/robots.txt"

    def robots_is_due(self, now: float) -> bool:
        pause = min(DAY * 2.0 ** min(self.failures, 5), LONG_PAUSE) if self.failures else LONG_PAUSE
        return not self.asked or not -CLOCK_SLACK <= now - self.asked < pause

    def note_robots(self, rules: bytes | None, now: float) -> None:
        """`rules` are from `pack_rules`."""
        self.asked, self.failures = now, self.failures + 1 if rules is None else 0
        self.rules = self.rules if rules is None else rules

    def note_feeds(self, feeds: Sequence[str]) -> None:
        self.feeds = list(dict.fromkeys([*feeds, *self.feeds]))[:MOST_FEEDS]

    def robots_txt(self) -> bytes | None:
        with suppress(zlib.error):
            return zlib.decompress(self.rules) if self.rules else None
        return None

    def sitemaps(self) -> list[str]:
        """Those that its robots.txt names."""
        try:
            children = read_index(self.robots_txt() or b"", self.robots_url).children
        except InputError:
            return []
        return [url for url, _ in children[:_MOST_SITEMAPS]]

    def own(self, url: str) -> str | None:
        """The URL on this origin, if it is on this site with or without `www`."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return None
        here, there = (urls.host(each).removeprefix("www.") for each in (self.origin, url))
        if here != there or parts.scheme not in ("http", "https") or "@" in parts.netloc:
            return None
        return f"{self.origin}{parts.path or '/'}{'?' if parts.query else ''}{parts.query}"


def origin_of(url: str) -> str:
    scheme, _, _ = url.partition(":")
    return f"{scheme}://{urls.split(url)[0]}" if scheme in ("http", "https") else ""


def pack_rules(status: int, body: bytes) -> bytes | None:
    """By RFC 9309 a robots.txt that is missing allows all, and one that fails allows nothing."""
    if status == 200:
        return zlib.compress(body[:MOST_ROBOTS_BYTES])
    return zlib.compress(b"") if 400 <= status < 500 and status != 429 else None


def load_sites(store: Store) -> dict[int, Site]:
    """By host id."""
    sites = values.load_all(store, SITES, Site)
    return {int(name): site for name, site in sites if name.isdecimal()}
