"""An item that several requests fill together is their page's, as if it had made them in turn."""

import json

import pytest
from scrapy.loader import ItemLoader

from tests.crawling import ShopSpider
from tests.report.verbs import output
from tests.website import Answer, Shop

SIZES = ("s", "m", "l")
LISTS = {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}


class Joining(ShopSpider):
    def parse_product(self, response):
        item = {"name": response.css("h1::text").get(), "stock": {}}
        for size in SIZES:
            url = response.url.replace("/p/", f"/stock/{size}/")
            yield response.follow(url, self.parse_stock, cb_kwargs={"item": item})

    def parse_stock(self, response, item):
        item["stock"] |= response.json()
        if len(item["stock"]) == len(SIZES):
            yield item


class Loading(ShopSpider):
    def parse_product(self, response):
        loader = ItemLoader({}, response=response)
        loader.add_css("name", "h1::text")
        for size in SIZES:
            url = response.url.replace("/p/", f"/stock/{size}/")
            yield response.follow(url, self.parse_stock, meta={"loader": loader})

    def parse_stock(self, response):
        loader = response.meta["loader"]
        loader.add_value(None, response.json())
        if all(map(loader.get_collected_values, SIZES)):
            yield loader.load_item()


@pytest.fixture
def stock(site):
    Shop(site, products=40)

    def publish(number, size, count):
        body = json.dumps({size: count})
        site.pages[f"/stock/{size}/{number}"] = Answer(body, 200, {"Content-Type": "text/json"})

    for number in range(40):
        for size in SIZES:
            publish(number, size, 1)
    return publish


def products(run, prefix):
    return {path.rpartition("/")[2] for path in run.fetched(prefix)}


@pytest.mark.parametrize("spider", [Joining, Loading])
def test_the_parts_of_an_item_are_downloaded_together(crawls, stock, spider):
    plain = crawls.plain(spider).data
    for _ in range(4):
        run = crawls.run(spider)
        assert run.data == plain
        assert "WARNING" not in run.log
        assert run.stat("expected_freshness") > 0.98
    assert 0 < len(products(run, "/p/")) < 40
    assert all(products(run, f"/stock/{size}") == products(run, "/p/") for size in SIZES)
    for number in range(40):
        stock(number, "m", 7)
    assert crawls.run(spider).data == crawls.plain(spider).data


def test_no_part_is_skipped_while_its_siblings_go(crawls, stock):
    for _ in range(3):
        crawls.run(Joining, **LISTS)
    stock(3, "l", 0)
    output(crawls, "refetch", "/p/3$")
    assert crawls.run(Joining, **LISTS).data == [
        {"name": "Product 3", "stock": {"s": 1, "m": 1, "l": 0}}
    ]


def test_new_code_that_no_longer_joins_has_pages_again(crawls, stock):
    class Apart(Joining):
        def parse_product(self, response):
            for request in super().parse_product(response):
                yield request.replace(cb_kwargs={"item": {"url": request.url}})

        def parse_stock(self, response, item):
            yield item | response.json()

    crawls.run(Joining)
    for _ in range(2):
        run = crawls.run(Apart)
        assert run.data == crawls.plain(Apart).data
    pages = (run.stat(f"requests/{role}") for role in ("new", "revisited", "skipped"))
    assert sum(pages) == 2 + 40 * (1 + len(SIZES))


class Reusing(ShopSpider):
    """Fills one object for all of a list's products, each of which yields it."""

    def parse_list(self, response):
        shared = {"item": {"list": response.url}}
        yield from response.follow_all(css="a.p", callback=self.parse_product, cb_kwargs=shared)

    def parse_product(self, response, item):
        item["name"] = response.css("h1::text").get()
        yield dict(item)


class Filtering(Reusing):
    def parse_product(self, response, item):
        item["name"] = response.css("h1::text").get()
        if response.url.endswith(("0", "1")):
            yield dict(item)


@pytest.mark.parametrize("spider", [Reusing, Filtering])
def test_products_that_share_an_object_stay_pages(crawls, stock, spider):
    plain = crawls.plain(spider).data
    assert crawls.run(spider).data == plain
    second = crawls.run(spider, FRESHNESS_BUDGET="10/run")
    assert second.data == plain
    assert len(second.paths) == 11
