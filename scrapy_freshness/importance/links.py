"""Each page's PageRank and link depth."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.importance.storage import Shared
from scrapy_freshness.pages.graph import LinkGraph, chunks
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Store

DAMPING = 0.85
_TOLERANCE = 1e-8  # summed over all pages; each step shrinks the error by DAMPING at least
_DRIFT = 0.01  # the share of the linking pages that may be fetched before the links are read again


@dataclass(frozen=True)
class _Positions:
    """Each page's place in the link graph, as it is stored."""

    visits: int  # to pages with links, when these were read
    keys: Keys
    ranks: NDArray[np.float32]  # 1 on average; empty unless asked for
    depths: NDArray[np.int32]  # -1 where no start page leads


class Links:
    """Ranks and depths from the stored links.

    Reading every link is costly, so they are renewed only on first use and on `save`.
    """

    def __init__(self, store: Store, *, ranked: bool) -> None:
        self._store, self._ranked = store, ranked
        self._stored = Shared(store, "link weights", _Positions)
        self._positions: _Positions | None = None

    def ranks(self, table: PageTable) -> NDArray[np.float32]:
        """Return each page's PageRank, 1 on average. A page found since the last reading has 1."""
        positions = self._positions or self._update(table)
        return table.spread(positions.keys, positions.ranks, 1)

    def depths(self, table: PageTable) -> NDArray[np.int32]:
        """Return each page's fewest links from a start page, or else its depth in Scrapy."""
        positions = self._positions or self._update(table)
        depths = table.spread(positions.keys, positions.depths, -1)
        return np.where(depths >= 0, depths, table.details["depth"][:])

    def save(self, table: PageTable) -> None:
        if (positions := self._update(table)) is not self._stored.value:
            self._stored.publish(positions)

    def _update(self, table: PageTable) -> _Positions:
        """Return the known positions, or read the links again if they may have changed."""
        known = self._positions or self._stored.refresh()
        linking = table.has(Flag.HAS_LINKS)
        visits = int(table.histories["visits"][np.flatnonzero(linking)].sum())
        if (
            known is None
            or abs(visits - known.visits) > _DRIFT * linking.sum()
            or abs(len(table) - len(known.keys)) > _DRIFT * len(table)
            or (self._ranked and len(known.ranks) != len(known.keys))
        ):
            known = self._read(table, visits)
        self._positions = known
        return known

    def _read(self, table: PageTable, visits: int) -> _Positions:
        graph, order = LinkGraph(self._store, table), np.argsort(table.keys)
        depths = graph.distances(table.has(Flag.START))
        ranks: NDArray[np.float64] = np.zeros(0)
        if self._ranked and graph.size:
            parts = map(graph.targets_of, chunks(np.arange(graph.size)))
            ranks = pagerank(graph.counts, np.concatenate(list(parts)))[order] * graph.size
        return _Positions(visits, table.keys[order], ranks.astype(np.float32), depths[order])


def pagerank(counts: NDArray[np.int64], targets: NDArray[np.int32]) -> NDArray[np.float64]:
    """Rank pages by power iteration (Page, Brin, Motwani and Winograd, 1999).

    Page i links to the next `counts[i]` of `targets`. There is at least one page, and the ranks sum
    to 1.
    """
    from scipy.sparse import csc_array

    size = len(counts)
    # With 32-bit offsets scipy keeps `targets` as they are, and makes no wider copy.
    starts = np.zeros(size + 1, np.int32 if len(targets) < 2**31 else np.int64)
    np.cumsum(counts, out=starts[1:])
    shares = np.repeat(DAMPING / np.maximum(counts, 1), counts)
    follow = csc_array((shares, targets, starts), shape=(size, size))
    ranks, moved = np.full(size, 1 / size), np.inf
    while moved > _TOLERANCE:
        following = follow @ ranks
        # What no link passes on, from random jumps and pages without links, is spread evenly.
        following += (1 - following.sum()) / size
        ranks, moved = following, np.abs(following - ranks).sum()
    return ranks
