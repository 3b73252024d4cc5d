"""The groups of a block of pages, numbered so that sums over them are quick."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import Floats, Indices, Mask, Records, by_parts
from scrapy_freshness.model.history import Histories
from scrapy_freshness.model.traits import FOLDER, GROUPS, KIND, SECTION, TWIN

BLOCK = 20_000  # pages that are modelled together, which bounds the memory
_WITHIN = {
    "kind": ["crawl"],
    "section": ["kind"],
    "branch": ["section"],
    "folder": ["branch"],
    "stem": ["folder"],
    "variant": ["kind"],
    "crossing": ["folder", "variant"],
    "twin": [],
}
LEVELS = ("crawl", *_WITHIN)


class Level(NamedTuple):
    """One way to divide the pages."""

    group: Indices  # of each page
    sizes: Indices  # of each group
    telling: Mask  # for each page: its group has other members, and is not a wider one over again

    def total(self, values: Floats) -> Floats:
        """For each page, the sum of the values of its group."""
        return np.asarray(np.bincount(self.group, values), float)[self.group]

    def others(self, values: Floats) -> Floats:
        """For each page, the sum of the values of the rest of its group."""
        return np.maximum(self.total(values) - values, 0) * self.telling


def divide(histories: Histories) -> dict[str, Level]:
    """The divisions named in LEVELS, in that order."""
    count = len(histories)
    keys = dict(zip(GROUPS, histories["groups"].T, strict=True))
    keys["crossing"] = keys["folder"] + 3 * keys["variant"]
    levels = {"crawl": Level(np.zeros(count, np.intp), np.array([count]), np.ones(count, bool))}
    for name, wider in _WITHIN.items():
        _, group, sizes = np.unique(keys[name], return_inverse=True, return_counts=True)
        size = sizes[group]
        telling = size > 1
        for level in map(levels.__getitem__, wider):
            telling &= size != level.sizes[level.group]
        levels[name] = Level(group, sizes, telling)
    return levels


def blocks(histories: Records, order: Indices) -> Iterator[Indices]:
    """Positions in `order`, cut into blocks that keep sites, sections and folders together."""
    if len(order) <= BLOCK:
        places = np.arange(len(order))
    else:
        keys = by_parts(lambda part: _sort_keys(histories["groups"][part]), len(order))[order]
        places = np.argsort(keys).astype(np.int32)
        del keys
    if len(places):
        yield from np.array_split(places, -(-len(places) // BLOCK))


def _sort_keys(groups: NDArray[np.uint32]) -> NDArray[np.uint64]:
    keys = np.zeros(len(groups), np.uint64)
    for level in (KIND, SECTION, FOLDER, TWIN):
        keys <<= 16
        keys |= groups[:, level] >> 16
    return keys
