"""Reads hints of change from sitemaps and feeds, whether the spider or the add-on fetches them."""

import logging
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from scrapy_freshness import urls
from scrapy_freshness.crawl.loop import gather
from scrapy_freshness.crawl.responses import OWN
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.hints.listings import add_hints, listing
from scrapy_freshness.hints.sitemaps import MAX_BYTES, Index, looks_like_index, read_index
from scrapy_freshness.model import Listing
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY

logger = logging.getLogger(__name__)

_MOST_FILES = 2000
_AT_ONCE = 4


class Sitemaps:
    """The sitemaps and feeds of FRESHNESS_SITEMAPS."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        planner: Planner,
        client: StoreClient,
        secrets: Secrets,
    ) -> None:
        assert crawler.engine
        self._engine, self._context, self._planner = crawler.engine, context, planner
        self._client, self._secrets = client, secrets
        self._reported: set[str] = set()

    async def read(self) -> None:
        found = dict.fromkeys(self._context.config.sitemaps)  # a set that keeps its order
        hosts, read = {urls.host(url) for url in found}, 0
        while batch := list(found)[read:_MOST_FILES]:
            read += len(batch)
            await gather(partial(self._read, found=found, hosts=hosts), batch, _AT_ONCE)
        if len(found) > _MOST_FILES:
            self._report(
                list(found)[_MOST_FILES], f"only the first {_MOST_FILES} sitemaps are read"
            )

    async def _read(self, url: str, found: dict[str, None], hosts: set[str]) -> None:
        context = self._context
        context.count("requests/sitemaps")
        # The user's own hosts are allowed. An index may lead only where the spider may go.
        named = urls.host(url) in hosts
        meta = {
            OWN: True,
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
            index = await self._client.call(read_index, response.body, response.url)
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
            await self._client.call(lambda: add_hints(context.store, [_dated(index, url, now)]))

    def _report(self, url: str, problem: str) -> None:
        self._context.count("errors/sitemaps")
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


def read_own(store: Store, body: bytes, url: str, now: float) -> None:
    """A response to one of the spider's requests, which may be a sitemap or a feed."""
    try:
        if looks_like_index(body):
            add_hints(store, [_dated(read_index(body, url), url, now)])
    except InputError as error:
        logger.debug("No hints from one of the spider's sitemaps or feeds: %s", error)


def _dated(index: Index, url: str, now: float) -> Listing:
    entries = [*zip(index.urls, index.dates, strict=True), *index.children]
    return listing(index.kind, url, now, entries)
