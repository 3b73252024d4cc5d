"""CPU for each real page, beside plain Scrapy, with two CSS selectors a page.

    python -m benchmarks.cpu FOLDER_OR_TAR

The pages are histories as in benchmarks/detection.py. Needs Linux, and redis-server for Redis.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.catalogue import Catalogue
from benchmarks.crawl import ADDON, LIST_SIZE, LISTS, STORES, Cost, crawl, empty_store

PLAIN, REPLAY = "plain Scrapy", ("all", "lists")
ITEMS, SKIPPED = "item_scraped_count", "freshness/requests/skipped"


def plain(site: Catalogue) -> Iterator[tuple[str, Cost]]:
    yield PLAIN, crawl(site).expect(ITEMS, site.size)


def by_default(site: Catalogue, days: int, **settings: object) -> Iterator[tuple[str, Cost]]:
    for site.day in range(days):
        cost = crawl(site, **settings).expect(ITEMS, site.size)
        yield f"day {site.day + 1}", cost
    for name, site.edition in ("full", 0), ("full again", 0), ("full, all edited", 1):
        site.day += 1
        cost = crawl(site, FRESHNESS_MODE="full", **settings)
        yield name, cost.expect("freshness/requests/revisited", site.size)


def with_lists(site: Catalogue, **settings: object) -> Iterator[tuple[str, Cost]]:
    yield "lists: day 1", crawl(site, **settings).expect(ITEMS, site.size)
    site.day = 1
    cost = crawl(site, FRESHNESS_BUDGET="0/run", **settings)
    yield "lists: replayed", cost.expect(SKIPPED, site.size)
    yield "lists: downloaded", crawl(site, **settings).expect(SKIPPED, site.size // 2)


def one_pass(site: Catalogue, options: argparse.Namespace) -> Iterator[tuple[str, Cost]]:
    """Plain Scrapy runs between the others, so that it meets the same load on the machine."""
    for kind in options.stores:
        for lists in (mode == "lists" for mode in options.replay):
            site.day = site.edition = 0
            yield from plain(site)
            with tempfile.TemporaryDirectory() as folder, empty_store(kind, folder) as store:
                settings = ADDON | {"FRESHNESS_STORE": store}
                runs = (
                    with_lists(site, **settings | LISTS)
                    if lists
                    else by_default(site, options.days, **settings)
                )
                yield from ((f"{kind}, {name}", cost) for name, cost in runs)


def _median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.cpu)[len(costs) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--pages", type=int, default=2000, help=f"a multiple of {LIST_SIZE}")
    parser.add_argument("--days", type=int, default=5, help="of daily runs with default settings")
    parser.add_argument("--passes", type=int, default=5, help="their median counts")
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--replay", nargs="+", choices=REPLAY, default=REPLAY)
    parser.add_argument("--gzip", action="store_true", help="the site compresses its products")
    options = parser.parse_args()
    if min(options.pages, options.passes, options.days) < 1 or options.pages % LIST_SIZE:
        parser.error(f"give at least one pass and one day, and a multiple of {LIST_SIZE} pages")
    rows = defaultdict(list)
    with Catalogue(options.source, options.pages, compress=options.gzip) as site:
        print(f"{site.size} products, made of {site.describe()}")
        for _ in range(options.passes):
            for name, cost in one_pass(site, options):
                rows[name].append(cost)
    medians = {name: _median(costs) for name, costs in rows.items()}
    print(f"{'':34}{'requests':>9}{'ms a page':>11}{'ratio':>7}{'start-up, s':>13}{'MB':>6}")
    for name, cost in medians.items():
        print(
            f"{name:34}{cost.requests:9}{cost.cpu * 1000 / site.size:11.2f}"
            f"{cost.cpu / medians[PLAIN].cpu:7.2f}{cost.startup:13.2f}{cost.peak:6.0f}"
        )


if __name__ == "__main__":
    main()
