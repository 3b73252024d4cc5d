"""What the sources of one kind of hint last said of each page, and what was news in it.

A hint is a date or a card that has moved since it was last read, so wrong time zones and dates
without a time do no harm. Two lists may render one page differently, so each page is followed in
one source at a time: its home.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import (
    Addresses,
    Floats,
    Indices,
    Lookup,
    Mask,
    by_parts,
    distinct,
    find,
    parts,
)
from scrapy_freshness.model.listing import Kind, Listing
from scrapy_freshness.model.state import Saved, Saving, restore
from scrapy_freshness.spill import Column

SOURCE = np.dtype(
    [
        ("address", "<u8"),
        ("site", "<u4"),
        ("size", "<u4"),
        ("listed", "<f8"),  # the time of its last listing
        ("confirmed", "<f8"),  # the last time that this listing was known to hold
    ]
)
ROW = np.dtype(
    [
        ("home", "<u4"),  # an index into the sources
        ("value", "<u4"),
        ("since", "<f8"),  # from when a change would have shown
        ("until", "<f8"),  # and up to when: infinite while its home still lists it
        ("announced", "<f8"),  # the time of the last hint
        ("news", "<f2"),  # the strength of the hints since the page was visited
        ("churn", "<f2"),  # the share of the readings at which its value moves; NaN at first
        ("unused", "u1"),  # keeps the layout of stored rows
    ]
)
Table = NDArray[np.void]

_DATE_SLACK = 2 * 86_400  # a date without a time, in the farthest time zone, is late by less
_CLOCK_SLACK = 600  # by which the clocks of a fleet may differ
_CHURN_GAIN = 0.3
_MOST_NEWS = 3
_CHUNK = 100_000  # entries that are handled at once, which bounds the memory


class HintTable:
    """A row for each page that a source lists, in order of address."""

    def __init__(self, kind: Kind, saved: Saved) -> None:
        # Earlier releases stored digests of another kind under "cards". None would match.
        self.kind, self._name = kind, "row" if kind == "cards" else kind
        self.sources: Table = restore(saved, f"{self._name} sources", np.zeros(0, SOURCE))
        self.addresses: Addresses = restore(saved, f"{self._name} pages", np.zeros(0, "<u8"))
        rows = np.frombuffer(saved.get(f"{self._name} rows", b""), ROW)
        self.rows = Column.of(ROW, [rows])
        self._begin()

    def save(self, known: Addresses, oldest: float) -> Saving:
        """The arrays to store, without unknown pages and sources last confirmed before `oldest`."""

        def is_kept(part: slice) -> Mask:
            rows, keep = self.rows[part], find(known, self.addresses[part])[1]
            if self.kind == "cards":
                keep |= listed(rows)  # the page may be fetched later, and needs this baseline
            return np.asarray(keep & (self.sources["confirmed"] >= oldest)[rows["home"]])

        self._keep(by_parts(is_kept, len(self.rows)))
        used = np.zeros(len(self.sources), bool)
        used[self.rows["home"][:]] = True
        homes = np.cumsum(used) - 1

        def renumbered(part: slice) -> Table:
            rows = self.rows[part]
            rows["home"] = homes[rows["home"]]
            return rows

        return {
            f"{self._name} sources": self.sources[used].view(np.uint8).data,
            f"{self._name} pages": self.addresses.data,
            f"{self._name} rows": Column.of(ROW, map(renumbered, parts(len(self.rows)))),
        }

    def apply_hints(self, listings: Sequence[Listing], known: Addresses, visited: Floats) -> None:
        """Take in listings. `known` and `visited` are those of the pages, in order of address."""
        self._replace([one for one in listings if not one.holds], known, visited)
        self._begin()
        held = [one for one in listings if one.holds]
        is_known = np.isin(
            np.array([one.source for one in held], np.uint64), self.sources["address"]
        )
        times = np.array([one.seen for one in held])[is_known]
        np.maximum.at(self.sources["confirmed"], self.homes(held), times)

    def homes(self, listings: Sequence[Listing]) -> Indices:
        """The indices of those of the listings' sources that are known."""
        return self._index.known([listing.source for listing in listings])

    def excerpt(self, addresses: Addresses, listings: Sequence[Listing]) -> tuple[Saved, Indices]:
        """The saved form of the rows and sources that bear on pages and listings, and their sites.

        A row counts as dropped if an earlier excerpt was for a listing of its home that lacked it.
        """
        entries = np.sort(np.concatenate([addresses[:0], *(one.addresses for one in listings)]))
        places, found = find(self.addresses, distinct(np.append(addresses, entries)))
        rows, homes = self.rows[places := places[found]], self.homes(listings)
        dropped = listed(rows) & self._reread[rows["home"]] & ~self._relisted[places]
        rows["until"][dropped] = self.sources["confirmed"][rows["home"][dropped]]
        self._reread[self.homes([one for one in listings if not one.holds])] = True
        self._relisted[places] |= find(entries, self.addresses[places])[1]
        used = distinct(np.append(rows["home"], homes))
        rows["home"], sources = np.searchsorted(used, rows["home"]), self.sources[used]
        saved = {"sources": sources, "pages": self.addresses[places], "rows": rows}
        sites = np.append(sources["site"], np.array([one.site for one in listings], np.uint32))
        return {f"{self._name} {n}": each.view(np.uint8).data for n, each in saved.items()}, sites

    def forget_future(self, now: float) -> None:
        """Forget listings that a wrong clock dated ahead, since they would outrank later ones."""
        ahead = self.sources["confirmed"] > now + _CLOCK_SLACK
        if ahead.any():
            self.sources["listed"][ahead] = self.sources["confirmed"][ahead] = -np.inf
            self._keep(~ahead[self.rows["home"][:]])

    def stability(self) -> Floats:
        """For each source, about 1, falling to 0 if its values move at every reading."""
        churn, compared = np.zeros((2, count := len(self.sources)))
        for part in parts(len(self.rows)):
            rows = self.rows[part]
            churn += np.bincount(rows["home"], np.nan_to_num(rows["churn"]), count)
            compared += np.bincount(rows["home"], ~np.isnan(rows["churn"]), count)
        return 1 - (churn / np.maximum(compared, 1)) ** 4

    def _begin(self) -> None:
        """Index the sources, and forget what excerpts have been made for."""
        self._index = Lookup(self.sources["address"])
        self._reread = np.zeros(len(self.sources), bool)
        self._relisted = np.zeros(len(self.rows), bool)

    def _keep(self, pages: Mask) -> None:
        if not pages.all():
            kept = (self.rows[part][pages[part]] for part in parts(len(pages)))
            self.addresses, self.rows = self.addresses[pages], Column.of(ROW, kept)
            self._begin()

    def _replace(self, listings: Sequence[Listing], known: Addresses, visited: Floats) -> None:
        """Put each listing in the place of its source's last one, and note what has moved."""
        homes, listings = self._register(listings)
        if not listings:
            return
        before = self.sources["confirmed"].copy()
        for field in ("listed", "confirmed"):
            self.sources[field][homes] = [listing.seen for listing in listings]
        reread = np.zeros(len(self.sources), bool)
        reread[homes] = True
        # Every page of these sources counts as dropped, until it is found among their entries.
        dropped = np.flatnonzero(reread[self.rows["home"][:]])
        dropped = dropped[listed(self.rows[dropped])]
        self.rows["until"][dropped] = before[self.rows["home"][dropped]]
        addresses, values, sources = self._entries(listings, homes)
        self._add_rows(addresses)
        start = 0
        while start < len(addresses):
            last = addresses[min(start + _CHUNK, len(addresses)) - 1]
            part = slice(start, start := int(np.searchsorted(addresses, last, "right")))
            pages, found = find(known, addresses[part])
            visits = np.full(len(pages), np.inf)
            visits[found] = visited[pages[found]]
            self._compare(addresses[part], values[part], sources[part], visits, before)

    def _register(self, listings: Sequence[Listing]) -> tuple[Indices, list[Listing]]:
        """Each source's index and latest listing, unless a later one came before."""
        latest = {listing.source: listing for listing in sorted(listings, key=lambda one: one.seen)}
        listings = list(latest.values())
        addresses = np.array(list(latest), np.uint64)
        new = np.zeros(len(listings), SOURCE)
        new["address"], new["listed"], new["confirmed"] = addresses, -np.inf, -np.inf
        new["site"] = [listing.site for listing in listings]
        self.sources = np.append(self.sources, new[~np.isin(addresses, self.sources["address"])])
        homes = Lookup(self.sources["address"]).known(addresses)
        timely = self.sources["listed"][homes] <= [listing.seen for listing in listings]
        return homes[timely], list(compress(listings, timely))

    def _entries(
        self, listings: list[Listing], homes: Indices
    ) -> tuple[Addresses, Floats, Indices]:
        """The address, value and source of every entry that has a value, in order of address."""
        sizes = [len(listing.addresses) for listing in listings]
        self.sources["size"][homes] = sizes
        addresses = np.concatenate([np.asarray(one.addresses, np.uint64) for one in listings])
        values = np.concatenate([listing.values for listing in listings])
        order = np.argsort(addresses, kind="stable")
        order = order[np.isfinite(values)[order]]
        addresses = addresses[order]
        values = values[order]
        return addresses, values, np.repeat(homes.astype(np.int32), sizes)[order]

    def _add_rows(self, addresses: Addresses) -> None:
        """Insert a blank row for each address that has none."""
        new = distinct(addresses[~find(self.addresses, addresses)[1]])
        if len(new):
            blank = np.array((0, 0, np.inf, -np.inf, -np.inf, 0, np.nan, 0), ROW)
            places = np.searchsorted(self.addresses, new)
            self.addresses = np.insert(self.addresses, places, new)

            def widened(part: slice) -> Table:
                within = places[(places >= part.start) & (places < part.stop)]
                return np.insert(self.rows[part], within - part.start, blank)

            self.rows = Column.of(ROW, map(widened, parts(len(self.rows) + 1)))

    def _compare(
        self, addresses: Addresses, values: Floats, sources: Indices, visits: Floats, before: Floats
    ) -> None:
        """Update rows from entries. `before` is when each source was last confirmed."""
        places = np.searchsorted(self.addresses, addresses)
        rows, sizes = self.rows[places], self.sources["size"].astype(np.int64)
        digests = (values % 2**32).astype(np.uint32)
        first = np.isinf(rows["since"])
        same, at_home = ~first & (digests == rows["value"]), ~first & (sources == rows["home"])
        # Away from home, a page that is still listed there moves only to a source as good.
        settled, size, home_size = listed(rows), sizes[sources], sizes[rows["home"]]
        usable = np.flatnonzero(~settled | (size > np.where(same, home_size / 2, home_size * 2)))
        best = usable[np.lexsort((-size[usable], ~same[usable], ~at_home[usable], places[usable]))]
        best = best[np.diff(places[best], prepend=-1) > 0]
        rows, sources, values, visits = rows[best], sources[best], values[best], visits[best]
        first, same, at_home = first[best], same[best], at_home[best]
        seen = self.sources["listed"][sources]

        # The chance that the move came after the page's last visit.
        previous = np.minimum(before[rows["home"]], rows["until"])
        after = np.clip((seen - visits) / np.clip(seen - previous, 1e-3, 1e12), 0, 1)
        if self.kind == "cards":
            baseline = first | (listed(rows) & ~same)
            moved = ~baseline & ~same
            after *= np.where(at_home, 1, 0.5)  # another list may only render it differently
            rows["since"][baseline] = seen[baseline]
        else:
            later = (values > visits) & (~first | (values < seen + _DATE_SLACK))
            moved = ~same & (later | (~first & (values > visits - _DATE_SLACK)))
            after[later] = 1
            baseline = first & ~moved
            rows["since"] = 0
        self._announce(rows, moved, ~baseline, after, seen, visits, sources)
        rows["home"], rows["value"], rows["until"] = sources, digests[best], np.inf
        self.rows[places[best]] = rows

    def _announce(
        self,
        rows: Table,
        moved: Mask,
        compared: Mask,
        after: Floats,
        seen: Floats,
        visits: Floats,
        sources: Indices,
    ) -> None:
        """Record the hints of the rows that have `moved`, and how often each value moves."""
        # A value that moves at every reading, as "now" does, is no news.
        churn = rows["churn"].astype(np.float32)
        if self.kind == "unlinked":
            churn[:] = 0
        usual = np.bincount(sources, moved) / np.maximum(np.bincount(sources, visits < seen), 1)
        churn = np.where(np.isnan(churn), usual[sources].clip(0, 1), churn)
        hinted = moved & (visits < seen)
        news = (np.where(rows["announced"] > visits, rows["news"], 0) + after) * (1 - churn)
        rows["news"][hinted] = np.minimum(news, _MOST_NEWS)[hinted]
        rows["announced"][hinted] = seen[hinted]
        rows["churn"][compared] = (churn + _CHURN_GAIN * (moved - churn))[compared]


def listed(rows: Table) -> Mask:
    """The rows whose home still lists them."""
    return np.asarray(rows["until"] == np.inf)
