"""Keeps the estimates of all pages current, and learns from how each prediction turned out."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import effects, groups, rates, state
from scrapy_freshness.model.arrays import (
    Addresses,
    Floats,
    Indices,
    Mask,
    Records,
    by_parts,
    chance,
    find,
)
from scrapy_freshness.model.beliefs import Beliefs, multipliers
from scrapy_freshness.model.calibration import Calibration
from scrapy_freshness.model.explanation import Explanation, Source
from scrapy_freshness.model.hazard import Hazard
from scrapy_freshness.model.hints import Hints
from scrapy_freshness.model.history import CLOCK_SLACK, HISTORY, Histories, leave_out, spanning
from scrapy_freshness.model.listing import Kind, Listing
from scrapy_freshness.model.pace import Pace
from scrapy_freshness.model.policy import Policy
from scrapy_freshness.model.samples import Events
from scrapy_freshness.spill import Column

_MOST_OUTCOMES = 50_000  # of one update that are learned from, which bounds the memory
_EVENT_LIFE = 12  # longest intervals, in which it leaves most pages' recent revisits
_SOURCE_LIFE = 3  # longest intervals after which a source that is no longer read is forgotten


class Estimator:
    """Its columns, like those of its beliefs, are in the order of the pages' addresses.

    Rates and bursts are inferred afresh from the histories at each update, so a visit counts
    whenever and in whatever order it arrives. Only the weights of the evidence are carried along.
    """

    def __init__(self, policy: Policy, pace: Pace, saved: state.Saved) -> None:
        self._policy, self._pace = policy, pace
        self._hazard = Hazard(saved)
        self._hints = [Hints(kind, saved) for kind in get_args(Kind)]
        self.calibration, self.events = Calibration(saved), Events(saved)
        self._clear()

    def _clear(self) -> None:
        self.beliefs = Beliefs(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, int), 0)
        self._histories: Records = np.zeros(0, HISTORY)
        for hints in self._hints:
            hints.clear()

    def save(self) -> state.Saving:
        saved: dict[str, memoryview | Column] = {
            **self._hazard.save(),
            **self.calibration.save(),
            **self.events.save(),
        }
        oldest = self.beliefs.now - _SOURCE_LIFE * self._policy.max_interval
        for hints in self._hints:
            saved |= hints.save(self.beliefs.addresses, oldest)
        return saved

    def update(
        self, addresses: Records, histories: Records, listings: Sequence[Listing], now: float
    ) -> None:
        order = np.argsort(addresses[:]).astype(np.int32)
        ordered = addresses[:][order]
        self.events.prune(now - _EVENT_LIFE * self._policy.max_interval, now + CLOCK_SLACK)
        self._learn(ordered, histories, order)
        self._clear()  # before the new columns take their place in memory
        self.beliefs = Beliefs(ordered, histories["visited"][:][order], order, now)
        self._histories = histories
        self.hear(listings, now)
        for places in groups.blocks(histories, order):
            members = histories[order[places]]
            self.beliefs.note(places, members, self.events.changes(members))
            self.beliefs.infer(places, self._block(places, members), self._hazard)

    def hear(self, listings: Sequence[Listing], now: float) -> None:
        listings = [listing for listing in listings if listing.seen <= now + CLOCK_SLACK]
        listings.sort(key=lambda listing: listing.seen)
        for hints in self._hints:
            hints.hear(listings, self.beliefs.addresses, self.beliefs.visited, now)
            hints.assess(self.beliefs, self._histories)

    def expected(self, pages: Indices | slice, *, events: bool = True) -> Floats:
        """The changes expected since these pages' last visits."""
        factor, extra = self._hinted(pages)
        return self.beliefs.changes[pages] * factor + extra + self.beliefs.by_events[pages] * events

    def hinted(self, pages: Indices | slice) -> Mask:
        factor, extra = self._hinted(pages)
        return np.asarray(extra > self.beliefs.changes[pages] * factor)

    def unannounced(self, pages: slice) -> Floats:
        """The share of each page's rate at which its copy ages, given that hints stay silent."""
        result = np.ones_like(self.beliefs.rate[pages])
        for hints in filter(None, self._hints):
            result *= hints.ageing(pages)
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
        """Infers its block again, so the histories must still be those of the last update."""
        beliefs, histories = self.beliefs, self._histories
        said = [about for hints in self._hints if hints and (about := hints.about(page))]
        hint, source = max(
            said, key=lambda one: (one[0] is not None, one[1].reliability), default=(None, None)
        )
        places = next(each for each in groups.blocks(histories, beliefs.order) if page in each)
        block = self._block(places, histories[beliefs.order[places]])
        at = int(np.argmax(places == page))
        own_rate = float(block.rates.changes[at] / max(block.rates.exposure[at], 1e-3))
        return Explanation(
            rate=float(beliefs.rate[page]),
            own_rate=own_rate if beliefs.visits[page] > 1 else None,
            cluster=int(beliefs.cluster[page]),
            cluster_rate=float(block.rates.cluster[at]),
            multipliers=multipliers(block, self._hazard, at),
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

    def _block(self, places: Indices, histories: Histories) -> effects.Block:
        """The rates of these pages. Their histories lose what says nothing about a rate."""
        undated = self._undated(histories)
        leave_out(histories, self._mass_edits(histories) | undated)
        histories["gaps"][np.unpackbits(undated[:, None], 1, bitorder="little").view(bool)] = 0
        revisits, levels = rates.Revisits.of(histories), groups.divide(histories)
        waited = self.beliefs.waited(places)
        cycle = max(
            float(np.maximum(waited, revisits.gaps[0]).mean()), self._policy.min_interval, 1
        )
        silence = waited * (1 - self._hinted(places)[0])
        prompted = np.zeros_like(silence)
        for hints in filter(None, self._hints):
            np.maximum(prompted, hints.announced(places), out=prompted)
        estimates = rates.estimate(histories, revisits, levels, cycle, silence, prompted)
        return effects.Block(
            histories, self.beliefs.now, waited, cycle, levels, revisits, estimates
        )

    def _mass_edits(self, histories: Histories) -> NDArray[np.uint8]:
        """For each page, the bits of `outcomes` that are no sign of its rate."""
        if self._policy.budgeted:
            return np.zeros(len(histories), np.uint8)
        return self.events.mass_edits(histories, self._pace.gap)

    def _undated(self, histories: Histories) -> NDArray[np.uint8]:
        """And those whose gaps may be a jump of the clock, in which every page seems quiet."""
        bits = np.zeros(len(histories), np.uint8)
        for middle in self._pace.pauses.mean(1).tolist():
            bits |= spanning(histories, middle)
        return bits

    def _learn(self, addresses: Addresses, histories: Records, order: Indices) -> None:
        """Compare the last beliefs with the pages that have had one more visit since."""
        old = self.beliefs
        if not len(old.order):
            return
        visits = histories["visits"][:]

        def is_revisited(part: slice) -> Mask:
            pages, found = find(old.addresses, addresses[part])
            return np.asarray(found & (visits[order[part]] == old.visits[pages] + 1))

        places = np.flatnonzero(by_parts(is_revisited, len(order)))[:_MOST_OUTCOMES]
        pages, latest = find(old.addresses, addresses[places])[0], histories[order[places]]
        # A visit that follows a wrong clock adds no gap, and so no outcome.
        gaps = latest["visited"] - old.visited[pages]
        counts = np.isclose(gaps, latest["gaps"][:, 0], atol=CLOCK_SLACK)
        counts &= (self._mass_edits(latest) | self._undated(latest)) & 1 == 0
        pages, latest = pages[counts], latest[counts]
        if not len(pages):
            return
        changed = (latest["outcomes"] & 1).astype(bool)
        factor, extra = self._hinted(pages)
        usual = old.changes[pages] * factor
        extra += old.rate[pages] * np.maximum(latest["visited"] - old.now, 0)
        self.calibration.add(chance(usual + extra), changed)
        for hints in filter(None, self._hints):
            without = usual / hints.factor(pages), np.maximum(extra - hints.extra(pages), 0)
            hints.learn(pages, old.addresses[pages], *without, changed)
        kept = pages % old.stride == 0
        inputs = old.sample.take(pages[kept] // old.stride)
        self._hazard.learn(inputs, factor[kept], extra[kept], changed[kept], old.evidence)
