"""Reads hints of change: from list pages, and from sitemaps and feeds, fetched by spider or us."""

import logging
from collections.abc import Callable
from functools import partial

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response

from scrapy_freshness import urls
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier import Frontier
from scrapy_freshness.hints.listings import listing
from scrapy_freshness.model import Listing
from scrapy_freshness.hints.sitemaps import MAX_BYTES, Index, looks_like_index, read_index
from scrapy_freshness.units import DAY
from scrapy_freshness.crawl.fetch import TOKEN, Scrape
from scrapy_freshness.crawl.loop import Lane, gather

logger = logging.getLogger(__name__)

_FEWEST_CARDS = 2
_MOST_FILES = 2000
_AT_ONCE = 4


def of(
    scrape: Scrape, response: Response, frontier: Frontier
) -> Callable[[], Listing | None] | None:
    """The work of reading a response's hints, as far as it can be done off the event loop."""
    visit = scrape.fetch.visit
    if not scrape.links or scrape.document is None or response.status != 200:
        return None
    if scrape.fetch.unit.passive or (visit and visit.status == "unavailable"):
        return None
    if visit and visit.verdict and visit.verdict.identical:
        return None
    now, url = frontier.context.now(), visit.record.url if visit else response.url
    if not isinstance(response, HtmlResponse):
        return (
            partial(_read_own, response.body, url, now) if looks_like_index(response.body) else None
        )
    if len(scrape.links) < _FEWEST_CARDS:
        return None
    try:
        cards = frontier.judge.detector.cards(scrape.document)
    except Exception:
        logger.exception("Could not read the cards of a list page.")
        return None
    return partial(listing, "cards", url, now, cards.items()) if cards else None


class Sitemaps:
    """The sitemaps and feeds of FRESHNESS_SITEMAPS."""

    def __init__(
        self, engine: ExecutionEngine, frontier: Frontier, lane: Lane, secrets: Secrets
    ) -> None:
        self._secrets = secrets
        self._engine, self._frontier, self._lane = engine, frontier, lane
        self._reported: set[str] = set()

    async def read(self) -> None:
        found = dict.fromkeys(self._frontier.context.config.sitemaps)  # a set that keeps its order
        hosts, read = {urls.host(url) for url in found}, 0
        while batch := list(found)[read:_MOST_FILES]:
            read += len(batch)
            await gather(partial(self._read, found=found, hosts=hosts), batch, _AT_ONCE)
        if len(found) > _MOST_FILES:
            self._report(
                list(found)[_MOST_FILES], f"only the first {_MOST_FILES} sitemaps are read"
            )

    async def _read(self, url: str, found: dict[str, None], hosts: set[str]) -> None:
        context = self._frontier.context
        context.count("requests/sitemaps")
        # The user's own hosts are allowed. An index may lead only where the spider may go.
        named = urls.host(url) in hosts
        meta = {
            TOKEN: 0,
            "allow_offsite": named,
            "download_maxsize": MAX_BYTES,
            "dont_cache": True,
        }
        try:
            response = await self._engine.download_async(Request(url, meta=meta))
        except Exception as error:
            self._report(url, _cause(error))
            return
        try:
            if response.status != 200:
                raise InputError(f"the server answered {response.status}")
            index = await self._lane(read_index, response.body, response.url)
        except InputError as error:
            self._report(url, str(error))
            return
        now = context.now()
        children = (child for child, _ in index.children if child.startswith(("http:", "https:")))
        if len(found) <= _MOST_FILES:
            found |= dict.fromkeys(children)
        if future := sum(date > now + DAY for date in index.dates):
            self._report(url, f"{future} of its dates lie in the future")
        if index.urls:
            await self._lane(lambda: self._frontier.hear([_dated(index, url, now)]))

    def _report(self, url: str, problem: str) -> None:
        self._frontier.context.count("errors/sitemaps")
        if url not in self._reported:
            self._reported.add(url)
            logger.warning(
                "Sitemap %s: %s. Its pages are planned by their history.",
                self._secrets.redact(url),
                problem.rstrip("."),
            )


def _cause(error: Exception) -> str:
    """Without the error's own text, which may hold the URL, and that a secret."""
    name = type(error).__name__
    if isinstance(error, IgnoreRequest):
        return "Scrapy refused it, by allowed_domains, robots.txt or a limit"
    if name.endswith("CancelledError"):  # Twisted's up to Scrapy 2.14, then Scrapy's own
        return f"it is larger than the limit of {MAX_BYTES >> 20} MiB"
    return f"the download failed with {name}"


def _read_own(body: bytes, url: str, now: float) -> Listing | None:
    try:
        return _dated(read_index(body, url), url, now)
    except InputError as error:
        logger.debug("No hints from one of the spider's sitemaps or feeds: %s", error)
        return None


def _dated(index: Index, url: str, now: float) -> Listing:
    entries = [*zip(index.urls, index.dates, strict=True), *index.children]
    return listing(index.kind, url, now, entries)
