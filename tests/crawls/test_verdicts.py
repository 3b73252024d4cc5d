"""The change feed does not cry wolf, and a run says when it has failed."""

import json
import random
import resource
import signal

import pytest
from scrapy.pipelines.files import FilesPipeline

from tests.crawling import Loopback, ShopSpider
from tests.crawls.test_changes import EMITS, FULL, Table, delist, kinds
from tests.website import Answer, Shop, html, redirect

JSON = {"Content-Type": "application/json"}
SIGN_IN = html("<form method=post><input name=user><input type=password></form>", "Sign in")


class Api:
    """Rows in pages of five."""

    def __init__(self, count=60):
        self.prices = dict.fromkeys(range(count), 1)

    def __call__(self, hit):
        page = int(hit.path.rpartition("=")[2])
        rows = [{"sku": sku, "price": price} for sku, price in self.prices.items()][::-1]
        body = {"rows": rows[5 * (page - 1) :][:5], "more": 5 * page < len(rows)}
        return Answer(json.dumps(body), headers=JSON)


class Paged(Loopback):
    paths = ["/rows?page=1"]

    def parse(self, response, page=1):
        yield from response.json()["rows"]
        if response.json()["more"]:
            yield response.follow(f"/rows?page={page + 1}", cb_kwargs={"page": page + 1})


def test_a_removal_waits_only_where_a_slip_could_explain_it(site, crawls):
    api = site.guard = Api()
    table = Table(crawls, "sku")
    table.run(Paged), table.run(Paged)
    del api.prices[57], api.prices[40]  # in the middle of the first page, and at the fourth's end
    told = [[(r["item"]["sku"], r["because"]) for r in table.run(Paged)] for _ in range(2)]
    assert told == [[(57, "unlisted")], [(40, "unlisted")]]
    assert (table.result.stat("verdict"), table.result.stat("requests/revisited/requested")) == (
        "ok",
        1,
    )


