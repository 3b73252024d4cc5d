"""The add-on: checks the settings and installs its components.

Every `scrapy` command imports this module, so the rest of the package loads only for a crawl.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from scrapy.settings import Settings

    from scrapy_freshness.config import Config
    from scrapy_freshness.crawl.offline import Offline
    from scrapy_freshness.crawl.queues import ScrapyQueue
    from scrapy_freshness.crawl.worker import Worker


class Addon:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self.config: Config | None = None
        self._arguments: dict[str, object] = {}  # the spider's
        self.worker: Worker | None = None
        """What the scheduler and the middlewares share, once the spider has opened."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def update_settings(self, settings: Settings) -> None:
        from scrapy_freshness import downloadermiddlewares as downloader
        from scrapy_freshness.crawl import compat, startup
        from scrapy_freshness.dupefilters import CompactDupeFilter
        from scrapy_freshness.scheduler import FreshnessScheduler, check_scheduler
        from scrapy_freshness.spidermiddlewares import FreshnessSpiderMiddleware

        with startup.refusing(self._crawler):
            self.config = startup.read_config(settings)
            if self.config is None:
                return
            self._arguments = compat.spider_arguments(self._crawler)
            if self.config.mode == "offline":
                _go_offline(settings)
                return
            if startup.is_scrapys(settings["SCHEDULER"]):
                priority = settings.getpriority("SCHEDULER") or "addon"
                settings.set("SCHEDULER", FreshnessScheduler, priority)
            check_scheduler(self._crawler)
        if settings.getpriority("DUPEFILTER_CLASS") == 0:
            settings.set("DUPEFILTER_CLASS", CompactDupeFilter, "addon")
        add, name = settings.setdefault_in_component_priority_dict, "DOWNLOADER_MIDDLEWARES"
        first, last = _outermost(settings, name)
        add(name, downloader.EarlyReplayMiddleware, first)
        add(name, downloader.FreshnessDownloaderMiddleware, last)
        # Next to the engine, so that it sees the output as the other middlewares leave it.
        first, _ = _outermost(settings, "SPIDER_MIDDLEWARES")
        add("SPIDER_MIDDLEWARES", FreshnessSpiderMiddleware, first)

    def open_worker(self, queue: ScrapyQueue) -> Worker:
        """Call when the spider opens: its name may be set by then, and its folder restored."""
        from scrapy_freshness.crawl import startup

        assert self.config
        with startup.refusing(self._crawler):
            self.worker = startup.open_worker(self._crawler, self.config, self._arguments, queue)
        return self.worker

    @cached_property
    def offline(self) -> Offline:
        """What the two middlewares of offline mode share."""
        from scrapy_freshness.crawl import startup

        assert self.config
        with startup.refusing(self._crawler):
            return startup.open_offline(self._crawler, self.config, self._arguments)

    def __repr__(self) -> str:
        return "scrapy_freshness.Addon"


def _go_offline(settings: Settings) -> None:
    """Put two middlewares around all others, and leave Scrapy its own scheduler."""
    from scrapy_freshness.downloadermiddlewares import EarlyOfflineMiddleware, OfflineMiddleware

    first, last = _outermost(settings, name := "DOWNLOADER_MIDDLEWARES")
    settings.setdefault_in_component_priority_dict(name, EarlyOfflineMiddleware, first)
    settings.setdefault_in_component_priority_dict(name, OfflineMiddleware, last)
    # No robots.txt is stored, and replays are no traffic.
    for name in "ROBOTSTXT_OBEY", "DOWNLOADER_STATS":
        settings.set(name, False, settings.getpriority(name) or "addon")


def _outermost(settings: Settings, name: str) -> tuple[int, int]:
    """Priorities before and after all others, and those that later add-ons usually take."""
    taken = [priority for priority in settings.getwithbase(name).values() if priority is not None]
    return min([0, *taken]) - 1, max([10_000, *taken]) + 1
