"""A large page's stored responses are the same after they were put aside."""

import tracemalloc

from scrapy_freshness.crawl.large_responses import put_aside
from scrapy_freshness.pages.responses import Exchange


def exchanges(size):
    return [Exchange(1, 200, {b"ETag": [b"7"]}, b"page " * (size // 5), "", {"flags": []}, [])]


def test_large_responses_take_little_memory_until_they_are_read():
    tracemalloc.start()
    aside = put_aside(exchanges(5_000_000))
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert taken < 500_000
    assert exchanges(5_000_000) == aside == [*aside]
    assert exchanges(4_000_000) != aside


def test_small_ones_are_left_alone():
    assert put_aside(stored := exchanges(100_000)) is stored
