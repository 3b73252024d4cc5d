"""Records what the spider yields, and holds its start requests until it has a place in a run."""

from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_freshness.crawl import compat, startup
from scrapy_freshness.crawl.worker import Worker, addon_of
from scrapy_freshness.scheduler import check_scheduler


class FreshnessSpiderMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._addon = addon_of(crawler)
        with startup.refusing(crawler):
            check_scheduler(crawler)  # a later add-on may have replaced it

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @property
    def _worker(self) -> Worker:
        worker: Worker = self._addon.worker
        return worker

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if await self._worker.joined():
            run = self._worker.run
            async for output in run.requests.entry.watch(start):
                yield output
                # `start()` may wait for scheduler_empty, and a held request sets nothing in motion.
                compat.wake(run.engine)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        spider_output = self._worker.run.output
        fetch = spider_output.at_work.get(id(response))
        outputs = spider_output.process_output(fetch, result, response) if fetch else result
        async for output in outputs:
            yield output

    def process_spider_exception(
        self, response: Response, exception: Exception
    ) -> Iterable[Any] | None:
        return [] if self._worker.run.output.fail(response, exception) else None
