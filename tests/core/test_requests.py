"""The rules at the scheduler's door: the entry chain, repeats, retries and follow-ups."""

import pytest
from scrapy import Request, Spider
from scrapy.utils.request import fingerprint
from scrapy.utils.test import get_crawler

from scrapy_freshness.crawl.asked import Asked
from scrapy_freshness.crawl.entry import EntryChain
from scrapy_freshness.crawl.follow_ups import FollowUps, retries
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.queries import PostQueries
from scrapy_freshness.crawl.records import Caller
from scrapy_freshness.frontier.callbacks import Callbacks
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.serialization import RequestCodec, Secrets
from scrapy_freshness.serialization.ignored import IgnoredFields
from tests.core.visits import URL, fetch, item, page, visit

START = Caller(Flag.START, entry=True)
LEADS = Flag.EVER_REQUESTS | Flag.HAS_LINKS


@pytest.fixture
def chain():
    return EntryChain(lambda: None, lambda name: None)


@pytest.mark.parametrize(
    ("fields", "entry", "shared"),
    [
        pytest.param({"caller": START}, True, True, id="a new start page"),
        pytest.param({"caller": START, "summary": page(LEADS)}, True, True, id="with links"),
        pytest.param({"caller": START, "summary": page(Flag.EVER_ITEMS)}, False, False, id="leaf"),
        pytest.param({"summary": page(role=Role.LOGIN)}, True, True, id="a known login"),
        pytest.param({"summary": page(Flag.GONE, role=Role.LOGIN)}, False, False, id="gone"),
        pytest.param({"summary": page(role=Role.LIST)}, False, False, id="a known list"),
        pytest.param({"caller": Caller(requests=1)}, True, True, id="the only new page"),
        pytest.param({"caller": Caller(requests=3)}, True, False, id="one of a few"),
        pytest.param(
            {"caller": Caller(requests=3), "url": URL + "/signin"}, True, True, id="named"
        ),
        pytest.param({"caller": Caller(requests=4)}, False, False, id="one of many"),
    ],
)
def test_what_belongs_to_the_entry_chain(chain, fields, entry, shared):
    chain.consider(considered := visit(**fields))
    assert (considered.entry, considered.shared) == (entry, shared)


def test_start_pages_past_the_hundredth_are_ordinary(chain):
    visits = [visit(caller=START) for _ in range(101)]
    for each in visits:
        chain.consider(each)
    assert [each.entry for each in visits] == [True] * 100 + [False]


DOWN = {"caller": START, "summary": page(LEADS), "status": "unavailable"}
UP = DOWN | {"status": "unchanged", "links": {2}}


@pytest.mark.parametrize(
    ("visits", "fails"),
    [
        pytest.param([DOWN], True, id="the only start page"),
        pytest.param([DOWN, UP], False, id="one of two"),
        pytest.param([DOWN | {"summary": page()}], False, id="one that never led anywhere"),
        pytest.param(
            [DOWN | {"summary": page(LEADS | Flag.GONE, failures=3)}], False, id="retired"
        ),
        pytest.param([DOWN | {"items": [item(a=1)]}], False, id="an errback carries on"),
        pytest.param([DOWN | {"reason": FetchReason.REPLAY}], False, id="a replay"),
        pytest.param([UP, {"summary": page(role=Role.LOGIN), "status": "gone"}], True, id="login"),
        pytest.param([UP | {"links": set(), "logs_in": True}], True, id="a login leads nowhere"),
    ],
)
def test_when_the_entry_chain_has_failed(chain, visits, fails):
    for fields in visits:
        chain.start()
        ended = visit(**fields)
        ended.download.detail = "It failed."
        chain.finish(ended)
    assert len(chain.settle()) == len(visits)
    assert (bool(chain.failure), chain.is_logged_in) == (fails, not fails)


@pytest.mark.parametrize("logs_in", [False, True])
def test_no_page_is_requested_while_a_login_is_repeated(chain, logs_in):
    chain.start()
    chain.finish(visit(**UP, logs_in=logs_in))
    chain.settle()
    chain.begin(is_revisit=True)
    assert chain.is_logged_in is not logs_in
    chain.settle()
    assert chain.is_logged_in
    chain.log_out()
    assert not chain.is_logged_in


