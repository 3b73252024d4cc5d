"""Random sites, spiders and edits: each run is plain Scrapy's on the pages as last downloaded."""

import json
import os
import random
import uuid
from collections import Counter
from pathlib import Path

import pytest
from scrapy import FormRequest, Request
from scrapy.exceptions import CloseSpider

from tests.crawling import DAY, START, Loopback
from tests.crawls.checks import MOST_RUNS
from tests.website import Answer, html, redirect

SEEDS = range(int(os.environ.get("TEST_SEEDS", 8)))
FIRST_LOOKS = 2  # for robots.txt and a sitemap


class RandomShop:
    def __init__(self, rng):
        self.rng = rng
        self.per_page = rng.randint(2, 5)
        self.shelves = [[] for _ in range(rng.randint(1, 3))]
        self.prices, self.stock, self.related, self.renamed = {}, {}, {}, set()
        self.edition = 0
        for _ in range(rng.randint(8, 18)):
            self.add()

    def add(self):
        number = len(self.stock)
        self.prices[number] = self.stock[number] = 1
        self.related[number] = self.rng.sample(range(number), min(number, self.rng.randint(0, 2)))
        shelf = self.rng.choice(self.shelves)
        shelf.insert(self.rng.randint(0, len(shelf)), number)

    def edit(self):
        self.edition += 1
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.choice(
                ["price", "price", "stock", "add", "move", "delist", "delete", "rename"]
            )
            shelf = self.rng.choice(self.shelves)
            if kind == "add" or not shelf:
                self.add()
                continue
            number = self.rng.choice(shelf)
            if kind in ("move", "delist", "delete"):
                shelf.remove(number)
            if kind == "move":
                self.rng.choice(self.shelves).append(number)
            elif kind == "delete":
                del self.prices[number]
            elif kind == "rename":
                self.renamed.add(number)
            elif kind != "delist":
                (self.prices if kind == "price" else self.stock)[number] += 1

    def __call__(self, hit):
        kind, *numbers = hit.path.split("/")[1:]
        numbers = [int(number) for number in numbers]
        if not kind:
            shelves = range(len(self.shelves))
            links = "".join(f'<a class="shelf" href="/shelf/{n}/0">Shelf {n}</a>' for n in shelves)
            return html(f"<p>Everything is here.</p>{links}", "Shop", self.edition)
        if kind == "shelf":
            return self._shelf(*numbers)
        (number,) = numbers
        if number not in self.prices:
            return Answer("Not found", 404)
        if kind == "api":
            return Answer(
                json.dumps(self.stock[number]), headers={"Content-Type": "application/json"}
            )
        if kind == "p" and number in self.renamed:
            return redirect(f"/renamed/{number}", 301)
        related = "".join(f'<a class="also" href="/p/{n}">Also</a>' for n in self.related[number])
        main = f"<p>A fine product, made to last.</p><b>{self.prices[number]}</b>{related}"
        return html(main, str(number), self.edition)

    def _shelf(self, shelf, page):
        numbers, start = self.shelves[shelf], page * self.per_page
        if page and start >= len(numbers):
            return Answer("Not found", 404)
        rows = "".join(
            f'<li><a class="p" href="/p/{n}">{n}</a> for {self.prices[n]}'
            for n in numbers[start : start + self.per_page]
        )
        more = f'<a class="shelf" href="/shelf/{shelf}/{page + 1}">More</a>'
        more *= start + self.per_page < len(numbers)
        return html(f"<p>On this shelf:</p><ul>{rows}</ul>{more}", f"Shelf {shelf}", self.edition)


class RandomSpider(Loopback):
    def __init__(self):
        self.shelves, self.seen, self.rows, self.is_done = 0, set(), [], False

    def closed(self, reason):
        Path("own.json").write_text(json.dumps([reason, self.shelves, sorted(self.rows)]))

    @property
    def shape(self):
        return self.settings["TEST_SHAPE"]

    def request(self, path, callback, **kwargs):
        if callback.__name__ in self.shape:
            return Request(self.base + path, lambda response: callback(response, **kwargs))
        return Request(self.base + path, callback, cb_kwargs=kwargs)

    def parse(self, response):
        yield from self.parse_shelf(response)

    def parse_shelf(self, response):
        self.shelves += not self.is_done
        if "list items" in self.shape:
            yield {"id": response.url, "lists": response.css("a.p::text").getall()}
        # A product that several pages link to would get the data of whichever comes first.
        passes = "cb_kwargs" in self.shape and "related" not in self.shape
        data = {"shelf": response.css("h1::text").get()} if passes else {}
        for path in response.css("a.p::attr(href)").getall():
            if "own filter" not in self.shape or path not in self.seen:
                self.seen.add(path)
                yield self.request(path, self.parse_product, **data)
        for path in response.css("a.shelf::attr(href)").getall():
            yield self.request(path, self.parse_shelf)

    def parse_product(self, response, **data):
        item = {
            "id": response.css("h1::text").get(),
            "price": response.css("b::text").get(),
            **data,
        }
        if self.is_done:
            return
        self.rows.append([item["id"], item["price"]])
        if "closes" in self.shape and len(self.rows) == 6:
            self.is_done = True
            raise CloseSpider("enough")
        if "api" in self.shape:
            method = "POST" if "post" in self.shape else "GET"
            url = f"{self.base}/api/{item['id']}"
            yield Request(url, self.parse_stock, method, cb_kwargs={"item": item})
        else:
            yield item
        if "related" in self.shape:
            for path in response.css("a.also::attr(href)").getall():
                yield self.request(path, self.parse_product)

    def parse_stock(self, response, item):
        yield item | {"stock": response.json()}


