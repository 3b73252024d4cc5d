"""Scrapy's own middlewares, extensions and settings keep their meaning."""

import hashlib
import json
import time
from contextlib import closing

import msgspec
import pytest
from scrapy import Request, signals
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.request import fingerprint

from scrapy_freshness.frontier.fleet import current_run
from scrapy_freshness.stores import open_store, values
from tests.crawling import ShopSpider, wait_for
from tests.crawls.checks import assert_catches_up, assert_works_unchanged
from tests.website import Answer, Shop, redirect


def moves(site, table):
    site.guard = lambda hit: redirect(table[hit.path], 301) if hit.path in table else None


def test_redirect_chains(site, shop, crawls):
    table = {f"/p/{n}": f"/via/{n}" for n in range(20)}
    moves(site, table | {f"/via/{n}": f"/p/{n}?moved" for n in range(20)})
    site.etags = True
    assert_works_unchanged(crawls, ShopSpider, lambda: shop.reprice(3))
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="100%/run")
    asked = {hit.path for hit in run.hits if "if-none-match" in hit.headers}
    assert run.stat("requests/revisited") == 22
    assert asked
    assert all(path.endswith("?moved") or "list" in path for path in asked)


def test_redirects_to_pages_already_seen(site, shop, crawls):
    moves(site, {"/p/1": "/p/2", "/p/3": "/p/4?other", "/p/5": "/p/4?other"})
    assert_works_unchanged(crawls, ShopSpider, lambda: shop.reprice(2, 4))
    expected = crawls.plain(ShopSpider).data
    for _ in range(6):
        assert crawls.run(ShopSpider, days=9, FRESHNESS_BUDGET="7/run").data == expected


def test_two_pages_that_take_turns_at_one_redirect_bring_no_old_version_back(site, shop, crawls):
    class Pair(ShopSpider):
        def parse(self, response):
            for rank, number in enumerate(self.settings["TEST_ORDER"]):
                yield response.follow(f"/p/{number}", self.parse_product, priority=-10 * rank)

    moves(site, {"/p/3": "/p/4", "/p/5": "/p/4"})
    crawls.settings |= {"CONCURRENT_REQUESTS": 1, "FRESHNESS_BUDGET": "0/run"}
    crawls.run(Pair, TEST_ORDER="35")
    shop.reprice(4)
    for order in "53", "35":
        assert [item["price"] for item in crawls.run(Pair, TEST_ORDER=order).items] == ["1104"]


def test_a_known_page_that_starts_to_redirect(site, shop, crawls):
    crawls.run(ShopSpider)
    moves(site, {"/p/1": "/p/2", "/p/3": "/p/3?new", "/p/5": "/"})
    run = assert_catches_up(crawls, GuardedShop, FRESHNESS_BUDGET="100%/run")
    assert len(run.items) == 18
    assert ("gone", "/p/5") in run.signals


class GuardedShop(ShopSpider):
    def parse_product(self, response):
        if response.css(".price"):
            yield from super().parse_product(response)


def test_redirect_to_itself(site, shop, crawls):
    class Direct(ShopSpider):
        paths = [f"/p/{number}" for number in range(8)]
        parse = ShopSpider.parse_product

    def set_cookie_first(hit):
        if "seen" not in hit.headers.get("cookie", ""):
            return redirect(hit.path, **{"Set-Cookie": "seen=1"})
        return None

    site.guard = set_cookie_first
    assert_works_unchanged(crawls, Direct, lambda: shop.reprice(3))


def test_endless_and_off_site_redirects(site, shop, crawls):
    moves(site, {"/p/1": "/p/1", "/p/2": "http://localhost:1/"})
    assert_works_unchanged(crawls, ShopSpider, lambda: shop.reprice(3))


@pytest.mark.parametrize("status", [429, 503])
def test_retries_cost_no_budget_and_errors_keep_the_items(site, shop, crawls, status):
    first = crawls.run(ShopSpider)
    start = len(site.hits)

    def fails_once(hit):
        tries = [earlier.path for earlier in site.hits[start:]].count(hit.path)
        return Answer("Later", status) if tries == 1 else None

    site.guard = fails_once
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="5/run")
    assert (len(run.paths), run.stat("pages/unchanged"), run.data) == (12, 6, first.data)
    site.guard = lambda hit: Answer("Later", status) if "/p/" in hit.path else None
    run = crawls.run(ShopSpider, errors=True, FRESHNESS_BUDGET="100%/run")
    assert (run.stat("pages/unavailable"), run.data) == (20, first.data)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_retry_that_the_callback_asks_for(site, shop, crawls, by_hand):
    class Insistent(ShopSpider):
        def parse_product(self, response):
            if response.css(".price"):
                yield from super().parse_product(response)
            elif by_hand:
                yield response.request.replace(dont_filter=True)
            else:
                yield get_retry_request(response.request, spider=self, reason="empty")

    def every_other(hit):
        tries = [earlier.path for earlier in site.hits].count(hit.path)
        return Answer("") if "/p/" in hit.path and tries % 2 else None

    site.guard = every_other
    assert_works_unchanged(crawls, Insistent, lambda: shop.reprice(3))


