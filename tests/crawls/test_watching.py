"""What the spider mixes into its output hides no change of the site from the schedule."""

import itertools
import json
import uuid

import pytest
from scrapy import Request

from tests.crawling import ShopSpider
from tests.website import Answer, Shop


@pytest.fixture
def shop(site):
    return Shop(site, products=80)


def spider_with(extra):
    """`extra` makes a field of the spider and the page's price."""

    class Spider(ShopSpider):
        counter = itertools.count()

        def parse_product(self, response):
            (item,) = super().parse_product(response)
            yield {"name": item["name"], "extra": extra(self, int(item["price"]))}

    return Spider


def run_days(crawls, spider, days, before=lambda day: None):
    for day in range(days):
        before(day)
        run = crawls.run(spider, arguments={"_day": day})
    return run


@pytest.mark.parametrize(
    "mix",
    [
        lambda spider, price: price * (1.5 + spider._day),
        lambda spider, price: [{"price": price, "day": spider._day}],
    ],
    ids=["converted", "nested"],
)
def test_a_field_that_mixes_the_page_with_the_run(shop, crawls, mix):
    spider = spider_with(mix)
    run = run_days(crawls, spider, 5, lambda day: day == 4 and shop.reprice(*shop.prices))
    assert run.data == crawls.plain(spider, arguments={"_day": 4}).data


@pytest.mark.parametrize(
    ("own", "ignored"),
    [
        (lambda spider, _: spider._day, []),
        (lambda spider, _: 1000 * spider._day + next(spider.counter), ["extra"]),
        (lambda *_: uuid.uuid4(), ["extra"]),
    ],
    ids=["setting", "counter", "uuid"],
)
def test_a_field_of_the_run_leaves_unread_changes_free(shop, crawls, own, ignored):
    crawls.settings["FRESHNESS_IGNORE_FIELDS"] = ignored
    run = run_days(crawls, spider_with(own), 5, lambda day: day > 2 and shop.reprice(*shop.prices))
    assert len(run.fetched("/p/")) < 30


def test_a_follow_up_is_watched_although_a_setting_differs_in_each_run(site, shop, crawls):
    class WithApi(ShopSpider):
        def parse_product(self, response):
            item, url = {"name": response.url}, response.url.replace("/p/", "/api/")
            yield Request(url, self.complete, cb_kwargs={"item": item})

        def complete(self, response, item):
            yield item | response.json()

    for day in range(4):
        stock = Answer(json.dumps({"stock": day // 3}))
        site.pages |= {f"/api/{number}": stock for number in shop.prices}
        run = crawls.run(WithApi, BATCH=day)
    assert [item["stock"] for item in run.items] == [1] * 80


def test_a_list_that_has_an_item_of_its_own_is_still_a_list(site, crawls):
    class Describing(ShopSpider):
        def parse_list(self, response):
            yield {"name": response.url}
            yield from super().parse_list(response)

    shop = Shop(site, products=100, lists=20)
    run_days(crawls, Describing, 3)
    assert len(crawls.run(Describing).fetched("/list/")) == 20
    assert len(crawls.run(Describing).fetched("/p/")) < len(shop.prices) / 3


def test_rows_behind_a_cursor_are_downloaded_together(site, crawls):
    class Rows(ShopSpider):
        paths = ["/rows/0x0"]

        def parse(self, response):
            rows = response.json()
            yield from ({"name": row} for row in rows[:4])
            yield from response.follow_all(f"/rows/{row:#x}" for row in rows[4:5])

    rows = list(range(200))
    site.guard = lambda hit: (
        json.dumps([row for row in rows if row >= int(hit.path[6:], 16)][:5])
        if hit.path.startswith("/rows/")
        else None
    )
    run_days(crawls, Rows, 3)
    rows.remove(101)
    run = crawls.run(Rows)
    assert [item["name"] for item in run.items] == rows
    assert run.stat("items/removed") == 1


def test_several_links_to_one_page_do_not_make_a_list(site, shop, crawls):
    class WithReviews(ShopSpider):
        def parse_product(self, response):
            yield from super().parse_product(response)
            url = response.url.replace("/p/", "/reviews/")
            yield from response.follow_all([f"{url}#{part}" for part in "abcd"], self.reviews)

        def reviews(self, response):
            yield {"name": response.url}

    site.pages |= {f"/reviews/{number}": "<p>Nobody has any yet.</p>" for number in shop.prices}
    assert run_days(crawls, WithReviews, 3).stat("requests/revisited/list") == len(shop.lists)


def test_the_log_warns_when_most_pages_stop_yielding(shop, crawls):
    class Broken(ShopSpider):
        def parse_product(self, response):
            pass

    assert "yield none" not in crawls.run(ShopSpider).log
    assert crawls.run(Broken).log.count("WARNING: Many pages that had items yield none") == 1
