"""Whatever stops a run, the next one delivers every change that it fetched."""

import errno
import json
import random
import resource
import signal
import time

import pytest
from scrapy.exceptions import CloseSpider
from scrapy.extensions.feedexport import FileFeedStorage

from tests.crawling import ShopSpider, wait_for
from tests.website import Answer

EMITS = pytest.mark.parametrize("emit", ["all", "changed"])


class Consumer:
    """Reads the feeds of successive runs, as a database that is updated from them would."""

    def __init__(self, crawls, shop, emit):
        self.crawls, self.shop, self.prices, self._runs = crawls, shop, {}, 0
        crawls.settings |= {"FRESHNESS_EMIT": emit, "FRESHNESS_LEASE": 1}

    def feed(self, scheme="file", **options):
        self._runs += 1
        self.path = self.crawls.folder / f"{self._runs}.jsonl"
        return {"FEEDS": {f"{scheme}://{self.path}": {"format": "jsonlines", **options}}}

    def read(self):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        self.prices |= {item["name"]: item["price"] for item in map(json.loads, lines)}

    def run(self, spider=ShopSpider, scheme="file", **settings):
        run = self.crawls.run(spider, **self.feed(scheme), **settings)
        self.read()
        return run

    def assert_holds(self, numbers):
        expected = {f"Product {number}": str(self.shop.prices[number]) for number in numbers}
        assert {name: self.prices.get(name) for name in expected} == expected


@pytest.fixture
def consumer(crawls_on_each_store, shop, emit):
    return Consumer(crawls_on_each_store, shop, emit)


@EMITS
def test_kills_at_random_moments(site, shop, consumer, request):
    """Thirteen kills for each store and output, the first of them during a first crawl."""
    rng, crawls = random.Random(request.node.name), consumer.crawls
    site.etags = True
    for _ in range(13):
        shop.reprice(*rng.sample(sorted(shop.prices), 8))
        crawls.advance()
        hits = len(site.hits) + rng.randint(1, 23)
        running = crawls.start(ShopSpider, FRESHNESS_BUDGET="100%/run", **consumer.feed())
        wait_for(lambda: len(site.hits) >= hits or not running.process.is_alive())  # noqa: B023
        time.sleep(rng.expovariate(20))
        running.send(signal.SIGKILL)
        running.wait()
        consumer.read()
        consumer.run(FRESHNESS_BUDGET="100%/run")
        consumer.assert_holds(shop.prices)


@EMITS
def test_a_change_fetched_before_a_kill_is_delivered_whatever_the_budget(site, shop, consumer):
    class Hanging(ShopSpider):
        def closed(self, reason):
            if self.settings.getbool("TEST_HANG"):
                print("hanging", flush=True)
                time.sleep(60)

    site.etags = True
    consumer.run(Hanging)
    shop.reprice(3, 4, 5)
    consumer.crawls.advance()
    running = consumer.crawls.start(Hanging, FRESHNESS_MODE="full", TEST_HANG=True)
    wait_for(lambda: "hanging" in running.log)
    running.send(signal.SIGKILL)
    running.wait()
    run = consumer.run(Hanging, days=0, FRESHNESS_BUDGET="1/run")
    assert sorted(run.signals) == [("changed", f"/p/{number}") for number in (3, 4, 5)]
    consumer.assert_holds(shop.prices)
    assert consumer.run(Hanging, days=0, FRESHNESS_BUDGET="0/run").paths == ["/"]


@EMITS
@pytest.mark.parametrize("interrupts", [1, 2])
def test_interrupts(site, shop, consumer, interrupts):
    crawls = consumer.crawls
    consumer.run()
    shop.reprice(*shop.prices)
    crawls.advance()
    site.guard, hits = lambda hit: time.sleep(0.1), len(site.hits)
    settings = {"FRESHNESS_BUDGET": "100%/run", "CONCURRENT_REQUESTS": 2}
    running = crawls.start(ShopSpider, **settings, **consumer.feed())
    wait_for(lambda: len(site.hits) > hits + 5)
    for _ in range(interrupts):
        running.send()
        time.sleep(0.02)
    stopped = running.wait()
    assert interrupts == 2 or (stopped.stats["finish_reason"], stopped.exit_code) == ("shutdown", 0)
    consumer.read()
    site.guard = None
    consumer.run(**settings)
    consumer.assert_holds(shop.prices)


