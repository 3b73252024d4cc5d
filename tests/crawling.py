"""Runs real crawls and commands, each in a forked process: quick to start, and fit to be killed."""

import gc
import json
import logging.config
import multiprocessing
import os
import pickle
import signal
import sys
import time
from dataclasses import dataclass
from importlib import import_module

from itemadapter import ItemAdapter
from scrapy import Spider, signals
from scrapy.cmdline import execute
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.downloadermiddlewares import cookies
from scrapy.settings import Settings, default_settings

from scrapy_freshness import signals as page_signals

DAY = 86_400
START = 1_900_000_000.0
ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
QUIET = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
    "DOWNLOAD_HANDLERS": {"ftp": None, "s3": None},
    "LOG_LEVEL": "INFO",
    "LOG_VERSIONS": [],
}
_FORK = multiprocessing.get_context("fork")

# Imported once, here, and not by every crawl.
for _table in ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS", "DOWNLOAD_HANDLERS"):
    _entries = getattr(default_settings, f"{_table}_BASE")
    for _path in _entries.values() if _table == "DOWNLOAD_HANDLERS" else _entries:
        import_module(_path.rpartition(".")[0])
for _package, _names in {
    "scrapy": "core.engine logformatter pqueues squeues statscollectors",
    "scrapy_freshness": "crawl.startup downloadermiddlewares dupefilters spidermiddlewares",
    "numpy": "ma",
    "redis": "client",
}.items():
    for _name in _names.split():
        import_module(f"{_package}.{_name}")
cookies._split_domain("example.com")  # which reads the bundled list of public suffixes


class Loopback(Spider):
    """`base` is the URL of the test's site."""

    name = "shop"
    allowed_domains = ["127.0.0.1"]
    paths = ["/"]

    @property
    def base(self):
        return self.settings["TEST_SITE"]

    async def start(self):
        self.start_urls = [self.base + path for path in self.paths]
        async for request in super().start():
            yield request


class ShopSpider(Loopback):
    def parse(self, response):
        yield from response.follow_all(css="a.list", callback=self.parse_list)

    def parse_list(self, response):
        yield from response.follow_all(css="a.p", callback=self.parse_product)

    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


@dataclass
class Result:
    exit_code: int
    log: str  # with standard output and error
    hits: list  # what the site saw while the process ran
    items: list  # as dicts, after the pipelines
    stats: dict
    signals: list  # ("new" | "changed" | "gone", path)
    statuses: dict  # path -> freshness_status, of the responses that reached the spider

    @property
    def paths(self):
        return [hit.path for hit in self.hits]

    @property
    def data(self):
        """The items in an order that does not depend on the crawl."""
        return sorted(self.items, key=lambda item: json.dumps(item, sort_keys=True, default=str))

    def stat(self, name):
        return self.stats.get(f"freshness/{name}", 0)

    def fetched(self, prefix):
        return sorted(path for path in self.paths if path.startswith(prefix))


class Running:
    def __init__(self, crawls, work):
        self._site, self._first_hit = crawls.site, len(crawls.site.hits)
        self._folder = crawls.folder / f"process-{len(crawls.started)}"
        self._folder.mkdir()
        (self._folder / "log").touch()
        self.process = _FORK.Process(target=self._main, args=(work, crawls.folder))
        self.process.start()
        crawls.started.append(self)

    def _main(self, work, folder):
        gc.freeze()  # or a collection would copy all the memory that it shares with pytest
        os.chdir(folder)
        # Scrapy resets its loggers three times, at a cost that grows with the square of all.
        logging.config._handle_existing_loggers = lambda *_: None
        logging.root.handlers.clear()  # pytest's keep every record, and so every response
        with open(self._folder / "log", "a", buffering=1) as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            sys.stdout = sys.stderr = log
            report = {}
            try:
                work(report)
            finally:
                (self._folder / "report").write_bytes(pickle.dumps(report))
                sys.stdout = sys.stderr = None

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def send(self, number=signal.SIGINT):
        if self.process.is_alive():
            os.kill(self.process.pid, number)

    def wait(self, timeout=60):
        self.process.join(timeout)
        assert not self.process.is_alive(), f"the process hangs:\n{self.log[-5000:]}"
        path = self._folder / "report"
        killed = self.process.exitcode < 0 or not path.exists()
        report = {} if killed else pickle.loads(path.read_bytes())
        return Result(
            self.process.exitcode,
            self.log,
            self._site.hits[self._first_hit :],
            *(report.get(name, empty) for name, empty in _EMPTY_REPORT.items()),
        )


