"""Stored items stand in for fresh ones, and items count as evidence of change."""

import dataclasses
import datetime
import decimal
import time

import attrs
import pydantic
import pytest
import scrapy
from scrapy.exceptions import DropItem

from tests.crawling import ShopSpider
from tests.website import Answer


class Offer(scrapy.Item):
    price = scrapy.Field()
    details = scrapy.Field()


@dataclasses.dataclass
class DataOffer:
    price: decimal.Decimal
    details: object


@attrs.define
class AttrsOffer:
    price: decimal.Decimal
    details: object


class PydanticOffer(pydantic.BaseModel):
    price: decimal.Decimal
    details: object


class Describing:
    """Spoils each item as pipelines do, and drops one."""

    def process_item(self, item):
        description = f"{type(item).__name__} {item!r}"
        if "'107'" in description:
            raise DropItem("unwanted")
        if isinstance(item, dict):
            item["price"] += 1
        return {"description": description}


def test_every_kind_of_item_keeps_its_class_and_values(shop, crawls_on_each_store):
    class Typed(ShopSpider):
        custom_settings = {"ITEM_PIPELINES": {Describing: 1}}

        def parse_product(self, response):
            price = decimal.Decimal(response.css(".price::text").get())
            since = datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)
            details = [
                since,
                since.date(),
                (1, 2.0, b"3"),
                Offer(price=price),
                DataOffer(price, {}),
            ]
            for kind in (dict, Offer, DataOffer, AttrsOffer, PydanticOffer):
                yield kind(price=price, details=details)

    first = crawls_on_each_store.run(Typed)
    second = crawls_on_each_store.run(Typed, FRESHNESS_BUDGET="0/run")
    assert (second.paths, second.stat("items/stored")) == (["/"], 100)
    assert (len(second.items), second.data) == (95, first.data)


class Opaque:
    def __repr__(self):
        return "opaque"


def test_a_page_whose_items_cannot_be_stored_is_fetched_on_top(site, shop, crawls):
    class Odd(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"extra": Opaque()} if response.url.endswith("/3") else item

    site.etags = True
    crawls.run(Odd)
    run = crawls.run(Odd, FRESHNESS_BUDGET="2/run")
    assert (run.stat("requests/unstored"), run.stat("requests/revisited")) == (1, 2)
    assert len(run.items) == 20


def test_going_from_changed_to_all_fetches_what_is_not_stored(site, shop, crawls):
    site.etags = True
    first = crawls.run(ShopSpider, FRESHNESS_EMIT="changed")
    runs = [crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run") for _ in range(2)]
    assert [(len(run.paths), run.data) for run in runs] == [(21, first.data), (1, first.data)]


def test_items_whose_class_is_no_longer_loaded_are_fetched_again(shop, crawls):
    class Dynamic(ShopSpider):
        def __init__(self):
            self.kinds = {}

        def parse_product(self, response):
            if not self.kinds:
                self.kinds["offer"] = dataclasses.make_dataclass("Late", ["name", "price"])
            yield self.kinds["offer"](**next(super().parse_product(response)))

    first = crawls.run(Dynamic)
    assert crawls.run(Dynamic, FRESHNESS_BUDGET="0/run").data == first.data


class Stamping(ShopSpider):
    def parse_product(self, response):
        for item in super().parse_product(response):
            yield item | {"scraped": time.time_ns(), "stock": response.css("#s::attr(x)").get()}


@pytest.mark.parametrize(("ignored", "emitted"), [(None, 20), ("scraped", 0)])
def test_ignored_fields(shop, crawls, ignored, emitted):
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_IGNORE_FIELDS": ignored}
    crawls.run(Stamping)
    assert len(crawls.run(Stamping, FRESHNESS_MODE="full").items) == emitted


def test_an_item_that_differs_unseen_is_emitted_and_raises_the_rate(site, shop, crawls):
    def hidden_stock(hit):
        if hit.path in ("/p/1", "/p/2"):
            return Answer(f'{site.pages[hit.path]}<nav><i id="s" x="{day // 2}"></i></nav>')
        return None

    site.guard = hidden_stock
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_MODE": "full"}
    for day in range(8):
        run = crawls.run(Stamping)
        assert day == 0 or run.statuses["/p/1"] == "unchanged"
    run = crawls.run(Stamping, days=2, FRESHNESS_MODE="batch", FRESHNESS_BUDGET="2/run")
    assert sorted(run.paths) == ["/", "/p/1", "/p/2"]


def test_changed_output_repeats_a_version_that_comes_back(shop, crawls):
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_MODE": "full"}
    prices = []
    for price in (1, 2, 1, 1):
        shop.prices[0] = price
        shop.publish()
        items = crawls.run(ShopSpider).items
        prices += [item["price"] for item in items if item["name"] == "Product 0"]
    assert prices == ["1", "2", "1"]
