"""Keeps the components that watch the traffic from misreading a replay, a skip or a 304."""

from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.downloadermiddlewares.stats import DownloaderStats
from scrapy.extensions.throttle import AutoThrottle
from scrapy.http import Response

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.records import CURRENT, Answer

_BY_STATUS = "downloader/response_status_count/"


class Traffic:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats
        self._counter: DownloaderStats | None = None
        # Other add-ons put subclasses in its place, so the middleware itself is left alone.
        if middleware := crawler.get_downloader_middleware(DownloaderStats):
            self._counter = DownloaderStats(crawler.stats)
            middleware.stats = _Stats(middleware.stats)  # type: ignore[assignment]
        self._throttle = crawler.get_extension(AutoThrottle)
        if self._throttle:
            crawler.signals.connect(self._on_downloaded, signals.response_downloaded)
        self._robots = crawler.get_downloader_middleware(RobotsTxtMiddleware)
        if self._robots:
            crawler.signals.connect(self.note_no_response, signals.request_dropped)
        compat.hide_from_zyte_limit(crawler, _will_be_replayed)

    def note_no_response(self, request: Request) -> None:
        """Note a request whose page needs no response.

        Scrapy would fail a crawl if all the start requests that it hears of were disallowed.
        """
        if self._robots and request.meta.get("is_start_request"):
            compat.note_start_crawled(self._robots)

    def count(self, request: Request, response: Response) -> None:
        """Count a 304, which no other middleware will see, in the downloader's stats."""
        if self._counter:
            self._counter.process_response(request, response)

    def _on_downloaded(self, request: Request, response: Response, spider: Any) -> None:
        """Show a 304 to AutoThrottle as a 200, the only status on which it speeds up."""
        if self._throttle and response.status == 304:
            compat.throttle(self._throttle, response.replace(status=200), request, spider)


def _will_be_replayed(request: Request) -> bool:
    """Whether the last middleware has the response to a request that is on its way there."""
    fetch, _ = CURRENT.get()
    if not (fetch and fetch.request is request):
        return False
    is_stored = fetch.answer is Answer.REPLAY and fetch.exchange
    return bool(fetch.early or (is_stored and fetch.exchange and not fetch.exchange.is_placeholder))


class _Stats:
    """The downloader's stats. A stored response counts by its status, but as no traffic."""

    def __init__(self, stats: Any) -> None:
        self._stats = stats

    def inc_value(self, key: str, *arguments: Any, **options: Any) -> None:
        fetch, _ = CURRENT.get()
        if fetch and fetch.early:  # it was counted when its list looked ahead
            return
        if not (fetch and fetch.exchange and fetch.is_stored) or key.startswith(_BY_STATUS):
            self._stats.inc_value(key, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stats, name)
