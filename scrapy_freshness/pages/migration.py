"""Brings the contents of a namespace that an earlier release wrote up to the current format.

Each step can be cut short and repeated. Processes take turns, so that none holds a page that
another's crawl already wants. Pages are written under leases, and values only where they are as
they were read, so that a process which stood still beyond its turn undoes nothing.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from scrapy_freshness.errors import StoreError
from scrapy_freshness.pages import format_1, unlinked
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import (
    FORMAT,
    MIGRATION,
    RECLAIMED,
    UNMIGRATED,
    Leased,
    Store,
)

logger = logging.getLogger(__name__)

_TABLE, _STAGE = MIGRATION
_PAGES = b"pages"  # the stage in which a lease that ends is the migration's own
_BATCH = 500
_TURN_SECONDS = 10.0  # for which a killed process holds up the next one, on Redis
_POLL_SECONDS = 0.1
_OLD_TABLES = "starts", "idle", "losses", "wanted"


def migrate(store: Store) -> None:
    """Call after opening a store, or restoring a backup, before anything reads a page."""
    if _stage(store) is None:
        return
    logger.info("Upgrading the %d pages at %s to format %d.", store.count(), store.location, FORMAT)
    migration = _Migration(store)
    try:
        while _stage(store) is not None and not migration.complete():
            time.sleep(_POLL_SECONDS)
    finally:
        with suppress(StoreError):  # its turn then ends by itself
            store.leave(migration.worker)
    if _stage(store) is not None:
        store.put(_TABLE, {_STAGE: None})


def _stage(store: Store) -> bytes | None:
    return store.get(_TABLE, [_STAGE])[0]


class _Migration:
    def __init__(self, store: Store) -> None:
        self.worker = values.new_id()
        self._store = store

    def complete(self) -> bool:
        """False as soon as it is not this process's turn."""
        return all(went_well and self._has_turn() for went_well in self._steps())

    def _has_turn(self) -> bool:
        workers = self._store.beat(self.worker, b"", _TURN_SECONDS).workers
        first = next((worker.id for worker in workers if not worker.info), None)  # not a crawl
        return first == self.worker and _stage(self._store) is not None

    def _steps(self) -> Iterator[bool]:
        store = self._store
        yield True
        # First the pages that an old worker died with, while they can be told from the others.
        if _stage(store) == UNMIGRATED:
            while interrupted := store.claim(self.worker, _BATCH, RECLAIMED):
                yield self._convert(interrupted)
            store.swap(_TABLE, _STAGE, UNMIGRATED, _PAGES)
        for found in store.scan("summary"):
            old = (key for key, summary in found if len(summary) == format_1.SUMMARY.size)
            for keys in batched(old, _BATCH):
                leases = [
                    page._replace(due=None) for page in store.lease(self.worker, keys) if page
                ]
                yield self._convert(leases) and len(leases) == len(keys)
            yield True
        self._convert_orphans()
        self._convert_weights()
        for table in _OLD_TABLES:
            while names := [name for name, _ in islice(store.entries(table), _BATCH)]:
                store.put(table, dict.fromkeys(names))
                yield True

    def _convert(self, leases: list[Leased]) -> bool:
        idle = self._store.get("idle", [str(leased.key) for leased in leases])
        writes = [
            format_1.convert_page(leased, idle=asked is not None)
            for leased, asked in zip(leases, idle, strict=True)
        ]
        return all(self._store.commit(self.worker, writes))

    def _convert_orphans(self) -> None:
        store = self._store
        if (reach := values.load(store, "unlinked", format_1.Reach)) and reach.orphans:
            part = f"format 1:{unlinked.NAME}"
            store.put(values.PARTS, {part: format_1.convert_orphans(reach)})
            store.swap(values.STATE, unlinked.NAME, None, values.encode([part]))
            if part not in values.large_version(store, unlinked.NAME):
                store.put(values.PARTS, {part: None})  # a crawl has replaced it meanwhile
        store.put(values.STATE, {"unlinked": None})

    def _convert_weights(self) -> None:
        """An entry NAME held a version, and NAME:VERSION its data. They become a large value."""
        store, table = self._store, "importance"
        for part, data in store.entries(table):
            name, _, version = part.partition(":")
            if version:
                if store.get(table, [name]) == [version.encode()]:
                    store.put(values.PARTS, {part: data})
                    store.swap(table, name, version.encode(), values.encode([part]))
                    if part not in values.large_version(store, name, table):
                        store.put(values.PARTS, {part: None})  # it was replaced meanwhile
                store.put(table, {part: None})
        for name, version_left in store.entries(table):
            if version_left.isdigit():  # its data is lost
                store.swap(table, name, version_left, values.encode([]))
