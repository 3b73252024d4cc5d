"""Workers that stay open."""

import gc
import json
import logging
import re
import signal
import time
from contextlib import closing

import pytest
from scrapy import Request

from scrapy_freshness.stores import open_store
from tests.crawling import ShopSpider, wait_for
from tests.crawls.test_logins import Members, StorableMember
from tests.fleet.crews import PATIENCE, Crew, Feed, catalogue, is_product, repeats
from tests.fleet.test_batch import Unstorable
from tests.website import Answer, Shop, redirect

HOUR, SECOND = 1 / 24, 1 / 86_400


class WithApi(ShopSpider):
    def parse_product(self, response):
        item = {"name": response.css("h1::text").get()}
        yield Request(response.url.replace("/p/", "/api/"), self.complete, cb_kwargs={"item": item})

    def complete(self, response, item):
        yield item | response.json()


class FromTheList(ShopSpider):
    paths = ["/list/0"]
    parse = ShopSpider.parse_list


class Counting(ShopSpider):
    """Logs how many of Scrapy's and the add-on's objects live. Its items are new each time."""

    visits = 0

    def parse_product(self, response):
        self.visits += 1
        if self.visits == 1:
            gc.freeze()
            logging.disable(logging.DEBUG)  # pytest keeps each record, and the response in it
        if self.visits % 7 == 0:
            gc.collect()
            modules = (str(type(held).__module__) for held in gc.get_objects())
            self.logger.info("%d objects", sum(name.startswith("scrapy") for name in modules))
        yield {"visit": self.visits}


@pytest.fixture
def shop(site):
    return Shop(site)


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)


def stay_open(crawls, feed, **settings):
    crawls.settings |= {
        "FRESHNESS_MODE": "continuous",
        "FRESHNESS_NAMESPACE": str(crawls.folder),
        "FRESHNESS_MIN_INTERVAL": 1,
        "FEEDS": feed.setting(),
        **settings,
    }


def stop(*workers):
    for worker in workers:
        worker.send(signal.SIGINT)
    results = [worker.wait(PATIENCE) for worker in workers]
    for result in results:
        assert (result.exit_code, result.stats["finish_reason"]) == (0, "shutdown"), result.log
        assert "Traceback" not in result.log, result.log
    return results


def open_deliveries(crawls):
    settings = crawls.settings
    with closing(open_store(settings["FRESHNESS_STORE"], settings["FRESHNESS_NAMESPACE"])) as store:
        return len(list(store.entries("deliveries")))


def let_time_pass(crawls, until, days=HOUR):
    deadline = time.monotonic() + PATIENCE
    while not until():
        assert time.monotonic() < deadline, crawls.started[-1].log
        crawls.advance(days)
        time.sleep(0.3)


@pytest.mark.parametrize("limit", ["FRESHNESS_BUDGET", "FRESHNESS_HOST_BUDGET"])
def test_revisits_are_paced_on_the_real_clock(site, shop, crawls, feed, limit):
    times = []
    site.guard = lambda hit: times.append(time.time()) if hit.path != "/" else None
    stay_open(
        crawls, feed, FRESHNESS_CLOCK=None, FRESHNESS_MIN_INTERVAL=0.1, **{limit: "600/minute"}
    )
    worker = crawls.start(ShopSpider, FRESHNESS_TARGET=1, FRESHNESS_ENTRY_INTERVAL="1h")
    wait_for(lambda: len(times) >= 22 + 30, PATIENCE)
    stop(worker)
    # A busy machine can only delay a revisit, so the nth must not come before its time.
    revisits = times[22:]
    assert all(moment - times[0] >= (n - 2) / 10 for n, moment in enumerate(revisits))
    assert feed.prices() == catalogue(shop)


def test_a_fleet_spends_its_budget_as_the_clock_moves(shop, crawls_on_each_store, gate, feed):
    crawls = crawls_on_each_store
    stay_open(crawls, feed, FRESHNESS_BUDGET="10/hour", FRESHNESS_ENTRY_INTERVAL="1d")
    crew = Crew(crawls, gate).assemble(3)
    wait_for(lambda: feed.prices() == catalogue(shop) and "Idle." in crew.workers[0].log)
    wait_for(lambda: all("Idle" in worker.log for worker in crew.workers))
    assert not repeats(crew.fetched())
    shop.reprice(*shop.prices)
    first_crawl = len(crew.hits)
    for hour in range(1, 5):
        if hour == 3:
            # A follower may log the same line, so only a further one shows that it has the lead.
            idle = crew.workers[1].log.count("Idle")
            stop(crew.workers[0])
            let_time_pass(crawls, lambda: crew.workers[1].log.count("Idle") > idle, SECOND)  # noqa: B023
        crawls.advance(HOUR)
        # Seconds in which a busy machine made no plan earn nothing, which delays the tenth revisit.
        let_time_pass(crawls, lambda: len(crew.hits) - first_crawl >= 10 * hour, SECOND)  # noqa: B023
    stop(*crew.workers[1:])
    assert len(crew.hits) - first_crawl == 40
    assert not repeats(feed.prices())
    assert len(feed.prices()) == 20 + len(set(crew.fetched()[20:]))


