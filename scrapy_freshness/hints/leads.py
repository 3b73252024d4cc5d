"""The sources that a walk has yet to consider, the most promising first."""

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

from scrapy_freshness.hints.sources import Part, Source

_DEEPEST = 5  # indexes and redirects in a row
_DIGITS = re.compile(r"\d+")
_IN_USE, _NEW, _GIVEN_UP = range(3)


class Lead(NamedTuple):
    part: Part
    date: float | None = None  # from an index that is known to hold now
    parent: Source | None = None
    depth: int = 0


class Leads:
    """Sources in use go first, by pages and time unread. Then new ones, then those given up.

    Parts whose names differ only in their numbers tend to be of the same use. So a new one with a
    useful sibling goes first, and of the others one of each name.
    """

    def __init__(self, sources: Mapping[int, Source]) -> None:
        self._sources, self._order = sources, count()
        self._heap: list[tuple[tuple[int, float], int, int, Lead]] = []

    def __bool__(self) -> bool:
        return bool(self._heap)

    def pop(self) -> Lead:
        return heapq.heappop(self._heap)[-1]

    def add(self, leads: Sequence[Lead], now: float) -> None:
        found = [
            (lead, _DIGITS.sub("", lead.part.url), self._sources.get(lead.part.address))
            for lead in leads
        ]
        tried = Counter(name for _, name, source in found if source)
        useful = {name for _, name, source in found if source and source.pages}
        for lead, name, source in found:
            rank: tuple[int, float]
            if source is None:
                tried[name] += 1
                rank = _NEW, 0 if name in useful else tried[name]
            elif source.given_up:
                rank = _GIVEN_UP, source.asked
            else:
                rank = _IN_USE, source.pages * (source.read - now)
            heapq.heappush(self._heap, (rank, -lead.depth, next(self._order), lead))

    def add_parts(self, lead: Lead, index: Source, now: float, *, is_current: bool) -> None:
        if lead.depth < _DEEPEST:
            depth = lead.depth + 1
            dated = ((part, part.date if is_current else None) for part in index.parts)
            self.add([Lead(part, date, index, depth) for part, date in dated], now)
