"""A list as the store holds it at the start of a reading, which then overwrites it page by page."""

from collections.abc import Sequence
from functools import lru_cache

from scrapy_freshness.lists.positions import is_cursor
from scrapy_freshness.lists.state import LISTS, ListState, PageRows
from scrapy_freshness.pages.page import read_records
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_MOST_BYTES = 128 << 20  # of compressed responses, beyond which no page is rebuilt
_BODIES_AT_HAND = 8


class StoredList:
    """Every method blocks."""

    def __init__(
        self, store: Store, archive: ResponseArchive, list_id: int, keys: Sequence[int]
    ) -> None:
        self.list_id, self.keys, self._store, self._archive = list_id, keys, store, archive
        self.state = values.load(store, str(list_id), ListState, LISTS) or ListState()
        self.records = read_records(store, keys)
        self.pages = [values.decode(r.rows or None, PageRows) or PageRows() for r in self.records]
        """Those that have rows. The pages beyond the list's end have only records."""
        while self.pages and not self.pages[-1].rows:
            self.pages.pop()
        is_small = sum(store.sizes(keys)) <= _MOST_BYTES
        self._responses = store.read("response", keys) if is_small else [None] * len(keys)
        self.body = lru_cache(_BODIES_AT_HAND)(self._body)

    @property
    def is_regular(self) -> bool:
        """Whether its pages are still full, as they were when the run began."""
        sizes = [len(page.rows) for page in self.pages]
        return len(set(sizes[:-1])) == 1 and sizes[0] >= sizes[-1]

    @property
    def has_cursors(self) -> bool:
        second, third = self.records[1:3]
        return is_cursor(third.url, third.marker, second.marker)

    def save_state(self) -> None:
        values.save(self._store, str(self.list_id), self.state, LISTS)

    def _body(self, page: int) -> bytes:
        """Empty if it is damaged, or if its rows hold links that lapse, and so must not move."""
        data = None if self.records[page].renew_at else self._responses[page]
        exchanges = data and self._archive.unpack(data)
        return exchanges[-1].body if exchanges else b""
