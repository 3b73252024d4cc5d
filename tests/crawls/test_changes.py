"""Applied to a table, the change feed gives each run's whole output, with no needless record."""

import csv
import decimal
import json
import os
import random
import signal
import time
from collections import Counter

import pytest
import scrapy
from scrapy import Request
from scrapy.exceptions import DropItem

from scrapy_freshness import signals
from tests.crawling import Loopback, ShopSpider, wait_for
from tests.crawls.test_differential import RandomShop, RandomSpider
from tests.crawls.test_secrets import SECRET, everything_stored
from tests.website import Answer, Shop, html

EMITS = pytest.mark.parametrize("emit", ["all", "changed"])
FULL = {"FRESHNESS_MODE": "full"}


class Table:
    """A consumer of the change feed, which each run appends to one file."""

    def __init__(self, crawls, key="name", **settings):
        self.crawls, self.key, self.rows, self._read = crawls, key, {}, 0
        self.path = crawls.folder / "changes.jsonl"
        crawls.settings |= {"FRESHNESS_CHANGES": str(self.path), "FRESHNESS_ITEM_KEY": key}
        crawls.settings |= settings

    def run(self, spider=ShopSpider, **options):
        self.result = self.crawls.run(spider, **options)
        return self.read()

    def read(self, *, once=True):
        text = self.path.read_text() if self.path.exists() else ""
        end = text.rfind("\n") + 1
        records = [json.loads(line) for line in text[self._read : end].splitlines()]
        self._read = end
        for record in records if self.key else ():
            item = record["item"]
            old = self.rows.pop(item[self.key], None)
            if record["change"] != "removed":
                self.rows[item[self.key]] = item
            if once:
                assert (record["change"] == "added") == (old is None), record
                differing = {name: old[name] for name in old or () if old[name] != item[name]}
                assert record["before"] == differing
                assert bool(differing) == (record["change"] == "changed")
        return records

    def assert_holds(self, items):
        assert self.rows == {item[self.key]: item for item in items}


def kinds(records):
    return Counter(record["change"] for record in records)


def delist(shop, number):
    shop.lists[number % 2].remove(number)
    shop.publish()


@EMITS
def test_records(site, shop, crawls_on_each_store, emit):
    table = Table(crawls_on_each_store, FRESHNESS_EMIT=emit, **FULL)
    assert kinds(table.run()) == {"added": 20}
    shop.prices[50] = 7
    shop.lists[0].append(50)
    shop.reprice(3)
    delist(shop, 4)
    del site.pages["/p/5"]

    def record(change, number, now, **before):
        item = {"name": f"Product {number}", "price": now}
        time, url = "2030-03-19T17:46:40+00:00", site.url(f"/p/{number}")
        why = {"because": {4: "unlisted", 5: "gone"}[number]} if change == "removed" else {}
        return {"change": change, "url": url, "time": time, "item": item, "before": before} | why

    assert sorted(table.run(), key=lambda record: record["url"]) == [
        record("changed", 3, "1103", price="103"),
        record("removed", 4, "104"),
        record("removed", 5, "105"),
        record("added", 50, "7"),
    ]
    assert [table.result.stat(f"items/{kind}") for kind in ("added", "removed")] == [1, 2]
    assert table.run() == []
    shop.lists[0].append(4)
    shop.publish()
    assert kinds(table.run()) == {"added": 2}
    assert emit == "all" or len(table.result.items) == 2


@pytest.mark.parametrize("seed", range(6))
def test_random_sites_and_spiders(site, crawls, seed):
    rng, emit = random.Random(seed), ["all", "changed"][seed % 2]
    shop = site.guard = RandomShop(rng)
    traits = ["list items", "cb_kwargs", "api", "post", "related"]
    table = Table(crawls, "id", TEST_SHAPE=[t for t in traits if rng.random() < 0.5])
    crawls.settings |= {"FRESHNESS_EMIT": emit} | (FULL if emit == "changed" else {})
    last = {}
    for _ in range(6):
        table.run(RandomSpider)
        whole = table.result if emit == "all" else crawls.plain(RandomSpider)
        now = {item["id"]: item for item in whole.items}
        if table.result.stat("verdict") == "ok":  # but a removal may wait one run
            assert now.items() <= table.rows.items() <= (last | now).items()
        last = now
        shop.edit()


