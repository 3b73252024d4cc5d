"""Offline mode gives the stored output, sends nothing and writes nothing."""

import json
from contextlib import closing

import pytest
from scrapy import Request

from scrapy_freshness.stores import namespaces, open_store
from scrapy_freshness.stores.protocol import PARTS
from tests.crawling import ShopSpider
from tests.crawls.test_logins import Member, Members
from tests.website import Answer, redirect

OFFLINE = {"FRESHNESS_MODE": "offline"}


def contents(crawls):
    location = crawls.settings["FRESHNESS_STORE"]
    with closing(open_store(location, *namespaces(location), create=False)) as store:
        pages = [sorted(pair for batch in store.scan(part) for pair in batch) for part in PARTS]
        return pages, {table: dict(store.entries(table)) for table in store.tables()}


def test_new_code_runs_on_the_stored_pages(site, shop, crawls_on_each_store):
    class Edited(ShopSpider):
        def parse_list(self, response):
            yield from super().parse_list(response)
            yield response.follow(f"/about{response.url[-1]}")

        def parse_product(self, response):
            yield {"text": response.css("p::text").get(), "at": response.meta["freshness_fetched"]}

    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    stored, then = contents(crawls), crawls.settings["FRESHNESS_CLOCK"]()
    run = crawls.run(
        Edited, days=90, ROBOTSTXT_OBEY=True, FRESHNESS_CHANGES="changes.jsonl", **OFFLINE
    )
    assert run.items == [{"text": "A fine product, made to last.", "at": then}] * 20
    assert (run.hits, run.stat("offline/replayed"), run.stat("offline/missing")) == ([], 23, 2)
    assert "replayed 23 responses, and dropped 2 requests" in run.log
    assert contents(crawls) == stored
    assert not (crawls.folder / "changes.jsonl").exists()


class Joining(ShopSpider):
    def parse_product(self, response):
        (item,) = super().parse_product(response)
        body = json.dumps(item)
        yield response.follow("/stock", self.parse_stock, "POST", body=body, cb_kwargs=item)

    def parse_stock(self, response, **item):
        yield item | {"stock": response.text}


class Awaiting(ShopSpider):
    async def parse_product(self, response):
        request = Request(self.base + "/stock", headers={"X-Shop": "1"})
        stock = await self.crawler.engine.download_async(request)
        yield next(super().parse_product(response)) | {"stock": stock.text}


class PassingMeta(ShopSpider):
    def parse(self, response):
        for link in response.css("a.list"):
            meta = {"freshness_key": link.attrib["href"]}
            yield response.follow(link, self.parse_list, headers={"X-Shop": "1"}, meta=meta)

    def parse_list(self, response):
        yield from response.follow_all(css="a.p", callback=self.parse_product, meta=response.meta)


class WithToken(ShopSpider):
    async def start(self):
        meta = {"freshness_track": True}
        yield Request(self.base + "/token", self.parse_token, "POST", meta=meta)

    def parse_token(self, response):
        yield response.follow("/", headers={"Authorization": f"Bearer {response.json()['token']}"})


@pytest.mark.parametrize("spider", [Joining, Awaiting, PassingMeta, WithToken, Member])
def test_redirects_follow_ups_and_logins_are_replayed(site, shop, crawls, spider):
    site.pages |= {"/moved": site.pages["/p/3"], "/p/3": redirect("/moved")}
    site.pages |= {"/shelf": site.pages["/list/0"], "/list/0": redirect("/shelf")}
    site.pages["/stock"] = lambda hit: Answer(hit.body or "plenty")
    site.pages["/token"] = Answer(json.dumps({"token": "t0k3n-8f3a9c1e"}))
    if spider is Member:
        Members(site)
    online, offline = crawls.run(spider), crawls.run(spider, **OFFLINE)
    assert len(online.items) == 20
    assert (offline.data, offline.hits, offline.stat("offline/missing")) == (online.data, [], 0)


def test_a_spider_that_has_never_run_is_refused(shop, crawls):
    run = crawls.run(ShopSpider, errors=True, **OFFLINE)
    assert (run.exit_code, run.hits) == (1, [])
    assert "Cannot start" in run.log
    assert not namespaces(crawls.settings["FRESHNESS_STORE"])
