"""Keeps the estimates of all pages current, and learns from how each prediction turned out."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import state
from scrapy_freshness.model.arrays import Addresses, Floats, Indices, Mask, chance, find
from scrapy_freshness.model.beliefs import Beliefs
from scrapy_freshness.model.calibration import Calibration
from scrapy_freshness.model.effects import TOPICS
from scrapy_freshness.model.explanation import Explanation, Source
from scrapy_freshness.model.hazard import Hazard
from scrapy_freshness.model.hints import Hints
from scrapy_freshness.model.history import CLOCK_SLACK, HISTORY, Histories, spanning
from scrapy_freshness.model.listing import Kind, Listing
from scrapy_freshness.model.pace import Pace
from scrapy_freshness.model.policy import Policy
from scrapy_freshness.model.samples import Events

_MOST_OUTCOMES = 50_000  # of one update that are learned from, which bounds the memory
_EVENT_LIFE = 12  # longest intervals, in which it leaves most pages' recent revisits
_SOURCE_LIFE = 3  # longest intervals after which a source that is no longer read is forgotten


class Estimator:
    """Its columns, like those of its beliefs, are in the order of the pages' addresses.

    Rates and bursts are inferred afresh from the histories at each update, so a visit counts
    whenever and in whatever order it arrives. Only the weights of the evidence are carried along.
    """

    def __init__(self, policy: Policy, saved: state.Saved) -> None:
        self._policy = policy
        self._hazard = Hazard(saved)
        self._hints = [Hints(kind, saved) for kind in get_args(Kind)]
        self.calibration, self.events = Calibration(saved), Events(saved)
        self._clear()

    def _clear(self) -> None:
        self.beliefs = Beliefs(np.zeros(0, np.uint64), np.zeros(0, HISTORY), np.zeros(0, int), 0)
        self._by_events = np.zeros(0, np.float32)  # changes that are expected on top
        for hints in self._hints:
            hints.clear()

    def save(self) -> state.Saved:
        saved = {**self._hazard.save(), **self.calibration.save(), **self.events.save()}
        oldest = self.beliefs.now - _SOURCE_LIFE * self._policy.max_interval
        for hints in self._hints:
            saved |= hints.save(self.beliefs.addresses, oldest)
        return saved

    def update(
        self,
        addresses: Addresses,
        histories: Histories,
        listings: Sequence[Listing],
        now: float,
        pace: Pace,
    ) -> None:
        order = np.argsort(addresses).astype(np.int32)
        addresses = addresses[order]
        self.events.prune(now - _EVENT_LIFE * self._policy.max_interval, now + CLOCK_SLACK)
        mass_edits = np.zeros(len(histories), np.uint8)
        if not self._policy.budgeted:
            mass_edits = self.events.mass_edits(histories, pace.gap)
        # A clock that has jumped ahead would make every page seem to have been quiet for as long.
        undated = np.zeros_like(mass_edits)
        for middle in pace.pauses.mean(1).tolist():
            undated |= spanning(histories, middle)
        self._learn(addresses, histories, order, mass_edits | undated)
        listings = [listing for listing in listings if listing.seen <= now + CLOCK_SLACK]
        self._clear()  # before the new columns take their place in memory
        for hints in self._hints:
            hints.hear(listings, addresses, histories["visited"][order], now)
        self.beliefs = Beliefs(addresses, histories, order, now)
        for hints in self._hints:
            hints.assess(self.beliefs, histories)
        vouched = 1 - self._hinted(slice(None))[0]
        prompted = np.zeros_like(vouched)
        for hints in filter(None, self._hints):
            np.maximum(prompted, hints.announced(), out=prompted)
        least_cycle = max(self._policy.min_interval, 1)
        self.beliefs.infer(
            histories, self._hazard, least_cycle, vouched, prompted, mass_edits, undated
        )
        self._by_events = self.events.changes(histories)[order]

    def expected(self, pages: Indices | slice = slice(None), *, events: bool = True) -> Floats:
        """The changes expected since these pages' last visits."""
        factor, extra = self._hinted(pages)
        return self.beliefs.changes[pages] * factor + extra + self._by_events[pages] * events

    def hinted(self) -> Mask:
        factor, extra = self._hinted(slice(None))
        return np.asarray(extra > self.beliefs.changes * factor)

    def unannounced(self) -> Floats:
        """The share of each page's rate at which its copy ages, given that hints stay silent."""
        result = np.ones_like(self.beliefs.rate)
        for hints in filter(None, self._hints):
            result *= hints.ageing()
        return result

    def reveals(self, weights: Floats) -> Floats:
        """For each page, the new pages and weighted changes of others that it shows in a second."""
        result = self.beliefs.new_links.copy()
        for hints in filter(None, self._hints):
            pages, changes = hints.reveals(self.beliefs, weights)
            result[pages] += changes
        return result

    def sources(self) -> list[Source]:
        return [source for hints in self._hints for source in hints.sources()]

    def explain(self, page: int) -> Explanation:
        beliefs = self.beliefs
        said = [about for hints in self._hints if hints and (about := hints.about(page))]
        hint, source = max(
            said, key=lambda one: (one[0] is not None, one[1].reliability), default=(None, None)
        )
        multipliers = np.exp(beliefs.multipliers[:, page].astype(float)).tolist()
        return Explanation(
            rate=float(beliefs.rate[page]),
            own_rate=float(beliefs.own_rate[page]) if beliefs.visits[page] > 1 else None,
            cluster=int(beliefs.cluster[page]),
            cluster_rate=float(beliefs.cluster_rate[page]),
            multipliers=dict(zip(TOPICS, multipliers, strict=True)),
            stale=float(chance(self.expected(np.array([page])))[0]),
            hint=hint,
            source=source,
        )

    def _hinted(self, pages: Indices | slice) -> tuple[Floats, Floats]:
        extra = np.zeros_like(self.beliefs.changes[pages])
        factor = np.ones_like(extra)
        for hints in filter(None, self._hints):
            factor *= hints.factor(pages)
            extra += hints.extra(pages)
        return factor, extra

    def _learn(
        self,
        addresses: Addresses,
        histories: Histories,
        order: Indices,
        left_out: NDArray[np.uint8],
    ) -> None:
        """Compare the last beliefs with the pages that have had one more visit since."""
        old = self.beliefs
        pages, found = find(old.addresses, addresses)
        if not found.any():
            return
        found &= histories["visits"][order] == old.visits[pages] + 1
        found &= left_out[order] & 1 == 0
        # A visit that follows a wrong clock adds no gap, and so no outcome.
        gaps = histories["visited"][order] - old.visited[pages]
        found &= np.isclose(gaps, histories["gaps"][:, 0][order], atol=CLOCK_SLACK)
        pages, records = pages[found][:_MOST_OUTCOMES], order[found][:_MOST_OUTCOMES]
        if not len(pages):
            return
        changed = (histories["outcomes"][records] & 1).astype(bool)
        factor, extra = self._hinted(pages)
        usual = old.changes[pages] * factor
        extra += old.rate[pages] * np.maximum(histories["visited"][records] - old.now, 0)
        self.calibration.add(chance(usual + extra), changed)
        for hints in filter(None, self._hints):
            without = usual / hints.factor(pages), np.maximum(extra - hints.extra(pages), 0)
            hints.learn(pages, old.addresses[pages], *without, changed)
        kept = pages % old.stride == 0
        inputs = old.sample.take(pages[kept] // old.stride)
        self._hazard.learn(inputs, factor[kept], extra[kept], changed[kept])
