"""Which POST requests show that they only ask."""

import pytest
from scrapy import FormRequest, Request
from scrapy.http import JsonRequest, Response

from scrapy_freshness.crawl.queries import PostQueries

URL = "http://shop.test/search/1"


def search(number=0, url=URL, **fields):
    return FormRequest(url, formdata={"shelf": str(number), **fields})


def after(store, runs=2, siblings=3, request=search, response=None, outputs=None):
    """The queries after so many runs. `response` and `outputs` take a run and a sibling."""
    queries = PostQueries(store)
    for run in range(runs):
        for number in range(siblings):
            answer = {"body": b"%d" % number} | (response(run, number) if response else {})
            found = outputs(run, number) if outputs else [number, 1000 + run]
            queries.note(request(number), "parse", number, Response(URL, **answer), found)
        assert run > 1 or not queries.is_query(request(0), "parse")
        queries.load()
    return queries


@pytest.mark.parametrize("siblings", [3, 100])
def test_two_runs_prove_a_path_and_callback(store, siblings):
    after(store, siblings=siblings)
    queries = PostQueries(store)
    queries.load()
    assert queries.is_query(search(500, "http://shop.test/search/2"), "parse")
    assert not queries.is_query(search(), "parse_other")
    assert not queries.is_query(search(url="http://shop.test/order"), "parse")
    assert not queries.is_query(search(url="http://other.test/search/1"), "parse")


@pytest.mark.parametrize(
    "evidence",
    [
        {"runs": 1},
        {"siblings": 2},
        {"response": lambda run, number: {"body": b"Thank you"}},
        {"response": lambda run, number: {"status": 201}},
        {"response": lambda run, number: {"headers": {"Set-Cookie": f"basket={number}"}}},
        {"outputs": lambda run, number: []},
        {"outputs": lambda run, number: [10 * run + number]},
    ],
)
def test_what_proves_nothing(store, evidence):
    assert not after(store, **evidence).is_query(search(), "parse")


def test_a_cookie_that_is_set_again_does_not_count(store):
    queries = after(
        store,
        request=lambda number: search(number).replace(headers={"Cookie": "a=1; sid=2"}),
        response=lambda run, number: {"headers": {"Set-Cookie": "sid=2; Path=/"}},
    )
    assert queries.is_query(search(), "parse")


@pytest.mark.parametrize(
    ("request_", "is_query"),
    [
        (JsonRequest(URL, data={"query": "query { permutation mutations }"}), True),
        (JsonRequest(URL, data={"query": "mutation { buy }"}), False),
        (JsonRequest(URL, data={"query": "\nmutation Buy { buy }"}), False),
        (search(query="\nmutation { buy }"), False),
        (search(password="Made-up-Pass-2"), False),
        (Request(URL, method="PUT", body="shelf=1"), False),
    ],
)
def test_a_proven_path_has_its_exceptions(store, request_, is_query):
    assert after(store).is_query(request_, "parse") == is_query
