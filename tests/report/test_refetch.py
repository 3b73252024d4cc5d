"""`scrapy freshness refetch`: nothing keeps a page from its download, and its history stays."""

import json

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import current_run
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.report.lookup import matching
from tests.crawling import DAY, START, ShopSpider, wait_for
from tests.report.verbs import contents, explain, opened, output, status
from tests.website import Answer

NO_BUDGET = {"FRESHNESS_BUDGET": "0/run", "RETRY_ENABLED": False}


@pytest.mark.parametrize(
    "settings",
    [{}, {"FRESHNESS_EMIT": "changed"}, {"FRESHNESS_EMIT": "changed", "FRESHNESS_REPLAY": "lists"}],
    ids=["all", "changed", "lists"],
)
def test_no_budget_interval_or_validator_is_in_the_way(site, shop, crawls_on_each_store, settings):
    crawls, site.etags = crawls_on_each_store, True
    crawls.settings |= settings | NO_BUDGET
    crawls.run(ShopSpider)
    shop.reprice(3)
    assert "The next run will download 2 pages" in output(crawls, "refetch", "shop", "/p/[34]$")
    assert "In the next run, because `scrapy freshness refetch` named it" in explain(crawls, "/p/3")
    run = crawls.run(ShopSpider, days=0)
    assert (run.fetched("/p/"), run.signals) == (["/p/3", "/p/4"], [("changed", "/p/3")])
    assert not any("if-none-match" in hit.headers for hit in run.hits)
    assert {"name": "Product 3", "price": "1103"} in run.items
    assert run.stat("requests/revisited/requested") == 2
    (page,) = json.loads(explain(crawls, "/p/3", "--json"))["pages"]
    assert (page["history"]["first_seen"], page["history"]["visits"]) == (START + DAY, 2)
    assert crawls.run(ShopSpider).fetched("/p/") == []


def test_pages_that_back_off_are_gone_or_have_lost_their_links(site, shop, crawls):
    site.pages["/p/0"] = Answer(status=503)
    crawls.run(ShopSpider, **NO_BUDGET)
    shop.lists[1].remove(3)
    shop.publish()
    site.pages |= dict.fromkeys(["/p/0", "/p/1"], Answer(status=503)) | {"/p/2": Answer(status=404)}
    for _ in range(3):
        crawls.run(ShopSpider, FRESHNESS_MODE="full", RETRY_ENABLED=False)
    shop.publish()
    assert "1 more will be downloaded when" in output(crawls, "refetch", "/p/[0-3]$")
    run = crawls.run(ShopSpider, days=0, **NO_BUDGET)
    assert (run.fetched("/p/"), len(run.items)) == (["/p/0", "/p/1", "/p/2"], 19)


def test_a_pattern_without_pages_changes_nothing(shop, crawls):
    crawls.run(ShopSpider)
    before = contents(crawls)
    assert "No page of scrapybot/shop matches /q/1. Nearest:" in output(crawls, "refetch", "/q/1")
    assert "the pattern is empty" in output(crawls, "refetch", " ", code=1)
    assert contents(crawls) == before


def test_a_continuous_crawl_downloads_at_once(site, shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.settings |= {"FRESHNESS_MODE": "continuous", "FRESHNESS_BUDGET": "0/day"}
    running = crawls.start(ShopSpider, FRESHNESS_MIN_INTERVAL=2)
    wait_for(lambda: "Idle." in running.log and status(crawls)["pages"] == 23)
    with opened(crawls) as store:  # two pages wait in the queue, for tomorrow
        context = Context(store, Config(), run=current_run(store).id)
        later = FetchReason.PLANNED, START + DAY
        store.beat(context.worker, b"", 30)
        context.leases.enqueue(dict.fromkeys(matching(store, "/p/[45]$")[0], later))
        store.leave(context.worker)
    shop.reprice(3, 4, 5)
    site.hits.clear()
    assert "The running crawl will download 2 pages" in output(crawls, "refetch", "/p/[34]$")
    wait_for(lambda: len(json.loads(output(crawls, "changes", "--json"))) == 20 + 2)
    running.send()
    assert running.wait().exit_code == 0
    assert sorted(hit.path for hit in site.hits) == ["/p/3", "/p/4"]
