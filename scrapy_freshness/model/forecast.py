"""Which pages to revisit first, within a budget or up to a target of freshness."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import selection
from scrapy_freshness.model.allocation import allocate, allocate_target
from scrapy_freshness.model.arrays import Floats, Indices, Mask, chance
from scrapy_freshness.model.estimator import Estimator
from scrapy_freshness.model.worth import Goal, Stakes, visit_worth

ROUNDS = 5
_HINT_WORTH_FOLLOWING = 0.2  # below what a new source starts with, or it could never earn trust
_SMALLEST_ROUND = 8
_FIRST_SAMPLE = 200  # pages that are enough to correct a run's first estimate of what it needs


class Forecast(Estimator):
    """The planner's view of all pages: the estimates, and the revisits that follow from them."""

    def begin_run(self, pages: int, budget: int | None) -> int:
        """Note that a run over so many pages begins, at the time of the last update.

        Returns how many overdue pages may go ahead of the rest.
        """
        self._pace.start(self._beliefs.now)
        return pages if budget is None else self._pace.half(budget)

    @property
    def last_run(self) -> float:
        """When the latest run began."""
        return self._pace.last_start

    def round_size(self, revisits: int, *, first: bool) -> int:
        """How many of a run's revisits to make before the rest are planned again."""
        pages = len(self._beliefs.order)
        if pages < 2 * _SMALLEST_ROUND:
            return revisits
        # Even a small budget has a second round, to act on what its list pages show.
        size = -(-revisits // min(max(revisits // _SMALLEST_ROUND, 2), ROUNDS))
        return min(size, _FIRST_SAMPLE) if first else size

    def choose(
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
    ) -> NDArray[np.intp]:
        """The pages to revisit, most valuable first: `count`, or all that the target calls for.

        Up to `overdue` pages that are past their longest interval come first. With `sampling`,
        the first picks are spread over the clusters. `sizes` are the pages' numbers of items.
        """
        beliefs = self._beliefs
        if not len(beliefs.order):
            return np.zeros(0, np.intp)
        eligible, stakes = eligible[beliefs.order], self._stakes(weights)
        allow = partial(selection.within_caps, beliefs.host, host_caps)
        late = selection.overdue(eligible, beliefs.waited(), max_intervals[beliefs.order])
        if count is None:
            ranked = self._rank(eligible, stakes, "target", sampling=sampling)
            likely = self._whole(lambda part: self._is_likely(stakes, sizes, part))
            first = allow(selection.ahead(late, ranked[likely[ranked]]))
            ranked = allow(selection.ahead(first, ranked))
            count = max(self._toward_target(ranked, stakes), len(first))
        else:
            ranked = self._rank(eligible, stakes, self.policy.objective, sampling=sampling)
            # Pages that tell of others go early, so that this run can still act on their hints.
            affordable = allow(ranked)[:count]
            ranked = selection.ahead(affordable[stakes.reveals[affordable] > 0], ranked)
            ranked = allow(selection.ahead(allow(late, 0.5)[: max(overdue, 0)], ranked))
        return np.asarray(beliefs.order[ranked[: max(count, 0)]], np.intp)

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

    def _rank(self, eligible: Mask, stakes: Stakes, goal: Goal, *, sampling: bool) -> Indices:
        """The eligible pages, by the falling worth of a visit."""
        beliefs = self._beliefs
        pages = np.flatnonzero(eligible).astype(np.int32)
        # Until runs have been timed, the next is taken to be as far off as the last.
        gap = self.run_gap or float(beliefs.waited(pages).min() if len(pages) else 0)
        gap = max(gap, self.policy.min_interval, 1e-3)
        worths = self._whole(
            lambda part: visit_worth(stakes, part, beliefs.waited(part), goal, gap)
        )
        if sampling:
            selection.favour_samples(pages, worths, beliefs.cluster)
        return selection.rank(pages, worths, beliefs.twin, beliefs.shared)

    def _is_likely(self, stakes: Stakes, sizes: NDArray[np.uint16] | None, part: slice) -> Mask:
        """The pages that are revisited whatever the target.

        These have more likely changed than not, or have so many items that one of them has.
        """
        items = 1 if sizes is None else np.maximum(sizes[self._beliefs.order[part]], 1)
        bars = np.where(self._is_hinted(part), _HINT_WORTH_FOLLOWING, 0.5)
        return np.asarray(chance(stakes.changes[part]) * items >= bars)

    def _toward_target(self, ranked: Indices, stakes: Stakes) -> int:
        """How many of the ranked pages must be revisited to meet the target."""
        # What a long run has downloaded ages while it lasts, and no revisit of others mends that.
        is_earlier = self._beliefs.visited < self.last_run
        stale = chance(stakes.changes) * (is_earlier | self.policy.continuous)
        count = selection.needed(ranked, stale, stakes.weights, self.policy.target)
        if self._beliefs.visits.max() == 1:
            count = max(count, _SMALLEST_ROUND)  # the rates are a guess until some are tested
        return count
