"""Which known pages the URLs in a sitemap or a feed stand for."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.model import host_id
from scrapy_freshness.model.arrays import Addresses, Indices, Mask, find
from scrapy_freshness.pages.page import Record
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_NAME = "page aliases"
_BATCH = 2000
_ALIASES = np.dtype(
    [
        ("key", "<u8"),
        ("landing", "<u8"),  # that of its summary, which tells when the rest is out of date
        ("loose", "<u8"),
        ("landed", "<u8"),  # the loose address that it redirects to
        ("landed_host", "<u4"),
    ]
)


class Matches(NamedTuple):
    """Pairs of a page and the entry that fits it best."""

    pages: Indices
    entries: Indices
    addresses: Addresses  # of all entries, as they are spelled


class KnownPages:
    """A copy of the planner's table, which may change while a sitemap is on its way."""

    def __init__(self, store: Store, table: PageTable, counted: Mask) -> None:
        """`counted` are the pages that a source is to cover."""
        self._store, self._keys = store, table.keys.copy()
        self._landings = table.details["redirect_key"][:]
        self.addresses: Addresses = table.details["address"][:]
        self.hosts: NDArray[np.uint32] = table.rows["host"].copy()
        self.counted = counted

    def match(self, links: Sequence[str]) -> Matches:
        """Pair each known page that `links` name with the link that fits it best.

        A link with the page's own spelling goes before a loose one, and that before one with the
        URL that the page redirects to.
        """
        names, owners = self._names
        loose = np.fromiter(map(urls.loose_address, links), np.uint64, len(links))
        exact = np.fromiter(map(urls.address, links), np.uint64, len(links))
        loose, first = np.unique(loose, return_index=True)
        starts = np.searchsorted(names, loose)
        counts = np.searchsorted(names, loose, "right") - starts
        places = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        by_name = np.argsort(owners[places] >= len(self._keys), kind="stable")
        pages, best = np.unique(owners[places][by_name] % len(self._keys), return_index=True)
        entries = np.repeat(first, counts)[by_name][best]
        order = np.argsort(exact, kind="stable")
        spelled, found = find(exact[order], self.addresses[pages])
        entries[found] = order[spelled[found]]
        return Matches(pages, entries, exact)

    def are_on(self, url: str) -> bool:
        """Whether the spider gets any of its pages from the host of this URL."""
        host = host_id(urls.host(url))
        on_host = (self.hosts == host) | (self._aliases["landed_host"] == host)
        return bool((on_host & self.counted).any())

    def url(self, page: int) -> str:
        record = Record.load(self._store.read("record", [int(self._keys[page])])[0])
        return record.url if record else ""

    @cached_property
    def _names(self) -> tuple[Addresses, Indices]:
        """The sorted loose addresses, and the page of each: plus the page count for a redirect."""
        names = np.concatenate([self._aliases["loose"], self._aliases["landed"]])
        owners = np.flatnonzero(names)
        owners = owners[np.argsort(names[owners])]
        return names[owners], owners

    @cached_property
    def _aliases(self) -> NDArray[np.void]:
        """Each page's loose addresses. One stored value spares a read of every page's record."""
        data = values.load_large(self._store, _NAME) or b""
        stored = np.frombuffer(data if len(data) % _ALIASES.itemsize == 0 else b"", _ALIASES)
        places, found = find(stored["key"], self._keys)
        aliases = np.zeros(len(self._keys), _ALIASES)
        aliases[found] = stored[places[found]]
        # A page that an older release stored shows where it lands after its next download.
        unknown = (self._landings != 0) & (aliases["landed"] == 0)
        due = np.flatnonzero(~found | (aliases["landing"] != self._landings) | unknown)
        before = aliases[due]
        for start in range(0, len(due), _BATCH):
            pages = due[start : start + _BATCH]
            records = map(Record.load, self._store.read("record", self._keys[pages].tolist()))
            aliases[pages] = [
                (0, 0, urls.loose_address(one.url), *(one.landed or (0, 0))) if one else (0,) * 5
                for one in records
            ]
        aliases["key"], aliases["landing"] = self._keys, self._landings
        if (aliases[due] != before).any():
            values.save_large(self._store, _NAME, aliases[np.argsort(self._keys)].tobytes())
        return aliases
