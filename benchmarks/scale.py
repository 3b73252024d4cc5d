"""What a replan, a worker and the store cost as the pages grow, on SQLite and on Redis.

    python -m benchmarks.scale FOLDER_OR_TAR

The store is filled directly. Everything that is measured is a real crawl on it. The pages and what
is needed are as for benchmarks/cpu.py.
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks import filling
from benchmarks.catalogue import LIST_SIZE, Catalogue
from benchmarks.crawl import ADDON, crawl
from scrapy_freshness.frontier.reach import LOSSES
from scrapy_freshness.stores import open_store
from scrapy_freshness.stores.protocol import Store
from tests.servers import RedisServer

NAMESPACE = "scale"
SAMPLE = 200  # products that are really crawled, to be copied
BUDGET = 200
YARDSTICK = 5000  # pages of plain Scrapy
RUNS = ("budget", "lists", "all")


class Bench:
    def __init__(self, site: Catalogue, folder: Path, runs: list[str]) -> None:
        self._site, self._folder, self._runs = site, folder, runs
        site.size = 500
        plain = crawl(site.url).expect("item_scraped_count", site.size)
        self._page_cpu = plain.cpu / site.size
        print(f"plain Scrapy: {YARDSTICK * self._page_cpu:.1f} s for {YARDSTICK:,} pages")
        site.size, location = SAMPLE, str(folder / "sample")
        for site.edition in 0, 1:
            self._crawl(location, FRESHNESS_MODE="full", FRESHNESS_EMIT="all")
        self._sample = open_store(location, NAMESPACE)

    def measure(self, size: int) -> None:
        self._site.size = size
        with (
            tempfile.TemporaryDirectory(dir=self._folder) as folder,
            RedisServer(self._folder / "redis") as redis,  # without persistence, for a quick fill
            closing(open_store(folder, NAMESPACE)) as local,
            closing(open_store(redis.url, NAMESPACE)) as shared,
        ):
            filling.fill(local, self._sample, self._site.url, size)
            filling.copy(local, shared)

            def on_disk() -> int:
                with closing(sqlite3.connect(next(Path(folder).rglob("*.sqlite3")))) as database:
                    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                    return database.execute(size).fetchone()[0]

            stores = {
                "SQLite": (local, folder, on_disk),
                "Redis": (shared, redis.url, lambda: redis.command("INFO")["used_memory"]),
            }
            for run in self._runs:
                for name, (store, location, used) in stores.items():
                    figures = getattr(self, f"_{run}")(store, location)
                    line = f"{size:>9,} {name:7}{run:11}{figures}; {used() / size:.0f} B a page"
                    print(line, flush=True)

    def _budget(self, store: Store, location: str) -> str:
        """The worst case: every summary is read, and since a link was lost, every link too."""
        store.put(LOSSES, {"1:1": b"1"})
        cost = self._crawl(location, FRESHNESS_BUDGET=f"{BUDGET}/run")
        cost.expect("freshness/requests/revisited", BUDGET)
        first, later = cost.replans[0], max(cost.replans[1:])
        return (
            f"first replan {first:.1f} s ({first / (YARDSTICK * self._page_cpu):.2f} of plain), "
            f"later ones {later:.1f} s, whole run {cost.cpu:.1f} s; {cost.peak:.0f} MB"
        )

    def _lists(self, store: Store, location: str) -> str:
        """Every list is fetched, so the spider yields a request for every page, all too soon."""
        cost = self._crawl(location, FRESHNESS_MIN_INTERVAL="100d")
        cost.expect("freshness/requests/skipped", self._site.size)
        each = cost.cpu / self._site.size
        return (
            f"{each * 1e3:.3f} ms a request ({each / self._page_cpu:.3f} of a fetch); "
            f"{cost.peak:.0f} MB"
        )

    def _all(self, store: Store, location: str) -> str:
        filling.add_items(store, self._sample)
        cost = self._crawl(location, FRESHNESS_BUDGET="0/run", FRESHNESS_EMIT="all")
        memory = cost.expect("item_scraped_count", self._site.size).streaming
        return (
            f"{cost.cpu / self._site.size * 1e3:.3f} ms an item; {memory[0]:.0f} MB at the first, "
            f"{memory[-1]:.0f} at the last, {cost.peak:.0f} at the run's peak"
        )

    def _crawl(self, location: str, **settings: object):
        fixed = {"FRESHNESS_STORE": location, "FRESHNESS_NAMESPACE": NAMESPACE}
        settings["LOG_LEVEL"] = "ERROR"
        return crawl(self._site.url, **ADDON | fixed | {"FRESHNESS_EMIT": "changed"} | settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--pages", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()
    if any(size < 1000 or size % LIST_SIZE for size in options.pages):
        parser.error(f"--pages takes multiples of {LIST_SIZE}, from 1000 up")
    with tempfile.TemporaryDirectory() as folder, Catalogue(options.source, 0) as site:
        bench = Bench(site, Path(folder), options.runs)
        for size in options.pages:
            bench.measure(size)


if __name__ == "__main__":
    main()
