"""What the add-on's own requests take from the spider's, and what they leave."""

import pytest
from scrapy import FormRequest, Request
from scrapy.http import Response
from scrapy.settings import Settings

from scrapy_freshness.crawl.routes import Routes, route_of

PAGE, FILE = "https://shop.test/p/1", "https://shop.test/sitemap.xml"
PLAIN = {"httpResponseBody": True, "httpResponseHeaders": True, "followRedirect": False}


def routes_after(*requests):
    """The routes that these requests show. A request's first flag names its callback."""
    routes = Routes(lambda request: "".join(request.flags))
    for request in requests:
        routes.note(request)
    return routes


def meta_of(meta, **settings):
    return route_of(Request(PAGE, meta=meta)).request(FILE, Settings(settings), {}).meta


def test_what_concerns_one_page_is_left():
    way = {"impersonate": "chrome", "cookiejar": 2, "gateway": {"country": "de"}}
    page = {"source": PAGE, "response": Response(PAGE), "freshness_key": 1, "retry_times": 2}
    assert meta_of(way | page) == way
    headers = {"X-Key": "k", "Referer": PAGE, "If-None-Match": "1", "Content-Type": "a/b"}
    assert route_of(Request(PAGE, headers=headers)).headers == {b"X-Key": [b"k"]}


def test_a_browser_keeps_its_context_but_not_the_pages_script():
    meta = {"playwright": True, "playwright_context": "eu", "playwright_page_init_callback": print}
    assert meta_of(meta | {"playwright_include_page": True, "playwright_page_methods": [1]}) == meta
    assert meta_of({"splash": {"args": {"url": PAGE, "wait": 1}}}) == {
        "splash": {"args": {"wait": 1}}
    }


@pytest.mark.parametrize("key", ["zyte_api", "zyte_api_automap"])
def test_zyte_api_is_asked_for_the_plain_response(key):
    params = {"browserHtml": True, "product": True, "geolocation": "IE"}
    assert meta_of({key: params}) == {key: {"geolocation": "IE", **PLAIN}}


def test_zyte_apis_defaults_are_taken_away():
    settings = {"ZYTE_API_TRANSPARENT_MODE": True, "ZYTE_API_AUTOMAP_PARAMS": {"browserHtml": True}}
    assert meta_of({}, **settings) == {"zyte_api_automap": {"browserHtml": None, **PLAIN}}
    assert meta_of({"zyte_api_automap": False}, **settings) == {"zyte_api_automap": False}


def test_another_origin_of_the_site_gets_the_way_without_the_credentials():
    meta = {"proxy": "http://proxy.test", "http_user": "key", "api_token": "t"}
    headers = {"User-Agent": "shopper", "X-Shop": "k7"}
    routes = routes_after(Request(PAGE, headers=headers, cookies={"a": "1"}, meta=meta))
    for url in "http://shop.test/map.xml", "https://www.shop.test/map.xml":
        route = routes.find(url)
        assert (route.meta, route.cookies) == ({"proxy": "http://proxy.test"}, ())
        assert list(route.headers) == [b"User-Agent"]
    assert routes.find(FILE).meta == meta
    assert (
        routes.find("https://cdn.shop.test/map.xml") is routes.find("https://shop.test:8/") is None
    )


def test_a_page_takes_its_callbacks_route_and_a_file_the_latest_token():
    routes = routes_after(
        Request(PAGE, headers={"Authorization": "old"}, flags=["list"]),
        Request(PAGE, headers={"Authorization": "new"}, flags=["list"]),
        Request(PAGE, meta={"playwright": True}, flags=["product"]),
        FormRequest(PAGE, flags=["ping"]),
    )
    assert routes.find(PAGE, "product").meta == {"playwright": True}
    assert routes.find(FILE).headers == {b"Authorization": [b"new"]}


def test_there_is_no_route_where_the_add_on_cannot_do_as_the_spider_does():
    class BrowserRequest(Request):
        """A plugin knows it by its class."""

    assert routes_after(BrowserRequest(PAGE)).find(FILE) is None
    signed_in = Request(PAGE, headers={"Authorization": "t"}, meta={"playwright": True})
    assert routes_after(signed_in).find(PAGE, "") is None
