"""Confirms the deliveries of a worker that stays open, as its items reach their consumers."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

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


class _Sealed(NamedTuple):
    slots: set[FeedSlot]  # the files that hold its items
    emitted: int  # by the worker until then
    time: float


class Confirmations:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        client: StoreClient,
        feeds: Feeds,
        send_changes: Callable[[], Awaitable[None]],
    ) -> None:
        self._deliveries, self._client, self._feeds = context.deliveries, client, feeds
        self._has_pipelines, self._send_changes = compat.has_pipelines(crawler), send_changes
        self._sealed: dict[int, _Sealed] = {}
        self._faults_handled = 0
        self._last = -math.inf

    @property
    def sealed(self) -> list[int]:
        return list(self._sealed)

    @property
    def has_failed(self) -> bool:
        return self._feeds.faults != self._faults_handled

    async def confirm(self, emitted: int) -> None:
        """`emitted` counts the items that the worker has put out."""
        # A feed's batch may take hours to fill, and every worker reads the open deliveries often.
        pause = _CONFIRM_SECONDS * _SLOWING ** len(self._sealed)
        if time.monotonic() - self._last < pause and not (self._safe(emitted) or self.has_failed):
            return
        self._last = time.monotonic()
        # Sealed first: every item of a sealed delivery has been written when the feeds are flushed.
        if (name := await self._client.call(self._deliveries.seal)) is not None:
            await self._send_changes()
            self._sealed[name] = _Sealed(self._feeds.checkpoint(), emitted, self._last)
        await self.fail_after_fault()
        if (safe := self._safe(emitted)) and not self.has_failed:
            await self._client.call(self._deliveries.close, safe, delivered=True)
            for name in safe:
                del self._sealed[name]

    async def fail_after_fault(self) -> None:
        if self.has_failed:
            self._faults_handled = self._feeds.faults
            # This commits the pages that had ended before the fault, so that they fail with it.
            last = await self._client.call(self._deliveries.seal)
            failed, self._sealed = [*self._sealed, *filter(None, [last])], {}
            await self._client.call(self._deliveries.close, failed, delivered=False)

    def _safe(self, emitted: int) -> list[int]:
        """The oldest deliveries, as far as their items can no longer be lost."""
        safe = []
        for name, sealed in self._sealed.items():
            is_recent = emitted - sealed.emitted < _BUFFER_ITEMS
            is_recent |= time.monotonic() - sealed.time < _BUFFER_SECONDS
            if (self._has_pipelines and is_recent) or not self._feeds.stored(sealed.slots):
                break
            safe.append(name)
        return safe
