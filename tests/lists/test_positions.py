"""Which requests are for pages of one list, each rule beside requests that only look so."""

import pytest
from scrapy import Request

from scrapy_freshness.crawl.places import Places
from scrapy_freshness.crawl.records import Caller
from scrapy_freshness.lists import positions
from tests.core.visits import fetch, item, visit

SITE = "https://shop.example"


def after(previous, text, **options):
    options = {"is_only": False} | options
    return positions.place_after(SITE + text, SITE + previous, None, **options)


@pytest.mark.parametrize(
    ("previous", "text", "position", "marker"),
    [
        ("/books", "/books?page=2", 2, "2"),
        ("/books?page=7&sort=new", "/books?page=3&sort=new", 3, "3"),
        ("/books?per_page=50&page=1", "/books?per_page=50&page=2", 2, "2"),
        ("/books/", "/books/page/2/", 2, "2"),
        ("/books/index.html", "/books/page-2.html", 2, "2"),
        ("/books", "/books-2", 0, "books-2"),
        ("/books", "/books?p=2", 0, "2"),
        ("/api?offset=0", "/api?offset=50", 50, "50"),
        ("/api?ordering=id", "/api?limit=20&offset=20&ordering=id", 20, "20"),
        ("/api?cursor=abc", "/api?cursor=xyz==", 0, "xyz=="),
        ("/list/3", "/list/4", 0, "4"),
        ('/gql\n{"q": "rows", "page": 1}', '/gql\n{"q": "rows", "page": 2}', 2, "2"),
        ('/gql\n{"after": null}', '/gql\n{"after": "YWJj"}', 0, "YWJj"),
        ("/find\nq=tea&page=1", "/find\nq=tea&page=2", 2, "2"),
        ("/find\nq=tea", "/find\nq=tea&start=20", 20, "20"),
    ],
)
def test_requests_that_continue_a_list(previous, text, position, marker):
    list_id = positions.own_place(SITE + previous).list_id
    place = after(previous, text)
    assert place[:2] == (list_id, position)
    assert marker in place.marker


@pytest.mark.parametrize(
    ("previous", "text"),
    [
        ("/books?page=2", "/books?page=2"),
        ("/books?page=1", "/games?page=2"),
        ("/books?page=1&sort=new", "/books?page=2&sort=old"),
        ("/books", "/books?colour=red&page=2"),
        ("/books", "/books?shelf=5&page=1"),
        ("/?page_id=7", "/?page_id=14"),
        ("/books?per_page=20", "/books?per_page=50"),
        ("/p/3", "/p/5"),
        ("/p/4", "/p/3"),
        ("/2030/1", "/2031/2"),
        ("/books", "/books/3"),
        ("/find\nq=tea&page=1", "/find\nq=coffee&page=2"),
    ],
)
def test_requests_that_only_look_so(previous, text):
    assert not after(previous, text)


def test_a_marker_is_tried_wherever_it_stands_alone():
    texts = positions.with_marker("/v2/rows?size=20&page=2", "2", "7")
    assert list(texts) == ["/v7/rows?size=20&page=2", "/v2/rows?size=20&page=7"]


@pytest.mark.parametrize(
    "paths",
    [
        ["/2029/12", "/2030/2", "/2030/11"],
        ["/on/31-12-2029", "/on/01-02-2030", "/on/15-02-2030"],
        ["/part-9.json", "/part-10.json"],
    ],
)
def test_a_series_is_ordered_by_its_numbers(paths):
    names, orders = zip(*(positions.in_series("parse", SITE + path) for path in paths), strict=True)
    assert len(set(names)) == 1
    assert list(orders) == sorted(set(orders))
    assert positions.in_series("other", SITE + paths[0])[0] != names[0]


def test_a_url_without_numbers_is_in_no_series():
    assert positions.in_series("parse", "http://127.0.0.1:80/about") == (0, 0)


class Texts:
    def text(self, request):
        return request.url


def ended(url, items=0, links=0, **fields):
    rows = [item(n=n) for n in range(items)]
    return visit(url=SITE + url, items=rows, links=set(range(links)), **fields)


@pytest.mark.parametrize(
    ("url", "items", "links", "next_page", "is_index", "is_paginated"),
    [
        pytest.param("/list/1", 0, 21, "/list/2", True, True, id="links and a next page"),
        pytest.param("/p/1", 1, 5, "/p/2", True, False, id="a product that links to the next"),
        pytest.param("/guide/1", 0, 3, "/guide/2", False, False, id="an article that does"),
        pytest.param("/blog", 1, 5, "/blog?page=2", True, True, id="a list with its own item"),
        pytest.param("/api", 1, 1, "/api?cursor=x", False, True, id="a page that is one item"),
        pytest.param("/step/1", 0, 1, "/step/2", False, False, id="a chain of single links"),
        pytest.param("/in", 0, 1, "/in?token=x", False, False, id="a step of a login"),
        pytest.param("/api", 20, 0, "", False, False, id="rows on a page of their own"),
    ],
)
def test_which_pages_begin_a_list(url, items, links, next_page, is_index, is_paginated):
    page = ended(url, items, links, next_page=next_page, is_index=is_index)
    assert bool(Places(Texts()).final(page)) == is_paginated


@pytest.mark.parametrize(
    ("name", "numbers", "items", "is_paginated"),
    [
        ("page", [1, 2, 3, 4], 20, True),
        ("page", [4, 3, 2, 1], 20, True),
        ("offset", [0, 20, 40], 20, True),
        ("page", [1, 2, 3, 4], 1, False),
        ("page", [7, 14, 15, 28, 35], 2, False),
        ("page_id", [1, 2, 3, 4], 2, False),
        ("cell", [1, 2, 3, 4], 20, False),
    ],
)
def test_requests_that_the_spider_numbers_itself(name, numbers, items, is_paginated):
    places, pages = Places(Texts()), [ended(f"/?{name}={number}", items) for number in numbers]
    for page in pages:
        places.mark(page, None)
    assert {bool(places.final(page)) for page in pages} == {is_paginated}


@pytest.mark.parametrize(
    ("items", "requests", "callback", "is_next"),
    [(3, 1, "parse", True), (2, 1, "parse", False), (3, 2, "parse", False), (3, 1, "other", False)],
)
def test_the_only_request_of_a_page_of_rows_is_its_next_page(items, requests, callback, is_next):
    parent, places = fetch(f"{SITE}/feed", items=items, requests=requests), Places(Texts())
    child = visit(caller=Caller(items=items, requests=requests), callback_name=callback)
    child.request = Request(f"{SITE}/more/x8Zq")
    places.mark(child, parent)
    assert bool(places.final(child)) == is_next
