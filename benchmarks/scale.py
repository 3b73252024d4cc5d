"""What a later run and the store cost as the pages grow.

    python -m benchmarks.scale FOLDER_OR_TAR

The store is filled directly. What is measured is a real crawl on it, a day later. The pages and
what is needed are as for benchmarks/cpu.py.
"""

import argparse
import os
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path

import redis

from benchmarks import filling
from benchmarks.catalogue import Catalogue
from benchmarks.crawl import ADDON, LIST_SIZE, LISTS, STORES, crawl, empty_store
from scrapy_freshness.stores import open_store

NAMESPACE = "scale"
SAMPLE = 200  # products that are really crawled, to be copied
SAMPLE_DAYS = 4  # in which their lists earn trust
YARDSTICK = 1000  # pages of plain Scrapy, before and after each run
STOPWATCH = {"benchmarks.planning.Stopwatch": 0}
REPLAY = {"all": {}, "lists": LISTS}
RUNS = {
    "batch": {},
    "changes": {"FRESHNESS_CHANGES": {os.devnull: {"format": "jsonlines"}}},
    "full": {"FRESHNESS_MODE": "full"},
    "continuous": {"FRESHNESS_MODE": "continuous"},  # its first pass
}


def plain_cpu(site: Catalogue) -> float:
    site.size = YARDSTICK
    return crawl(site).expect("item_scraped_count", YARDSTICK).cpu / YARDSTICK


def fill(site: Catalogue, store: str, size: int, settings: dict) -> None:
    with tempfile.TemporaryDirectory() as folder:
        site.size = SAMPLE
        for site.day in range(1 - SAMPLE_DAYS, 1):
            crawl(site, **settings | RUNS["full"], FRESHNESS_STORE=folder)
        site.size = size
        with (
            closing(open_store(folder, NAMESPACE)) as sample,
            closing(open_store(store, NAMESPACE)) as target,
        ):
            filling.fill(target, sample, site)


def stored_bytes(store: str) -> int:
    if store.startswith("redis://"):
        with redis.Redis.from_url(store) as client:
            return client.info()["used_memory"]
    return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


def measure(site: Catalogue, size: int, replay: str, kind: str, run: str) -> str:
    settings = ADDON | REPLAY[replay] | RUNS[run] | {"FRESHNESS_NAMESPACE": NAMESPACE}
    with tempfile.TemporaryDirectory() as folder, empty_store(kind, folder) as store:
        fill(site, store, size, settings)
        before = plain_cpu(site)
        site.size, site.day = size, 1
        cost = crawl(site, FRESHNESS_STORE=store, EXTENSIONS=STOPWATCH, **settings)
        cost.expect(f"freshness/requests/{'revisited' if run == 'full' else 'skipped'}", size // 2)
        if run != "continuous":
            cost.expect("item_scraped_count", size if replay == "all" else 1)
        cost.expect("freshness/items/changed", run == "changes")
        each, plain = cost.cpu / size, (before + plain_cpu(site)) / 2
        return (
            f"{cost.requests:10,}{cost.cpu:9.1f}{each * 1000:11.2f}{each / plain:7.2f}"
            f"{cost.peak:6.0f}{stored_bytes(store) / size / 1000:11.1f}"
            f"{cost.stats['planning'] / 1000 / cost.cpu:10.1%}"
        )


def size_of_site(text: str) -> int:
    if int(text) < 1000 or int(text) % LIST_SIZE:
        raise argparse.ArgumentTypeError(f"give a multiple of {LIST_SIZE}, from 1000 up")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--pages", type=size_of_site, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--replay", nargs="+", choices=REPLAY, default=REPLAY)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["batch"])
    options = parser.parse_args()
    print(
        "replay store  run            pages  requests   CPU, s  ms a page  ratio    MB  kB a page"
        "  planning"
    )
    with Catalogue(options.source, 0, distinct=SAMPLE) as site:
        cases = product(options.replay, options.stores, options.runs, options.pages)
        for replay, kind, run, size in cases:
            result = measure(site, size, replay, kind, run)
            print(f"{replay:7}{kind:7}{run:11}{size:9,}{result}", flush=True)


if __name__ == "__main__":
    main()
