"""Confirms the deliveries of a worker that stays open, as its items reach their consumers."""

import math
import time
from collections.abc import Awaitable, Callable
from itertools import takewhile

from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedSlot

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.units import MINUTE

_CONFIRM_SECONDS = 2.0
_SLOWING = 1.2
# A pipeline may keep items in a buffer, which it is taken to have written after both of these.
_BUFFER_ITEMS, _BUFFER_SECONDS = 10_000, 10 * MINUTE


class Confirmations:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        client: StoreClient,
        feeds: Feeds,
        send_changes: Callable[[], Awaitable[None]],
    ) -> None:
        self._deliveries, self._call, self._feeds = context.deliveries, client.call, feeds
        self._has_pipelines, self._send_changes = compat.has_pipelines(crawler), send_changes
        self._faults_handled, self._last = 0, -math.inf
        self.sealed: dict[int, tuple[set[FeedSlot], int, float]] = {}
        """For each unconfirmed delivery: its files, the items until then, and the time."""

    @property
    def has_failed(self) -> bool:
        return self._feeds.faults != self._faults_handled

    async def confirm(self, emitted: int) -> None:
        """Seal the open delivery, and confirm what is safe, after so many items were `emitted`."""
        # A feed's batch may take hours to fill, and every worker reads the open deliveries often.
        if time.monotonic() - self._last >= _CONFIRM_SECONDS * _SLOWING ** len(self.sealed):
            self._last = time.monotonic()
            # Sealed first: all its items have then been written when the feeds are flushed.
            for name in await self._call(self._deliveries.seal):
                await self._send_changes()
                self.sealed[name] = self._feeds.checkpoint(), emitted, self._last
        await self.fail_after_fault()
        safe = list(takewhile(lambda name: self._is_safe(name, emitted), self.sealed))
        if safe and not self.has_failed:
            await self._call(self._deliveries.close, safe, delivered=True)
            for name in safe:
                del self.sealed[name]

    async def fail_after_fault(self) -> None:
        """Give up the unconfirmed deliveries if a feed has failed, so that they are made again."""
        if self.has_failed:
            self._faults_handled = self._feeds.faults
            # This commits the pages that had ended before the fault, so that they fail with it.
            failed = [*await self._call(self._deliveries.seal), *self.sealed]
            self.sealed = {}
            await self._call(self._deliveries.close, failed, delivered=False)

    def _is_safe(self, name: int, emitted: int) -> bool:
        slots, before, sealed_at = self.sealed[name]
        is_old = (
            emitted - before >= _BUFFER_ITEMS and time.monotonic() - sealed_at >= _BUFFER_SECONDS
        )
        return (is_old or not self._has_pipelines) and self._feeds.stored(slots)
