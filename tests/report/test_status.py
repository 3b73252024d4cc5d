"""`scrapy freshness status`, and what all the verbs that read have in common."""

import threading

import pytest

from scrapy_freshness.planner.runlog import run_logs
from tests.crawling import ShopSpider, wait_for
from tests.hints.sites import DatedShop, urlset
from tests.report.verbs import contents, explain, opened, output, status
from tests.website import Answer, html


def test_status_follows_the_last_runs_budget_and_writes_nothing(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    crawls.run(ShopSpider, FRESHNESS_BUDGET="5/run", FRESHNESS_PAGERANK=True)
    crawls.advance()
    before = contents(crawls)
    found = status(crawls)
    assert (found["pages"], found["due"], found["every_run"]) == (23, 5, 1)
    assert found["budget"] == {"limit": "5/run", "allowance": 5, "spent": 5, "available": 5}
    assert (found["last_run"]["fetched"], found["last_run"]["skipped"]) == (6, 17)
    assert found["settings_from_last_run"] == ["FRESHNESS_BUDGET", "FRESHNESS_PAGERANK"]
    assert 0 < found["expected_freshness"] < 1
    assert status(crawls, FRESHNESS_BUDGET="2/run")["due"] == 2
    assert "its PageRank" in explain(crawls, "/p/3")
    output(crawls, "report", "-o", "report.html")
    assert contents(crawls) == before


def test_without_a_budget_lists_are_routine_and_time_makes_pages_due(shop, crawls):
    crawls.run(ShopSpider)
    found = status(crawls)
    assert (found["due"], found["expected_freshness"], found["budget"]) == (0, 1, None)
    assert found["reasons"] == {"entry": 1, "list": 2}
    crawls.advance(31)
    assert "Due now 20 overdue" in output(crawls, "status")
    assert len(crawls.run(ShopSpider, days=0).paths) == 23


def test_a_budget_by_time_refills(shop, crawls):
    crawls.run(ShopSpider)
    crawls.run(ShopSpider, FRESHNESS_BUDGET="8/day")
    crawls.advance(0.5)
    found = status(crawls)
    assert (found["budget"]["spent"], found["budget"]["available"], found["due"]) == (8, 4, 4)
    assert crawls.run(ShopSpider, days=0, FRESHNESS_BUDGET="8/day").stat("requests/revisited") == 4


def test_pages_are_those_with_a_version_and_a_start_url_counts_once(site, shop, crawls):
    class Circular(ShopSpider):
        def parse_product(self, response):
            yield from super().parse_product(response)
            yield response.follow("/", self.parse)

    site.pages |= {"/p/1": Answer(status=404), "/p/2": Answer(status=503)}
    crawls.run(Circular, RETRY_ENABLED=False)
    found = status(crawls)
    assert [found[name] for name in ("pages", "gone", "failing", "unfetched")] == [21, 1, 1, 1]
    assert found["last_run"]["pages"] == 21
    text = explain(crawls, "/")
    assert "2 pages have this URL" in text
    assert text.index("A start request, for") < text.index("Yielded by")


def test_a_running_crawl_is_shown_and_undisturbed(site, shop, crawls_on_each_store):
    crawls, release = crawls_on_each_store, threading.Event()
    site.pages["/p/3"] = lambda hit: release.wait(30) and html("<p>Late.</p>", "Product 3")
    running = crawls.start(ShopSpider, FRESHNESS_TARGET="0.9")
    wait_for(lambda: any(hit.path == "/p/3" for hit in site.hits))
    with opened(crawls) as store:
        store.beat(7, b"", 20)  # an editor
        found = status(crawls)
        store.leave(7)
    assert [worker["pid"] for worker in found["workers"]] == [running.process.pid]
    assert (found["target"], found["last_run"], found["interrupted"]) == (0.9, None, False)
    release.set()
    assert len(running.wait().items) == 20


@pytest.mark.filterwarnings("ignore:(?s).*Could not load spiders")
def test_an_unknown_spider_gets_the_nearest_and_broken_code_is_no_obstacle(shop, crawls):
    assert "The store is empty" in output(crawls, "status", code=1)
    crawls.run(ShopSpider)
    assert "Nearest: scrapybot/shop" in output(crawls, "status", "shpo", code=1)
    text = output(crawls, "status", "shop", SPIDER_MODULES=["no_such_module"])
    assert "Pages 23" in text


def test_an_hour_of_a_continuous_run_counts_every_fetch(site, shop, crawls):
    crawls.run(ShopSpider)
    settings = {"FRESHNESS_MODE": "continuous", "FRESHNESS_MAX_INTERVAL": "2m"}
    running = crawls.start(ShopSpider, **settings)
    wait_for(lambda: crawls.advance(0.0002) or len(site.hits) > 23 + 60)
    running.send()
    run = running.wait()
    with opened(crawls) as store:
        _, *hours = run_logs(store)
    assert sum(log.fetched for log in hours) >= run.stat("pages/unchanged") > 23
    assert status(crawls)["mode"] == "continuous"
    assert "due now, because" in explain(crawls, "/p/3").lower()


def test_every_request_of_the_last_run_is_accounted_for(site, crawls):
    shop = DatedShop(site, crawls, 60)
    sitemap = shop.serve("/sitemap.xml", urlset)
    crawls.run(ShopSpider)
    for day in range(4):
        shop.reprice(day, 20 + day)
        run = crawls.run(ShopSpider)
    found, text = status(crawls), output(crawls, "status")
    log = found["last_run"]
    assert sum(log["reasons"].values()) + sum(log["other"].values()) == len(run.hits)
    assert "2 hinted at" in text
    assert "2 for sitemaps and feeds" in text
    assert f"0 of {log['reasons']['sample']} pages in the blind sample had changed" in text
    assert f"{sitemap} (60 pages)" in text
    assert {hint["kind"]: hint["reliability"] for hint in found["hints"]}["sitemap"] > 0.5
    assert "says that it has changed" in explain(crawls, "/p/3").partition("Last download")[0]


def test_no_more_is_claimed_than_a_bad_run_did(site, shop, crawls):
    crawls.run(ShopSpider)
    site.pages["/"] = Answer(status=503)
    crawls.run(ShopSpider, errors=True, RETRY_ENABLED=False)
    assert status(crawls)["expected_freshness"] == 0
    assert "0% up to date; the entry chain failed at" in output(crawls, "status")
