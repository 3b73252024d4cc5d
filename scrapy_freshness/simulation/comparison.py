"""Every policy's freshness against its revisits, and the budget that reaches a target."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from scrapy_freshness.config import Config
from scrapy_freshness.simulation import peers
from scrapy_freshness.simulation.replay import Sitemap, replay
from scrapy_freshness.simulation.timeline import Point, Timeline

OURS = "scrapy-freshness"

_REFINEMENTS = 2
_CLOSE_ENOUGH = 0.05  # of the staleness that the target allows
_LEAST_STALENESS = 1e-6


class Curve:
    """A policy's best points: none of them spends more than another for less."""

    def __init__(self, points: Iterable[Point]) -> None:
        self.points: list[Point] = []
        for point in sorted(points, key=lambda point: (point.revisits, -point.freshness)):
            if not self.points or point.freshness > self.points[-1].freshness:
                self.points.append(point)
        # Between two points, a curve is nearly straight on these scales.
        self._effort = [math.sqrt(point.revisits) for point in self.points]
        self._nines = [_nines(point.freshness) for point in self.points]

    def freshness(self, revisits: float) -> float:
        return 1 - math.pow(10, -np.interp(math.sqrt(revisits), self._effort, self._nines))

    def revisits(self, freshness: float) -> float | None:
        """Return the revisits that reach a freshness, or None if no number does."""
        if freshness > self.points[-1].freshness:
            return None
        return float(np.interp(_nines(freshness), self._nines, self._effort)) ** 2


@dataclass(frozen=True)
class Results:
    """What each policy achieved on one timeline."""

    timeline: Timeline
    target: float
    budgets: dict[float, Point]  # the add-on's, by the share of the pages that a run may revisit
    unbudgeted: Point  # the add-on's, going by FRESHNESS_TARGET
    full: Point  # of a full recrawl in every run
    curves: dict[str, Curve]

    def freshness(self, policy: str) -> list[float]:
        """Return a policy's freshness at each budget. A peer gets the add-on's revisits."""
        return [
            point.freshness if policy == OURS else self.curves[policy].freshness(point.revisits)
            for point in self.budgets.values()
        ]


def most_replays(shares: Sequence[float]) -> int:
    """Return how many times at most `compare` takes the add-on through the timeline."""
    return len(shares) + 1 + _REFINEMENTS


def compare(
    timeline: Timeline,
    settings: Config,
    shares: Sequence[float],
    target: float,
    sitemap: Sitemap | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Results:
    """Score all policies at the budgets in `shares`. Each run of the add-on calls `progress`."""

    def ours(share: float | None) -> Point:
        return replay(timeline, settings, share, sitemap, progress)

    # With no revisits, or all of them, every policy is the same.
    ends = peers.round_robin(timeline, [0, 1])
    budgets = {share: ours(share) for share in shares}
    curves = {OURS: _refined([*ends, *budgets.values()], target, ours)}
    curves |= {name: Curve(ends + points) for name, points in peers.sweeps(timeline, shares)}
    return Results(timeline, target, budgets, ours(None), ends[1], curves)


def _refined(points: list[Point], target: float, ours: Callable[[float], Point]) -> Curve:
    """Try the budget that seems to reach the target, so that the answer is no distant guess."""
    for _ in range(_REFINEMENTS):
        share = Curve(points).revisits(target)
        miss = min(abs(point.freshness - target) for point in points)
        if not share or miss <= _CLOSE_ENOUGH * (1 - target):
            break
        points.append(ours(share))
    return Curve(points)


def _nines(freshness: float) -> float:
    return -math.log10(max(1 - freshness, _LEAST_STALENESS))
