"""The blind sample: pages that would have been replayed, and are downloaded to check the plan."""

import math
import struct
from typing import NamedTuple

import numpy as np

from scrapy_freshness.model import samples
from scrapy_freshness.pages.page import Flag, Indices, Mask
from scrapy_freshness.planner.estimates import PageEstimates

_PAGE_SHARE, _BUDGET_SHARE = 0.2, 0.1  # at most, before a surprise
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Drawn(NamedTuple):
    chance: float  # of a change, by the forecast
    attempted: float  # so that its download can be told from the last
    visits: int


class SampleResult(NamedTuple):
    pages: int = 0
    changed: int = 0
    expected: float = 0.0  # changes, by the forecast
    failed: int = 0  # beside `pages`


class Sample:
    def __init__(
        self, estimates: PageEstimates, time: float, pages: int, budget: int | None
    ) -> None:
        """`time` is when the run began, and `budget` what it may spend in all."""
        most = min(_PAGE_SHARE * pages, math.inf if budget is None else _BUDGET_SHARE * budget)
        self.result = SampleResult()
        self._estimates, self._table, self._time = estimates, estimates.table, time
        self._first = self.size = min(samples.sample_size(pages), int(most))
        self._seed = np.uint64(struct.unpack("<Q", struct.pack("<d", time))[0])
        self._waiting: dict[int, Drawn] = {}
        self._found: dict[int, tuple[float, bool]] = {}  # key -> (chance, changed)
        self._failed = 0

    @property
    def lacking(self) -> int:
        """How many more pages are to be drawn."""
        return max(self.size - len(self._waiting) - len(self._found) - self._failed, 0)

    def waiting(self) -> Indices:
        pages = self._table.find(list(self._waiting))
        return pages[pages >= 0]

    def review(self, reachable: Mask) -> None:
        """Call after the table's refresh, and before the model's update.

        Pages that have not been downloaded, and are not `reachable` any more, give way to others.
        """
        table, known = self._table, len(self._found)
        for (key, drawn), at in zip(
            list(self._waiting.items()), table.find(list(self._waiting)), strict=True
        ):
            if at >= 0 and table.histories["visits"][at] > drawn.visits:
                self._found[key] = drawn.chance, bool(table.rows["flags"][at] & Flag.CHANGED)
            elif at >= 0 and table.rows["attempted"][at] != drawn.attempted:
                self._failed += bool(table.rows["failures"][at])
            elif at >= 0 and reachable[at]:
                continue
            del self._waiting[key]
        chances = np.array([chance for chance, _ in self._found.values()])
        changed = np.array([found for _, found in self._found.values()], bool)
        self.result = SampleResult(
            len(changed), int(changed.sum()), float(chances.sum()), self._failed
        )
        if len(self._found) > known:
            finding = samples.weigh(chances, changed)
            histories = table.histories[table.find(list(self._found))]
            self._estimates.forecast.events.note_sample(self._time, finding, histories, changed)
            self.size = max(self.size, finding.next_size(len(changed), self._first))

    def draw(self, candidates: Indices, count: int) -> Indices:
        """Add up to `count` of the candidates. Every worker of a fleet draws the same ones."""
        table = self._table
        candidates = candidates[
            ~np.isin(table.keys[candidates], np.array(list(self._waiting), np.uint64))
        ]
        lots = (table.keys[candidates] ^ self._seed) * _MIX
        pages = candidates[np.argsort((lots ^ lots >> np.uint64(29)) * _MIX)[:count]]
        if len(pages):
            chances = self._estimates.forecast.stale()[pages].tolist()
            attempted, visits = table.rows["attempted"][pages], table.histories["visits"][pages]
            drawn = map(Drawn, chances, attempted.tolist(), visits.tolist())
            self._waiting.update(zip(table.keys[pages].tolist(), drawn, strict=True))
        return pages
