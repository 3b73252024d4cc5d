"""What the scheduler must know of each page at once, without asking the store."""

import sys
from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.planner.eligibility import Eligibility

_REASONS = {int(reason): reason for reason in FetchReason}


class KnownPage(NamedTuple):
    reason: FetchReason  # NONE leaves it to the plan
    flags: int
    series: int
    optional: bool  # it is skipped, not replayed, unless it is downloaded
    kept: bool  # only FRESHNESS_KEEP_UNLINKED has it in the plan


class PageIndex:
    """A copy of the table at one moment, so any thread may read it."""

    def __init__(self, table: PageTable, eligibility: Eligibility, *, budgeted: bool) -> None:
        order, must = table.order, eligibility.must
        reasons = must if budgeted else np.where(must != 0, must, eligibility.due)
        blocked = table.rows["obstacle"] != FetchReason.NONE
        # Memory views give Python's own integers, many times faster than numpy does.
        self._keys = table.sorted_keys.data
        self._reasons = reasons[order].data
        self._flags = table.rows["flags"][order].data
        self._series = table.rows["series"][order].data
        self._optional = (eligibility.optional & blocked)[order].data
        self.has_idle_pages = bool(table.has(Flag.IDLE).any())
        self._kept = eligibility.kept[order].data

    def get(self, key: int) -> KnownPage | None:
        at = bisect_left(self._keys, key)
        if at == len(self._keys) or self._keys[at] != key:
            return None
        return KnownPage(
            _REASONS.get(self._reasons[at], FetchReason.DAMAGED),
            self._flags[at],
            self._series[at],
            bool(self._optional[at]),
            bool(self._kept[at]),
        )


class KeySet:
    """A set of keys in a tenth of the memory of Python's own."""

    def __init__(self) -> None:
        # Keys end to end. A match across two of them is as unlikely as a collision.
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, key: int) -> bool:
        """False if it was there already."""
        bucket, packed = self._buckets[key & 0xFFF], key.to_bytes(8, sys.byteorder)
        if is_new := packed not in bucket:
            bucket.extend(packed)
        return is_new

    def keys(self) -> Keys:
        return np.frombuffer(b"".join(self._buckets.values()), np.uint64)
