"""A host that answers 429 or 503 with Retry-After gets no revisit until then."""

import time
from contextlib import closing
from email.utils import formatdate

import pytest

from scrapy_freshness.crawl.retry_after import requested_pause
from tests.compat.modes import EVERY_PAGE, with_and_without_responses
from tests.crawling import DAY, ShopSpider, wait_for
from tests.website import Answer, Shop, Site

HOUR = 3600


def refuse_once(site, seconds, status=429, prefix="/p/"):
    def guard(hit):
        if not hit.path.startswith(prefix):
            return None
        site.guard = None
        return Answer("Slow down", status, {"Retry-After": seconds})

    site.guard = guard


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        (" 1.5 ", 1.5),
        (formatdate(1.8e9 + 90, usegmt=True), 90),
        (str(int(1.8e9) + 90), 90),
        (formatdate(1.8e9 - 90, usegmt=True), 0),
        *((odd, 0) for odd in ("", "soon", "-5", "nan", "é", "Sun, 99 Nov 99999999999 08:49 GMT")),
    ],
)
def test_the_header_in_each_form(value, seconds):
    date = formatdate(1.8e9, usegmt=True).encode()
    assert requested_pause(value.encode(), date) == seconds


@pytest.mark.parametrize("status", [429, 503])
@with_and_without_responses
def test_a_long_pause_lasts_into_later_runs(site, shop, crawls_on_each_store, status, mode):
    crawls = crawls_on_each_store
    crawls.settings |= {**EVERY_PAGE, "CONCURRENT_REQUESTS": 2, **mode}
    first = crawls.run(ShopSpider)
    refuse_once(site, 36 * HOUR, status)
    refused = crawls.run(ShopSpider)
    assert len(set(refused.fetched("/p/"))) == len(refused.fetched("/p/")) <= 4
    paused = crawls.run(ShopSpider)
    assert paused.paths == ["/"]
    explained = " ".join(crawls.command("freshness", "explain", site.url("/list/0")).log.split())
    assert "because its host asked for a pause until" in explained
    assert "Not before" in explained
    for run in refused, paused:
        assert run.data == ([] if mode else first.data)
        assert f"{site.url('').removeprefix('http://')} asked for a pause until" in run.log
    after = crawls.run(ShopSpider)
    assert len(after.paths) == 23
    assert "asked for a pause" not in after.log


def test_the_budget_goes_to_other_hosts_and_new_pages_still_go_out(site, shop, crawls):
    with closing(Site()) as other:
        Shop(other)

        class Both(ShopSpider):
            def parse(self, response):
                yield from super().parse(response)
                yield response.follow(other.url("/list/0"), self.parse_list)

        refuse_once(site, 5 * DAY)
        crawls.run(Both)
        shop.prices[20] = 5
        site.pages["/"] += '<a class="list" href="/list/2">New</a>'
        site.pages |= {"/list/2": '<a class="p" href="/p/20">New</a>', "/p/20": site.pages["/p/1"]}
        other.hits.clear()
        assert crawls.run(Both, FRESHNESS_BUDGET="8/run").paths == ["/", "/list/2", "/p/20"]
        assert len(other.hits) == 8


def test_a_short_pause_is_waited_out(site, shop, crawls):
    crawls.settings |= {**EVERY_PAGE, "CONCURRENT_REQUESTS": 1}
    crawls.run(ShopSpider)
    shop.reprice(*range(20))
    ends = []

    def limit(hit):
        if hit.path.startswith("/p/") and not ends:
            ends.append(time.monotonic() + 1)
        is_early = ends and time.monotonic() < ends[0]
        return Answer("Slow down", 429, {"Retry-After": 1}) if is_early else None

    site.guard = limit
    run = crawls.run(ShopSpider)
    assert run.stats["downloader/response_status_count/429"] == 1
    assert run.data == crawls.plain(ShopSpider).data


def test_a_host_that_keeps_refusing_is_not_waited_for(site, shop, crawls, monkeypatch):
    monkeypatch.setattr("scrapy_freshness.frontier.pauses.LONGEST_WAIT", 0.5)
    crawls.settings |= {**EVERY_PAGE, "CONCURRENT_REQUESTS": 2}
    first = crawls.run(ShopSpider)
    site.guard = lambda hit: Answer("", 503, {"Retry-After": 0.3}) if "/p/" in hit.path else None
    run = crawls.run(ShopSpider, errors=True)
    assert run.data == first.data
    assert len(run.fetched("/p/")) < 20  # and not 60


def test_a_stop_does_not_wait_for_a_pause(site, shop, crawls):
    crawls.settings |= EVERY_PAGE
    first = crawls.run(ShopSpider)
    refuse_once(site, 100)
    crawls.advance()
    running = crawls.start(ShopSpider)
    wait_for(lambda: site.guard is None)
    running.send()
    assert running.wait(30).stats["finish_reason"] == "shutdown"
    assert crawls.run(ShopSpider).data == first.data


@pytest.mark.parametrize(("seconds", "days"), [(400 * DAY, 8), (DAY, -30)])
def test_a_pause_of_years_or_from_the_future_ends(site, shop, crawls, seconds, days):
    refuse_once(site, seconds)
    crawls.run(ShopSpider)
    assert len(crawls.run(ShopSpider, days=days, **EVERY_PAGE).paths) == 23


def test_continuous_mode(site, shop, crawls):
    def revisits():
        return sum(hit.path != "/" for hit in site.hits)

    def pass_time(hours):
        """Until the worker has repeated its entry chain, by when it has planned too."""
        entries = len(site.hits) - revisits()
        crawls.advance(hours / 24)
        wait_for(lambda: len(site.hits) - revisits() > entries)

    crawls.run(ShopSpider)
    refuse_once(site, 10 * HOUR)
    crawls.settings |= {"FRESHNESS_MODE": "continuous", "FRESHNESS_MAX_INTERVAL": "30m"}
    running = crawls.start(ShopSpider, CONCURRENT_REQUESTS=2)
    wait_for(lambda: "Idle" in running.log)
    while site.guard:
        pass_time(1)
    pass_time(1)
    before = revisits()
    assert before <= 22 + 2 + 4  # the first run, the lists, and what was under way
    for _ in range(4):
        pass_time(1)
    assert revisits() == before
    pass_time(10)
    wait_for(lambda: revisits() >= before + 22)
    running.send()
    assert running.wait().exit_code == 0