class Pipeline:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.fault = crawler.settings["TEST_FAULT"]
        return pipeline

    async def process_item(self, item):
        if self.fault == "pipeline" and item["name"] != "Product 0":
            raise OSError("the database is down")
        if self.fault == "exporter":
            return item | {"price": object()}
        return item

    def close_spider(self):
        if self.fault == "pipeline close":
            raise OSError("the buffer was not written")


class Faulty(ShopSpider):
    custom_settings = {"ITEM_PIPELINES": {Pipeline: 1}}

    def parse_product(self, response):
        if self.settings["TEST_FAULT"] == "callback":
            raise KeyError("price")
        if self.settings["TEST_FAULT"] == "close":
            raise CloseSpider("enough")
        yield from super().parse_product(response)


class Unreachable(FileFeedStorage):
    def __init__(self, uri, feed_options=None):
        super().__init__("/dev/null")

    def store(self, file):
        file.close()
        raise OSError(errno.EHOSTUNREACH, "the bucket is unreachable")


class FullDisk(FileFeedStorage):
    def __init__(self, uri, feed_options=None):
        super().__init__("/dev/full")


FAULTS = {
    "callback": {"TEST_FAULT": "callback"},
    "CloseSpider": {"TEST_FAULT": "close"},
    "pipeline": {"TEST_FAULT": "pipeline"},
    "pipeline close": {"TEST_FAULT": "pipeline close"},
    "exporter": {"TEST_FAULT": "exporter"},
    "feed storage": {"scheme": "faulty", "FEED_STORAGES": {"faulty": Unreachable}},
    "feed disk": {"scheme": "faulty", "FEED_STORAGES": {"faulty": FullDisk}},
    "feed unknown": {"scheme": "unknown"},
}


@EMITS
def test_failures_of_callbacks_pipelines_and_feeds(site, shop, consumer):
    site.etags = True
    consumer.run(Faulty, errors=True, **FAULTS["pipeline"])
    consumer.run(Faulty, days=0, FRESHNESS_BUDGET="0/run")
    consumer.assert_holds(shop.prices)
    for name, fault in FAULTS.items():
        shop.reprice(1, 2, 3)
        failed = consumer.run(Faulty, errors=True, FRESHNESS_MODE="full", **fault)
        changed = {path for signal, path in failed.signals if signal == "changed"}
        run = consumer.run(Faulty, days=0, FRESHNESS_BUDGET="0/run")
        again = {path for signal, path in run.signals if signal == "changed"}
        assert changed <= again or name == "CloseSpider", name  # which is no failure
        consumer.assert_holds(int(path[3:]) for path in changed)
        assert changed or name == "CloseSpider"


@EMITS
def test_a_full_disk_under_the_store(shop, crawls, emit):
    class Cramped(ShopSpider):
        def parse(self, response):
            if self.settings.getbool("TEST_FULL"):
                signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
            yield from super().parse(response)

    consumer = Consumer(crawls, shop, emit)
    consumer.run(Cramped)
    shop.reprice(*shop.prices)
    settings = {"FRESHNESS_BUDGET": "100%/run", "FRESHNESS_STORE_TIMEOUT": 0.2}
    failed = consumer.run(Cramped, errors=True, TEST_FULL=True, **settings)
    assert (failed.exit_code, failed.stats["finish_reason"]) == (1, "freshness_store_unavailable")
    consumer.run(Cramped, **settings)
    consumer.assert_holds(shop.prices)


def test_a_page_that_always_fails_backs_off_and_is_reported(site, shop, crawls):
    crawls.run(ShopSpider)
    site.pages["/p/3"], crawls.settings["RETRY_ENABLED"] = Answer("Oops", 500), False
    runs = [crawls.run(ShopSpider, FRESHNESS_BUDGET="100/run") for _ in range(9)]
    assert [run.paths.count("/p/3") for run in runs] == [1, 1, 1, 1, 0, 1, 0, 0, 0]
    assert "/p/3 has failed 3 times in a row" in runs[2].log
    assert "will be tried again: 1." in runs[-1].log


def test_a_callbacks_error_is_no_reason_to_back_off(shop, crawls):
    class Stumbling(ShopSpider):
        def parse_product(self, response):
            assert not response.url.endswith("/p/3")
            yield from super().parse_product(response)

    for _ in range(7):
        assert crawls.run(Stumbling, errors=True).paths.count("/p/3") == 1
    assert len(crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run").items) == 20
