"""Downloads sitemaps and feeds for their hints, and takes those that the spider reads itself."""

import logging
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.misc import load_object
from w3lib.url import safe_url_string

from scrapy_freshness import urls
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.advertisements import Advertisements, Route
from scrapy_freshness.crawl.loop import StoppedError, gather
from scrapy_freshness.crawl.records import OWN
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.hints.listings import add_hints, listing
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.reading import Pages, Reading, Walk
from scrapy_freshness.hints.replies import Ask, Replies, Reply
from scrapy_freshness.hints.sitemaps import MAX_BYTES, looks_like_index, read_index
from scrapy_freshness.hints.sources import Source
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.hint_budget import HintBudget
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.terminal import printable

logger = logging.getLogger(__name__)

_HOSTS_AT_ONCE = 8
_FOUND_TIMEOUT = 60.0  # the run waits for it
_LONGEST_VALIDATOR = 256
_MOST_WARNINGS = 20
_REDIRECTS = frozenset({301, 302, 303, 307, 308})


class Sitemaps:
    """Sends the requests of each `Reading`, for which it stands for the crawl."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        planner: Planner,
        client: StoreClient,
        secrets: Secrets,
    ) -> None:
        assert crawler.engine
        self._crawler, self._engine = crawler, crawler.engine
        self._context, self._planner, self._client = context, planner, client
        self._secrets, self._budget = secrets, HintBudget(context, planner)
        self._advertisements = Advertisements(crawler, finds_feeds=context.config.find_hints)
        self._named_hosts = {urls.host(url) for url in context.config.sitemaps}
        self._warnings = 0

    async def read(self) -> None:
        call = self._client.call
        reading = await call(self._begin)
        await self._follow(reading.configured())
        await gather(self._follow, await call(reading.found), _HOSTS_AT_ONCE)
        await call(reading.finish)

    def route(self, host: str) -> Route:
        return self._advertisements.route(host)

    # For the reading, on the store's thread

    def now(self) -> float:
        return self._context.now()

    def redact(self, url: str) -> str:
        return self._secrets.redact(url)

    def permission(self, robots_txt: bytes) -> Callable[[str], bool]:
        settings = self._crawler.settings
        parser = load_object(settings["ROBOTSTXT_PARSER"]).from_crawler(self._crawler, robots_txt)
        agent = settings["ROBOTSTXT_USER_AGENT"] or getattr(self._crawler.spider, "user_agent", "")
        agent = agent or settings["USER_AGENT"] or "*"
        return lambda url: bool(parser.allowed(url, agent))

    def pay(self, host: int) -> bool:
        return self._budget.pay(host)

    def robots(self, host: str) -> bytes | None:
        seen = self._advertisements.of(host)
        rules, seen.rules = seen.rules, None
        return rules

    def feeds(self, host: str) -> list[str]:
        return [url for url in self._advertisements.of(host).feeds if self.redact(url) == url]

    def _begin(self) -> Reading:
        context, planner, table = self._context, self._planner, self._planner.table
        config, eligibility = context.config, planner.refresh()
        self._budget.open(eligibility)
        known = KnownPages(context.store, table, eligibility.counted)
        if config.continuous:
            undecided = eligibility.counted & ~eligibility.paused
            downloaded = table.rows["attempted"] > context.now() - config.entry_interval
        else:
            undecided = eligibility.may & ~eligibility.answered
            downloaded = eligibility.downloaded
        undecided = undecided & (eligibility.must == FetchReason.REPLAY)
        pages = Pages(known, undecided, eligibility.in_plan, downloaded & table.has(Flag.HAS_LINKS))
        replies = Replies(known, planner.estimates.forecast.sources(), self.redact, self._report)
        return Reading(context.store, config, self, pages, replies)

    def _report(self, source: Source, problem: str) -> None:
        """A source's problem is logged when it begins, and not again in later runs."""
        self._context.count("errors/sitemaps", source.configured)
        if not source.reported:
            source.reported = problem
            self._warnings += source.configured
            is_loud = source.configured and self._warnings <= _MOST_WARNINGS
            logger.log(
                logging.WARNING if is_loud else logging.DEBUG,
                "Sitemap %s: %s. Pages that it does not date are planned by their history.",
                printable(source.url),
                printable(problem.rstrip(".")),
            )

    # On the event loop

    async def _follow(self, walk: Walk) -> None:
        while asks := await self._client.call(next, walk, None):
            await gather(self._download, asks, len(asks))
            if compat.is_closing(self._engine):
                raise StoppedError  # a download that was dropped says nothing of its source

    async def _download(self, ask: Ask) -> None:
        self._context.count("requests/sitemaps")
        try:
            ask.reply = _reply(await self._engine.download_async(self._request(ask)), ask)
        except Exception as error:
            ask.reply = Reply(0, error=_cause(error))

    def _request(self, ask: Ask) -> Request:
        host = urls.host(ask.url)
        headers = {b"If-None-Match": ask.etag, b"If-Modified-Since": ask.last_modified}
        meta: dict[str, Any] = {
            OWN: True,
            "download_maxsize": MAX_BYTES,
            "download_warnsize": 0,
            "download_fail_on_dataloss": False,
            "dont_cache": True,
        }
        if ask.configured:
            # The user's own hosts are allowed. An index may lead only where the spider may go.
            meta["allow_offsite"] = host in self._named_hosts
        else:
            # Each request is paid for and checked first, and leaves the spider's session alone.
            meta |= dict.fromkeys(("dont_redirect", "dont_retry", "dont_merge_cookies"), True)
            timeout = self._crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
            route = self._advertisements.route(host)
            meta |= {"download_timeout": min(timeout, _FOUND_TIMEOUT), **route.meta}
            headers[b"Proxy-Authorization"] = route.proxy_authorization
        return Request(ask.url, meta=meta, headers={k: v for k, v in headers.items() if v})


def _reply(response: Response, ask: Ask) -> Reply:
    etag, modified, location = (
        response.headers.get(name) or b"" for name in (b"ETag", b"Last-Modified", b"Location")
    )
    is_redirect = location and response.status in _REDIRECTS and not ask.configured
    return Reply(
        response.status,
        response.url,
        response.body,
        etag if _is_sendable(etag) else b"",
        modified if _is_sendable(modified) else b"",
        location=urljoin(response.url, safe_url_string(location)) if is_redirect else "",
    )


def _is_sendable(validator: bytes) -> bool:
    return len(validator) <= _LONGEST_VALIDATOR and validator.decode("latin-1").isprintable()


def _cause(error: Exception) -> str:
    """Without the error's own text, which may hold the URL, and that a secret."""
    name = type(error).__name__
    if isinstance(error, IgnoreRequest):
        return "Scrapy refused it, by allowed_domains, robots.txt or a limit"
    if name.endswith("CancelledError"):  # Twisted's up to Scrapy 2.14, then Scrapy's own
        return f"it is larger than the limit of {MAX_BYTES >> 20} MiB"
    return f"the download failed with {name}"


def read_own(store: Store, body: bytes, url: str, now: float) -> None:
    """A response to one of the spider's requests, which may be a sitemap or a feed."""
    try:
        if looks_like_index(body):
            index = read_index(body, url)
            entries = [*zip(index.urls, index.dates, strict=True), *index.children]
            add_hints(store, [listing(index.kind, url, now, entries)])
    except InputError as error:
        logger.debug("No hints from one of the spider's sitemaps or feeds: %s", error)
