"""Fills a store as a month of crawls would have, by copying the pages of a small real crawl."""

import random
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from msgspec.structs import replace
from scrapy import Request
from scrapy.utils.request import fingerprint
from xxhash import xxh3_64_intdigest

from benchmarks.catalogue import DAYS_BETWEEN_EDITS, Catalogue, product_path
from benchmarks.crawl import DAY, LIST_SIZE, START, CatalogueSpider
from scrapy_freshness import urls
from scrapy_freshness.changes.entries import ITEMS, PAGES, Entry, Rows, name_of
from scrapy_freshness.config import Config
from scrapy_freshness.detection import Detector, Document, Selectors
from scrapy_freshness.hints.listings import add_hints, listing
from scrapy_freshness.lists.row_hints import row_digests
from scrapy_freshness.model import Listing, Traits, begin, observe
from scrapy_freshness.pages.page import Record, Summary, pack_keys
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.serialization import RequestCodec, Secrets
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store, Write

_HTML = "text/html; charset=utf-8"
_VISITS = 4
_PASTS = 5000
_LISTS_AT_ONCE = 20


def fill(store: Store, sample: Store, site: Catalogue) -> None:
    """`sample` holds crawls, the last on day 0, of the site's distinct products."""
    copy(sample, store)
    copier, count = _Copier(sample, store, site), site.size // LIST_SIZE
    for start in range(0, count, _LISTS_AT_ONCE):
        numbers = range(start, min(start + _LISTS_AT_ONCE, count))
        store.restore([write for number in numbers for write in copier.list_with_products(number)])
        add_hints(store, list(map(copier.cards, numbers)))
        for table, entries in copier.ledger.items():
            store.put(table, entries)
            entries.clear()
    # The model takes in the cards, as it does at the end of a run.
    estimates = PageEstimates(store, Config())
    estimates.table.refresh()
    estimates.learn(START)
    estimates.save()


def copy(source: Store, target: Store) -> None:
    for pages in _pages(source):
        target.restore(pages)
    for table in source.tables():
        target.put(table, dict(source.entries(table)))


def _pages(store: Store) -> Iterator[list[Write]]:
    return (store.snapshot([key for key, _ in batch]) for batch in store.scan("summary"))


@lru_cache(4096)  # a list and the sample are asked for again and again
def _key(url: str) -> int:
    return xxh3_64_intdigest(fingerprint(Request(url)))


class _Copier:
    def __init__(self, sample: Store, store: Store, site: Catalogue) -> None:
        self._site, self._random = site, random.Random(1)
        self._archive, self._spider = ResponseArchive(store), CatalogueSpider()
        self._codec = RequestCodec(self._spider, Secrets({}), IgnoredFields())
        self._detector = Detector(Selectors())
        self._models = {write.key: write for pages in _pages(sample) for write in pages}
        self._model_ledger = {table: dict(sample.entries(table)) for table in (ITEMS, PAGES)}
        self.ledger: dict[str, dict[str, bytes]] = {ITEMS: {}, PAGES: {}}
        self._pasts = [past(self._random) for _ in range(_PASTS)]

    def list_with_products(self, number: int) -> list[Write]:
        site, first = self._site, number * LIST_SIZE
        url = f"{site.url}/list-{number}"
        products = [
            self._page(
                site.url + product_path(n), site.url + product_path(n % site.distinct), _key(url)
            )
            for n in range(first, first + LIST_SIZE)
        ]
        own = self._page(url, f"{site.url}/list-0", body=site.list_page(number).encode())
        return [*products, own._replace(links=pack_keys(each.key for each in products))]

    def cards(self, number: int) -> Listing:
        url, body = f"{self._site.url}/list-{number}", self._site.list_page(number).encode()
        products = range(number * LIST_SIZE, (number + 1) * LIST_SIZE)
        links = [self._site.url + product_path(n) for n in products]
        digests = row_digests(Document(url, body, _HTML), links)
        # A crawl keeps the low 32 bits of a row's digest, and never zero.
        cards = [(links[at], (digest & 0xFFFFFFFF) or 1) for at, digest in digests.items()]
        return listing("cards", url, START, cards)

    def _page(self, url: str, like: str, parent: int = 0, body: bytes = b"") -> Write:
        key, model = _key(url), self._models[_key(like)]
        page, record = Summary.load(model.summary), Record.load(model.record)
        # The last visit files the history under this page's own groups.
        traits = Traits(url, record.callback_name, None)
        history = visit(self._random, *self._random.choice(self._pasts), START, traits)
        page = replace(
            page, address=urls.address(url), parent=parent or page.parent, history=history
        )
        record.url, response = url, b""
        if body:
            document = Document(url, body, _HTML)
            record.fingerprint = self._detector.standalone(document, b"")
        if record.request:
            record.request = self._codec.freeze(self._codec.thaw(record.request).replace(url=url))
        if model.response:
            (exchange,) = self._archive.unpack(model.response)
            exchange.request ^= model.key ^ key
            exchange.body = body or exchange.body
            template = f"{urls.host(url)} {record.callback_name}"
            response, page.dictionary = self._archive.pack([exchange], template)
        self._copy_item(key, url, name_of(model.key))
        return Write(key, page.dump(), record.dump(), response=response)

    def _copy_item(self, key: int, url: str, model: str) -> None:
        """A product's only item is known by its page."""
        if model in self._model_ledger[ITEMS]:
            entry = Entry.load(self._model_ledger[ITEMS][model])
            for version in entry.versions:
                version.page, version.url = key, url
            rows = values.decode(self._model_ledger[PAGES][model], Rows)
            rows.rows = [row._replace(identity=key) for row in rows.rows]
            self.ledger[ITEMS][name_of(key)] = entry.dump()
            self.ledger[PAGES][name_of(key)] = values.encode(rows)


def past(draw: random.Random) -> tuple[bytes, float]:
    """A history of all visits but the last, and when it ends."""
    traits = Traits("http://127.0.0.1", "", None)
    times = sorted(START - draw.uniform(1, 30) * DAY for _ in range(_VISITS - 1))
    history = begin(traits, times[0], None)
    for before, time in pairwise(times):
        history = visit(draw, history, before, time, traits)
    return history, times[-1]


def visit(draw: random.Random, history: bytes, before: float, time: float, traits: Traits) -> bytes:
    changed = draw.random() < (time - before) / DAY / DAYS_BETWEEN_EDITS
    return observe(history, traits, time, changed=changed, modified=None, new_links=0)
