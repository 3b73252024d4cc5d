"""With the real scrapy-rotating-proxies, and proxies on loopback."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from tests.compat.modes import EVERY_PAGE, NO_PAGE, with_and_without_responses
from tests.crawling import ShopSpider
from tests.website import Answer, Site


@pytest.fixture(autouse=True)
def proxies(site, crawls):
    with ExitStack() as stack:
        proxies = [stack.enter_context(closing(Site())) for _ in range(8)]
        for proxy in proxies:
            proxy.guard = lambda hit: site.answer(
                replace(hit, path=hit.path.removeprefix(site.url("")))
            )
        crawls.settings["ROTATING_PROXY_LIST"] = [proxy.url("") for proxy in proxies]
        crawls.settings["DOWNLOADER_MIDDLEWARES"] = {
            "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
            "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
        }
        yield proxies


def bans(run):
    return {name: n for name, n in run.stats.items() if name.startswith(("bans/", "proxies/dead"))}


@with_and_without_responses
def test_neither_a_304_nor_a_replay_is_a_ban(site, shop, crawls, proxies, mode):
    site.etags = True
    crawls.settings |= mode
    first, asked = crawls.run(ShopSpider), crawls.run(ShopSpider, **EVERY_PAGE)
    replayed = crawls.run(ShopSpider, **NO_PAGE)
    assert bans(asked) == bans(replayed) == {}
    assert asked.data == replayed.data == ([] if mode else first.data)
    assert asked.stat("requests/not_modified") >= 20
    assert (len(asked.paths), replayed.paths) == (23, ["/"])
    assert sum(len(proxy.hits) for proxy in proxies) == len(site.hits)
    assert replayed.stats["proxies/good"] == 1


@pytest.mark.parametrize("budget", [EVERY_PAGE, NO_PAGE], ids=["304", "replay"])
def test_a_ban_is_not_stored_with_its_page(site, shop, crawls, budget):
    banned = {"/p/3", "/p/4", "/p/5"}

    def ban_once(hit):
        return (banned.discard(hit.path) or Answer("")) if hit.path in banned else None

    site.etags, site.guard = True, ban_once
    first, run = crawls.run(ShopSpider), crawls.run(ShopSpider, **budget)
    assert bans(first)["bans/empty"] == 3
    assert (bans(run), run.data) == ({}, first.data)


def test_a_replayed_404_costs_no_proxy(site, shop, crawls):
    del site.pages["/p/3"]
    assert bans(crawls.run(ShopSpider))["bans/status/404"] == 6  # as in plain Scrapy
    run = crawls.run(ShopSpider, **NO_PAGE)
    assert (run.paths, run.stats.get("proxies/dead")) == (["/"], None)
