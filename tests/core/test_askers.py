"""Which differences between two requests make them another asker's."""

import base64

import pytest

from scrapy_freshness.crawl.askers import ACCOUNT, Askers
from scrapy_freshness.serialization import Secrets
from tests.core.visits import fetch, visit

TOKEN = "9f8e7d6c5b4a39281706f5e4d3c2b1a"


@pytest.fixture
def differing(store):
    """The parts in which a page's request differs between two runs."""

    def describe(logins=(), handed=False, **options):
        askers = Askers(store, secrets := Secrets({}), lambda token: handed, has_jar=True)
        for body in logins:
            askers.describe(fetch(method="POST", body=body))
        secrets.learn_from_transport((page := fetch(**options)).request)
        return askers, askers.describe(page)

    def compare(first, second):
        (_, old), (askers, new), later = describe(**first), describe(**second), visit()
        assert askers.is_other(later, old, new) == bool(later.other_parts)
        return later.other_parts

    return compare


def basic(credentials):
    return {"headers": {"Authorization": b"Basic " + base64.b64encode(credentials)}}


def bearer(number, **more):
    return {"headers": {"Authorization": f"Bearer {TOKEN}{number}"}, **more}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["user=ann&password=a"], ["user=bea&password=a"], {ACCOUNT}),
        (
            ["user=ann&password=a&login_challenge=1&client_time=1"],
            ["user=ann&password=b&login_challenge=2&client_time=2"],
            set(),
        ),
        (["session[email]=ann", "password=a"], ["session[email]=bea", "password=a"], {ACCOUNT}),
        (['{"a": {"login": "ann", "pwd": "a"}}'], ['{"a": {"login": "b", "pwd": "a"}}'], {ACCOUNT}),
        ([f"user=a&user_token={TOKEN}1&pass=a"], [f"user=a&user_token={TOKEN}2&pass=a"], set()),
        (["user=ann"], ["user=bea"], set()),  # a search, since no password follows
        (["name=ann&q=secret"], ["name=bea&q=secret"], set()),
        ([], ["user=ann&password=a"], {ACCOUNT}),
    ],
)
def test_the_account(differing, first, second, expected):
    assert differing({"logins": first}, {"logins": second}) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"headers": {"X-Region": "a"}}, {}, {"X-Region"}),
        ({"headers": {"Referer": "/a"}}, {"headers": {"Referer": "/b"}}, set()),
        ({"headers": {"x-region": "a", "cookie": "a=1"}}, {"headers": {"X-Region": "a"}}, set()),
        (basic(b"ann:one"), basic(b"bea:one"), {"Authorization"}),
        (basic(b"ann:one"), basic(b"ann:two"), set()),
        ({"headers": {"X-Password": "one"}}, {"headers": {"X-Password": "two"}}, set()),
        (bearer(1), bearer(2), {"Authorization"}),
        (bearer(1, handed=True), bearer(2, handed=True), set()),
        (bearer(1, logins=["user=a&pass=b"]), bearer(2, logins=["user=a&pass=b"]), set()),
        ({"headers": {"Cookie": "site=1"}}, {"headers": {"Cookie": "site=2"}}, set()),
        (
            {"headers": {"Cookie": "own=1"}, "cookies": {"own": "1"}},
            {"headers": {"Cookie": "own=2"}, "cookies": {"own": "2"}},
            {"the cookie own"},
        ),
        ({"meta": {"proxy": "http://a:1"}}, {"meta": {"proxy": "http://b:1"}}, {"the proxy"}),
    ],
)
def test_headers_cookies_and_proxies(differing, first, second, expected):
    assert differing(first, second) == expected


def test_a_response_of_an_earlier_release_is_anybodys(store):
    askers = Askers(store, Secrets({}), bool, has_jar=True)
    assert not askers.is_other(visit(), None, {ACCOUNT: 1})
