"""Puts out the stored items of the pages that a run did not fetch."""

import logging
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_freshness.capture import ItemCodec, UnstorableError
from scrapy_freshness.frontier import Frontier
from scrapy_freshness.frontier.page import Keys, StoredItems
from scrapy_freshness.worker import internals
from scrapy_freshness.worker.fetch import STATUS
from scrapy_freshness.worker.loop import Lane, gather

logger = logging.getLogger(__name__)

_PAGES = 200  # in memory at a time


class StandIns:
    def __init__(self, crawler: Crawler, frontier: Frontier, lane: Lane, items: ItemCodec) -> None:
        assert crawler.engine
        self.in_pipelines = False
        self._engine, self._frontier, self._lane, self._items = (
            crawler.engine,
            frontier,
            lane,
            items,
        )
        self._at_once = crawler.settings.getint("CONCURRENT_ITEMS")

    async def put_out(self, keys: Keys) -> list[int]:
        """Returns the pages whose items could not be restored."""
        unusable = []
        for start in range(0, len(keys), _PAGES):
            batch = keys[start : start + _PAGES].tolist()
            stored = await self._lane(self._frontier.stored_items, batch)
            if internals.is_closing(self._engine):
                break
            items = []
            for key, page in zip(batch, stored, strict=True):
                restored = self._restore(page) if page else None
                items += restored or []
                if restored is None:
                    unusable.append(key)
            self.in_pipelines = True
            try:
                await gather(self._process, items, min(self._at_once, len(items)))
            finally:
                self.in_pipelines = False
        return unusable

    def _restore(self, page: StoredItems) -> list[tuple[Any, Response]] | None:
        # Signal handlers and log formatters expect an item to come with a response.
        request = Request(page.url, meta={STATUS: "unchanged"})
        response = Response(page.url, request=request, flags=["stored"])
        try:
            return [(self._items.restore(data), response) for data in page.items]
        except UnstorableError as error:
            logger.debug("The items of %s cannot be restored (%s).", page.url, error.reason)
            return None

    async def _process(self, entry: tuple[Any, Response]) -> None:
        if not internals.is_closing(self._engine):
            self._frontier.context.count("items/stored")
            await self._engine.scraper.start_itemproc_async(entry[0], response=entry[1])
