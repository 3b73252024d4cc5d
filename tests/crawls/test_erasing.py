"""`forget` and the discovery of a secret leave no copy of a page, and cost no other a download."""

import random
import threading

import pytest

from scrapy_freshness.pages.erasure import Erasure
from scrapy_freshness.pages.responses import ResponseArchive, zstd
from scrapy_freshness.stores.sqlite.store import SqliteStore
from tests.crawling import ShopSpider, wait_for
from tests.report.verbs import contents, opened, output

NOTHING = {"FRESHNESS_BUDGET": "0/run"}


def token(number):
    return random.Random(number).randbytes(16).hex()


@pytest.fixture(autouse=True)
def _tokens(site, shop):
    """Give each product a token of its own, amid bytes that keep it from being compressed."""
    frame = random.Random("frame").randbytes(20_000).replace(b">", b"")
    for number in shop.prices:
        page = f"{site.pages[f'/p/{number}']}<p>{token(number)}</p>"
        site.pages[f"/p/{number}"] = b"%b<!-- %b -->" % (page.encode(), frame)


def holders(crawls):
    """The products whose token is in a dictionary, and those whose token is in a response."""
    pages, tables, _ = contents(crawls)
    dictionaries = b"".join(map(zstd.decompress, tables.get("dictionaries", {}).values()))
    with opened(crawls) as store:
        responses = repr(list(map(ResponseArchive(store).unpack, pages["response"].values())))
    texts = dictionaries.decode("latin-1"), responses
    return [[number for number in range(20) if token(number) in text] for text in texts]


def on_disk(crawls, text):
    return any(text.encode() in path.read_bytes() for path in crawls.folder.glob("store/*/*"))


class Source:
    """The product of which the dictionary is a copy."""

    def __init__(self, crawls):
        self._crawls = crawls
        ((self.number,), _) = holders(crawls)
        self.path, self.token = f"/p/{self.number}", token(self.number)
        assert on_disk(crawls, self.token[:16]) or "://" in crawls.settings["FRESHNESS_STORE"]

    def assert_erased(self):
        # Before anything opens the store, and so has SQLite tidy it up.
        assert not on_disk(self._crawls, self.token[:16])
        in_dictionaries, in_responses = holders(self._crawls)
        assert self.number not in in_dictionaries + in_responses


def test_forget_erases_a_page_and_its_siblings_are_replayed(site, crawls_on_each_store):
    crawls = crawls_on_each_store
    first, source = crawls.run(ShopSpider), Source(crawls)
    output(crawls, "forget", "shop", site.url(source.path), "--yes")
    source.assert_erased()
    run = crawls.run(ShopSpider, **NOTHING)
    assert (run.paths, run.data) == (["/", source.path], first.data)


@pytest.mark.parametrize("finisher", ["forget", "crawl"])
def test_an_interrupted_forget_is_finished_later(site, crawls, monkeypatch, finisher):
    def interrupt(*_):
        raise KeyboardInterrupt

    crawls.run(ShopSpider)
    source = Source(crawls)
    arguments = "forget", "shop", site.url(source.path), "--yes"
    with monkeypatch.context() as patch:
        patch.setattr(Erasure, "finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            output(crawls, *arguments)
    assert holders(crawls)[0] == [source.number]
    del site.pages[source.path]
    if finisher == "forget":
        assert "No page" in output(crawls, *arguments)
    else:
        assert crawls.run(ShopSpider, **NOTHING).paths == ["/", source.path]
    source.assert_erased()


def test_a_crawl_that_has_the_dictionary_cached_goes_on(site, shop, crawls_on_each_store):
    crawls, release = crawls_on_each_store, threading.Event()
    crawls.run(ShopSpider)
    source = Source(crawls)
    late = f"/p/{(source.number + 2) % 20}"
    page = site.pages[late].replace(b'"price">', b'"price">9')
    site.pages[late] = lambda hit: release.wait(30) and page
    site.hits.clear()
    running = crawls.start(ShopSpider, FRESHNESS_MODE="full")
    wait_for(lambda: len(site.hits) == 23)
    output(crawls, "forget", "shop", site.url(source.path), "--yes")
    release.set()
    whole = running.wait()
    source.assert_erased()
    run = crawls.run(ShopSpider, **NOTHING)
    assert (run.paths, run.data) == (["/", source.path], whole.data)


def test_a_secret_that_a_download_shows_is_erased(crawls_on_each_store):
    crawls = crawls_on_each_store
    first, source = crawls.run(ShopSpider), Source(crawls)
    crawls.settings["SHOP_API_KEY"] = source.token
    crawls.run(ShopSpider, FRESHNESS_MODE="full")
    source.assert_erased()
    run = crawls.run(ShopSpider, **NOTHING)
    assert ({*run.paths} - {source.path}, run.data) == ({"/"}, first.data)


def test_a_secret_that_shows_after_the_commit_is_erased(site, crawls_on_each_store):
    class Sending(ShopSpider):
        def parse_list(self, response):
            yield from super().parse_list(response)
            if response.url.endswith("/0"):
                yield response.follow("/last", self.parse_last, priority=-1)

        def parse_last(self, response):
            headers = {"Authorization": f"Bearer {source.token}"}
            yield response.follow("/api", self.parse_product, headers=headers)

    crawls, site.pages["/api"] = crawls_on_each_store, "<h1>API</h1>"
    crawls.run(ShopSpider)
    source, site.pages["/last"] = Source(crawls), "<h1>Last</h1>"
    crawls.run(Sending, CONCURRENT_REQUESTS=1, **NOTHING)
    source.assert_erased()
    assert crawls.run(ShopSpider, **NOTHING).fetched("/p/") in ([], [source.path])


def test_a_page_that_was_never_stored_with_its_secret_costs_no_scrub(crawls, monkeypatch):
    monkeypatch.delattr(SqliteStore, "scrub")
    crawls.settings["SHOP_API_KEY"] = token(7)
    for _ in range(2):
        assert len(crawls.run(ShopSpider, FRESHNESS_MODE="full").items) == 20
