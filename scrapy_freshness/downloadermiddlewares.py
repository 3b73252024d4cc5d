"""Conditional GET: sends a page's validators, and ends its fetch at a 304."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from scrapy_freshness.crawl import Worker
from scrapy_freshness.crawl.fetch import VALIDATORS, Fetch

# A browser or an extraction API would not pass the headers on, or would send them with each asset.
_RENDERERS = ("playwright", "splash", "zyte_api", "zyte_api_automap")


class FreshnessDownloaderMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._worker = Worker.of(crawler)
        settings = crawler.settings
        # HttpCache sends its own validators, and its default policy would keep a 304 for good.
        self._enabled = not (
            settings.getbool("HTTPCACHE_ENABLED") or settings.getbool("ZYTE_API_TRANSPARENT_MODE")
        )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_request(self, request: Request) -> None:
        fetch = self._worker.tracker.fetch_of(request)
        if fetch is None:
            self._worker.tracker.count_direct(request)
        elif fetch.visit and fetch.visit.conditional:
            fetch.conditional = self._may_ask(fetch, request)
            record = fetch.visit.record
            for name, value in zip(VALIDATORS, (record.etag, record.last_modified), strict=True):
                if value and fetch.conditional:
                    request.headers[name] = value

    def process_response(self, request: Request, response: Response) -> Response:
        if response.status == 304:
            fetch = self._worker.tracker.fetch_of(request)
            if fetch and fetch.conditional:
                fetch.not_modified = True
                raise IgnoreRequest("Not modified")
        return response

    def _may_ask(self, fetch: Fetch, request: Request) -> bool:
        assert fetch.visit
        return (
            self._enabled
            and request.method == "GET"
            # The validators are those of the page where its redirects ended.
            and fetch.landing == fetch.visit.page.landing
            and not any(name in request.headers for name in VALIDATORS)
            and all(request.meta.get(key) in (None, False) for key in _RENDERERS)
        )
