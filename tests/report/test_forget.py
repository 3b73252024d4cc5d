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
from tests.website import Answer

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


def test_a_page_comes_back_as_new_though_its_parent_answers_304(site, shop, crawls_on_each_store):
    crawls, site.etags = crawls_on_each_store, True
    first = crawls.run(ShopSpider)
    output(crawls, "forget", "shop", site.url("/p/1"), "--yes")
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="1/run")
    assert run.paths == ["/", "/list/1", "/p/1"]
    assert run.signals == [("new", "/p/1")]
    assert run.data == first.data


def test_what_hung_from_a_forgotten_list_stays(site, shop, crawls_on_each_store):
    crawls, settings = crawls_on_each_store, {"FRESHNESS_BUDGET": "2/run", "RETRY_ENABLED": False}
    first = crawls.run(ShopSpider)
    output(crawls, "forget", "shop", "/list/1$|/p/3$", "--yes")
    # Another list loses a link meanwhile, so that the run looks for unlinked pages.
    shop.lists[0].remove(0)
    shop.publish()
    site.pages["/list/1"] = Answer(status=503)
    run = crawls.run(ShopSpider, **settings | {"FRESHNESS_BUDGET": "100%/run"})
    missing = {item["name"] for item in first.items} - {item["name"] for item in run.items}
    assert missing - {"Product 0"} == {"Product 3"}
    shop.publish()
    run = crawls.run(ShopSpider, **settings)
    assert sorted(run.signals) == [("new", "/list/1"), ("new", "/p/3")]
    assert run.data == crawls.plain(ShopSpider).data


def test_it_changes_nothing_while_a_crawl_holds_the_parent(site, shop, crawls):
    crawls.run(ShopSpider)
    release, page = threading.Event(), site.pages["/list/1"]
    site.pages["/list/1"] = lambda hit: release.wait(30) and page
    site.hits.clear()
    running = crawls.start(ShopSpider)
    wait_for(lambda: any(hit.path == "/list/1" for hit in site.hits))
    text = output(crawls, "forget", "shop", "/p/1$", "--yes", code=1, FRESHNESS_LEASE=1)
    assert "nothing was forgotten" in text
    release.set()
    assert len(running.wait().items) == 20
