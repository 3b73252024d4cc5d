"""Spiders of every shape work unchanged."""

import asyncio
import json
import os
from functools import partial

import pytest
import scrapy
from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider
from scrapy.http import JsonRequest
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider, XMLFeedSpider
from scrapy.utils.defer import maybe_deferred_to_future

from tests.crawling import Loopback, ShopSpider
from tests.crawls.checks import assert_catches_up, assert_works_unchanged
from tests.website import Answer, html

XML, JSON = {"Content-Type": "application/xml"}, {"Content-Type": "application/json"}


def product(response):
    return {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


@pytest.fixture
def edit(shop):
    def edit():
        shop.prices[50] = 7
        shop.lists[0].append(50)
        shop.reprice(2, 11)

    return edit


def test_spider(crawls_on_each_store, edit):
    assert_works_unchanged(crawls_on_each_store, ShopSpider, edit)


def test_crawl_spider_where_every_page_links_to_others(site, shop, crawls, edit):
    class Crawler(Loopback, CrawlSpider):
        rules = [
            Rule(LinkExtractor(allow="/p/"), callback="parse_product", follow=True),
            Rule(LinkExtractor(), callback="parse_other", follow=True),
        ]

        def parse_product(self, response):
            yield product(response)

        def parse_other(self, response):
            yield {"name": response.css("h1::text").get()}

    def with_related(hit):
        if hit.path.startswith("/p/") and hit.path in site.pages:
            related = [(int(hit.path[3:]) + step) % 20 for step in (1, 7)]
            links = "".join(f'<a href="/p/{number}">See also</a>' for number in related)
            return f'{site.pages[hit.path]}<aside>{links}</aside><a href="/">Home</a>'
        return None

    site.guard = with_related
    assert_works_unchanged(crawls, Crawler, edit)


def test_sitemap_spider(site, shop, crawls, edit):
    class Mapped(SitemapSpider):
        name = "mapped"
        allowed_domains = ["127.0.0.1"]
        sitemap_urls = [site.url("/sitemap.xml")]

        def parse(self, response):
            yield product(response)

    def urlset(hit):
        entries = "".join(f"<url><loc>{site.url(f'/p/{n}')}</loc></url>" for n in shop.prices)
        return Answer(f"<urlset>{entries}</urlset>", headers=XML)

    index = f"<sitemapindex><sitemap><loc>{site.url('/all.xml')}</loc></sitemap></sitemapindex>"
    site.pages |= {"/sitemap.xml": Answer(index, headers=XML), "/all.xml": urlset}
    assert_works_unchanged(crawls, Mapped, edit)


def test_xml_feed_spider(site, shop, crawls):
    class Feeds(Loopback, XMLFeedSpider):
        paths = [f"/feed/{number}" for number in range(10)]
        itertag = "offer"

        def parse_node(self, response, node):
            return {"id": node.xpath("@id").get(), "price": node.xpath("text()").get()}

    def feed(hit):
        numbers = int(hit.path[6:]), int(hit.path[6:]) + 10
        offers = "".join(f'<offer id="{n}">{shop.prices[n]}</offer>' for n in numbers)
        return Answer(f"<offers>{offers}</offers>", headers=XML)

    site.pages |= dict.fromkeys(Feeds.paths, feed)
    assert_works_unchanged(crawls, Feeds, lambda: shop.reprice(13))


def test_thousands_of_start_urls(site, crawls):
    """TEST_START_URLS=100000 takes some minutes."""

    class Many(Loopback):
        paths = [f"/{number}" for number in range(int(os.environ.get("TEST_START_URLS", 1500)))]

        def parse(self, response):
            yield {"url": response.url, "text": response.css("p::text").get()}

    site.guard = lambda hit: html(f"<p>All about {hit.path}.</p>")
    first = crawls.start(Many).wait(timeout=3600)
    crawls.advance()
    second = crawls.start(Many, FRESHNESS_BUDGET="1%/run").wait(timeout=3600)
    assert len(first.items) == len(Many.paths) == 100 * len(second.paths)
    assert second.data == first.data


def test_start_urls_past_the_hundredth_are_ordinary_pages(site, crawls):
    class Many(Loopback):
        paths = [f"/{number}" for number in range(130)]

        def parse(self, response):
            yield {"url": response.url}
            yield response.follow("/about", self.parse_about)

        def parse_about(self, response):
            pass

    site.guard = lambda hit: html(f"<p>All about {hit.path}.</p>")
    crawls.settings |= {"FRESHNESS_BUDGET": "5/run", "FRESHNESS_FIND_HINTS": False}
    first, second = crawls.run(Many), crawls.run(Many)
    assert (second.stat("requests/entry"), second.stat("requests/revisited")) == (100, 5)
    assert second.data == first.data


def test_the_same_start_url_twice_is_fetched_twice(shop, crawls):
    class Twice(Loopback):
        async def start(self):
            for number in range(6):
                for label in "ab":
                    url = f"{self.base}/p/{number}"
                    yield Request(url, cb_kwargs={"label": label}, dont_filter=True)

        def parse(self, response, label):
            yield product(response) | {"label": label}

    for _ in range(2):
        shop.reprice(2)
        plain, run = crawls.plain(Twice), crawls.run(Twice, FRESHNESS_BUDGET="0/run")
        assert (run.data, sorted(run.paths)) == (plain.data, sorted(plain.paths))
    assert run.stat("requests/untracked/dont_filter") == 6


def test_async_callbacks_and_inline_downloads(site, crawls, edit):
    class Async(ShopSpider):
        async def parse_list(self, response):
            await asyncio.sleep(0)
            return list(super().parse_list(response))

        async def parse_product(self, response):
            rate = await self.crawler.engine.download_async(Request(self.base + "/rate"))
            yield product(response) | {"currency": rate.text}

    site.pages["/rate"] = Answer("EUR")
    assert_works_unchanged(crawls, Async, edit)


@pytest.mark.parametrize("storable", [True, False])
def test_spider_idle_phases(site, shop, crawls, edit, storable):
    class Phased(ShopSpider):
        @classmethod
        def from_crawler(cls, crawler):
            spider = super().from_crawler(crawler)
            spider.found = []
            crawler.signals.connect(spider.next_phase, signals.spider_idle)
            return spider

        def parse_list(self, response):
            self.found += response.css("a.p::attr(href)").getall()

        def next_phase(self):
            callback = self.parse_product if storable else lambda r: self.parse_product(r)
            found, self.found = self.found, []
            for path in found:
                self.crawler.engine.crawl(Request(self.base + path, callback))
            if found:
                raise DontCloseSpider

    assert_works_unchanged(crawls, Phased, edit)


def test_a_callback_that_waits_for_its_own_pages(crawls, edit):
    class Waiting(ShopSpider):
        async def parse_list(self, response):
            items, links = asyncio.Queue(), response.css("a.p")
            for link in links:
                yield response.follow(link, self.parse_product, meta={"items": items})
            yield {"prices": sorted([await items.get() for _ in links])}

        def parse_product(self, response):
            response.meta["items"].put_nowait(product(response)["price"])

    assert_works_unchanged(crawls, Waiting, edit)


def test_a_start_that_waits_for_an_empty_scheduler(shop, crawls):
    class Lazy(ShopSpider):
        async def start(self):
            for number in range(20):
                yield Request(f"{self.base}/p/{number}", self.parse_product)
                await self.crawler.signals.wait_for(signals.scheduler_empty)

    assert_works_unchanged(crawls, Lazy, lambda: shop.reprice(2))


def test_lists_that_yield_items_and_a_next_link(site, shop, crawls):
    class Paged(Loopback):
        paths = ["/page/0"]

        def parse(self, response):
            for row in response.css("tr"):
                yield {"cells": row.css("td::text").getall()}
            yield from response.follow_all(css="a[rel=next]")

    def page(hit):
        number, offers = int(hit.path[6:]), sorted(shop.prices.items())
        rows = "".join(f"<tr><td>{n}<td>{p}" for n, p in offers[number * 3 : number * 3 + 3])
        more = f'<a rel="next" href="/page/{number + 1}">Next</a>' * (number * 3 + 3 < len(offers))
        return html(f"<table>{rows}</table>{more}", f"Page {number}")

    def edit():
        for number in (15, 16, 17):
            del shop.prices[number]
        shop.reprice(9)

    site.guard = page
    assert_works_unchanged(crawls, Paged, edit)


class Product(scrapy.Item):
    name = scrapy.Field()
    price = scrapy.Field()


class ApiInKwargs(ShopSpider):
    def parse_product(self, response):
        item = {"name": response.css("h1::text").get()}
        url = response.url.replace("/p/", "/api/")
        yield Request(url, self.parse_api, cb_kwargs={"item": item})

    def parse_api(self, response, item):
        yield item | response.json()


class ApiInMeta(ShopSpider):
    def parse_product(self, response):
        loader = ItemLoader(Product(), response)
        loader.add_css("name", "h1::text")
        yield Request(response.url.replace("/p/", "/api/"), self.parse_api, meta={"loader": loader})

    def parse_api(self, response):
        response.meta["loader"].add_value("price", response.json()["price"])
        yield response.meta["loader"].load_item()


class ApiByPost(ApiInKwargs):
    def parse_product(self, response):
        for request in super().parse_product(response):
            yield JsonRequest(request.url, self.parse_api, data={}, cb_kwargs=request.cb_kwargs)


@pytest.mark.parametrize("spider", [ApiInKwargs, ApiInMeta, ApiByPost])
def test_a_page_and_its_api_call_are_one_unit(site, crawls, shop, spider):
    def api(hit):
        if hit.path.startswith("/api/"):
            return Answer(json.dumps({"price": stock.get(hit.path, 1)}), headers=JSON)
        return None

    stock, site.guard, site.etags = {}, api, True
    assert_works_unchanged(crawls, spider, lambda: stock.update({"/api/3": 2}))
    crawls.run(spider, FRESHNESS_MODE="full")  # so that no page is older than the interval
    run = crawls.run(spider, FRESHNESS_MIN_INTERVAL="25d")
    assert sorted(run.paths) == ["/", "/list/0", "/list/1"]
    run = crawls.run(spider, FRESHNESS_BUDGET="9/run")
    assert [path[5:] for path in run.fetched("/api/")] == [path[3:] for path in run.fetched("/p/")]
    assert len(run.fetched("/p/") + run.fetched("/list/")) == 9


def test_a_list_with_one_product_is_no_unit(site, shop, crawls):
    class Labelled(ShopSpider):
        custom_settings = {"CONCURRENT_REQUESTS": 1}

        def parse(self, response):
            for rank, link in enumerate(response.css("a.list")):
                yield response.follow(link, self.parse_list, priority=-rank)

        def parse_list(self, response):
            shelf = {"shelf": response.css("h1::text").get()}
            yield from response.follow_all(css="a.p", callback=self.parse_product, cb_kwargs=shelf)

        def parse_product(self, response, shelf):
            yield product(response) | {"shelf": shelf}

    shop.lists = [list(range(19)), [19]]
    shop.publish()
    crawls.run(Labelled)
    assert sorted(crawls.run(Labelled, days=0).paths) == ["/", "/list/0", "/list/1"]


class Lambdas(ShopSpider):
    def parse(self, response):
        yield from response.follow_all(css="a.list", callback=lambda r: self.parse_list(r))

    def parse_list(self, response):
        yield from response.follow_all(css="a.p", callback=lambda r: self.parse_product(r))


class Partials(ShopSpider):
    def parse_list(self, response):
        callback = partial(self.parse_product, shelf=response.css("h1::text").get())
        yield from response.follow_all(css="a.p", callback=callback)

    def parse_product(self, response, shelf):
        yield product(response) | {"shelf": shelf}


class ObjectsInMeta(ShopSpider):
    def parse_list(self, response):
        meta = {"heading": response.css("h1")[0]}
        yield from response.follow_all(css="a.p", callback=self.parse_product, meta=meta)


@pytest.mark.parametrize("spider", [Lambdas, Partials, ObjectsInMeta])
def test_requests_that_cannot_be_stored(site, crawls, edit, spider):
    site.etags = True
    assert_works_unchanged(crawls, spider, edit)
    for budget in (2, 5, 9):
        run = crawls.run(spider, FRESHNESS_BUDGET=f"{budget}/run")
        assert len(run.paths) == len(set(run.paths)) == 1 + budget


def test_kept_requests_that_hold_their_response_do_not_stall_the_crawl(site, shop, crawls):
    crawls.settings |= {"RESPONSE_MAX_ACTIVE_SIZE": 20_000, "RESPONSE_ROUGH_SIZE": 100}

    class Holding(ShopSpider):
        def parse_list(self, response):
            meta = {"list": response}
            yield from response.follow_all(css="a.p", callback=self.parse_product, meta=meta)

    crawls.run(Holding)
    site.pages["/list/0"] += " " * 30_000
    run = crawls.run(Holding, FRESHNESS_BUDGET="100%/run")
    assert len(run.items) == 20
    assert "response_max_active_size/bypass_count" not in run.stats


def test_errbacks(site, shop, crawls, edit):
    class Careful(ShopSpider):
        custom_settings = {"RETRY_ENABLED": False}

        def parse_list(self, response):
            yield from response.follow_all(
                css="a.p", callback=self.parse_product, errback=self.on_error
            )
            yield Request("nowhere://127.0.0.1/", errback=self.on_error)

        async def on_error(self, failure):
            yield {"failed": failure.request.url}
            yield Request(self.base + "/p/19?spare", self.parse_product)

    site.guard = lambda hit: {"/p/4": Answer("No", 404), "/p/5": Answer("No", 403)}.get(hit.path)
    assert_works_unchanged(crawls, Careful, edit)


class Tagged(Request):
    attributes = (*Request.attributes, "tag")

    def __init__(self, *args, tag=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.tag = tag


def test_request_subclasses(crawls, edit):
    class Tagging(ShopSpider):
        def parse_list(self, response):
            for path in response.css("a.p::attr(href)").getall():
                yield Tagged(self.base + path, self.parse_product, tag=path)

        def parse_product(self, response):
            yield product(response) | {"tag": response.request.tag}

    assert_works_unchanged(crawls, Tagging, edit)


def test_meta_that_is_passed_on_whole(crawls, edit):
    class Passing(ShopSpider):
        def parse(self, response):
            for link in response.css("a.list"):
                meta = {"freshness_key": link.attrib["href"]}
                yield response.follow(link, self.parse_list, meta=meta)

        def parse_list(self, response):
            yield from response.follow_all(
                css="a.p", callback=self.parse_product, meta=response.meta
            )

    assert_works_unchanged(crawls, Passing, edit)


def test_freshness_key_names_a_page_whose_url_varies(site, shop, crawls, edit):
    class Stamped(ShopSpider):
        def parse_list(self, response):
            for path in response.css("a.p::attr(href)").getall():
                url = f"{self.base}{path}?at={len(site.hits)}"
                yield Request(url, self.parse_product, meta={"freshness_key": path})

    assert_works_unchanged(crawls, Stamped, edit)


def test_opting_a_get_out_and_a_post_in(shop, crawls):
    class Opting(ShopSpider):
        def parse(self, response):
            yield response.follow("/p/0", self.parse_product, meta={"freshness_track": False})
            meta = {"freshness_track": True}
            yield response.follow("/p/1", self.parse_product, method="POST", body="a=1", meta=meta)

    crawls.settings["FRESHNESS_EMIT"] = "changed"
    crawls.run(Opting)
    run = crawls.run(Opting, FRESHNESS_BUDGET="0/run")
    assert (sorted(run.paths), run.items) == (
        ["/", "/p/0"],
        [{"name": "Product 0", "price": "100"}],
    )
    shop.reprice(1)
    run = crawls.run(Opting, FRESHNESS_BUDGET="1/run")
    assert {"name": "Product 1", "price": "1101"} in run.items


@pytest.mark.parametrize(
    "settings",
    [
        {"TWISTED_REACTOR": None},
        pytest.param(
            {"TWISTED_REACTOR_ENABLED": False},
            marks=pytest.mark.skipif(scrapy.version_info < (2, 15), reason="needs Scrapy 2.15"),
        ),
    ],
    ids=["default reactor", "no reactor"],
)
def test_other_event_loops(site, crawls, edit, settings):
    class Waiting(ShopSpider):
        async def parse_product(self, response):
            if settings == {"TWISTED_REACTOR": None}:
                from twisted.internet import reactor, task

                await maybe_deferred_to_future(task.deferLater(reactor, 0))
            yield product(response)

    site.etags = True
    assert_works_unchanged(crawls, Waiting, edit, **settings)


def test_two_parents_with_their_own_cb_kwargs_do_not_fight(shop, crawls):
    shop.lists = [list(range(20)), list(range(20))]
    shop.publish()
    crawls.run(Partials)
    for _ in range(3):
        assert crawls.run(Partials, days=0).fetched("/p/") == []


def test_new_cb_kwargs_need_no_download(site, shop, crawls):
    class Carrying(ShopSpider):
        def parse_list(self, response):
            for link in response.css("a.p"):
                kwargs = {"label": link.css("::text").get()}
                yield response.follow(link, self.parse_product, cb_kwargs=kwargs)

        def parse_product(self, response, label):
            yield product(response) | {"label": label}

    site.etags = True
    crawls.run(Carrying)
    site.pages["/list/0"] = site.pages["/list/0"].replace("Product 4<", "Bargain<")
    run = assert_catches_up(crawls, Carrying, FRESHNESS_MIN_INTERVAL="20d")
    assert run.fetched("/p/") == []
