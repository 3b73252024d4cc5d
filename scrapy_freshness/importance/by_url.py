"""Weights that follow from a page's URL: by pattern, and from an imported file.

URLs are in the records, which are too large to read every round. So each page's record is read
once, and again only when the patterns, the import or its URL have changed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.importance.storage import Shared, record_batches
from scrapy_freshness.pages.page import Keys, Record
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Store

_UNSAVED = 0.01  # the share of the pages that are cheaper to read again than to save
_WEIGHED = np.dtype([("address", "<u8"), ("pattern", "<f4"), ("imported", "<f4")])


@dataclass(frozen=True)
class _Weighed:
    """Each page's factors, as they are stored."""

    sources: str  # the import and the patterns that they follow from
    keys: Keys
    rows: NDArray[np.void]


class ByUrl:
    """The factors that FRESHNESS_URL_WEIGHTS and an imported file give each page."""

    def __init__(self, store: Store, patterns: Mapping[str, float]) -> None:
        self._store = store
        self._patterns = [(urls.pattern(text), weight) for text, weight in patterns.items()]
        self._setting = repr(dict(patterns))
        self._imported = ImportedWeights.shared(store)
        self._stored = Shared(store, "URL weights", _Weighed)
        self._weighed: _Weighed | None = None
        self._unsaved = 0

    def factors(self, table: PageTable) -> dict[str, NDArray[np.float32]]:
        """Return the factors of each source that is in use, by its description."""
        imported = self._imported.refresh()
        if not (imported or self._patterns):
            return {}
        rows, factors = self._rows(table), {}
        if self._patterns:
            factors["its URL pattern in FRESHNESS_URL_WEIGHTS"] = rows["pattern"]
        if imported:
            factors["the imported weights or traffic"] = rows["imported"]
        return factors

    def save(self) -> None:
        """Store the factors, if enough pages have been weighed since the last time."""
        if self._weighed and self._unsaved > _UNSAVED * len(self._weighed.keys):
            self._stored.publish(self._weighed)
            self._unsaved = 0

    def _rows(self, table: PageTable) -> NDArray[np.void]:
        sources = f"{self._imported.version!r} {self._setting}"
        known = self._weighed = self._weighed or self._stored.refresh()
        rows = np.zeros(len(table), _WEIGHED)
        if known and known.sources == sources:
            rows = table.spread(known.keys, known.rows, 0)
        addresses = table.details["address"][:]
        missing = np.flatnonzero(rows["address"] != addresses)
        if len(missing):
            missing = missing[np.argsort(table.keys[missing])]
            batches = record_batches(self._store, table.keys[missing])
            rows[missing] = np.concatenate(list(map(self._weigh, batches)))
            rows["address"] = addresses
            order = np.argsort(table.keys)
            self._weighed = _Weighed(sources, table.keys[order], rows[order])
            self._unsaved += len(missing)
        return rows

    def _by_pattern(self, url: str) -> float:
        # Scrapy escapes URLs, while people write a pattern in their own script.
        spellings = {url, unquote(url)}
        for pattern, weight in self._patterns:
            if any(map(pattern.search, spellings)):
                return weight
        return 1

    def _weigh(self, records: dict[int, Record]) -> NDArray[np.void]:
        page_urls = [record.url for record in records.values()]
        rows = np.ones(len(page_urls), _WEIGHED)
        rows["pattern"] = list(map(self._by_pattern, page_urls))
        if imported := self._imported.value:
            rows["imported"] = imported.of(page_urls)
        return rows
