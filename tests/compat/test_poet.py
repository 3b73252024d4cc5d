"""With the real scrapy-poet."""

import attrs
import pytest
import scrapy_poet
from scrapy.http import Response
from scrapy_poet import DummyResponse, callback_for
from web_poet import HttpClient, ItemPage, RequestUrl, RulesRegistry, WebPage, field

from tests.compat.modes import EVERY_PAGE, NO_PAGE, with_and_without_responses
from tests.crawling import ShopSpider
from tests.crawls.checks import assert_works_unchanged

registry = RulesRegistry()


class ProductPage(WebPage):
    @field
    def name(self):
        return self.css("h1::text").get()

    @field
    def price(self):
        return self.css(".price::text").get()


@attrs.define
class Product:
    body: str


@registry.handle_urls("")
@attrs.define
class ApiPage(ItemPage[Product]):
    """It needs no response, so its request gets a DummyResponse."""

    url: RequestUrl
    http: HttpClient

    @field
    async def body(self):
        return (await self.http.get(f"{self.url}?api")).css(".price::text").get()


class WithPage(ShopSpider):
    parse_product = callback_for(ProductPage)


class WithApiPage(ShopSpider):
    parse_product = callback_for(ApiPage)


class WithItem(ShopSpider):
    """The page object's request is made in the downloader middleware."""

    def parse_product(self, response: DummyResponse, product: Product):
        yield product


@pytest.fixture(autouse=True)
def poet(crawls):
    crawls.settings["SCRAPY_POET_RULES"] = registry.get_rules()
    crawls.settings["ADDONS"] = {"scrapy_freshness.Addon": 500, scrapy_poet.Addon: 300}
    crawls.plain = lambda spider, **settings: crawls.run(
        spider, days=0, ADDONS={scrapy_poet.Addon: 300}, **settings
    )


@pytest.mark.parametrize("spider", [WithPage, WithApiPage, WithItem])
def test_plain_output_with_savings(shop, crawls, spider):
    assert_works_unchanged(crawls, spider, lambda: shop.reprice(3))
    expected, run = crawls.plain(spider), crawls.run(spider, **NO_PAGE)
    assert (run.data, run.paths) == (expected.data, ["/"])
    shop.reprice(4)
    expected, run = crawls.plain(spider), crawls.run(spider, **EVERY_PAGE)
    assert (run.data, sorted(run.paths)) == (expected.data, sorted(expected.paths))
    assert "unavailable" not in run.statuses.values()


@pytest.mark.parametrize("spider", [WithPage, WithApiPage, WithItem])
@with_and_without_responses
def test_only_changes_come_out(site, shop, crawls, spider, mode):
    site.etags = True
    crawls.settings |= {"FRESHNESS_EMIT": "changed", **mode}
    assert len(crawls.run(spider).items) == 20
    assert crawls.run(spider, **EVERY_PAGE).items == []
    assert crawls.run(spider, **NO_PAGE).paths == ["/"]
    shop.reprice(3)
    (item,) = crawls.run(spider, **EVERY_PAGE).items
    assert "1103" in item.values()


def test_an_edited_page_object_needs_no_download(shop, crawls, monkeypatch):
    crawls.run(WithPage)
    monkeypatch.setattr(ProductPage, "name", "Edited")
    run = crawls.run(WithPage)
    assert (run.data, run.stat("requests/unstored")) == (crawls.plain(WithPage).data, 0)
    assert len(run.fetched("/p/")) < len(shop.prices) / 2
    assert {item["name"] for item in run.items} == {"Edited"}


def test_a_callback_that_comes_to_need_its_response_gets_it(shop, crawls):
    class Edited(ShopSpider):
        def parse_product(self, response: Response, product: Product):
            yield {"name": response.css("h1::text").get(), "price": product.body}

    crawls.run(WithItem)
    assert crawls.run(Edited, **NO_PAGE).data == crawls.plain(Edited).data


def test_a_304_gives_the_page_object_the_stored_response(site, shop, crawls):
    site.etags = True
    first, run = crawls.run(WithPage), crawls.run(WithPage, **EVERY_PAGE)
    assert run.data == first.data
    assert run.stat("requests/not_modified") >= 20
    assert set(run.statuses.values()) == {"unchanged"}


@pytest.mark.parametrize("priority", [300, 700])
def test_the_order_of_the_add_ons_does_not_matter(shop, crawls, priority):
    crawls.settings["ADDONS"][scrapy_poet.Addon] = priority
    first, run = crawls.run(WithApiPage), crawls.run(WithApiPage, **NO_PAGE)
    assert first.stats["downloader/response_count"] == len(first.paths)
    assert run.stats["downloader/request_count"] == run.stats["downloader/response_count"] == 1
    assert "[scrapy_poet._addon] WARNING" not in run.log
