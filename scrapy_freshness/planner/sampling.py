"""The blind sample: pages that would have been replayed, and are downloaded to check the plan."""

import math
from collections.abc import Mapping
from itertools import repeat
from typing import NamedTuple

import numpy as np

from scrapy_freshness.model import samples
from scrapy_freshness.model.arrays import among, chance, find, parts
from scrapy_freshness.pages.page import Flag, Indices, Keys, Mask
from scrapy_freshness.planner.estimates import PageEstimates

_PAGE_SHARE, _BUDGET_SHARE = 0.2, 0.1  # at most, before a surprise
_OLDEST_SHARE, _CHOICE = 0.1, 4
_MOST_WATCHED = 2000
_MIX = np.uint64(0x9E3779B97F4A7C15)


class _Watched(NamedTuple):
    chance: float  # of a change, by the forecast
    attempted: float  # so that its download can be told from the last
    history: np.void
    is_blind: bool


class LastSample(NamedTuple):
    """What the runs that come too soon for a sample of their own go by."""

    time: float = 0.0
    rate: float = 0.0  # of the changes that the forecast had missed, for one page in a second


class Sample:
    def __init__(
        self, estimates: PageEstimates, time: float = 0, pages: int = 0, budget: float = math.inf
    ) -> None:
        """A sample of so many `pages`, for a run that began at `time` and may spend `budget`."""
        self._estimates, self._table, self._time = estimates, estimates.table, time
        most = min(samples.sample_size(pages), _PAGE_SHARE * pages, _BUDGET_SHARE * budget)
        self._first = self.size = int(most)
        self._population, self._widest = pages, max(2 * _BUDGET_SHARE * budget, self.size)
        self.pages = self.changed = self.failed = 0  # the blind ones so far; `pages` did not fail
        self.expected, self.is_surprised = 0.0, False  # changes among them, by the forecast
        self._waiting: dict[int, _Watched] = {}
        self._found: list[tuple[_Watched, bool]] = []  # each with whether it had changed

    @property
    def lacking(self) -> int:
        """How many more pages are to be drawn."""
        return max(self.size - len(self.waiting()) - self.pages - self.failed, 0)

    def after(self, last: LastSample) -> LastSample:
        """The last sample, once this one is over. A sample of no pages is none."""
        if not self.pages:
            return last
        share = max(self.changed - self.expected, 0) / (self.pages + 1) * self.is_surprised
        return LastSample(self._time, -math.log1p(-share) / max(abs(self._time - last.time), 1))

    def waiting(self) -> Indices:
        """The pages that are drawn, and not yet downloaded."""
        pages = self._table.find(self._blind())
        return pages[pages >= 0]

    def waiting_among(self, keys: Keys) -> Keys:
        """Those of the keys whose pages are drawn, and not yet downloaded."""
        drawn = self._blind()
        return drawn[find(np.sort(keys), drawn)[1]]

    def review(self, reachable: Mask) -> None:
        """Take in the downloads. Call after the table's refresh, and before the model's update.

        Pages that have not been downloaded, and are not `reachable` any more, give way to others.
        """
        table, known, waiting = self._table, len(self._found), {}
        places = table.find(list(self._waiting))
        visits = table.histories["visits"][places.clip(0)] if len(table) else places
        for (key, page), at, count in zip(self._waiting.items(), places, visits, strict=True):
            if at < 0:
                continue
            if count > page.history["visits"]:
                self._found.append((page, bool(table.rows["flags"][at] & Flag.CHANGED)))
            elif table.rows["attempted"][at] != page.attempted:
                self.failed += page.is_blind & bool(table.rows["failures"][at])
            elif reachable[at]:
                waiting[key] = page
        self._waiting = waiting
        if len(self._found) > known:
            self._weigh()

    def finding(self, outcomes: Mapping[int, bool]) -> samples.Finding:
        """What the sample says, with whether the pages had changed that no review has seen yet."""
        found = self._found + [(p, outcomes[k]) for k, p in self._waiting.items() if k in outcomes]
        blind = np.array([(page.chance, changed) for page, changed in found if page.is_blind])
        chances, changed = blind.reshape(-1, 2).T
        return samples.weigh(chances, changed > 0)

    def _blind(self) -> Keys:
        return np.array([key for key, page in self._waiting.items() if page.is_blind], np.uint64)

    def _weigh(self) -> None:
        """The blind pages say whether the forecast is wrong, and then all others how far."""
        found = ((*page, has_changed) for page, has_changed in self._found)
        chances, _, histories, blind, changed = map(np.array, zip(*found, strict=True))
        self.pages, self.changed = int(blind.sum()), int(changed[blind].sum())
        finding = samples.weigh(chances[blind], changed[blind])
        events = self._estimates.forecast.events
        wider = finding.next_size(self.pages, self._first, self._population)
        self.size = int(min(max(self.size, wider), self._widest))
        self.expected, self.is_surprised = float(chances[blind].sum()), finding.is_likely
        if finding.is_likely:
            events.note(self._time, histories, chances, changed)
        else:
            events.withdraw(self._time)

    def draw(self, candidates: Indices, count: int) -> Indices:
        """Add up to `count` of the candidates. Every worker of a fleet draws the same ones."""
        if (
            count > 0
            and (is_watched := among(candidates, self._table.find(list(self._waiting)))).any()
        ):
            candidates = candidates[~is_watched]
        if count <= 0 or not len(candidates):
            return candidates[:0]
        if math.isfinite(self._widest):
            # Under a budget, each is a revisit less. Those that have waited longest waste least.
            visited = self._table.histories["visited"][candidates]
            oldest = np.sort(visited)[: max(_CHOICE * count, int(_OLDEST_SHARE * len(visited)))]
            candidates = candidates[visited <= oldest[-1]]
        # A page that is taken for stale anyway, as many are under a budget, can be no surprise.
        forecast, pages = self._estimates.forecast, candidates[:0]
        for part in parts(len(candidates)):
            pages = np.append(pages, candidates[part])
            lots = (self._table.keys[pages] ^ np.float64(self._time).view(np.uint64)) * _MIX
            pages = pages[np.argsort((lots ^ lots >> np.uint64(29)) * _MIX)]
            is_stale = chance(forecast.changes(pages)) >= 0.5
            pages = pages[np.argsort(is_stale, kind="stable")[:count]]
        self._watch(pages, is_blind=True)
        return pages

    def update_chances(self, pages: Indices) -> None:
        """Go by the present forecast for drawn pages, so that a hinted change is no surprise."""
        if len(pages := pages[[key in self._waiting for key in self._table.keys[pages].tolist()]]):
            self._watch(pages, is_blind=True)

    def withdraw(self, pages: Indices) -> None:
        for key in self._table.keys[pages].tolist():
            self._waiting.pop(key, None)

    def note_picks(self, pages: Indices) -> None:
        """After a surprise, watch the model's own picks too, to learn how far it is wrong."""
        room = _MOST_WATCHED - len(self._found) - len(self._waiting)
        if self.is_surprised and room > 0 and len(pages):
            self._watch(pages[:room], is_blind=False)

    def _watch(self, pages: Indices, *, is_blind: bool) -> None:
        table, forecast = self._table, self._estimates.forecast
        histories = self._table.histories[pages]
        # Less what this sample has added, which is the very thing to be measured.
        changes = forecast.changes(pages) - forecast.events.changes(histories, self._time)
        chances, attempted = chance(changes.clip(0)), table.rows["attempted"][pages]
        watched = map(_Watched, chances.tolist(), attempted.tolist(), histories, repeat(is_blind))
        self._waiting.update(zip(table.keys[pages].tolist(), watched, strict=True))