_EMPTY_REPORT = {"items": [], "stats": {}, "signals": [], "statuses": {}}


class Crawls:
    """Crawls of one site with one store, on a clock that only `advance` moves."""

    def __init__(self, site, folder, store):
        self.site, self.folder, self.started = site, folder, []
        self._now = _FORK.RawValue("d", START)
        now = self._now
        self.settings = {"FRESHNESS_STORE": str(store), "FRESHNESS_CLOCK": lambda: now.value}

    def advance(self, days=1.0):
        self._now.value += days * DAY

    def run(self, spider, *, days=1.0, errors=False, **options):
        """Crawl, `days` after the last time. Unless `errors`, the crawl must log none."""
        self.advance(days)
        result = self.start(spider, **options).wait()
        if not errors:
            assert result.exit_code == 0, result.log
            assert not result.stats.get("log_count/ERROR"), result.log
            assert "Traceback" not in result.log, result.log
        return result

    def plain(self, spider, **options):
        """Crawl without the add-on."""
        return self.run(spider, days=0, ADDONS={}, **options)

    def start(self, spider, *, arguments=None, **settings):
        settings = {
            **QUIET,
            "ADDONS": {"scrapy_freshness.Addon": 500},
            "TEST_SITE": self.site.url(""),
            **self.settings,
            **settings,
        }
        return Running(self, lambda report: _crawl(spider, arguments or {}, settings, report))

    def command(self, *arguments, **settings):
        """Run `scrapy ...`. Its output is the result's log."""
        everything = Settings({**QUIET, **self.settings, **settings})
        return Running(self, lambda _: execute(["scrapy", *arguments], everything)).wait()

    def close(self):
        for running in self.started:
            running.send(signal.SIGKILL)
            running.process.join()


def wait_for(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def _crawl(spider, arguments, settings, report):
    report.update(items=[], signals=[], statuses={})
    on_asyncio = settings.get("TWISTED_REACTOR", ASYNCIO_REACTOR) == ASYNCIO_REACTOR
    process = (AsyncCrawlerProcess if on_asyncio else CrawlerProcess)(settings)
    crawler, responses = process.create_crawler(spider), []

    def path(url):
        return url.removeprefix(settings["TEST_SITE"])

    handlers = {
        signals.item_scraped: lambda item: report["items"].append(ItemAdapter(item).asdict()),
        signals.response_received: lambda request: responses.append((request.url, request.meta)),
        page_signals.page_new: lambda url: report["signals"].append(("new", path(url))),
        page_signals.page_changed: lambda url: report["signals"].append(("changed", path(url))),
        page_signals.page_gone: lambda url: report["signals"].append(("gone", path(url))),
    }
    for name, handler in handlers.items():
        crawler.signals.connect(handler, name)
    process.crawl(crawler, **arguments)
    process.start()
    for url, meta in responses:
        report["statuses"][path(meta.get("redirect_urls", [url])[0])] = meta.get("freshness_status")

    report["stats"] = _stats(crawler)
    sys.exit(int(process.bootstrap_failed))


def _stats(crawler):
    try:
        return crawler.stats.get_stats() if crawler.stats else {}
    except RuntimeError:  # the crawl stopped before it had any
        return {}
