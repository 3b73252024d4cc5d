"""Which stored versions may not have reached the spider's feeds.

A version is stored as soon as its items have passed the pipelines, tagged with the worker's open
delivery. Confirming a delivery removes its one entry, however many versions it has. While the entry
stays and its worker is dead, its versions are lost, and their pages are replayed and put out again.
"""

import time
from collections.abc import Iterable

from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.stores.values import new_id

_TABLE = "deliveries"
_FAILED = b"failed"
_REWRITE_SECONDS = 1.0


class Deliveries:
    def __init__(self, store: Store, worker: int) -> None:
        self._store = store
        self._worker = worker
        self._written: float | None = None
        self.current = new_id()
        self.lost: frozenset[int] = frozenset()
        self.pending: frozenset[int] = frozenset()
        """Those of other workers. This worker's own are confirmed in order, or fail together."""
        self.awaits_redelivery = False
        """Whether lost ones may hold changes for the change feed, until they are `redelivered`."""
        self.redelivered: frozenset[int] = frozenset()

    def refresh(self) -> None:
        # Entries first: a worker that has one was a member before it wrote it.
        entries = {int(name): owner for name, owner in self._store.entries(_TABLE)}
        alive = {own := b"%d" % self._worker}
        if not alive.issuperset(entries.values()):
            alive |= {b"%d" % worker.id for worker in self._store.members().workers}
        self.lost = frozenset(name for name, owner in entries.items() if owner not in alive)
        self.pending = frozenset(name for name in entries if entries[name] != own) - self.lost

    def open(self) -> None:
        """Call before a commit under `current`. A failover may have lost an earlier entry."""
        if self._written is None or time.monotonic() - self._written > _REWRITE_SECONDS:
            self._store.put(_TABLE, {str(self.current): b"%d" % self._worker})
            self._written = time.monotonic()

    def seal(self) -> int | None:
        """Start the next delivery. Returns the last one, if any version is in it."""
        if self._written is None:
            return None
        sealed, self.current, self._written = self.current, new_id(), None
        return sealed

    def forget_lost(self, owed: Iterable[int]) -> None:
        """Confirm the lost ones that have been made good: all but those that pages are `owed`."""
        good = self.lost & self.redelivered if self.awaits_redelivery else self.lost
        self.close(good.difference(owed), delivered=True)

    def close(self, deliveries: Iterable[int], *, delivered: bool) -> None:
        if entries := {str(name): None if delivered else _FAILED for name in deliveries}:
            self._store.put(_TABLE, entries)
