"""The site and the spider behind the stores in `format_*`. Every release runs this file."""

import os

from scrapy import Request, Spider, signals
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

BASE = "http://shop.example"
DAYS = 5  # that the stores have seen
UNLINKED, UNCONFIRMED = 11, 3  # products


class ToLoopback(HTTP11DownloadHandler):
    """A page's key depends on its URL, so the URL must not hold the test server's port."""

    async def download_request(self, request):
        url = self.crawler.settings["TEST_SITE"] + request.url.removeprefix(BASE)
        response = await super().download_request(request.replace(url=url))
        return response.replace(url=request.url)


class DiesAtTheEnd:
    """After the pages are stored, and before their delivery is confirmed."""

    def close_spider(self):
        os._exit(9)


class ShopSpider(Spider):
    name = "shop"
    allowed_domains = ["shop.example"]
    start_urls = [f"{BASE}/"]
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": ToLoopback, "https": None, "ftp": None, "s3": None},
    }
    asked_when_idle = False

    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def idle(self):
        if not self.asked_when_idle:
            self.asked_when_idle = True
            self.crawler.engine.crawl(Request(f"{BASE}/offer", self.parse_product))

    def parse(self, response):
        yield from response.follow_all(css="a.list", callback=self.parse_list)

    def parse_list(self, response):
        yield from response.follow_all(css="a.p", callback=self.parse_product)

    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


def pages(day):
    """Product 0 changes daily. Day 4 unlinks one product, and day 5 reprices another."""
    day = min(day, DAYS)
    changed = dict.fromkeys(range(12), 1) | {0: min(day, DAYS - 1)}
    if day == DAYS:
        changed[UNCONFIRMED] = day
    linked = [number for number in changed if number != UNLINKED or day < 4]
    site = {
        "/": _html("Shop", _links("list", "/list/", range(2))),
        "/offer": _product("Offer", 5),
        "/sitemap.xml": _sitemap({number: changed[number] for number in linked}),
    }
    for index in range(2):
        site[f"/list/{index}"] = _html(f"List {index}", _links("p", "/p/", linked[index::2]))
    for number, last in changed.items():
        site[f"/p/{number}"] = _product(f"Product {number}", 100 * last + number)
    return site


def _html(title, main):
    return f"<!doctype html><title>{title}</title><main><h1>{title}</h1>{main}</main>"


def _links(kind, prefix, numbers):
    return "".join(f'<p><a class="{kind}" href="{prefix}{n}">Number {n}</a></p>' for n in numbers)


def _product(name, price):
    return _html(name, f'<p>Made to last.</p><p>Price: <b class="price">{price}</b></p>')


def _sitemap(changed):
    entries = "".join(
        f"<url><loc>{BASE}/p/{number}</loc><lastmod>2030-03-{17 + day}T12:00:00Z</lastmod></url>"
        for number, day in changed.items()
    )
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</urlset>'
