"""Statuses, outages and trust in validators."""

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.admission import adopt, is_due_again, may_validate
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import Demand
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.health import Health
from scrapy_freshness.frontier.hosts import Trust
from scrapy_freshness.frontier.judge import is_home_of
from scrapy_freshness.frontier.outages import OutageDetector
from scrapy_freshness.frontier.visit import Download, Link, Options, State
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.stores import MEMORY, open_store
from tests.core.visits import NOW, URL, page, visit

SITE = "https://shop.example"


@pytest.fixture
def judge(store):
    return Frontier(Context(store, Config())).judge


def answer(judge, ended, code=200, **fields):
    document = Document(URL, b"A fine product, made to last.", "text/plain")
    return judge.response(ended, Download(NOW, **fields), code, document)


@pytest.mark.parametrize(
    ("code", "status"), [(200, "new"), (404, "gone"), (410, "gone"), (403, "unavailable")]
)
def test_the_servers_word(judge, code, status):
    assert answer(judge, visit(), code) == status


@pytest.mark.parametrize(
    ("pending", "found", "status"),
    [
        ("new", "unchanged", "new"),
        ("new", "changed", "new"),
        ("changed", "unchanged", "changed"),
        ("changed", "gone", "gone"),
        ("gone", "unchanged", "unchanged"),
        (None, "unchanged", "unchanged"),
    ],
)
def test_news_that_may_have_reached_nobody_is_news_again(judge, pending, found, status):
    assert judge.settle(visit(page(), pending_status=pending), Download(NOW, found)) == status


@pytest.mark.parametrize(
    ("page_path", "target", "is_home"),
    [
        ("/p/1", "/", True),
        ("/p/1", "/index.php?utm_source=gone", True),
        ("/de/p/1", "/de/", True),
        ("/?p=1", "/", True),
        ("/p/1", "/tv", False),
        ("/p/1", "/de/", False),
        ("/p/1", "/?p=1", False),
        ("/index.html", "/", False),
    ],
)
def test_redirects_to_the_home_page(page_path, target, is_home):
    assert is_home_of(SITE + target, SITE + page_path) == is_home


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"summary": page()}, "gone"),
        ({"summary": page(redirect_key=9)}, "unchanged"),
        ({"summary": page(), "entry": True}, "changed"),
        ({}, "new"),
    ],
    ids=["deleted", "as before", "the end of a login", "never known"],
)
def test_only_a_page_that_begins_to_redirect_home_is_gone(judge, fields, status):
    assert judge.dropped_redirect(visit(**fields), 9, SITE + "/") == status


def statuses(*groups):
    """The final statuses of the first group. Each is a count, a status and a visit's fields."""
    outages, visits = OutageDetector(Health(open_store(MEMORY, "outages"))), []
    for count, status, fields in groups:
        for _ in range(count):
            options = {"summary": page(), **fields}
            key = options.pop("redirect_key", 0)
            visits.append(ended := visit(status=status, **options))
            ended.download.redirect_key = key
            outages.watch(ended, ended.download)
    for ended in visits:
        outages.settle(ended)
    assert not outages.suspects
    return {ended.download.status for ended in visits[: groups[0][0]]}


SAMPLED, TO_LOGIN = {"reason": FetchReason.SAMPLE}, {"redirect_key": 9}
A_LIST = {"summary": page(role=Role.LIST), "links_before": range(10)}
A_LAST_PAGE = {"summary": page(role=Role.LIST, pagination_id=3), "links_before": range(10)}


