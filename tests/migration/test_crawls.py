"""Crawls and verbs on what the first release stored."""

import json
from contextlib import closing

import pytest

from tests.crawling import Crawls
from tests.migration import old, shop
from tests.stores.files import as_reader

LISTS = ["/", "/list/0", "/list/1"]
PRODUCTS = [f"/p/{number}" for number in range(12) if number != shop.UNLINKED]
FULL = {"FRESHNESS_MODE": "full", "FRESHNESS_BUDGET": None}


@pytest.fixture(params=["sqlite", "redis", "backup"])
def upgraded(request, site, tmp_path, namespace):
    """Makes crawls that go on where those of the first release ended."""
    site.pages = shop.pages(shop.DAYS)

    def make(emit):
        if request.param == "redis":
            old.OnRedis(
                server := request.getfixturevalue("redis_server"), namespace, old.contents(emit)
            )
            crawls.settings |= {"FRESHNESS_STORE": server.url, "FRESHNESS_NAMESPACE": namespace}
        elif request.param == "sqlite":
            old.unpack(tmp_path)
            crawls.settings["FRESHNESS_NAMESPACE"] = emit
        else:
            imported = crawls.command("freshness", "import", str(old.FILES / f"{emit}.backup"))
            assert f"Imported 16 pages into {emit}" in imported.log
            crawls.settings["FRESHNESS_NAMESPACE"] = emit
        crawls.settings |= {"FRESHNESS_EMIT": emit, "FRESHNESS_BUDGET": "1/run"}
        crawls.advance(shop.DAYS)
        return crawls

    with closing(Crawls(site, tmp_path, tmp_path / "store")) as crawls:
        yield make


def pages(result):
    return sorted(path for path in result.paths if path in {*LISTS, *PRODUCTS, "/offer"})


def test_all_downloads_each_page_once_and_then_replays(upgraded):
    crawls = upgraded("all")
    plain = crawls.plain(shop.ShopSpider)
    first, second = crawls.run(shop.ShopSpider), crawls.run(shop.ShopSpider)
    assert first.data == second.data == plain.data
    assert pages(first) == pages(plain)
    assert set(first.statuses.values()) - {None} == {"unchanged"}
    assert first.signals == []
    assert len(pages(second)) <= 2  # the start page, and the budget


def test_changed_delivers_only_what_was_not_confirmed(upgraded):
    crawls = upgraded("changed")
    first = crawls.run(shop.ShopSpider)
    price = str(100 * shop.DAYS + shop.UNCONFIRMED)
    assert first.items == [{"name": f"Product {shop.UNCONFIRMED}", "price": price}]
    needed = [*LISTS, f"/p/{shop.UNCONFIRMED}"]
    assert [path for path in pages(first) if path in needed] == needed
    assert len(pages(first)) <= len(needed) + 1
    second = crawls.run(shop.ShopSpider)
    assert second.items == []
    assert len(pages(second)) <= 2
    everything = crawls.run(shop.ShopSpider, FRESHNESS_MODE="full", FRESHNESS_BUDGET=None)
    assert (everything.items, len(pages(everything))) == ([], 15)


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_verbs_work_on_a_read_only_store(crawls, tmp_path, is_upgraded):
    root = old.unpack(tmp_path)
    settings = {"FRESHNESS_STORE": str(root), "FRESHNESS_NAMESPACE": "all"}
    if is_upgraded:
        assert crawls.command("freshness", "status", **settings).exit_code == 0
    code = f"""
import os
from scrapy.cmdline import execute
from scrapy.settings import Settings
os.chdir({str(tmp_path)!r})
for words in ["status"], ["report", "-o", "report.html"], ["export", "all", "all.backup"]:
    try:
        execute(["scrapy", "freshness", *words], Settings({settings!r}))
    except SystemExit as end:
        assert not end.code
"""
    assert "Exported 16 pages" in as_reader(root, code)
    assert "shop.example/p/1" in (tmp_path / "report.html").read_text()


def changes(crawls, **settings):
    """Those of one run: their kind, the product's number and the old values."""
    path = crawls.folder / f"changes-{len(crawls.started)}.jsonl"
    crawls.run(shop.ShopSpider, FRESHNESS_CHANGES=str(path), **settings)
    records = map(json.loads, path.read_text().splitlines())
    return sorted((r["change"], int(r["item"]["name"].split()[1]), r["before"]) for r in records)


@pytest.mark.parametrize("key", [None, "name"])
@pytest.mark.parametrize("emit", ["all", "changed"])
@pytest.mark.parametrize("upgraded", ["sqlite"], indirect=True)
def test_no_unchanged_item_is_called_added(upgraded, site, emit, key):
    def reprice(number):
        site.pages[f"/p/{number}"] = site.pages[f"/p/{number}"].replace('"price">', '"price">9')

    crawls = upgraded(emit)
    crawls.settings["FRESHNESS_ITEM_KEY"] = key
    reprice(1)
    site.pages["/p/5"] = site.pages["/p/5"].replace("to last", "by hand")  # its item is as it was
    # The first release's items are gone, and with them the old values.
    owed = [("changed", shop.UNCONFIRMED, {})] * (emit == "changed")
    assert sorted(changes(crawls) + changes(crawls, **FULL)) == [("changed", 1, {}), *owed]
    reprice(2)
    del site.pages["/p/4"]
    assert changes(crawls, **FULL) == [("changed", 2, {"price": "102"}), ("removed", 4, {})]
