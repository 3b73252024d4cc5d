"""What planning a run costs as the pages grow, with the real planner and store but no Scrapy.

    python -m benchmarks.planning --pages 1000000 10000000
    python -m benchmarks.planning --pages 100000 --list-size 20 --hosts 1 5000

The store is filled directly, with a month of history for each page. What is measured is one run on
it, a day later, in a process of its own. A fiftieth of the products have been edited, which their
lists show. The command needs Linux, and 0.9 GB of temporary files for each million pages.
"""

import argparse
import random
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from inspect import isfunction
from itertools import islice, product
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.crawl import memory
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.hints.listings import add_hints, listing
from scrapy_freshness.model import HISTORY, Listing, Traits
from scrapy_freshness.model.traits import TWIN, locate
from scrapy_freshness.pages.page import ROOT, SUMMARY, Record, pack_keys
from scrapy_freshness.planner import replanning
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.replanning import Replanner
from scrapy_freshness.planner.rounds import Rounds
from scrapy_freshness.planner.unlinking import Unlinking
from scrapy_freshness.simulation.driver import Answer, PageRequest, SimulatedCrawl
from scrapy_freshness.stores import MEMORY, open_store
from scrapy_freshness.stores.protocol import Store, Write
from scrapy_freshness.units import DAY

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

NAMESPACE = "planning"
START = 1_767_225_600.0
DAYS_BETWEEN_EDITS = 50
SHELF_SIZE = 100  # lists
SAMPLE, SAMPLE_DAYS = 2000, 6  # products that are really crawled, to be copied, and for how long
_PASTS = 5000
_AT_ONCE = 16  # requests, as in Scrapy

Page = tuple[str, int]  # its kind and its number


