"""What changed, as `scrapy freshness changes`, `explain` and the report show it."""

import datetime
import decimal
import json
from pathlib import Path

from parsel import Selector
from scrapy import Request

from scrapy_freshness.pages.page import Record
from tests.crawling import ShopSpider
from tests.crawls.test_secrets import SECRET, everything_stored
from tests.crawls.test_verdicts import Api, Paged
from tests.report.test_report import MARKUP, report, rows
from tests.report.verbs import contents, explain, output, printed, status
from tests.stores.files import as_reader
from tests.website import html

FULL = {"FRESHNESS_MODE": "full"}


def listed(crawls, *arguments):
    return json.loads(output(crawls, "changes", "shop", "--json", *arguments))


def excerpts(crawls):
    records = map(Record.load, contents(crawls)[0]["record"].values())
    return {r.url.removeprefix(crawls.site.url("")): r.excerpt for r in records if r.excerpt}


def test_additions_do_not_bury_the_rest(site, shop, crawls_on_each_store):
    crawls, feed = crawls_on_each_store, crawls_on_each_store.folder / "changes.jsonl"
    crawls.settings |= FULL | {"FRESHNESS_CHANGES": str(feed)}
    crawls.run(ShopSpider)
    shop.lists[0].remove(4)
    shop.reprice(3)
    crawls.run(ShopSpider)
    shop.prices |= dict.fromkeys(range(50, 55), 1)
    shop.lists[0] += range(50, 55)
    shop.publish()
    crawls.run(ShopSpider)
    text = printed(crawls, "changes", "--limit", "2")
    assert text.splitlines()[:12] == [
        "Items of scrapybot/shop: 1 changed, 1 removed, 25 added.",
        "",
        "Changed",
        f"  2030-03-19 17:46 UTC  {site.url('/p/3')}",
        '    name: "Product 3"',
        '    price: "103" -> "1103"',
        "",
        "Removed",
        f"  2030-03-19 17:46 UTC  {site.url('/p/4')}",
        '    name: "Product 4", price: "104"',
        "",
        "Added",
    ]
    assert (text.count("2030-03-20"), text.count("and 23 more")) == (2, 1)
    records = listed(crawls)
    assert sorted(map(json.dumps, records)) == sorted(feed.read_text().splitlines())
    times = [record["time"] for record in records]
    assert times == sorted(times, reverse=True)
    assert (len(listed(crawls, "--since", "36h")), len(listed(crawls, "--limit", "1"))) == (7, 3)
    crawls.advance(8)
    assert "No item of scrapybot/shop in the last 7 days" in output(crawls, "changes", "--since=7d")


def test_bad_input_and_a_crawl_that_keeps_no_items(shop, crawls):
    assert "run the spider first" in output(crawls, "changes", "shop", code=1)
    assert 'such as "12h"' in output(crawls, "changes", "--since", "soon", code=2)
    assert "1 or more" in output(crawls, "changes", "--limit", "0", code=2)
    crawls.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_REPLAY": "lists"}
    crawls.run(ShopSpider)
    assert "no items are kept" in output(crawls, "changes", code=1)


def test_on_a_read_only_store(shop, crawls):
    crawls.run(ShopSpider)
    root = crawls.settings["FRESHNESS_STORE"]
    words = ["scrapy", "freshness", "changes", "-s", f"FRESHNESS_STORE={root}"]
    code = f"from scrapy.cmdline import execute; execute({words!r})"
    assert "0 changed, 0 removed, 20 added" in as_reader(Path(root), code)


def test_any_value_is_shown_as_text(shop, crawls):
    class Odd(ShopSpider):
        def parse_product(self, response):
            price = response.css(".price::text").get()
            yield {
                f"{MARKUP}\nname": f"{MARKUP}\u202e\ud800\nforged {price}",
                "long": f"{'before ' * 500}{price}{' after' * 500}",
                "price": decimal.Decimal(price),
                "others": [b"\xff", {(1, 2): {3}}, float("nan"), datetime.date(2020, 1, 2), 2**70],
            }

    crawls.run(Odd)
    shop.reprice(3)
    crawls.run(Odd, **FULL)
    for words in ["changes"], ["explain", crawls.site.url("/p/3")]:
        text = printed(crawls, *words)
        assert 'price: "103" -> "1103"' in text
        assert "before 1103 after" in " ".join(text.split())
        assert all(line.isprintable() and len(line) < 250 for line in text.split("\n"))
        assert not [line for line in text.split("\n") if line.startswith(("name", "forged"))]
    others = ["b'\\xff'", {"(1, 2)": [3]}, "nan", "2020-01-02", 2**70]
    (page,) = json.loads(explain(crawls, "/p/3", "--json"))["pages"]
    assert page["item_changes"] == listed(crawls)[:1]
    assert page["item_changes"][0]["item"]["others"] == others
    page = report(crawls)
    assert (Selector(page).css("img, script"), "\x1b" in page) == ([], False)
    assert "<img src=/leak>" in rows(page, "Latest changes")[0][1]


