"""Puts the ledger's changes out: as signals, and through Scrapy's own feed exporter."""

import logging
from collections.abc import Iterator

from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from twisted.python.failure import Failure

from scrapy_freshness import signals
from scrapy_freshness.changes.entries import ItemChange
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.changes.settling import Settling, Standing
from scrapy_freshness.changes.upkeep import Upkeep
from scrapy_freshness.crawl.change_feed import open_feed
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.loop import next_turn
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.planner.planner import Planner

logger = logging.getLogger(__name__)

_SIGNALS = {
    "added": signals.item_added,
    "changed": signals.item_changed,
    "removed": signals.item_removed,
}


class Changes:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        ledger: Ledger,
        client: StoreClient,
        feeds: Feeds,
    ) -> None:
        self._crawler, self._context, self._client = crawler, context, client
        self._ledger, self._upkeep = ledger, Upkeep(context, ledger)
        self._settling = Settling(context, ledger)
        self._feed = open_feed(crawler, context.config, feeds) if context.config.changes else None
        self._is_sending = False

    @property
    def is_heard(self) -> bool:
        return bool(self._feed) or any(map(self._has_receivers, _SIGNALS.values()))

    async def send(self) -> None:
        """Put out what the ledger has found so far, in order."""
        while self._is_sending:
            await next_turn()
        self._is_sending, news, failed = True, self._ledger.news, []
        try:
            heard = {kind for kind, signal in _SIGNALS.items() if self._has_receivers(signal)}
            while news:
                change = news.popleft()
                self._context.count(f"items/{change.event.kind}")
                if (self._feed or change.event.kind in heard) and not await self._send(change):
                    failed.append(change)
            if failed:
                logger.warning("Changes that failed, and will be put out again: %d.", len(failed))
                await self._client.call(self._ledger.fail, failed)
        finally:
            self._is_sending = False

    async def redeliver(self) -> None:
        """Put out again the changes of workers that have died, and of feeds that have failed."""
        await self._work(self._upkeep.redeliver())

    async def settle(self, planner: Planner, removes_before: float | None) -> None:
        """Put out the records that have waited. Call after the review of the run's health.

        Items that were missing by `removes_before` have had their chance to show, and are removed.
        """
        call, is_batch = self._client.call, not self._context.config.continuous
        if removes_before is not None:
            left = planner.unlinked.left.tolist()
            await self._work(self._upkeep.drop_pages(left, untracked=is_batch))
            await self._work(self._upkeep.drop_forgotten())
        await self._work(self._settling.settle(await call(_standing, planner, removes_before)))
        await call(self._upkeep.prune)

    async def _work(self, steps: Iterator[None]) -> None:
        while await self._client.call(lambda: next(steps, True) is None):
            await self.send()
        await self.send()

    async def _send(self, change: ItemChange) -> bool:
        record, spider = change.record(), self._crawler.spider
        results = []
        if self._feed:
            send = self._feed.send_catch_log_async
            results += await send(scrapy_signals.item_scraped, item=record, spider=spider)
        signal = _SIGNALS[record["change"]]
        results += await self._crawler.signals.send_catch_log_async(signal, spider=spider, **record)
        return not any(isinstance(result, Failure | Exception) for _, result in results)

    def _has_receivers(self, signal: object) -> bool:
        return any(liveReceivers(getAllReceivers(self._crawler.signals.sender, signal)))


def _standing(planner: Planner, removes_before: float | None) -> Standing:
    table, unlinked = planner.table, planner.unlinked
    items = int(table.rows["items"][~unlinked.mask(table)].sum())
    return Standing(items, set(unlinked.left.tolist()), planner.has_gaps(), removes_before)