class Rows(Loopback):
    paths = ["/page/0"]

    def parse(self, response):
        for row in response.css("tr"):
            yield dict(zip(("name", "price"), row.css("td::text").getall(), strict=True))
        yield from response.follow_all(css="a[rel=next]")


def paginate(site, rows):
    def page(hit):
        start = int(hit.path[6:]) * 4
        cells = "".join(f"<tr><td>{name}<td>{price}" for name, price in rows[start : start + 4])
        more = f'<a rel="next" href="/page/{start // 4 + 1}">Next</a>' * (start + 4 < len(rows))
        return html(f"<table>{cells}</table>{more}", "Offers")

    site.guard = page


@EMITS
@pytest.mark.parametrize("key", ["name", None])
def test_a_row_that_only_moves_has_not_changed(site, crawls, emit, key):
    paginate(site, rows := [(f"row {number}", number) for number in range(12)])
    table = Table(crawls, key, FRESHNESS_EMIT=emit, **FULL)
    table.run(Rows)
    rows.insert(0, ("top", 1))
    assert [record["item"]["name"] for record in table.run(Rows)] == ["top"]
    assert len(table.result.items) == (13 if emit == "all" else 1)
    del rows[1:3]
    rows[5] = rows[5][0], 99
    assert kinds(table.run(Rows)) == {"removed": 2, "changed" if key else "added": 1}
    assert len(table.result.items) == (11 if emit == "all" else 1)
    # Without a key, the edited row's old self is lost at the edge of a page.
    assert kinds(table.run(Rows)) == ({} if key else {"removed": 1})


def test_without_a_key_a_pages_only_item_is_known_by_its_page(shop, crawls):
    class Prices(ShopSpider):
        def parse_product(self, response):
            yield {"price": response.css(".price::text").get(), "scraped": time.time()}

    shop.prices = dict.fromkeys(shop.prices, 5)
    shop.publish()
    table = Table(crawls, None, **FULL)
    assert kinds(table.run(Prices)) == {"added": 20}
    shop.reprice(3)
    (record,) = table.run(Prices)
    assert (record["url"][-4:], record["before"]) == ("/p/3", {"price": "5"})
    assert record["item"].keys() == {"price", "scraped"}


class Offer(scrapy.Item):
    name = scrapy.Field(serializer=str.upper)
    price = scrapy.Field()


class Converting:
    def process_item(self, item):
        if item["name"] == "Product 7":
            raise DropItem("unwanted")
        return Offer(name=item["name"], price=decimal.Decimal(item["price"]) / 2)


@EMITS
def test_items_are_as_the_feeds_get_them_and_signals_carry_the_same(shop, crawls, emit):
    class Listening(ShopSpider):
        @classmethod
        def from_crawler(cls, crawler):
            spider = super().from_crawler(crawler)
            for name in (signals.item_changed, signals.item_removed):
                crawler.signals.connect(spider.hear, name)
            return spider

        async def hear(self, change, item, before):
            print("heard", change, item, before)

    table = Table(crawls, FRESHNESS_EMIT=emit, ITEM_PIPELINES={Converting: 1}, **FULL)
    assert len(table.run(Listening)) == 19
    shop.reprice(2, 7)
    delist(shop, 4)
    assert kinds(table.run(Listening)) == {"changed": 1, "removed": 1}
    assert [line for line in table.result.log.splitlines() if line.startswith("heard")] == [
        "heard changed {'name': 'PRODUCT 2', 'price': Decimal('551')} {'price': Decimal('51')}",
        "heard removed {'name': 'PRODUCT 4', 'price': Decimal('52')} {}",
    ]


class Alerting(ShopSpider):
    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        crawler.signals.connect(spider.alert, signals.item_changed)
        return spider

    def alert(self, item, before):
        assert not self.settings.getbool("TEST_DOWN")
        print("alert", before["price"], item["price"])


def test_a_change_whose_handler_fails_comes_again(shop, crawls):
    crawls.run(Alerting)
    shop.reprice(2)
    crawls.run(Alerting, errors=True, TEST_DOWN=True, **FULL)
    assert ["alert 102 1102" in crawls.run(Alerting).log for _ in range(2)] == [True, False]


