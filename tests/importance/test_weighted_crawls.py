"""The command and the weights in real crawls."""

import json

import pytest

from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.stores import namespaces
from tests.crawling import ShopSpider
from tests.report.verbs import opened, printed
from tests.website import Shop, html


@pytest.fixture
def shop(site):
    return Shop(site, products=8)


def importance(crawls, content, *arguments, code=0):
    (crawls.folder / "file.csv").write_text(content, encoding="utf-8")
    return printed(crawls, "importance", *arguments, "file.csv", code=code)


def report(crawls, content, *arguments):
    return json.loads(importance(crawls, content, "--json", *arguments))


def test_traffic_imported_before_the_first_crawl_steers_the_budget(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    rows = f"/p/2;1.900;9.000;1,5\n{shop.site.url('/p/5')};1.800;9.000;2\n/p/6;3;900;44\n/x;1;1;9"
    traffic = f"Page;Clicks;Impressions;Position\n{rows}"
    assert report(crawls, traffic, "shop")["unmatched"] == 4
    crawls.run(ShopSpider)
    refused = importance(crawls, "url,weight\n/p/1,1000000\n/p/3,lots\n", code=1)
    assert "file.csv: line 3: 'lots'" in refused
    assert crawls.run(ShopSpider, FRESHNESS_BUDGET="2/run").fetched("/p/") == ["/p/2", "/p/5"]
    assert "3 matched known pages, and 1 are kept" in importance(crawls, traffic)


def test_a_refused_file_creates_no_namespace(crawls):
    result = importance(crawls, "query,count\n???,3\n", "shop", code=1)
    assert "holds a word" in result
    assert namespaces(crawls.settings["FRESHNESS_STORE"]) == []


def test_the_weight_of_other_pages_and_removal(crawls):
    table = "url,weight\n/a,5\nTotal,5\n"
    text = importance(crawls, table, "shop", "--others", "0.25")
    assert "and all others 0.25.\nSkipped 1 rows" in text
    assert "'-1' is not a number" in importance(crawls, table, "--others=-1", code=2)
    assert "either a FILE or --remove" in printed(crawls, "importance", code=1)
    assert "no imported weights" in printed(crawls, "importance", "--remove", "weights")
    with opened(crawls) as store:
        assert ImportedWeights.shared(store).refresh() is None


def test_a_path_on_two_hosts_needs_the_host(site, crawls):
    class TwoHosts(ShopSpider):
        allowed_domains = ["127.0.0.1", "localhost"]

    other = site.url("/a").replace("127.0.0.1", "localhost")
    site.pages["/"] = html(f'<a class="list" href="/a">A</a><a class="list" href="{other}">B</a>')
    site.pages["/a"] = html("<p>Nothing in stock.</p>")
    crawls.run(TwoHosts)
    refused = importance(crawls, "url,weight\n/a,500\n", code=1)
    assert "line 2: '/a' is a page on 127.0.0.1" in refused
    assert report(crawls, "url,weight\n/a,500\n", "--host", other.split("/")[2])["matched"] == 1
    run = crawls.run(TwoHosts, FRESHNESS_BUDGET="1/run")
    assert run.hits[-1].headers["host"].startswith("localhost")


def test_pagerank_and_explicit_weights_steer_the_budget(shop, crawls_on_each_store):
    class Linked(ShopSpider):
        def parse_list(self, response):
            for request in super().parse_list(response):
                request.meta["freshness_importance"] = 20 if request.url.endswith("/7") else 1
                yield request

        def parse_product(self, response):
            yield from super().parse_product(response)
            if not response.url.endswith("/4"):
                yield response.follow("/p/4", self.parse_product)

    crawls = crawls_on_each_store
    crawls.settings |= {"FRESHNESS_PAGERANK": "1", "FRESHNESS_URL_WEIGHTS": '{"/p/1$": 20}'}
    crawls.run(Linked)
    run = crawls.run(Linked, FRESHNESS_BUDGET="3/run")
    assert run.fetched("/p/") == ["/p/1", "/p/4", "/p/7"]


def test_a_log_imported_later_reaches_pages_that_answer_304(shop, crawls_on_each_store):
    crawls, log = crawls_on_each_store, "query,count\n103,50\n106,40\n"
    shop.site.etags = True
    crawls.run(ShopSpider)
    assert report(crawls, log)["unranked"] == 11
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="100%/run")
    assert not any("if-none-match" in hit.headers for hit in run.hits)
    assert report(crawls, log)["unranked"] == 0
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="2/run")
    assert [hit.path for hit in run.hits if "if-none-match" in hit.headers] in (
        ["/p/3", "/p/6"],
        ["/p/6", "/p/3"],
    )


def broken_hook(change):
    raise RuntimeError("the search engine is down")


def test_a_hook_that_raises_loses_no_page(shop, crawls):
    crawls.settings |= {
        "FRESHNESS_IMPACT": f"{__name__}.broken_hook",
        "FRESHNESS_EMIT": "changed",
        "FRESHNESS_BUDGET": "100%/run",
    }
    crawls.run(ShopSpider)
    shop.reprice(4)
    run = crawls.run(ShopSpider, errors=True)
    assert (run.exit_code, run.items) == (0, [{"name": "Product 4", "price": "1104"}])
    assert run.stat("errors/impact") == 1
    assert "the search engine is down" in run.log
    assert crawls.run(ShopSpider).signals == []
