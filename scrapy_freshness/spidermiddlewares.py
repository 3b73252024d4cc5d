"""Judges each page before its callback runs, and records what the callback yields."""

from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_freshness.scheduler import check_scheduler
from scrapy_freshness.crawl import Worker


class FreshnessSpiderMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        check_scheduler(crawler)  # a later add-on may have replaced it
        self._worker = Worker.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if await self._worker.joined():
            async for output in self._worker.tracker.entry.watch(start):
                yield output

    def process_spider_input(self, response: Response) -> None:
        if scrape := self._worker.scrapes.of(response):
            self._worker.scrapes.judge(scrape, response)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        scrape = self._worker.scrapes.of(response)
        async for output in self._worker.scrapes.sift(scrape, result) if scrape else result:
            yield output

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        self._worker.scrapes.fail(response, f"The callback raised {type(exception).__name__}.")
