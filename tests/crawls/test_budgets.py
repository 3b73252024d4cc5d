"""How many revisits a run makes, and which pages get them."""

from contextlib import closing

from scrapy import Request

from tests.crawling import Loopback, ShopSpider
from tests.website import Shop, Site, html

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


def test_a_sample_pulls_a_mass_edit_of_a_named_cluster_forward(site, crawls):
    brands = ["acme", "bolt", "crest", "dune"] * 20
    metas = {f"/p/{n}": {"freshness_cluster": brand} for n, brand in enumerate(brands)}
    spider, edit = catalogue(site, metas)
    crawls.run(spider)
    crawls.run(spider, days=20, FRESHNESS_MODE="full")
    edit(list(metas)[1::4])
    run = crawls.run(spider, FRESHNESS_BUDGET="32/run")
    assert revisits(run) == 32
    assert run.stat("pages/changed") >= 16  # of 20, where a blind pick finds 8


def test_a_numbered_list_that_is_larger_than_the_budget_is_not_all_downloaded(site, crawls):
    class Rows(Loopback):
        def parse(self, response):
            yield from ({"row": text} for text in response.css("p.row::text").getall())
            yield from response.follow_all(css="a")

    def publish(price):
        site.pages["/"] = html('<a href="/rows?page=1">Rows</a>')
        links = "".join(f'<a href="/rows?page={page}">{page}</a>' for page in range(2, 61))
        for page in range(1, 61):
            cost = price * (page > 1)
            rows = "".join(f'<p class="row">Row {page}.{n} costs {cost}</p>' for n in range(4))
            site.pages[f"/rows?page={page}"] = html(rows + links * (page == 1), f"Page {page}")

    publish(0)
    crawls.run(Rows)
    publish(1)
    assert revisits(crawls.run(Rows, FRESHNESS_BUDGET="5/run")) < 30
