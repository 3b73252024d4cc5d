"""A replayed response is the one that the spider got, and what cannot be replayed is downloaded."""

import gzip
import json
import signal
import time
from contextlib import closing

import pytest
import redis
from scrapy import Request
from scrapy.utils.test import get_crawler

from scrapy_freshness.stores import namespaces, open_store
from scrapy_freshness.stores.protocol import Write
from tests.crawling import DAY, START, Loopback, ShopSpider, wait_for
from tests.crawls.checks import assert_catches_up
from tests.website import Answer, Shop, redirect

NOTHING = {"FRESHNESS_BUDGET": "0/run"}


def open_only_store(crawls):
    location = crawls.settings["FRESHNESS_STORE"]
    return closing(open_store(location, *namespaces(location)))


def test_a_replay_is_the_response_that_was_downloaded(site, shop, crawls_on_each_store):
    class Describing(ShopSpider):
        def parse_product(self, response):
            meta = response.meta
            yield {
                "same": [
                    type(response).__name__,
                    response.url,
                    response.status,
                    response.text,
                    response.headers.get("X-Origin"),
                    meta.get("redirect_urls"),
                ],
                "own": [response.flags, meta["freshness_status"], meta["freshness_fetched"]],
                "cookie": response.headers.get("Set-Cookie"),
            }

    headers = {"Content-Type": "text/html; charset=latin-1", "Content-Encoding": "gzip"}
    body = gzip.compress("<p>Grüße aus dem Laden.</p>".encode("latin-1"))
    site.pages["/moved"] = Answer(body, 203, headers | {"X-Origin": "cellar", "Set-Cookie": "a=b"})
    site.pages["/p/1"] = redirect("/moved")
    crawls = crawls_on_each_store
    crawls.settings |= {"COOKIES_ENABLED": False, "FRESHNESS_IGNORE_FIELDS": ["own", "cookie"]}
    first, second = crawls.run(Describing), crawls.run(Describing, **NOTHING)
    assert second.paths == ["/"]
    assert sorted(i["same"] for i in second.items) == sorted(i["same"] for i in first.items)
    assert [item["own"] for item in second.items] == [[["stored"], "unchanged", START + DAY]] * 20
    assert not any(item["cookie"] for item in second.items)
    assert second.stats["downloader/request_count"] == 1


def test_a_changed_setting_reaches_every_item_at_no_cost(shop, crawls):
    class Priced(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"currency": self.settings["CURRENCY"]}

    crawls.run(Priced, CURRENCY="USD")
    run = crawls.run(Priced, CURRENCY="EUR", **NOTHING)
    assert (run.paths, [item["currency"] for item in run.items]) == (["/"], ["EUR"] * 20)


def test_of_duplicate_start_requests_the_first_wins(shop, crawls):
    class Rows(Loopback):
        async def start(self):
            for row in range(3000):
                yield Request(f"{self.base}/p/{row % 2}", cb_kwargs={"row": row})

        def parse(self, response, row):
            yield {"row": row}

    crawls.settings["FRESHNESS_BUDGET"] = "1/run"
    runs = [crawls.run(Rows) for _ in range(3)]
    assert [run.data for run in runs] == [[{"row": 0}, {"row": 1}]] * 3
    assert sorted(runs[1].paths + runs[2].paths) == ["/p/0", "/p/1"]


def test_a_name_that_is_set_in_init(shop, crawls):
    class Late(ShopSpider):
        name = None

        def __init__(self):
            self.name = "late"

    crawls.run(Late)
    assert crawls.run(Late, **NOTHING).paths == ["/"]
    assert namespaces(crawls.settings["FRESHNESS_STORE"]) == ["scrapybot/late"]


def test_a_crawler_for_a_users_own_tests_opens_no_store(tmp_path):
    settings = {"ADDONS": {"scrapy_freshness.Addon": 500}, "FRESHNESS_STORE": str(tmp_path / "s")}
    settings |= {"TWISTED_REACTOR": None, "TWISTED_REACTOR_ENABLED": False}
    crawler = get_crawler(ShopSpider, settings)
    assert "FreshnessScheduler" in str(crawler.settings["SCHEDULER"])
    assert not (tmp_path / "s").exists()


def test_a_password_that_is_a_common_word_costs_nothing(shop, crawls):
    crawls.settings["MYSQL_PASSWORD"] = "Product"
    crawls.run(ShopSpider)
    assert len(crawls.run(ShopSpider, FRESHNESS_BUDGET="2/run").paths) == 1 + 2


