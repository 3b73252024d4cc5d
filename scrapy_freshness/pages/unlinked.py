"""The pages that the spider no longer asks for. They keep their history for a while."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.pages.page import Keys, Mask
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY

NAME = "unlinked pages"
ROW = np.dtype([("key", "<u8"), ("since", "<f8"), ("left", "?"), ("checked", "?")])
"""A page that has `left` the plan has been counted as dropped. A `checked` one was downloaded."""

REMEMBERED = 30 * DAY
"""How long a page outlasts its place in the plan, so that one that returns is not new."""


class Unlinked:
    def __init__(self, store: Store, keep: float) -> None:
        """`keep` is how long an unlinked page stays in the plan."""
        self._store, self._keep = store, keep
        self.reload()

    def reload(self) -> None:
        self._saved = values.load_large(self._store, NAME) or b""
        self.rows = self.saved

    @property
    def saved(self) -> NDArray[np.void]:
        return np.frombuffer(self._saved, ROW, len(self._saved) // ROW.itemsize)

    def mask(self, table: PageTable) -> Mask:
        return table.mask(self.rows["key"])

    def kept(self, table: PageTable, now: float) -> Mask:
        return table.mask(self.rows["key"][np.maximum(now - self.rows["since"], 0) < self._keep])

    def unchecked(self, now: float) -> Keys:
        """Those that are out of the plan, and have not been downloaded since."""
        rows = self.rows
        return np.asarray(rows["key"][~rows["checked"] & (now - rows["since"] >= self._keep)])

    def note_checked(self, keys: Keys) -> None:
        self.rows = self.rows.copy()
        self.rows["checked"] |= np.isin(self.rows["key"], keys)

    def replace(self, keys: Keys, now: float) -> None:
        """These are the unlinked pages now. Those that already were keep their time."""
        rows = np.zeros(len(keys), ROW)
        rows["key"], rows["since"] = keys, now
        _, here, there = np.intersect1d(keys, self.rows["key"], return_indices=True)
        rows[here] = self.rows[there]
        rows["since"] = np.minimum(rows["since"], now)
        self.rows = rows

    def relink(self, keys: Keys) -> None:
        self.rows = self.rows[~np.isin(self.rows["key"], keys)]

    @property
    def left(self) -> Keys:
        return np.asarray(self.rows["key"][self.rows["left"]])

    def expire(self, now: float) -> int:
        """Delete the pages whose time is over, and save. Returns how many have left the plan."""
        rows = self.rows.copy()
        leaving = ~rows["left"] & (now - rows["since"] >= self._keep)
        # One run with a clock far ahead deletes nothing that it has itself sent out of the plan.
        expired = rows["left"] & (now - rows["since"] >= self._keep + REMEMBERED)
        rows["left"] |= leaving
        self._store.delete(rows["key"][expired].tolist())
        self.rows = rows[~expired]
        if (data := self.rows.tobytes()) != self._saved:
            values.save_large(self._store, NAME, data or None)
            self._saved = data
        return int(leaving.sum())
