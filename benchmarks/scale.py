"""What a later run and the store cost as the pages grow.

    python -m benchmarks.scale FOLDER_OR_TAR

The store is filled directly. What is measured is a real crawl on it, a day later. The pages and
what is needed are as for benchmarks/cpu.py.
"""

import argparse
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path

import redis

from benchmarks import filling
from benchmarks.catalogue import LIST_SIZE, Catalogue
from benchmarks.crawl import ADDON, LISTS, STORES, crawl, empty_store
from scrapy_freshness.stores import open_store

NAMESPACE = "scale"
SAMPLE = 200  # products that are really crawled, to be copied
YARDSTICK = 1000  # pages of plain Scrapy, before and after each run
REPLAY = {"all": {}, "lists": LISTS}


def plain_cpu(site: Catalogue) -> float:
    site.size = YARDSTICK
    return crawl(site).expect("item_scraped_count", YARDSTICK).cpu / YARDSTICK


def fill(site: Catalogue, store: str, size: int, settings: dict) -> None:
    with tempfile.TemporaryDirectory() as folder:
        site.size = SAMPLE
        for site.day in -1, 0:
            crawl(site, FRESHNESS_STORE=folder, FRESHNESS_MODE="full", **settings)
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


def measure(site: Catalogue, size: int, replay: str, kind: str) -> str:
    settings = ADDON | REPLAY[replay] | {"FRESHNESS_NAMESPACE": NAMESPACE}
    with tempfile.TemporaryDirectory() as folder, empty_store(kind, folder) as store:
        fill(site, store, size, settings)
        before = plain_cpu(site)
        site.size, site.day = size, 1
        cost = crawl(site, FRESHNESS_STORE=store, **settings)
        cost.expect("freshness/requests/skipped", size // 2)
        cost.expect("item_scraped_count", size if replay == "all" else 1)
        each, plain = cost.cpu / size, (before + plain_cpu(site)) / 2
        return (
            f"{cost.requests:10,}{cost.cpu:9.1f}{each * 1000:11.2f}{each / plain:7.2f}"
            f"{cost.peak:6.0f}{stored_bytes(store) / size / 1000:11.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--pages", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--replay", nargs="+", choices=REPLAY, default=REPLAY)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    options = parser.parse_args()
    if any(size < 1000 or size % LIST_SIZE for size in options.pages):
        parser.error(f"--pages takes multiples of {LIST_SIZE}, from 1000 up")
    print("replay store      pages  requests   CPU, s  ms a page  ratio    MB  kB a page")
    with Catalogue(options.source, 0, distinct=SAMPLE) as site:
        for replay, kind, size in product(options.replay, options.stores, options.pages):
            print(f"{replay:7}{kind:7}{size:9,}{measure(site, size, replay, kind)}", flush=True)


if __name__ == "__main__":
    main()
