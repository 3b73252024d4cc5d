"""Real crawls of a site that is a function, one after another in this process, on a made-up clock.

The crawlers are plain Scrapy, the add-on, and what people use in its place.
"""

import os
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from unittest import mock

# Scrapy's cookie middleware would otherwise download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""

from scrapy import Request, Spider, signals
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.http import Response
from scrapy.responsetypes import responsetypes
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.log import configure_logging
from scrapy.utils.reactor import install_reactor
from twisted.internet.task import react

PLAIN, OURS, CACHE, DELTA = "plain Scrapy", "scrapy-freshness", "HttpCache", "deltafetch"
HTML = {"Content-Type": "text/html; charset=utf-8"}

Reply = tuple[int, dict[str, str], bytes]
Site = Callable[[str], Reply | None]
"""From a URL. None stands for a 404."""


@dataclass
class Run:
    requests: list[str] = field(default_factory=list)  # that reached the site, conditional or not
    items: list[dict] = field(default_factory=list)
    stats: dict[str, object] = field(default_factory=dict)


class Crawler(tempfile.TemporaryDirectory):
    """Keeps what it stores from run to run, in the folder `name`."""

    def __init__(self, kind: str, **settings: object) -> None:
        super().__init__()
        self._settings = _settings(kind, self.name) | settings

    def __enter__(self) -> "Crawler":
        return self

    async def run(
        self,
        spider: type[Spider],
        site: Site,
        now: float,
        admits: Callable[[Request], bool] = lambda _: True,
    ) -> Run:
        """A request that the site does not admit gets a 401."""
        run = Run()

        class Handler:
            lazy = False

            async def download_request(self, request: Request) -> Response:
                run.requests.append(request.url)
                reply = site(request.url) if admits(request) else (401, HTML, b"<h1>Sign in</h1>")
                return _respond(request, reply, now)

            async def close(self) -> None:
                pass

        def keep(item: dict) -> None:
            run.items.append(item)

        runner = AsyncCrawlerRunner(
            {
                "DOWNLOAD_HANDLERS": {"http": Handler, "https": Handler, "ftp": None, "s3": None},
                "FRESHNESS_CLOCK": lambda: now,
                "HTTPPROXY_ENABLED": False,
                "TELNETCONSOLE_ENABLED": False,
                "REMOTE_CONTROL_ENABLED": False,
                "LOG_LEVEL": "ERROR",
                **self._settings,
            }
        )
        crawler = runner.create_crawler(spider)
        crawler.signals.connect(keep, signals.item_scraped)
        with mock.patch("scrapy.extensions.httpcache.time", return_value=now):
            await runner.crawl(crawler)
        run.stats = crawler.stats.get_stats()
        if run.stats.get("finish_reason") != "finished" or run.stats.get("log_count/ERROR"):
            raise SystemExit(f"a crawl has failed: {run.stats}")
        return run


def _settings(kind: str, folder: str) -> dict[str, object]:
    if kind == OURS:
        return {"ADDONS": {"scrapy_freshness.Addon": 500}, "FRESHNESS_STORE": folder}
    if kind == CACHE:
        return {
            "HTTPCACHE_ENABLED": True,
            "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy",
            "HTTPCACHE_DIR": folder,
        }
    return {"SPIDER_MIDDLEWARES": {_delta_fetch(): 100}} if kind == DELTA else {}


def _delta_fetch() -> type:
    """scrapy-deltafetch's rule: a request is dropped if its page has ever given an item."""
    seen = set()

    class DeltaFetch(BaseSpiderMiddleware):
        def get_processed_request(self, request, response):
            is_known = self.crawler.request_fingerprinter.fingerprint(request) in seen
            return None if is_known and response else request

        def get_processed_item(self, item, response):
            seen.add(self.crawler.request_fingerprinter.fingerprint(response.request))
            return item

    return DeltaFetch


def _respond(request: Request, reply: Reply | None, now: float) -> Response:
    status, headers, body = reply or (404, HTML, b"<h1>Not Found</h1>")
    # RFC 9110, 13.2.2: an entity tag overrules a date.
    for condition, validator in ("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"):
        if sent := request.headers.get(condition):
            if status == 200 and sent.decode() == headers.get(validator):
                status, body = 304, b""
            break
    response = Response(request.url, status, headers | {"Date": formatdate(now, usegmt=True)}, body)
    return response.replace(cls=responsetypes.from_args(response.headers, request.url, body=body))


def run(main: Awaitable[None]) -> None:
    """Await `main` under Scrapy's default reactor, and exit."""
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    configure_logging({"LOG_LEVEL": "ERROR"})
    react(lambda _: deferred_from_coro(main))
