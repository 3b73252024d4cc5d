"""What a visit to each page is worth now. Visiting the highest first is the optimal plan.

This is the threshold form (Olston and Pandey, 2008) of Cho and Garcia-Molina's optimum, with two
changes. The chance of being stale comes from the whole forecast, not just from the time since the
last visit. And the choice is between now and the next run, not between now and the next instant.
"""

from typing import Literal, NamedTuple

import numpy as np

from scrapy_freshness.model.allocation import Objective, worth
from scrapy_freshness.model.arrays import Floats, chance

# "target" is freshness as it is measured when a run ends.
Goal = Objective | Literal["target"]


class Outlook(NamedTuple):
    """One value for each page."""

    changes: Floats  # expected since its last visit
    rate: Floats
    unannounced: Floats  # the share of that rate which hints would not tell of
    waited: Floats
    weights: Floats
    reveals: Floats  # new pages and weighted changes of others that it shows, each second


def visit_worth(outlook: Outlook, goal: Goal, gap: float) -> Floats:
    """`gap` is the time until the next chance to visit."""
    pages = Outlook(*(column.astype(float) for column in outlook))
    values = _for_age(pages, gap) if goal == "age" else _for_freshness(pages, goal, gap)
    return np.asarray(np.minimum(values, 1e37), np.float32)


def _for_freshness(pages: Outlook, goal: Goal, gap: float) -> Floats:
    x, rate = pages.changes, pages.rate
    ahead = np.maximum(rate * gap, 1e-9)
    gain = worth(x, "freshness") + x * np.exp(-x) * (1 - chance(ahead) / ahead)
    # Silence slows the ageing of a copy, but a fresh copy still lasts only until the next change.
    gain = np.minimum(gain / pages.unannounced, chance(x))
    lasts = gap / chance(ahead) if goal == "target" else 1 / rate
    shown = pages.reveals * pages.waited * (pages.waited + gap) / 2
    return np.asarray(pages.weights * gain * lasts + shown)


def _for_age(pages: Outlook, gap: float) -> Floats:
    rate = pages.rate * pages.unannounced
    changes = pages.changes + rate * gap / 2
    # Whatever bursts and hints add to the changes, no copy is out of date since before its visit.
    oldest = chance(changes) * (pages.waited + gap / 2) ** 2 / 2
    own = np.minimum(worth(changes, "age") / rate**2, oldest)
    return pages.weights * own + pages.reveals * (pages.waited + gap / 2) ** 3 / 3
