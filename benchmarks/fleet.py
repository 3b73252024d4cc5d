"""How much sooner several workers on Redis finish a run than one, against a slow site.

    python -m benchmarks.fleet

The workers are processes that start together. The time is the wall clock's, from their start to the
last one's exit. Needs Linux, and redis-server.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from benchmarks.crawl import ADDON, LIST_SIZE, CatalogueSpider, crawl, empty_store
from tests.website import Hit, Site, html

EDITED = 2  # every second product is, from one day to the next
RUNS = {"first": {}, "later, half edited": {}, "full": {"FRESHNESS_MODE": "full"}}


class PagingSpider(CatalogueSpider):
    def parse_list(self, response):
        yield from super().parse_list(response)
        yield from response.follow_all(css="footer a", callback=self.parse_list)


class SlowShop(closing):
    """A front page, lists of 100 that show the prices, and `size` products.

    The front page links to every list, or if they are `paginated` to the first, which leads on.
    """

    def __init__(self, size: int, delay: float, *, paginated: bool) -> None:
        self.size, self.day, self._delay, self._paginated = size, 0, delay, paginated
        self._site = Site()
        self._site.guard, self.url = self._answer, self._site.url("")
        super().__init__(self._site)

    def __enter__(self) -> "SlowShop":
        return self

    def _answer(self, hit: Hit) -> str | None:
        time.sleep(self._delay)
        lists, path = self.size // LIST_SIZE, hit.path.replace("?page=", "/")
        form = "/list?page={}" if self._paginated else "/list/{}"
        if path == "/":
            numbers = range(1, 2 if self._paginated else lists + 1)
            return html("".join(f'<p><a href="{form.format(n)}">List {n}</a>' for n in numbers))
        kind, _, number = path[1:].partition("/")
        if kind == "product":
            return html("<p>A fine product.", f"Product {number}, ${self._price(int(number))}")
        if kind != "list":
            return None
        page = int(number)
        cards = (
            f'<li><a href="/product/{n}">Product {n}</a> ${self._price(n)}'
            for n in range((page - 1) * LIST_SIZE, page * LIST_SIZE)
        )
        link = f'<footer><a href="{form.format(page + 1)}">Next</a></footer>'
        return html(f"<ul>{''.join(cards)}</ul>") + link * (self._paginated and page < lists)

    def _price(self, number: int) -> int:
        return 10 + (self.day + number % EDITED) // EDITED


class Timing(NamedTuple):
    seconds: float
    requests: list[int]  # of each worker
    cpu: float  # of all


def time_runs(site: SlowShop, workers: int, per_host: int) -> Iterator[Timing]:
    """Make each of the RUNS, a day apart, on a new store."""
    with (
        tempfile.TemporaryDirectory() as folder,
        empty_store("redis", folder) as store,
        ThreadPoolExecutor(workers) as pool,
    ):
        common = ADDON | {"FRESHNESS_STORE": store, "SPIDER": "benchmarks.fleet.PagingSpider"}
        common["CONCURRENT_REQUESTS_PER_DOMAIN"] = per_host
        for site.day, settings in enumerate(RUNS.values()):
            began = time.monotonic()
            jobs = [pool.submit(crawl, site, **common, **settings) for _ in range(workers)]
            costs = [job.result().expect("item_scraped_count", 0) for job in jobs]
            seconds = time.monotonic() - began
            items = sum(cost.stats.get("item_scraped_count", 0) for cost in costs)
            if items != site.size:
                raise SystemExit(f"expected {site.size} items from all workers, not {items}")
            cpu = sum(cost.startup + cost.cpu for cost in costs)
            yield Timing(seconds, [cost.requests for cost in costs], cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, default=1000, help=f"a multiple of {LIST_SIZE}")
    parser.add_argument("--delay", type=float, default=1.0, help="seconds for each response")
    parser.add_argument("--workers", type=int, default=2, help="to compare with one")
    parser.add_argument("--per-host", type=int, default=8, help="a worker's requests at once")
    parser.add_argument("--paginated", action="store_true", help="each list leads to the next")
    options = parser.parse_args()
    if options.pages < 1 or options.pages % LIST_SIZE or options.workers < 2:
        parser.error(f"give a multiple of {LIST_SIZE} pages, and at least two workers")
    with SlowShop(options.pages, options.delay, paginated=options.paginated) as site:
        alone = list(time_runs(site, 1, options.per_host))
        together = list(time_runs(site, options.workers, options.per_host))
    print(f"{'':20}{'seconds':>8}{'CPU, s':>8}{'speed':>7}  requests")
    for name, *timings in zip(RUNS, alone, together, strict=True):
        for label, timing in zip((name, ""), timings, strict=True):
            speed, requests = timings[0].seconds / timing.seconds, map(str, timing.requests)
            print(
                f"{label:20}{timing.seconds:8.1f}{timing.cpu:8.1f}{speed:7.2f}"
                f"  {' + '.join(requests)}"
            )


if __name__ == "__main__":
    main()
