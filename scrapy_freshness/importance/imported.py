"""Weights from a user's file, and how its URLs are matched with pages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.importance.shared import Shared
from scrapy_freshness.model.arrays import find
from scrapy_freshness.pages.page import Keys, Record
from scrapy_freshness.stores.protocol import Store

_BATCH = 2000
_CAMPAIGN = re.compile(r"(?:^|&)(?:utm_\w+|gclid|fbclid|msclkid|srsltid)=[^&]*")
_ANY_HOST = "any.invalid"


@dataclass(frozen=True)
class ImportedWeights:
    names: Keys  # sorted
    weights: NDArray[np.float32]
    others: float  # the weight of a page that the file does not name

    @staticmethod
    def shared(store: Store) -> "Shared[ImportedWeights]":
        return Shared(store, "imported weights", ImportedWeights)

    @classmethod
    def merge(cls, names: Keys, rows: NDArray[np.float64], *, traffic: bool) -> "ImportedWeights":
        """Of several rows for one page, traffic adds up, and the largest weight counts."""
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
        """A row with the page's host overrules one with only its path."""
        weights = np.full(len(page_urls), self.others, np.float32)
        left = np.arange(len(page_urls))
        for naming in (name, path_name):
            wanted = np.fromiter((naming(page_urls[page]) for page in left.tolist()), np.uint64)
            places, found = find(self.names, wanted)
            weights[left[found]], left = self.weights[places[found]], left[~found]
        return weights


def name(url: str) -> int:
    """The address of a URL or a path, less `www.`, a last slash and campaign arguments.

    Traffic is reported for the URL that users land on, which often differs by those.
    """
    host, path, query = urls.split(url)
    return _address(_site(host) or _ANY_HOST, path, query)


def path_name(url: str) -> int:
    return _address(_ANY_HOST, *urls.split(url)[1:])


def site(url: str) -> str:
    return _site(urls.split(url)[0])


def read_urls(store: Store, keys: Keys) -> Iterator[list[str]]:
    """The pages' URLs, in batches. Empty for a page whose record is missing or corrupt."""
    for start in range(0, len(keys), _BATCH):
        records = map(Record.load, store.read("record", keys[start : start + _BATCH].tolist()))
        yield [record.url if record else "" for record in records]


def _site(host: str) -> str:
    return host.lower().removeprefix("www.")


def _address(site: str, path: str, query: str) -> int:
    query = query and _CAMPAIGN.sub("", query).lstrip("&")
    return urls.address(f"http://{site}/{path.strip('/')}{'?' if query else ''}{query}")
