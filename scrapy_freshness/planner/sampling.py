"""The blind sample: pages that would have been replayed, and are downloaded to check the plan."""

import math
import struct
from itertools import repeat
from typing import NamedTuple

import numpy as np

from scrapy_freshness.model import samples
from scrapy_freshness.model.arrays import chance, parts
from scrapy_freshness.pages.page import Flag, Indices, Mask
from scrapy_freshness.planner.estimates import PageEstimates

_PAGE_SHARE, _BUDGET_SHARE = 0.2, 0.1  # at most, before a surprise
_OLDEST_SHARE, _CHOICE = 0.1, 4
_MOST_WATCHED = 2000
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Watched(NamedTuple):
    chance: float  # of a change, by the forecast
    attempted: float  # so that its download can be told from the last
    history: np.void
    is_blind: bool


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
        self._widest = math.inf if budget is None else max(2 * _BUDGET_SHARE * budget, self.size)
        self._seed = np.uint64(struct.unpack("<Q", struct.pack("<d", time))[0])
        self._waiting: dict[int, Watched] = {}
        self._found: dict[int, tuple[Watched, bool]] = {}  # with whether it had changed
        self._is_surprised = False

    @property
    def lacking(self) -> int:
        """How many more pages are to be drawn."""
        drawn = sum(page.is_blind for page in self._waiting.values())
        return max(self.size - drawn - self.result.pages - self.result.failed, 0)

    def waiting(self) -> Indices:
        pages = self._table.find([key for key, page in self._waiting.items() if page.is_blind])
        return pages[pages >= 0]

    def review(self, reachable: Mask) -> None:
        """Call after the table's refresh, and before the model's update.

        Pages that have not been downloaded, and are not `reachable` any more, give way to others.
        """
        table, known, failed = self._table, len(self._found), self.result.failed
        waiting, visits = list(self._waiting.items()), table.histories["visits"][:]
        for (key, page), at in zip(waiting, table.find(list(self._waiting)), strict=True):
            if at >= 0 and visits[at] > page.history["visits"]:
                self._found[key] = page, bool(table.rows["flags"][at] & Flag.CHANGED)
            elif at >= 0 and table.rows["attempted"][at] != page.attempted:
                failed += page.is_blind and bool(table.rows["failures"][at])
            elif at >= 0 and reachable[at]:
                continue
            del self._waiting[key]
        self.result = self.result._replace(failed=failed)
        if len(self._found) > known:
            self._conclude()

    def _conclude(self) -> None:
        """The blind pages say whether the forecast is wrong, and then all others how far."""
        found = ((*page, has_changed) for page, has_changed in self._found.values())
        chances, _, histories, blind, changed = map(np.array, zip(*found, strict=True))
        size, events = int(blind.sum()), self._estimates.forecast.events
        self.result = SampleResult(
            size, int(changed[blind].sum()), float(chances[blind].sum()), self.result.failed
        )
        finding = samples.weigh(chances[blind], changed[blind])
        self.size = int(min(max(self.size, finding.next_size(size, self._first)), self._widest))
        self._is_surprised = finding.is_likely
        if finding.is_likely:
            events.note(self._time, histories, chances, changed)
        else:
            events.withdraw(self._time)

    def draw(self, candidates: Indices, count: int) -> Indices:
        """Add up to `count` of the candidates. Every worker of a fleet draws the same ones."""
        candidates = candidates[~self._table.mask(list(self._waiting))[candidates]]
        if math.isfinite(self._widest):
            # Under a budget, each is a revisit less. Those that have waited longest waste least.
            visited = self._table.histories["visited"][candidates]
            oldest = np.sort(visited)[: max(_CHOICE * count, int(_OLDEST_SHARE * len(visited)))]
            candidates = candidates[visited <= oldest.max(initial=-math.inf)]
        # A page that is taken for stale anyway, as many are under a budget, can be no surprise.
        is_stale, pages = self._estimates.forecast.stale() >= 0.5, candidates[:0]
        for part in parts(len(candidates)):
            pages = np.concatenate([pages, candidates[part]])
            lots = (self._table.keys[pages] ^ self._seed) * _MIX
            lots = (lots ^ lots >> np.uint64(29)) * _MIX
            pages = pages[np.lexsort((lots, is_stale[pages]))[:count]]
        self._watch(pages, is_blind=True)
        return pages

    def withdraw(self, pages: Indices) -> None:
        for key in self._table.keys[pages].tolist():
            self._waiting.pop(key, None)

    def note_picks(self, pages: Indices) -> None:
        """The model has picked these."""
        if self._is_surprised:
            room = max(_MOST_WATCHED - len(self._found) - len(self._waiting), 0)
            self._watch(pages[:room], is_blind=False)

    def _watch(self, pages: Indices, *, is_blind: bool) -> None:
        if not len(pages):
            return
        table, forecast = self._table, self._estimates.forecast
        histories = table.histories[pages]
        # Less what this sample has added, which is the very thing to be measured.
        changes = forecast.changes()[pages] - forecast.events.changes(histories, self._time)
        chances, attempted = chance(changes.clip(0)), table.rows["attempted"][pages]
        watched = map(Watched, chances.tolist(), attempted.tolist(), histories, repeat(is_blind))
        self._waiting.update(zip(table.keys[pages].tolist(), watched, strict=True))
