"""Paginated lists in crawls that stay open, and among several workers."""

import time

import pytest

from tests.crawling import wait_for
from tests.crawls.listing import Listing, ListSpider, by_id
from tests.crawls.test_lists import Versioned, learn
from tests.fleet.crews import PATIENCE, Crew, Feed, Gate, prices, repeats
from tests.fleet.test_continuous import let_time_pass, open_deliveries, stay_open, stop

HOURLY = {"FRESHNESS_MIN_INTERVAL": 60, "FRESHNESS_ENTRY_INTERVAL": 3000}


@pytest.mark.parametrize("paging", ["next", "starts", "offsets"])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("budget", [None, "3/hour"])
def test_a_crawl_that_stays_open_follows_the_rows(site, fleet, budget, workers, paging):
    listing, feed = Listing(fleet, 30, order="name", paging=paging), Feed(fleet.folder)
    stay_open(fleet, feed, FRESHNESS_BUDGET=budget, **HOURLY)
    running = [fleet.start(ListSpider) for _ in range(workers)]

    def is_current():
        return feed.latest() == prices(listing.ordered())

    wait_for(is_current, PATIENCE)
    wait_for(lambda: not open_deliveries(fleet), PATIENCE)
    listing.add(2)
    first = len(site.hits)
    let_time_pass(fleet, is_current)
    wait_for(lambda: not open_deliveries(fleet), PATIENCE)
    print("add", len(site.hits) - first, len(feed.prices()) - len(listing.rows))
    for _ in range(2):
        listing.add()
        first = len(site.hits)
        fleet.advance(1 / 24)
        wait_for(is_current, PATIENCE)
        wait_for(lambda: not open_deliveries(fleet), PATIENCE)
        print("add", len(site.hits) - first, len(feed.prices()) - len(listing.rows))
    listing.edit(listing.ordered()[100]["id"])
    let_time_pass(fleet, is_current, days=8)
    stop(*running)


def test_a_new_version_is_downloaded_while_the_crawl_stays_open(site, crawls):
    listing, feed = Listing(crawls, 1, 12), Feed(crawls.folder)
    stay_open(crawls, feed, FRESHNESS_BUDGET="1/day", **HOURLY)
    worker = crawls.start(Versioned)
    wait_for(lambda: feed.latest() == prices(listing.ordered()), PATIENCE)
    listing.edit(5)
    first = len(site.hits)
    let_time_pass(crawls, lambda: feed.latest() == prices(listing.ordered()))
    stop(worker)
    assert [hit.path for hit in site.hits[first:] if hit.path != "/list"] == ["/row/5"]


@pytest.mark.parametrize("paging", ["starts", "offsets", "next"])
def test_two_workers_read_a_list_once(site, fleet, paging):
    listing = Listing(fleet, 30, paging=paging)
    learn(fleet, listing)
    listing.add()
    crew = Crew(fleet, Gate(site), ListSpider)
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
