"""Which pages to revisit first, within a budget or up to a target of freshness."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import selection
from scrapy_freshness.model.allocation import allocate, allocate_target
from scrapy_freshness.model.arrays import Floats, Indices, Mask, chance, parts
from scrapy_freshness.model.estimator import Estimator
from scrapy_freshness.model.listing import Listing, timely
from scrapy_freshness.model.traits import FOLDER, TWIN
from scrapy_freshness.model.worth import Goal, Stakes, visit_worth

ROUNDS = 5
_HINT_WORTH_FOLLOWING = 0.2  # below what a new source starts with, or it could never earn trust
_SMALLEST_ROUND = 8
_FIRST_SAMPLE = 200  # pages that are enough to correct a run's first estimate of what it needs


class WorthTerms(NamedTuple):
    """What all worths of one ranking rest on."""

    goal: Goal
    gap: float  # the time until the next chance to visit
    sizes: NDArray[np.uint16] | None  # each page's number of items


class Ranking(NamedTuple):
    """The pages to revisit, and why. All but `picks` are in the order of the pages' addresses."""

    picks: NDArray[np.intp]  # most valuable first
    need: float  # the budget, or else the staleness beyond what the target allows
    places: Indices  # of the pages in that order
    terms: WorthTerms
    eligible: Mask
    hinted: Mask
    weights: Floats
    lost: Floats  # the weight times the chance of being stale
    worths: Floats
    ranked: Indices  # the eligible ones within their hosts' caps
    likely: Indices  # those that go whatever the target
    ahead: Indices  # and whatever their worth: they are overdue, or tell of others


class Reassessed(NamedTuple):
    """As in a ranking, for the pages whose forecast some hints have moved."""

    places: Indices
    hinted: Mask
    worths: Floats
    lost: Floats
    likely: Mask


