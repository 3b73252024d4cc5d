"""How much each page's freshness matters: the product of its factors, above a floor."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.importance.by_url import ByUrl
from scrapy_freshness.importance.expectation import expected_impacts, search_prospects
from scrapy_freshness.importance.index import SearchIndex
from scrapy_freshness.importance.links import Links
from scrapy_freshness.model import Forecast
from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Store

FLOOR = 0.01
"""The least weight of a page, as a share of the mean."""

_Factors = dict[str, NDArray[np.floating]]


class Weights:
    """Combines the sources of importance that a crawl uses into one weight for each page.

    Only `save` writes to the store. A forecast that is passed in must be up to date with the table.
    """

    def __init__(self, store: Store, config: Config) -> None:
        self._config = config
        self._by_url = ByUrl(store, config.url_weights)
        self._links = Links(store, ranked=config.pagerank)
        self._index = SearchIndex(store)

    def of(self, table: PageTable, forecast: Forecast, counted: Mask) -> NDArray[np.float32]:
        """Return the weights: 1 on average over the `counted` pages, and 0 for the others."""
        factors = self._factors(table, forecast)
        if not (factors and counted.any()):
            return counted.astype(np.float32)
        weights = np.maximum(_relative(_product(factors, table.seen), counted), FLOOR)
        return (_relative(weights, counted) * counted).astype(np.float32)

    def factors(self, table: PageTable, forecast: Forecast, index: int) -> list[tuple[str, float]]:
        """List the factors of one page's weight, in plain words. Their product is the weight."""
        factors, counted = self._factors(table, forecast), ~table.has(Flag.GONE)[: table.seen]
        named = [(name, float(of[index])) for name, of in factors.items() if index < len(of)]
        if not (factors and index < table.seen and counted[index]):
            return named
        product = _product(factors, table.seen)
        weight = float(self.of(table, forecast, counted)[index])
        if not product[index] or _relative(product, counted)[index] < FLOOR:
            # No factor lifts a zero, so the floor stands alone.
            low = ", ".join(f"{name} ({factor:.3g})" for name, factor in named)
            return [(f"the floor, in place of {low}", weight)]
        return [*named, ("scaling to a mean weight of 1", weight / float(product[index]))]

    def save(self, table: PageTable) -> None:
        """Bring what is costly up to date, and keep it for other workers and later runs."""
        self._by_url.save()
        if self._config.pagerank or self._config.depth_weight:
            self._links.save(table)
        self._index.refresh()
        self._index.rank(table)

    def _factors(self, table: PageTable, forecast: Forecast) -> _Factors:
        """Return the factors of each source in use. Each covers at least the seen pages."""
        config, requested = self._config, table.details["importance"][:]
        factors: _Factors = {}
        if (requested != 1).any():
            factors["its request's freshness_importance"] = requested
        factors |= self._by_url.factors(table)
        if config.pagerank:
            factors["its PageRank"] = self._links.ranks(table)
        if config.depth_weight:
            factors["its link depth"] = (1.0 + self._links.depths(table)) ** -config.depth_weight
        self._index.refresh()
        if config.impact or self._index.log or config.weigh_by_size:
            factors |= self._by_changes(table, forecast)
        return factors

    def _by_changes(self, table: PageTable, forecast: Forecast) -> _Factors:
        """Return one factor from past changes: by the hook, the query log or their size."""
        rows = table.details.first(table.seen)
        changes, clusters = table.histories["changes"][: table.seen], forecast.clusters()
        if self._config.impact:
            impacts = expected_impacts(rows["impact"][:], changes, clusters)
            return {"the impact of its changes, by FRESHNESS_IMPACT": impacts}
        sizes = expected_impacts(rows["size"][:], changes, clusters)
        if not self._index.log:
            return {"the size of its changes": sizes}
        prospects = search_prospects(self._index.exposure(table)[: table.seen], sizes)
        impacts = expected_impacts(rows["impact"][:], changes, clusters, prospects)
        return {"the impact of its changes on search results": impacts}


def _product(factors: _Factors, size: int) -> NDArray[np.float64]:
    product = np.ones(size)
    for factor in factors.values():
        product *= factor[:size]
    return product


def _relative(weights: NDArray[np.float64], counted: Mask) -> NDArray[np.float64]:
    mean = float(weights.mean(where=counted))
    return weights / mean if mean else np.ones(len(weights))