@pytest.mark.parametrize("trouble", ["404", "no links", "no items", "cut short", "error"])
def test_a_bad_run_removes_nothing(site, shop, crawls, trouble):
    class Guarded(ShopSpider):
        def parse_product(self, response):
            assert not self.settings.getbool("TEST_ERROR")
            if response.css(".price"):
                yield from super().parse_product(response)

    table = Table(crawls, **FULL)
    table.run(Guarded)
    delist(shop, 4)
    prefix, answer = {
        "404": ("/p/", lambda path: Answer("No", 404)),
        "no links": ("/list/", lambda path: html(f"<p>Nothing in {path} today.</p>")),
        "no items": ("/p/", lambda path: site.pages[path].replace('"price"', '"cost"')),
    }.get(trouble, ("none", None))
    site.guard = lambda hit: answer(hit.path) if hit.path.startswith(prefix) else None
    settings = {"CLOSESPIDER_ITEMCOUNT": 3 * (trouble == "cut short"), "CONCURRENT_REQUESTS": 2}
    records = table.run(Guarded, errors=True, TEST_ERROR=trouble == "error", **settings)
    assert len(records) == (trouble == "error")  # the lists were read in full
    site.guard = None
    assert [record["item"]["name"] for record in records + table.run(Guarded)] == ["Product 4"]


def test_items_that_stay_away_are_removed_in_the_end(site, shop, crawls):
    class Guarded(ShopSpider):
        def parse_product(self, response):
            if response.css(".price"):
                yield from super().parse_product(response)

    table = Table(crawls, **FULL)
    table.run(Guarded)
    site.guard = lambda hit: site.pages[hit.path].replace('"price"', '"cost"')
    assert [len(table.run(Guarded)) for _ in range(4)] == [0, 0, 20, 0]


@EMITS
def test_a_key_that_is_set_later_calls_nothing_added_or_removed(shop, crawls, emit):
    crawls.settings |= {"FRESHNESS_EMIT": emit, **FULL}
    crawls.run(ShopSpider)
    table = Table(crawls)
    assert table.run() == []
    table.rows = {item["name"]: item for item in crawls.plain(ShopSpider).items}
    shop.reprice(3)
    delist(shop, 4)
    assert kinds(table.run()) == {"changed": 1, "removed": 1}


def test_missing_and_shared_keys_get_one_warning_and_lose_nothing(shop, crawls):
    class Careless(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                number = int(item["name"].split()[1])
                yield item | {"sku": None if number < 3 else min(number, 17)}

    crawls.settings |= FULL
    table = Table(crawls, None, FRESHNESS_ITEM_KEY="sku")
    assert len({record["item"]["name"] for record in table.run(Careless)}) == 20
    log = table.result.log
    assert (log.count("has no sku"), log.count("have the same FRESHNESS_ITEM_KEY")) == (1, 1)
    assert table.run(Careless) == []
    shop.reprice(1, 18)
    assert sorted(record["item"]["price"] for record in table.run(Careless)) == ["1101", "1118"]


def test_items_of_untracked_requests_and_of_start(site, shop, crawls):
    class Posting(ShopSpider):
        async def start(self):
            for number in self.settings["TEST_NUMBERS"]:
                yield {"name": f"note {number}"}
                yield Request(f"{self.base}/p/{number}", self.parse_product, "POST")

    table = Table(crawls)
    assert kinds(table.run(Posting, TEST_NUMBERS=[1, 2, 3])) == {"added": 6}
    shop.reprice(1)
    assert kinds(table.run(Posting, TEST_NUMBERS=[1, 2])) == {"changed": 1, "removed": 2}
    del site.pages["/p/2"]
    assert table.run(Posting, TEST_NUMBERS=[1, 2]) == []  # a failure, for all that can be told


def test_secrets_stay_out_of_the_store(shop, crawls):
    class Telling(ShopSpider):
        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"links": [f"/buy?s={SECRET}"]}

    table = Table(crawls, None, SHOP_API_KEY=SECRET, **FULL)
    assert SECRET in table.run(Telling)[0]["item"]["links"][0]
    delist(shop, 4)
    assert table.run(Telling)[0]["item"]["links"] == ["/buy?s=***"]
    assert SECRET.encode() not in everything_stored(crawls.settings["FRESHNESS_STORE"])


