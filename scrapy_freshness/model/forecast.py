"""Which pages are out of date, and which to revisit first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import selection
from scrapy_freshness.model.allocation import allocate, allocate_target
from scrapy_freshness.model.arrays import Floats, Indices, Mask, Records, by_parts, chance
from scrapy_freshness.model.estimator import Estimator
from scrapy_freshness.model.explanation import Explanation, Source
from scrapy_freshness.model.listing import Listing
from scrapy_freshness.model.pace import Pace
from scrapy_freshness.model.policy import Policy
from scrapy_freshness.model.state import pack, unpack
from scrapy_freshness.model.worth import Goal, Outlook, visit_worth

ROUNDS = 5
CURIOSITY = 0.7  # the extra worth of a visit that is the first test of a page's rate
_HINT_WORTH_FOLLOWING = 0.2  # below what a new source starts with, or it could never earn trust
_SMALLEST_ROUND = 8
_FIRST_SAMPLE = 200  # pages that are enough to correct a run's first estimate of what it needs


class _Stakes(NamedTuple):
    """The columns of an `Outlook` that are kept for all pages while a plan is made."""

    changes: Floats
    weights: Floats
    reveals: Floats


class Forecast:
    """The planner's view of all pages. Arrays, given or returned, follow the last update's."""

    def __init__(self, policy: Policy, state: bytes | None) -> None:
        saved = unpack(state)
        self.policy = policy
        self._pace = Pace(saved)
        self._estimator = Estimator(policy, self._pace, saved)
        self.events = self._estimator.events

    def dump(self) -> Iterator[bytes | memoryview]:
        """The pieces of its state."""
        return pack({**self._estimator.save(), **self._pace.save()})

    def update(
        self, addresses: Records, histories: Records, listings: Sequence[Listing], now: float
    ) -> None:
        """Take in all pages' histories, in any order, and the listings that are new."""
        self._estimator.update(addresses, histories, listings, now)

    def hear(self, listings: Sequence[Listing], now: float) -> None:
        """Take in more listings, and leave the rates as the last update found them."""
        self._estimator.hear(listings, now)

    def begin_run(self, pages: int, budget: int | None) -> int:
        """Call after the first update. Returns how many overdue pages may go ahead of the rest."""
        self._pace.start(self._estimator.beliefs.now, pages)
        return pages if budget is None else self._pace.half(budget)

    @property
    def last_run(self) -> float:
        """When it began."""
        return self._pace.last_start

    def spend(self, revisits: int) -> None:
        self._pace.spent += revisits

    def round_size(self, revisits: int, *, first: bool) -> int:
        """A run makes its revisits in rounds, each a sample for the next."""
        pages = len(self._estimator.beliefs.order)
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
        beliefs = self._estimator.beliefs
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

    def hinted(self) -> Mask:
        """The pages whose chance of a change is mostly owed to a hint."""
        return self._aligned(self._whole(self._estimator.hinted))

    @property
    def run_gap(self) -> float | None:
        """The usual time between runs, once there have been two."""
        return self._pace.gap

    def rates(self) -> NDArray[np.float32]:
        """Each page's changes a second."""
        return self._aligned(self._estimator.beliefs.rate)

    def changes(self) -> NDArray[np.float32]:
        """Those expected since each page's last visit."""
        return self._aligned(self._whole(self._estimator.expected))

    def stale(self) -> NDArray[np.float32]:
        """The chance that each copy is out of date now."""
        return np.asarray(chance(self.changes()), np.float32)

    def clusters(self) -> NDArray[np.uint32]:
        return self._aligned(self._estimator.beliefs.cluster)

    def next_visits(
        self, weights: Floats, max_intervals: Floats, per_second: float | None
    ) -> NDArray[np.float64]:
        """When each page should be picked, at so many revisits a second or by the target."""
        beliefs, stakes = self._estimator.beliefs, self._stakes(weights)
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

    def why(self, index: int) -> Explanation:
        return self._estimator.explain(int(np.argmax(self._estimator.beliefs.order == index)))

    def sources(self) -> list[Source]:
        return self._estimator.sources()

    def calibration(self) -> list[tuple[float, float, int]]:
        """Bins of (predicted chance of a change, share found changed, revisits)."""
        return self._estimator.calibration.bins()

    def _stakes(self, weights: Floats) -> _Stakes:
        estimator, events = self._estimator, not self.policy.budgeted
        weights = weights[estimator.beliefs.order]
        changes = self._whole(lambda part: estimator.expected(part, events=events))
        return _Stakes(changes, weights, estimator.reveals(weights))

    def _outlook(self, stakes: _Stakes, part: slice) -> Outlook:
        return Outlook(
            changes=stakes.changes[part],
            rate=self._estimator.beliefs.rate[part],
            unannounced=self._estimator.unannounced(part),
            waited=self._estimator.beliefs.waited(part),
            weights=stakes.weights[part],
            reveals=stakes.reveals[part],
        )

    def _rank(self, eligible: Mask, stakes: _Stakes, goal: Goal, *, sampling: bool) -> Indices:
        beliefs = self._estimator.beliefs
        pages = np.flatnonzero(eligible).astype(np.int32)
        # Until runs have been timed, the next is taken to be as far off as the last.
        gap = self.run_gap or float(beliefs.waited(pages).min() if len(pages) else 0)
        gap = max(gap, self.policy.min_interval, 1e-3)
        worths = self._whole(lambda part: visit_worth(self._outlook(stakes, part), goal, gap))
        worths *= 1 + CURIOSITY * beliefs.doubt
        if sampling:
            selection.favour_samples(pages, worths, beliefs.cluster)
        return selection.rank(pages, worths, beliefs.twin, beliefs.shared)

    def _is_likely(self, stakes: _Stakes, sizes: NDArray[np.uint16] | None, part: slice) -> Mask:
        """Whatever the target, a page that has more likely changed than not is revisited.

        So is one with so many items that the same holds for one of them.
        """
        items = 1 if sizes is None else np.maximum(sizes[self._estimator.beliefs.order[part]], 1)
        bars = np.where(self._estimator.hinted(part), _HINT_WORTH_FOLLOWING, 0.5)
        return np.asarray(chance(stakes.changes[part]) * items >= bars)

    def _starving(self, eligible: Mask, stakes: _Stakes) -> Indices:
        """The fastest pages that would fall below their floor if they waited for the next run."""
        cycle = self._pace.round_robin(int(np.count_nonzero(stakes.weights)))
        limit = cycle / selection.FAST_SHARE - (self.run_gap or 0)
        waited = self._estimator.beliefs.waited()
        pages = np.flatnonzero(eligible & (waited > limit) & (stakes.weights > 0))
        if len(pages) and cycle:
            pages = pages[self._fastest(stakes, cycle)[pages]]
        return pages[np.argsort(-waited[pages], kind="stable")]

    def _fastest(self, stakes: _Stakes, cycle: float) -> Mask:
        """The pages that may change once in a pass of round robin, and the top hundredth."""
        beliefs = self._estimator.beliefs
        # Visits that follow hints always find a change, but then silence bounds the rate.
        unbounded = beliefs.unbounded & (stakes.changes > beliefs.changes / 2)
        rates = beliefs.rate
        return np.asarray(unbounded | (rates >= 1 / cycle) | (rates > np.quantile(rates, 0.99)))

    def _toward_target(self, ranked: Indices, stakes: _Stakes) -> int:
        # What a long run has downloaded ages while it lasts, and no revisit of others mends that.
        is_earlier = self._estimator.beliefs.visited < self.last_run
        stale = chance(stakes.changes) * (is_earlier | self.policy.continuous)
        count = selection.needed(ranked, stale, stakes.weights, self.policy.target)
        if self._estimator.beliefs.visits.max() == 1:
            count = max(count, _SMALLEST_ROUND)  # the rates are a guess until some are tested
        return count

    def _whole(self, column: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
        return by_parts(column, len(self._estimator.beliefs.order))

    def _aligned(self, column: NDArray[Any]) -> NDArray[Any]:
        result = np.empty_like(column)
        result[self._estimator.beliefs.order] = column
        return result
