"""The time that each verb takes on a store, start-up included.

    python -m benchmarks.verbs FOLDER_OR_TAR

The store is filled as for benchmarks/scale.py, and then crawled once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from benchmarks.catalogue import Catalogue, product_path
from benchmarks.crawl import ADDON, STORES, crawl, empty_store
from benchmarks.scale import NAMESPACE, SAMPLE, fill, size_of_site


def commands(site: Catalogue, folder: Path) -> list[list[str]]:
    weights = (f"{site.url}{product_path(n)},{n % 10 + 1}\n" for n in range(site.size))
    (folder / "weights.csv").write_text("url,weight\n" + "".join(weights))
    return [
        ["status"],
        ["explain", site.url + product_path(7)],
        ["report", "-o", "report.html"],
        ["changes", "--since", "36500d"],
        ["importance", "weights.csv"],
        ["export", "backup"],
        ["import", "backup", "-s", "FRESHNESS_NAMESPACE=copy"],
        ["refetch", "*/department-1/*"],
        ["forget", "*/department-2/*", "--yes"],
    ]


def time_verbs(site: Catalogue, size: int, kind: str) -> Iterator[tuple[str, float]]:
    settings = ADDON | {"FRESHNESS_NAMESPACE": NAMESPACE}
    with tempfile.TemporaryDirectory() as folder, empty_store(kind, folder) as store:
        fill(site, store, size, settings)
        site.day = 1
        crawl(site, FRESHNESS_STORE=store, **settings).expect("item_scraped_count", size)
        target = "-s", f"FRESHNESS_STORE={store}", "-s", f"FRESHNESS_NAMESPACE={NAMESPACE}"
        for verb, *arguments in commands(site, Path(folder)):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "scrapy", "freshness", verb, *target, *arguments],
                cwd=folder,
                env=os.environ | {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            yield verb, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--pages", type=size_of_site, nargs="+", default=[1000, 100_000])
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    options = parser.parse_args()
    cases, rows = list(product(options.stores, options.pages)), defaultdict(list)
    with Catalogue(options.source, 0, distinct=SAMPLE) as site:
        for kind, size in cases:
            for verb, seconds in time_verbs(site, size, kind):
                rows[verb].append(seconds)
    print(f"{'seconds':11}" + "".join(f"{f'{kind} {size:,}':>16}" for kind, size in cases))
    for verb, times in rows.items():
        print(f"{verb:11}" + "".join(f"{seconds:16.1f}" for seconds in times))


if __name__ == "__main__":
    main()
