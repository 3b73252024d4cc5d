"""How many revisits a run makes, and which pages get them."""

import shutil
from contextlib import closing

import pytest
from scrapy import Request

from tests.crawling import Loopback, ShopSpider
from tests.website import Shop, Site, html

HOUR = 1 / 24
ONLY_DUTIES = {"FRESHNESS_TARGET": 0.01}


def revisits(run):
    """All that the site saw, less the front page."""
    return len(run.paths) - 1


def catalogue(site, metas):
    """A spider whose front page links to each path in `metas`, and a function to edit pages."""
    prices = dict.fromkeys(metas, 100)

    def edit(paths):
        for path in paths:
            prices[path] += 1
            price = f'<p>A fine product.</p><p>Price: <b class="price">${prices[path]}</b></p>'
            site.pages[path] = html(price, f"Product {path}")

    class Catalogue(Loopback):
        parse_product = ShopSpider.parse_product

        def parse(self, response):
            for path, meta in metas.items():
                yield Request(self.base + path, self.parse_product, meta=meta)

    site.pages["/"] = html("<p>Welcome to the shop.</p>")
    edit(metas)
    return Catalogue, edit


def test_a_budget_by_time_carries_over_between_irregular_runs(shop, crawls):
    crawls.settings["FRESHNESS_BUDGET"] = "8/day"
    crawls.run(ShopSpider)
    schedule = {
        "on time": (1, 8),
        "early": (1 - HOUR / 4, 8),
        "late": (1 + HOUR / 2, 8),
        "a missed night saves nothing up": (2, 8),
        "again within the hour": (HOUR / 2, 0),
        "half a day after": (0.5, 4),
    }
    for name, (days, expected) in schedule.items():
        assert revisits(crawls.run(ShopSpider, days=days)) == expected, name


def test_a_percentage_follows_the_size_of_the_site(site, shop, crawls):
    crawls.settings["FRESHNESS_BUDGET"] = "25%/run"
    crawls.run(ShopSpider)
    assert revisits(crawls.run(ShopSpider)) == 23 // 4
    Shop(site, products=40)
    crawls.run(ShopSpider, FRESHNESS_MODE="full")
    assert revisits(crawls.run(ShopSpider)) == 43 // 4


def test_what_one_host_may_not_take_goes_to_another(site, crawls):
    with closing(Site()) as other:
        Shop(site)
        Shop(other)

        class TwoShops(ShopSpider):
            async def start(self):
                yield Request(site.url())
                yield Request(other.url())

            def parse_list(self, response):
                meta = {"freshness_importance": 100 if response.url.startswith(self.base) else 1}
                yield from response.follow_all(css="a.p", callback=self.parse_product, meta=meta)

        def split(**settings):
            other.hits.clear()
            return revisits(crawls.run(TwoShops, **settings)), len(other.hits) - 1

        split()
        assert split(FRESHNESS_BUDGET="10/run", FRESHNESS_HOST_BUDGET="3/day") == (3, 3)
        assert split(FRESHNESS_BUDGET="10/run", FRESHNESS_HOST_BUDGET="6/run") == (6, 4)
        assert split(FRESHNESS_HOST_BUDGET="25%/run")[0] == 23 // 4


def test_max_interval_brings_back_pages_that_never_change(shop, crawls):
    crawls.settings |= ONLY_DUTIES | {"FRESHNESS_MAX_INTERVAL": "3d"}
    crawls.run(ShopSpider)
    early = crawls.run(ShopSpider)
    assert len(early.fetched("/p/")) == early.stat("sample/pages") == 23 // 5
    late = crawls.run(ShopSpider, days=2.1)
    assert late.stat("requests/revisited/overdue") == 20 - 23 // 5
    assert len({*early.fetched("/p/"), *late.fetched("/p/")}) == 20


def test_min_interval_leaves_budget_unspent(shop, crawls):
    crawls.settings |= {"FRESHNESS_BUDGET": "15/run", "FRESHNESS_MIN_INTERVAL": "2d"}
    crawls.run(ShopSpider)
    early, first, second = (crawls.run(ShopSpider, days=days) for days in (1, 1.1, 1))
    assert [revisits(run) for run in (early, first, second)] == [0, 15, 7]
    assert set(first.paths) & set(second.paths) == {"/"}


def test_a_pages_own_max_interval_goes_first_and_force_comes_on_top(site, crawls):
    metas = {f"/p/{number}": {} for number in range(30)}
    metas["/p/7"] = {"freshness_max_interval": "12h"}
    metas["/p/19"] = {"freshness_force": True}
    spider, _ = catalogue(site, metas)
    crawls.run(spider)
    run = crawls.run(spider, **ONLY_DUTIES)
    assert len(run.fetched("/p/")) == 2 + run.stat("sample/pages")
    assert {"/p/19", "/p/7"} < set(run.paths)
    fetched = crawls.run(spider, FRESHNESS_BUDGET="2/run").fetched("/p/")
    assert len(fetched) == 2 + 1
    assert {"/p/19", "/p/7"} < set(fetched)


@pytest.mark.parametrize("named_by", ["url", "meta"])
def test_a_sample_pulls_a_mass_edit_forward_within_the_run(site, crawls, named_by):
    brands = ["acme", "bolt", "crest", "dune"] * 20
    if named_by == "url":
        metas = {f"/{brand}/{number}": {} for number, brand in enumerate(brands)}
    else:
        metas = {f"/p/{n}": {"freshness_cluster": brand} for n, brand in enumerate(brands)}
    spider, edit = catalogue(site, metas)
    crawls.run(spider)
    crawls.run(spider, days=20, FRESHNESS_MODE="full")
    edit(list(metas)[1::4])
    run = crawls.run(spider, FRESHNESS_BUDGET="32/run")
    assert revisits(run) == 32
    assert run.stat("pages/changed") >= 16  # of 20, where a blind pick finds 8


def test_the_age_objective_keeps_up_with_pages_that_freshness_gives_up(site, crawls, tmp_path):
    metas = {f"/{pace}/{number}": {} for pace in ("fast", "slow") for number in range(12)}
    spider, edit = catalogue(site, metas)
    for hour in range(4):
        edit([*list(metas)[:12], f"/slow/{hour}"])
        crawls.run(spider, days=HOUR, FRESHNESS_MODE="full")
    edit(list(metas)[:12])
    store = crawls.settings["FRESHNESS_STORE"]
    copy = str(shutil.copytree(store, tmp_path / "copy"))
    crawls.settings["FRESHNESS_BUDGET"] = "6/run"
    freshness = crawls.run(spider, days=3 * HOUR)
    age = crawls.run(spider, days=0, FRESHNESS_STORE=copy, FRESHNESS_OBJECTIVE="age")
    assert len(freshness.fetched("/fast/")) <= 2
    assert len(age.fetched("/fast/")) >= 5
