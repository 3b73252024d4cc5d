"""Which pages to revisit first, within a budget or up to a target of freshness."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import selection
from scrapy_freshness.model.allocation import allocate, allocate_target
from scrapy_freshness.model.arrays import Floats, Indices, Mask, chance
from scrapy_freshness.model.estimator import Estimator
from scrapy_freshness.model.worth import Goal, Outlook, visit_worth

ROUNDS = 5
_HINT_WORTH_FOLLOWING = 0.2  # below what a new source starts with, or it could never earn trust
_SMALLEST_ROUND = 8
_FIRST_SAMPLE = 200  # pages that are enough to correct a run's first estimate of what it needs


class _Stakes(NamedTuple):
    """The columns of an `Outlook` that are kept for all pages while a plan is made."""

    changes: Floats
    weights: Floats
    reveals: Floats


class Forecast(Estimator):
    """The planner's view of all pages: the estimates, and the revisits that follow from them."""

    def begin_run(self, pages: int, budget: int | None) -> int:
        """Call after the first update. Returns how many overdue pages may go ahead of the rest."""
        self._pace.start(self._beliefs.now, pages)
        return pages if budget is None else self._pace.half(budget)

    @property
    def last_run(self) -> float:
        """When it began."""
        return self._pace.last_start

    def spend(self, revisits: int) -> None:
        self._pace.spent += revisits

    def round_size(self, revisits: int, *, first: bool) -> int:
        """A run makes its revisits in rounds, each a sample for the next."""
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
        caps = selection.Caps(beliefs.host, host_caps or {}, None if host_caps is None else 0)
        goal: Goal = "target" if count is None else self.policy.objective
        ranked = self._rank(eligible, stakes, goal, sampling=sampling)
        late = selection.overdue(eligible, beliefs.waited(), max_intervals[beliefs.order])
        if count is None:
            late = caps.allow(late)
        else:
            late = caps.allow(late, 0.5)[: max(min(overdue, count), 0)]
            # Pages that tell of others go early, so that this run can still act on their hints.
            affordable = caps.allow(ranked)[:count]
            ranked = selection.ahead(affordable[stakes.reveals[affordable] > 0], ranked)
        floors = selection.ahead(late, self._starving(eligible, stakes))
        if count is None:
            likely = self._whole(lambda part: self._is_likely(stakes, sizes, part))
            floors = selection.ahead(floors, ranked[likely[ranked]])
        ranked = caps.allow(selection.ahead(floors, ranked))
        if count is None:
            count = max(self._toward_target(ranked, stakes), len(caps.allow(floors)))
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
        outlook = self._outlook(stakes, slice(None))
        if not len(beliefs.order):
            return np.zeros(0)
        # A page that tells of others is worth as much as a slow page of great weight.
        rates = np.where(outlook.reveals > 0, outlook.rate.min(), outlook.rate)
        weights = (outlook.weights * outlook.rate + outlook.reveals) / rates
        longest = max_intervals[beliefs.order].astype(float)
        if per_second is None:
            frequencies = allocate_target(rates, self.policy.target, weights)
        else:
            frequencies = allocate(rates, per_second, self.policy.objective, weights)
        if frequencies.any():
            cycle = max(np.count_nonzero(weights) / frequencies.sum(), 1e-3)
            fast = self._fastest(stakes, cycle)
            longest[fast] = np.minimum(longest[fast], cycle / selection.FAST_SHARE)
        # Hints and bursts make a copy older or younger than the clock says.
        left = 1 / np.maximum(frequencies, 1e-12) - outlook.changes / outlook.rate
        due = np.minimum(beliefs.now + left / outlook.unannounced, beliefs.visited + longest)
        return self._aligned(np.maximum(due, beliefs.visited + self.policy.min_interval))

    def _stakes(self, weights: Floats) -> _Stakes:
        beliefs = self._beliefs
        changes = self._whole(lambda part: self._expected(part, events=not self.policy.budgeted))
        weights, reveals = weights[beliefs.order], beliefs.new_links.copy()
        for hints in filter(None, self._hints):
            sources, shown = hints.reveals(beliefs, weights)
            reveals[sources] += shown
        return _Stakes(changes, weights, reveals)

    def _outlook(self, stakes: _Stakes, part: slice) -> Outlook:
        unannounced = np.ones_like(stakes.changes[part])
        for hints in filter(None, self._hints):
            unannounced *= hints.ageing(part)
        return Outlook(
            changes=stakes.changes[part],
            rate=self._beliefs.rate[part],
            unannounced=unannounced,
            waited=self._beliefs.waited(part),
            weights=stakes.weights[part],
            reveals=stakes.reveals[part],
        )

    def _rank(self, eligible: Mask, stakes: _Stakes, goal: Goal, *, sampling: bool) -> Indices:
        beliefs = self._beliefs
        pages = np.flatnonzero(eligible).astype(np.int32)
        # Until runs have been timed, the next is taken to be as far off as the last.
        gap = self.run_gap or float(beliefs.waited(pages).min() if len(pages) else 0)
        gap = max(gap, self.policy.min_interval, 1e-3)
        worths = self._whole(lambda part: visit_worth(self._outlook(stakes, part), goal, gap))
        if sampling:
            selection.favour_samples(pages, worths, beliefs.cluster)
        return selection.rank(pages, worths, beliefs.twin, beliefs.shared)

    def _is_likely(self, stakes: _Stakes, sizes: NDArray[np.uint16] | None, part: slice) -> Mask:
        """Whatever the target, a page that has more likely changed than not is revisited.

        So is one with so many items that the same holds for one of them.
        """
        items = 1 if sizes is None else np.maximum(sizes[self._beliefs.order[part]], 1)
        bars = np.where(self._is_hinted(part), _HINT_WORTH_FOLLOWING, 0.5)
        return np.asarray(chance(stakes.changes[part]) * items >= bars)

    def _starving(self, eligible: Mask, stakes: _Stakes) -> Indices:
        """The fastest pages that would fall below their floor if they waited for the next run."""
        cycle = self._pace.round_robin(int(np.count_nonzero(stakes.weights)))
        limit = cycle / selection.FAST_SHARE - (self.run_gap or 0)
        waited = self._beliefs.waited()
        pages = np.flatnonzero(eligible & (waited > limit) & (stakes.weights > 0))
        if len(pages) and cycle:
            pages = pages[self._fastest(stakes, cycle)[pages]]
        return pages[np.argsort(-waited[pages], kind="stable")]

    def _fastest(self, stakes: _Stakes, cycle: float) -> Mask:
        """The pages that may change once in a pass of round robin, and the top hundredth."""
        beliefs = self._beliefs
        # Visits that follow hints always find a change, but then silence bounds the rate.
        unbounded = beliefs.unbounded & (stakes.changes > beliefs.changes / 2)
        rates = beliefs.rate
        return np.asarray(unbounded | (rates >= 1 / cycle) | (rates > np.quantile(rates, 0.99)))

    def _toward_target(self, ranked: Indices, stakes: _Stakes) -> int:
        # What a long run has downloaded ages while it lasts, and no revisit of others mends that.
        is_earlier = self._beliefs.visited < self.last_run
        stale = chance(stakes.changes) * (is_earlier | self.policy.continuous)
        count = selection.needed(ranked, stale, stakes.weights, self.policy.target)
        if self._beliefs.visits.max() == 1:
            count = max(count, _SMALLEST_ROUND)  # the rates are a guess until some are tested
        return count
