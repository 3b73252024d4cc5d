"""What the spider's own traffic shows of each host: its robots.txt, its feeds and its proxy."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response

from scrapy_freshness import urls
from scrapy_freshness.crawl.records import OWN
from scrapy_freshness.hints.sites import MOST_FEEDS, pack_rules

_PAGES_A_HOST = 5  # that are searched for feeds, which a site names in every page's head
_HEAD_BYTES = 200_000
_TYPES = ("rss+xml", "atom+xml", "feed+json", "rdf+xml")
# Only a page's first feed: those after it are the same in another format, or its comments.
_FEED = "//link[contains(@rel, 'alternate')][{}]/@href".format(
    " or ".join(f"contains(@type, '{name}')" for name in _TYPES)
)
_PROXY = ("proxy", "_auth_proxy")


class Route(NamedTuple):
    """How the spider's requests go out."""

    meta: dict[str, Any]
    proxy_authorization: bytes


@dataclass(slots=True)
class Advertised:
    rules: bytes | None = None
    feeds: list[str] = field(default_factory=list)
    searched: int = 0
    route: Route | None = None


class Advertisements:
    def __init__(self, crawler: Crawler, *, finds_feeds: bool) -> None:
        self._hosts: dict[str, Advertised] = {}
        self._route = Route({}, b"")
        self._finds_feeds = finds_feeds
        crawler.signals.connect(self._on_response, signals.response_received)

    def of(self, host: str) -> Advertised:
        return self._hosts.get(host) or Advertised()

    def route(self, host: str) -> Route:
        """A spider that uses a proxy must not be given away by the add-on's own requests."""
        return self.of(host).route or self._route

    def _on_response(self, response: Response, request: Request) -> None:
        if OWN in request.meta:
            return
        url = (request.meta.get("redirect_urls") or [request.url])[0]
        name = urls.host(url)
        host = self._hosts.get(name) or self._hosts.setdefault(name, Advertised())
        if url.endswith("/robots.txt") and urls.split(url)[1] == "/robots.txt":
            host.rules = pack_rules(response.status, response.body)
        elif host.searched < _PAGES_A_HOST:
            host.searched += 1
            meta = {key: request.meta[key] for key in _PROXY if key in request.meta}
            authorization = request.headers.get(b"Proxy-Authorization") or b""
            route = Route(meta, authorization)
            if meta.get("proxy"):
                host.route = self._route = route
            host.route = host.route or route
            feed = _feed(response) if self._finds_feeds else None
            if feed and feed not in host.feeds and len(host.feeds) < MOST_FEEDS:
                host.feeds.append(feed)


def _feed(response: Response) -> str | None:
    if not isinstance(response, HtmlResponse) or response.status != 200:
        return None
    head = response.body[:_HEAD_BYTES]
    if not any(name.encode() in head for name in _TYPES):
        return None
    try:
        link = response.xpath(_FEED).get()
        return response.urljoin(link.strip()) if link else None
    except ValueError:
        return None
