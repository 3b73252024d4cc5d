"""Replays give the items that downloads do, and items decide what counts as a change."""

import dataclasses
import datetime
import decimal
import time
import uuid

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


def test_an_item_that_cannot_be_compared_costs_no_request_and_is_never_withheld(shop, crawls):
    class Odd(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"extra": Opaque()} if response.url.endswith("/3") else item

    crawls.settings["FRESHNESS_BUDGET"] = "0/run"
    crawls.run(Odd)
    run = crawls.run(Odd)
    assert (run.paths, len(run.items)) == (["/"], 20)
    assert [item["name"] for item in crawls.run(Odd, FRESHNESS_EMIT="changed").items] == [
        "Product 3"
    ]


def test_going_from_changed_to_all_costs_no_request(shop, crawls):
    first = crawls.run(ShopSpider, FRESHNESS_EMIT="changed")
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run")
    assert (run.paths, run.data) == (["/"], first.data)


def test_items_of_a_class_that_the_spider_makes(shop, crawls):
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


def test_the_time_of_the_scrape_is_no_change(shop, crawls):
    crawls.settings["FRESHNESS_EMIT"] = "changed"
    crawls.run(Stamping)
    assert crawls.run(Stamping, FRESHNESS_MODE="full").items == []


@pytest.mark.parametrize(("ignored", "emitted"), [(None, 20), ("id", 0)])
def test_a_field_that_always_differs_is_named_and_costs_no_request(shop, crawls, ignored, emitted):
    class Numbering(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"id": uuid.uuid4().hex}

    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_IGNORE_FIELDS": ignored}
    for _ in range(5):
        shop.publish()
        run = crawls.run(Numbering)
    assert len(run.items) == emitted
    assert ("counts as changed: id." in run.log) == (not ignored)
    assert len(run.fetched("/p/")) < 10


def test_an_item_that_differs_unseen_is_emitted_and_raises_the_rate(site, shop, crawls):
    def hidden_stock(hit):
        if hit.path in ("/p/1", "/p/2"):
            return Answer(f'{site.pages[hit.path]}<nav><i id="s" x="{day // 2}"></i></nav>')
        return None

    site.guard = hidden_stock
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_MODE": "full"}
    statuses = []
    for day in range(8):
        run = crawls.run(Stamping)
        assert day == 0 or len(run.items) == 2 * (day % 2 == 0)
        statuses.append(run.statuses["/p/1"])
    assert (statuses[2], statuses[6]) == ("unchanged", "changed")  # the detector learns from items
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