def test_without_a_budget_the_target_decides(site, shop, crawls, feed):
    stay_open(crawls, feed)
    worker = crawls.start(ShopSpider)
    wait_for(lambda: "Idle. The next revisit is due in" in worker.log)
    assert len(site.hits) == 23
    shop.prices[99] = 5
    shop.lists[0].append(99)
    shop.reprice(3)
    let_time_pass(crawls, lambda: feed.latest() == catalogue(shop), days=1)
    stop(worker)
    assert len(feed.prices()) == 22


@pytest.mark.parametrize("shape", ["follow-up", "redirect", "unstorable"])
def test_changes_come_through_again_and_again(site, shop, crawls, feed, shape):
    def answer(hit):
        number = hit.path.rpartition("/")[2]
        if hit.path.startswith("/api/"):
            body = json.dumps({"price": shop.prices[int(number)]})
            return Answer(body, headers={"Content-Type": "application/json"})
        if shape == "redirect" and is_product(hit):
            return redirect(f"/moved/{number}")
        return site.pages[f"/p/{number}"] if hit.path.startswith("/moved/") else None

    site.guard = answer
    # The duplicate filter is never reset here, so it has seen every request.
    stay_open(crawls, feed, FRESHNESS_BUDGET="100/hour", FRESHNESS_ENTRY_INTERVAL="30d")
    worker = crawls.start({"follow-up": WithApi, "unstorable": Unstorable}.get(shape, ShopSpider))
    for _ in range(3):
        let_time_pass(crawls, lambda: feed.latest() == catalogue(shop))
        shop.reprice(2, 11)
    stop(worker)
    # A price that changes between a page and its follow-up is seen twice, and may come out twice.
    assert shape == "follow-up" or not repeats(feed.prices())


@pytest.mark.parametrize("refusal", [redirect("/login"), Answer(status=401)], ids=["form", "401"])
def test_an_expired_login_is_renewed(site, shop, crawls, feed, refusal):
    members = Members(site)
    members.refusal = refusal
    stay_open(crawls, feed, FRESHNESS_BUDGET="100/minute", FRESHNESS_ENTRY_INTERVAL="30d")
    worker = crawls.start(StorableMember)
    wait_for(lambda: feed.prices() == catalogue(shop))
    members.sessions += 1
    shop.reprice(*shop.prices)
    let_time_pass(crawls, lambda: feed.latest() == catalogue(shop))
    (result,) = stop(worker)
    assert not result.stat("pages/gone")
    assert members.sessions <= 4
    assert len(feed.prices()) == 40


@pytest.mark.parametrize("batch", [0, 15])
def test_delivery_is_confirmed_as_the_feed_is_stored(site, shop, crawls, tmp_path, batch):
    # A compressed file is of no use until it is closed, like one that has yet to be uploaded.
    feed = Feed(tmp_path, batch)
    # No product is revisited, for one that the kill interrupts would be put out again too.
    stay_open(crawls, feed, FRESHNESS_MIN_INTERVAL="30d", FRESHNESS_ENTRY_INTERVAL="1h")
    shop.lists = [[*range(15)]]
    shop.publish()
    killed = crawls.start(FromTheList)
    wait_for(lambda: len(feed.prices()) == 15 and "Idle." in killed.log)
    wait_for(lambda: not open_deliveries(crawls))
    shop.lists[0] += range(15, 20)
    shop.publish()
    let_time_pass(crawls, lambda: any(hit.path == "/p/19" for hit in site.hits))
    wait_for(lambda: open_deliveries(crawls))
    if not batch:
        wait_for(lambda: len(feed.prices()) == 20 and not open_deliveries(crawls))
    killed.send(signal.SIGKILL)
    killed.wait()

    worker = crawls.start(FromTheList)
    wait_for(lambda: "Idle." in worker.log)
    (result,) = stop(worker)
    assert len(result.items) == (5 if batch else 0)
    assert feed.prices() == catalogue(shop)


def test_an_open_worker_holds_on_to_nothing(shop, crawls, feed):
    stay_open(crawls, feed, FRESHNESS_BUDGET="100/hour", CONCURRENT_REQUESTS=1, CONCURRENT_ITEMS=1)
    worker = crawls.start(Counting)
    let_time_pass(crawls, lambda: worker.log.count(" objects") >= 30)
    (result,) = stop(worker)
    counts = list(map(int, re.findall(r"(\d+) objects", result.log)))
    # The counts swing with the requests under way. About 100 visits lie between the two spans.
    assert min(counts[20:]) <= max(counts[:15])


def test_a_batch_run_is_refused_beside_an_open_worker(shop, crawls, feed):
    stay_open(crawls, feed)
    worker = crawls.start(ShopSpider)
    wait_for(feed.prices)
    refused = crawls.run(ShopSpider, days=0, errors=True, FRESHNESS_MODE="batch")
    assert refused.exit_code != 0
    assert "A worker in continuous mode is running" in refused.log
    stop(worker)
