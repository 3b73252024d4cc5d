"""The optimal visit frequencies for known change rates (Cho and Garcia-Molina, 2000 and 2003).

At the optimum, one more visit is worth the same on every page that is visited at all. So each
problem is a search for that one threshold. Rates and frequencies share any unit of time.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from scrapy_freshness.model.arrays import Floats

Objective = Literal["freshness", "age"]

_SERIES_BELOW = 1e-3  # where the closed forms lose their digits


def freshness(rates: ArrayLike, frequencies: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The (weighted) share of the time that pages are up to date."""
    changes = _changes_per_visit(rates, frequencies)
    with np.errstate(invalid="ignore"):
        return 1 - _mean(np.where(changes > 0, 1 + np.expm1(-changes) / changes, 0), weights)


def age(rates: ArrayLike, frequencies: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The (weighted) mean time for which pages have been out of date."""
    x = _changes_per_visit(rates, frequencies)
    with np.errstate(all="ignore"):
        share = np.where(x < _SERIES_BELOW, x / 6 - x**2 / 24, 0.5 - 1 / x - np.expm1(-x) / x**2)
        return _mean(np.where(x > 0, share / np.asarray(frequencies, float), 0), weights)


def allocate(
    rates: ArrayLike,
    budget: float,
    objective: Objective = "freshness",
    weights: ArrayLike | None = None,
) -> Floats:
    """The frequencies that sum to `budget` and do best on the objective."""
    rates, weights = _columns(rates, weights)
    if budget <= 0 or not len(rates):
        return np.zeros(len(rates))
    if not (rates * weights).any():
        return np.full(len(rates), budget / len(rates))
    return _search(rates, weights, objective, lambda visits: visits.sum() / budget - 1)


def allocate_target(rates: ArrayLike, target: float, weights: ArrayLike | None = None) -> Floats:
    """The smallest frequencies whose freshness is `target`."""
    rates, weights = _columns(rates, weights)
    never = np.zeros(len(rates))
    if freshness(rates, never, weights) >= target:
        return never
    if target >= 1:
        return np.where(rates * weights > 0, np.inf, 0)
    return _search(
        rates,
        weights,
        "freshness",
        lambda visits: 1 - (1 - freshness(rates, visits, weights)) / (1 - target),
    )


def worth(changes: Floats, objective: Objective) -> Floats:
    """The worth of a visit to a page of rate 1 that expects so many changes since the last.

    For another rate, divide by the rate for freshness and by its square for age.
    """
    x = changes
    fresher = -np.expm1(-x) - x * np.exp(-x)
    if objective == "freshness":
        return np.where(x < _SERIES_BELOW, x * x * (1 / 2 - x / 3), fresher)
    return np.where(x < _SERIES_BELOW, x * x * x * (1 / 3 - x / 8), x * x / 2 - fresher)


def _inverse(objective: Objective) -> Callable[[Floats], Floats]:
    """A table from the log of `worth` to the log of the visits for each change."""
    changes = np.exp(np.arange(-30, 3.4 if objective == "freshness" else 30, 0.002))
    worths, visits = np.log(worth(changes, objective)), -np.log(changes)
    # Past a worth of 1, a page changes too fast for any visit to buy enough freshness.
    beyond = -np.inf if objective == "freshness" else None
    return lambda logs: np.interp(logs, worths, visits, right=beyond)


def _search(
    rates: Floats, weights: Floats, objective: Objective, excess: Callable[[Floats], float]
) -> Floats:
    """The optimal frequencies at which `excess`, which grows with them, is zero."""
    counted = np.flatnonzero(rates * weights > 0).astype(np.int32)
    power = 1 if objective == "freshness" else 2
    costs = power * np.log(rates[counted]) - np.log(weights[counted])
    # Sorted look-ups are several times quicker.
    counted = counted[np.argsort(costs)]
    costs.sort()
    inverse = _inverse(objective)

    def at(threshold: float) -> Floats:
        visits = inverse(costs + threshold)
        frequencies = np.zeros(len(rates))
        frequencies[counted] = np.exp(visits, out=visits)
        frequencies *= rates
        return frequencies

    low, high = -costs[-1] - 90, -costs[0] + 60
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (middle, high) if excess(at(middle)) > 0 else (low, middle)
    # Frequencies jump where a page is given up, so the answer lies between the two ends.
    many, few = at(low), at(high)
    above, below = excess(many), excess(few)
    many -= few
    many *= below / (below - above) if above > below else 1
    return np.add(many, few, out=many)


def _columns(rates: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    rates = np.asarray(rates, float)
    return rates, np.ones(len(rates)) if weights is None else np.asarray(weights, float)


def _changes_per_visit(rates: ArrayLike, frequencies: ArrayLike) -> Floats:
    rates = np.asarray(rates, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(rates > 0, rates / np.asarray(frequencies, float), 0)


def _mean(values: Floats, weights: ArrayLike | None) -> float:
    values, weights = _columns(values, weights)
    if not weights.any():
        return float(values.sum() / max(len(values), 1))
    return float((np.where(weights > 0, values, 0) * weights).sum() / weights.sum())
