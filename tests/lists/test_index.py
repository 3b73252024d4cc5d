"""Which lists are read by their rows, and which pages are the ends of a series."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from scrapy_freshness.lists.index import ListIndex
from scrapy_freshness.lists.positions import FIRST
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import MEMORY, open_store
from scrapy_freshness.stores.protocol import Write


def index_of(pages, unlinked=()):
    """A page's key is one more than its index."""
    with closing(open_store(MEMORY, "lists")) as store:
        store.restore([Write(key, page.dump()) for key, page in enumerate(pages, 1)])
        table = PageTable(store)
        table.refresh()
        return ListIndex(table, ~np.isin(table.keys, unlinked))


def listed(positions=range(1, 9)):
    page = Summary(pagination_id=7, rows=5, run=2, obstacle=FetchReason.REPLAY)
    return [replace(page, position=each) for each in positions]


def test_pages_are_in_the_order_of_their_positions():
    index = index_of(listed(range(8, 0, -1)), unlinked=[1])
    assert index.lists[7].keys.tolist() == [8, 7, 6, 5, 4, 3, 2]
    assert (index.by_rows, index.heads.tolist(), index.is_short(7)) == ([7], [8], False)
    assert not index.reads_by_rows(8)


@pytest.mark.parametrize(
    ("positions", "why"),
    [
        ([FIRST, *range(2, 8)], ""),
        ([FIRST, *range(7)], ""),
        ([FIRST, *range(20, 160, 20)], ""),
        ([FIRST, *range(21, 160, 20)], ""),
        (range(0, 160, 20), ""),
        ([FIRST, *range(3, 9)], "not consecutive"),
        ([FIRST, *range(40, 160, 20)], "not consecutive"),
        ([1, *range(3, 9)], "not consecutive"),
        ([1, 2, 3, 5, 6, 7], "not consecutive"),
        ([1] * 6, "not consecutive"),
        (range(5), "fewer than 6"),
        (range(10_001), "more than 10,000"),
    ],
)
def test_no_page_may_be_missing(positions, why):
    index = index_of(listed(positions))
    assert why in index.lists[7].why_whole
    assert index.reads_by_rows(7) == (not why)


@pytest.mark.parametrize(
    ("at", "fields", "why"),
    [
        (7, {"rows": 1}, ""),
        (7, {"rows": 0, "failures": 1}, ""),  # a 404 beyond the end
        (0, {"obstacle": FetchReason.COOKIE, "redirect_key": 9}, ""),
        (7, {"rows": 6}, "numbers of rows"),
        (3, {"rows": 4}, "numbers of rows"),
        (3, {"failures": 1}, "fail"),
        (3, {"redirect_key": 9}, "redirect"),
        (3, {"obstacle": FetchReason.COOKIE}, "cannot be replayed"),
        (3, {"flags": Flag.HAS_FOLLOW_UPS}, "follow-ups"),
        (3, {"flags": Flag.INTERRUPTED}, "killed"),
        (1, {"run": 1}, "not consecutive"),
    ],
)
def test_one_page_can_make_its_list_be_downloaded_whole(at, fields, why):
    pages = listed()
    pages[at] = replace(pages[at], **fields)
    index = index_of(pages)
    assert why in index.lists[7].why_whole
    assert index.reads_by_rows(7) == (not why)


@pytest.mark.parametrize(
    ("items", "ends"),
    [
        ([3] * 6, [1, 6]),
        ([0, 0, 3, 3, 0, 3, 3, 3, 3, 0, 0], [2, 3, 9, 10]),
        ([3] * 5, []),
    ],
)
def test_the_ends_of_a_series(items, ends):
    pages = [
        Summary(series=4, position=at, items=count, role=Role.ROWS if count else Role.LEAF)
        for at, count in enumerate(items)
    ]
    assert sorted(index_of(pages).series_ends.tolist()) == ends
