"""Brings the contents of a namespace that an earlier release wrote up to the current format.

Opening the store has already shut that release out, and set the entry `MIGRATION`. Every process
that finds the entry runs all of `_STEPS`, and the first to finish removes it. So a step must

- recognise what is converted already, because it starts over after an interruption;
- write only where the store still holds what was read, through `swap` or `restore(expected=...)`,
  because another process may have finished meanwhile and begun to crawl.

No page is leased, so the queue and the pages that old workers died with stay for the next crawl.
"""

import logging
from collections.abc import Callable
from itertools import islice

from scrapy_freshness.pages import format_1, format_2, unlinked
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import FORMAT, MIGRATION, Store, Write

logger = logging.getLogger(__name__)

_TABLE, _ENTRY = MIGRATION
_BATCH = 500


def migrate(store: Store) -> None:
    """Convert a namespace's contents, if they are of an earlier format.

    Call this after opening a store or restoring a backup, before anything reads a page.
    """
    if store.get(_TABLE, [_ENTRY]) == [None]:
        return
    logger.info("Upgrading the %d pages at %s to format %d.", store.count(), store.location, FORMAT)
    for step in _STEPS:
        step(store)
    store.put(_TABLE, {_ENTRY: None})


def _abandon_upgrade_to_format_2(store: Store) -> None:
    """Clear up after release 0.2, if it was stopped while it converted format 1.

    In its stage `pages` it had marked the interrupted pages, and leased the others to convert them.
    Those leases must not pass for a crawl's.
    """
    if store.get(_TABLE, ["stage"]) == [b"pages"]:
        store.clear_queue()
    store.put(_TABLE, {"stage": None})


def _convert_pages(store: Store) -> None:
    """Convert the pages of formats 1 and 2. A corrupt summary stays, for a crawl to report."""
    sizes = format_1.SUMMARY.size, format_2.SUMMARY.size
    old = (pair for found in store.scan("summary") for pair in found if len(pair[1]) in sizes)
    for summaries in map(dict, batched(old, _BATCH)):
        keys = list(summaries)
        parts = summaries.values(), store.read("record", keys), store.read("links", keys)
        idle = store.get("idle", list(map(str, keys)))
        writes = [
            _convert_page(page, store, idle=entry is not None)
            for page, entry in zip(map(Write, keys, *parts), idle, strict=True)
        ]
        store.restore(writes, expected=summaries)


def _convert_page(stored: Write, store: Store, *, idle: bool) -> Write:
    """Take a page through each later format, and return the parts that this has changed."""
    page = stored
    if len(stored.summary or b"") == format_1.SUMMARY.size:
        page = format_1.convert_page(page, idle=idle)
    pairs = zip(stored.parts, format_2.convert_page(page, store).parts, strict=True)
    return Write(page.key, *(None if new == old else new for old, new in pairs))


def _convert_unlinked_pages(store: Store) -> None:
    """Turn format 1's list of unlinked pages into a large value."""
    if (reach := values.load(store, "unlinked", format_1.Reach)) and reach.orphans:
        _make_large(store, values.STATE, unlinked.NAME, None, format_1.convert_orphans(reach))
    store.put(values.STATE, {"unlinked": None})


def _convert_weights(store: Store) -> None:
    """Turn format 1's weights into large values. NAME held a version, and NAME:VERSION the data."""
    table = "importance"
    for entry, data in store.entries(table):
        name, _, version = entry.partition(":")
        if version:
            if store.get(table, [name]) == [version.encode()]:
                _make_large(store, table, name, version.encode(), data)
            store.put(table, {entry: None})
    for name, version_left in store.entries(table):
        if version_left.isdigit():  # its data is lost
            store.swap(table, name, version_left, values.encode([]))


def _make_large(store: Store, table: str, name: str, old: bytes | None, data: bytes) -> None:
    """Save `data` as a large value of one part, if the entry `name` still holds `old`."""
    # Release 0.2 gives the part the same name, so an upgrade that it began leaves no second copy.
    part = f"{name}:{old.decode()}" if old else f"format 1:{name}"
    store.put(values.PARTS, {part: data})
    store.swap(table, name, old, values.encode([part]))
    if part not in values.large_version(store, name, table):
        store.put(values.PARTS, {part: None})  # a crawl has replaced the value meanwhile


def _mark_open_deliveries(store: Store) -> None:
    """Note that any item may have a record in an unconfirmed delivery. See `Deliveries.items`."""
    for delivery, _ in store.entries("deliveries"):
        store.put(f"delivery {delivery}", {"any": b""})


def _drop_old_tables(store: Store) -> None:
    """Remove the tables that only format 1 has. No later format may use their names."""
    for table in "starts", "idle", "losses", "wanted":
        while names := [name for name, _ in islice(store.entries(table), _BATCH)]:
            store.put(table, dict.fromkeys(names))


_STEPS: list[Callable[[Store], None]] = [
    _abandon_upgrade_to_format_2,
    _convert_pages,
    _convert_unlinked_pages,
    _convert_weights,
    _mark_open_deliveries,
    _drop_old_tables,
]