@dataclass
class Shop:
    """A front page, shelves of lists, and lists of products. Each list's host has its products."""

    size: int
    list_size: int = 100
    hosts: int = 1
    day: int = 0

    def pages(self) -> Iterator[Page]:
        lists = self.size // self.list_size
        counts = {"front": 1, "shelf": -(-lists // SHELF_SIZE), "list": lists, "product": self.size}
        return ((kind, number) for kind, count in counts.items() for number in range(count))

    def url(self, kind: str, number: int) -> str:
        host = {"list": number, "product": number // self.list_size}.get(kind, 0) % self.hosts
        return f"https://shop{host}.example/{kind}/{number}"

    def below(self, kind: str, number: int) -> tuple[str, range]:
        """The kind and the numbers of the pages that a page links to."""
        lists = range(self.size // self.list_size)
        if kind == "front":
            return "shelf", range(-(-len(lists) // SHELF_SIZE))
        if kind == "shelf":
            return "list", lists[number * SHELF_SIZE : (number + 1) * SHELF_SIZE]
        return "product", range(number * self.list_size, (number + 1) * self.list_size)

    def parent(self, kind: str, number: int) -> int:
        if kind == "product":
            return _key(self.url("list", number // self.list_size))
        above = ("shelf", number // SHELF_SIZE) if kind == "list" else ("front", 0)
        return ROOT if kind == "front" else _key(self.url(*above))

    def price(self, number: int) -> int:
        return 100 + (self.day + number % DAYS_BETWEEN_EDITS) // DAYS_BETWEEN_EDITS

    def cards(self, number: int) -> Listing:
        kind, numbers = self.below("list", number)
        entries = [(self.url(kind, each), self.price(each)) for each in numbers]
        return listing("cards", self.url("list", number), START + self.day * DAY, entries)

    def answer(self, url: str) -> Answer:
        kind, number = _named(url)
        if kind == "product":
            price = self.price(number)
            name = number if price > 100 else number % SAMPLE  # until its edit, it is a copy
            return Answer(
                f"Product {name} is made to last, at ${price}.".encode(), item={"$": price}
            )
        below, numbers = self.below(kind, number)
        links = [PageRequest(self.url(below, each), kind=below) for each in numbers]
        return Answer(f"This {kind} has all that you need.".encode(), links=links)


class LargeCrawl(SimulatedCrawl):
    """Goes depth first, reads the lists' cards, and makes room among held pages as a crawl does."""

    def __init__(self, store: Store, shop: Shop, config: Config) -> None:
        config = replace(
            config, emit="changed", replay="lists", clock=lambda: START + shop.day * DAY
        )
        self._shop, self._context = shop, Context(store, config)
        super().__init__(self._context, shop.answer, {})

    def _visit_ready(self) -> list[Visit]:
        later, self._ready = self._ready[:-_AT_ONCE], self._ready[-_AT_ONCE:]
        # In place of stored answers. The links of a page are the same each day.
        self._lists = {
            v.key: self._site(v.url) for v in self._ready if not v.demand.pick.is_download
        }
        visits = super()._visit_ready()
        while len(self._held) >= replanning.MOST_HELD:
            overflow = islice(self._held, replanning.MOST_HELD // 10)
            self._release(self._rounds.decide_now(np.fromiter(overflow, np.uint64)))
            self._release(self._rounds.take_sample(np.fromiter(self._held, np.uint64)))
        self._ready[:0] = later
        return visits

    def _download(self, visit: Visit) -> Answer:
        kind, number = _named(visit.url)
        if kind == "list":
            self._context.hints.add([self._shop.cards(number)])
        return super()._download(visit)


def crawl(store: Store, shop: Shop, config: Config) -> Iterator[Visit]:
    """The downloads of one run."""
    visits = LargeCrawl(store, shop, config).run([PageRequest(shop.url("front", 0))])
    return (visit for visit in visits if visit.download)


def fill(store: Store, shop: Shop) -> None:
    """Store the shop as it was on day 0, by copying the pages of a small one that is crawled."""
    from benchmarks import filling

    small, draw = Shop(SAMPLE, shop.list_size), random.Random(1)
    with closing(open_store(MEMORY, NAMESPACE)) as sample:
        for small.day in range(1 - SAMPLE_DAYS, 1):
            list(crawl(sample, small, Config(mode="batch", max_interval=DAY / 2)))
        models = {page: sample.snapshot([_key(small.url(*page))])[0] for page in small.pages()}
        for table in sample.tables():
            store.put(table, dict(sample.entries(table)))
    traits = Traits(shop.url("front", 0), "", None)
    pasts = (filling.visit(draw, *filling.past(draw), START, traits) for _ in range(_PASTS))
    copier = _Copier(shop, models, np.frombuffer(b"".join(pasts), HISTORY))
    # In the order of their keys, the pages are appended to the store's tables.
    pages = list(shop.pages())
    order = np.argsort(np.fromiter((_key(shop.url(*page)) for page in pages), np.uint64))
    for some in np.array_split(order, len(order) // 5000 + 1):
        store.restore(copier.copies([pages[at] for at in some.tolist()]))
    for some in np.array_split(np.arange(shop.size // shop.list_size), shop.size // 50_000 + 1):
        add_hints(store, list(map(shop.cards, some.tolist())))
    # The model takes in the cards, as it does at the end of a run.
    estimates = PageEstimates(store, Config())
    estimates.table.refresh()
    estimates.learn(START)
    estimates.save()


class _Copier:
    def __init__(self, shop: Shop, models: dict[Page, Write], histories: np.ndarray) -> None:
        self._shop, self._models, self._histories = shop, models, histories
        self._records = {page: Record.load(model.record) for page, model in models.items()}
        self._random = np.random.default_rng(1)

    def copies(self, pages: list[Page]) -> list[Write]:
        shop, writes, columns = self._shop, [], []
        for kind, number in pages:
            like = kind, number % SAMPLE if kind == "product" else 0
            model, record, links = self._models[like], self._records[like], None
            url = record.url = shop.url(kind, number)
            if kind != "product":
                links = pack_keys(_key(each.url) for each in shop.answer(url).links)
            writes.append((_key(url), record.dump(), links, model.response or None))
            place = _place(url.rpartition("/")[0], record.callback_name)
            columns.append((model.summary, urls.address(url), shop.parent(kind, number), place))
        models, addresses, parents, places = zip(*columns, strict=True)
        summaries = np.frombuffer(bytearray().join(models), SUMMARY)
        rows, histories, places = summaries["row"], summaries["history"], np.array(places)
        histories[:] = self._random.choice(self._histories, len(pages))
        rows["address"], rows["parent"] = addresses, parents
        rows["host"] = histories["host"] = places[:, 0]
        histories["groups"] = places[:, 1:]
        histories["groups"][:, TWIN] = rows["address"] >> 32  # no page has a twin
        stored = summaries.view(f"V{SUMMARY.itemsize}").tolist()
        return [Write(key, each, *rest) for each, (key, *rest) in zip(stored, writes, strict=True)]


@cache
def _place(folder: str, callback_name: str) -> list[int]:
    """The host and the groups of a folder's pages."""
    host, groups = locate(Traits(f"{folder}/0", callback_name, None))
    return [host, *groups]


def _key(url: str) -> int:
    return xxh3_64_intdigest(url.encode())


def _named(url: str) -> Page:
    *_, kind, number = url.split("/")
    return kind, int(number)


class Stopwatch:
    """Adds up the CPU of all calls to the planner, with their reads and writes of the store."""

    def __init__(self, report: Callable[[float], object] = float) -> None:
        self.seconds, self._is_running, self._report = 0.0, False, report
        for owner in (Planner, Rounds, Replanner, Unlinking):
            for name, method in list(vars(owner).items()):
                if isfunction(method) and (name == "__init__" or not name.startswith("_")):
                    setattr(owner, name, self._timed(method))

    @classmethod
    def from_crawler(cls, crawler: "Crawler") -> "Stopwatch":
        """As an extension of a real crawl, it keeps its milliseconds in the stat `planning`."""
        return cls(lambda seconds: crawler.stats.set_value("planning", int(seconds * 1000)))

    def _timed(self, method: Callable) -> Callable:
        def timed(*arguments, **options):
            if self._is_running:
                return method(*arguments, **options)
            self._is_running, began = True, time.thread_time()
            result = method(*arguments, **options)
            self._is_running, self.seconds = False, self.seconds + time.thread_time() - began
            self._report(self.seconds)
            return result

        return timed


def prepare(folder: Path, shop: Shop) -> None:
    with closing(open_store(str(folder), NAMESPACE)) as store:
        fill(store, shop)


def measure(folder: Path, shop: Shop, budget: str | None) -> str:
    config = Config.from_settings({"FRESHNESS_BUDGET": budget})
    shop, planning, downloads, found = replace(shop, day=1), Stopwatch(), 0, 0
    began, cpu = time.monotonic(), time.process_time()
    with memory.tuned(), closing(open_store(str(folder), NAMESPACE)) as store:
        for visit in crawl(store, shop, config):
            kind, number = _named(visit.url)
            downloads, found = (
                downloads + 1,
                found + (kind == "product" and shop.price(number) > 100),
            )
    cpu, wall = time.process_time() - cpu, time.monotonic() - began
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6
    return (
        f"{downloads:11,}{found / (shop.size / DAYS_BETWEEN_EDITS):9.2%}{wall:9.1f}{cpu:8.1f}"
        f"{planning.seconds:13.1f}{planning.seconds / shop.size * 1e6:11.1f}{peak:7.0f}"
    )


def apart(function: Callable, *arguments: object) -> object:
    """Call a function in a new process, whose memory is all its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--hosts", type=int, nargs="+", default=[1])
    parser.add_argument("--list-size", type=int, default=100, choices=[20, 50, 100])
    parser.add_argument("--budget", help="as for FRESHNESS_BUDGET, such as 5%%/run")
    parser.add_argument("--keep", type=Path, help="a folder in which filled stores are kept")
    options = parser.parse_args(arguments)
    if any(size < SAMPLE or size % 100 for size in options.pages):
        parser.error(f"--pages takes multiples of 100, from {SAMPLE} up")
    print("     pages  hosts  downloads    found  time, s  CPU, s  planning, s  µs a page     MB")
    for size, hosts in product(options.pages, options.hosts):
        shop = Shop(size, options.list_size, hosts)
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "store")
            filled = options.keep / f"{size}-{shop.list_size}-{hosts}" if options.keep else folder
            if not filled.exists():
                apart(prepare, filled, shop)
            if options.keep:
                shutil.copytree(filled, folder)
            print(f"{size:10,}{hosts:7,}{apart(measure, folder, shop, options.budget)}", flush=True)


if __name__ == "__main__":
    main()