def test_formats_and_the_spiders_own_feed_settings(site, shop, crawls):
    site.pages["/p/1"] = site.pages["/p/1"].replace("<h1>", "<h1>=1+")
    crawls.settings |= {"FEEDS": {"items.csv": {"format": "csv"}}, "FEED_EXPORT_FIELDS": ["price"]}
    changes = {"changes.csv": {}, "changes.json": {"indent": 1}}
    crawls.run(ShopSpider, FRESHNESS_CHANGES=changes)
    with (crawls.folder / "changes.csv").open() as file:
        header, *rows = csv.reader(file)
    assert (header, len(rows)) == (["change", "url", "time", "item", "before", "because"], 20)
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
    assert len(json.loads((crawls.folder / "changes.json").read_text())) == 20
    assert len((crawls.folder / "items.csv").read_text().split()) == 1 + 20
    for uri, message in {"changes.json": "no valid JSON", "s4://a/b": "cannot be used"}.items():
        run = crawls.run(ShopSpider, errors=True, FRESHNESS_CHANGES=uri)
        assert (run.exit_code, run.paths, message in run.log) == (1, [], True)


def test_a_csv_feed_is_appended_to_and_holds_json(shop, crawls):
    crawls.settings |= {"FRESHNESS_CHANGES": (crawls.folder / "changes.csv").as_uri(), **FULL}
    crawls.run(ShopSpider)
    shop.reprice(3)
    crawls.run(ShopSpider)
    with (crawls.folder / "changes.csv").open() as file:
        records = list(csv.DictReader(file))
    assert kinds(records) == {"added": 20, "changed": 1}
    assert json.loads(records[-1]["item"]) == {"name": "Product 3", "price": "1103"}
    assert json.loads(records[-1]["before"]) == {"price": "103"}


def test_a_field_that_always_differs_is_named_if_changes_are_wanted(shop, crawls):
    class Numbering(ShopSpider):
        def parse_product(self, response):
            yield {"name": response.css("h1::text").get(), "id": os.urandom(8).hex()}

    crawls.run(Numbering)
    assert "FRESHNESS_IGNORE_FIELDS" not in crawls.run(Numbering).log
    assert "counts as changed: id." in crawls.run(Numbering, FRESHNESS_CHANGES="a.jl").log


def test_a_change_that_a_handler_fails_on_comes_once_a_run(shop, crawls):
    class Failing(ShopSpider):
        @classmethod
        def from_crawler(cls, crawler):
            spider = super().from_crawler(crawler)
            crawler.signals.connect(spider.fail, signals.item_changed)
            return spider

        def fail(self):
            raise OSError

    table = Table(crawls, **FULL)
    table.run()
    shop.reprice(3)
    for spider, count in (Failing, 1), (Failing, 1), (ShopSpider, 1), (ShopSpider, 0):
        crawls.run(spider, errors=True)
        assert len(table.read(once=False)) == count


@EMITS
def test_forgotten_pages_are_removed_only_if_they_do_not_return(shop, crawls_on_each_store, emit):
    table = Table(crawls_on_each_store, FRESHNESS_EMIT=emit)
    table.run()
    assert table.crawls.command("freshness", "forget", "/p/*", "--yes").exit_code == 0
    delist(shop, 4)
    assert [(each["change"], each["item"]["name"]) for each in table.run()] == [
        ("removed", "Product 4")
    ]
    assert table.run() == []


def test_the_fetched_field_holds_when_the_site_last_vouched(shop, crawls):
    crawls.settings["FRESHNESS_FETCHED_FIELD"] = "as_of"
    table = Table(crawls)
    table.run()
    assert table.run(FRESHNESS_BUDGET="5/run") == []
    downloads = len(table.result.fetched("/p/"))
    assert Counter(item["as_of"][:10] for item in table.result.items) == {
        "2030-03-18": 20 - downloads,
        "2030-03-19": downloads,
    }


