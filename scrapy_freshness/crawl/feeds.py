"""Tells whether the items that were put out have reached the feeds."""

import os
from collections.abc import Callable
from typing import Any

from pydispatch.robustapply import robustApply
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import (
    FeedExporter,
    FeedSlot,
    FileFeedStorage,
    StdoutFeedStorage,
)
from scrapy.utils.defer import ensure_awaitable
from w3lib.url import file_uri_to_path

from scrapy_freshness.crawl import torn_feeds


def local_path(uri: object) -> str:
    return file_uri_to_path(str(uri)) if str(uri).startswith("file:") else str(uri)


def is_filled_file(uri: object) -> bool:
    return os.path.isfile(path := local_path(uri)) and os.path.getsize(path) > 0


class Feeds:
    def __init__(
        self,
        crawler: Crawler,
        on_item_error: Callable[[object], None],
        on_fault: Callable[[], None],
        *,
        mends: bool,
    ) -> None:
        """`on_item_error` gets the response of an item that an exporter refused.

        `mends` says that the spider's own feeds get each item only once, as the change feed does.
        """
        self._on_fault, self._mends = on_fault, mends
        self._crawler, self._on_item_error = crawler, on_item_error
        self._exporters: dict[FeedExporter, Callable[..., Any]] = {}  # -> its handler of items
        self._wanted = 0
        self._unstored: set[FeedSlot] = set()
        self._failed_stores: dict[str, int] = {}
        self.faults = 0
        """How often a feed or a pipeline has failed in a way that may have cost any item."""
        self.watch(crawler, crawler.get_extension(FeedExporter))

    def watch(self, crawler: Crawler, exporter: FeedExporter | None) -> None:
        self._wanted += len(crawler.settings.getdict("FEEDS"))
        if exporter:
            # Scrapy only logs an exporter's error, and sends item_scraped to others all the same.
            async def export(**named: Any) -> None:
                await self._export(exporter, named, holds_changes=crawler is not self._crawler)

            self._exporters[exporter] = export
            crawler.signals.disconnect(exporter.item_scraped, signals.item_scraped)
            crawler.signals.connect(export, signals.item_scraped)
            crawler.signals.connect(self._on_slot_closed, signals.feed_slot_closed)

    def checkpoint(self) -> set[FeedSlot]:
        """Flush what can be flushed. Returns the files that hold items until they are stored."""
        waiting = {slot for slot in self._unstored if slot.itemcount}
        for slot in waiting.intersection(self._slots):
            local = isinstance(slot.storage, FileFeedStorage | StdoutFeedStorage)
            if local and slot.file and "postprocessing" not in slot.feed_options:
                try:
                    slot.file.flush()
                except OSError:
                    self._note_faults(1)
                waiting.discard(slot)
        return waiting

    def stored(self, slots: set[FeedSlot]) -> bool:
        # An unknown format or scheme disables the exporter, and a bad placeholder its one feed.
        return len(self._slots) >= self._wanted and self._unstored.isdisjoint(slots)

    @property
    def all_stored(self) -> bool:
        return self.stored({slot for slot in self._unstored if slot.itemcount})

    @property
    def _slots(self) -> list[FeedSlot]:
        return [slot for exporter in self._exporters for slot in exporter.slots]

    async def _export(
        self, exporter: FeedExporter, named: dict[str, Any], *, holds_changes: bool
    ) -> None:
        unopened = [slot for slot in exporter.slots if slot not in self._unstored]
        self._unstored.update(unopened)
        try:
            for slot in unopened if holds_changes or self._mends else ():
                torn_feeds.mend(slot, holds_changes=holds_changes)
            await ensure_awaitable(robustApply(exporter.item_scraped, **named))
        except Exception as error:
            # A write that fails takes the file's buffer with it.
            self._note_faults(isinstance(error, OSError))
            self._on_item_error(named.get("response"))
            raise
        finally:
            self._unstored.update(exporter.slots)

    def _note_faults(self, count: int) -> None:
        if count:
            self.faults += count
            self._on_fault()

    def _on_slot_closed(self, slot: FeedSlot) -> None:
        """Sent after a failure too. Only a stat tells the two apart."""
        assert self._crawler.stats
        name = f"feedexport/failed_count/{type(slot.storage).__name__}"
        failures = self._crawler.stats.get_value(name, 0)
        self._note_faults(failures - self._failed_stores.get(name, 0))
        self._failed_stores[name] = failures
        self._unstored.discard(slot)
