"""The code of docs/guides, run from the manual's own text."""

import json
import os
import re
import shlex
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs

import scrapy

from scrapy_freshness.config import Config
from tests.crawling import ShopSpider
from tests.website import Answer, html, redirect

ROOT = Path(__file__).parents[2]
GUIDES = "".join(path.read_text("utf-8") for path in (ROOT / "docs" / "guides").glob("*.md"))
BLOCKS = re.findall(r"```python\n(.*?)```", GUIDES, re.S)
IMPORTS = {"os": os, "scrapy": scrapy, "time": time}
IMPORTS |= {"UTC": UTC, "datetime": datetime, "timedelta": timedelta}


def defined(name, site=None):
    (code,) = [block for block in BLOCKS if re.search(rf"^(class|def) {name}\b", block, re.M)]
    exec(code.replace("https://shop.example", site.url("") if site else ""), module := {**IMPORTS})
    if site:
        module[name].allowed_domains = ["127.0.0.1"]
        # That check reads a callback's source file, and these callbacks have none.
        module[name].custom_settings = {"WARN_ON_GENERATOR_RETURN_VALUE": False}
    return module[name]


def enable(crawls, name, **settings):
    crawls.settings |= {"EXTENSIONS": {defined(name): 0}, "FRESHNESS_MODE": "full", **settings}


def test_the_settings_are_valid():
    groups = [
        dict(word.split("=", 1) for word in shlex.split(command) if word.startswith("FRESHNESS_"))
        for command in re.findall(r"^scrapy crawl .*", GUIDES, re.M)
    ]
    for block in BLOCKS:
        exec(block, module := {**IMPORTS})
        groups.append(module.get("custom_settings", module))
    groups = [group for group in groups if any(name.startswith("FRESHNESS_") for name in group)]
    assert len(groups) > 5
    for group in groups:
        assert Config.from_settings(group) != Config.from_settings({}), group


def test_details_follow_their_rows_versions(site, crawls):
    def publish(edited):
        rows = [{"id": n, "updated_at": 1 + (n == edited)} for n in range(500, 530)]
        for path, value in ("", rows), *((f"/{row['id']}", row) for row in rows):
            headers = {"Content-Type": "application/json"}
            site.pages[f"/api/orders{path}"] = Answer(json.dumps(value), headers=headers)
        return rows

    spider = defined("OrdersSpider", site)
    publish(edited=None)
    crawls.run(spider)
    rows, run = publish(edited=507), crawls.run(spider)
    assert sorted(run.items, key=lambda item: item["id"]) == rows
    assert len(run.fetched("/api/orders/")) <= 1 + run.stat("sample/pages") < 10


def test_a_login(site, crawls, monkeypatch):
    def login(hit):
        if hit.method == "GET":
            return html('<form><input name="csrf" value="c1"><input type="password"></form>')
        assert parse_qs(hit.body.decode())["csrf"] == ["c1"]
        return redirect("/invoices", **{"Set-Cookie": f"session=s3ss10n{len(site.hits)}"})

    def spider_run(**options):
        return crawls.run(defined("AccountSpider", site), **options)

    monkeypatch.setenv("SHOP_USER", "ann")
    monkeypatch.setenv("SHOP_PASSWORD", "correct-horse")
    site.pages["/login"] = login
    site.pages["/invoices"] = html(
        "".join(f'<a class="invoice" href="/i/{n}">{n}</a>' for n in range(20))
    )
    for number in range(20):
        page = html(f'<p class="total">{number}</p>', f"Invoice {number}")
        site.pages[f"/i/{number}"] = Answer(page, headers={"Cache-Control": "private, no-store"})
    first, second = spider_run(), spider_run()
    assert (second.data, len(second.data)) == (first.data, 20)
    assert second.fetched("/login") == ["/login", "/login"]
    assert len(second.fetched("/i/")) < 10


def test_a_forced_page_is_downloaded_in_every_run(site, crawls):
    site.pages["/"] = html("".join(f'<a class="region" href="/r/{n}">{n}</a>' for n in range(5)))
    site.pages |= {f"/r/{n}": html("<p>Prices for your region</p>", f"R{n}") for n in range(5)}
    runs = [crawls.run(defined("RegionSpider", site)) for _ in range(2)]
    assert [(len(run.fetched("/r/")), len(run.items)) for run in runs] == [(5, 5), (5, 5)]


def test_an_age_counts_from_the_download():
    request = scrapy.Request("https://shop.example/", meta={"freshness_fetched": 3 * 86_400})
    response = scrapy.http.Response(request.url, request=request)
    assert defined("posted")(response, 2) == datetime(1970, 1, 2, tzinfo=UTC)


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