def test_repeats_are_counted_within_a_pass_and_within_one_round_of_start_requests():
    asked, link, start = Asked(), Caller(is_revisit=True), Caller(Flag.START, is_revisit=True)
    assert [asked.count(1, Caller()) for _ in range(3)] == [0, 1, 2]
    assert [asked.count(1, link) for _ in range(2)] == [0, 0]
    assert [asked.count(2, start) for _ in range(2)] == [0, 1]
    asked.begin_revisits()
    assert (asked.count(2, start), asked.count(2, Caller())) == (0, 0)
    assert asked.count(3, Caller(kept=True)) == 0
    assert set(asked.keys()) == {1, 2}


@pytest.mark.parametrize(
    ("options", "output", "expected"),
    [
        ({"meta": {"retry_times": 1}}, {"items": 2, "requests": 5}, True),
        ({"dont_filter": True}, {"requests": 1}, True),
        ({"dont_filter": True}, {"requests": 1, "items": 1}, False),
        ({"dont_filter": True, "meta": {"cookiejar": 2}}, {"requests": 1}, False),
        ({"dont_filter": True, "cb_kwargs": {"size": "L"}}, {"requests": 1}, False),
        ({"dont_filter": True, "url": URL + "0"}, {"requests": 1}, False),
        ({}, {"requests": 1}, False),
    ],
)
def test_retries_that_a_callback_asks_for(options, output, expected):
    assert retries(Request(**{"url": URL, **options}), fetch(**output)) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"method": "POST"}, "method"),
        ({"method": "POST", "meta": {"freshness_track": True}}, None),
        ({"meta": {"freshness_track": False}}, "opted_out"),
        ({"meta": {"body_file": "page.html"}}, "direct"),
    ],
)
def test_requests_that_are_no_pages(options, expected):
    assert Door().links.untracked_reason(Request(URL, **options)) == expected


class Shop(Spider):
    name = "shop"

    def parse(self, response, **data):
        pass

    def detail(self, response, **data):
        pass


class Door:
    def __init__(self, known=()):
        self.spider = Shop.from_crawler(get_crawler(Shop, {"TWISTED_REACTOR": None}))
        secrets, self.callbacks = Secrets({}), Callbacks()
        codec = RequestCodec(self.spider, secrets, IgnoredFields())
        links = self.links = LinkReader(fingerprint, codec, secrets, PostQueries(None))
        keys = {links.key(Request(url)) for url in known}
        self.follow_ups = FollowUps(self.callbacks, links, keys.__contains__)

    def found(self, data, *, callback="detail", items=0, last=True, origin=0):
        """How many of the requests that pass these data on are follow-ups."""
        requests = [
            Request(f"{URL}/{n}", getattr(self.spider, callback), cb_kwargs=each)
            for n, each in enumerate(data)
        ]
        parent = fetch(items=items, requests=len(requests))
        parent.caller.origin = origin
        return len(self.follow_ups.among(parent, requests, last=last))


HALF = {"item": {"name": "Chair"}}


def test_a_follow_up_takes_a_half_built_item_to_another_callback():
    assert Door().found([HALF]) == 1
    assert Door().found([HALF], origin=Flag.START) == 1
    assert Door().found([{}]) == 0
    assert Door().found([HALF], callback="parse") == 0
    assert Door().found([HALF], items=1) == 0
    assert Door().found([HALF], last=False) == 0
    assert Door(known=[f"{URL}/0"]).found([HALF]) == 0


def test_a_list_with_one_product_left_is_known_by_its_callback():
    door = Door()
    assert door.found([{"rank": 1}, {"rank": 2}]) == 0
    assert door.found([{"rank": 1}]) == 0


def test_requests_that_share_an_object_follow_up_only_once_their_callback_has_joined():
    door = Door()
    assert door.found([HALF] * 3) == 0
    door.callbacks.note_join("detail", joins=True)
    assert door.found([HALF] * 3) == 3
    assert door.found([HALF] * 101) == 0