class Forecast(Estimator):
    """The planner's view of all pages: the estimates, and the revisits that follow from them."""

    def begin_run(self, pages: int, budget: int | None) -> int:
        """Note that a run over so many pages begins, at the time of the last update.

        Returns how many overdue pages may go ahead of the rest.
        """
        self._pace.start(self._beliefs.now)
        return pages if budget is None else self._pace.half(budget)

    def round_size(self, revisits: int, *, first: bool) -> int:
        """How many of a run's revisits to make before the rest are planned again."""
        pages = len(self._beliefs.order)
        if pages < 2 * _SMALLEST_ROUND:
            return revisits
        # Even a small budget has a second round, to act on what its list pages show.
        size = -(-revisits // min(max(revisits // _SMALLEST_ROUND, 2), ROUNDS))
        return min(size, _FIRST_SAMPLE) if first else size

    def rank(
        self,
        eligible: Mask,
        weights: Floats,
        max_intervals: Floats,
        *,
        count: int | None,
        overdue: int,
        sampling: bool = False,
        host_caps: Mapping[int, int] | None = None,
        sizes: NDArray[np.uint16] | None = None,
    ) -> Ranking:
        """Pick the pages to revisit: `count`, or all that the target calls for.

        Up to `overdue` pages that are past their longest interval come first. With `sampling`,
        the first picks are spread over the clusters. `sizes` are the pages' numbers of items.
        """
        beliefs = self._beliefs
        eligible = eligible[beliefs.order]
        late = selection.overdue(eligible, beliefs.waited(), max_intervals[beliefs.order])
        hosts = None if host_caps is None else self._histories["host"][:][beliefs.order]

        def allow(pages: Indices, share: float = 1) -> Indices:
            if hosts is None or host_caps is None:
                return pages
            return selection.within_caps(hosts, host_caps, pages, share)

        goal: Goal = "target" if count is None else self.policy.objective
        terms, stakes = WorthTerms(goal, self._gap(eligible), sizes), self._stakes(weights)
        weights, tells = stakes.weights, stakes.reveals > 0
        worths, lost, is_likely = self._weigh_all(stakes, terms)
        del stakes  # before the sorting, which takes the most memory
        ranked = self._by_worth(eligible, worths, sampling=sampling)
        if count is None:
            ahead, likely = late, allow(selection.ahead(late, ranked[is_likely[ranked]]))
            ranked = allow(selection.ahead(likely, ranked))
            count, need = selection.needed(ranked, lost, weights, self.policy.target)
            # The rates are a guess until some are tested.
            count = max(count, len(likely), _SMALLEST_ROUND * (beliefs.visits.max(initial=0) == 1))
        else:
            # Pages that tell of others go early, so that this run can still act on their hints.
            affordable, likely, need = allow(ranked)[:count], late[:0], count
            telling = affordable[tells[affordable]]
            ahead = selection.ahead(allow(late, 0.5)[: max(overdue, 0)], telling)
            ranked = allow(selection.ahead(ahead, ranked))
        picks = np.asarray(beliefs.order[ranked[: max(count, 0)]], np.intp)
        columns = eligible, self._whole(self._is_hinted), weights, lost, worths
        return Ranking(picks, need, beliefs.places, terms, *columns, ranked, likely, ahead)

    def reassess(
        self,
        places: Indices,
        listings: Sequence[Listing],
        now: float,
        weights: Floats,
        terms: WorthTerms,
    ) -> Reassessed:
        """Hear listings for the pages at some places, and weigh those anew as a ranking did.

        The next update must be given the same listings, and must come before another ranking.
        """
        places, events, beliefs = np.sort(places), not self.policy.budgeted, self._beliefs
        before = self._expected(places, events=events)
        listings = sorted(timely(listings, now), key=lambda listing: listing.seen)
        for hints in self._hints:
            hints.hear(listings, places, beliefs, now)
        changes = self._expected(places, events=events)
        places, changes = places[changes != before], changes[changes != before]
        stakes = Stakes(changes, beliefs.rate[places], weights[places], np.zeros_like(changes))
        return Reassessed(places, self._is_hinted(places), *self._weigh(stakes, terms, places))

    @property
    def run_gap(self) -> float | None:
        """The usual time between runs, once there have been two."""
        return self._pace.gap

    def next_visits(
        self, weights: Floats, max_intervals: Floats, per_second: float | None
    ) -> NDArray[np.float64]:
        """When each page should be picked, at so many revisits a second or by the target."""
        beliefs, stakes = self._beliefs, self._stakes(weights)
        if not len(beliefs.order):
            return np.zeros(0)
        # A page that tells of others is worth as much as a slow page of great weight.
        rates = np.where(stakes.reveals > 0, beliefs.rate.min(), beliefs.rate)
        weights = (stakes.weights * beliefs.rate + stakes.reveals) / rates
        if per_second is None:
            frequencies = allocate_target(rates, self.policy.target, weights)
        else:
            frequencies = allocate(rates, per_second, self.policy.objective, weights)
        # Hints and bursts make a copy older or younger than the clock says, and while a source is
        # silent, the copy ages more slowly.
        left = 1 / np.maximum(frequencies, 1e-12) - stakes.changes / beliefs.rate
        due = beliefs.now + left / self._hint_terms(slice(None))[0]
        due = np.minimum(due, beliefs.visited + max_intervals[beliefs.order])
        return self._aligned(np.maximum(due, beliefs.visited + self.policy.min_interval))

    def _stakes(self, weights: Floats) -> Stakes:
        beliefs = self._beliefs
        changes = self._whole(lambda part: self._expected(part, events=not self.policy.budgeted))
        weights, reveals = weights[beliefs.order], beliefs.new_links.copy()
        for hints in filter(None, self._hints):
            sources, shown = hints.reveals(beliefs, weights)
            reveals[sources] += shown
        return Stakes(changes, beliefs.rate, weights, reveals)

    def _gap(self, eligible: Mask) -> float:
        """Until runs have been timed, the next is taken to be as far off as the last."""
        gap = self.run_gap or float(self._beliefs.waited()[eligible].min() if eligible.any() else 0)
        return max(gap, self.policy.min_interval, 1e-3)

    def _by_worth(self, eligible: Mask, worths: Floats, *, sampling: bool) -> Indices:
        """The eligible pages in order, once their `worths` allow for what each tells of others."""
        pages, shared = np.flatnonzero(eligible).astype(np.int32), self._beliefs.shared
        if sampling:
            pages = selection.by_worth(pages, worths)
            selection.favour_samples(pages, worths, self._groups(FOLDER)[self._beliefs.order])
            pages.sort()
        pages = selection.by_worth(pages, worths)
        if not shared.any():
            return pages
        return selection.part_twins(pages, worths, self._groups(TWIN)[self._beliefs.order], shared)

    def _weigh_all(self, stakes: Stakes, terms: WorthTerms) -> tuple[Floats, Floats, Mask]:
        count = len(stakes.changes)
        worths, lost, likely = (
            np.empty(count, np.float32),
            np.empty(count, np.float32),
            np.empty(count, bool),
        )
        for part in parts(count):
            some = Stakes(*(column[part] for column in stakes))
            worths[part], lost[part], likely[part] = self._weigh(some, terms, part)
        return worths, lost, likely

    def _weigh(
        self, stakes: Stakes, terms: WorthTerms, pages: Indices | slice
    ) -> tuple[Floats, Floats, Mask]:
        """Some pages' worths, their weighted staleness, and which go whatever the target.

        The last have more likely changed than not, or have so many items that one of them has.
        """
        beliefs, stale = self._beliefs, chance(stakes.changes)
        # What a long run has downloaded ages while it lasts, and no revisit of others mends that.
        is_earlier = (beliefs.visited[pages] < self._pace.last_start) | self.policy.continuous
        items = 1 if terms.sizes is None else np.maximum(terms.sizes[beliefs.order[pages]], 1)
        bars = np.where(self._is_hinted(pages), _HINT_WORTH_FOLLOWING, 0.5)
        return (
            visit_worth(stakes, beliefs.waited(pages), terms.goal, terms.gap),
            stale * is_earlier * stakes.weights,
            (stale * items >= bars) & (terms.goal == "target"),
        )