def test_handle_httpstatus_list(site, shop, crawls):
    class Handling(ShopSpider):
        handle_httpstatus_list = [302, 403, 404]

        def parse_product(self, response):
            where = response.headers.get("Location", b"").decode()
            yield {"url": response.url, "status": response.status, "to": where}

    answers = {"/p/1": Answer("No", 404), "/p/2": Answer("No", 403), "/p/3": redirect("/a")}
    site.guard = lambda hit: answers.get(hit.path)
    edit = {"/p/3": redirect("/b"), "/p/4": Answer("No", 404), "/p/2": None}
    assert_works_unchanged(crawls, Handling, lambda: answers.update(edit))


def test_robots_txt(site, shop, crawls):
    def forbid(path):
        site.pages["/robots.txt"] = Answer(f"User-agent: *\nDisallow: {path}$")

    forbid("/p/1")
    assert_works_unchanged(crawls, ShopSpider, lambda: forbid("/p/2"), ROBOTSTXT_OBEY=True)
    run = crawls.run(ShopSpider, ROBOTSTXT_OBEY=True, FRESHNESS_MODE="full")
    assert "/p/2" not in run.paths
    assert run.stat("requests/untracked/direct") == 1


def test_depth_limit(site, shop, crawls):
    class Deep(ShopSpider):
        def parse_product(self, response):
            yield from super().parse_product(response)
            yield response.follow(response.url + "?deeper", self.parse_product)

    assert_works_unchanged(crawls, Deep, lambda: shop.reprice(3), DEPTH_LIMIT=2)
    assert not any("deeper" in hit.path for hit in site.hits)


def test_http_cache_is_no_observation(site, shop, crawls):
    site.etags = True
    crawls.settings |= {"HTTPCACHE_ENABLED": True, "FRESHNESS_BUDGET": "100%/run"}
    first = crawls.run(ShopSpider)
    shop.reprice(3)
    cached = crawls.run(ShopSpider)
    assert (cached.paths, cached.data) == ([], first.data)
    expired = crawls.run(ShopSpider, HTTPCACHE_DIR="another")
    assert expired.signals == [("changed", "/p/3")]
    assert not any("if-none-match" in hit.headers for hit in site.hits)


@pytest.mark.parametrize("paused_by", ["this release", "0.1"])
def test_jobdir_resumes_a_run_and_serves_the_next(site, shop, crawls, paused_by):
    crawls.settings["FRESHNESS_NAMESPACE"] = "shop"
    crawls.settings |= {"JOBDIR": "job", "CONCURRENT_REQUESTS": 1}
    expected = crawls.plain(ShopSpider, JOBDIR=None).data
    paused = crawls.run(ShopSpider, CLOSESPIDER_ITEMCOUNT=5)
    if paused_by == "0.1":  # which did not note who had left early
        with closing(open_store(crawls.settings["FRESHNESS_STORE"], "shop")) as store:
            values.save(store, "run", msgspec.structs.replace(current_run(store), early=[]))
    resumed = crawls.run(ShopSpider, days=0)
    assert sorted(paused.items + resumed.items, key=json.dumps) == sorted(expected, key=json.dumps)
    shop.reprice(3)
    later = crawls.run(ShopSpider, FRESHNESS_BUDGET="100%/run")
    assert later.data == crawls.plain(ShopSpider, JOBDIR=None).data


def test_runs_that_an_item_limit_cuts_short_add_up(shop, crawls):
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "CONCURRENT_REQUESTS": 2}
    crawls.settings["CLOSESPIDER_ITEMCOUNT"] = 7
    runs = [crawls.run(ShopSpider, days=0) for _ in range(6)]
    assert runs[0].stats["finish_reason"].startswith("closespider")
    assert sorted(item["price"] for run in runs for item in run.items) == [
        str(price) for price in shop.prices.values()
    ]


