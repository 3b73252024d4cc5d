"""Fills a store as a month of crawls would have, by copying the pages of a small real crawl."""

import random
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace
from scrapy import Request
from scrapy.utils.request import fingerprint
from xxhash import xxh3_64_intdigest

from benchmarks.catalogue import LIST_SIZE, product_path
from benchmarks.crawl import CatalogueSpider
from scrapy_freshness import urls
from scrapy_freshness.serialization import RequestCodec, Secrets
from scrapy_freshness.hints.listings import listing
from scrapy_freshness.pages.page import Flag, Record, Summary, pack_keys
from scrapy_freshness.planner.estimates import HINTS
from scrapy_freshness.model import Traits, begin, observe
from scrapy_freshness.stores.protocol import Store, Write
from scrapy_freshness.units import DAY

_VISITS = 4
_LISTS_AT_ONCE = 500


class _Past(NamedTuple):
    visited: float
    history: bytes
    volatility: float  # the chance that a visit finds a change


def fill(store: Store, sample: Store, site: str, size: int) -> None:
    """`sample` holds a crawl of the site's first lists, with their items."""
    copy(sample, store)
    copier = _Copier(sample, site)
    lists = []
    for start in range(0, size // LIST_SIZE, _LISTS_AT_ONCE):
        numbers = range(start, min(start + _LISTS_AT_ONCE, size // LIST_SIZE))
        writes, hints = zip(*map(copier.list_with_products, numbers), strict=True)
        store.restore([write for pages in writes for write in pages])
        store.put(HINTS, dict(zip(map(str, numbers), hints, strict=True)))
        lists += [pages[-1].key for pages in writes]
    store.restore([Write(copier.front, links=pack_keys(lists))])


def add_items(store: Store, sample: Store) -> None:
    """As if the crawls had had `all` for their output."""
    items = [data for batch in sample.scan("items") for _, data in batch]
    for batch in store.scan("summary"):
        writes = []
        for key, data in batch:
            page = Summary.load(data)
            if page.has(Flag.HAS_ITEMS):
                page.set(Flag.ITEMS_STORED)
                writes.append(Write(key, page.dump(), items=items[key % len(items)]))
        store.restore(writes)


def copy(source: Store, target: Store) -> None:
    for pages in _pages(source):
        target.restore(pages)
    for table in source.tables():
        target.put(table, dict(source.entries(table)))


def _pages(store: Store) -> Iterator[list[Write]]:
    return (store.snapshot([key for key, _ in batch]) for batch in store.scan("summary"))


class _Copier:
    def __init__(self, sample: Store, site: str) -> None:
        self._site, self._random, self._now = site, random.Random(1), time.time()
        self._spider = CatalogueSpider()
        self._codec = RequestCodec(self._spider, Secrets({}), frozenset())
        self._pasts = [self._past() for _ in range(5000)]
        self._models: dict[str, list[tuple[Summary, Record]]] = {}
        for pages in _pages(sample):
            for write in pages:
                page, record = Summary.load(write.summary), Record.load(write.record)
                if page.has(Flag.START):
                    self.front = write.key
                elif page.has(Flag.HAS_ITEMS | Flag.HAS_LINKS):
                    self._models.setdefault(record.kind, []).append((page, record))

    def _past(self) -> _Past:
        traits, moment = Traits(self._site, "", 0, 0, None), self._now - 30 * DAY
        past = _Past(moment, begin(traits, moment, None), self._random.random() ** 3)
        for _ in range(_VISITS - 2):
            past = _Past(*self._visit(past, traits), past.volatility)
        return past

    def _visit(self, past: _Past, traits: Traits) -> tuple[float, bytes]:
        moment = past.visited + self._random.uniform(5, 10) * DAY
        changed = self._random.random() < past.volatility
        return moment, observe(
            past.history, traits, moment, changed=changed, modified=None, new_links=0
        )

    def list_with_products(self, number: int) -> tuple[list[Write], bytes]:
        """Their writes, the list's last, and the hints that the list gave."""
        url = f"{self._site}/list-{number}"
        own = self._page(url, "parse_list", self.front, f"{self._site}/")
        first = number * LIST_SIZE
        listed = [self._site + product_path(n) for n in range(first, first + LIST_SIZE)]
        writes = [self._page(product, "parse_product", own.key, url) for product in listed]
        cards = listing("cards", url, self._now, ((product, 1.0) for product in listed))
        return [*writes, own._replace(links=pack_keys(w.key for w in writes))], cards.dump()

    def _page(self, url: str, kind: str, parent: int, referer: str) -> Write:
        page, record = self._random.choice(self._models[kind])
        callback, meta = getattr(self._spider, kind), {"depth": page.depth}
        request = Request(url, callback, headers={"Referer": referer}, meta=meta)
        traits = Traits(url, kind, page.depth, record.template, None)
        # The last visit files the history under this page's own groups.
        moment, history = self._visit(self._random.choice(self._pasts), traits)
        page = replace(
            page, address=urls.address(url), parent=parent, attempted=moment, history=history
        )
        page.set(Flag.ITEMS_STORED, False)
        record = replace(record, url=url, request=self._codec.freeze(request), stored=0)
        return Write(xxh3_64_intdigest(fingerprint(request)), page.dump(), record.dump(), items=b"")
