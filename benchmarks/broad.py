"""CPU for each page of many small sites and of one large site, beside plain Scrapy.

    python -m benchmarks.broad [--sites 5000] [--days 3]

Each site has a front page with the prices of its 19 products, and each day 2% of those change. The
same pages are crawled on a host for each site, and all on one host. Every host is a name for one
server on loopback. Needs Linux.
"""

import argparse
import random
import tempfile
from contextlib import closing
from pathlib import Path

from scrapy import Request
from scrapy.resolver import CachingThreadedResolver
from twisted.internet.defer import succeed

from benchmarks.archive import WORDS
from benchmarks.crawl import ADDON, CatalogueSpider, crawl
from tests.website import Hit, Site, html

PRODUCTS, DAYS_BETWEEN_EDITS = 19, 50


class LoopbackResolver(CachingThreadedResolver):
    def getHostByName(self, name, timeout=()):
        return succeed("127.0.0.1")


class BroadSpider(CatalogueSpider):
    allowed_domains = ["localhost"]

    async def start(self):
        port, hosts = self.settings["SITE"].rpartition(":")[2], self.settings["HOSTS"]
        for site in range(self.settings["SITES"]):
            yield Request(
                f"http://shop-{site % hosts}.localhost:{port}/{_name(site)}/", self.parse_list
            )


class Shops(closing):
    def __init__(self, sites: int) -> None:
        self.size, self.day, self._site = sites * (PRODUCTS + 1), 0, Site()
        self._site.guard, self.url = self._answer, self._site.url("")
        super().__init__(self._site)

    def __enter__(self) -> "Shops":
        return self

    def _answer(self, hit: Hit) -> str | None:
        self._site.hits.clear()
        match hit.path.split("/")[1:]:
            case [shop, ""]:
                cards = (
                    f'<li><a href="/{shop}/{name}">{name}</a> ${self._price(shop, name)}'
                    for name in WORDS[:PRODUCTS]
                )
                return self._page(shop, shop, f"<ul>{''.join(cards)}</ul>")
            case [shop, name]:
                text = " ".join(random.Random(hit.path).choices(WORDS, k=400))
                return self._page(shop, f"{name}, ${self._price(shop, name)}", f"<p>{text}.</p>")
        return None

    def _price(self, shop: str, name: str) -> int:
        first = random.Random(shop + name).randrange(100 * DAYS_BETWEEN_EDITS)
        return (first + self.day) // DAYS_BETWEEN_EDITS

    def _page(self, shop: str, title: str, main: str) -> str:
        topics = random.Random(shop).sample(WORDS, 80)
        return html(main, title, "".join(f'<li><a href="/{word}">{word}</a>' for word in topics))


def _name(site: int) -> str:
    return "-".join(WORDS[part] for part in divmod(site, len(WORDS)))


def measure(site: Shops, sites: int, hosts: int, days: int) -> None:
    common = {
        "SPIDER": "benchmarks.broad.BroadSpider",
        "TWISTED_DNS_RESOLVER": "benchmarks.broad.LoopbackResolver",
        "SITES": sites,
        "HOSTS": hosts,
    }
    plain = crawl(site, **common).expect("item_scraped_count", sites * PRODUCTS)
    with tempfile.TemporaryDirectory() as folder:
        for site.day in range(days):
            cost = crawl(site, **common | ADDON, FRESHNESS_STORE=folder)
            cost.expect("item_scraped_count", sites * PRODUCTS)
            stored = sum(path.stat().st_size for path in Path(folder).rglob("*"))
            print(
                f"{hosts:6,}{site.day + 1:5}{cost.requests:10,}{cost.cpu * 1000 / site.size:11.2f}"
                f"{cost.cpu / plain.cpu:7.2f}{cost.peak:6.0f}{stored / site.size / 1000:11.1f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sites", type=int, default=5000)
    parser.add_argument("--days", type=int, default=3)
    options = parser.parse_args()
    print(" hosts  day  requests  ms a page  ratio    MB  kB a page")
    with Shops(options.sites) as site:
        for hosts in 1, options.sites:
            measure(site, options.sites, hosts, options.days)


if __name__ == "__main__":
    main()
