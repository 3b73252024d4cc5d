"""The predicted chance of a change against what revisits found, so that users can check it."""

import numpy as np

from scrapy_freshness.model.arrays import Floats, Mask
from scrapy_freshness.model.state import Saved, restore

_EDGES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])


class Calibration:
    def __init__(self, saved: Saved) -> None:
        self._sums = restore(saved, "calibration", np.zeros((len(_EDGES) + 1, 3)))

    def save(self) -> Saved:
        return {"calibration": self._sums.data}

    def add(self, predicted: Floats, changed: Mask) -> None:
        rows = np.column_stack([predicted, changed, np.ones(len(changed))])
        np.add.at(self._sums, np.searchsorted(_EDGES, predicted), rows)

    def bins(self) -> list[tuple[float, float, int]]:
        return [
            (predicted / visits, observed / visits, int(visits))
            for predicted, observed, visits in self._sums.tolist()
            if visits
        ]
