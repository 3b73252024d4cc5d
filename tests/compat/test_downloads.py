"""Validators, browsers, broken bodies and awaited requests."""

import gzip
import json
from contextlib import closing
from typing import get_args
from zlib import crc32

import pytest
import scrapy
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

from scrapy_freshness.stores import namespaces, open_store
from scrapy_freshness.stores.protocol import Part
from tests.compat.modes import EVERY_PAGE, NO_PAGE, with_and_without_responses
from tests.crawling import ShopSpider
from tests.website import Answer, html


def conditional(run):
    return [hit.path for hit in run.hits if "if-none-match" in hit.headers]


class AwaitsRequest(ShopSpider):
    async def parse_product(self, response):
        answer = await self.ask(scrapy.Request(response.url.replace("/p/", "/price/")))
        yield {"name": response.css("h1::text").get(), "price": answer.text}

    def ask(self, request):
        return request


class AwaitsEngine(AwaitsRequest):
    def ask(self, request):
        return self.crawler.engine.download_async(request)


@pytest.mark.parametrize("spider", [AwaitsRequest, AwaitsEngine])
def test_an_awaited_price_changes_behind_a_page_that_does_not(site, shop, crawls, spider):
    if spider is AwaitsRequest and not hasattr(scrapy.Request, "__await__"):
        pytest.skip("this Scrapy cannot await a request")
    site.etags = True
    site.pages |= {f"/price/{number}": "10" for number in range(20)}
    first = crawls.run(spider)
    replayed = crawls.run(spider, **NO_PAGE)
    assert (replayed.data, replayed.paths) == (first.data, ["/"])
    for price in "11", "12":
        site.pages |= {f"/price/{number}": price for number in range(20)}
        assert [item["price"] for item in crawls.run(spider, **EVERY_PAGE).items] == [price] * 20


class Browser(HTTP11DownloadHandler):
    """Its scripts fill in a price that the page's own ETag knows nothing of."""

    async def download_request(self, request):
        page = await super().download_request(request)
        price = await super().download_request(scrapy.Request(page.urljoin("/price")))
        return page.replace(body=page.body.replace(b"PRICE", price.body))


@pytest.mark.skipif(scrapy.version_info < (2, 20), reason="the meta key is new")
def test_a_browser_chosen_by_meta_gets_no_validators(site, shop, crawls):
    class Rendered(ShopSpider):
        def parse_list(self, response):
            meta = {"download_handler": "browser"}
            yield from response.follow_all(css="a.p", callback=self.parse_product, meta=meta)

    site.etags, site.pages["/price"] = True, "10"
    for number in range(20):
        site.pages[f"/p/{number}"] = html('<p>Price: <b class="price">PRICE</b>', f"No. {number}")
    crawls.settings["DOWNLOAD_HANDLERS_BY_NAME"] = {"browser": Browser}
    first = crawls.run(Rendered)
    replayed = crawls.run(Rendered, **NO_PAGE)
    assert (replayed.data, replayed.paths) == (first.data, ["/"])
    site.pages["/price"] = "11"
    run = crawls.run(Rendered, **EVERY_PAGE)
    assert [item["price"] for item in run.items] == ["11"] * 20
    assert all(path.startswith("/list/") for path in conditional(run))


def test_apaches_etags_for_compressed_pages(site, shop, crawls):
    def apache(hit):
        body = site.pages.get(hit.path, "").encode()
        if f'"{crc32(body)}"' in hit.headers.get("if-none-match", "").split(", "):
            return Answer(status=304)
        headers = {"ETag": f'"{crc32(body)}-gzip"', "Content-Encoding": "gzip"}
        return Answer(gzip.compress(body), headers=headers) if body else None

    site.guard = apache
    first = crawls.run(ShopSpider)
    run = crawls.run(ShopSpider, **EVERY_PAGE)
    assert run.data == first.data
    assert run.stat("requests/not_modified") == len(conditional(run)) >= 20
    shop.reprice(3)
    assert crawls.run(ShopSpider, **EVERY_PAGE).data == crawls.plain(ShopSpider).data != first.data


def test_the_cookie_of_a_304_is_kept(site, shop, crawls):
    def renew(hit):
        if hit.path.startswith("/list/") and "if-none-match" in hit.headers:
            return Answer(status=304, headers={"Set-Cookie": "shelf=new; Path=/"})
        return None

    site.etags, site.guard = True, renew
    crawls.run(ShopSpider)
    hits = crawls.run(ShopSpider, **EVERY_PAGE).hits
    assert {hit.headers.get("cookie") for hit in hits if "/p/" in hit.path} == {"shelf=new"}