@pytest.mark.parametrize(
    ("groups", "is_outage"),
    [
        pytest.param([(5, "gone", {}), (4, "unchanged", {})], True, id="most answer 404"),
        pytest.param([(5, "gone", {}), (5, "unchanged", {})], False, id="half do"),
        pytest.param([(4, "gone", {})], False, id="too few to tell"),
        pytest.param([(2, "gone", A_LIST)], True, id="lists with many pages"),
        pytest.param([(2, "gone", A_LAST_PAGE)], False, id="a paginated list shrinks"),
        pytest.param([(4, "gone", SAMPLED), (30, "unchanged", {})], True, id="in the sample"),
        pytest.param([(4, "gone", SAMPLED), (30, "unchanged", SAMPLED)], False, id="a large one"),
        pytest.param([(9, "gone", {"reason": FetchReason.HINTED})], False, id="delisted"),
        pytest.param([(9, "gone", {"summary": page(Flag.GONE)})], False, id="still gone"),
        pytest.param([(9, "gone", {"summary": Summary()})], False, id="never there"),
        pytest.param([(9, "gone", {"state": State.LINKS_ONLY})], False, id="another's visits"),
        pytest.param([(2, "changed", TO_LOGIN), (1, "unchanged", {})], True, id="one target"),
        pytest.param([(1, "changed", TO_LOGIN)], False, id="a page has moved"),
        pytest.param([(4, "changed", TO_LOGIN), (9, "unchanged", {})], False, id="a few merge"),
        pytest.param([(10, "changed", TO_LOGIN), (90, "unchanged", {})], True, id="ten in a row"),
        pytest.param(
            [(9, "gone", {"summary": page(failures=4)}), (1, "unchanged", {})],
            False,
            id="for the fifth time, on a site that works",
        ),
        pytest.param([(9, "gone", {"summary": page(failures=4)})], True, id="on one that does not"),
    ],
)
def test_outages(groups, is_outage):
    assert statuses(*groups) == {"unavailable" if is_outage else groups[0][1]}


def changes(trust, count, **evidence):
    for _ in range(count):
        trust.note_change(**{"hidden": False, "conditional": False, "after_304": False, **evidence})
    return trust.holds


def test_trust_is_lost_by_one_hidden_change_and_takes_longer_to_win_each_time():
    trust = Trust()
    for proofs in 20, 40:
        assert not changes(trust, 1, hidden=True)
        assert not changes(trust, proofs - 1)
        assert changes(trust, 1)


def test_changes_after_a_304_count_only_against_a_host_that_never_admits_one():
    assert changes(Trust(), 2, after_304=True)
    assert not changes(Trust(), 3, after_304=True)
    changes(honest := Trust(), 1, conditional=True)
    assert changes(honest, 30, after_304=True)


TAGGED = {"etag": b'"1"', "downloaded": NOW}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"record": Record(downloaded=NOW)}, False),
        ({"reason": FetchReason.REPLAY}, False),
        ({"reason": FetchReason.SAMPLE}, False),
        ({"reason": FetchReason.HINTED}, False),
        ({"entry": True}, False),
        ({"summary": page(failures=1)}, False),
        ({"summary": page(Flag.HAS_FOLLOW_UPS)}, False),
        ({"summary": page(obstacle=FetchReason.NOT_STORED)}, True),
        ({"summary": page(obstacle=FetchReason.NOT_STORED), "pending_status": "new"}, False),
        ({"summary": page(obstacle=FetchReason.SECRET), "reason": FetchReason.SECRET}, False),
        ({"record": Record(**TAGGED, not_modified=3)}, True),
        ({"record": Record(**TAGGED, not_modified=7)}, False),
        ({"record": Record(etag=b'"1"', not_modified=0)}, True),
        ({"record": Record(etag=b'"1"', not_modified=1)}, False),
    ],
)
def test_when_validators_are_sent(fields, expected):
    ended = visit(**{"summary": page(), "record": Record(**TAGGED), **fields})
    assert may_validate(ended, NOW, 1000) == expected


def test_a_page_keeps_nothing_of_an_earlier_request():
    forced = Link(URL, "parse", flags=Flag.START, options=Options(force=True), request=b"stored")
    summary, record = adopt(forced, page(), Record(), NOW)
    assert summary.flags == Flag.SEEN | Flag.START | Flag.FORCED | Flag.HAS_REQUEST
    summary, record = adopt(Link(URL, "other", depth=-1), summary, record, NOW + 1)
    assert (summary.flags, summary.depth, summary.attempted) == (Flag.SEEN, 0, NOW)
    assert (record.callback_name, record.request) == ("other", b"")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"link": None}, True),
        ({"demand": Demand(FetchReason.ENTRY)}, True),
        ({"link": Link(URL, "parse", parent=3, cb_data_digest=1)}, False),
        ({"link": Link(URL, "parse", parent=3, cb_data_digest=2)}, True),
        ({"link": Link(URL, "parse", parent=4, cb_data_digest=2)}, False),
    ],
    ids=["queued", "entry", "as before", "other data", "from another parent"],
)
def test_which_pages_an_open_worker_answers_again(fields, expected):
    assert is_due_again(visit(**fields), page(parent=3, cb_data_digest=1)) == expected
