"""What the scheduler must know of each page at once, without asking the store."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.table import PageTable

PARENT_BITS = 0xFFFFFFFF
"""The part of a parent's key that the index keeps."""


class PageIndex:
    """A copy of part of the table at one moment, so any thread may read it."""

    def __init__(
        self, table: PageTable, flags: NDArray[np.uint32], picks: NDArray[np.int8]
    ) -> None:
        columns: dict[str, NDArray[Any]] = {
            "flags": flags,
            "reason": picks,
            "parent": table.details["parent"][:].astype(np.uint32),
            **{name: table.rows[name] for name in ("role", "obstacle", "pagination_id", "host")},
        }
        if table.has(Flag.VERSIONED).any():
            columns["version"] = table.details["version"][:]
        # Memory views give Python's own integers, many times faster than numpy does.
        self._keys = table.sorted_keys.data
        self._columns: dict[str, Any] = {
            name: _sorted(column, table).data for name, column in columns.items()
        }

    def has(self, flags: int) -> bool:
        """Whether any page has one of these flags."""
        return bool(np.bitwise_and(self._columns["flags"], flags).any())

    def get(self, key: int) -> Summary | None:
        """The fields that `decide` reads. `reason` is the plan's pick, if it is known already."""
        at = bisect_left(self._keys, key)
        if at == len(self._keys) or self._keys[at] != key:
            return None
        return Summary(**{name: column[at] for name, column in self._columns.items()})


def _sorted(column: NDArray[Any], table: PageTable) -> NDArray[Any]:
    """A column in the order of the keys. One that is the same for all pages takes no memory."""
    if (column == column[:1]).all():
        return np.broadcast_to(column[:1].copy(), column.shape)
    return np.asarray(column[table.order])
