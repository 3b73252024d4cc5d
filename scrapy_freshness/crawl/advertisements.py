"""What the spider's own traffic shows of each host: its robots.txt and its feeds."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress

from scrapy import Request
from scrapy.http import HtmlResponse, Response

from scrapy_freshness import urls
from scrapy_freshness.crawl.records import OWN
from scrapy_freshness.hints.sites import pack_rules

_PAGES_A_HOST = 5  # that are searched for feeds, which a site names in every page's head
_HEAD_BYTES = 200_000
_COPIES = frozenset({"cached", "stored"})  # the flags of a response whose age is unknown
_TYPES = ("rss+xml", "atom+xml", "feed+json", "rdf+xml")
_JSON = "application/json"  # the type of a JSON Feed before version 1.1, and of any other data
# Spares most pages a parse.
_ANY_TYPE = re.compile("|".join(map(re.escape, (*_TYPES, _JSON))).encode())
# Only a page's first feed: those after it are the same in another format, or its comments.
_FEED = "//link[contains(@rel, 'alternate')][{}]/@href".format(
    " or ".join(f"contains(@type, '{name}')" for name in _TYPES)
)
_JSON_LINKS = (
    "//link[contains(@rel, 'alternate')][@href]"
    f"[normalize-space(substring-before(concat(@type, ';'), ';')) = '{_JSON}']"
)
_API = re.compile(r"/wp-json/|[?&]rest_route=|oembed", re.IGNORECASE)
_CALLED_A_FEED = re.compile(r"(?<![a-z])(?:json)?feeds?(?![a-z])", re.IGNORECASE)


class Advertisements:
    """Watches the first few responses from each host, and any robots.txt."""

    def __init__(self, now: Callable[[], float], *, finds_feeds: bool) -> None:
        self.robots: dict[str, tuple[bytes | None, float]] = {}
        self.feeds: dict[str, list[str]] = defaultdict(list)
        self._searched = Counter[str]()
        self._json_links: dict[str, str] = {}  # each with the first page that has it
        self._now, self._finds_feeds = now, finds_feeds

    def note(self, response: Response, request: Request) -> None:
        """Look at a response that has passed the downloader middlewares."""
        if OWN in request.meta:
            return
        url = (request.meta.get("redirect_urls") or [request.url])[0]
        host = urls.host(url)
        if url.endswith("/robots.txt") and urls.split(url)[1] == "/robots.txt":
            if _COPIES.isdisjoint(response.flags):
                self.robots[host] = pack_rules(response.status, response.body), self._now()
        elif self._finds_feeds and self._searched[host] < _PAGES_A_HOST:
            self._searched[host] += 1
            is_page = isinstance(response, HtmlResponse) and response.status == 200
            if is_page and _ANY_TYPE.search(response.body, 0, _HEAD_BYTES):
                with suppress(ValueError):  # a malformed URL
                    self._note_feed(response, self.feeds[host])

    def _note_feed(self, page: Response, feeds: list[str]) -> None:
        """Add a page's feed to those of its host, of which only the first few are used."""
        if link := page.xpath(_FEED).get():
            feeds.append(page.urljoin(link.strip()))
            feeds.sort(key=self._json_links.__contains__)
        elif url := self._json_feed(page):
            feeds.append(url)

    def _json_feed(self, page: Response) -> str | None:
        """The first of a page's links to plain JSON that is likely to be a feed.

        Most such links give the page's own data. A feed is called one, or belongs to the whole
        site: the home page has it, or two pages do.
        """
        is_home = urls.split(page.url)[1:] in (("", ""), ("/", ""))
        for link in page.xpath(_JSON_LINKS):
            url = page.urljoin(link.attrib["href"].strip())
            is_shared = self._json_links.setdefault(url, page.url) != page.url
            label = " ".join([*urls.split(url)[1:], link.attrib.get("title", "")])
            if (is_home or is_shared or _CALLED_A_FEED.search(label)) and not _API.search(url):
                return url
        return None
