"""The recipes of docs/changes.md, run from the manual's own code."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.crawling import ShopSpider
from tests.website import Answer

MANUAL = (Path(__file__).parents[2] / "docs" / "changes.md").read_text("utf-8")


def enable(crawls, name, **settings):
    (code,) = [b for b in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if f"class {name}:" in b]
    exec(code, module := {})
    crawls.settings |= {"EXTENSIONS": {module[name]: 0}, "FRESHNESS_MODE": "full", **settings}


def test_a_price_alert(site, shop, crawls, monkeypatch):
    def alerts(**options):
        hits = crawls.run(ShopSpider, **options).hits
        return [json.loads(hit.body)["text"] for hit in hits if hit.path == "/hook"]

    monkeypatch.setenv("no_proxy", "*")
    enable(crawls, "PriceAlert", ALERT_WEBHOOK=site.url("/hook"))
    site.pages["/hook"] = "ok"
    assert alerts() == []
    shop.reprice(3)
    site.pages["/p/5"] = site.pages["/p/5"].replace("Product 5", "Product V")
    assert alerts() == [f"{site.url('/p/3')}: 103 -> 1103"]
    shop.reprice(4)
    site.pages["/hook"] = Answer(status=503)
    alerts(errors=True)
    site.pages["/hook"] = "ok"
    assert [alerts(), alerts()] == [[f"{site.url('/p/4')}: 104 -> 1104"], []]


def test_a_table_is_kept_in_step(site, shop, crawls):
    class Products(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                yield {"sku": int(response.url.rpartition("/")[2]), **item}

    def assert_in_step(count):
        items = crawls.run(Products).items
        with closing(sqlite3.connect(crawls.folder / "shop.db")) as db:
            rows = db.execute("SELECT * FROM products ORDER BY sku").fetchall()
        assert (rows, len(rows)) == (sorted(tuple(item.values()) for item in items), count)

    enable(crawls, "Mirror", FRESHNESS_ITEM_KEY="sku")
    assert_in_step(20)
    shop.prices[50] = "'); DROP TABLE products; --"
    shop.lists[0] = [50, *shop.lists[0][1:]]
    shop.reprice(3)
    del site.pages["/p/5"]
    assert_in_step(19)
