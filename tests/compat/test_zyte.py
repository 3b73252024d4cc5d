"""With the real scrapy-zyte-api and its scrapy-poet provider, against a stand-in for the API."""

import random
import time
from base64 import b64encode
from contextlib import closing
from itertools import pairwise

import msgspec
import pytest
import scrapy_poet
from scrapy import Request
from scrapy_poet import DummyResponse

from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores import namespaces, open_store
from tests.compat.plugins import plugin
from tests.compat.zyte import ZyteApi
from tests.crawling import DAY, ShopSpider
from tests.hints.sites import DatedShop, changed_products, products, urlset
from tests.website import Answer

ZYTE = {plugin("scrapy_zyte_api").Addon: 400}
Product = plugin("zyte_common_items").Product
TOKEN = "Bearer 7c1e52a09b4d8f36e0a1"


@pytest.fixture
def shop(site, crawls):
    return DatedShop(site, crawls, 40)


@pytest.fixture(autouse=True)
def api(site, crawls):
    with closing(ZyteApi(site)) as api:
        crawls.settings |= api.settings
        install(crawls, ZYTE)
        yield api


def install(crawls, addons):
    crawls.settings["ADDONS"] = {"scrapy_freshness.Addon": 500, **addons}
    crawls.plain = lambda spider, **settings: crawls.run(spider, days=0, ADDONS=addons, **settings)


def stored_responses(crawls):
    """Each page's, as the bytes that the store has compressed."""
    (namespace,) = namespaces(location := crawls.settings["FRESHNESS_STORE"])
    with closing(open_store(location, namespace)) as store:
        unpack = ResponseArchive(store).unpack
        rows = [data for batch in store.scan("response") for _, data in batch if data]
        return [msgspec.msgpack.encode(unpack(data)) for data in rows]


class Provided(ShopSpider):
    def parse_product(self, response: DummyResponse, product: Product):
        yield {"name": product.name, "price": product.price}


class Extracting(ShopSpider):
    """Its products' responses have no body."""

    def parse_list(self, response):
        meta = {"zyte_api": {"product": True}}
        yield from response.follow_all(css="a.p", callback=self.parse_product, meta=meta)

    def parse_product(self, response):
        product = response.raw_api_response["product"]
        yield {"name": product["name"], "price": product["price"]}


@pytest.mark.parametrize("spider", [Provided, Extracting])
def test_data_outside_the_body_is_replayed(shop, crawls, spider):
    install(crawls, ZYTE | {scrapy_poet.Addon: 300})
    plain, first, run = crawls.plain(spider), crawls.run(spider), crawls.run(spider)
    assert len(plain.items) == 40
    assert first.data == run.data == plain.data
    assert (set(first.statuses.values()), set(run.statuses.values())) == ({"new"}, {"unchanged"})
    assert len(run.paths) < len(plain.paths) / 2


@pytest.mark.parametrize("spider", [Provided, Extracting])
def test_the_sample_finds_a_change_outside_the_body(shop, crawls, spider):
    install(crawls, ZYTE | {scrapy_poet.Addon: 300})
    crawls.settings["FRESHNESS_FIND_HINTS"] = False
    for _ in range(3):
        run = crawls.run(spider)
    assert len(run.fetched("/p/")) < 20
    shop.reprice(*shop.prices)
    run = crawls.run(spider)
    assert run.data == crawls.plain(spider).data
    assert changed_products(run) == products(*shop.prices)


class Raw(ShopSpider):
    """Reads the API's own copy of the body too."""

    def parse_product(self, response):
        raw = response.raw_api_response
        copy = raw.get("browserHtml") or raw["httpResponseBody"]
        yield {"price": response.css(".price::text").get(), "size": len(copy)}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ZYTE_API_EXPERIMENTAL_COOKIES_ENABLED": True},
        {"ZYTE_API_AUTOMAP_PARAMS": {"browserHtml": True, "responseCookies": True}},
    ],
    ids=["headers", "cookies", "browser"],
)
def test_the_raw_response_is_stored_without_its_cookie_or_a_second_body(
    site, shop, api, crawls, settings
):
    crawls.settings |= settings
    rng, values = random.Random(0), []
    api.cookie = lambda: values.append(rng.randbytes(20).hex()) or ("__cf_bm", values[-1])
    plain, first, run = crawls.plain(Raw), crawls.run(Raw), crawls.run(Raw)
    assert first.data == run.data == plain.data
    assert len(run.paths) < len(plain.paths) / 2
    stored, body = b"".join(stored_responses(crawls)), site.pages["/p/7"].encode()
    assert [value for value in values if value.encode() in stored] == []
    assert stored.count(body) + stored.count(b64encode(body)) == 1


