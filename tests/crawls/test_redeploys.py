"""New code takes over from old: no old item, no wrong callback, no forbidden fetch."""

import pytest
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from tests.crawling import Loopback, ShopSpider
from tests.crawls.checks import assert_catches_up
from tests.website import Shop, Site


class FixedSelector(ShopSpider):
    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "about": response.css("p::text").get()}


class RenamedCallback(ShopSpider):
    def parse_list(self, response):
        yield from response.follow_all(css="a.p", callback=self.parse_offer)

    def parse_offer(self, response):
        yield {"offer": response.css(".price::text").get()}

    def parse_product(self, response):
        raise AssertionError("the old callback")


class Narrowed(ShopSpider):
    def parse_list(self, response):
        for path in response.css("a.p::attr(href)").getall():
            if not path.startswith("/p/1"):
                yield response.follow(path, self.parse_product)


class Ruled(Loopback, CrawlSpider):
    rules = [
        Rule(LinkExtractor(allow="/list/"), callback="parse_list", follow=True),
        Rule(LinkExtractor(allow="/p/"), callback="parse_product"),
    ]

    def parse_list(self, response):
        assert "/list/" in response.url
        yield {"list": response.url}

    def parse_product(self, response):
        assert "/p/" in response.url
        yield {"price": response.css(".price::text").get()}


class Reordered(Ruled):
    rules = Ruled.rules[::-1]


class NarrowedRules(Ruled):
    rules = [Ruled.rules[0], Rule(LinkExtractor(allow="/p/", deny="/p/1"), "parse_product")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ShopSpider, FixedSelector),
        (ShopSpider, RenamedCallback),
        (ShopSpider, Narrowed),
        (Ruled, Reordered),
        (Ruled, NarrowedRules),
    ],
)
@pytest.mark.parametrize("budget", [None, "8/run"])
def test_redeploy(site, shop, crawls, old, new, budget):
    site.etags = True
    crawls.run(old)
    allowed = set(crawls.plain(new).paths)
    start = len(site.hits)
    run = assert_catches_up(crawls, new, FRESHNESS_BUDGET=budget)
    assert {hit.path for hit in site.hits[start:]} <= allowed
    assert run.stat("pages/new") == run.stat("pages/changed") == 0
    assert run.stat("requests/revisited") <= (8 if budget else 22)


def test_pages_that_outlive_their_links_get_the_new_code_too(site, shop, crawls):
    crawls.settings["FRESHNESS_KEEP_UNLINKED"] = "forever"
    crawls.run(ShopSpider)
    expected = crawls.plain(FixedSelector).data
    shop.lists = [[0], [1]]
    shop.publish()
    assert len(crawls.run(ShopSpider).items) == 20
    assert crawls.run(FixedSelector).data == expected


def test_kept_pages_that_the_new_rules_forbid_are_dropped(site, shop, crawls):
    crawls.settings["FRESHNESS_KEEP_UNLINKED"] = "forever"
    crawls.run(Ruled)
    start = len(site.hits)
    assert_catches_up(crawls, NarrowedRules)
    assert not [hit for hit in site.hits[start:] if hit.path.startswith("/p/1")]


def test_narrowed_domains(site, shop, crawls):
    other = Site()
    Shop(other)
    elsewhere = other.url("/list/0").replace("127.0.0.1", "localhost")

    class Wide(ShopSpider):
        allowed_domains = ["127.0.0.1", "localhost"]

        def parse(self, response):
            yield from super().parse(response)
            yield response.follow(elsewhere, self.parse_list)

    class Narrow(Wide):
        allowed_domains = ["127.0.0.1"]

    try:
        assert len(crawls.run(Wide).items) == 30
        other.hits.clear()
        assert_catches_up(crawls, Narrow, FRESHNESS_BUDGET="8/run")
        assert other.hits == []
    finally:
        other.close()