TRAITS = ["list items", "cb_kwargs", "api", "post", "related", "parse_shelf", "parse_product"]
TRAITS += ["own filter"]


@pytest.mark.parametrize("seed", SEEDS)
def test_against_plain_scrapy(site, crawls, seed):
    rng = random.Random(seed)
    shop = RandomShop(rng)
    site.etags = rng.random() < 0.5
    budget, emit = rng.choice([None, 10, 14]), ["all", "changed"][seed % 2]
    shape = [trait for trait in TRAITS if rng.random() < 0.4]
    if seed % 4 > 2 or seed % 8 == 2:
        # Plain Scrapy itself would cut a different request short each time, were any under way.
        shape = [*{*shape} - {"api", "list items"}, "closes"]
        crawls.settings |= {"CONCURRENT_REQUESTS": 1, "DOWNLOAD_DELAY": 0.01}
    crawls.settings |= {
        "TEST_SHAPE": shape,
        "FRESHNESS_BUDGET": budget and f"{budget}/run",
        "FRESHNESS_EMIT": emit,
    }
    downloaded, held, requests = {}, {}, Counter()

    def record(hit):
        downloaded[hit.path] = shop(hit)
        return downloaded[hit.path]

    def outcome(guard, crawl, **options):
        site.guard = guard
        items = (result := crawl(RandomSpider, **options)).items
        requests[crawl.__name__] += len(result.hits)
        assert len({item["id"] for item in items}) == len(items)
        own = json.loads((crawls.folder / "own.json").read_text())
        return {item["id"]: item for item in items}, own

    def run(days):
        items, own = outcome(record, crawls.run, days=days)
        expected, expected_own = outcome(
            lambda hit: downloaded.get(hit.path) or shop(hit), crawls.plain
        )
        held.update(items)
        assert own == expected_own
        assert items == expected if emit == "all" else expected.items() <= held.items()
        return expected

    for _ in range(5):
        run(rng.choice([0.1, 1, 5]))
        shop.edit()
    assert requests["run"] <= 1.05 * requests["plain"] + FIRST_LOOKS
    current, _ = outcome(shop, crawls.plain)
    assert any(run(8) == current for _ in range(MOST_RUNS))


class Board:
    """Ads with ages, behind a login. Only an edit changes a price, and each day changes a stock."""

    def __init__(self, rng, clock):
        self.rng, self.clock, self.size = rng, clock, rng.randint(30, 45)
        self.aged = rng.sample(range(self.size), rng.choice([0, 4, self.size]))
        self.favoured = rng.randrange(self.size)

    def __call__(self, hit):
        day = int((self.clock() - START) // DAY)
        if hit.path == "/login":
            session = f"sid={b'bea' in hit.body:d}{uuid.uuid4().hex}"
            return redirect("/", **{"Set-Cookie": session})
        if hit.path == "/":
            links = "".join(f'<li><a href="/ad/{n}">Ad {n}</a>' for n in range(self.size))
            return html(f"<ul>{links}</ul>", "Ads", day)
        if not hit.path.startswith("/ad/"):
            return None
        number = int(hit.path[4:])
        price = 1 if number == self.favoured and "sid=1" in hit.headers["cookie"] else 100 + number
        age = f"{2 + number % 7 + day} days ago" if number in self.aged else "in spring"
        facts = f"<p>Posted <i>{age}</i></p><p>Price: <b>{price}</b></p><p>Left: <u>{day}</u></p>"
        return html(f"<p>A fine thing, made to last.</p>{facts}", f"Ad {number}", day)


def board_spider(edition):
    """The first edition reads prices. The second adds dates, and the third the stock."""

    class Ads(Loopback):
        async def start(self):
            form = {"user": self.settings["TEST_USER"], "password": "Made-up-Pass-2"}
            yield FormRequest(f"{self.base}/login", formdata=form)

        def parse(self, response):
            yield from response.follow_all(css="main a", callback=self.parse_ad)

        def parse_ad(self, response):
            now, age = self.settings["FRESHNESS_CLOCK"](), response.css("i::text").re_first(r"\d+")
            item = {"id": response.url, "price": response.css("b::text").get(), "scraped_at": now}
            if edition > 0:
                item["posted"] = age and (now - START) // DAY - int(age)
            if edition > 1:
                item["left"] = response.css("u::text").get()
            yield item

    Ads.__qualname__ += str(edition)
    return Ads


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_week_of_clocks_accounts_tokens_and_code_edits(site, crawls, seed):
    rng = random.Random(seed)
    site.guard = Board(rng, crawls.settings["FRESHNESS_CLOCK"])
    header = rng.choice(["Authorization", "X-Trace", "User-Agent"])
    edits, user, ours, plains = sorted(rng.sample(range(1, 9), 2)), "ann", 0, 0
    for day in range(7):
        user = rng.choice(["ann", "bea"]) if rng.random() < 0.3 else user
        spider = board_spider(sum(day >= each for each in edits))
        options = {"TEST_USER": user, "DEFAULT_REQUEST_HEADERS": {header: uuid.uuid4().hex}}
        run, plain = crawls.run(spider, **options), crawls.plain(spider, **options)
        assert run.data == plain.data, run.log
        ours, plains = ours + len(run.hits), plains + len(plain.hits)
    assert ours <= 1.05 * plains