@pytest.mark.parametrize("limit", ["CLOSESPIDER_PAGECOUNT", "CLOSESPIDER_ITEMCOUNT"])
def test_a_limit_holds_for_replays(site, crawls, limit):
    Shop(site, products=200)
    crawls.run(ShopSpider)
    run = crawls.run(ShopSpider, days=0, CONCURRENT_REQUESTS=2, **{limit: 10})
    assert run.stats["finish_reason"] == limit.lower()
    assert run.fetched("/p/") == []
    assert 5 <= len(run.items) < 20


def test_media_pipelines(site, shop, crawls):
    class WithFiles(ShopSpider):
        custom_settings = {
            "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1, WithoutStatus: 2},
            "FILES_STORE": "files",
        }

        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"file_urls": [f"{self.base}/file/{item['price']}.txt"]}

    site.guard = lambda hit: Answer(hit.path) if hit.path.startswith("/file/") else None
    assert_works_unchanged(crawls, WithFiles, lambda: shop.reprice(3))
    assert len(list(crawls.folder.glob("files/full/*.txt"))) == 21


class WithoutStatus:
    def process_item(self, item):
        return item | {"files": [file["checksum"] for file in item["files"]]}


def test_autothrottle(shop, crawls):
    settings = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.01}
    assert_works_unchanged(crawls, ShopSpider, lambda: shop.reprice(3), **settings)


class MetaFingerprinter:
    """Like those of scrapy-zyte-api and scrapy-splash, it tells requests apart by their meta."""

    def fingerprint(self, request):
        parameters = json.dumps(request.meta.get("zyte_api_automap"), sort_keys=True)
        return hashlib.sha1(fingerprint(request) + parameters.encode()).digest()


class PageMethod:
    def __init__(self, method, *args):
        self.method, self.args = method, args


@pytest.mark.parametrize(
    "variants",
    [
        [{"zyte_api_automap": {"geolocation": place}} for place in ("DE", "FR")],
        [{"playwright": True, "playwright_context": "shop"}],
        [{"playwright": True, "playwright_page_methods": [PageMethod("click", "a.more")]}],
    ],
    ids=["zyte-api", "playwright", "playwright with page methods"],
)
def test_meta_and_fingerprinters_of_rendering_plugins(site, shop, crawls, variants):
    class Rendered(ShopSpider):
        custom_settings = {"REQUEST_FINGERPRINTER_CLASS": MetaFingerprinter}

        def parse_list(self, response):
            for path in response.css("a.p::attr(href)").getall():
                for meta in variants:
                    yield Request(self.base + path, self.parse_product, meta=meta)

        def parse_product(self, response):
            seen = [response.meta.get(key) for key in ("zyte_api_automap", "playwright")]
            for item in super().parse_product(response):
                yield item | {"seen": seen}

    site.etags = True
    assert_works_unchanged(crawls, Rendered, lambda: shop.reprice(3))
    assert not any("if-none-match" in hit.headers for hit in site.hits if "/p/" in hit.path)


def test_two_jobs_at_once_on_sqlite_each_give_the_whole_catalogue(site, shop, crawls):
    crawls.run(ShopSpider)
    shop.reprice(3)
    crawls.advance()
    site.guard = lambda hit: time.sleep(0.02)
    expected = crawls.plain(ShopSpider).data
    hits = len(site.hits)
    first = crawls.start(ShopSpider, FRESHNESS_BUDGET="100%/run", CONCURRENT_REQUESTS=1)
    wait_for(lambda: len(site.hits) > hits)
    second = crawls.start(ShopSpider, FRESHNESS_BUDGET="100%/run")
    results = first.wait(), second.wait()
    assert [(result.exit_code, result.data) for result in results] == [(0, expected)] * 2
    assert len(results[0].fetched("/p/")) == 20


def test_a_middleware_ahead_of_the_addons_may_refuse_a_request(shop, crawls):
    class Refuses:
        def process_request(self, request):
            if request.url.endswith("/p/3"):
                raise IgnoreRequest

    class LaterAddon:
        def update_settings(self, settings):
            settings["DOWNLOADER_MIDDLEWARES"][Refuses] = -1000

    addons = {"scrapy_freshness.Addon": 500, LaterAddon: 600}
    assert len(crawls.run(ShopSpider, ADDONS=addons).items) == len(shop.prices) - 1


def test_keeping_unlinked_pages_does_not_repeat_spider_idle(shop, crawls):
    class Counts(ShopSpider):
        async def start(self):
            self.crawler.signals.connect(self.idle, signals.spider_idle)
            async for request in super().start():
                yield request

        def idle(self):
            self.crawler.stats.inc_value("idles")

    assert crawls.run(Counts, FRESHNESS_KEEP_UNLINKED="30d").stats["idles"] == 1
