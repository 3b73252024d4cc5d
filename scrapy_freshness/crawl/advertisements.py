"""What the spider's own traffic shows of each host: its robots.txt and its feeds."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response

from scrapy_freshness import urls
from scrapy_freshness.crawl.records import OWN
from scrapy_freshness.hints.sites import pack_rules

_PAGES_A_HOST = 5  # that are searched for feeds, which a site names in every page's head
_HEAD_BYTES = 200_000
_COPIES = frozenset({"cached", "stored"})  # the flags of a response whose age is unknown
_TYPES = ("rss+xml", "atom+xml", "feed+json", "rdf+xml")
_ANY_TYPE = re.compile("|".join(map(re.escape, _TYPES)).encode())  # spares most pages a parse
# Only a page's first feed: those after it are the same in another format, or its comments.
_FEED = "//link[contains(@rel, 'alternate')][{}]/@href".format(
    " or ".join(f"contains(@type, '{name}')" for name in _TYPES)
)


class Advertisements:
    """Watches the first few responses from each host, and any robots.txt."""

    def __init__(self, crawler: Crawler, now: Callable[[], float], *, finds_feeds: bool) -> None:
        self.robots: dict[str, tuple[bytes | None, float]] = {}
        self.feeds: dict[str, list[str]] = defaultdict(list)
        self._searched = Counter[str]()
        self._now, self._finds_feeds = now, finds_feeds
        crawler.signals.connect(self._on_response, signals.response_received)

    def _on_response(self, response: Response, request: Request) -> None:
        if OWN in request.meta:
            return
        url = (request.meta.get("redirect_urls") or [request.url])[0]
        host = urls.host(url)
        if url.endswith("/robots.txt") and urls.split(url)[1] == "/robots.txt":
            if _COPIES.isdisjoint(response.flags):
                self.robots[host] = pack_rules(response.status, response.body), self._now()
        elif self._finds_feeds and self._searched[host] < _PAGES_A_HOST:
            self._searched[host] += 1
            if feed := _feed(response):
                self.feeds[host].append(feed)


def _feed(response: Response) -> str | None:
    """The URL of the first feed that an HTML page advertises."""
    is_page = isinstance(response, HtmlResponse) and response.status == 200
    if not is_page or not _ANY_TYPE.search(response.body, 0, _HEAD_BYTES):
        return None
    try:
        link = response.xpath(_FEED).get()
        return response.urljoin(link.strip()) if link else None
    except ValueError:
        return None
