"""Doubts a run in which many pages at once lose their links, until later runs bear it out."""

import logging

import msgspec
import numpy as np

from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_NAME = "lost links"
_FEWEST_PAGES, _LEAST_SHARE, _LEAST_CUT_OFF = 5, 0.2, 0.05
_DOUBTED_RUNS = 2
_FADE = 0.8


class _Losses(msgspec.Struct):
    usual: float = 0.0  # the share of its pages that a run loses, as a front page's spider does
    doubted: int = 0  # runs in a row
    missing: int = 0  # pages, in the last of them


def absorbed(table: PageTable, linked: Mask) -> Mask:
    """The unlinked pages whose parent now has items and follow-ups in place of links."""
    pages, mask = np.flatnonzero(~linked), np.zeros(len(table), bool)
    parents = table.find(table.details["parent"][pages])
    absorbs = linked & table.has(Flag.HAS_FOLLOW_UPS) & (table.rows["items"] > 0)
    mask[pages] = (parents >= 0) & (absorbs & ~table.has(Flag.HAS_LINKS))[parents]
    return mask


def cut_off(table: PageTable, linked: Mask, unlinked: Unlinked) -> Mask:
    """The pages last linked from one that is still asked for, but is gone or has no links left.

    Such a page is more likely broken than right, so it shows no removal, and is itself among them.
    """
    pages = np.flatnonzero(~linked & ~absorbed(table, linked))
    parents = table.find(table.details["parent"][pages])
    is_dead_end = linked & (table.has(Flag.GONE) | ~table.has(Flag.HAS_LINKS))
    are_behind = (parents >= 0) & is_dead_end[parents]
    pages, parents = pages[are_behind], parents[are_behind]
    since = table.spread(unlinked.rows["key"], unlinked.rows["since"], np.inf)[pages]
    latest = np.zeros(len(table))
    np.maximum.at(latest, parents, since)
    mask = np.zeros(len(table), bool)
    mask[pages] = since == latest[parents]
    mask[parents] = True
    return mask


class LinkDoubts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lost = self._pages = 0
        self._is_doubted = False

    def doubts(self, lost: int, cut: int, pages: int) -> bool:
        """The spider has not asked for `lost` of its `pages`, and `cut` of those are `cut_off`."""
        losses = values.load(self._store, _NAME, _Losses) or _Losses()
        is_many = lost > _LEAST_SHARE * pages or cut > _LEAST_CUT_OFF * pages
        is_many &= lost >= _FEWEST_PAGES and lost > 2 * losses.usual * pages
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
            losses.doubted, losses.missing = losses.doubted + 1, self._lost
        else:
            # One loss that has lasted is no habit, and must not let the next pass unquestioned.
            share = (self._lost - losses.missing) / max(self._pages - losses.missing, 1)
            losses = _Losses(max(share, _FADE * losses.usual))
        values.save(self._store, _NAME, losses)
