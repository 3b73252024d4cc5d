"""CPU for each real page, beside plain Scrapy and scrapy-redis, with two CSS selectors a page.

    python -m benchmarks.cpu FOLDER_OR_TAR

The pages are histories as in benchmarks/detection.py. Needs Linux, redis-server and
`pip install -e ".[bench,dev]"`.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.catalogue import LIST_SIZE, Catalogue
from benchmarks.crawl import ADDON, Cost, crawl
from tests.servers import RedisServer

PLAIN = "plain Scrapy"
ITEMS = "item_scraped_count"


def server_cpu(server: RedisServer) -> float:
    report = server.command("INFO")
    return report["used_cpu_user"] + report["used_cpu_sys"]


def one_pass(site: Catalogue, redis: RedisServer, folder: Path) -> Iterator[tuple[str, Cost]]:
    redis.command("FLUSHALL")
    site.edition = 0
    yield PLAIN, crawl(site.url).expect(ITEMS, site.size)
    peer = crawl(
        site.url,
        SCHEDULER="scrapy_redis.scheduler.Scheduler",
        DUPEFILTER_CLASS="scrapy_redis.dupefilter.RFPDupeFilter",
        REDIS_URL=redis.url,
        LOG_LEVEL="ERROR",  # it calls what Scrapy has deprecated
    )
    yield "scrapy-redis", peer.expect(ITEMS, site.size)
    for name, store in ("SQLite", tempfile.mkdtemp(dir=folder)), ("Redis", redis.url):
        settings, site.edition = {**ADDON, "FRESHNESS_STORE": store}, 0
        new = crawl(site.url, **settings)
        yield f"{name}: new", new.expect("freshness/requests/new", site.size)
        site.edition = 1
        for case in "changed bytes", "identical bytes":
            again = crawl(site.url, FRESHNESS_BUDGET="100%/run", **settings)
            yield f"{name}: {case}", again.expect("freshness/requests/revisited", site.size)
        # With so low a target, the lists are fetched and every request on them is skipped.
        skipping = crawl(site.url, FRESHNESS_TARGET=0.001, **settings).expect(ITEMS, site.size)
        yield f"{name}: skipped", skipping.expect("freshness/requests/skipped", site.size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--pages", type=int, default=1000, help=f"a multiple of {LIST_SIZE}")
    parser.add_argument("--passes", type=int, default=3, help="the best of them counts")
    options = parser.parse_args()
    if options.pages < 1 or options.pages % LIST_SIZE or options.passes < 1:
        parser.error(f"give at least one pass, and a multiple of {LIST_SIZE} pages")
    rows = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        Catalogue(options.source, options.pages) as site,
        RedisServer(Path(folder, "redis"), aof=True) as redis,
    ):
        print(f"{site.size} products, made of {site.describe()}")
        for _ in range(options.passes):
            before = server_cpu(redis)
            for name, cost in one_pass(site, redis, Path(folder)):
                after = server_cpu(redis)
                rows[name].append((cost.cpu, cost.startup, after - before))
                before = after
    plain, each = min(rows[PLAIN])[0], 1000 / site.size
    print(f"{'':24}{'ms a page':>12}{'ratio':>8}{'start-up, s':>14}{'in Redis, ms':>14}")
    for name, passes in rows.items():
        cpu, startup, server = map(min, zip(*passes, strict=True))
        shown = f"{server * each:14.2f}" if "redis" in name.lower() else ""
        print(f"{name:24}{cpu * each:12.2f}{cpu / plain:8.2f}{startup:14.2f}{shown}")


if __name__ == "__main__":
    main()
