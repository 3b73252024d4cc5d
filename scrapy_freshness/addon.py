"""The add-on: checks the settings, opens the store and installs the three components.

Every `scrapy` command imports this module, so the rest of the package loads only for a crawl.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from scrapy_freshness.errors import FreshnessError

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from scrapy.settings import Settings

    from scrapy_freshness.crawl import Worker


class Addon:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self.worker: Worker | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def update_settings(self, settings: Settings) -> None:
        from scrapy_freshness.downloadermiddlewares import FreshnessDownloaderMiddleware
        from scrapy_freshness.dupefilters import CompactDupeFilter
        from scrapy_freshness.scheduler import FreshnessScheduler, check_scheduler
        from scrapy_freshness.spidermiddlewares import FreshnessSpiderMiddleware
        from scrapy_freshness.crawl import internals, startup

        try:
            config = startup.read_config(settings)
            if config is None:
                return
            if startup.is_scrapys(settings["SCHEDULER"]):
                priority = settings.getpriority("SCHEDULER") or "addon"
                settings.set("SCHEDULER", FreshnessScheduler, priority)
            check_scheduler(self._crawler)
            self.worker = startup.create_worker(self._crawler, config)
        except FreshnessError:
            internals.exit_with_failure(self._crawler)
            raise
        if settings.getpriority("DUPEFILTER_CLASS") == 0:
            settings.set("DUPEFILTER_CLASS", CompactDupeFilter, "addon")
        # Behind retries, redirects and decompression, so that it sees final responses.
        settings.setdefault_in_component_priority_dict(
            "DOWNLOADER_MIDDLEWARES", FreshnessDownloaderMiddleware, 540
        )
        # Next to the engine, so that it sees the output as the other middlewares leave it.
        others = settings.getdict("SPIDER_MIDDLEWARES").values()
        first = min([1, *(priority for priority in others if priority is not None)]) - 1
        settings.setdefault_in_component_priority_dict(
            "SPIDER_MIDDLEWARES", FreshnessSpiderMiddleware, first
        )

    def __repr__(self) -> str:
        return "scrapy_freshness.Addon"
