"""Where each host keeps its sitemaps and feeds, and what its robots.txt lets the add-on request."""

import zlib
from collections.abc import Iterable
from urllib.parse import urlsplit

import msgspec

from scrapy_freshness import urls
from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.sitemaps import read_index
from scrapy_freshness.hints.sources import CLOCK_SLACK, LONGEST_PAUSE, longer_pause
from scrapy_freshness.units import DAY

SITES = "hint sites"
ROBOTS_LIFE = DAY
"""How long a robots.txt may be relied on (RFC 9309, 2.4)."""

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_MOST_FEEDS = 3
_MOST_ROBOTS_BYTES = 500 << 10  # what RFC 9309 asks a crawler to read
_MOST_SITEMAPS = 1000


class HintSite(msgspec.Struct, omit_defaults=True):
    """What is stored of one host to find its sources."""

    origin: str  # the scheme, host and port
    asked: float = 0.0  # for its robots.txt
    pause: float = 0.0  # until that request is tried again, if it failed
    rules: bytes | None = None  # compressed; None while they are unknown
    feeds: list[str] = []

    @property
    def robots_url(self) -> str:
        return f"{self.origin}/robots.txt"

    def has_fresh_rules(self, now: float) -> bool:
        """Whether its robots.txt is recent enough to permit a request."""
        is_recent = -CLOCK_SLACK <= now - self.asked < ROBOTS_LIFE
        return is_recent and not self.pause and self.robots_txt() is not None

    def robots_is_due(self, now: float) -> bool:
        """Whether it is time to look for new sitemaps, or to try a robots.txt that has failed."""
        pause = LONGEST_PAUSE if self.rules and not self.pause else self.pause
        return not -CLOCK_SLACK <= now - self.asked < pause

    def note_robots(self, rules: bytes | None, now: float) -> None:
        """Record a request for robots.txt, whose reply `pack_rules` has turned into `rules`."""
        self.asked, self.pause = now, 0.0 if rules else longer_pause(self.pause)
        self.rules = rules or self.rules

    def note_feeds(self, feeds: Iterable[str]) -> None:
        """Keep the latest few of the advertised feeds that are on this site."""
        self.feeds = list(dict.fromkeys([*filter(self.own, feeds), *self.feeds]))[:_MOST_FEEDS]

    def robots_txt(self) -> bytes | None:
        """The text of its robots.txt, or None if that is unknown or damaged."""
        try:
            return zlib.decompress(self.rules or b"")
        except zlib.error:
            return None

    def sitemaps(self) -> list[str]:
        """The sitemaps that its robots.txt names."""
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
        is_plain_http = parts.scheme in ("http", "https") and "@" not in parts.netloc
        if not is_plain_http or site_name(url) != site_name(self.origin):
            return None
        return f"{self.origin}{parts.path or '/'}{'?' if parts.query else ''}{parts.query}"


def origin_of(url: str) -> str:
    """The scheme, host and port of a URL. Empty if it is no HTTP URL."""
    scheme = url.partition(":")[0]
    if scheme not in _DEFAULT_PORTS:
        return ""
    return f"{scheme}://{urls.split(url)[0].lower().removesuffix(_DEFAULT_PORTS[scheme])}"


def site_name(url: str) -> str:
    """The host of a URL without `www`."""
    return urls.host(url).removeprefix("www.")


def pack_rules(status: int, body: bytes) -> bytes | None:
    """Compress a robots.txt. By RFC 9309 a missing one allows all, and a failing one gives None."""
    if status == 200:
        return zlib.compress(body[:_MOST_ROBOTS_BYTES])
    return zlib.compress(b"") if 400 <= status < 500 and status != 429 else None
