"""Each page's PageRank and link depth, worked out again as the links may have changed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.importance.pagerank import pagerank
from scrapy_freshness.importance.shared import Shared
from scrapy_freshness.pages.graph import LinkGraph, chunks
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Store

_DRIFT = 0.01  # the share of the linking pages that may be fetched before the links are read again


@dataclass(frozen=True)
class _Positions:
    visits: int  # to pages with links, when these were read
    keys: Keys
    ranks: NDArray[np.float32]  # 1 on average; empty unless asked for
    depths: NDArray[np.int32]  # -1 where no start page leads


class Links:
    """Reading every link is costly, so it happens on first use and on `save`, not every round."""

    def __init__(self, store: Store, *, ranked: bool) -> None:
        self._store, self._ranked = store, ranked
        self._stored = Shared(store, "link weights", _Positions)
        self._positions: _Positions | None = None

    def ranks(self, table: PageTable) -> NDArray[np.float32]:
        """A page found since the links were read counts as an average one."""
        positions = self._positions or self._update(table)
        return table.spread(positions.keys, positions.ranks, 1)

    def depths(self, table: PageTable) -> NDArray[np.int32]:
        """The fewest links from a start page. Scrapy's own depth depends on the crawl's order."""
        positions = self._positions or self._update(table)
        depths = table.spread(positions.keys, positions.depths, -1)
        return np.where(depths >= 0, depths, table.details["depth"][:])

    def save(self, table: PageTable) -> None:
        if (positions := self._update(table)) is not self._stored.value:
            self._stored.publish(positions)

    def _update(self, table: PageTable) -> _Positions:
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
        depths, _ = graph.search(table.has(Flag.START))
        ranks: NDArray[np.float64] = np.zeros(0)
        if self._ranked and graph.size:
            parts = (graph.edges(chunk)[1] for chunk in chunks(np.arange(graph.size)))
            ranks = pagerank(graph.counts, np.concatenate(list(parts)))[order] * graph.size
        return _Positions(visits, table.keys[order], ranks.astype(np.float32), depths[order])
