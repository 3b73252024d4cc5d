"""How likely each page is to be out of date, from its history, its groups and hints."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import groups
from scrapy_freshness.model.allocation import Objective
from scrapy_freshness.model.arrays import (
    Floats,
    Indices,
    Mask,
    Records,
    by_parts,
    chance,
    find,
)
from scrapy_freshness.model.beliefs import Beliefs
from scrapy_freshness.model.hints import Hints
from scrapy_freshness.model.history import CLOCK_SLACK, HISTORY, Histories, leave_out, spanning
from scrapy_freshness.model.listing import Kind, Listing, in_batches, timely
from scrapy_freshness.model.pace import Pace
from scrapy_freshness.model.rates import Rates, estimate
from scrapy_freshness.model.reliability import MISSES, SourceReliability
from scrapy_freshness.model.samples import Events
from scrapy_freshness.model.state import Saving, pack, restore, unpack
from scrapy_freshness.model.traits import FOLDER

_MOST_OUTCOMES = 50_000  # of one update that are learned from, which bounds the memory
_BATCHES, _LEAST_BATCH = 16, 250_000  # the same for the entries of listings
_EVENT_LIFE = 12  # longest intervals, in which it leaves most pages' recent revisits
_SOURCE_LIFE = 3  # longest intervals after which a source that is no longer read is forgotten
_CALIBRATION_EDGES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
_UNLIKELY_BINS = 5  # those below a chance of 0.2
_PRIOR_CHANGES, _LEAST_SCALE = 20, 0.6


class Policy(NamedTuple):
    """What the user asks of a plan."""

    objective: Objective
    min_interval: float
    max_interval: float
    target: float  # the share of pages to keep up to date when there is no budget
    continuous: bool
    budgeted: bool = False  # if so, only the order of the pages matters, and events do not count


class Explanation(NamedTuple):
    """Why a page has its rate and its chance of being stale. Rates are changes a second."""

    rate: float
    own_rate: float | None  # from its own revisits alone; None before the first
    cluster: int
    cluster_rate: float
    stale: float
    hint: str | None  # "changed" or "unchanged", when a source has spoken since the last visit
    source: SourceReliability | None


class Estimator:
    """Estimates each page's change rate, and its chance of being out of date.

    Rates and bursts are inferred afresh from the histories at each update, so a visit counts
    whenever and in whatever order it arrives. Public methods take and return arrays in the order
    of the last update's pages. Private ones use the order of the beliefs, which is by address.
    """

    _histories: Records

    def __init__(self, policy: Policy, state: bytes | None) -> None:
        saved = unpack(state)
        self.policy, self.events, self._pace = policy, Events(saved), Pace(saved)
        self._hints = [Hints(kind, saved) for kind in get_args(Kind)]
        bins = np.zeros((len(_CALIBRATION_EDGES) + 1, 3))
        self._calibration = restore(saved, "calibration", bins)
        self._clear()

    def dump(self) -> Iterator[bytes | memoryview]:
        """The pieces of the state that a later instance is given."""
        saved: Saving = {"calibration": self._calibration.data}
        saved |= self.events.save() | self._pace.save()
        oldest = self._beliefs.now - _SOURCE_LIFE * self.policy.max_interval
        for hints in self._hints:
            saved |= hints.save(self._beliefs.addresses, oldest)
        return pack(saved)

    def update(
        self,
        addresses: Records,
        histories: Records,
        listings: Iterable[Listing],
        now: float,
        vouched: Mask | None = None,
    ) -> None:
        """Take in all pages' histories, in any order, and the listings that are new.

        The spider itself tells when the `vouched` pages change, so only an event makes them stale.
        """
        self.events.prune(now - _EVENT_LIFE * self.policy.max_interval, now + CLOCK_SLACK)
        self._learn(addresses, histories)
        self._clear()  # before the new columns take their place in memory
        order = np.argsort(addresses := addresses[:]).astype(np.int32)
        addresses = addresses[order]
        self._beliefs = Beliefs(addresses, histories["visited"][:][order], order, now)
        self._histories = histories
        self._apply_hints(listings, now)
        for places, members in groups.read_blocks(histories, order):
            self._beliefs.note(places, members, self.events.changes(members))
            self._beliefs.infer(places, *self._estimate_rates(places, members))
            del members  # which would keep its reading in memory during the next
        if vouched is not None:
            self._beliefs.changes[vouched[order]] *= MISSES[0]

    def named(self, listings: Sequence[Listing]) -> Indices:
        """The places, in the order of the pages' addresses, of those that listings tell of."""
        if not listings:
            return np.zeros(0, np.intp)
        entries = np.sort(np.concatenate([listing.addresses for listing in listings]))
        places, found = find(self._beliefs.addresses, entries)
        unchanged = (hints.unchanged(listings) for hints in filter(None, self._hints))
        return np.concatenate([places[found], *unchanged])

    def rates(self) -> NDArray[np.float32]:
        """Each page's changes a second."""
        return self._aligned(self._beliefs.rate)

    def changes(self, pages: Indices | None = None) -> NDArray[np.float32]:
        """The changes expected since each page's last visit, or since those of `pages`."""
        if pages is not None:
            return np.asarray(self._expected(self._beliefs.places[pages]), np.float32)
        return self._aligned(self._whole(self._expected))

    def stale(self) -> NDArray[np.float32]:
        """The chance that each copy is out of date now."""
        return np.asarray(chance(self.changes()), np.float32)

    def hinted(self) -> Mask:
        """The pages whose chance of a change is mostly owed to a hint."""
        return self._aligned(self._whole(self._is_hinted))

    def clusters(self) -> NDArray[np.uint32]:
        """The id of each page's cluster."""
        return self._groups(FOLDER)

    def sources(self) -> list[SourceReliability]:
        """How reliable each site's hints of each kind have been."""
        return [source for hints in self._hints for source in hints.sources()]

    @cached_property
    def sitemap_recalls(self) -> dict[int, float]:
        """The share of each site's changes that its sitemaps tell of."""
        return {source.site: source.recall for source in self.sources() if source.kind == "sitemap"}

    def calibration(self) -> list[tuple[float, float, int]]:
        """Bins of (predicted chance of a change, share found changed, revisits)."""
        return [
            (predicted / visits, observed / visits, int(visits))
            for predicted, observed, visits in self._calibration.tolist()
            if visits
        ]

    def why(self, index: int) -> Explanation:
        """Explain one page's estimates. The histories must still be those of the last update."""
        beliefs, histories = self._beliefs, self._histories
        page = int(beliefs.places[index])
        said = [about for hints in filter(None, self._hints) if (about := hints.about(page))]
        hint, source = max(
            said, key=lambda one: (one[0] is not None, one[1].reliability), default=(None, None)
        )
        places = next(each for each in groups.blocks(histories, beliefs.order) if page in each)
        _, estimates = self._estimate_rates(places, histories[beliefs.order[places]])
        at = int(np.argmax(places == page))
        own_rate = float(estimates.changes[at] / max(estimates.exposure[at], 1e-3))
        return Explanation(
            rate=float(beliefs.rate[page]),
            own_rate=own_rate if beliefs.visits[page] > 1 else None,
            cluster=int(histories["groups"][np.array([index])][0, FOLDER]),
            cluster_rate=float(estimates.cluster[at]),
            stale=float(chance(self._expected(np.array([page])))[0]),
            hint=hint,
            source=source,
        )

    def _apply_hints(self, listings: Iterable[Listing], now: float) -> None:
        entries = max(len(self._beliefs.order) // _BATCHES, _LEAST_BATCH)
        for some in in_batches(timely(listings, now), entries):
            for hints in self._hints:
                hints.take(some, self._beliefs, now)
        for hints in self._hints:
            hints.follow(self._beliefs, self._histories)

    def _groups(self, level: int) -> NDArray[np.uint32]:
        """Each page's group at one level. The histories must still be those of the last update."""
        groups = self._histories["groups"]
        return by_parts(lambda part: groups[part][:, level], len(groups))

    def _clear(self) -> None:
        self._beliefs = Beliefs(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, int), 0)
        self._histories = np.zeros(0, HISTORY)
        vars(self).pop("sitemap_recalls", None)
        for hints in self._hints:
            hints.clear()

    def _expected(self, pages: Indices | slice, *, events: bool = True) -> Floats:
        """The changes expected since these pages' last visits."""
        beliefs, (factor, extra) = self._beliefs, self._hint_terms(pages)
        usual = beliefs.changes[pages] * factor * self._scale()
        return usual + extra + beliefs.by_events[pages] * events

    def _scale(self) -> float:
        """The share of the predicted changes that were found, on pages that seemed likely fresh.

        A forecast that runs high costs revisits only toward a target, so a budget needs none.
        """
        predicted, found, _ = self._calibration[:_UNLIKELY_BINS].sum(0) + _PRIOR_CHANGES
        most = (found + 2 * found**0.5) / predicted  # so that chance alone raises no claim
        return 1.0 if self.policy.budgeted else float(np.clip(most, _LEAST_SCALE, 1))

    def _is_hinted(self, pages: Indices | slice) -> Mask:
        factor, extra = self._hint_terms(pages)
        return np.asarray(extra > self._beliefs.changes[pages] * factor)

    def _hint_terms(self, pages: Indices | slice) -> tuple[Floats, Floats]:
        """The factor by which silent sources scale the expected changes, and what hints add."""
        extra = np.zeros_like(self._beliefs.changes[pages])
        factor = np.ones_like(extra)
        for hints in filter(None, self._hints):
            factor *= hints.factor(pages)
            extra += hints.extra(pages)
        return factor, extra

    def _estimate_rates(
        self, places: Indices, histories: Histories
    ) -> tuple[dict[str, groups.Level], Rates]:
        """The groups and rates of a block. Outcomes that show no rate are cut from `histories`."""
        undated = self._undated(histories)
        leave_out(histories, self._mass_edits(histories) | undated)
        histories["gaps"][np.unpackbits(undated[:, None], 1, bitorder="little").view(bool)] = 0
        levels, waited = groups.divide(histories), self._beliefs.waited(places)
        silence = waited * (1 - self._hint_terms(places)[0])
        prompted = np.zeros_like(silence)
        for hints in filter(None, self._hints):
            np.maximum(prompted, hints.announced(places), out=prompted)
        least = self.policy.min_interval
        return levels, estimate(histories, levels, waited, least, silence, prompted)

    def _mass_edits(self, histories: Histories) -> NDArray[np.uint8]:
        """For each page, the bits of `outcomes` that a mass edit explains. None under a budget."""
        if self.policy.budgeted:
            return np.zeros(len(histories), np.uint8)
        return self.events.mass_edits(histories, self._pace.gap)

    def _undated(self, histories: Histories) -> NDArray[np.uint8]:
        """For each page, the bits of `outcomes` whose gaps may be a jump of the clock."""
        bits = np.zeros(len(histories), np.uint8)
        for middle in self._pace.pauses.mean(1).tolist():
            bits |= spanning(histories, middle)
        return bits

    def _learn(self, addresses: Records, histories: Records) -> None:
        """Score the last beliefs and the hints on the pages that have had one more visit since."""
        old = self._beliefs
        if not len(old.order):
            return

        def is_revisited(part: slice) -> Mask:
            # Most pages stand where they stood, which is quicker to check than to search.
            wanted, pages = addresses[part], old.places[part]
            pages = np.append(pages, np.zeros(len(wanted), np.int32))[: len(wanted)]
            found = old.addresses[pages] == wanted
            pages[moved], found[moved] = find(old.addresses, wanted[moved := ~found])
            return np.asarray(found & (histories["visits"][part] == old.visits[pages] + 1))

        revisited = np.flatnonzero(by_parts(is_revisited, len(addresses)))
        pages = find(old.addresses, addresses[revisited])[0]
        first = np.argsort(pages, kind="stable")[:_MOST_OUTCOMES]
        pages, latest = pages[first], histories[revisited[first]]
        # A visit that follows a wrong clock adds no gap, and so no outcome.
        gaps = latest["visited"] - old.visited[pages]
        counts = np.isclose(gaps, latest["gaps"][:, 0], atol=CLOCK_SLACK)
        counts &= (self._mass_edits(latest) | self._undated(latest)) & 1 == 0
        pages, latest = pages[counts], latest[counts]
        changed = (latest["outcomes"] & 1).astype(bool)
        factor, extra = self._hint_terms(pages)
        usual = old.changes[pages] * factor
        extra += old.rate[pages] * np.maximum(latest["visited"] - old.now, 0)
        predicted = chance(usual + extra)
        rows = np.column_stack([predicted, changed, np.ones(len(changed))])
        np.add.at(self._calibration, np.searchsorted(_CALIBRATION_EDGES, predicted), rows)
        for hints in filter(None, self._hints):
            without = usual / hints.factor(pages), np.maximum(extra - hints.extra(pages), 0)
            hints.learn(pages, *without, changed)

    def _whole(self, column: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
        """A column for all pages, from a function that computes a part of it."""
        return by_parts(column, len(self._beliefs.order))

    def _aligned(self, column: NDArray[Any]) -> NDArray[Any]:
        """A column of the beliefs, in the order of the last update's pages."""
        return column[self._beliefs.places]