@EMITS
def test_kills_at_random_moments(site, shop, crawls_on_each_store, emit, request):
    rng, crawls = random.Random(request.node.name), crawls_on_each_store
    table = Table(crawls, FRESHNESS_EMIT=emit, FRESHNESS_LEASE=1, FRESHNESS_BUDGET="100%/run")
    for turn in range(6):
        before = dict(shop.prices)
        shop.lists[0].append(100 + turn)
        shop.prices[100 + turn] = 1
        shop.lists[1].pop()
        shop.reprice(*rng.sample(sorted(shop.prices), 8))
        crawls.advance()
        hits = len(site.hits) + rng.randint(3, 22)
        running = crawls.start(ShopSpider)
        wait_for(lambda: len(site.hits) >= hits or not running.process.is_alive())  # noqa: B023
        time.sleep(rng.expovariate(15))
        running.send(signal.SIGKILL)
        running.wait()
        table.read(once=False)
        if turn % 2:  # what the killed run may have reported is taken back
            shop.prices |= before
            shop.publish()
        crawls.run(ShopSpider, **FULL)
        table.read(once=False)
        table.assert_holds(crawls.plain(ShopSpider).items)


@pytest.mark.parametrize("key", ["name", None])
def test_a_change_that_is_undone_after_a_crash_before_its_commit(shop, crawls, key):
    class Crashing(ShopSpider):
        def __init__(self):
            from scrapy_freshness.frontier.frontier import Frontier

            def commit(frontier, visits, commit=Frontier.commit):
                if any(visit.url.endswith("/p/3") for visit in visits):
                    os.kill(os.getpid(), signal.SIGKILL)
                commit(frontier, visits)

            Frontier.commit = commit

    table = Table(crawls, key, FRESHNESS_EMIT="changed", **FULL)
    table.run()
    shop.reprice(3)
    crawls.run(Crashing, errors=True)
    shop.prices[3] = 103
    shop.publish()
    assert [record["item"]["price"] for record in table.run()] == ["1103", "103"]
    assert {"name": "Product 3", "price": "103"} in table.result.items


def test_a_fleet(site, crawls, redis_url):
    shop = Shop(site, products=120, lists=4)
    crawls.settings |= {"FRESHNESS_STORE": redis_url, "FRESHNESS_BUDGET": "100%/run"}
    table = Table(crawls, FRESHNESS_LEASE=2, CONCURRENT_REQUESTS=2)
    site.guard = lambda hit: time.sleep(0.01)
    for expected in {"added": 120}, {"changed": 30, "removed": 1}:
        crawls.advance()
        files = [crawls.folder / f"{len(crawls.started)}-{number}.jsonl" for number in range(2)]
        workers = [crawls.start(ShopSpider, FRESHNESS_CHANGES=str(file)) for file in files]
        items = [item for worker in workers for item in worker.wait().items]
        with table.path.open("a") as everything:
            everything.writelines(file.read_text() for file in files)
        assert kinds(table.read()) == expected
        table.assert_holds(items)
        shop.lists[0].pop()
        shop.reprice(*range(1, 120, 4))


def stay_open(crawls, spider, **settings):
    """Returns the crawl, and what waits until the feed has had so many records of each kind."""
    often = {"FRESHNESS_MIN_INTERVAL": 0.1, "FRESHNESS_ENTRY_INTERVAL": 0.3}
    table = Table(crawls, FRESHNESS_CLOCK=time.time, FRESHNESS_MODE="continuous", **often)
    running, records = crawls.start(spider, **settings), []

    def wait_for_records(**expected):
        wait_for(lambda: records.extend(table.read()) or kinds(records) >= Counter(expected))
        assert kinds(records) == expected
        return records

    return running, wait_for_records


def test_continuous_mode(shop, crawls_on_each_store):
    running, wait_for_records = stay_open(
        crawls_on_each_store, ShopSpider, FRESHNESS_MAX_INTERVAL=0.5
    )
    wait_for_records(added=20)
    shop.reprice(3)
    delist(shop, 4)
    wait_for_records(added=20, changed=1, removed=1)
    running.send()
    assert running.wait().exit_code == 0


