import pytest
import scrapy

from tests.compat.modes import EVERY_PAGE, LISTS, NO_PAGE, with_and_without_responses
from tests.crawling import Loopback, ShopSpider
from tests.website import Answer

can_be_denied = pytest.mark.skipif(scrapy.version_info < (2, 20), reason="a new finish reason")


def disallow(site, path):
    rules = f"User-agent: *\nDisallow: {path}$\n"
    site.pages["/robots.txt"] = Answer(rules, headers={"Content-Type": "text/plain"})


class Products(Loopback):
    paths = [f"/p/{number}" for number in range(20)]
    parse = ShopSpider.parse_product


class ReadsTheRules(Products):
    paths = ["/robots.txt"]

    def parse(self, response):
        yield {"rules": response.text}

    async def start(self):
        async for request in super().start():
            yield request
        for path in Products.paths:
            yield scrapy.Request(self.base + path, self.parse_product)

    parse_product = ShopSpider.parse_product


@pytest.mark.parametrize("budget", [EVERY_PAGE, NO_PAGE], ids=["304", "replay"])
@with_and_without_responses
def test_the_rules_hold_when_the_spider_asks_for_them_itself(site, shop, crawls, mode, budget):
    site.etags = True
    crawls.settings |= {"ROBOTSTXT_OBEY": True, "CONCURRENT_REQUESTS": 1, **mode}
    disallow(site, "/p/3")
    for settings in {}, budget, budget:
        run = crawls.run(ReadsTheRules, **settings)
        assert "/p/3" not in run.paths
        assert run.stats["finish_reason"] == "finished"
    disallow(site, "/p/4")
    run = crawls.run(ReadsTheRules, **budget)
    assert "/p/3" in run.paths
    assert "/p/4" not in run.paths
    assert {"rules": site.pages["/robots.txt"].body} in run.items
    assert "Product 4" not in [item.get("name") for item in run.items]


@can_be_denied
@with_and_without_responses
def test_start_urls_that_are_all_skipped_but_for_a_disallowed_one(site, shop, crawls, mode):
    crawls.settings |= {"ROBOTSTXT_OBEY": True, **mode}
    disallow(site, "/p/3")
    first = crawls.run(Products)
    for _ in range(2):
        run = crawls.run(Products, **NO_PAGE)
        assert (run.stats["finish_reason"], run.fetched("/p/")) == ("finished", [])
        assert run.data == ([] if mode else first.data)


@can_be_denied
@pytest.mark.parametrize("settings", [EVERY_PAGE, {"days": 0}], ids=["304", "skipped"])
def test_a_disallowed_start_url_is_the_only_one_that_scrapy_hears_of(site, shop, crawls, settings):
    class Few(Products):
        paths = ["/p/1", "/p/2", "/p/3"]  # too few for a sample

    site.etags = True
    crawls.settings |= {"ROBOTSTXT_OBEY": True, **LISTS}
    disallow(site, "/p/3")
    crawls.run(Few)
    shop.reprice(1, 2)
    crawls.run(Few, **EVERY_PAGE)  # which drops the responses that the entry chain had kept
    stats = crawls.run(Few, **settings).stats
    assert (stats["finish_reason"], stats["robotstxt/forbidden"]) == ("finished", 1)


@can_be_denied
@with_and_without_responses
def test_start_urls_that_are_all_disallowed_end_as_in_plain_scrapy(site, shop, crawls, mode):
    crawls.settings |= {"ROBOTSTXT_OBEY": True, **mode}
    disallow(site, "/p/*")
    for _ in range(2):
        assert crawls.run(Products, errors=True).stats["finish_reason"] == "robotstxt_denied"
