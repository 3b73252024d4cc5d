"""The groups of a block of pages, numbered so that sums over them are quick."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import Floats, Indices, Mask, Records, by_parts
from scrapy_freshness.model.history import Histories
from scrapy_freshness.model.traits import FOLDER, GROUPS, KIND, SECTION, TREE, TWIN

BLOCK = 20_000  # pages that are modelled together, which bounds the memory
_READINGS = 10


class Level(NamedTuple):
    """One way to divide the pages into groups."""

    group: Indices  # of each page
    sizes: Indices  # of each group
    informative: Mask  # for each page: its group has other members, and is not its parent again

    def total(self, values: Floats) -> Floats:
        """For each page, the sum of the values of its group."""
        return np.asarray(np.bincount(self.group, values), float)[self.group]

    def others(self, values: Floats) -> Floats:
        """For each page, the sum of the values of the rest of its group."""
        return np.maximum(self.total(values) - values, 0) * self.informative


def divide(histories: Histories) -> dict[str, Level]:
    """The whole crawl as one group, then each level of the URL tree, then the twins."""
    count = len(histories)
    parent = Level(np.zeros(count, np.intp), np.array([count]), np.ones(count, bool))
    levels = {"crawl": parent}
    for name in (*TREE, "twin"):
        keys = histories["groups"][:, GROUPS.index(name)]
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        is_distinct = name == "twin" or sizes[group] != parent.sizes[parent.group]
        parent = levels[name] = Level(group, sizes, (sizes[group] > 1) & is_distinct)
    return levels


def blocks(histories: Records, order: Indices) -> list[Indices]:
    """Positions in `order`, cut into blocks that keep sites, sections and folders together."""
    if len(order) <= BLOCK:
        return [np.arange(len(order))] if len(order) else []
    keys = by_parts(lambda part: _sort_keys(histories["groups"][part]), len(order))[order]
    return np.array_split(np.argsort(keys).astype(np.int32), -(-len(order) // BLOCK))


def read_blocks(histories: Records, order: Indices) -> Iterator[tuple[Indices, Histories]]:
    """Each block with its histories.

    A block's pages are spread over all the records, which may be in a file. To go through that a
    fixed number of times, however long it is, several blocks are read at once.
    """
    every = blocks(histories, order)
    step = len(every) // _READINGS + 1
    for some in (every[start : start + step] for start in range(0, len(every), step)):
        read, ends = histories[order[np.concatenate(some)]], np.cumsum(list(map(len, some)))
        yield from zip(some, np.split(read, ends[:-1]), strict=True)
        del read


def _sort_keys(groups: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """The top 16 bits of four of each page's group ids, the widest group first."""
    keys = np.zeros(len(groups), np.uint64)
    for level in (KIND, SECTION, FOLDER, TWIN):
        keys <<= 16
        keys |= groups[:, level] >> 16
    return keys
