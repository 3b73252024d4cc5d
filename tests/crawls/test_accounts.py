"""A stored response is replayed only for the same account, headers, cookies and proxy."""

import json
import uuid

import pytest
from scrapy import FormRequest, Request
from scrapy.http import JsonRequest

from tests.crawling import ShopSpider
from tests.website import Shop, html, redirect

BUDGET = {"FRESHNESS_BUDGET": "3/run"}


@pytest.fixture
def shop(site):
    return Shop(site, products=40)


def discount_for(shop, is_favoured):
    """One product is cheaper for some, which no sample is likely to find."""

    def answer(hit):
        return (
            hit.path == "/p/7" and is_favoured(hit) and html('<b class="price">1</b>', "Product 7")
        )

    shop.site.guard = answer


def prices(run):
    return {item["name"]: item["price"] for item in run.items}


class SignsIn(ShopSpider):
    async def start(self):
        fields = {
            "email": self.settings["TEST_USER"],
            "password": "Made-up-Pass-2",
            "nonce": uuid.uuid4().hex,
        }
        if self.settings.getbool("TEST_JSON"):
            yield JsonRequest(f"{self.base}/login", data={"account": fields})
        else:
            yield FormRequest(f"{self.base}/login", formdata=fields)


@pytest.mark.parametrize("as_json", [False, True])
def test_another_account_gets_its_own_pages(site, shop, crawls, as_json):
    def login(hit):
        return redirect("/", **{"Set-Cookie": f"sid={b'bea' in hit.body:d}{uuid.uuid4().hex}"})

    site.pages["/login"] = login
    discount_for(shop, lambda hit: "sid=1" in hit.headers["cookie"])
    users = ["ann", "ann", "cay", "dot", "bea", "bea"]
    runs = [crawls.run(SignsIn, TEST_USER=user, TEST_JSON=as_json, **BUDGET) for user in users]
    assert [prices(run)["Product 7"] for run in runs] == ["107"] * 4 + ["1"] * 2
    assert [len(run.fetched("/p/")) > 3 for run in runs] == [True, False, True, True, True, False]
    assert "stored for: the account." in runs[2].log


class SetsACookie(ShopSpider):
    async def start(self):
        yield Request(f"{self.base}/", cookies={"region": self.settings["TEST_REGION"]})


@pytest.mark.parametrize(
    ("spider", "settings"),
    [
        (ShopSpider, lambda value: {"DEFAULT_REQUEST_HEADERS": {"X-Region": value}}),
        (
            ShopSpider,
            lambda value: {"DEFAULT_REQUEST_HEADERS": {"X-Api-Key": f"{value}-0123456789"}},
        ),
        (ShopSpider, lambda value: {"USER_AGENT": value}),
        (SetsACookie, lambda value: {"TEST_REGION": value}),
    ],
    ids=["header", "key", "agent", "cookie"],
)
def test_another_value_is_downloaded_on_top_of_the_budget(shop, crawls, spider, settings):
    discount_for(shop, lambda hit: "north" in json.dumps(hit.headers))
    values = ["south", "south", "north", "north", "south"]
    runs = [crawls.run(spider, **settings(value), **BUDGET) for value in values]
    assert [prices(run)["Product 7"] for run in runs] == ["107", "107", "1", "1", "107"]
    assert len(runs[3].fetched("/p/")) <= 3


def test_another_proxy_is_another_asker(site, shop, crawls):
    class Proxied(ShopSpider):
        def parse_list(self, response):
            for request in super().parse_list(response):
                request.meta["proxy"] = self.base.replace("//", f"//{self.settings['TEST_USER']}@")
                yield request

    users = ["spain:one-Pass-1", "spain:two-Pass-2", "italy:two-Pass-2"]
    runs = [crawls.run(Proxied, TEST_USER=user, HTTPPROXY_ENABLED=True, **BUDGET) for user in users]
    assert [len(run.paths) > len(shop.prices) for run in runs] == [True, False, True]
    assert len(runs[2].items) == len(shop.prices)


class SendsTheDay(ShopSpider):
    def parse_list(self, response):
        for request in super().parse_list(response):
            request.headers["X-Day"] = str(self.settings["FRESHNESS_CLOCK"]())
            yield request


@pytest.mark.parametrize(("edits", "whole_runs"), [(0, 2), (2, 3)])
@pytest.mark.parametrize("spider", [ShopSpider, SendsTheDay])
def test_a_value_that_makes_no_difference_rotates(shop, crawls, spider, edits, whole_runs):
    downloads = []
    for day in range(5):
        shop.reprice(*range(day, day + edits))
        headers = {"Authorization": f"Bearer {uuid.uuid4().hex}"}
        downloads.append(
            len(crawls.run(spider, DEFAULT_REQUEST_HEADERS=headers, **BUDGET).fetched("/p/"))
        )
    assert downloads[:2] == [len(shop.prices)] * 2
    assert max(downloads[whole_runs:]) <= 3


def test_a_pool_of_agents_costs_nothing(shop, crawls):
    class RandomAgent:
        def process_request(self, request):
            request.headers["User-Agent"] = uuid.uuid4().hex[:8]

    crawls.settings |= {"DOWNLOADER_MIDDLEWARES": {RandomAgent: 600}, **BUDGET}
    crawls.run(ShopSpider)
    assert len(crawls.run(ShopSpider).paths) == 4
