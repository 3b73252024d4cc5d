"""Other ways to pick revisits. Each gives one point for each of its settings."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

import numpy as np

from scrapy_freshness.model.allocation import worth
from scrapy_freshness.simulation.timeline import Copies, Floats, Point, Timeline
from scrapy_freshness.units import Budget

Priority = Callable[[Floats, Floats], Floats]
"""Ranks pages, given their true rates and the runs since their last visits."""

Rule = Callable[[Floats, Floats, float], tuple[Floats, Floats | float]]
"""Takes pages' intervals, the runs since each was seen to change, and the shortest interval.
Returns their next intervals, and by how much to bring their next visits forward."""

_SHARES = np.geomspace(0.005, 0.8, 16).tolist()
_LONGEST_INTERVALS = 12  # values tried for an adaptive rule


def round_robin(timeline: Timeline, shares: Iterable[float]) -> list[Point]:
    return [_ranked(timeline, share, lambda rates, waited: waited) for share in shares]


def sweeps(timeline: Timeline, shares: Iterable[float]) -> Iterator[tuple[str, list[Point]]]:
    """Yield each peer's name and points, at the budgets in `shares` and many others."""
    shares = sorted({*shares, *_SHARES})
    yield "Round robin", round_robin(timeline, shares)
    yield "Proportional", [_ranked(timeline, share, np.multiply) for share in shares]
    yield "Nutch", _tuned(timeline, _nutch, _nutch_sync_delta)
    yield "StormCrawler", _tuned(timeline, _stormcrawler)
    yield "Oracle", [_ranked(timeline, share, _optimal) for share in shares]


def _optimal(rates: Floats, waited: Floats) -> Floats:
    """Rank by Cho and Garcia-Molina's optimum, half a run ahead, since waiting costs a run."""
    return np.asarray(worth(rates * (waited + 0.5), "freshness") / np.maximum(rates, 1e-9))


def _ranked(timeline: Timeline, share: float, priority: Priority) -> Point:
    budget, rates = Budget(share, True, None), timeline.rates()
    ties = np.random.default_rng(timeline.seed).random(len(timeline))
    copies = Copies(timeline)
    for run, known in copies.runs():
        waited = run - copies.visited[known]
        order = np.lexsort((ties[known], -waited, -priority(rates[known], waited)))
        copies.revisit(known[order[: int(budget.allowance(len(known)))]])
    return copies.score()


def _nutch(intervals: Floats, quiet: Floats, shortest: float) -> tuple[Floats, float]:
    """Apply Nutch's AdaptiveFetchSchedule, with its default rates."""
    return intervals * np.where(quiet, 1.4, 0.8), 0.0


def _nutch_sync_delta(intervals: Floats, quiet: Floats, shortest: float) -> tuple[Floats, Floats]:
    return np.maximum(_nutch(intervals, quiet, shortest)[0], quiet), 0.3 * quiet


def _stormcrawler(intervals: Floats, quiet: Floats, shortest: float) -> tuple[Floats, float]:
    """Apply StormCrawler's AdaptiveScheduler, with its default rates."""
    return np.where(quiet, 1.5 * intervals, (intervals + shortest) / 2), 0.0


def _tuned(timeline: Timeline, *rules: Rule) -> list[Point]:
    """Score adaptive rules over many settings of their intervals, since they take no budget."""
    points = []
    for rule, longest in product(rules, np.geomspace(1.5, 3 * timeline.runs, _LONGEST_INTERVALS)):
        starts = (longest, 1), (longest / 3, 1), (longest / 3, longest / 4), (longest**0.5, 1)
        points += [_adaptive(timeline, rule, first, least, longest) for first, least in starts]
    return points


def _adaptive(
    timeline: Timeline, rule: Rule, first: float, shortest: float, longest: float
) -> Point:
    intervals, seen_changed = np.full(len(timeline), first), timeline.born.copy()
    # The first crawl's pages would otherwise all fall due in one run, again and again.
    phases = np.random.default_rng(timeline.seed).random(len(timeline))
    due = timeline.born + first * np.where(timeline.born, 1, phases)
    copies = Copies(timeline)
    for run, known in copies.runs():
        pages = known[due[known] <= run]
        seen_changed[pages[copies.revisit(pages)]] = run
        adapted, forward = rule(intervals[pages], run - seen_changed[pages], shortest)
        intervals[pages] = adapted.clip(shortest, longest)
        due[pages] = run + intervals[pages] - np.where(forward > longest, 0, forward)
    return copies.score()
