"""Pages leave the plan and the output when the spider would no longer reach them, and only then."""

import pytest

from tests.crawling import ShopSpider
from tests.crawls.checks import assert_catches_up
from tests.website import Shop


def names(run):
    return {int(item["name"].split()[1]) for item in run.items}


@pytest.mark.parametrize("budget", [None, "4/run"])
def test_a_delisted_product_leaves(site, shop, crawls_on_each_store, budget):
    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    shop.lists[0].remove(4)
    shop.publish()
    assert 4 not in names(assert_catches_up(crawls, ShopSpider, FRESHNESS_BUDGET=budget))
    later = [crawls.run(ShopSpider, FRESHNESS_BUDGET="100%/run") for _ in range(2)]
    assert "/p/4" not in later[1].paths


def test_a_product_that_moves_to_a_replayed_list_returns_with_that_list(site, shop, crawls):
    class FirstListAlways(ShopSpider):
        def parse(self, response):
            yield response.follow("/list/0", self.parse_list, meta={"freshness_force": True})
            yield response.follow("/list/1", self.parse_list)

    first = crawls.run(FirstListAlways)
    shop.lists[0].remove(4)
    shop.lists[1].append(4)
    shop.publish()
    runs = [crawls.run(FirstListAlways, FRESHNESS_BUDGET=f"{n}/run") for n in (0, 0, 30, 0)]
    assert "/list/1" in runs[2].paths
    assert [run.data for run in runs[2:]] == [first.data] * 2
    assert not any(run.stat("pages/new") for run in runs)


@pytest.mark.parametrize("storable", [True, False])
def test_a_product_that_moves_gets_its_new_lists_data(site, shop, crawls, storable):
    class Shelved(ShopSpider):
        def parse_list(self, response):
            kwargs = {"shelf": response.css("h1::text").get()}
            callback = (
                self.parse_product if storable else lambda r, shelf: self.parse_product(r, shelf)
            )
            yield from response.follow_all(css="a.p", callback=callback, cb_kwargs=kwargs)

        def parse_product(self, response, shelf):
            yield {"name": response.css("h1::text").get(), "shelf": shelf}

    site.etags = True
    crawls.run(Shelved)
    shop.lists[1].append(4)
    shop.publish()
    crawls.run(Shelved)
    shop.lists[0].remove(4)
    shop.publish()
    assert_catches_up(crawls, Shelved, FRESHNESS_MIN_INTERVAL="400d")


def test_a_removed_start_url_takes_its_pages_along(site, shop, crawls):
    class Both(ShopSpider):
        parse = ShopSpider.parse_list

        def __init__(self):
            self.paths = self.crawler_paths()

        def crawler_paths(self):
            return [f"/list/{index}" for index in range(len(shop.lists))]

    crawls.run(Both)
    shop.lists.pop()
    run = crawls.run(Both, FRESHNESS_BUDGET="100%/run")
    assert names(run) == set(range(0, 20, 2))
    assert sorted(run.paths) == sorted(crawls.plain(Both).paths)


def test_start_that_raises_removes_nothing(shop, crawls):
    class Fragile(ShopSpider):
        async def start(self):
            if self.settings.getbool("TEST_BROKEN"):
                raise RuntimeError("the list of URLs is missing")
            async for request in super().start():
                yield request

    first = crawls.run(Fragile)
    assert crawls.run(Fragile, errors=True, TEST_BROKEN=True).stat("pages/unlinked") == 0
    run = crawls.run(Fragile, FRESHNESS_BUDGET="0/run")
    assert (run.paths, run.data) == (["/"], first.data)


def test_keep_unlinked(site, shop, crawls):
    crawls.settings |= {"FRESHNESS_KEEP_UNLINKED": "3d", "FRESHNESS_BUDGET": "100%/run"}
    crawls.run(ShopSpider)
    shop.lists[0].remove(4)
    shop.publish()
    runs = [crawls.run(ShopSpider, days=2) for _ in range(3)]
    assert [4 in names(run) for run in runs] == [True, True, False]
    assert "/p/4" in runs[1].paths


def test_a_product_that_is_listed_again_comes_back(site, shop, crawls):
    crawls.settings |= {"FRESHNESS_BUDGET": "100%/run", "FRESHNESS_EMIT": "changed"}
    crawls.run(ShopSpider)
    del site.pages["/p/4"]
    assert crawls.run(ShopSpider).signals == [("gone", "/p/4")]
    shop.lists[0].remove(4)
    price = shop.prices.pop(4)
    shop.publish()
    for _ in range(2):
        crawls.run(ShopSpider, days=3)
    shop.lists[0].append(4)
    shop.prices[4] = price
    shop.publish()
    runs = [crawls.run(ShopSpider) for _ in range(2)]
    assert [item for run in runs for item in run.items] == [{"name": "Product 4", "price": "104"}]
    assert ("changed", "/p/4") in runs[0].signals + runs[1].signals


@pytest.mark.parametrize("budget", [None, "12/run"])
def test_a_page_that_loses_its_links_is_downloaded_once_more(site, shop, crawls, budget):
    first = crawls.run(ShopSpider)
    shop.lists[0] = shop.lists[0][2:]
    del shop.prices[0]
    shop.publish()
    lists = crawls.run(ShopSpider, FRESHNESS_BUDGET=budget and "100%/run")
    runs = [lists, *(crawls.run(ShopSpider, FRESHNESS_BUDGET=budget) for _ in range(2))]
    assert [signal for run in runs for signal in run.signals if "/p/" in signal[1]] == [
        ("gone", "/p/0")
    ]
    assert [sum(run.paths.count(f"/p/{n}") for run in runs) for n in (0, 2)] == [1, 1]
    assert all(names(run) == names(first) - {0, 2} for run in runs)
    assert not budget or len(runs[1].paths) == 1 + 12


def test_pages_that_lose_their_links_and_live_on_are_not_all_downloaded(site, crawls):
    shop = Shop(site, products=300)
    crawls.run(ShopSpider)
    del shop.lists[0][:55]
    shop.publish()
    checks = [crawls.run(ShopSpider).stat("requests/revisited/unlinked") for _ in range(2)]
    assert 16 <= checks[0] < 30
    assert checks[1] == 0


def test_a_deleted_product_leaves_although_a_replayed_one_links_to_it(site, crawls):
    class Related(ShopSpider):
        def parse_product(self, response):
            yield from super().parse_product(response)
            yield from self.parse_list(response)

    shop = Shop(site, products=100)

    def publish():
        shop.publish()
        for number in shop.prices:
            site.pages[f"/p/{number}"] += f'<a class="p" href="/p/{(number + 1) % 100}">Next</a>'

    publish()
    for _ in range(4):
        crawls.run(Related)
    for number in 10, 20, 30:
        shop.lists[0].remove(number)
        del shop.prices[number]
    publish()
    assert crawls.run(Related).data == crawls.plain(Related).data


def test_a_tracked_post_that_loses_its_link_is_not_checked_with_a_get(site, shop, crawls):
    class Posting(ShopSpider):
        def parse_list(self, response):
            for request in super().parse_list(response):
                yield request.replace(method="POST", meta={"freshness_track": True})

    crawls.run(Posting)
    shop.lists[0].remove(4)
    shop.publish()
    assert "/p/4" not in crawls.run(Posting).paths