def test_a_damaged_response_is_downloaded_again(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    first = crawls.run(ShopSpider)
    with open_only_store(crawls) as store:
        stored = [entry for batch in store.scan("response") for entry in batch]
        store.restore(
            [Write(key, response=data[:-1] + bytes([data[-1] ^ 1])) for key, data in stored]
        )
    run = crawls.run(ShopSpider, **NOTHING)
    assert (len(run.paths), run.data) == (23, first.data)
    assert "could not be replayed: 22" in run.log
    assert crawls.run(ShopSpider, **NOTHING).paths == ["/"]


def test_a_damaged_hint_is_dropped(shop, crawls):
    first = crawls.run(ShopSpider)
    with open_only_store(crawls) as store:
        store.put("hints", {"damaged": b"\xc1 no hint"})
    assert crawls.run(ShopSpider).data == first.data
    with open_only_store(crawls) as store:
        assert list(store.entries("hints")) == []


def test_a_redis_that_loses_its_data_ends_the_crawl_with_an_error(site, crawls, redis_url):
    Shop(site, products=400)
    crawls.settings["FRESHNESS_STORE"] = redis_url
    crawls.run(ShopSpider)

    def flush(hit):
        if hit.path.startswith("/p/") and not flushed:
            flushed.append(redis.Redis.from_url(redis_url).flushall())

    flushed, site.guard = [], flush
    run = crawls.run(ShopSpider, errors=True, FRESHNESS_BUDGET="10%/run")
    assert (run.exit_code, run.stats["finish_reason"]) == (1, "freshness_store_unavailable")


def test_the_summary_says_why_pages_cannot_be_replayed(site, shop, crawls):
    site.pages["/p/1"] += " " * (9 << 20)
    site.pages["/p/2"] += "<p>Your key is open-sesame.</p>"
    crawls.settings["SHOP_API_KEY"] = "open-sesame"
    first, run = crawls.run(ShopSpider), crawls.run(ShopSpider, **NOTHING)
    assert (sorted(run.paths), run.data) == (["/", "/p/1", "/p/2"], first.data)
    assert run.stat("requests/unstored/secret") == run.stat("requests/unstored/too_large") == 1
    assert "Pages that could not be replayed: 1 " in run.log


def test_a_page_without_a_stored_response_is_still_told_from_its_noise(site, shop, crawls):
    crawls.settings |= {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}
    crawls.run(ShopSpider)
    shop.reprice(3)
    assert crawls.run(ShopSpider, FRESHNESS_MODE="full").signals == [("changed", "/p/3")]


def test_lists_mode_keeps_only_the_responses_that_lead_on(shop, crawls_on_each_store):
    class Counting(ShopSpider):
        def parse_product(self, response):
            self.crawler.stats.inc_value("calls")
            yield from super().parse_product(response)

    crawls = crawls_on_each_store
    crawls.settings |= {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}
    assert len(crawls.run(Counting).items) == 20
    with open_only_store(crawls) as store:
        assert sum(bool(data) for batch in store.scan("response") for _, data in batch) == 3
    run = crawls.run(Counting, FRESHNESS_BUDGET="5/run")
    assert (run.stats["calls"], run.items) == (len(run.fetched("/p/")), [])
    shop.reprice(4)
    run = crawls.run(Counting, FRESHNESS_BUDGET="100%/run")
    assert run.items == [{"name": "Product 4", "price": "1104"}]
    crawls.settings |= {"FRESHNESS_REPLAY": "all", "FRESHNESS_EMIT": "all"}
    assert len(assert_catches_up(crawls, Counting).fetched("/p/")) == 20


def test_a_callback_that_fails_only_on_a_replay_gets_a_download(site, shop, crawls):
    class Picky(ShopSpider):
        def parse_product(self, response):
            assert "stored" not in response.flags or not response.url.endswith("/3")
            yield from super().parse_product(response)

    first, run = crawls.run(Picky), crawls.run(Picky, **NOTHING)
    assert (run.paths, run.data) == (["/", "/p/3"], first.data)


def test_a_callback_that_never_yields_is_called_once_for_an_unavailable_page(site, shop, crawls):
    class Watching(ShopSpider):
        def parse_product(self, response):
            print("saw", response.url[-4:], response.meta["freshness_status"])

    crawls.run(Watching)
    site.pages["/p/3"] = Answer("")
    log = crawls.run(Watching, FRESHNESS_MODE="full").log
    assert [line for line in log.splitlines() if "saw /p/3" in line] == ["saw /p/3 unavailable"]


class Buffering:
    """Writes only when the spider closes, as a pipeline with batched inserts may."""

    def open_spider(self):
        self.items = []

    def process_item(self, item):
        self.items.append(item)
        print("buffered", item["price"], flush=True)
        return item

    def close_spider(self):
        with open("table.jsonl", "a") as table:
            table.writelines(json.dumps(item) + "\n" for item in self.items)


@pytest.mark.parametrize("emit", ["all", "changed"])
def test_continuous_mode_replays_what_a_pipeline_may_have_lost(shop, crawls_on_each_store, emit):
    crawls = crawls_on_each_store
    crawls.settings |= {"FRESHNESS_CLOCK": time.time, "FRESHNESS_EMIT": emit, "FRESHNESS_LEASE": 1}
    crawls.settings["ITEM_PIPELINES"] = {Buffering: 1}
    crawls.run(ShopSpider)
    shop.reprice(3)
    often = {"FRESHNESS_MIN_INTERVAL": 0.1, "FRESHNESS_MAX_INTERVAL": 0.5}
    running = crawls.start(ShopSpider, FRESHNESS_MODE="continuous", **often)
    wait_for(lambda: "buffered 1103" in running.log)
    time.sleep(2)  # long enough for a delivery to be confirmed, were there no pipeline
    running.send(signal.SIGKILL)
    running.wait()
    running = crawls.start(ShopSpider, FRESHNESS_MODE="continuous", FRESHNESS_BUDGET="1/day")
    wait_for(lambda: "buffered 1103" in running.log)
    running.send()
    assert "/p/3" not in running.wait().paths
    assert '"1103"' in (crawls.folder / "table.jsonl").read_text()
