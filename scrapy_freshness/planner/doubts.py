"""Doubts a run in which many pages at once lose their links, until later runs bear it out."""

import logging

import msgspec

from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_NAME = "lost links"
_FEWEST_PAGES, _LEAST_SHARE = 5, 0.2
_DOUBTED_RUNS = 2
_FADE = 0.8


class _Losses(msgspec.Struct):
    usual: float = 0.0  # the share of its pages that a run loses, as a front page's spider does
    doubted: int = 0  # runs in a row


class LinkDoubts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lost = self._pages = 0
        self._is_doubted = False

    def doubts(self, lost: int, pages: int) -> bool:
        """The spider has not asked for `lost` of the `pages` that it asked for before."""
        losses = values.load(self._store, _NAME, _Losses) or _Losses()
        is_many = lost >= _FEWEST_PAGES and lost > max(_LEAST_SHARE, 2 * losses.usual) * pages
        self._lost, self._pages = lost, pages
        self._is_doubted = is_many and losses.doubted < _DOUBTED_RUNS
        return self._is_doubted

    def save(self) -> None:
        """The last `doubts` stands."""
        losses = values.load(self._store, _NAME, _Losses) or _Losses()
        if self._is_doubted:
            logger.warning(
                "The spider did not ask for %s of its %s pages. In case the site or the spider is "
                "at fault, they count as missing, not as removed, until later runs bear it out.",
                f"{self._lost:,}",
                f"{self._pages:,}",
            )
            losses.doubted += 1
        else:
            losses = _Losses(max(self._lost / max(self._pages, 1), _FADE * losses.usual))
        values.save(self._store, _NAME, losses)
