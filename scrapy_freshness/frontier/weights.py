"""How much each page's freshness matters."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.page import Mask
from scrapy_freshness.frontier.table import PageTable
from scrapy_freshness.model import Forecast
from scrapy_freshness.stores.protocol import Store


class Weights:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._config = config

    def of(self, table: PageTable, forecast: Forecast, counted: Mask) -> NDArray[np.float32]:
        weights = table.rows["importance"][: table.seen] * counted
        total = weights.sum()
        return (weights * (counted.sum() / total) if total else counted).astype(np.float32)
