"""Crawl the bundled shop and its API each simulated day, with the add-on and without."""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass
from statistics import mean
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.settings import Settings
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.reactor import install_reactor
from shop_server import DAY, Shop
from tqdm import trange
from twisted.internet.task import react

Catalogue = dict[str, dict[str, object]]
SPIDERS = {"shop": "products on HTML pages", "reviews": "reviews in a JSON API behind a token"}


@dataclass
class Run:
    """One day's crawl: the requests that the shop counted, and the items that came out."""

    requests: int
    items: Catalogue


class Calendar:
    """The clock of both the shop and the add-on. It jumps a day between crawls."""

    def __init__(self, days_ago: int) -> None:
        self._now = time.time() - days_ago * DAY

    def next_day(self) -> None:
        self._now += DAY

    def now(self) -> float:
        return self._now


async def crawl(spider: str, shop: Shop, url: str, overrides: dict[str, object]) -> Run:
    settings = Settings()
    settings.setmodule("example.settings", priority="project")
    settings.setdict(overrides, priority="cmdline")
    items: Catalogue = {}

    def collect(item):
        fields = ItemAdapter(item).asdict()
        items[urlsplit(fields.pop("url")).path if "url" in fields else str(fields["id"])] = fields

    runner = AsyncCrawlerRunner(settings)
    crawler = runner.create_crawler(spider)
    crawler.signals.connect(collect, signals.item_scraped)
    before = shop.requests
    await runner.crawl(crawler, url=url)
    return Run(shop.requests - before, items)


def score(runs: list[Run], truths: list[Catalogue]) -> tuple[int, int, int, float]:
    """After the first day: the requests, the changes caught and made, and the mean freshness.

    A change is an item that is new, edited or removed since the day before. It is caught if the
    output shows it before the item changes again.
    """
    changes = caught = 0
    waiting: set[str] = set()
    freshness = []
    for run, truth, before in zip(runs[1:], truths[1:], truths, strict=False):
        changed = {path for path in truth | before if truth.get(path) != before.get(path)}
        paths = truth | run.items
        stale = {path for path in paths if run.items.get(path) != truth.get(path)}
        changes += len(changed)
        caught += len((waiting | changed) - stale)
        waiting = (waiting | changed) & stale
        freshness.append(1 - len(stale) / len(paths))
    return sum(run.requests for run in runs[1:]), caught, changes, mean(freshness)


def every(days: int, runs: list[Run]) -> list[Run]:
    """The daily crawls, had only one in so many been made."""
    return [
        Run(0, runs[day - day % days].items) if day % days else run for day, run in enumerate(runs)
    ]


def print_comparison(
    what: str, plain: list[Run], fresh: list[Run], truths: list[Catalogue]
) -> None:
    full, spent = score(plain, truths)[0], score(fresh, truths)[0]
    rows = {"Plain Scrapy, daily": plain, "With the add-on, daily": fresh}
    # The rarest plain recrawl that still makes as many requests as the add-on.
    gaps = (gap for gap in range(len(plain), 1, -1) if score(every(gap, plain), truths)[0] >= spent)
    if gap := next(gaps, None):
        rows[f"Plain Scrapy, every {gap} days"] = every(gap, plain)
    print(f"\n{len(truths[0])} {what}, {len(truths) - 1} days after a first full crawl:\n")
    print(f"{'':30}{'Requests':>10}{'Changes caught':>18}{'True freshness':>17}")
    for label, runs in rows.items():
        requests, caught, changes, freshness = score(runs, truths)
        print(f"{label:30}{requests:>10,}{f'{caught} of {changes}':>18}{freshness:>17.1%}")
    print(f"\nThe add-on made {spent / full:.0%} of the requests of a plain daily recrawl.")


def run_verb(store: str, *arguments: str) -> None:
    print(flush=True)
    command = ["scrapy", "freshness", *arguments, "-s", f"FRESHNESS_STORE={store}"]
    command += ["-s", "FRESHNESS_NAMESPACE=example/shop"]
    if code := subprocess.run([sys.executable, "-m", *command]).returncode:
        sys.exit(code)


async def demo(options: argparse.Namespace, store: str) -> None:
    days = options.days
    calendar = Calendar(days_ago=days)
    shop = Shop(options.products, options.seed, clock=calendar.now)
    # Scrapy deep-copies its settings, which would copy the calendar behind a bound method.
    with_addon = {"FRESHNESS_STORE": store, "FRESHNESS_CLOCK": lambda: calendar.now()}
    plain, fresh, truths = ({spider: [] for spider in SPIDERS} for _ in range(3))
    with shop.serve() as url:
        for _ in trange(days + 1, desc="Crawling", unit="day", disable=None, leave=False):
            truths["shop"].append(shop.catalogue())
            truths["reviews"].append({str(review["id"]): review for review in shop.reviews()})
            for spider in SPIDERS:
                namespace = {"FRESHNESS_NAMESPACE": f"example/{spider}"}
                plain[spider].append(await crawl(spider, shop, url, {"ADDONS": {}}))
                fresh[spider].append(await crawl(spider, shop, url, with_addon | namespace))
            calendar.next_day()
    for spider, what in SPIDERS.items():
        print_comparison(what, plain[spider], fresh[spider], truths[spider])
    print("\nTrue freshness is the share of items in a day's output that match the shop.")
    run_verb(store, "changes", "--since", "7d", "--limit", "2")
    run_verb(store, "report", "-o", options.report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=21)
    parser.add_argument("--products", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--report", default="report.html", metavar="FILE")
    options = parser.parse_args()
    if min(options.days, options.products) < 1:
        parser.error("--days and --products must be at least 1")
    with TemporaryDirectory() as store:
        install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
        react(lambda _: deferred_from_coro(demo(options, store)))


if __name__ == "__main__":
    main()
