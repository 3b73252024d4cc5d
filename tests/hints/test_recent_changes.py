"""A feed of recent changes: which pages its titles name, and which its silence vouches for."""

import numpy as np
import pytest

from scrapy_freshness import model, urls
from scrapy_freshness.detection import Document
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.replies import SourceReply, SourceRequest, SourceUpdater
from scrapy_freshness.hints.silence import LONG_AGO
from scrapy_freshness.hints.sources import HintSource
from scrapy_freshness.hints.titles import page_titles
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Write
from tests.crawling import DAY, START
from tests.hints.sites import titled_atom

HOST = "https://wiki.test"
DIFF = f"{HOST}/diff?rev=1"


class Wiki:
    def __init__(self, store):
        self.store, self.table, self.keys = store, PageTable(store), {}
        self.source, self.now = HintSource(f"{HOST}/feed"), START

    def visit(self, path, body=""):
        """Store a page as if it were downloaded now, and had first been at the start."""
        url, key = HOST + path, self.keys.setdefault(path, len(self.keys) + 1)
        traits = model.Traits(url, "parse", None)
        history = model.begin(traits, START, None)
        history = model.observe(
            history, traits, self.now, changed=False, modified=None, new_links=0
        )
        summary = Summary(urls.address(url), attempted=self.now, flags=Flag.SEEN, history=history)
        titles = page_titles(Document(url, body.encode(), "text/html; charset=utf-8"))
        self.store.restore([Write(key, summary.dump(), Record(url, titles=titles).dump())])

    def pages(self):
        self.table = PageTable(self.store)
        self.table.refresh()
        return KnownPages(self.store, self.table, np.ones(len(self.table), bool))

    def named(self, title, link=DIFF):
        known = self.pages()
        pages = known.match_feed([link], [title], np.ones(1)).pages
        return [known.url(page).removeprefix(HOST) for page in pages]

    def read(self, entries, days=1):
        """Read (link, title, day) entries. Returns the date that the model gets for each path."""
        self.now += days * DAY
        body = titled_atom((link, title, START + day * DAY) for link, title, day in entries).body
        request = SourceRequest(self.source.url, self.source, is_named=True)
        request.reply = SourceReply(200, self.source.url, body.encode())
        updater = SourceUpdater(self.pages(), [], str, lambda source, fault: None)
        updater.apply_reply(request, self.now, len(self.keys))
        (listing,) = updater.listings
        dates = dict(zip(listing.addresses.tolist(), listing.values.tolist(), strict=True))
        paths = {path: urls.address(HOST + path) for path in [*self.keys, "/wiki/new"]}
        return {path: dates[address] for path, address in paths.items() if address in dates}

    def silent(self, entries, days=1):
        return {path for path, date in self.read(entries, days).items() if date == LONG_AGO}


@pytest.fixture
def wiki(store):
    wiki = Wiki(store)
    for number in range(5):
        wiki.visit(f"/wiki/{number}", f"<title>Page {number} - Wiki</title><h1>Page {number}</h1>")
    return wiki


def edits(*days_by_page):
    return [(f"{HOST}/diff?rev={n}.{day}", f"Page {n}", day) for n, day in days_by_page]


def paths(*numbers):
    return {f"/wiki/{number}" for number in numbers}


@pytest.mark.parametrize(
    ("path", "body", "title"),
    [
        ("/a", "<title>Tea - Wiki</title><h1><span>Help</span>:<span>Tea</span></h1>", "Help:Tea"),
        ("/a", "<title>Tea | Wiki</title><h1>Wiki</h1><h1>Tea ¶</h1>", "Tea"),
        ("/a", "<title>Green tea</title>", "green  tea"),
        ("/a", "<title>Tea - a history - Wiki</title>", "Tea - a history"),
        ("/a", "<title>Wiki :: Tea</title>", "Tea"),
        ("/a", "<title>Tea - Drinks - Forum</title>", "Tea"),
        ("/a", "<h1>It\u2019s tea &amp; cake</h1>", "It's tea &amp; cake"),
        ("/a", "<title>Tea [Wiki]</title><h1>Wiki</h1>", "Tea - [Brewing] fix a typo - again"),
        ("/doku.php?id=drinks:green_tea", "<title>drinks:green_tea [Wiki]</title>", "green_tea"),
        ("/wiki/Th%C3%A9_vert", "", "Thé vert"),
        ("/docs/green-tea/index.html", "", "Green tea"),
    ],
)
def test_a_title_finds_its_page(wiki, path, body, title):
    wiki.visit(path, body)
    assert wiki.named(title) == [path]


