"""No credential reaches the store, or the add-on's logs and stats."""

from contextlib import closing
from typing import get_args

import pytest
from scrapy import Request

from scrapy_freshness.stores import namespaces, open_store
from scrapy_freshness.stores.protocol import Part
from tests.crawling import ShopSpider
from tests.website import Answer

SECRET = "zq8Xw3Lm9Vb2Nc7Rt5Ky"


def with_password(url):
    return url.replace("//", f"//ann:{SECRET}@")


WAYS = {
    "cookie": lambda url: {"url": url, "cookies": {"session": SECRET}},
    "authorization": lambda url: {"url": url, "headers": {"Authorization": f"Bearer {SECRET}"}},
    "api key": lambda url: {"url": url, "headers": {"X-Api-Key": SECRET}},
    "url password": lambda url: {"url": with_password(url)},
    "url key": lambda url: {"url": f"{url}?api_key={SECRET}"},
    "signature": lambda url: {"url": f"{url}?X-Amz-Signature={SECRET}"},
    "proxy": lambda url: {"url": url, "meta": {"proxy": with_password(url)}},
    "meta": lambda url: {"url": url, "meta": {"auth": {"token": SECRET}}},
    "cb_kwargs": lambda url: {"url": url, "cb_kwargs": {"access_token": SECRET}},
    "body": lambda url: {
        "url": url,
        "method": "POST",
        "body": f"password={SECRET}",
        "meta": {"freshness_track": True},
    },
}


def everything_stored(location):
    (namespace,) = namespaces(location)
    with closing(open_store(location, namespace)) as store:
        parts = [data for part in get_args(Part) for batch in store.scan(part) for _, data in batch]
        tables = [f"{n}".encode() + data for t in store.tables() for n, data in store.entries(t)]
    return b"".join([namespace.encode(), *parts, *tables])


def assert_no_leak(crawls, runs):
    assert SECRET.encode() not in everything_stored(crawls.settings["FRESHNESS_STORE"])
    for run in runs:
        ours = [line for line in run.log.splitlines() if "[scrapy_freshness" in line]
        assert ours
        assert SECRET not in "".join(ours) + repr(run.stats)


def test_credentials_in_requests(site, shop, crawls):
    class Leaky(ShopSpider):
        def parse(self, response):
            for number, way in enumerate(WAYS.values()):
                yield Request(**way(f"{self.base}/p/{number}"), callback=self.parse_product)

        def parse_product(self, response, **kwargs):
            yield {"url": response.url}
            yield response.follow(self.base + "/p/19", self.parse_last)

        def parse_last(self, response):
            yield {"name": response.css("h1::text").get()}

    crawls.settings |= {"LOG_LEVEL": "DEBUG", "RETRY_ENABLED": False, "HTTPPROXY_ENABLED": True}
    runs = [crawls.run(Leaky, errors=True, FRESHNESS_BUDGET="100%/run")]
    site.guard = lambda hit: Answer("Oops", 500) if "/p/" in hit.path else None
    runs += [crawls.run(Leaky, errors=True, FRESHNESS_BUDGET="100%/run") for _ in range(3)]
    assert "times in a row" in runs[-1].log
    assert_no_leak(crawls, runs)


@pytest.mark.parametrize("source", ["argument", "cookie jar"])
def test_a_credential_under_an_innocent_name(site, shop, crawls, source):
    class Echoing(ShopSpider):
        def parse_list(self, response):
            for path in response.css("a.p::attr(href)").getall():
                yield response.follow(f"{path}?s={SECRET}", self.parse_product)

        def parse_product(self, response):
            yield {"url": response.url}

    arguments = {"api_key": SECRET} if source == "argument" else {}
    if source == "cookie jar":
        site.pages["/"] = Answer(site.pages["/"], headers={"Set-Cookie": f"sid={SECRET}"})
    runs = [crawls.run(Echoing, arguments=arguments) for _ in range(2)]
    assert runs[1].data == runs[0].data
    assert_no_leak(crawls, runs)
