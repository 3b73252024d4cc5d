"""What the estimated rates make of a number of revisits, worked out on a sample of the pages."""

import math
from bisect import bisect_left
from statistics import fmean
from typing import NamedTuple

import numpy as np

from scrapy_freshness import model
from scrapy_freshness.model.arrays import Floats
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.units import DAY

_SAMPLE = 5000
_SLOWEST = 1e-6  # changes a day
_CAPPING_ROUNDS = 12
_MULTIPLES = {0.25: "A quarter", 0.5: "Half", 1: "As now", 2: "Twice", 4: "Four times"}
_GAINS = [1.02**step for step in range(250)]


class BudgetOption(NamedTuple):
    """A budget, and the freshness that it would buy."""

    name: str
    revisits: float  # a day
    after_run: float  # the share of the pages that are fresh
    on_average: float


class Budgets:
    """A sample of the pages with their rates, on which other budgets are tried."""

    def __init__(self, snapshot: Snapshot) -> None:
        counted = np.flatnonzero(snapshot.counted)
        # Keys are hashes, so the pages with the lowest are a fair sample.
        pages = counted[np.argsort(snapshot.table.keys[counted])[:_SAMPLE]]
        history = snapshot.table.histories[pages]
        # Up to the last download, so that a report made long after it shows the same.
        end = snapshot.table.rows["attempted"].max(initial=0)
        self.visits = (history["visits"] - 1) * DAY / np.maximum(end - history["first_seen"], 1)
        """Revisits a day so far."""
        self.rates = np.maximum(snapshot.forecast.rates()[pages].astype(float) * DAY, _SLOWEST)
        self.every_run = snapshot.every_run[pages]
        self._snapshot, self._pages = snapshot, len(counted)
        self._weights = snapshot.weights[pages].astype(float)
        self.hint_gain = self._hint_gain()

    def options(self) -> list[BudgetOption]:
        """Try multiples of the current revisits. Empty until their number is known."""
        pace, gap = self._snapshot.pace, self._snapshot.run_gap
        if not (pace and self._pages):
            return []
        most = self._pages * DAY / gap if gap else math.inf
        per_day = {name: pace * DAY * multiple for multiple, name in _MULTIPLES.items()}
        return [
            BudgetOption(name, min(revisits, most), *self._freshness(revisits * self.hint_gain))
            for name, revisits in per_day.items()
        ]

    def allocate(self, rates: Floats, weights: Floats, budget: float) -> Floats:
        """Return each page's best visits a day, with no more than one a run."""
        config = self._snapshot.config
        most = DAY / max(self._snapshot.run_gap or 0, config.min_interval, 1e-3)
        best, free = np.full(len(rates), most), np.ones(len(rates), bool)
        for _ in range(_CAPPING_ROUNDS):
            left = budget - most * np.count_nonzero(~free)
            best[free] = model.allocate(rates[free], left, config.objective, weights[free])
            if not (best > most).any():
                break
            free &= best <= most
            best = np.minimum(best, most)
        return best

    def _freshness(self, per_day: float) -> tuple[float, float]:
        """Return the freshness that so many revisits buy: after a run, and on average."""
        rates, weights, gap = self.rates, self._weights, self._snapshot.run_gap
        fresh = _fresh(rates, self.allocate(rates, weights, per_day * len(rates) / self._pages))
        # A page that is visited every k runs is 0, 1, ... or k - 1 runs old when one ends.
        after = np.minimum(fresh / _fresh(rates, DAY / gap), 1) if gap else fresh
        return float(np.average(after, weights=weights)), float(np.average(fresh, weights=weights))

    def _hint_gain(self) -> float:
        """Estimate how many times their revisits the recent runs would need without hints."""
        snapshot = self._snapshot
        if not ((pace := snapshot.recent_pace) and snapshot.has_hints and self._pages):
            return 1.0
        reached = fmean(log.fresh_after for log, _ in snapshot.recent)
        at = bisect_left(_GAINS, reached, key=lambda gain: self._freshness(pace * DAY * gain)[0])
        return _GAINS[min(at, len(_GAINS) - 1)]


def _fresh(rates: Floats, visits: Floats | float) -> Floats:
    return np.asarray(-np.expm1(-rates / np.maximum(visits, 1e-12)) * visits / rates)
