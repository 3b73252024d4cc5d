"""Which pages make up each list, and which lists are read by their rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.lists.positions import FIRST
from scrapy_freshness.pages.page import Flag, Indices, Keys, Mask
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.pages.table import PageTable

FEWEST_PAGES = 6
"""Of a list or a series, below which its ends and a sample would leave nothing to save."""

_MOST_PAGES, _MOST_ROWS = 10_000, 200_000


class Members(NamedTuple):
    keys: Keys  # in the list's order
    why_whole: str  # completes "downloaded together because ...". Empty if it is read by its rows


class ListIndex:
    """A copy of part of the table at one moment, so any thread may read it."""

    def __init__(self, table: PageTable, linked: Mask) -> None:
        self.lists: dict[int, Members] = {}
        listed = np.flatnonzero(linked & (table.rows["pagination_id"] != 0))
        details = table.details[listed]
        for places in _groups(details, "pagination_id"):
            # What an earlier run has left of a list does not fit with the last one's pages.
            runs = details["run"][places]
            pages = details[places := places[runs == runs[0]]]
            members = Members(table.keys[listed[places]], _why_whole(pages))
            self.lists[int(pages["pagination_id"][0])] = members
        self.by_rows = [name for name, members in self.lists.items() if not members.why_whole]
        self.heads: Keys = np.array([self.lists[name].keys[0] for name in self.by_rows], np.uint64)
        self.series_ends: Keys = table.keys[_series_ends(table, linked)]

    def is_short(self, list_id: int) -> bool:
        return list_id in self.lists and len(self.lists[list_id].keys) < FEWEST_PAGES

    def reads_by_rows(self, list_id: int) -> bool:
        return list_id in self.lists and not self.lists[list_id].why_whole


def _why_whole(pages: NDArray[np.void]) -> str:
    """Why a list with these summaries is not read by its rows, if it is not."""
    sizes = np.trim_zeros(pages["rows"], "b")
    full, later = pages[: len(sizes)], pages[1 : len(sizes)]
    if len(pages) < FEWEST_PAGES or 0 < len(sizes) < FEWEST_PAGES:
        return f"it has fewer than {FEWEST_PAGES} pages"
    if len(pages) > _MOST_PAGES or sizes.sum() > _MOST_ROWS:
        return f"it has more than {_MOST_PAGES:,} pages or {_MOST_ROWS:,} rows"
    if later["obstacle"].any() or full["failures"].any() or later["redirect_key"].any():
        return "some of its pages fail, redirect or cannot be replayed"
    if not len(sizes) or (full["flags"] & Flag.HAS_FOLLOW_UPS).any():
        return "its pages have follow-ups, or no rows that can be read"
    if (sizes[:-1] != sizes[0]).any() or sizes[-1] > sizes[0] or sizes[0] < 2:
        return "its pages differ in their numbers of rows"
    if (pages["flags"] & Flag.INTERRUPTED).any():
        return "a crawl was killed while it read the list"
    return "" if _are_consecutive(full["position"]) else "its pages are not consecutive"


def _are_consecutive(positions: NDArray[np.float64]) -> bool:
    """A first page that names no position stands for 0 or 1."""
    first, (to_second, step, *steps) = positions[0], np.diff(positions).tolist()
    is_first_next = to_second <= step + 2 * (first == FIRST)
    return bool(step > 0 and is_first_next and all(each == step for each in steps))


def _series_ends(table: PageTable, linked: Mask) -> Indices:
    """The first and the last page with items of each series, and the empty ones next to them."""
    is_single = linked & (table.rows["pagination_id"] == 0) & ~table.has(Flag.GONE)
    of_rows = np.flatnonzero(is_single & (table.rows["role"] == Role.ROWS))
    names, counts = np.unique(table.details["series"][of_rows], return_counts=True)
    if not len(names := names[(counts >= FEWEST_PAGES) & (names != 0)]):
        return of_rows[:0]
    pages = np.flatnonzero(is_single & np.isin(table.details["series"][:], names))
    details, ends = table.details[pages], []
    for places in _groups(details, "series"):
        filled = np.flatnonzero(details["items"][places])
        for first, last in zip(filled[:1], filled[-1:], strict=True):
            ends += [*places[max(first - 1, 0) : first + 1], *places[last : last + 2]]
    return pages[ends]


def _groups(details: NDArray[np.void], column: str) -> Iterator[Indices]:
    """The indexes of the summaries that share a value in a column, by their positions."""
    order = np.lexsort((details["position"], details[column]))
    yield from filter(len, np.split(order, np.flatnonzero(np.diff(details[column][order])) + 1))
