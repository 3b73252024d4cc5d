"""Writes the files in `format_1`, whose README says how to run this."""

import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import shop

from tests.crawling import Crawls
from tests.website import Site

OUT = Path(__file__).absolute().parent / "format_1"


def make(folder, emit):
    with closing(Site()) as site, closing(Crawls(site, folder, folder.parent / "store")) as crawls:
        crawls.settings |= {"FRESHNESS_NAMESPACE": emit}
        (folder / "weights.csv").write_text(f"url,weight\n{shop.BASE}/p/1,5\n{shop.BASE}/p/2,3\n")
        assert crawls.command("freshness", "importance", "weights.csv").exit_code == 0
        crawls.settings |= {
            "FRESHNESS_EMIT": emit,
            "FRESHNESS_SITEMAPS": [f"{shop.BASE}/sitemap.xml"],
            "FRESHNESS_BUDGET": "6/day",
            "FRESHNESS_KEEP_UNLINKED": "30d",
            "FRESHNESS_PAGERANK": True,
        }
        for day in range(1, shop.DAYS + 1):
            site.pages = shop.pages(day)
            dies = emit == "changed" and day == shop.DAYS
            pipelines = {shop.DiesAtTheEnd: 1} if dies else {}
            mode = "full" if day == shop.DAYS - 1 else "batch"  # so that it sees the lost link
            result = crawls.run(
                shop.ShopSpider, errors=dies, ITEM_PIPELINES=pipelines, FRESHNESS_MODE=mode
            )
            print(f"{emit}, day {day}: {len(result.hits)} requests, {len(result.items)} items")
        assert crawls.command("freshness", "export", str(OUT / f"{emit}.backup")).exit_code == 0


with TemporaryDirectory() as temporary:
    for name in "all", "changed":
        Path(temporary, name).mkdir()
        make(Path(temporary, name), name)
    with tarfile.open(OUT / "store.tar.xz", "w:xz") as archive:
        archive.add(Path(temporary, "store"), "store")
