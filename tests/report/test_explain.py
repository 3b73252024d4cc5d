"""`scrapy freshness explain`: why a page was not fetched, and why it counted as changed."""

import json

from tests.crawling import DAY, START, ShopSpider
from tests.report.verbs import explain, output, status
from tests.website import Answer, html, redirect

EVERYTHING = {"FRESHNESS_BUDGET": "100%/run", "RETRY_ENABLED": False}


def test_a_change_and_a_skip_have_their_reasons(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    shop.reprice(3)
    crawls.run(ShopSpider, **EVERYTHING)
    text = explain(crawls, "/p/3")
    assert "Downloaded in the last run, because a download of it is among those worth most." in text
    assert "Counted as changed" in text
    assert "of the content differs. Where:" in text
    assert "1 of 1 revisit found a change" in text
    crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run")
    (page,) = json.loads(explain(crawls, "/p/3", "--json"))["pages"]
    assert page["why"].startswith("Replayed in the last run, because the budget of 0/run")
    assert page["history"]["recent"] == [{"time": START + 2 * DAY, "changed": True}]
    assert page["parent"] == crawls.site.url("/list/1")
    assert page["estimate"]["cluster"]["name"] == crawls.site.url("/p/*")
    assert page["estimate"]["cluster"]["pages"] == 20
    assert page["next_visit"] <= START + 32 * DAY


def test_skips_without_a_budget(site, shop, crawls):
    crawls.run(ShopSpider)
    crawls.run(ShopSpider, days=0)
    assert "within FRESHNESS_MIN_INTERVAL (60 seconds)" in explain(crawls, "/p/3")
    assert "In every run, because it lists other pages" in explain(crawls, "/list/0")
    run = crawls.run(ShopSpider, FRESHNESS_TARGET=0.1)
    skipped = min({f"/p/{n}" for n in range(20)} - set(run.paths))
    assert "10% of the pages could be kept up to date without it" in explain(crawls, skipped)
    site.pages["/"] = Answer(status=503)
    crawls.run(ShopSpider, errors=True, RETRY_ENABLED=False)
    assert "the entry chain failed" in explain(crawls, skipped)


def test_failing_gone_and_unlinked_pages(site, shop, crawls):
    settings = {**EVERYTHING, "FRESHNESS_KEEP_UNLINKED": "forever"}
    crawls.run(ShopSpider, **settings)
    shop.lists[0].remove(4)
    shop.publish()
    site.pages |= {"/p/1": Answer(status=503), "/p/2": Answer(status=404)}
    crawls.run(ShopSpider, **settings)
    crawls.run(ShopSpider, **settings)
    text = explain(crawls, "/p/1")
    assert "The server answered 503. That makes 2 in a row." in text
    assert "in 60 minutes: it is backing off" in text
    assert "It is gone. The server answered 404." in explain(crawls, "/p/2")
    assert "FRESHNESS_KEEP_UNLINKED keeps it for ever" in explain(crawls, "/p/4")


def test_urls_that_are_stored_otherwise_than_typed(site, crawls):
    class Secretive(ShopSpider):
        def parse(self, response):
            yield response.follow("/old", self.parse_product, meta={"freshness_importance": 4})
            yield response.follow("/find?b=2&a=1", lambda r: self.parse_product(r))
            yield response.follow("/private?api_key=hunter2hunter2", self.parse_product)

    site.pages = {path: html(f"<p>{path}</p>", path) for path in ("/", "/new", "/find", "/private")}
    site.pages["/old"] = redirect("/new", 301)
    crawls.run(Secretive, FRESHNESS_EMIT="changed")
    text = explain(crawls, "/new")
    assert f"redirect from 1 page. {site.url('/old')}" in text
    assert "freshness_importance x4" in text
    assert "is not a method of the spider, so the" in explain(crawls, "/find?a=1&b=2#top")
    text = explain(crawls, "/private?api_key=hunter2hunter2")
    assert "it holds credentials" in text
    assert "hunter2" not in text
    text = output(crawls, "explain", site.url("/olds?api_key=hunter2hunter2\x1b[2J"), code=1)
    assert site.url("/old") in text.partition("Nearest:")[2]
    assert "hunter2" not in text
    assert "\x1b" not in text


def facts(crawls, path, **settings):
    text = output(crawls, "explain", crawls.site.url(path), "--json", **settings)
    return json.loads(text)["pages"][0]


def test_the_reasons_agree_with_what_the_site_saw(site, shop, crawls):
    crawls.run(ShopSpider)
    for settings, reason in (
        ({"FRESHNESS_HOST_BUDGET": "4/run"}, "its host's budget of 4/run"),
        ({"FRESHNESS_BUDGET": "4/run", "FRESHNESS_HOST_BUDGET": "9/run"}, "the budget of 4/run"),
        (
            {"FRESHNESS_BUDGET": "4/run", "FRESHNESS_EMIT": "changed", "FRESHNESS_REPLAY": "lists"},
            "the budget of 4/run",
        ),
    ):
        run = crawls.run(ShopSpider, **settings)
        spared = min({f"/p/{n}" for n in range(20)} - set(run.paths))
        now = status(crawls)["time"]
        # Another budget now changes nothing about what that run did.
        page = facts(crawls, spared, FRESHNESS_BUDGET="100%/run")
        assert f"in the last run, because {reason} went to" in page["why"]
        assert (page["fetch_reason"], page["vouched"] < now) == (None, True)
        page = facts(crawls, run.paths[-1])
        assert page["why"].startswith("Downloaded in the last run, because")
        assert (page["fetched_in_last_run"], page["vouched"]) == (True, now)
        assert page["fetch_reason"] in status(crawls)["last_run"]["reasons"]


def test_a_page_that_cannot_be_replayed_says_why(site, shop, crawls):
    class Twice(ShopSpider):
        def parse(self, response):
            yield from super().parse(response)
            yield response.follow("/p/3", self.parse_product, dont_filter=True)

    for _ in range(2):
        crawls.run(Twice, FRESHNESS_BUDGET="0/run")
    text = explain(crawls, "/p/3")
    assert "Downloaded in the last run, because a run asks for it more than once." in text
    assert "It cannot be replayed: a run asks for it more than once." in text
    assert "2 asked for more than once" in output(crawls, "status").partition("Last run")[2]


def test_a_page_that_the_spider_never_came_to(shop, crawls):
    crawls.run(ShopSpider)
    run = crawls.run(
        ShopSpider, FRESHNESS_BUDGET="0/run", CLOSESPIDER_ITEMCOUNT=1, CONCURRENT_REQUESTS=1
    )
    left = min({f"Product {n}" for n in range(20)} - {item["name"] for item in run.items})
    why = facts(crawls, f"/p/{left.split()[1]}")["why"]
    assert why == "Not downloaded in the last run, because that run ended without coming to it."
