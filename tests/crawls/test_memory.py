"""What a crawl keeps of a page does not grow with the pages that it has been through."""

import gc
from collections import Counter

from scrapy.utils.trackref import live_refs

from scrapy_freshness.crawl.records import CrawlVisit
from tests.crawling import ShopSpider
from tests.website import Shop


class Uncollected(ShopSpider):
    """Keeps every request, and counts what only a garbage collection would free."""

    async def start(self):
        gc.disable()
        self.kept = []
        async for request in super().start():
            yield request

    def parse_product(self, response):
        self.kept.append(response.request)
        yield from super().parse_product(response)

    def closed(self, reason):
        alive = Counter(type(each).__name__ for each in gc.get_objects())
        self.crawler.stats.set_value("alive/visits", alive[CrawlVisit.__name__])


def test_a_visit_is_freed_when_it_ends(site, crawls):
    Shop(site, products=300)
    for _ in "downloaded", "replayed":
        run = crawls.run(Uncollected)
        assert len(run.items) == 300
        assert run.stats["alive/visits"] < 150  # Scrapy's timers and connections hold a few


class CountsTrees(ShopSpider):
    def parse_product(self, response):
        trees = sum(each._cached_selector is not None for each in live_refs[type(response)])
        self.crawler.stats.max_value("alive/trees", trees)
        yield from super().parse_product(response)


def test_large_pages_are_parsed_one_at_a_time_and_still_compared(site, crawls):
    shop, site.etags = Shop(site, products=8, lists=1), True
    padding = f"<!-- {'large ' * 200_000} -->"
    site.guard = lambda hit: hit.path.startswith("/p/") and site.pages[hit.path] + padding
    first = crawls.run(CountsTrees)
    shop.reprice(3)
    second = crawls.run(CountsTrees, FRESHNESS_MODE="full")
    assert second.signals == [("changed", "/p/3")]
    assert crawls.run(CountsTrees, FRESHNESS_TARGET=1).data == second.data
    assert max(run.stats["alive/trees"] for run in (first, second)) <= 3
