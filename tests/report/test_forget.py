"""`scrapy freshness forget`: what it matches, that it asks, and that pages come back."""

import os
import pty
import sys
import threading

import pytest
from scrapy.cmdline import execute
from scrapy.settings import Settings

from scrapy_freshness.errors import InputError
from scrapy_freshness.pages.page import Record
from scrapy_freshness.report.lookup import matching
from scrapy_freshness.stores import MEMORY, open_store
from scrapy_freshness.stores.protocol import Write
from tests.crawling import Running, ShopSpider, wait_for
from tests.report.verbs import contents, output, status

PATHS = ["/p/1", "/p/10", "/find?q=a+b", "/find?q=a+bc", "/c++/(x", "/a.pdf", "/me?token=***"]


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("http://a.test/p/1", ["/p/1"]),
        ("http://a.test/p/1*", ["/p/1", "/p/10"]),
        (r"/p/\d$", ["/p/1"]),
        ("http://a.test/find?q=a+b", ["/find?q=a+b"]),
        ("/find?q=*", ["/find?q=a+b", "/find?q=a+bc"]),
        ("/c++/(", ["/c++/(x"]),
        ("*.pdf", ["/a.pdf"]),
        ("http://a.test/me?token=hunter2", ["/me?token=***"]),
        ("*", PATHS),
        ("/nowhere", []),
    ],
)
def test_patterns(pattern, paths):
    store = open_store(MEMORY, "test")
    records = (Record(f"http://a.test{path}").dump() for path in PATHS)
    store.restore([Write(key, b"-", record) for key, record in enumerate(records)])
    assert [PATHS[key] for key in sorted(matching(store, pattern)[0])] == paths
    with pytest.raises(InputError, match="not a valid URL pattern"):
        matching(store, "/p/[")
    store.close()


def test_it_asks_first(shop, crawls):
    def answering(answer):
        def work(report):
            keyboard, terminal = pty.openpty()
            os.write(keyboard, answer)
            sys.stdin = os.fdopen(terminal)
            execute(["scrapy", "freshness", "forget", "/p/1"], Settings(crawls.settings))

        return Running(crawls, work).wait()

    crawls.run(ShopSpider)
    before = contents(crawls)
    text = output(crawls, "forget", "shop", "/p/1", code=1)
    assert "11 of the 23 pages in scrapybot/shop match" in text
    assert "pass --yes" in text
    assert "the pattern is empty" in output(crawls, "forget", "", "--yes", code=1)
    assert answering(b"\n").exit_code == 1
    assert contents(crawls) == before
    assert "Forgot 11 pages" in answering(b"y\n").log
    assert status(crawls)["pages"] == 12
    output(crawls, "forget", "*", "--yes")
    assert not any(contents(crawls)[0].values())
    assert crawls.run(ShopSpider).stat("pages/new") == 23


def test_a_page_comes_back_as_new_for_one_request(site, shop, crawls_on_each_store):
    crawls, site.etags = crawls_on_each_store, True
    first = crawls.run(ShopSpider)
    output(crawls, "forget", "shop", site.url("/p/1"), "--yes")
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run")
    assert run.paths == ["/", "/p/1"]
    assert run.signals == [("new", "/p/1")]
    assert run.data == first.data


def test_the_pages_of_a_forgotten_list_keep_their_history(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    first = crawls.run(ShopSpider)
    output(crawls, "forget", "shop", "/list/1$|/p/3$", "--yes")
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run")
    assert sorted(run.signals) == [("new", "/list/1"), ("new", "/p/3")]
    assert run.data == first.data


def test_a_page_that_a_crawl_holds_is_left(site, shop, crawls):
    crawls.run(ShopSpider)
    release, page = threading.Event(), site.pages["/list/1"]
    site.pages["/list/1"] = lambda hit: release.wait(30) and page
    site.hits.clear()
    running = crawls.start(ShopSpider)
    wait_for(lambda: any(hit.path == "/list/1" for hit in site.hits))
    text = output(crawls, "forget", "shop", "/list/1$|/p/1$", "--yes", code=1, FRESHNESS_LEASE=1)
    assert "working on 1 of these pages, so only the other 1 were forgotten" in text
    release.set()
    run = running.wait()
    assert (len(run.items), run.signals) == (20, [("new", "/p/1")])


def test_a_continuous_crawl_finds_a_page_again_by_a_replay(site, shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    running = crawls.start(ShopSpider, FRESHNESS_MODE="continuous", FRESHNESS_BUDGET="0/day")
    wait_for(lambda: "Idle." in running.log)
    site.hits.clear()
    output(crawls, "forget", "shop", site.url("/p/1"), "--yes")
    crawls.advance(11 / 1440)
    wait_for(lambda: site.hits)
    crawls.advance(5 / 1440)
    wait_for(lambda: len(site.hits) > 1 and status(crawls)["pages"] == 23)
    running.send()
    assert running.wait().signals == [("new", "/p/1")]
    assert [hit.path for hit in site.hits] == ["/", "/p/1"]
