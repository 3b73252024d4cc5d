"""What a crawl keeps of a page does not grow with the pages that it has been through."""

import gc
from collections import Counter

from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.outages import OutageDetector
from scrapy_freshness.frontier.visit import Download, Link, Visit
from scrapy_freshness.pages.page import Flag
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
        self.crawler.stats.set_value("alive/visits", alive[Visit.__name__])


def test_a_visit_is_freed_when_it_ends(site, crawls):
    Shop(site, products=300)
    for _ in "downloaded", "replayed":
        run = crawls.run(Uncollected)
        assert len(run.items) == 300
        assert run.stats["alive/visits"] < 150  # Scrapy's timers and connections hold a few


def test_the_oldest_suspects_go_when_their_bodies_are_too_large():
    outages, visits, body = OutageDetector(), [], bytes(1 << 20)
    for number in range(40):
        visit = Visit(number, Link(f"http://127.0.0.1/{number}", "parse"), None)
        visit.page.set(Flag.SEEN)
        document = Document(visit.url, body, "text/html", tree=object)
        visit.download = Download(0, "changed", "", landing=100 + number, document=document)
        outages.watch(visit, visit.download)
        assert outages.hold(visit)
        assert visit.download.document.tree is None
        visits.append(visit)
    assert outages.release(older_than=3600) == visits[:8]
    assert outages.release() == visits[8:]
