"""A crawl with more known pages than it holds back at once."""

import pytest

from scrapy_freshness.model import Forecast
from scrapy_freshness.planner import replanning
from tests.crawling import ShopSpider
from tests.website import PricedShop, Shop

PRODUCTS, LIST_PAGES = 360, 36
SMALL, LARGE = replanning.MOST_SMALL, 120  # limits by which the table counts as such
BREADTH_FIRST = {"DEPTH_PRIORITY": 1, "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}
LISTS = {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}


@pytest.fixture(autouse=True)
def _few_held(monkeypatch):
    monkeypatch.setattr(replanning, "MOST_HELD", 120)


@pytest.fixture
def shop(site):
    return Shop(site, products=PRODUCTS, lists=LIST_PAGES)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [({}, SMALL), (BREADTH_FIRST, LARGE), (LISTS, LARGE)],
    ids=["default", "fifo", "lists"],
)
def test_a_sample_corrects_the_plan_for_the_pages_that_overflow(
    site, crawls, monkeypatch, settings, limit
):
    monkeypatch.setattr(replanning, "MOST_SMALL", limit)
    shop = Shop(site, products=600, lists=60)
    crawls.settings |= settings | {"CONCURRENT_REQUESTS": 4}
    for _ in range(3):  # what the second run takes depends on the order in which its lists come
        quiet = crawls.run(ShopSpider, days=10)
    assert len(quiet.fetched("/p/")) < len(shop.prices) / 10
    shop.reprice(*shop.prices)
    sale = crawls.run(ShopSpider)
    # Only those that overflow while the sample is under way are missed.
    assert sum(int(item["price"]) > 1000 for item in sale.items) >= 0.8 * len(shop.prices)


@pytest.mark.parametrize("limit", [SMALL, LARGE])
def test_a_budget_is_kept_and_used(shop, crawls, monkeypatch, limit):
    monkeypatch.setattr(replanning, "MOST_SMALL", limit)
    first = crawls.run(ShopSpider)
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="90/run")
    assert run.stat("requests/revisited") + run.stat("requests/sitemaps") == 90
    assert run.data == first.data


@pytest.mark.parametrize(("etags", "limit"), [(False, SMALL), (False, LARGE), (True, LARGE)])
def test_a_list_is_heard_before_its_pages_overflow(site, crawls, monkeypatch, etags, limit):
    monkeypatch.setattr(replanning, "MOST_SMALL", limit)
    site.etags = etags
    # As with many thousands of pages, where a few hundred downloads are not worth a new plan.
    monkeypatch.setattr(replanning, "_PAGES_A_DOWNLOAD", 0)
    monkeypatch.setattr(Forecast, "round_size", lambda *_, **__: PRODUCTS)
    shop = PricedShop(site, products=PRODUCTS, lists=LIST_PAGES)
    crawls.settings |= LISTS | {"CONCURRENT_REQUESTS": 4}
    crawls.run(ShopSpider)
    for day in range(3):
        shop.reprice(*(numbers := range(day, PRODUCTS, 23)))
        run = crawls.run(ShopSpider)
        assert {item["name"] for item in run.items} == {f"Product {n}" for n in numbers}
    assert len(run.fetched("/p/")) < PRODUCTS / 8


def test_a_list_is_heard_before_its_pages_where_none_is_held(site, crawls, monkeypatch):
    monkeypatch.setattr(replanning, "MOST_SMALL", LARGE)
    shop = PricedShop(site, products=PRODUCTS // 2, lists=10)
    crawls.settings |= LISTS | {"CONCURRENT_REQUESTS": 1}
    crawls.run(ShopSpider)
    shop.reprice(*(numbers := range(0, PRODUCTS // 2, 23)))
    run = crawls.run(ShopSpider)
    assert {item["name"] for item in run.items} == {f"Product {n}" for n in numbers}