@pytest.mark.parametrize("spider", [ShopSpider, Provided])
def test_only_calls_count_towards_the_most_requests(shop, api, crawls, spider):
    install(crawls, ZYTE | {scrapy_poet.Addon: 300})
    crawls.settings |= {"ROBOTSTXT_OBEY": True, "FRESHNESS_FIND_HINTS": False}
    plain = crawls.plain(spider)
    crawls.run(spider)
    api.calls.clear()
    # robots.txt, the front page and the budget leave no call over.
    run = crawls.run(spider, ZYTE_API_MAX_REQUESTS=12, FRESHNESS_BUDGET="10/run")
    assert (run.data, run.stats["finish_reason"], len(api.calls)) == (plain.data, "finished", 12)
    api.calls.clear()
    run = crawls.run(spider, ZYTE_API_MAX_REQUESTS=12, FRESHNESS_BUDGET="30/run")
    assert (run.stats["finish_reason"], len(api.calls)) == ("closespider_max_zapi_requests", 12)


class ByMeta(ShopSpider):
    """Chooses the API, a token and a slot for each request."""

    custom_settings = {"ZYTE_API_TRANSPARENT_MODE": False}

    def ask(self, path, callback):
        meta = {"zyte_api_automap": True, "download_slot": "shop"}
        return Request(self.base + path, callback, headers={"Authorization": TOKEN}, meta=meta)

    async def start(self):
        yield self.ask("/", self.parse)

    def parse(self, response):
        for path in response.css("a.list::attr(href)").getall():
            yield self.ask(path, self.parse_list)

    def parse_list(self, response):
        for path in response.css("a.p::attr(href)").getall():
            yield self.ask(path, self.parse_product)


@pytest.fixture
def private_shop(site, crawls):
    """It has a sitemap, and hides its products from strangers. After a run, one loses its link."""

    def guard(hit):
        shop.times.append(time.monotonic())
        refusal = Answer("Sign in", 404 if hit.path.startswith("/p/") else 401)
        return None if hit.headers.get("authorization") == TOKEN else refusal

    shop = DatedShop(site, crawls, 60)
    shop.times, site.guard = [], guard
    site.pages["/robots.txt"] = f"Sitemap: {shop.serve('/map.xml', urlset)}"
    crawls.run(ByMeta)
    shop.lists[0].remove(4)
    shop.publish()
    shop.times.clear()
    return shop


def test_the_add_ons_own_requests_travel_as_the_spiders_do(private_shop, crawls):
    slots = {"zyte-api@shop": {"delay": 0.1, "concurrency": 1, "randomize_delay": False}}
    run = crawls.run(ByMeta, DOWNLOAD_SLOTS=slots)
    gaps = [later - earlier for earlier, later in pairwise(private_shop.times)]
    plain = crawls.plain(ByMeta)

    def ways(hits):
        return {tuple(map(h.headers.get, ("via", "authorization", "user-agent"))) for h in hits}

    assert run.data == plain.data
    assert ("gone", "/p/4") not in run.signals
    assert {"/robots.txt", "/map.xml", "/p/4"} <= set(run.paths)
    assert ways(run.hits) == ways(plain.hits) == {("zyte", TOKEN, None)}
    assert sum(gaps) > 0.09 * len(gaps)


def test_a_lost_page_that_is_refused_is_not_gone(site, private_shop, crawls):
    site.pages["/p/4"] = Answer("Sign in", 401)
    run = crawls.run(ByMeta)
    assert run.data == crawls.plain(ByMeta).data
    assert "/p/4" in run.paths
    assert ("gone", "/p/4") not in run.signals


def test_the_add_ons_own_requests_wait_out_a_pause(site, private_shop, crawls):
    site.pages["/list/1"] = Answer("Slow down", 429, {"Retry-After": str(3 * DAY)})
    assert "/p/4" not in crawls.run(ByMeta, RETRY_ENABLED=False).paths
    assert crawls.run(ByMeta, RETRY_ENABLED=False).paths == ["/"]
