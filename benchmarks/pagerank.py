"""PageRank beside networkx, and the memory that weighing a large store by it takes.

    python benchmarks/pagerank.py

The links are random, with a few pages drawing most of them, and a tenth of the pages have none.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from contextlib import closing

import numpy as np

from scrapy_freshness.importance.links import Links
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import MEMORY, open_store
from scrapy_freshness.stores.protocol import Write

BATCH = 10_000


def fill(store, pages, links):
    """Yields each page's key and the keys that it links to, as they are stored."""
    rng = np.random.default_rng(1)
    keys = np.unique(rng.integers(2, 2**64, pages, np.uint64))
    popular = rng.permutation(keys)
    for start in range(0, pages, BATCH):
        batch = keys[start : start + BATCH].tolist()
        counts = rng.poisson(links / pages / 0.9, len(batch)) * (rng.random(len(batch)) < 0.9)
        targets = popular[(pages * rng.random(counts.sum()) ** 3).astype(int)].tolist()
        writes, ends = [], np.cumsum(counts).tolist()
        for key, count, end in zip(batch, counts.tolist(), ends, strict=True):
            own = sorted(set(targets[end - count : end]))
            flags = Flag.SEEN | Flag.HAS_LINKS * bool(own) | Flag.START * (key == keys[0])
            summary = Summary(flags=int(flags)).dump()
            writes.append(Write(key, summary, links=np.array(own, "<u8").tobytes()))
            yield key, own
        store.restore(writes)


def rank(store):
    """The pages' keys and ranks, and the CPU seconds from reading the links to having the ranks."""
    table = PageTable(store)
    table.refresh()
    began = time.process_time()
    ranks = Links(store, ranked=True).ranks(table)
    return table.keys, ranks.astype(float) / len(table), time.process_time() - began


def compare(pages, links):
    import networkx
    import scipy.sparse  # noqa: F401  (so that neither side is timed importing it)

    with closing(open_store(MEMORY, "pagerank")) as store:
        graph = dict(fill(store, pages, links))
        keys, ranks, seconds = rank(store)
    began = time.process_time()
    theirs = networkx.pagerank(networkx.DiGraph(graph), tol=1e-10 / pages, max_iter=1000)
    ratio = (time.process_time() - began) / seconds
    error = np.abs(ranks - [theirs[key] for key in keys.tolist()]).sum()
    print(f"{pages:,} pages: the differences from networkx sum to {error:.1e}.")
    print(f"networkx takes {ratio:.1f} times the CPU to build its graph and rank it.")


def measure(folder):
    with closing(open_store(folder, "pagerank")) as store:
        *_, seconds = rank(store)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{seconds:.1f} s of CPU, and a peak of {peak:.0f} MB for the whole process.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=int, default=1_000_000)
    parser.add_argument("--links", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with closing(open_store(folder, "pagerank")) as store:
            links = sum(len(own) for _, own in fill(store, options.pages, options.links))
        print(f"{options.pages:,} pages and {links:,} links in SQLite:", end=" ", flush=True)
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(folder,))
        process.start()
        process.join()
    compare(options.pages // 50, options.links // 50)


if __name__ == "__main__":
    main()
