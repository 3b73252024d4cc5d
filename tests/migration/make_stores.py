"""Writes the stores and backups of the release that runs it. See README.md."""

import socket
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import shop

from scrapy_freshness.stores.protocol import FORMAT
from tests.crawling import Crawls
from tests.website import Site

OUT = Path(__file__).absolute().parent / f"format_{FORMAT}"


def make(crawls, emit):
    crawls.settings |= {"FRESHNESS_NAMESPACE": emit}
    weights = f"url,weight\n{shop.BASE}/p/1,5\n{shop.BASE}/p/2,3\n"
    (crawls.folder / "weights.csv").write_text(weights)
    assert crawls.command("freshness", "importance", "weights.csv").exit_code == 0
    crawls.settings |= {
        "FRESHNESS_EMIT": emit,
        "FRESHNESS_SITEMAPS": [f"{shop.BASE}/sitemap.xml"],
        "FRESHNESS_BUDGET": "6/day",
        "FRESHNESS_KEEP_UNLINKED": "30d",
        "FRESHNESS_PAGERANK": True,
    }
    if FORMAT > 1:
        crawls.settings |= {"FRESHNESS_CHANGES": "changes.jsonl", "FRESHNESS_ITEM_KEY": "name"}
    for day in range(1, shop.DAYS + 1):
        crawls.site.pages = shop.pages(day)
        dies = emit == "changed" and day == shop.DAYS
        pipelines = {shop.DiesAtTheEnd: 1} if dies else {}
        mode = "full" if day == shop.DAYS - 1 else "batch"  # so that it sees the lost link
        result = crawls.run(
            shop.ShopSpider, errors=dies, ITEM_PIPELINES=pipelines, FRESHNESS_MODE=mode
        )
        print(f"{emit}, day {day}: {len(result.hits)} requests, {len(result.items)} items")
    assert crawls.command("freshness", "export", str(OUT / f"{emit}.backup")).exit_code == 0


def pause(crawls, namespace):
    crawls.site.pages = shop.pages(shop.DAYS)
    crawls.advance(shop.DAYS)
    result = crawls.run(
        shop.ShopSpider,
        days=0,
        FRESHNESS_NAMESPACE=namespace,
        JOBDIR="../job",
        CONCURRENT_REQUESTS=1,
        CLOSESPIDER_ITEMCOUNT=3,
    )
    print(f"{namespace}: {[item['name'] for item in result.items]}")


socket.gethostname = lambda: "machine"  # a worker that dies leaves it in the store
OUT.mkdir(exist_ok=True)
makers = {"all": make, "changed": make} | ({"paused": pause} if FORMAT > 1 else {})
with TemporaryDirectory() as temporary:
    for name, maker in makers.items():
        (folder := Path(temporary, name)).mkdir()
        with closing(Site()) as site, closing(Crawls(site, folder, f"{temporary}/store")) as crawls:
            maker(crawls, name)
    with tarfile.open(OUT / "store.tar.xz", "w:xz") as archive:
        for name in sorted({"store", "job"} & {path.name for path in Path(temporary).iterdir()}):
            archive.add(Path(temporary, name), name)