def test_a_usual_loss_is_no_cause_for_doubt(site, crawls):
    api, rng = Api(200), random.Random(1)
    site.guard, table = api, Table(crawls, "sku", **FULL)
    for _ in range(4):
        table.run(Paged)
        assert table.result.stat("verdict") == "ok"
        for sku in rng.sample(sorted(api.prices), len(api.prices) * 9 // 100):
            del api.prices[sku]


def test_a_held_record_needs_a_download_to_bear_it_out(site, shop, crawls):
    table = Table(crawls)
    table.run(), table.run()
    site.guard = lambda hit: (
        site.pages[hit.path].replace('"price"', '"cost"') if hit.path in site.pages else None
    )
    assert (table.run(**FULL), table.result.stat("verdict")) == ([], "doubted")
    assert "gone empty on most items: price" in table.result.log
    site.guard = None
    assert table.run(FRESHNESS_BUDGET="8/run") == []
    run = table.result
    assert (run.stat("requests/revisited"), run.stat("requests/revisited/recheck")) == (8, 8)
    assert run.stat("expected_freshness") < 0.5
    assert table.run() == []
    assert {item["price"] for item in table.result.items} == set(map(str, shop.prices.values()))


def test_a_row_that_lacks_a_field_waits_though_it_has_moved_to_another_page(site, crawls):
    api = site.guard = Api()
    table = Table(crawls, "sku", **FULL)
    table.run(Paged), table.run(Paged)
    whole, api.prices = api.prices, dict.fromkeys(range(0, 60, 2))
    assert (table.run(Paged), table.result.stat("verdict")) == ([], "doubted")
    assert "same FRESHNESS_ITEM_KEY" not in table.result.log
    api.prices = whole
    assert table.run(Paged) == []


def test_a_purge_is_borne_out_within_the_budget(site, crawls):
    shop, table = Shop(site, products=100), Table(crawls)
    table.run(), table.run()
    for number in range(0, 100, 3):
        site.pages[f"/p/{number}"] = Answer("No", 410)
    table.run(errors=True, **FULL)
    assert (len(table.rows), table.result.stat("verdict")) == (len(shop.prices), "doubted")
    for _ in range(9):
        table.run(errors=True, FRESHNESS_BUDGET="30/run")
        assert table.result.stat("requests/revisited") <= 30
    assert len(table.rows) == 66


def test_one_field_that_goes_empty_is_an_ordinary_change(site, shop, crawls):
    table = Table(crawls, CLOSESPIDER_PAGECOUNT=23, **FULL)
    table.run()
    site.pages["/p/3"] = site.pages["/p/3"].replace('"price"', '"cost"')
    assert [record["before"] for record in table.run()] == [{"price": "103"}]


class TakesAnyPage(ShopSpider):
    def parse_product(self, response):
        path = response.meta.get("redirect_urls", [response.url])[0].rpartition("/")[2]
        yield {"name": f"Product {path}", "price": response.css(".price::text").get()}


@pytest.mark.parametrize("trouble", ["login form", "one login form", "401", "start page", "floor"])
def test_a_run_that_fails_says_so(site, shop, crawls, trouble):
    table = Table(crawls, RETRY_ENABLED=False)
    table.run(TakesAnyPage)
    site.pages["/login"], is_product = SIGN_IN, lambda hit: hit.path.startswith("/p/")
    site.guard = {
        "login form": lambda hit: is_product(hit) and redirect(f"/login?next={hit.path}"),
        "one login form": lambda hit: is_product(hit) and redirect("/login"),
        "401": lambda hit: is_product(hit) and Answer("No", 401),
        "start page": lambda hit: Answer("No", 503),
        "floor": lambda hit: is_product(hit) and Answer("No", 503),
    }[trouble]
    floor = "90%" if trouble == "floor" else None
    assert table.run(TakesAnyPage, errors=True, FRESHNESS_FLOOR=floor) == []
    run = table.result
    assert (run.exit_code, run.stat("verdict"), run.stats["finish_reason"]) == (
        1,
        "failed",
        "finished",
    )
    site.guard = None
    assert (table.run(TakesAnyPage, FRESHNESS_FLOOR=floor), table.result.stat("verdict")) == (
        [],
        "ok",
    )


@pytest.mark.parametrize("status", [403, 500])
def test_a_response_stands_in_for_three_runs_and_a_week_and_never_in_full_mode(
    site, shop, crawls, status
):
    table = Table(crawls, RETRY_ENABLED=False)
    table.run()
    site.pages["/p/3"] = Answer("No", status)
    assert (table.run(**FULL), len(table.result.items)) == ([], 19)
    seen = [(kinds(table.run(days=days)), len(table.result.items)) for days in (1, 1, 4, 2, 1)]
    removed = {"removed": 1} if status == 403 else {}
    assert seen == [({}, 20), ({}, 20), ({}, 20), (removed, 19), ({}, 19)]
    shop.publish()
    assert kinds(table.run()) == ({"added": 1} if removed else {})


def test_a_removal_says_why(site, shop, crawls):
    table = Table(crawls, **FULL)
    table.run()
    delist(shop, 4)
    del site.pages["/p/5"]
    assert {r["item"]["name"][-1]: r["because"] for r in table.run()} == {
        "4": "unlisted",
        "5": "gone",
    }


@EMITS
def test_shuffled_lists_and_ignored_paths_are_no_change(shop, crawls, emit):
    class Tagged(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                draw = random.Random(f"{item} {self.settings['FRESHNESS_CLOCK']()}")
                offer = {"views": draw.random(), "sizes": self.settings["TEST_SIZES"]}
                yield item | {"tags": draw.sample("abcde", 5), "offer": offer, "views": 1}

    ignored = ["offer.views", "ofer.views"]
    table = Table(
        crawls, FRESHNESS_EMIT=emit, FRESHNESS_IGNORE_FIELDS=ignored, TEST_SIZES="SM", **FULL
    )
    counts = [crawls.run(Tagged) and len(table.read(once=False)) for _ in range(4)]
    assert counts[2:] == [0, 0]
    run = crawls.run(Tagged, TEST_SIZES="SML")
    assert len(table.read(once=False)) == 20
    assert "of this run had: ofer.views." in run.log


class WithFiles(ShopSpider):
    def parse_product(self, response):
        for item in super().parse_product(response):
            yield item | {"file_urls": [response.url.replace("/p/", "/files/")]}


@EMITS
def test_an_item_is_delivered_with_its_files_and_their_status_is_no_change(
    site, shop, crawls, emit
):
    files = {"ITEM_PIPELINES": {FilesPipeline: 1}, "FILES_STORE": str(crawls.folder / "files")}
    table, broken = Table(crawls, FRESHNESS_EMIT=emit, **files), {"/files/3", "/files/4"}
    site.guard = lambda hit: (
        hit.path.startswith("/files/") and Answer("A file", 404 if hit.path in broken else 200)
    )
    assert kinds(table.run(WithFiles, errors=True)) == {"added": 18}
    broken.remove("/files/3")
    (mended,) = table.run(WithFiles, errors=True)
    assert (mended["item"]["name"], len(mended["item"]["files"])) == ("Product 3", 1)
    (hopeless,) = table.run(WithFiles, errors=True)
    assert (hopeless["item"]["name"], hopeless["item"]["files"]) == ("Product 4", [])


@pytest.mark.parametrize("name", ["changes.jsonl", "changes.csv"])
def test_a_disk_that_fills_in_mid_line_loses_no_record(shop, crawls, name):
    class Cramped(ShopSpider):
        """No file may grow beyond a few more bytes than the feed has, which the store is under."""

        def __init__(self):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 333,) * 2)

    path = crawls.folder / name
    crawls.settings |= {"FRESHNESS_CHANGES": str(path), **FULL}
    crawls.run(ShopSpider)
    with path.open("a") as file:
        file.write("\n" * 5_000_000)
    shop.reprice(*shop.prices)
    full = crawls.run(Cramped, errors=True)
    assert (full.exit_code, full.stat("verdict"), path.read_text()[-1] != "\n") == (
        1,
        "failed",
        True,
    )
    crawls.run(ShopSpider)
    lines = [line for line in path.read_text().splitlines() if "changed" in line]
    assert all(line.count("changed") == 1 and line.endswith(("}", ",")) for line in lines)
    assert all(any(str(price) in line for line in lines) for price in shop.prices.values())


def test_the_feed_can_be_turned_off_and_a_list_is_refused(shop, crawls):
    crawls.run(ShopSpider, FRESHNESS_CHANGES=False)
    assert not (crawls.folder / "False").exists()
    run = crawls.run(ShopSpider, errors=True, FRESHNESS_CHANGES=["a.jsonl", "b.jsonl"])
    assert (run.exit_code, "give one URI" in run.log) == (1, True)
