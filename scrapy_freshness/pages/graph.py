"""The links that the spider follows, as a sparse graph over a `PageTable`."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.pages.page import Indices, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Store

_CHUNK = 2000  # pages whose links are in memory twice at a time


class LinkGraph:
    """Page i links to `targets[starts[i] : starts[i] + counts[i]]`."""

    def __init__(self, store: Store, table: PageTable) -> None:
        self.size = len(table)
        self.starts = np.zeros(self.size, np.int64)
        self.counts = np.zeros(self.size, np.int64)
        parts, total = [np.zeros(0, np.int32)], 0
        for batch in store.scan("links"):
            sources = table.find([key for key, _ in batch])
            lengths = np.array([len(links) // 8 for _, links in batch], np.int64)
            packed = b"".join(links[: len(links) // 8 * 8] for _, links in batch)
            targets = table.find(np.frombuffer(packed, "<u8"))
            owners = np.repeat(np.arange(len(batch)), lengths)[targets >= 0]
            counts = np.bincount(owners, minlength=len(batch))
            known = sources >= 0
            self.starts[sources[known]] = (total + np.cumsum(counts) - counts)[known]
            self.counts[sources[known]] = counts[known]
            parts.append(targets[targets >= 0].astype(np.int32))
            total += len(owners)
        self.targets: NDArray[np.int32] = np.concatenate(parts)

    def targets_of(self, pages: Indices) -> NDArray[np.int32]:
        """The target of each link on `pages`."""
        counts = self.counts[pages]
        offsets = np.repeat(self.starts[pages] - (np.cumsum(counts) - counts), counts)
        return np.asarray(self.targets[offsets + np.arange(len(offsets))])

    def distances(self, roots: Mask) -> NDArray[np.int32]:
        """Each page's distance from a root, or -1 if none leads to it."""
        distance = np.where(roots, 0, -1).astype(np.int32)
        level, steps = np.flatnonzero(roots), 0
        while len(level):
            steps += 1
            reached = []
            for targets in map(self.targets_of, chunks(level)):
                reached.append(np.unique(targets[distance[targets] < 0]))
                distance[reached[-1]] = steps
            level = np.concatenate(reached).astype(np.intp)
        return distance


def chunks(pages: Indices) -> list[Indices]:
    return [pages[start : start + _CHUNK] for start in range(0, len(pages), _CHUNK)]
