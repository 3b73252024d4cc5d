"""Two middlewares around all the others, which give a request its stored response."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.browser_cookies import BrowserCookies
from scrapy_freshness.crawl.large_responses import LargeResponses
from scrapy_freshness.crawl.offline import Offline
from scrapy_freshness.crawl.responses import Responses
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

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._large = LargeResponses()

    async def process_request(self, request: Request) -> Request | Response | None:
        return await self._responses.begin(request)

    async def process_response(self, request: Request, response: Response) -> Response:
        compat.show_proxy(request)
        await self._large.wait_for_turn(response)
        self._addon.worker.run.sitemaps.note_response(response, request)
        return response


class FreshnessDownloaderMiddleware(_Middleware):
    """The last, so that the others treat a stored response as they did the downloaded one."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._browser_cookies = BrowserCookies(crawler)

    async def process_request(self, request: Request) -> Request | Response | None:
        return await self._responses.answer(request)

    async def process_response(self, request: Request, response: Response) -> Request | Response:
        if request.meta.get("playwright"):
            fetch = self._addon.worker.run.requests.active.get(request)
            await self._browser_cookies.note_response(request, response, fetch)
        return await self._responses.record(request, response)

    def process_exception(self, request: Request, exception: Exception) -> None:
        self._responses.withdraw_validators(request)


class EarlyOfflineMiddleware(_Middleware):
    """The first in offline mode. It drops a request for which nothing is stored."""

    def __init__(self, crawler: Crawler) -> None:
        self._offline: Offline = addon_of(crawler).offline

    def process_request(self, request: Request) -> Response | None:
        return self._offline.begin(request)

    def process_response(self, request: Request, response: Response) -> Response:
        self._offline.end(request)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        self._offline.end(request)


class OfflineMiddleware(_Middleware):
    """The last in offline mode. No request gets past it."""

    def process_request(self, request: Request) -> Response:
        offline: Offline = self._addon.offline
        return offline.answer(request)