def test_explain_and_the_report_show_values_or_else_text(site, shop, crawls):
    class Reader(ShopSpider):
        def parse(self, response):
            yield from super().parse(response)
            yield response.follow("/hours", self.parse_list)

    for notice in "Always open.", "Closed on Mondays.", "Closed &lt;b&gt;today.":
        shop.reprice(3)
        site.pages["/"] = site.pages["/"].replace("Welcome", notice)
        site.pages["/hours"] = html(f"<p>Our shop is in the old town.<p>{notice}")
        crawls.run(Reader, **FULL)
    assert excerpts(crawls).keys() == {"/", "/hours"}
    assert "Its items" not in explain(crawls, "/p/2")
    text = explain(crawls, "/p/3")
    assert 0 < text.index('price: "2103" -> "3103"') < text.index('price: "1103" -> "2103"')
    assert "17:46 UTC - Closed on Mondays. + Closed <b>today." in explain(crawls, "/hours")
    assert "+ Closed <b>today. to the shop" in explain(crawls, "/")  # of no matter to the spider
    page = Selector(report(crawls))
    assert set(page.css("del::text").getall()) == {'"2103"', "Closed on Mondays."}
    assert set(page.css("ins::text").getall()) == {'"3103"', "Closed <b>today."}


def test_an_excerpt_is_short_and_holds_no_secret(site, crawls):
    class Reader(ShopSpider):
        def parse(self, response):
            for path in "/long", "/account", "/gate":
                yield response.follow(path, self.read)

        def read(self, response):
            if token := response.css("#token::text").get():
                headers = {"Authorization": f"Bearer {token}"}
                yield Request(f"{self.base}/inner", self.read, headers=headers)

    token = "9f8Qw3Zr7Lk2Vb6Nm1Xc5Ht4"
    for day in "Monday", "Friday":
        lines = (f"<p>{n} {'So it goes on. ' * 50}{day} {'And on. ' * 50}" for n in "abcdefgh")
        secret = f"Your key is {SECRET}." * (day == "Friday")
        given = f'<p id="token">{token}</p>' * (day == "Friday")
        site.pages = {
            "/": html("<p>Welcome."),
            "/long": html("".join(lines)),
            "/account": html(f"<p>We open on {day}. {secret}"),
            "/gate": html(f"<p>We open on {day}.</p>{given}"),
            "/inner": html("<p>Come in."),
        }
        crawls.run(Reader, SHOP_API_KEY=SECRET, **FULL)
    kept = excerpts(crawls)["/long"]
    for day, lines in ("Monday", kept.removed), ("Friday", kept.added):
        assert [len(line) < 110 and day in line for line in lines] == [True] * 3
    stored = everything_stored(crawls.settings["FRESHNESS_STORE"])
    assert (SECRET.encode() in stored, token.encode() in stored) == (False, False)


def test_a_backup_keeps_the_log_and_the_values_to_compare_with(shop, crawls, store_location):
    crawls.settings |= FULL
    for _ in range(2):
        shop.reprice(3)
        crawls.run(ShopSpider)
    before = sorted(map(json.dumps, listed(crawls)))
    output(crawls, "export", "shop", "shop.backup")
    crawls.settings["FRESHNESS_STORE"] = store_location.replace("/store", "/other")
    output(crawls, "import", "shop.backup")
    assert (sorted(map(json.dumps, listed(crawls))), len(before)) == (before, 21)
    shop.lists[0].remove(4)
    shop.reprice(3)
    crawls.run(ShopSpider)
    news = {record["change"]: record["before"] for record in listed(crawls, "--since", "1h")}
    assert news == {"changed": {"price": "2103"}, "removed": {}}


def test_held_records_and_the_verdict_are_shown_until_the_site_recovers(site, crawls_on_each_store):
    crawls, api = crawls_on_each_store, Api()
    crawls.settings |= FULL | {"FRESHNESS_ITEM_KEY": "sku"}
    site.guard = api
    crawls.run(Paged)
    whole, api.prices = api.prices, dict.fromkeys(range(2, 60, 3), 1)
    crawls.run(Paged)
    found, finding = status(crawls), "The spider did not ask for 8 of its 12 pages."
    assert found["held"] == [{"change": "removed", "cause": "doubt", "records": 40}]
    assert found["last_run"]["verdict"] == "doubted"
    assert finding in found["last_run"]["findings"]
    group, page = "40 removed, because a run is doubted", Selector(report(crawls))
    for text in output(crawls, "status", "shop"), " ".join(page.css("aside ::text").getall()):
        assert ("doubted" in text, finding in text, group in text) == (True, True, True)
    assert f"Held back: {group}" in output(crawls, "changes", "shop")
    assert output(crawls, "changes", "shop", "--held", "--limit", 3).endswith(
        "and 37 more (see --limit)"
    )
    assert {record["change"] for record in listed(crawls)} == {"added"}
    held = listed(crawls, "--held")
    assert {record["item"]["sku"] for record in held} == set(range(60)) - set(range(59, -1, -3))
    assert {(record["change"], record["held"]) for record in held} == {("removed", "doubt")}

    api.prices = whole
    crawls.run(Paged)
    assert (status(crawls)["held"], status(crawls)["last_run"]["verdict"]) == ([], "ok")
    assert output(crawls, "changes", "shop", "--held") == "No record is held back."
    assert not Selector(report(crawls)).css("aside")
