"""What a page is taken for: a list, an article, or a step of a login."""

import pytest

from scrapy_freshness.crawl.entry import is_login_step
from scrapy_freshness.crawl.records import Caller
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role, role_of
from tests.core.visits import item, page, visit


@pytest.mark.parametrize(
    ("before", "items", "links", "listed", "expected"),
    [
        pytest.param(Role.LEAF, 1, 0, 0, Role.LEAF, id="a product"),
        pytest.param(Role.LEAF, 1, 30, 3, Role.LEAF, id="a product with related ones"),
        pytest.param(Role.LEAF, 0, 0, 0, Role.LEAF, id="a page that gives nothing"),
        pytest.param(Role.LEAF, 0, 1, 0, Role.LIST, id="only links"),
        pytest.param(Role.LEAF, 1, 4, 4, Role.LIST, id="a category with an item of its own"),
        pytest.param(Role.LEAF, 20, 1, 0, Role.ROWS, id="rows and a next link"),
        pytest.param(Role.LIST, 0, 0, 0, Role.LIST, id="a list that comes empty"),
        pytest.param(Role.LIST, 1, 3, 0, Role.LEAF, id="a product that has its item back"),
        pytest.param(Role.ROWS, 1, 0, 0, Role.ROWS, id="the last row"),
        pytest.param(Role.LOGIN, 0, 0, 0, Role.LIST, id="no longer a login"),
    ],
)
def test_role(before, items, links, listed, expected):
    assert role_of(before, items, links, listed) is expected
    assert role_of(before, items, links, listed, login=True) is Role.LOGIN


@pytest.mark.parametrize(("before", "expected"), [(Role.LEAF, Role.LEAF), (Role.LIST, Role.LIST)])
def test_an_article_is_no_list_for_its_links_unless_it_was_one(before, expected):
    assert role_of(before, 0, 3, article=True) is expected


ONLY = Caller(entry=True, requests=1)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"posts": 1}, True, id="it sends a form"),
        pytest.param({"cookie_rank": 1}, True, id="it sets a cookie"),
        pytest.param({"links": {2}}, True, id="it leads to one page"),
        pytest.param({"links": {2, 3}}, False, id="it leads to several"),
        pytest.param({"posts": 1, "items": [item(a=1)]}, False, id="it has an item"),
        pytest.param({"posts": 1, "summary": page(Flag.EVER_ITEMS)}, False, id="it once had"),
        pytest.param({"posts": 1, "caller": Caller(entry=True, requests=2)}, False, id="sibling"),
        pytest.param({"posts": 1, "caller": Caller(requests=1)}, False, id="deep in the site"),
        pytest.param(
            {"summary": page(role=Role.LOGIN), "reason": FetchReason.REPLAY}, True, id="replay"
        ),
    ],
)
def test_steps_of_a_login(fields, expected):
    assert is_login_step(visit(**{"caller": ONLY, "status": "new", **fields})) == expected
