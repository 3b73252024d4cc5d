"""Two middlewares around all the others, which give a request its stored response, and stats."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.stats import DownloaderStats
from scrapy.http import Response

from scrapy_freshness.crawl.responses import Responses, SkippedError
from scrapy_freshness.crawl.worker import addon_of


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._addon = addon_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @property
    def _responses(self) -> Responses:
        responses: Responses = self._addon.worker.run.responses
        return responses


class EarlyReplayMiddleware(_Middleware):
    """The first: a browser's middleware would answer before the last one is asked."""

    async def process_request(self, request: Request) -> Response | None:
        return await self._responses.begin(request)


class FreshnessDownloaderMiddleware(_Middleware):
    """The last, so that the others treat a stored response as they did the downloaded one."""

    def process_request(self, request: Request) -> Response | None:
        return self._responses.answer(request)

    async def process_response(self, request: Request, response: Response) -> Response:
        return await self._responses.record(request, response)

    def process_exception(self, request: Request, exception: Exception) -> None:
        self._responses.withdraw_validators(request)


class TrafficStats(_Middleware):
    """Scrapy's downloader stats. A stored response counts by its status, but as no traffic."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._scrapys = DownloaderStats.from_crawler(crawler)

    def process_request(self, request: Request) -> None:
        fetch = self._responses.fetch_of(request)
        if not (fetch and fetch.is_replayed):
            self._scrapys.process_request(request)

    def process_response(self, request: Request, response: Response) -> Response:
        fetch = self._responses.fetch_of(request)
        if fetch and (fetch.is_replayed or (fetch.not_modified and fetch.exchange)):
            self._scrapys.stats.inc_value(f"downloader/response_status_count/{response.status}")
            if fetch.not_modified:
                self._scrapys.process_response(request, Response(request.url, status=304))
        else:
            self._scrapys.process_response(request, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if not isinstance(exception, SkippedError):
            self._scrapys.process_exception(request, exception)
