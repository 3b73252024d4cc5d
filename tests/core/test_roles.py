"""What a page is taken for: a list, a page of a paginated one, or a step of a login."""

import pytest

from scrapy_freshness.crawl import pagination
from scrapy_freshness.crawl.entry import is_login_step
from scrapy_freshness.crawl.records import Caller
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role, role_of
from tests.core.visits import fetch, item, page, visit

SITE = "https://shop.example"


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


@pytest.mark.parametrize(
    ("previous", "url"),
    [
        ("/books", "/books?page=2"),
        ("/books?page=7&sort=new", "/books?page=3&sort=new"),
        ("/books/", "/books/page/2/"),
        ("/books/index.html", "/books/page-2.html"),
        ("/books", "/books-2"),
        ("/api?offset=0", "/api?offset=50"),
        ("/api?cursor=abc", "/api?cursor=xyz"),
        ("/list/3", "/list/4"),
    ],
)
def test_urls_that_continue_a_list(previous, url):
    assert pagination.continues(SITE + url, SITE + previous)


@pytest.mark.parametrize(
    ("previous", "url"),
    [
        ("/books?page=2", "/books?page=2"),
        ("/books?page=1", "/games?page=2"),
        ("/books?page=1&sort=new", "/books?page=2&sort=old"),
        ("/p/3", "/p/5"),
        ("/p/4", "/p/3"),
        ("/2030/1", "/2031/2"),
        ("/books", "/books/3"),
    ],
)
def test_urls_that_only_look_so(previous, url):
    assert not pagination.continues(SITE + url, SITE + previous)


@pytest.mark.parametrize(
    ("url", "items", "links", "next_page", "is_paginated"),
    [
        pytest.param("/list/1", 0, 21, "/list/2", True, id="links and a next page"),
        pytest.param("/p/1", 1, 5, "/p/2", False, id="a product that links to the next"),
        pytest.param("/blog", 1, 5, "/blog?page=2", True, id="a list with an item of its own"),
        pytest.param("/step/1", 0, 1, "/step/2", False, id="a chain of single links"),
        pytest.param("/api?page=4", 20, 0, "", True, id="a numbered start request"),
        pytest.param("/?page_id=4", 1, 0, "", False, id="one item with such a number"),
        pytest.param("/api", 20, 0, "", False, id="rows on a page of their own"),
    ],
)
def test_which_pages_are_in_a_paginated_list(url, items, links, next_page, is_paginated):
    assert bool(pagination.own_id(SITE + url, items, links, next_page)) == is_paginated


@pytest.mark.parametrize(
    ("items", "requests", "callback", "is_next"),
    [(3, 1, "parse", True), (2, 1, "parse", False), (3, 2, "parse", False), (3, 1, "other", False)],
)
def test_the_only_request_of_a_page_of_rows_is_its_next_page(items, requests, callback, is_next):
    parent = fetch(f"{SITE}/feed", items=items, requests=requests)
    child = visit(url=f"{SITE}/more/x8Zq", callback_name=callback)
    pagination.mark(child, parent)
    assert child.continues == (pagination.id_of(f"{SITE}/feed") if is_next else 0)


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
