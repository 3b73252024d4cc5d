"""The main job: a second run is cheaper, and gives the same output."""

import pytest

from tests.crawling import ShopSpider
from tests.website import Answer, html


def test_first_run_is_an_ordinary_crawl(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    plain, first = crawls.plain(ShopSpider), crawls.run(ShopSpider)
    assert first.data == plain.data
    assert sorted(first.paths) == sorted(plain.paths)
    assert set(first.statuses.values()) == {"new"}
    assert first.stat("pages/new") == first.stat("requests/new") == 23


def test_budget_is_used_exactly_and_the_catalogue_stays_whole(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    first = crawls.run(ShopSpider)
    for _ in range(2):
        run = crawls.run(ShopSpider, FRESHNESS_BUDGET="5/run")
        assert len(run.paths) == 1 + 5
        assert run.data == first.data
        assert (run.stat("requests/revisited"), run.stat("requests/skipped")) == (5, 17)


def test_full_run_tells_changes_from_noise(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    shop.reprice(3, 7)
    run = crawls.run(ShopSpider, FRESHNESS_MODE="full", FRESHNESS_BUDGET="0/run")
    assert sorted(run.signals) == [("changed", "/p/3"), ("changed", "/p/7")]
    assert run.stat("pages/unchanged") == 21
    assert (run.stat("batch/saved"), run.stat("batch/missed")) == (22, 2)
    assert run.data == crawls.plain(ShopSpider).data


def test_changed_output_holds_only_what_differs(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_BUDGET": "100%/run"}
    assert len(crawls.run(ShopSpider).items) == 20
    shop.reprice(4)
    assert crawls.run(ShopSpider).items == [{"name": "Product 4", "price": "1104"}]
    assert crawls.run(ShopSpider).items == []


def test_without_a_budget_every_list_is_fetched(shop, crawls):
    crawls.run(ShopSpider)
    shop.prices[99] = 5
    shop.lists[1].append(99)
    shop.publish()
    run = crawls.run(ShopSpider, days=0)
    assert sorted(run.paths) == ["/", "/list/0", "/list/1", "/p/99"]
    assert run.data == crawls.plain(ShopSpider).data


def test_pages_that_change_more_often_are_visited_more(shop, crawls):
    def day(number, **settings):
        shop.reprice(*[product for product in range(4) if (number + product) % 2])
        return crawls.run(ShopSpider, **settings).paths

    for number in range(6):
        day(number, FRESHNESS_MODE="full")
    paths = [path for number in range(6, 11) for path in day(number, FRESHNESS_BUDGET="4/run")]
    lively = sum(paths.count(f"/p/{number}") for number in range(4)) / 4
    still = sum(paths.count(f"/p/{number}") for number in range(4, 20)) / 16
    assert lively > 2 * still


@pytest.mark.parametrize("emit", ["all", "changed"])
def test_not_modified_gives_the_callback_the_stored_response(site, shop, crawls, emit):
    class WithErrback(ShopSpider):
        def parse_list(self, response):
            yield from response.follow_all(
                css="a.p", callback=self.parse_product, errback=self.on_error
            )

        def on_error(self, failure):
            yield {"error": failure.request.url}

    site.etags = True
    crawls.settings |= {"FRESHNESS_EMIT": emit, "FRESHNESS_BUDGET": "100%/run"}
    first, second = crawls.run(WithErrback), crawls.run(WithErrback)
    assert second.stat("requests/not_modified") == 22 - second.stat("sample/pages") >= 20
    assert list(second.statuses.values()) == ["unchanged"] * 23
    assert second.data == (first.data if emit == "all" else [])


def test_a_host_whose_validators_lie_is_found_out(site, shop, crawls):
    def stubborn(hit):
        if hit.path.startswith("/p/"):
            unasked = "if-none-match" not in hit.headers
            return Answer(site.pages[hit.path] * unasked, 200 if unasked else 304, {"ETag": '"1"'})
        return None

    site.guard = stubborn
    crawls.settings["FRESHNESS_BUDGET"] = "100%/run"
    crawls.run(ShopSpider)
    shop.reprice(*shop.prices)
    runs = [crawls.run(ShopSpider) for _ in range(9)]
    assert sum(run.stat("validators/distrusted_hosts") for run in runs) == 1
    assert runs[-1].stat("requests/not_modified") == 0
    assert runs[-1].data == crawls.plain(ShopSpider).data


def test_statuses_of_a_page_that_fails_goes_and_comes_back(site, shop, crawls):
    crawls.settings |= {"FRESHNESS_MODE": "full", "RETRY_ENABLED": False}
    page, seen = site.pages["/p/1"], []
    for version in (page, Answer("Oops", 500), page, Answer("No", 404), Answer("No", 410), page):
        site.pages["/p/1"] = version
        run = crawls.run(ShopSpider)
        told = [name for name, path in run.signals if path == "/p/1"]
        status = "unavailable" if run.stat("pages/unavailable") else run.statuses["/p/1"]
        seen.append((status, told, len(run.items)))
    assert seen == [
        ("new", ["new"], 20),
        ("unavailable", [], 19),  # in full mode, no stored response stands in
        ("unchanged", [], 20),
        ("gone", ["gone"], 19),
        ("gone", [], 19),
        ("changed", ["changed"], 20),
    ]


def test_gone_page_is_confirmed_then_retired(site, shop, crawls):
    crawls.settings["FRESHNESS_BUDGET"] = "100/run"
    crawls.run(ShopSpider)
    del site.pages["/p/1"]
    fetches = [crawls.run(ShopSpider).paths.count("/p/1") for _ in range(7)]
    assert fetches == [1, 1, 0, 1, 0, 0, 0]


def test_a_page_that_cannot_be_judged_counts_as_changed(shop, crawls):
    class BreaksTheDetector(ShopSpider):
        def __init__(self):
            from scrapy_freshness.detection import Detector

            Detector.judge = lambda *arguments: 1 / 0

    crawls.settings["FRESHNESS_MODE"] = "full"
    first = crawls.run(ShopSpider)
    run = crawls.run(BreaksTheDetector, errors=True)
    assert set(run.statuses.values()) == {"changed"}
    assert run.data == first.data
    assert "ZeroDivisionError" in run.log


def test_priorities_and_the_duplicate_filter_keep_working(site, crawls):
    class Ranked(ShopSpider):
        def parse(self, response):
            for rank in (2, 5, 1, 5, 4, 3):
                yield response.follow(f"/p/{rank}", self.parse_product, priority=rank)
            yield response.follow("/p/0", self.parse_product, dont_filter=True)

    site.pages |= {
        path: html(f"<p>This is {path}.</p>") for path in ("/", *map("/p/{}".format, range(6)))
    }
    crawls.settings |= {"CONCURRENT_REQUESTS": 1, "FRESHNESS_BUDGET": "100%/run"}
    first, second = crawls.run(Ranked), crawls.run(Ranked)
    assert first.paths == ["/", "/p/5", "/p/4", "/p/3", "/p/2", "/p/1", "/p/0"]
    assert first.stats["dupefilter/filtered"] == 1
    assert second.paths == first.paths


def test_a_run_never_waits_for_the_engines_heartbeat(shop, crawls):
    class NoHeartbeat(ShopSpider):
        def __init__(self):
            from scrapy.core.engine import ExecutionEngine

            ExecutionEngine._SLOT_HEARTBEAT_INTERVAL = 3600

    for budget in (None, "5/run", "0/run"):
        assert len(crawls.run(NoHeartbeat, FRESHNESS_BUDGET=budget).items) == 20
