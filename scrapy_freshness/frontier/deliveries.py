"""Which stored versions may not have reached the spider's feeds.

A version is stored as soon as its items have passed the pipelines, tagged with the worker's open
delivery. Confirming a delivery removes its one entry, however many versions it has. While the entry
stays and its worker is dead, its versions are lost, and their pages are replayed and put out again.

A delivery that holds records of the change feed lists their items in a table of its own.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from scrapy_freshness.pages.page import pack_keys, unpack_keys
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.stores.values import new_id

_TABLE = "deliveries"
_ITEMS = "delivery {}"
_FAILED = b"failed"
_REWRITE_SECONDS = 1.0


class Deliveries:
    def __init__(self, store: Store, worker: int, *, has_ledger: bool) -> None:
        """With `has_ledger`, a lost delivery may also hold records of the change feed."""
        self._store, self._owner, self._has_ledger = store, b"%d" % worker, has_ledger
        self._written: float | None = None
        self.current, self._batches = new_id(), (f"{worker} {number}" for number in count())
        self.lost = self.redelivered = frozenset[int]()
        self.pending = frozenset[int]()
        """Those of other workers. This worker's own are confirmed in order, or fail together."""

    def refresh(self) -> None:
        # Entries first: a worker that has one was a member before it wrote it.
        entries = self._store.entries(_TABLE)
        others = {int(name): owner for name, owner in entries if owner != self._owner}
        alive = {b"%d" % worker.id for worker in (self._store.members().workers if others else ())}
        self.pending = frozenset(name for name, owner in others.items() if owner in alive)
        self.lost = frozenset(others) - self.pending

    def open(self) -> None:
        """Call before a commit under `current`. A failover may have lost an earlier entry."""
        if self._written is None or time.monotonic() - self._written > _REWRITE_SECONDS:
            self._store.put(_TABLE, {str(self.current): self._owner})
            self._written = time.monotonic()

    def add_items(self, delivery: int, identities: Iterable[int]) -> None:
        """Call before the items' entries are written with records of this delivery."""
        self._store.put(_ITEMS.format(delivery), {next(self._batches): pack_keys(identities)})

    def add_unconfirmed(self, identities: Mapping[int, Iterable[int]]) -> None:
        """Add items to those of the deliveries, which are the keys, that are still unconfirmed."""
        entries = self._store.get(_TABLE, [*map(str, identities)])
        for (delivery, items), entry in zip(identities.items(), entries, strict=True):
            if entry:
                self.add_items(delivery, items)

    def items(self, delivery: int) -> Iterator[tuple[int, ...]]:
        """Batches of the items that have a record in a delivery.

        An empty one stands for any item: format 2 did not list them.
        """
        return (unpack_keys(data) for _, data in self._store.entries(_ITEMS.format(delivery)))

    def seal(self) -> list[int]:
        """Start the next delivery. Returns the last one, unless no version is in it."""
        if self._written is None:
            return []
        sealed, self.current, self._written = self.current, new_id(), None
        return [sealed]

    def note_redelivered(self, lost: Iterable[int]) -> None:
        """The change feed's records in these deliveries have been put out again."""
        self.redelivered = self.redelivered.union(lost)

    def forget_lost(self, owed: Iterable[int]) -> None:
        """Confirm the lost deliveries that have been made good: all but those `owed` to a page."""
        good = self.lost & self.redelivered if self._has_ledger else self.lost
        self.close(good.difference(owed), delivered=True)

    def close(self, deliveries: Iterable[int], *, delivered: bool) -> None:
        if entries := dict.fromkeys(map(str, deliveries), None if delivered else _FAILED):
            # The lists go first, so that a crash leaves none without its delivery.
            for table in map(_ITEMS.format, entries if delivered else ()):
                self._store.put(table, {name: None for name, _ in self._store.entries(table)})
            self._store.put(_TABLE, entries)
