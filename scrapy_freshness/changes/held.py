"""The records that wait: for the end of a run, or for later runs to bear them out."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal

import msgspec

from scrapy_freshness.changes.entries import ITEMS, Entry, Event, ItemChange, identities_on, name_of
from scrapy_freshness.planner.unlinking import missing_pages
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store

UNSETTLED = "unsettled items"

FILE = "", "file"
"""Stands among the fields that an item lacks for a file that has failed to download."""

Cause = Literal["run", "doubt", "slip", "gaps", "recheck", "field", "file"]

CAUSES: dict[Cause, str] = {
    "run": "no whole run has ended since",
    "doubt": "a run is doubted or has failed",
    "slip": "a slip of the crawl could explain it",
    "gaps": "a list fails, to which the item may have moved",
    "recheck": "its page is yet to be downloaded again",
    "field": "a field has gone empty on most items",
    "file": "its file has failed to download",
}
"""Each completes "held back because"."""

_BATCH = 500


class Unsettled(msgspec.Struct, array_like=True):
    """An item that no page yields, that pages disagree on, or whose new version may be faulty."""

    since: float
    slip: int = 0  # the page on which a slip of the crawl could have lost it
    doubts: int = 0  # runs that have held it back
    is_removed: bool = False  # its entry is kept for a while, as the log of that
    cause: Cause = "run"


def unsettled(store: Store) -> Iterator[list[tuple[str, Unsettled, Entry]]]:
    """Batches of the items that are neither settled nor removed, with their names and entries."""
    notes = (
        pair for pair in values.load_all(store, UNSETTLED, Unsettled) if not pair[1].is_removed
    )
    for batch in batched(notes, _BATCH):
        entries = map(Entry.load, store.get(ITEMS, [name for name, _ in batch]))
        yield [(*pair, entry) for pair, entry in zip(batch, entries, strict=True)]


def held_back(store: Store) -> Iterator[tuple[ItemChange, Cause]]:
    """Each record that the change feed would have, were it not held back, and the cause of that."""
    for name, note, entry in chain.from_iterable(unsettled(store)):
        if due := entry.due:
            event = Event(due[0], note.since, 0, due[1])
            yield ItemChange(int(name, 16), event, entry.last_emitted), note.cause
    yield from ((change, "doubt") for change in _on_missing_pages(store))


def _on_missing_pages(store: Store) -> Iterator[ItemChange]:
    """The removals of the items that are only on pages which a doubted run was not asked for."""
    time, keys = missing_pages(store)
    missing = set(keys.tolist())
    for key in sorted(missing):
        identities = sorted(identities_on(store, key))
        entries = map(Entry.load, store.get(ITEMS, [*map(name_of, identities)]))
        for identity, entry in zip(identities, entries, strict=True):
            last, pages = entry.last_emitted, {version.page for version in entry.held}
            if last and pages <= missing and min(pages, default=None) == key:
                yield ItemChange(identity, Event("removed", time, 0, last), last)
