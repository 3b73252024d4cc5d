"""Aligns a list's downloaded pages with its stored rows, to tell what the other pages hold.

A stored row is known by its index in the whole list, and a page by its own index.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scrapy_freshness.lists.rows import VALUE_BITS

NEW = -1
"""Stands in place of the index of a row that the list did not have."""

_LEAST_VOTES = 1 / 3  # of a stored row's unique marks
_MOST_MOVED = 0.1  # of the rows on inner pages, beyond which a list is shuffled

Guess = tuple[int, int]
"""The stored row that a downloaded one is most like, and how many marks say so."""


class RowIndex:
    """Recognises a row, even an edited one, by the values that no other stored row had."""

    def __init__(self, marks: Sequence[bytes], unread: Collection[int] = ()) -> None:
        """`marks` are each row's. Those of the `unread` fields do not count."""
        every = np.frombuffer(b"".join(marks), np.uint32)
        owners = np.repeat(np.arange(len(marks), dtype=np.int32), [len(m) // 4 for m in marks])
        found, first, counts = np.unique(every, return_index=True, return_counts=True)
        unique = (counts == 1) & ~np.isin(found >> VALUE_BITS, list(unread))
        self._marks, self._owners = found[unique], owners[first[unique]]
        self._counts = np.bincount(self._owners, minlength=len(marks))

    def guess(self, marks: bytes) -> Guess:
        own = np.frombuffer(marks, np.uint32)
        places = np.searchsorted(self._marks, own)
        is_inside = places < len(self._marks)
        places = places[is_inside][self._marks[places[is_inside]] == own[is_inside]]
        for row, votes in Counter(self._owners[places].tolist()).most_common(1):
            if votes >= _LEAST_VOTES * self._counts[row]:
                return row, votes
        return NEW, 0


def assign(guesses: Mapping[int, Sequence[Guess]]) -> dict[int, list[int]]:
    """The stored rows on each downloaded page. Each goes to the row that is most like it."""
    seen = {page: [NEW] * len(rows) for page, rows in guesses.items()}
    claims = sorted(
        (-votes, page, at, row)
        for page, rows in guesses.items()
        for at, (row, votes) in enumerate(rows)
    )
    taken = {NEW}
    for _, page, at, row in claims:
        if row not in taken:
            taken.add(row)
            seen[page][at] = row
    return seen


class Alignment(NamedTuple):
    pages: dict[int, list[int]]  # the rows that now belong on the pages that were not downloaded
    wanted: list[int]  # the pages to download next, where the rows do not add up
    in_order: set[int]  # the downloaded rows that have not moved among the others


class UnalignableError(Exception):
    """The stored rows tell nothing of the list. The message completes "because ..."."""


def align(size: int, count: int, seen: Mapping[int, Sequence[int]]) -> Alignment:
    """Fill the gaps between the `seen` pages of a list that had `count` rows, `size` to a page.

    A gap is filled if the stored rows between its edges are as many as it has room for.
    """
    pages = -(-count // size)
    order = sorted(page for page in seen if seen[page] or page < pages)
    end = next((page for page in order if len(seen[page]) < size), None)
    if any(len(seen[p]) > size or (seen[p] and end is not None and p > end) for p in order):
        raise UnalignableError("its pages hold another number of rows than they did")
    known = [row for page in order for row in seen[page] if row != NEW]
    aligned, taken = Alignment({}, [], _longest_increasing(known)), set(known)
    # Rows that are edited often move to one end, and may fill several pages there.
    inner = [p for at, p in enumerate(order) if p != at and pages - p > len(order) - at]
    rows = [row for page in inner for row in seen[page] if row != NEW]
    if sum(row not in aligned.in_order for row in rows) > max(_MOST_MOVED * len(rows), 2):
        raise UnalignableError("its rows are shuffled")
    for left, right in pairwise([-1, *order, pages]):
        if right - left < 2 or (end is not None and left >= end):
            continue
        is_open, middle = right not in order, (left + right) // 2
        first = seen[left][-1] if left >= 0 else -1
        last = count if is_open else next(iter(seen[right]), None)
        if left >= 0 and first not in aligned.in_order:
            aligned.wanted.append(left + 1)
        elif last is None or not (is_open or last in aligned.in_order):
            aligned.wanted.append(middle if last is None else right - 1)
        else:
            rows = [row for row in range(first + 1, last) if row not in taken]
            if len(rows) == (count if is_open else right * size) - (left + 1) * size:
                starts = enumerate(range(0, len(rows), size), left + 1)
                aligned.pages.update({page: rows[at : at + size] for page, at in starts})
            else:
                aligned.wanted.append(right - 1 if is_open else 0 if left < 0 else middle)
    return aligned


def _longest_increasing(rows: Sequence[int]) -> set[int]:
    """The largest set of rows that stand in their stored order, by patience sorting."""
    tops, before = list[int](), dict[int, int]()
    for row in rows:
        at = bisect_left(tops, row)
        before[row] = tops[at - 1] if at else NEW
        tops[at : at + 1] = [row]
    found, row = set(), tops[-1] if tops else NEW
    while row != NEW:
        found.add(row)
        row = before[row]
    return found