@pytest.mark.parametrize("is_known", [False, True])
def test_a_body_cut_short_is_downloaded_again(site, shop, crawls, is_known):
    site.etags = True
    crawls.settings["DOWNLOAD_FAIL_ON_DATALOSS"] = False
    if is_known:
        crawls.run(ShopSpider)
        shop.reprice(3)
    whole = site.pages["/p/3"]
    headers = {"Content-Length": len(whole), "ETag": f'"{crc32(whole.encode())}"'}
    site.pages["/p/3"] = Answer(whole[:-40], headers=headers | {"Connection": "close"})
    assert {"name": "Product 3", "price": None} in crawls.run(ShopSpider, **EVERY_PAGE).items
    site.pages["/p/3"] = whole
    run = crawls.run(ShopSpider, **NO_PAGE)
    assert (run.fetched("/p/"), conditional(run)) == (["/p/3"], [])
    assert run.data == crawls.plain(ShopSpider).data


@with_and_without_responses
def test_autothrottle_speeds_up_on_304s_and_ignores_replays(site, shop, crawls, mode):
    class Measured(ShopSpider):
        def closed(self, reason):
            (slot,) = self.crawler.engine.downloader.slots.values()
            self.crawler.stats.set_value("delay", slot.delay)

    site.etags = True
    crawls.settings |= mode
    crawls.run(Measured)
    # So that the delay halves with each answer, however slow the machine.
    crawls.settings |= {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_TARGET_CONCURRENCY": 1e12}
    crawls.settings |= {"AUTOTHROTTLE_START_DELAY": 0.1, "FRESHNESS_FIND_HINTS": False}
    run = crawls.run(Measured, **EVERY_PAGE)
    assert run.stat("requests/not_modified") >= 20
    assert run.stats["delay"] == pytest.approx(0.1 / 2**23, rel=0.01)
    assert crawls.run(Measured, **NO_PAGE).stats["delay"] == pytest.approx(0.1 / 2)


@with_and_without_responses
def test_downloader_stats_count_traffic(site, shop, crawls, mode):
    def figures(run):
        names = "request_count", "response_count", "response_status_count/304", "exception_count"
        return [run.stats.get(f"downloader/{name}", 0) for name in names]

    site.etags = True
    crawls.settings |= mode
    first = crawls.run(ShopSpider)
    assert figures(first) == [23, 23, 0, 0]
    run = crawls.run(ShopSpider, **EVERY_PAGE)
    assert figures(run) == [23, 23, len(conditional(run)), 0]
    assert run.stats["downloader/response_bytes"] < first.stats["downloader/response_bytes"] * 0.6
    assert figures(crawls.run(ShopSpider, **NO_PAGE, CONCURRENT_REQUESTS=1)) == [1, 1, 0, 0]


def test_a_404_that_the_project_retries_is_replayed(site, shop, crawls):
    del site.pages["/p/3"]
    first = crawls.run(ShopSpider, errors=True, RETRY_HTTP_CODES=[404])
    run = crawls.run(ShopSpider, errors=True, RETRY_HTTP_CODES=[404], **NO_PAGE)
    assert (first.paths.count("/p/3"), run.paths, run.data) == (3, ["/"], first.data)


def test_a_password_inside_a_json_string_in_meta_is_not_stored(shop, crawls):
    class Carrying(ShopSpider):
        def parse_list(self, response):
            for at, link in enumerate(response.css("a.p")):
                data = {"user": "ann", "password": "tiger-lily"} if at else {"colour": "mauve"}
                yield response.follow(link, self.parse_product, meta={"job": json.dumps(data)})

    crawls.settings["FRESHNESS_KEEP_UNLINKED"] = "forever"  # which stores requests
    first = crawls.run(Carrying)
    run = crawls.run(Carrying, **NO_PAGE)
    assert (run.data, run.paths) == (first.data, ["/"])
    location = crawls.settings["FRESHNESS_STORE"]
    with closing(open_store(location, *namespaces(location))) as store:
        parts = [data for part in get_args(Part) for batch in store.scan(part) for _, data in batch]
    assert b"mauve" in b"".join(parts)
    files = [path.read_bytes() for path in crawls.folder.glob("store/**/*") if path.is_file()]
    assert b"tiger-lily" not in b"".join(parts + files)
