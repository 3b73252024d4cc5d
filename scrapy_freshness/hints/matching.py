"""Which known pages the entries of a sitemap or a feed stand for."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.hints.titles import STYLES, TitleIndex, page_names
from scrapy_freshness.model import host_id
from scrapy_freshness.model.arrays import Addresses, Floats, Indices, Mask, find
from scrapy_freshness.model.traits import SECTION
from scrapy_freshness.pages.page import Record, read_records
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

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
_TITLES = np.dtype([("key", "<u8"), ("attempted", "<f8"), ("names", "<u4", (STYLES,))])


class Matches(NamedTuple):
    """Pairs of a page and the entry that fits it best."""

    pages: Indices
    entries: Indices
    addresses: Addresses  # of all entries, as they are spelled
    title_style: int | None = None  # of the names that found pages, if more did than links


class KnownPages:
    """A copy of the planner's table, which may change while a sitemap is on its way."""

    def __init__(self, store: Store, table: PageTable, counted: Mask) -> None:
        """`counted` are the pages that a source is to cover."""
        self._store, self._table, self._keys = store, table, table.keys.copy()
        self._landings = table.details["redirect_key"][:]
        self.addresses: Addresses = table.details["address"][:]
        self.hosts: NDArray[np.uint32] = table.rows["host"].copy()
        self.counted = counted

    def match(self, links: Sequence[str]) -> Matches:
        """Pair each known page that `links` name with the link that fits it best.

        A link with the page's own spelling goes before a loose one, and that before one with the
        URL that the page redirects to.
        """
        entries, pages = self._linked(_loose(links))
        pages, best = np.unique(pages, return_index=True)
        entries = entries[best]
        exact = np.fromiter(map(urls.address, links), np.uint64, len(links))
        order = np.argsort(exact, kind="stable")
        spelled, found = find(exact[order], self.addresses[pages])
        entries[found] = order[spelled[found]]
        return Matches(pages, entries, exact)

    def match_feed(self, links: Sequence[str], titles: Sequence[str], dates: Floats) -> Matches:
        """Pair each known page with its latest entry in a feed.

        An entry whose link matches no page is matched by its title, if that names exactly one.
        """
        loose, by_date = _loose(links), np.argsort(-dates, kind="stable")
        entries, pages = self._linked(loose[by_date])
        entries = by_date[entries]
        is_linked = np.isin(loose, loose[entries])
        unmatched = np.flatnonzero(~is_linked & np.array(titles, object).astype(bool))
        style = None
        if len(unmatched):
            named, styles = self.titles.find([(links[n], titles[n]) for n in unmatched.tolist()])
            if np.count_nonzero(found := named >= 0) > np.count_nonzero(is_linked):
                style = int(np.bincount(styles[found]).argmax())
            entries, pages = np.append(entries, unmatched[found]), np.append(pages, named[found])
        latest_first = np.argsort(-dates[entries], kind="stable")
        pages, best = np.unique(pages[latest_first], return_index=True)
        addresses = np.fromiter(map(urls.address, links), np.uint64, len(links))
        return Matches(pages, entries[latest_first][best], addresses, style)

    def are_on(self, url: str) -> bool:
        """Whether the spider gets any of its pages from the host of this URL."""
        host = host_id(urls.host(url))
        on_host = (self.hosts == host) | (self._aliases["landed_host"] == host)
        return bool((on_host & self.counted).any())

    def url(self, page: int) -> str:
        return read_records(self._store, [int(self._keys[page])])[0].url

    @cached_property
    def titles(self) -> TitleIndex:
        attempted = self._current(self._table.rows["attempted"])
        rows = self._remembered(
            "page titles",
            _TITLES,
            "attempted",
            attempted,
            lambda record: (page_names(record.url, record.titles),),
        )
        return TitleIndex(rows["names"])

    @cached_property
    def pasts(self) -> tuple[Floats, Floats, NDArray[np.uint32]]:
        """When each page was first and last visited, and its section. Zero if it never was."""
        histories = self._table.histories
        return (
            self._current(histories["first_seen"][:]),
            self._current(histories["visited"][:]),
            self._current(histories["groups"][:][:, SECTION]),
        )

    def _current(self, column: NDArray[Any]) -> NDArray[Any]:
        """A column of the table as it is now, in the order of this copy."""
        return np.append(column, np.zeros(1, column.dtype))[self._table.find(self._keys)]

    def _linked(self, loose: Addresses) -> tuple[Indices, Indices]:
        """Pair the first entry of each loose address with its pages, those by a redirect last."""
        names, owners = self._names
        loose, first = np.unique(loose, return_index=True)
        starts = np.searchsorted(names, loose)
        counts = np.searchsorted(names, loose, "right") - starts
        places = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        by_name = np.argsort(owners[places] >= len(self._keys), kind="stable")
        return np.repeat(first, counts)[by_name], owners[places][by_name] % len(self._keys)

    @cached_property
    def _names(self) -> tuple[Addresses, Indices]:
        """The sorted loose addresses, and the page of each: plus the page count for a redirect."""
        names = np.concatenate([self._aliases["loose"], self._aliases["landed"]])
        owners = np.flatnonzero(names)
        owners = owners[np.argsort(names[owners])]
        return names[owners], owners

    @cached_property
    def _aliases(self) -> NDArray[np.void]:
        """Each page's loose addresses."""
        return self._remembered(
            "page aliases",
            _ALIASES,
            "landing",
            self._landings,
            lambda record: (urls.loose_address(record.url), *(record.landed or (0, 0))),
            # A page that an older release stored shows where it lands after its next download.
            lambda rows: (self._landings != 0) & (rows["landed"] == 0),
        )

    def _remembered(
        self,
        name: str,
        dtype: np.dtype[np.void],
        field: str,
        stamps: NDArray[Any],
        read: Callable[[Record], tuple[Any, ...]],
        lacking: Callable[[NDArray[np.void]], Mask | bool] = lambda _: False,
    ) -> NDArray[np.void]:
        """For each page a row of its key, its stamp, and what `read` takes from its record.

        One stored value spares a read of every page's record. A row is read again when its stamp
        differs from the one in its `field`, and while it is `lacking` something.
        """
        data = values.load_large(self._store, name) or b""
        stored = np.frombuffer(data if len(data) % dtype.itemsize == 0 else b"", dtype)
        places, found = find(stored["key"], self._keys)
        rows, blank = np.zeros(len(self._keys), dtype), np.zeros(1, dtype)[0]
        rows[found] = stored[places[found]]
        due = np.flatnonzero(~found | (rows[field] != stamps) | lacking(rows))
        before = rows[due]
        for start in range(0, len(due), _BATCH):
            pages = due[start : start + _BATCH]
            records = map(Record.load, self._store.read("record", self._keys[pages].tolist()))
            rows[pages] = [(0, 0, *read(one)) if one else blank.item() for one in records]
        rows["key"], rows[field] = self._keys, stamps
        if (rows[due] != before).any():
            values.save_large(self._store, name, rows[np.argsort(self._keys)].tobytes())
        return rows


def _loose(links: Sequence[str]) -> Addresses:
    return np.fromiter(map(urls.loose_address, links), np.uint64, len(links))
