"""Random histories of a site with bad runs in them, and a table that the change feed keeps."""

import json
import os
import random
import resource
import signal
import threading
from datetime import UTC, datetime

import pytest
from scrapy.pipelines.files import FilesPipeline

from tests.crawling import Loopback
from tests.crawls.test_changes import FULL, Table
from tests.crawls.test_verdicts import JSON, SIGN_IN
from tests.website import Answer, html, redirect

SEEDS = range(int(os.environ.get("TEST_SEEDS", 4)))
FAULTS = (
    *("few rows", "lost session", "full disk", "empty page", "403", "shift", "revoked token"),
    *("blank field", "503", "repeated page", "login form in place"),
)
EVERY_PAGE = {"FRESHNESS_TARGET": 1}
BAD_RUNS = 3  # of one history, so that four seeds cover every fault
DAYS = 2  # between runs
RUNS_IN_A_WEEK = 4
PADDING = 5_000_000  # bytes before the feed's first record, which make it the largest file


class Market:
    """An API lists the products in pages of five. Each has a page of its own, and a file."""

    def __init__(self, rng, clock, count=40):
        self.rng, self.clock, self.last = rng, clock, count
        self.prices = dict.fromkeys(range(count), 1)
        self.seen = dict.fromkeys(self.prices, self.today)
        self.barred = set()  # the products that answer 403 for good
        self._lock = threading.Lock()
        self.spoil()

    @property
    def today(self):
        return datetime.fromtimestamp(self.clock(), UTC).date().isoformat()

    def edit(self):
        """Add a product, change two prices, and change nothing but the date of another."""
        *repriced, sighted = self.rng.sample(sorted(self.prices), 3)
        self.last += 1
        self.prices |= {sku: self.prices[sku] + 1 for sku in repriced} | {self.last: 1}
        self.seen |= dict.fromkeys([sighted, self.last], self.today)

    def purge(self, count):
        for sku in self.rng.sample(sorted(self.prices), count):
            del self.prices[sku]

    def spoil(self, *faults):
        """Set what goes wrong in the next run, and where."""
        rng, self.faults, self._served, self._without_file = self.rng, faults, {}, set()
        self._page = rng.randint(2, max(len(self.prices) // 5 - 1, 2))
        self._requests_left = rng.randint(1, len(self.prices))
        refused = rng.sample(sorted(self.prices), len(self.prices) // rng.choice([1, 3, 20]))
        self._refused = self.barred.union(refused if "403" in faults else ())

    def row(self, sku):
        return {"id": f"row {sku}", "sku": sku, "price": self.prices[sku]}

    def product(self, sku):
        return {
            "id": f"product {sku}",
            "price": str(self.prices[sku]),
            "last_seen": self.seen[sku],
            "tags": [*"abcde"],
            "files": 1,
        }

    @property
    def items(self):
        products = map(self.product, self.prices.keys() - self.barred)
        return {item["id"]: item for item in [*map(self.row, self.prices), *products]}

    def whole(self, names):
        """Those of the named items that this run has been given without a fault."""
        return [self._served[name] for name in self._served.keys() & names - self._without_file]

    def __call__(self, hit):
        with self._lock:
            if hit.path.startswith("/login"):
                return SIGN_IN
            kind, _, number = hit.path.strip("/").replace("?page=", "/").partition("/")
            self._requests_left -= 1
            if self._requests_left < 0 and (refusal := self._lockout(hit, kind)):
                self._without_file |= {f"product {number}"} if kind == "files" else set()
                return refusal
            if kind == "files":
                return Answer("A manual")
            return self._list(int(number)) if kind == "rows" else self._detail(int(number))

    def _lockout(self, hit, kind):
        if "revoked token" in self.faults:
            return Answer('{"error": "invalid_token"}', 401, JSON)
        if "lost session" in self.faults:
            return redirect(f"/login?next={hit.path}")
        return "login form in place" in self.faults and kind == "p" and SIGN_IN

    def _list(self, page):
        faults, skus = self.faults, [*self.prices][:: -3 if "few rows" in self.faults else -1]
        is_hit, is_past = page == self._page, page >= self._page
        if "503" in faults and is_past:
            return Answer("No", 503)
        start = 5 * (page - 1 - ("repeated page" in faults and is_hit))
        start += "shift" in faults and is_past
        skus = [] if "empty page" in faults and is_hit else skus
        rows = [self.row(sku) for sku in skus[start:][:5]]
        if "blank field" in faults:
            rows = [row | {"price": None} for row in rows]
        else:
            self._served |= {row["id"]: row for row in rows}
        return Answer(json.dumps({"rows": rows, "more": 5 * page < len(skus)}), headers=JSON)

    def _detail(self, sku):
        if sku in self._refused or sku not in self.prices:
            return Answer("No", 403 if sku in self.prices else 404)
        item = self._served[f"product {sku}"] = self.product(sku)
        tags = random.Random(f"{sku} {self.today}").sample(item["tags"], 5)
        return html(
            f"<p>A fine product, made to last.<p>Price: <b>{item['price']}</b>"
            f"<p>Last seen in a shop on <i>{item['last_seen']}</i>"
            f"<ul>{''.join(f'<li>{tag}' for tag in tags)}</ul>",
            f"Product {sku}",
        )


class MarketSpider(Loopback):
    """Makes an item of whatever a product's request brings. No file may grow beyond TEST_ROOM."""

    paths = ["/rows?page=1"]

    @classmethod
    def from_crawler(cls, crawler):
        if room := crawler.settings["TEST_ROOM"]:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        return super().from_crawler(crawler)

    def parse(self, response, page=1):
        for row in response.json()["rows"]:
            yield self.note(row)
            yield response.follow(f"/p/{row['sku']}", self.product, cb_kwargs={"sku": row["sku"]})
        if response.json()["more"]:
            yield response.follow(f"/rows?page={page + 1}", cb_kwargs={"page": page + 1})

    def product(self, response, sku):
        item = {
            "id": f"product {sku}",
            "price": response.css("b::text").get(),
            "last_seen": response.css("i::text").get(),
            "tags": response.css("main li::text").getall(),
            "file_urls": [f"{self.base}/files/{sku}"],
        }
        yield self.note(item)

    def note(self, item):
        self.crawler.stats.inc_value(f"yielded/{item['id']}")
        return item


class History:
    """Runs the spider, and checks after each run what must hold after any."""

    def __init__(self, crawls, market, **settings):
        files = {"ITEM_PIPELINES": {FilesPipeline: 1}, "FILES_STORE": str(crawls.folder / "files")}
        self._table = Table(crawls, None, RETRY_ENABLED=False, **files, **settings)
        self._table.path.write_text(" " * PADDING + "{}\n")
        self._table.read()
        crawls.settings["FRESHNESS_ITEM_KEY"] = "id"
        self._crawls, self._market = crawls, market
        self._true, self._told, self._owed = [], [], []
        self.rows, self._runs, self._may_repeat = {}, 0, False

    def run(self, *faults, edits=True):
        market, table, is_full = self._market, self._table, "full disk" in faults
        self._crawls.advance(DAYS)
        if edits:
            market.edit()
        market.spoil(*faults)
        room = is_full and table.path.stat().st_size + market.rng.randint(1, 100)
        result = self._crawls.run(MarketSpider, days=0, errors=True, TEST_ROOM=room)
        self._runs += 1
        found = market.whole({name.removeprefix("yielded/") for name in result.stats})
        self._true += found
        for record in table.read():
            self._apply(record, faults)
        self._owed += found
        if is_full and not table.path.read_text().endswith("\n"):
            assert (result.exit_code, result.stat("verdict")) == (1, "failed"), faults
        else:
            assert not [item for item in self._owed if item not in self._told], faults
            self._owed = []
        assert faults or result.exit_code == 0, result.log
        self._may_repeat = is_full

    def _apply(self, record, faults):
        item = dict(record["item"])
        files = item.pop("files")
        if item.pop("file_urls", None):
            item |= {"tags": sorted(item["tags"]), "files": len(files)}
        old = self.rows.pop(item["id"], None)
        if record["change"] == "removed":
            assert item["id"] not in self._market.items, (record, faults)
        else:
            assert item in self._true, (record, faults)
            # The second run learns that the tags come in any order.
            assert item != old or self._may_repeat or self._runs == 2, (record, faults)
            self.rows[item["id"]] = item
            self._told.append(item)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_loses_no_row_to_one_bad_run_and_follows_real_changes(site, crawls, seed):
    rng = random.Random(seed)
    market = site.guard = Market(rng, crawls.settings["FRESHNESS_CLOCK"])
    mode = [FULL, EVERY_PAGE, {}][seed % 3]
    history = History(crawls, market, FRESHNESS_EMIT=["all", "changed"][seed % 2], **mode)
    history.run(), history.run()
    market.barred = set(rng.sample(sorted(market.prices), 2))
    for turn in range(BAD_RUNS):
        market.purge(rng.choice([0, 1]))
        # Consecutive seeds take turns at the first fault.
        history.run(FAULTS[(BAD_RUNS * seed + turn) % len(FAULTS)], *rng.sample(FAULTS, turn % 2))
        history.run()
        if 2 * (turn + 1) <= RUNS_IN_A_WEEK:
            assert all(f"product {sku}" in history.rows for sku in market.barred & {*market.prices})
    market.purge(rng.choice([1, 6, 20]))
    crawls.settings |= EVERY_PAGE  # a page that is replayed cannot show its change
    for _ in range(4):
        history.run(edits=False)
        if history.rows == market.items:
            break
    assert history.rows == market.items
