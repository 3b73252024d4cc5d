"""Downloads sitemaps and feeds for their hints, and takes those that the spider reads itself."""

import logging
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from scrapy_freshness import urls
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.advertisements import Advertisements
from scrapy_freshness.crawl.loop import StoppedError, gather
from scrapy_freshness.crawl.own_requests import Errand, NotSentError, OwnRequests, location
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.hints.listings import HintInbox, listing
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.reading import CrawlView, Purpose, SourceReading, Walk
from scrapy_freshness.hints.replies import SourceReply, SourceRequest, SourceUpdater
from scrapy_freshness.hints.sitemaps import MAX_BYTES, looks_like_index, read_index
from scrapy_freshness.hints.sources import HintSource
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.hint_budget import HintBudget
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.terminal import printable

logger = logging.getLogger(__name__)

_HOSTS_AT_ONCE = 8
_FOUND_TIMEOUT = 60.0  # the run waits for it
_LONGEST_VALIDATOR = 256
_MOST_WARNINGS = 20


class Sitemaps:
    """Runs each reading of the hint sources on the store's thread, and sends its requests."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        planner: Planner,
        client: StoreClient,
        secrets: Secrets,
        own: OwnRequests,
    ) -> None:
        assert crawler.engine
        self._crawler, self._engine, self._own = crawler, crawler.engine, own
        self._context, self._planner, self._client = context, planner, client
        self._redact, self._budget = secrets.redact, HintBudget(context, planner)
        self._advertisements = Advertisements(context.now, finds_feeds=context.config.find_hints)
        self.note_response = self._advertisements.note
        self._named_hosts = set(map(urls.host, context.config.sitemaps))
        self._warnings = 0

    async def read(self) -> None:
        """Read the sources that are due, and leave their hints in the store."""
        reading = await self._client.call(self._begin)
        await self._follow(reading.configured())
        await gather(self._follow, await self._client.call(reading.found), _HOSTS_AT_ONCE)
        await self._client.call(reading.finish)

    # On the store's thread

    def pay(self, host: int) -> bool:
        """Charge the budgets for one request of the add-on's own, unless they have no room."""
        return self._budget.pay(host, Purpose.READING)

    def _begin(self) -> SourceReading:
        context, planner, table = self._context, self._planner, self._planner.table
        config, eligibility = context.config, planner.refresh()
        self._budget.open(eligibility)
        if config.continuous:
            undecided = eligibility.counted & ~eligibility.paused
            downloaded = table.rows["attempted"] > context.now() - config.entry_interval
        else:
            undecided = eligibility.may & ~eligibility.answered
            downloaded = eligibility.downloaded
        crawl = CrawlView(
            now=context.now,
            redact=self._redact,
            permission=self._own.permission,
            may_send=lambda url, named: self._own.may_send(url, Errand(is_configured=named)),
            pay=self._budget.pay,
            robots=self._advertisements.robots,
            feeds=self._advertisements.feeds,
            pages=KnownPages(context.store, table, eligibility.counted),
            undecided=undecided & (eligibility.must == FetchReason.REPLAY),
            requested=eligibility.in_plan,
            downloaded=downloaded & table.has(Flag.HAS_LINKS),
        )
        reliabilities = planner.estimates.forecast.sources()
        updater = SourceUpdater(crawl.pages, reliabilities, self._redact, self._report)
        return SourceReading(context.store, config, crawl, updater)

    def _report(self, source: HintSource, fault: str) -> None:
        """Count a source's fault, and log it unless its last download had one too."""
        self._context.count("errors/sitemaps", source.configured)
        if not source.reported:
            self._warnings += source.configured
            is_loud = source.configured and self._warnings <= _MOST_WARNINGS
            logger.log(
                logging.WARNING if is_loud else logging.DEBUG,
                "Sitemap %s: %s. Pages that it does not date are planned by their history.",
                printable(source.url),
                printable(fault.rstrip(".")),
            )

    # On the event loop

    async def _follow(self, walk: Walk) -> None:
        while requests := await self._client.call(next, walk, None):
            await gather(self._download, requests, len(requests))
            if compat.is_closing(self._engine):
                raise StoppedError  # a download that was dropped says nothing of its source

    async def _download(self, request: SourceRequest) -> None:
        try:
            response = await self._own.send(request.url, self._errand(request))
            request.reply = _reply(response)
        except Exception as error:
            request.reply = SourceReply(0, error=_cause(error))

    def _errand(self, request: SourceRequest) -> Errand:
        headers = dict(
            zip((b"If-None-Match", b"If-Modified-Since"), request.validators, strict=True)
        )
        meta: dict[str, Any] = {
            "download_maxsize": MAX_BYTES,
            "download_warnsize": 0,
            "download_fail_on_dataloss": False,
        }
        if is_configured := request.source.configured:
            # The user's own hosts are allowed. An index may lead only where the spider may go.
            meta["allow_offsite"] = urls.host(request.url) in self._named_hosts
        else:
            # The reading pays for each request, and checks it against robots.txt.
            timeout = self._crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
            meta |= {"download_timeout": min(timeout, _FOUND_TIMEOUT), "dont_obey_robotstxt": True}
        return Errand(None, is_configured, is_configured, headers, meta)


def _reply(response: Response) -> SourceReply:
    validators = validator(response, b"ETag"), validator(response, b"Last-Modified")
    return SourceReply(response.status, response.url, response.body, validators, location(response))


def validator(response: Response, name: bytes) -> bytes:
    """The value of a header, unless it is unfit to be sent back."""
    value = response.headers.get(name) or b""
    is_fit = len(value) <= _LONGEST_VALIDATOR and value.decode("latin-1").isprintable()
    return value if is_fit else b""


def _cause(error: Exception) -> str:
    """Describe a failed download without the error's own text, which may hold a secret URL."""
    name = type(error).__name__
    if isinstance(error, NotSentError):
        return f"it was not requested, since {error}"
    if isinstance(error, IgnoreRequest):
        return "Scrapy refused it, by allowed_domains, robots.txt or a limit"
    if name.endswith("CancelledError"):  # Twisted's up to Scrapy 2.14, then Scrapy's own
        return f"it is larger than the limit of {MAX_BYTES >> 20} MiB"
    return f"the download failed with {name}"


def read_own(hints: HintInbox, body: bytes, url: str, now: float) -> None:
    """Store the hints in a response to the spider's own request, if it is a sitemap or a feed."""
    try:
        if looks_like_index(body):
            index = read_index(body, url)
            entries = [*zip(index.urls, index.dates, strict=True), *index.children]
            hints.add([listing(index.kind, url, now, entries)])
    except InputError as error:
        logger.debug("No hints from one of the spider's sitemaps or feeds: %s", error)
