"""Weights from a user's file, and how its URLs are matched with pages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.importance.storage import Shared
from scrapy_freshness.model.arrays import find
from scrapy_freshness.pages.page import Keys
from scrapy_freshness.stores.protocol import Store

_CAMPAIGN = re.compile(r"(?:^|&)(?:utm_\w+|gclid|fbclid|msclkid|srsltid)=[^&]*")
_ANY_HOST = "any.invalid"


@dataclass(frozen=True)
class ImportedWeights:
    """The weights of an imported file, by the `name` of each row's URL."""

    names: Keys  # sorted
    weights: NDArray[np.float32]
    others: float  # the weight of a page that the file does not name

    @staticmethod
    def shared(store: Store) -> "Shared[ImportedWeights]":
        return Shared(store, "imported weights", ImportedWeights)

    @classmethod
    def merge(cls, names: Keys, rows: NDArray[np.float64], *, traffic: bool) -> "ImportedWeights":
        """Combine the rows for each page: traffic adds up, and of weights the largest counts."""
        names, pages = np.unique(names, return_inverse=True)
        weights = np.zeros(len(names))
        (np.add if traffic else np.maximum).at(weights, pages, rows)
        least = float(weights.min(where=weights > 0, initial=weights.max()))
        if traffic:
            # Reports list the most visited pages, so the others have less than any of them.
            return cls(names, np.maximum(weights, least / 2).astype(np.float32), least / 2)
        # Beside shares or priorities, a weight of 1 would put the other pages first.
        are_shares = least < weights.max() <= 1
        return cls(names, weights.astype(np.float32), least if are_shares else 1.0)

    def of(self, page_urls: Sequence[str]) -> NDArray[np.float32]:
        """Return each page's weight. A row with its host overrules one with only its path."""
        weights = np.full(len(page_urls), self.others, np.float32)
        left = np.arange(len(page_urls))
        for naming in (name, path_name):
            wanted = np.fromiter((naming(page_urls[page]) for page in left.tolist()), np.uint64)
            places, found = find(self.names, wanted)
            weights[left[found]], left = self.weights[places[found]], left[~found]
        return weights


def name(url: str) -> int:
    """Hash a URL or a path, without `www.`, a last slash and campaign arguments.

    Traffic is reported for the URL that users land on, which often differs by those. Imports are
    stored under these hashes, so the rule cannot follow `urls.loose_address` when that changes.
    """
    return _address(site(url) or _ANY_HOST, url)


def path_name(url: str) -> int:
    """Return the `name` that a URL has in a row with only its path."""
    return _address(_ANY_HOST, url)


def site(url: str) -> str:
    """Return a URL's host without `www.`, or "" for a path."""
    return urls.split(url)[0].lower().removeprefix("www.")


def _address(host: str, url: str) -> int:
    _, path, query = urls.split(url)
    query = _CAMPAIGN.sub("", query).lstrip("&")
    return urls.address(f"http://{host}/{path.strip('/')}{'?' if query else ''}{query}")
