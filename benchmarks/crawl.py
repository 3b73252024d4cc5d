"""One crawl of a site on loopback in a process of its own, and what it cost."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy import Request, Spider, signals
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import load_object

if TYPE_CHECKING:
    from benchmarks.archive import Archive
    from benchmarks.catalogue import Catalogue

LIST_SIZE = 100
STORES = ("sqlite", "redis")
START, DAY = 1_767_225_600.0, 86_400
ADDON = {"ADDONS": {"scrapy_freshness.Addon": 500}}
LISTS = {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}
_QUIET = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
    "LOG_LEVEL": "ERROR",
}


class CatalogueSpider(Spider):
    name = "catalogue"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        yield Request(self.settings["SITE"] + "/", dont_filter=True)

    def parse(self, response):
        yield from response.follow_all(css="main a", callback=self.parse_list)

    def parse_list(self, response):
        yield from response.follow_all(css="main a", callback=self.parse_product)

    def parse_product(self, response):
        yield {"title": response.css("title::text").get(), "name": response.css("h1::text").get()}


@dataclass
class Cost:
    """CPU is in seconds and of all threads. Memory is resident, in MB."""

    startup: float = 0.0  # imports, and building the crawler
    cpu: float = 0.0  # from then on
    peak: float = 0.0
    requests: int = 0  # that reached the site
    stats: dict[str, int] = field(default_factory=dict)

    def expect(self, stat: str, least: int) -> "Cost":
        """A figure is worth nothing if the crawl did something else than it was meant to."""
        if self.stats.get(stat, 0) < least or self.stats.get("log_count/ERROR"):
            raise SystemExit(f"expected no error, and {least} for {stat}: {self.stats}")
        return self


@contextmanager
def empty_store(kind: str, folder: str) -> Iterator[str]:
    """A value for FRESHNESS_STORE."""
    if kind == "sqlite":
        yield folder
        return
    from tests.servers import RedisServer  # the measured process must not pay for this import

    with RedisServer(folder) as server:
        yield server.url


def crawl(site: "Catalogue | Archive", **settings: object) -> Cost:
    """The setting SPIDER may give the import path of another spider than the catalogue's."""
    settings = {**_QUIET, "SITE": site.url, "NOW": START + site.day * DAY, **settings}
    settings["PAGES"] = site.size + site.size // LIST_SIZE
    command = [sys.executable, "-m", __name__, json.dumps(settings)]
    environment = os.environ | {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return Cost(**json.loads(output))


def _memory(name: str) -> float:
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def _measure(settings: dict) -> Cost:
    cost = Cost()
    process = AsyncCrawlerProcess(settings | {"FRESHNESS_CLOCK": lambda: settings["NOW"]})
    crawler = process.create_crawler(load_object(settings.get("SPIDER", CatalogueSpider)))

    def on_start():
        cost.startup = time.process_time()
        if settings.get("FRESHNESS_MODE") == "continuous":
            poll.start(0.2)

    def stop_after_first_pass():
        roles = "skipped", "revisited", "new"
        pages = sum(crawler.stats.get_value(f"freshness/requests/{role}", 0) for role in roles)
        if pages >= settings["PAGES"]:
            poll.stop()
            deferred_from_coro(crawler.engine.close_spider_async(reason="finished"))

    poll = create_looping_call(stop_after_first_pass)

    crawler.signals.connect(on_start, signals.spider_opened)
    process.crawl(crawler)
    process.start()
    cost.cpu, cost.peak = time.process_time() - cost.startup, _memory("VmHWM")
    cost.stats = {k: v for k, v in crawler.stats.get_stats().items() if isinstance(v, int)}
    cost.requests = cost.stats.get("downloader/request_count", 0)
    return cost


if __name__ == "__main__":
    print(json.dumps(asdict(_measure(json.loads(sys.argv[1])))))
