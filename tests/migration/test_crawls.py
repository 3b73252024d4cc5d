"""Crawls and verbs on what earlier releases stored."""

import json
from contextlib import closing

import pytest

from tests.crawling import QUIET, Crawls
from tests.migration import old, shop
from tests.stores.files import as_reader

LISTS = ["/", "/list/0", "/list/1"]
PRODUCTS = [f"/p/{number}" for number in range(12) if number != shop.UNLINKED]
FULL = {"FRESHNESS_MODE": "full", "FRESHNESS_BUDGET": None}

on_both_stores = pytest.mark.parametrize("kind", ["sqlite", "redis_server"])
on_stores_and_backups = pytest.mark.parametrize("kind", ["sqlite", "redis_server", "backup"])


@pytest.fixture
def upgraded(release, kind, old_store, site, tmp_path):
    """Makes crawls that go on where those of an earlier release ended."""
    site.pages = shop.pages(shop.DAYS)

    def make(name, held=()):
        if kind == "backup":
            imported = crawls.command("freshness", "import", str(release.files / f"{name}.backup"))
            assert f"Imported 16 pages into {name}" in imported.log
            crawls.settings["FRESHNESS_NAMESPACE"] = name
        else:
            stored = old_store(name)
            for path in held:
                stored.lease(old.KEYS[path])
            location, namespace = stored.place
            crawls.settings |= {"FRESHNESS_STORE": location, "FRESHNESS_NAMESPACE": namespace}
        if name != "paused":
            crawls.settings |= {"FRESHNESS_EMIT": name, "FRESHNESS_BUDGET": "1/run"}
        crawls.advance(shop.DAYS)
        return crawls

    with closing(Crawls(site, tmp_path, tmp_path / "imported")) as crawls:
        yield make


def pages(result):
    return sorted(path for path in result.paths if path in {*LISTS, *PRODUCTS, "/offer"})


def item(number):
    price = shop.pages(shop.DAYS)[f"/p/{number}"].partition('"price">')[2].partition("<")[0]
    return {"name": f"Product {number}", "price": price}


def changes(crawls, **settings):
    """Crawl, and list the change feed's records: the kind, the product's number, the old values."""
    path = crawls.folder / f"changes-{len(crawls.started)}.jsonl"
    crawls.run(shop.ShopSpider, FRESHNESS_CHANGES=str(path), **settings)
    records = map(json.loads, path.read_text().splitlines())
    return sorted((r["change"], int(r["item"]["name"].split()[1]), r["before"]) for r in records)


@on_stores_and_backups
def test_all_replays_each_page_that_has_a_stored_response(release, upgraded):
    crawls = upgraded("all")
    plain, run = crawls.plain(shop.ShopSpider), crawls.run(shop.ShopSpider)
    assert (run.data, run.signals) == (plain.data, [])
    assert set(run.statuses.values()) - {None} == {"unchanged"}
    if release == old.ONE:  # which stored no responses
        assert pages(run) == pages(plain)
        run = crawls.run(shop.ShopSpider)
    assert run.data == plain.data
    assert len(pages(run)) <= 2  # the start page, and the budget


@on_stores_and_backups
def test_changed_delivers_only_what_was_not_confirmed(release, upgraded):
    crawls = upgraded("changed")
    first = crawls.run(shop.ShopSpider)
    assert first.items == [item(shop.UNCONFIRMED)]
    needed = {*LISTS, f"/p/{shop.UNCONFIRMED}"} if release == old.ONE else {"/"}
    assert needed <= set(pages(first))
    assert len(pages(first)) <= len(needed) + 1
    everything = crawls.run(shop.ShopSpider, **FULL)
    assert (everything.items, len(pages(everything))) == ([], 15)


@on_both_stores
def test_a_page_that_an_old_worker_died_with_is_downloaded_and_delivered(upgraded):
    run = upgraded("changed", held=["/p/5"]).run(shop.ShopSpider, FRESHNESS_BUDGET="2/run")
    assert "/p/5" in run.paths
    assert run.data == [item(shop.UNCONFIRMED), item(5)]


@on_both_stores
@pytest.mark.parametrize("release", [old.TWO], ids=str)
def test_a_paused_job_goes_on(release, upgraded, tmp_path):
    old.unpack(release, tmp_path)
    run = upgraded("paused").run(shop.ShopSpider, days=0, JOBDIR="job")
    left = [f"Product {number}" for number in (0, 1, 2, 3, 4, 5, 7)]
    assert sorted(each["name"] for each in run.items) == ["Offer", *left]


@pytest.mark.parametrize(
    ("release", "kind", "emit", "key"),
    [
        (old.ONE, "sqlite", "all", None),
        (old.ONE, "sqlite", "changed", "name"),
        (old.TWO, "sqlite", "changed", "name"),
        (old.TWO, "redis_server", "all", "name"),
        (old.TWO, "cluster", "changed", "name"),
        (old.TWO, "backup", "changed", "name"),
        (old.TWO, "backup", "all", "name"),
    ],
    ids=str,
)
def test_the_change_feed_reports_only_what_is_new(release, upgraded, site, emit, key):
    def reprice(number):
        site.pages[f"/p/{number}"] = site.pages[f"/p/{number}"].replace('"price">', '"price">9')

    def changed(number):
        """Format 1's items are gone, and with them the old values."""
        return "changed", number, {} if release == old.ONE else {"price": f"10{number}"}

    crawls = upgraded(emit)
    crawls.settings |= {"FRESHNESS_ITEM_KEY": key, "FRESHNESS_KEEP_UNLINKED": "30d"}
    reprice(1)
    site.pages["/p/5"] = site.pages["/p/5"].replace("to last", "by hand")  # its item is as it was
    owed = [changed(shop.UNCONFIRMED)] * (emit == "changed")
    assert sorted(changes(crawls) + changes(crawls, **FULL)) == [changed(1), *owed]
    reprice(2)
    del site.pages["/p/4"]
    assert changes(crawls, **FULL) == [("changed", 2, {"price": "102"}), ("removed", 4, {})]


@pytest.mark.slow
def test_verbs_work_on_a_read_only_store(release, tmp_path):
    root = old.unpack(release, tmp_path)
    settings = {"FRESHNESS_STORE": str(root), "FRESHNESS_NAMESPACE": "all"}
    code = f"""
import os
from scrapy.cmdline import execute
from scrapy.settings import Settings
os.chdir({str(tmp_path)!r})
for words in ["status"], ["report", "-o", "report.html"], ["export", "all", "all.backup"]:
    try:
        execute(["scrapy", "freshness", *words], Settings({{**{QUIET!r}, **{settings!r}}}))
    except SystemExit as end:
        assert not end.code
"""
    assert "Exported 16 pages" in as_reader(root, code)
    assert "shop.example/p/1" in (tmp_path / "report.html").read_text()
