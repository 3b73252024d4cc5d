"""Paginated lists in crawls that stay open, and among several workers."""

import time

import pytest
import redis
from scrapy import Request

from tests.crawling import wait_for
from tests.crawls.listing import Listing, ListSpider, by_id
from tests.crawls.test_lists import Versioned, learn
from tests.fleet.crews import PATIENCE, Crew, Feed, Gate, prices, repeats, worker_of
from tests.fleet.test_continuous import HOUR, let_time_pass, open_deliveries, stay_open, stop
from tests.website import html

HOURLY = {"FRESHNESS_MIN_INTERVAL": 60, "FRESHNESS_ENTRY_INTERVAL": 3000}


class FromHome(ListSpider):
    async def start(self):
        yield Request(f"{self.base}/", self.parse_home)

    def parse_home(self, response):
        yield from response.follow_all(css="main a", callback=self.parse)


class Greeting(ListSpider):
    """Shows that it has joined a run, even if it gets none of the list's pages."""

    async def start(self):
        yield Request(f"{self.base}/hello", lambda _: None, meta={"freshness_track": False})
        async for request in super().start():
            yield request


def wait_for_reading(fleet, feed, listing):
    """Wait until the feed has the list's rows, and the workers have let go of its pages."""
    wait_for(lambda: feed.latest() == prices(listing.ordered()), PATIENCE)
    with redis.Redis.from_url(fleet.settings["FRESHNESS_STORE"]) as client:
        wait_for(lambda: not (open_deliveries(fleet) or client.keys("*:leases")), PATIENCE)


@pytest.mark.parametrize(
    ("spider", "paging", "workers", "budget"),
    [(FromHome, "next", 1, None), (ListSpider, "starts", 2, "3/hour")],
)
def test_a_crawl_that_stays_open_follows_the_rows(site, fleet, spider, paging, workers, budget):
    listing, feed = Listing(fleet, 30, paging=paging), Feed(fleet.folder)
    site.pages["/"] = html('<a href="/list">Things</a>')
    stay_open(fleet, feed, FRESHNESS_BUDGET=budget, **HOURLY)
    running = [fleet.start(spider) for _ in range(workers)]
    wait_for_reading(fleet, feed, listing)
    wait_for(lambda: all("Idle" in worker.log for worker in running), PATIENCE)
    for _ in range(2):  # the first reading learns the rate
        listing.add()
        first = len(site.hits)
        fleet.advance(HOUR)
        wait_for_reading(fleet, feed, listing)
    assert len(site.hits) - first <= 15
    assert feed.prices() == prices(listing.ordered())
    listing.edit(listing.ordered()[100]["id"])
    let_time_pass(fleet, lambda: feed.latest() == prices(listing.ordered()), days=8)
    assert sum(result.stat("requests/rebuilt") for result in stop(*running)) > 15


def test_a_slow_reading_of_a_list_does_not_put_off_the_next(site, fleet):
    listing, feed = Listing(fleet, 30, paging="starts"), Feed(fleet.folder)
    stay_open(fleet, feed, **HOURLY)
    worker = fleet.start(ListSpider)
    wait_for_reading(fleet, feed, listing)
    wait_for(lambda: "Idle." in worker.log, PATIENCE)

    def answer_late(hit):
        if hit.path == "/list?page=1":
            fleet.advance(HOUR / 2)
        return listing(hit)

    for site.guard, hours in (answer_late, 1), (listing, 0.4):
        listing.add()
        fleet.advance(hours * HOUR)
        wait_for_reading(fleet, feed, listing)
    stop(worker)
    assert feed.prices() == prices(listing.ordered())


def test_a_new_version_is_downloaded_while_the_crawl_stays_open(site, crawls):
    listing, feed = Listing(crawls, 1, 12), Feed(crawls.folder)
    stay_open(crawls, feed, FRESHNESS_BUDGET="0/day", **HOURLY)
    worker = crawls.start(Versioned)
    wait_for(lambda: feed.latest() == prices(listing.ordered()), PATIENCE)
    listing.edit(5)
    first = len(site.hits)
    let_time_pass(crawls, lambda: feed.latest() == prices(listing.ordered()))
    stop(worker)
    assert [hit.path for hit in site.hits[first:] if hit.path != "/list"] == ["/row/5"]


@pytest.mark.parametrize("paging", ["starts", "offsets"])
def test_two_workers_read_a_list_once(site, fleet, paging):
    listing = Listing(fleet, 30, paging=paging)
    learn(fleet, listing)
    listing.add()
    crew = Crew(fleet, Gate(site), Greeting)
    site.pages["/hello"] = "Hello"
    results = crew.assemble(2).finish()
    assert by_id([item for result in results for item in result.items]) == listing.items()
    assert sum(result.stat("requests/rebuilt") for result in results) > 15
    assert repeats(crew.fetched("/list")) in ([], ["/list"], ["/list?page=1"])


def test_a_worker_that_joins_in_the_middle_of_a_list_takes_none_of_its_pages(site, fleet):
    listing = Listing(fleet, 30)
    learn(fleet, listing)
    listing.add()
    fleet.advance()
    crew = Crew(fleet, gate := Gate(site), ListSpider)
    gate.hold(lambda hit: hit.path == "/list?page=30")
    crew.add()
    wait_for(lambda: crew.fetched("/list?page=30"), PATIENCE)
    crew.add()
    time.sleep(0.3)  # in which it asks for the second page
    gate.open()
    first, second = crew.finish()
    assert (first.items, second.items) == (listing.ordered(), [])
    assert crew.fetched("/list", by=1) == ["/list"]


def test_a_worker_that_is_led_into_the_middle_of_a_list_leaves_its_head_to_the_other(site, fleet):
    listing = Listing(fleet, 30)
    site.pages["/"] = html('<a href="/list">Things</a>')
    learn(fleet, listing, FromHome)
    site.pages["/"] = lambda hit: html(
        f'<a href="/list{"?page=20" if worker_of(hit) else ""}">Things</a>'
    )
    crew = Crew(fleet, gate := Gate(site), FromHome)
    crew.assemble(2, lambda hit: worker_of(hit) == 0 or hit.path == "/list?page=30")
    wait_for(lambda: crew.fetched("/list?page=30"), PATIENCE)
    gate.hold(lambda hit: hit.path == "/list?page=30")
    time.sleep(0.5)  # in which the first worker asks for the head
    gate.open()
    assert by_id([item for result in crew.finish() for item in result.items]) == listing.items()
