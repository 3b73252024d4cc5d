"""One crawl of the catalogue in a process of its own, and what it cost."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from importlib import import_module
from itertools import count
from pathlib import Path

from scrapy import Request, Spider, signals
from scrapy.crawler import AsyncCrawlerProcess

ADDON = {"ADDONS": {"scrapy_freshness.Addon": 500}, "FRESHNESS_MIN_INTERVAL": 0}
_QUIET = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
    "LOG_LEVEL": "WARNING",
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
    replans: list[float] = field(default_factory=list)
    streaming: list[float] = field(default_factory=list)  # at each thousandth stored item
    stats: dict[str, int] = field(default_factory=dict)

    def expect(self, stat: str, least: int) -> "Cost":
        """A figure is worth nothing if the crawl did something else than it was meant to."""
        if self.stats.get(stat, 0) < least or self.stats.get("log_count/ERROR"):
            raise SystemExit(f"expected no error, and {least} for {stat}: {self.stats}")
        return self


def crawl(site: str, **settings: object) -> Cost:
    command = [sys.executable, "-m", __name__, json.dumps({**_QUIET, "SITE": site, **settings})]
    environment = os.environ | {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return Cost(**json.loads(output))


def _memory(name: str) -> float:
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def _time_replans(cost: Cost) -> None:
    planner = import_module("scrapy_freshness.planner.planner").Planner

    def timed(method):
        def run(*arguments):
            began = time.thread_time()
            try:
                return method(*arguments)
            finally:
                cost.replans.append(time.thread_time() - began)

        return run

    planner.next_round, planner.tick = timed(planner.next_round), timed(planner.tick)


def _measure(settings: dict) -> Cost:
    cost, process = Cost(), AsyncCrawlerProcess(settings)
    crawler, stored = process.create_crawler(CatalogueSpider), count()

    def on_start():
        cost.startup = time.process_time()

    def on_item(response):
        if "stored" in response.flags and next(stored) % 1000 == 0:
            cost.streaming.append(_memory("VmRSS"))

    if "ADDONS" in settings:
        _time_replans(cost)
    crawler.signals.connect(on_start, signals.spider_opened)
    crawler.signals.connect(on_item, signals.item_scraped)
    process.crawl(crawler)
    process.start()
    cost.cpu, cost.peak = time.process_time() - cost.startup, _memory("VmHWM")
    cost.stats = {k: v for k, v in crawler.stats.get_stats().items() if isinstance(v, int)}
    return cost


if __name__ == "__main__":
    print(json.dumps(asdict(_measure(json.loads(sys.argv[1])))))
