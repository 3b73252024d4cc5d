"""What a crawl keeps of a page does not grow with the pages that it has been through."""

import gc
from collections import Counter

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
