"""Digests and bytes that release 0.2 stored. If one moves, every user's items count as changed."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

import attrs
import pydantic
import pytest
import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_freshness.serialization import ItemReader, RequestCodec, Secrets, fields
from scrapy_freshness.serialization.ignored import IgnoredFields

URL = "https://shop.test/p/1"
Size = Enum("Size", "SMALL")


class Product(scrapy.Item):
    name = scrapy.Field()


@dataclass
class Offer:
    price: Decimal


@attrs.define
class Stock:
    count: int


class Review(pydantic.BaseModel):
    stars: int


class Shop(CrawlSpider):
    name = "shop"
    rules = [
        Rule(LinkExtractor(restrict_css=".new"), "product", cb_kwargs={"new": True}),
        Rule(LinkExtractor(), "product"),
    ]

    def product(self, response, **kwargs): ...


PLAIN = {"name": "é", "sizes": [1, (2.5, None)], "tags": {"b", "a"}, "raw": b"\xff"}
TYPED = {"price": Decimal("1.10"), "at": datetime(2024, 3, 5, tzinfo=UTC), "on": date(2024, 3, 5)}
NAMED = {"id": UUID(int=1), "size": Size.SMALL}


def codec(spider):
    return RequestCodec(spider, Secrets({}), IgnoredFields())


@pytest.mark.parametrize(
    ("item", "digest", "field_digests"),
    [
        (PLAIN, 16211408654919667100, [1350049406, 4030157329, 2979279831, 4179804620]),
        (TYPED, 14331052986798818933, [1042446455, 4249226748, 3490560317]),
        (NAMED, 6977510717162372091, [4216643253, 2124000058]),
        (Product(name="a"), 17521928576120811817, [383260727]),
        (Offer(Decimal(2)), 14229179807404986848, [771628340]),
        (Stock(3), 7095940645799117948, [565077562]),
        (Review(stars=4), 1069730728057282072, [3955281596]),
    ],
)
def test_the_digests_of_items(item, digest, field_digests):
    captured = ItemReader(IgnoredFields()).capture(item)
    assert (captured.digest, [*captured.fields.values()]) == (digest, field_digests)


def test_the_digests_of_a_request():
    request = scrapy.Request(
        URL,
        headers={"Accept-Language": "de"},
        cookies={"currency": "EUR"},
        meta={"item": Product(name="a"), "depth": 1, "playwright": True},
        cb_kwargs=TYPED,
    )
    assert (codec(Shop()).passed_data(request), codec(Shop()).variant(request)) == (
        416798340,
        1652804690,
    )


def test_the_fields_in_the_ledger():
    stored = bytes.fromhex(
        "87a46e616d65a2c3a9a573697a65739300019301cb4004000000000000c0a4746167739302a161a162a37261"
        "77c401ffa570726963659307af646563696d616c3a446563696d616ca4312e3130a261749505b3323032342d"
        "30332d30355430303a30303a303000cb0000000000000000a3555443a26f6e930406ce000b4686"
    )
    assert fields.thaw(stored) == PLAIN | TYPED
    assert fields.differing(stored, fields.freeze(PLAIN | TYPED, Secrets({}))) == []


def test_a_stored_request_finds_its_own_rule_among_two_with_one_callback():
    stored = bytes.fromhex(
        "84a175b568747470733a2f2f73686f702e746573742f702f31a163a95f63616c6c6261636ba17292a770726f"
        "64756374cefe31e9a6a16d81a56f66666572950ad92b74657374732e73657269616c697a6174696f6e2e7465"
        "73745f73746f7265645f666f726d733a4f66666572ce898d42c3c081a570726963659307af646563696d616c"
        "3a446563696d616ca132"
    )
    request = codec(spider := Shop()).thaw(stored)
    assert (request.url, request.callback) == (URL, spider._callback)
    assert request.meta == {"rule": 1, "offer": Offer(Decimal(2))}
