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


class Stakes(NamedTuple):
    """What the worth of a visit depends on, with one value for each page."""

    changes: Floats  # expected since its last visit
    rate: Floats
    weights: Floats
    reveals: Floats  # new pages and weighted changes of others that it shows, each second


def visit_worth(stakes: Stakes, waited: Floats, goal: Goal, gap: float) -> Floats:
    """The worth of a visit to pages that were last seen `waited` seconds ago.

    `gap` is the time until the next chance to visit.
    """
    pages, waited = Stakes(*(column.astype(float) for column in stakes)), waited.astype(float)
    if goal == "age":
        values = _for_age(pages, waited + gap / 2, gap)
    else:
        values = _for_freshness(pages, goal, gap) + pages.reveals * waited * (waited + gap) / 2
    return np.asarray(np.minimum(values, 1e37), np.float32)


def _for_freshness(pages: Stakes, goal: Goal, gap: float) -> Floats:
    x, ahead = pages.changes, np.maximum(pages.rate * gap, 1e-9)
    gain = worth(x, "freshness") + x * np.exp(-x) * (1 - chance(ahead) / ahead)
    lasts = gap / chance(ahead) if goal == "target" else 1 / pages.rate
    return np.asarray(pages.weights * gain * lasts)


def _for_age(pages: Stakes, waited: Floats, gap: float) -> Floats:
    changes = pages.changes + pages.rate * gap / 2
    # Whatever bursts and hints add to the changes, no copy is out of date since before its visit.
    own = np.minimum(worth(changes, "age") / pages.rate**2, chance(changes) * waited**2 / 2)
    return pages.weights * own + pages.reveals * waited**3 / 3
