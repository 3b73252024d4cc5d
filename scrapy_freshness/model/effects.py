"""What may make a page change more or less than its estimated rate says.

Each effect is a number for each page; how much it counts on this crawl is learned (see hazard.py).
Spans of time are counted in cycles, the usual time between visits, so they fit any pace.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scrapy_freshness.model.arrays import Floats, chance
from scrapy_freshness.model.groups import Level
from scrapy_freshness.model.history import Histories
from scrapy_freshness.model.rates import Rates, Revisits

_DAY = 86_400
_PERIODS = {"week": 7 * _DAY, "half week": 3.5 * _DAY, "day": _DAY}


class Effect(NamedTuple):
    topic: str  # as `explain` names it
    mean: float = 0  # of the weight, before any evidence
    deviation: float = 0.3


EFFECTS = {
    "base": Effect("whole crawl", 0, 0.4),
    "cluster": Effect("similar pages"),
    "variant": Effect("similar pages", 0.3),
    "twin": Effect("similar pages", 0.2),
    "section lately": Effect("similar pages", 0.2),
    "folder lately": Effect("similar pages", 0.2),
    "twin lately": Effect("similar pages", 0.3),
    "faster": Effect("own history", 0.05),
    "slower": Effect("own history"),
    "ever changed": Effect("own history", 0, 0.4),
    "few visits": Effect("own history"),
    "lately": Effect("recent changes", 0.4, 0.4),
    "just changed": Effect("recent changes"),
    "changed this cycle": Effect("recent changes"),
    "resting": Effect("recent changes", -0.1),
    "added": Effect("page age"),
    "new": Effect("page age", 0.5, 0.5),
    "young": Effect("page age", 0.7, 0.5),
    "long wait": Effect("time since the visit"),
    "many changes": Effect("time since the visit"),
    **{
        f"{period} {wave}": Effect("time of week", 0, 0.2)
        for period in _PERIODS
        for wave in ("sine", "cosine")
    },
    "folder watched": Effect("visits to similar pages"),
    "stem watched": Effect("visits to similar pages"),
    "twin watched": Effect("visits to similar pages", -1, 0.7),
}
TOPICS = tuple(dict.fromkeys(effect.topic for effect in EFFECTS.values()))
# These bear on the time since the last visit, and say nothing of the rate from now on.
PASSING = ("time since the visit", "time of week", "visits to similar pages")


class Block(NamedTuple):
    """What is known of a block of pages at one moment."""

    histories: Histories
    now: float
    waited: Floats
    cycle: float
    levels: Mapping[str, Level]
    revisits: Revisits
    rates: Rates


def measure(block: Block, watched: Mapping[str, Floats]) -> Floats:
    """One row for each of EFFECTS. `watched` comes from the bursts, by level."""
    rows = {
        "base": np.ones(len(block.waited)),
        **_of_groups(block),
        **_of_own_history(block),
        **_of_time(block),
        **{f"{level} watched": share for level, share in watched.items()},
    }
    return np.array([rows[name] for name in EFFECTS], np.float32)


def _of_groups(block: Block) -> dict[str, Floats]:
    rates, gaps = block.rates, block.revisits.gaps[:-1]

    def excess(level: str, found: Floats, expected: Floats, strength: float) -> Floats:
        others = block.levels[level].others
        return np.log((others(found) + strength) / (others(expected) + strength))

    ago = block.waited + np.cumsum(gaps, 0) - gaps / 2
    recency = np.exp(-np.minimum(ago / block.cycle, 30))
    found = (recency * block.revisits.changed[:-1]).sum(0)
    expected = (recency * chance(gaps * rates.page.astype(np.float32))).sum(0)
    usual = rates.exposure * rates.cluster
    return {
        "cluster": np.log(rates.cluster / rates.overall),
        "variant": excess("variant", rates.changes, usual, 3),
        "twin": excess("twin", rates.changes, usual, 1),
        "section lately": excess("section", found, expected, 2),
        "folder lately": excess("folder", found, expected, 2),
        "twin lately": excess("twin", found, expected, 0.3),
    }


def _of_own_history(block: Block) -> dict[str, Floats]:
    histories, rates, revisits = block.histories, block.rates, block.revisits
    own = np.log(rates.page / rates.cluster)
    ever = (histories["changes"] > 0).astype(np.float32)
    quiet = histories["quiet"] + revisits.gaps[0] * revisits.changed[0] / 2
    return {
        "faster": np.maximum(own, 0),
        "slower": np.minimum(own, 0),
        "ever changed": ever,
        "few visits": 1 / np.maximum(histories["visits"], 1),
        "lately": np.log(rates.lately / rates.page),
        "just changed": ever * _fading(quiet, block.waited, block.cycle / 8),
        "changed this cycle": ever * _fading(quiet, block.waited, block.cycle),
        "resting": ever * _fading(quiet, block.waited, 0.5 / rates.page),
    }


def _of_time(block: Block) -> dict[str, Floats]:
    first_seen, waited, sites = block.histories["first_seen"], block.waited, block.levels["kind"]
    # The pages of a site's first crawl may be of any age. Only those added later are young.
    starts = np.full(len(sites.sizes), np.inf)
    np.minimum.at(starts, sites.group, np.ascontiguousarray(first_seen))
    start = starts[sites.group]
    added = (first_seen - start > abs(block.now - start) / 50).astype(np.float32)
    # After a wrong clock, a page may seem to be younger than its last visit.
    age = np.maximum(block.histories["visited"] - first_seen, 0).astype(np.float32)
    rows: dict[str, Floats] = {
        "added": added,
        "new": added * _fading(age, waited, block.cycle / 8),
        "young": added * _fading(age, waited, block.cycle),
        "long wait": np.log(np.clip(2 * waited / block.cycle, 0.05, 20)),
        "many changes": np.log1p(np.minimum(block.rates.page * waited, 20)),
    }
    for name, period in _PERIODS.items():
        # The mean of each wave over the time since the last visit.
        turns = waited / period
        phase = 2 * np.pi * (block.now % period / period - turns / 2)
        height = np.sinc(turns)
        rows[f"{name} sine"], rows[f"{name} cosine"] = (
            np.array([np.sin(phase), np.cos(phase)]) * height
        )
    return rows


def _fading(age: Floats, waited: Floats, span: Floats | float) -> Floats:
    """The mean of exp(-age / span) over the time since the last visit."""
    spans = np.maximum(waited / span, 1e-6)
    return np.asarray(np.exp(-np.clip(age / span, 0, 30)) * chance(spans) / spans)
