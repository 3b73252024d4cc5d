"""Which sources a reading requests, day after day, and what it tells the model."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from protego import Protego

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.hints.listings import HintInbox
from scrapy_freshness.hints.reading import CrawlView, SourceReading
from scrapy_freshness.hints.replies import SourceReply, SourceUpdater
from scrapy_freshness.hints.sources import SOURCES, known_sources
from scrapy_freshness.model import host_id
from scrapy_freshness.serialization import redact
from tests.crawling import DAY, START
from tests.hints.pages import known_pages
from tests.hints.sites import index, rss, urlset

HOST = "https://shop.test"
MAP = "/sitemap.xml"


class Shop:
    """A site of 60 known pages. `files` maps a path to a reply, or to a function that gives one."""

    def __init__(self, store):
        self.store, self.now, self.config = store, START + 3600, Config()
        self.edited = dict.fromkeys(range(60), START - 100 * DAY + 60)
        self.pages = known_pages(store, {f"{HOST}/p/{number}": None for number in self.edited})
        self.files, self.feeds, self.reliabilities = {}, [], []
        self.is_busy, self.budget = True, np.inf

    def dates(self, numbers=None):
        return [(f"{HOST}/p/{number}", self.edited[number]) for number in numbers or self.edited]

    def serve(self, path=MAP, numbers=None, render=urlset, etag=b""):
        self.files[path] = lambda: ok(render(self.dates(numbers)), etag)

    def serve_parts(self, date=max):
        parts = {f"/part{n}.xml": range(n, 60, 3) for n in range(3)}
        for path, numbers in parts.items():
            self.serve(path, numbers)
        self.files[MAP] = lambda: ok(
            index((HOST + path, date(self.edited[n] for n in each)) for path, each in parts.items())
        )

    def configure(self, *paths):
        self.config = replace(self.config, sitemaps=tuple(HOST + path for path in paths))

    def edit(self, *numbers):
        self.edited |= dict.fromkeys(numbers, self.now + 60)

    def source(self, path=MAP):
        return next(one for one in known_sources(self.store) if one.url == HOST + path)

    def read(self, days=1):
        """Do one reading, and return the paths that it has requested, but for robots.txt."""
        self.now += days * DAY
        self.requested, self.faults = [], []
        nothing = np.zeros(60, bool)
        crawl = CrawlView(
            now=lambda: self.now,
            redact=redact,
            permission=lambda text: lambda url: Protego.parse(text.decode()).can_fetch(url, "*"),
            may_send=lambda url, is_configured: True,
            pay=lambda host, purpose: len(self.requested) < self.budget,
            robots={},
            feeds={"shop.test": self.feeds},
            pages=self.pages,
            undecided=nothing | self.is_busy,
            requested=nothing,
            downloaded=nothing,
        )
        updater = SourceUpdater(self.pages, self.reliabilities, redact, self._report)
        reading = SourceReading(self.store, self.config, crawl, updater)
        self._follow(reading.configured())
        for walk in reading.found():
            self._follow(walk)
        reading.finish()
        inbox = HintInbox(self.store)
        self.listings = list(inbox.take())
        inbox.clear()
        return [path for path in self.requested if path != "/robots.txt"]

    def days_with_requests(self, days, path=MAP):
        return [day for day in range(days) if self.read() is not None and path in self.requested]

    def _report(self, source, fault):
        self.faults.append(fault)

    def _follow(self, walk):
        for requests in walk:
            for request in requests:
                self.requested.append(path := request.url.removeprefix(HOST))
                reply = self.files.get(path, SourceReply(404))
                reply = reply() if callable(reply) else reply
                if any(request.validators) and request.validators == reply.validators:
                    reply = SourceReply(304)
                request.reply = reply._replace(url=request.url)


def ok(answer, etag=b""):
    return SourceReply(200, "", getattr(answer, "body", answer).encode(), (etag, b""))


def moved(path):
    return SourceReply(301, location=HOST + path)


@pytest.fixture
def shop(store):
    return Shop(store)


USELESS = {
    "answered 404": SourceReply(404),
    "answered 503": SourceReply(503),
    "timed out": SourceReply(0, error="timed out"),
    "HTML page": ok("<html><p>Welcome.</p></html>"),
    "well-formed": ok("<urlset><url><loc>/p/1</lo"),
    "no dates": ok(
        f"<urlset>{''.join(f'<url><loc>/p/{n}</loc></url>' for n in range(60))}</urlset>"
    ),
    "too few": ok(urlset((f"{HOST}/p/{number}", START - DAY) for number in range(7))),
    "leads to nothing": moved(MAP),
    "nothing of use": ok(index([(HOST + MAP, START)])),
}


@pytest.mark.parametrize("cause", USELESS)
def test_each_wasted_request_makes_the_pause_longer(shop, cause):
    shop.files[MAP] = USELESS[cause]
    days = [0, 30, 60] if cause == "no dates" else [0, 2, 10, 40, 70]
    assert shop.days_with_requests(days[-1] + 1) == days
    assert cause in shop.source().given_up
    assert shop.source().retry == shop.now + 30 * DAY


def test_a_source_that_pays_is_read_every_time(shop):
    shop.serve(numbers=range(8))
    assert shop.days_with_requests(5) == [0, 1, 2, 3, 4]
    assert (shop.source().pages, shop.source().retry, len(shop.listings[0].values)) == (8, None, 8)


def test_one_request_that_pays_ends_the_pauses(shop):
    assert shop.days_with_requests(3) == [0, 2]
    shop.serve()
    assert shop.days_with_requests(10) == [7, 8, 9]


def test_a_source_in_use_outlasts_one_failure_but_not_two(shop):
    shop.serve()
    shop.read()
    shop.files[MAP] = SourceReply(503)
    assert (shop.read(), shop.source().pages, shop.listings) == ([MAP], 60, [])
    assert (shop.read(), shop.source().pages) == ([MAP], 0)
    (freed,) = shop.listings
    assert (len(freed.values), freed.holds) == (0, False)
    assert shop.read() == []


def test_dates_that_always_move_are_given_up_but_a_mass_edit_is_not(shop):
    shop.serve()
    for day in range(6):
        shop.edit(*range(60 if day % 2 else 1))
        assert shop.read() == [MAP]
    shop.edit(*range(60))
    shop.read()
    assert shop.source().given_up == "its dates move at every reading"
    shop.read(days=30)
    assert shop.source().pages == 60


def test_dates_that_have_all_moved_over_a_long_time_are_no_waste(shop):
    shop.serve()
    for _ in range(3):
        shop.edit(*range(60))
        shop.read(days=20)
    assert not shop.source().pause


@pytest.mark.parametrize(
    ("precision", "recall", "checks", "days"),
    [(0.1, 0.1, 50, [0, 30, 31]), (0.1, 0.1, 49, None), (0.9, 0.1, 500, None)],
)
def test_dates_that_say_little_rest_until_they_are_tested_anew(
    shop, precision, recall, checks, days
):
    shop.serve()
    figures = {"precision": precision, "recall": recall, "checks": checks}
    shop.reliabilities = [SimpleNamespace(kind="sitemap", site=host_id("shop.test"), **figures)]
    assert shop.days_with_requests(32) == (days or [*range(32)])


def test_a_named_source_rests_only_when_it_fails(shop):
    shop.configure("/named.xml")
    shop.files["/named.xml"] = USELESS["no dates"]
    assert shop.days_with_requests(4, "/named.xml") == [0, 1, 2, 3]
    assert shop.faults[0] == "it has no dates"
    del shop.files["/named.xml"]
    assert shop.days_with_requests(11, "/named.xml") == [0, 2, 10]


def test_a_second_source_for_the_same_pages_is_given_up(shop):
    shop.serve(numbers=range(20))
    shop.serve("/feed", range(20), rss)
    shop.feeds = [f"{HOST}/feed", "https://other.test/feed", f"{HOST}/feed?token=0f3a9c77d1e24b58"]
    assert shop.read() == [MAP, "/feed"]
    assert shop.source("/feed").given_up == "another source covers its pages"


@pytest.mark.parametrize("is_configured", [False, True])
@pytest.mark.parametrize(("pages", "goes_on"), [(48, False), (47, True)])
def test_the_search_ends_at_four_fifths_of_the_pages(shop, is_configured, pages, goes_on):
    shop.serve("/all.xml", range(pages))
    if is_configured:
        shop.configure("/all.xml")
    else:
        shop.files["/robots.txt"] = ok(f"Sitemap: {HOST}/all.xml")
    assert shop.read() == ["/all.xml"] + [MAP] * goes_on


def test_parts_without_known_pages_are_left_alone(shop):
    others = [f"/news-{n}.xml" for n in range(300)]
    shop.files |= dict.fromkeys(others, ok(urlset([(f"{HOST}/news", START)])))
    shop.serve("/products.xml")
    shop.files[MAP] = ok(index((HOST + path, START) for path in [*others, "/products.xml"]))
    requested = Counter(path for _ in range(30) for path in shop.read())
    assert requested["/products.xml"] >= 25
    assert sum(requested[path] for path in others) <= 20


@pytest.mark.parametrize(("is_configured", "each", "month"), [(False, 6, 20), (True, 100, 200)])
def test_an_endless_index_costs_a_bounded_number_of_requests(shop, is_configured, each, month):
    class Endless(dict):
        def get(self, path, default):
            parts = (f"{HOST}{path}{n}/" for n in range(12))
            return ok(index((url, START) for url in parts)) if path.startswith(MAP) else default

    shop.files = Endless()
    if is_configured:
        shop.configure(MAP)
    counts = [sum(path != MAP for path in shop.read(days=3)) for _ in range(22)]
    assert 0 < max(counts) <= each
    assert max(sum(counts[start : start + 10]) for start in range(22)) <= month


def test_an_index_spares_the_parts_whose_dates_stand_still(shop):
    shop.serve_parts()
    assert len(shop.read()) == 4
    assert shop.read() == [MAP]
    assert [each.holds for each in shop.listings] == [True] * 3
    shop.edit(4)
    assert shop.read() == [MAP, "/part1.xml"]


def test_an_index_whose_dates_never_move_hides_no_change(shop):
    shop.serve_parts(date=lambda dates: START - 10 * DAY)
    for _ in range(12):
        shop.edit(0, 1, 2)
        assert {"/part0.xml", "/part1.xml", "/part2.xml"} <= set(shop.read())
    assert len(shop.days_with_requests(14)) == 2  # to look for new parts


def test_a_part_that_fails_has_its_index_read_again(shop):
    shop.serve("/old.xml")
    shop.files[MAP] = ok(index([(f"{HOST}/old.xml", START)]))
    shop.read()
    shop.files = {MAP: ok(index([(f"{HOST}/new.xml", START)]))}
    shop.serve("/new.xml")
    assert [shop.read(), shop.read()] == [["/old.xml"], [MAP, "/new.xml"]]
    assert {one.url for one in known_sources(shop.store)} == {HOST + MAP, f"{HOST}/new.xml"}


def test_validators_that_hide_a_change_are_found_out(shop):
    shop.serve(etag=b'"1"')
    shop.read()
    shop.edit(5)
    holds = [shop.read() and shop.listings[0].holds for _ in range(16)]
    assert 6 <= holds.index(False) <= 11
    assert holds == sorted(holds, reverse=True)


def test_true_validators_stay_in_use(shop):
    shop.serve(etag=b'"1"')
    holds = [shop.read() and shop.listings[0].holds for _ in range(14)]
    assert holds.count(False) == 2


def test_a_redirect_is_followed_and_remembered(shop):
    shop.files[MAP] = moved("/wp-sitemap.xml")
    shop.serve("/wp-sitemap.xml")
    assert [shop.read(), shop.read()] == [[MAP, "/wp-sitemap.xml"], ["/wp-sitemap.xml"]]


def test_a_source_is_requested_only_by_a_robots_txt_at_most_a_day_old(shop):
    shop.serve()
    shop.read()
    shop.files["/robots.txt"] = ok("User-agent: *\nDisallow: /sitemap")
    assert (shop.read(days=0.5), shop.requested) == ([MAP], [MAP])
    assert (shop.read(days=0.5), shop.requested) == ([], ["/robots.txt"])
    assert (shop.read(), shop.requested) == ([], [])


def test_old_rules_allow_nothing_while_robots_txt_fails(shop):
    shop.serve()
    shop.read()
    shop.files["/robots.txt"] = SourceReply(503)
    assert shop.days_with_requests(2) == []
    del shop.files["/robots.txt"]
    assert shop.read() == [MAP]


def test_robots_txt_is_not_renewed_while_no_source_is_wanted(shop):
    assert shop.days_with_requests(12, "/robots.txt") == [0, 2, 10]


def test_a_robots_txt_that_fails_allows_nothing(shop):
    shop.serve()
    shop.files["/robots.txt"] = SourceReply(500)
    assert shop.days_with_requests(11, "/robots.txt") == [0, 2, 10]
    assert known_sources(shop.store) == []


def test_a_small_budget_goes_round_the_parts(shop):
    shop.serve_parts(date=lambda dates: START - 200 * DAY)
    shop.read()
    shop.budget = 1
    shop.edit(0, 1, 2)
    assert len({path for _ in range(3) for path in shop.read()}) == 3


def test_a_host_with_nothing_to_decide_keeps_its_sources_unread(shop):
    shop.serve()
    shop.read()
    shop.is_busy = False
    assert (shop.read(), shop.source().pages) == ([], 60)


def test_sources_are_forgotten_when_finding_is_turned_off(shop):
    shop.serve()
    shop.read()
    shop.config = replace(shop.config, find_hints=False)
    assert (shop.read(), known_sources(shop.store), len(shop.listings)) == ([], [], 1)


@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ({"pages": 60, "read": START, "restless": 1, "site": 7}, [0, 1, 2, 3, 4]),
        ({"failures": 2, "given_up": "the server answered 503", "pause": 4 * DAY}, [3, 4]),
    ],
)
def test_a_source_as_release_0_2_stored_it_goes_on(shop, fields, days):
    shop.serve()
    stored = {"url": HOST + MAP, "kind": "sitemap", "asked": START, **fields}
    shop.store.put(SOURCES, {str(urls.address(HOST + MAP)): msgspec.msgpack.encode(stored)})
    assert shop.days_with_requests(5) == days


@pytest.mark.parametrize(
    ("second", "pages"), [(range(10, 20), [10, 10]), (range(10), [60, 0])], ids=["rival", "copy"]
)
def test_a_feeds_silence_covers_a_site_only_if_no_other_feed_is_in_use(shop, second, pages):
    shop.pages = known_pages(shop.store, {url: None for url, _ in shop.dates()}, START - DAY)
    shop.feeds = [f"{HOST}/a", f"{HOST}/b"]
    shop.serve("/a", range(10), rss)
    shop.serve("/b", second, rss)
    shop.edit(0, 1, 10, 11)
    for _ in range(2):
        shop.read()
    assert [shop.source(path).pages for path in ("/a", "/b")] == pages