@pytest.mark.parametrize("title", ["Wiki", "Page", "Talk:Page 1", "Comment on Page 1", "", "..."])
def test_other_titles_find_none(wiki, title):
    wiki.visit("/")
    assert wiki.named(title) == []


def test_a_title_must_name_exactly_one_page_of_its_links_site(wiki):
    assert wiki.named("Page 1", "http://www.wiki.test/diff") == ["/wiki/1"]
    assert wiki.named("Page 1", "https://other.test/diff") == []
    wiki.visit("/wiki/Page_1", "<h1>Page 1</h1>")
    assert wiki.named("Page 1") == []


def test_a_link_goes_before_a_title_and_a_heading_before_a_cut_title(wiki):
    wiki.visit("/talk/Page_1", "<title>Page 1 - Talk - Wiki</title><h1>Page 1 - Talk</h1>")
    assert wiki.named("Page 1") == ["/wiki/1"]
    assert wiki.named("Page 1 - Talk") == ["/talk/Page_1"]
    assert wiki.named("Page 1", f"{HOST}/wiki/2") == ["/wiki/2"]


def test_a_new_title_replaces_the_remembered_one(wiki):
    assert wiki.named("Page 1") == ["/wiki/1"]
    wiki.now += DAY
    wiki.visit("/wiki/1", "<h1>Tea</h1>")
    assert (wiki.named("Page 1"), wiki.named("Tea")) == ([], ["/wiki/1"])


def test_a_pages_latest_entry_counts_and_an_unknown_pages_is_kept(wiki):
    entries = [(f"{HOST}/wiki/1", "", -3), *edits((1, -1), (1, -2)), (f"{HOST}/wiki/new", "New", 0)]
    assert wiki.read(entries) == {"/wiki/1": START - DAY, "/wiki/new": START}


@pytest.mark.parametrize("order", [1, -1])
def test_silence_counts_while_each_reading_reaches_back_to_the_last(wiki, order):
    assert wiki.silent(edits((0, 0.9), (1, 0.8), (2, -5))[::order]) == paths(3, 4)
    assert wiki.silent(edits((3, 1.5), (0, 0.9))[::order]) == paths(1, 2, 4)
    assert wiki.silent(edits((0, 2.9), (1, 2.8))[::order]) == set()
    wiki.visit("/wiki/4", "<h1>Page 4</h1>")
    assert wiki.silent(edits((2, 3.5), (0, 2.9))[::order]) == paths(4)


def test_silence_counts_where_entries_link_to_their_pages(wiki):
    entries = [(f"{HOST}/wiki/{n}", "An edit", day) for n, day in enumerate([0.9, 0.8, -5])]
    assert wiki.silent(entries) == paths(3, 4)


@pytest.mark.parametrize(
    "entries",
    [
        edits((0, -1), (1, -2), (2, -5)),
        edits((0, 0.4), (1, 0.3), (2, -5)),
        edits((0, 0.8), (1, 0.9), (2, -5)),
        edits((0, 0.9), (1, 0.8)),
        [],
    ],
    ids=["only new pages", "a wrong time zone", "out of order", "too short", "empty"],
)
def test_the_silence_of_other_feeds_does_not_count(wiki, entries):
    assert wiki.silent(entries) == set()


def test_silence_says_nothing_of_pages_that_the_feed_could_not_name(wiki):
    wiki.visit("/shop/1", "<h1>A mug</h1>")
    wiki.visit("/wiki/twin", "<h1>Page 3</h1>")
    wiki.visit("/wiki/untitled")
    assert wiki.silent(edits((0, 0.9), (1, 0.8), (2, -5))) == paths(4)
