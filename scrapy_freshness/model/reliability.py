"""How far each site's hints of one kind can be trusted, learned from what revisits find.

Two numbers describe a source. While it is silent, a page changes at `miss` times its usual rate.
Each hint is true with the chance `precision`, on top of the usual rate. So a source that says
nothing useful has a miss of 1 and a precision of 0, and leaves the forecast as it was. Each number
has an exact posterior on a small grid.
"""

from typing import NamedTuple

import numpy as np

from scrapy_freshness.model.arrays import Floats, Indices, Lookup, Mask, chance, product
from scrapy_freshness.model.state import Saved, Saving, restore

MISSES = np.array([0.002, 0.01, 0.03, 0.07, 0.15, 0.25, 0.4, 0.55, 0.75, 1])
PRECISIONS = np.array([0, 0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.85, 0.96, 0.999])
MEMORY = 1000  # revisits after which an outcome counts for 1/e, since a site can mend or break
# However well a source has done, it may have broken since, and the other way round. So no value's
# log-likelihood falls further than this below the best, and a few outcomes can turn the verdict.
_MOST_PROOF = 10.0

_RECORD = np.dtype(
    [
        ("site", "<u4"),
        ("checks", "<f4"),
        ("miss", "<f4", MISSES.shape),  # log-likelihoods
        ("precision", "<f4", PRECISIONS.shape),
    ]
)


class SourceReliability(NamedTuple):
    """How the hints of one kind from one site have fared."""

    kind: str
    site: int
    reliability: float  # 0 when hints say nothing about changes, 1 when they say all
    precision: float  # the share of announced changes that revisits confirmed
    recall: float  # the share of the changes found that had been announced
    checks: int  # revisits behind these figures


class Reliability:
    """The posteriors for one kind of hint, with a record for each site."""

    def __init__(self, kind: str, saved: Saved) -> None:
        self._name = f"{kind} reliability"
        self.records = restore(saved, self._name, np.zeros(0, _RECORD))
        self._index = Lookup(self.records["site"])

    def save(self) -> Saving:
        return {self._name: self.records.view(np.uint8).data}

    def index(self, sites: Indices) -> Indices:
        """Where each site stands in the records, which gain those that are new."""
        if len(self._index.known(sites)) < len(sites):
            new = np.setdiff1d(sites, self.records["site"])
            added = np.zeros(len(new), _RECORD)
            added["site"] = new
            self.records = np.concatenate([self.records, added])
            self._index = Lookup(self.records["site"])
        return self._index.known(sites).astype(np.int32)

    def excerpt(self, sites: Indices) -> Saved:
        """The saved form of these sites' records."""
        return {self._name: self.records[np.unique(self._index.known(sites))].view(np.uint8).data}

    def miss(self) -> Floats:
        return _mean(self.records["miss"], MISSES)

    def precision(self) -> Floats:
        return _mean(self.records["precision"], PRECISIONS)

    def learn_silence(self, sites: Indices, covered: Floats, rest: Floats, changed: Mask) -> None:
        """Learn from revisits that expected `covered` changes in a silence, and `rest` besides."""
        self._learn("miss", sites, covered[:, None] * MISSES + rest[:, None], changed)

    def learn_hints(self, sites: Indices, news: Floats, rest: Floats, changed: Mask) -> None:
        """Learn from revisits after hints of strength `news`, on top of `rest` expected changes."""
        self._learn(
            "precision", sites, news[:, None] * strength(PRECISIONS) + rest[:, None], changed
        )

    def _learn(self, field: str, sites: Indices, expected: Floats, changed: Mask) -> None:
        if not len(sites):
            return
        # Anything may happen once in a while, so no single outcome settles the matter.
        stale = chance(expected).clip(1e-5, 1 - 1e-3)
        counts = np.bincount(sites, minlength=len(self.records))
        likelihoods = self.records[field] * np.exp(-counts / MEMORY)[:, None]
        np.add.at(likelihoods, sites, np.log(np.where(changed[:, None], stale, 1 - stale)))
        likelihoods -= likelihoods.max(1, keepdims=True)
        self.records[field] = np.maximum(likelihoods, -_MOST_PROOF)
        self.records["checks"] += counts


def strength(precision: Floats) -> Floats:
    """The expected changes that make a hint true with this chance."""
    return -np.log1p(-precision)


def _mean(likelihoods: Floats, grid: Floats) -> Floats:
    posterior = np.exp(likelihoods)
    return np.asarray(product(posterior, grid) / posterior.sum(1), np.float32)