class Paging(ShopSpider):
    paths = ["/"]

    def parse(self, response):
        yield response.follow("/all?page=1", self.parse_page)

    def parse_page(self, response):
        yield from self.parse_list(response)
        yield from response.follow_all(css="a.next", callback=self.parse_page)


class PagingRows(Paging):
    def parse_list(self, response):
        yield from ({"name": name} for name in response.css("a.p::text").getall())


def list_in_pages(site, numbers):
    for page in range(4):
        rows = (f'<li><a class="p" href="/p/{n}">Product {n}</a>' for n in numbers[page * 5 :][:5])
        more = f'<a class="next" href="/all?page={page + 2}">Next</a>' * (page < 3)
        site.pages[f"/all?page={page + 1}"] = html(f"<ul>{''.join(rows)}</ul>{more}")


@pytest.mark.parametrize("spider", [Paging, PagingRows])
def test_continuous_mode_removes_no_row_that_has_moved_up_a_page(site, shop, crawls, spider):
    list_in_pages(site, list(range(20)))
    running, wait_for_records = stay_open(crawls, spider, FRESHNESS_BUDGET="60/minute")
    wait_for_records(added=20)
    list_in_pages(site, [number for number in range(20) if number != 2])
    assert crawls.command("freshness", "refetch", "page=3").exit_code == 0
    records = wait_for_records(added=20, removed=1)
    assert records[-1]["item"]["name"] == "Product 2"
    running.send()
    running.wait()
    wait_for_records(added=20, removed=1)


def test_continuous_mode_adds_an_item_again_when_its_link_returns(shop, crawls):
    running, wait_for_records = stay_open(crawls, ShopSpider)
    wait_for_records(added=20)
    delist(shop, 4)
    wait_for_records(added=20, removed=1)
    shop.lists[0].append(4)
    shop.publish()
    wait_for_records(added=21, removed=1)
    hits = len(crawls.site.hits)
    wait_for(lambda: [hit.path for hit in crawls.site.hits[hits:]].count("/") >= 4)
    running.send()
    running.wait()
    wait_for_records(added=21, removed=1)


def test_rows_that_move_to_a_failing_page_are_not_removed(site, shop, crawls):
    table = Table(crawls, RETRY_ENABLED=False)
    list_in_pages(site, list(range(1, 20)))
    table.run(PagingRows)
    list_in_pages(site, list(range(20)))
    page, site.pages["/all?page=3"] = site.pages["/all?page=3"], Answer(status=503)
    assert kinds(table.run(PagingRows)) == {"added": 1}
    site.pages["/all?page=3"] = page
    assert table.run(PagingRows) == []
    table.assert_holds(table.result.items)


def test_revisits_during_a_pass_cost_no_page_and_make_no_second_one(site, crawls):
    shop = Shop(site, products=40, lists=8)
    site.guard = lambda hit: time.sleep(0.25) if hit.path == "/" else None
    running, wait_for_records = stay_open(crawls, ShopSpider, FRESHNESS_MAX_INTERVAL=0.3)
    wait_for_records(added=40)
    for removed in 1, 2:
        shop.lists[removed].pop()
        shop.publish()
        wait_for_records(added=40, removed=removed)
    running.send()
    assert len([kind for kind, _ in running.wait().signals if kind == "new"]) == 49
    wait_for_records(added=40, removed=2)


def test_items_that_move_to_other_pages_raise_no_doubt(site, crawls):
    class Joining(ShopSpider):
        """The item comes from either of two pages, as if from whichever answers last."""

        def parse_product(self, response):
            (item,) = super().parse_product(response)
            number = int(item["name"].split()[1])
            if number % 2 == self._turn:
                yield {"name": f"Pair {number // 2}"}

    shop, table = Shop(site, products=40), Table(crawls, **FULL)
    table.run(Joining, arguments={"_turn": 0})
    delist(shop, 5)
    runs = [(table.run(Joining, arguments={"_turn": 1}), table.result) for _ in range(2)]
    assert [(kinds(records), run.stat("verdict")) for records, run in runs] == [
        ({}, "ok"),  # its last page yields nothing, which a slip could explain
        ({"removed": 1}, "ok"),
    ]
