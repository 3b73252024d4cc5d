"""Moves a page's stored items to the identities that a new FRESHNESS_ITEM_KEY gives them.

Their last values and their history go along, so the next visit is compared as any other.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from scrapy_freshness.changes.entries import (
    ITEMS,
    KEPT_EVENTS,
    Edit,
    Entry,
    Event,
    ItemChange,
    Row,
    Version,
    name_of,
)
from scrapy_freshness.changes.identities import Identities, PageItems
from scrapy_freshness.serialization import fields
from scrapy_freshness.stores.protocol import Store


class Rekeying:
    """Apply `copies` to the entries before `removals`, so that a crash in between loses nothing."""

    def __init__(
        self, store: Store, identities: Identities, page: PageItems, rows: list[Row]
    ) -> None:
        self._identities, self._page = identities, page
        self._is_alone = len({row.origin for row in rows}) == 1
        self._live = {item.origin: item.fields for item in page.items if item.digest is not None}
        self.copies, self.removals = defaultdict[int, list[Edit]](list), dict[int, list[Edit]]()
        self.deliveries = defaultdict[int, set[int]](set)
        """The new identities that will have a record in each delivery."""
        olds, moved = [*{row.identity for row in rows}], {}
        for old, data in zip(olds, store.get(ITEMS, [*map(name_of, olds)]), strict=True):
            entry = Entry.load(data)
            for version in entry.held:
                if version.page == page.key and (new := self._identity(version)) != old:
                    events = [e for e in entry.events if self._identity(e.version) == new]
                    self.copies[new].append(partial(_copy, version, events))
                    self.removals.setdefault(old, []).append(partial(_remove, version, events))
                    moved[version.origin] = new
                    for event in events:
                        self.deliveries[event.delivery].add(new)
        self.rows = [row._replace(identity=moved.get(row.origin, row.identity)) for row in rows]

    def _identity(self, version: Version) -> int:
        # A key's stored form may lack its class or a secret, so the item itself goes first.
        values = self._live.get(version.origin) or fields.thaw(version.data)
        own = self._page.own_identity if self._is_alone else 0
        return self._identities.by_key(values) or own or version.origin


def is_held_anew(store: Store, identities: Identities, identity: int, version: Version) -> bool:
    """Whether a page yields the item under another identity, which the present key gives it."""
    if (new := identities.by_key(fields.thaw(version.data))) in (0, identity):
        return False
    return bool(Entry.load(*store.get(ITEMS, [name_of(new)])).held)


def _copy(version: Version, events: list[Event], _: int, entry: Entry) -> Iterable[ItemChange]:
    if version not in entry.held:
        entry.held = [*entry.held, version]
    if not (events or version.lacks):  # items that shared its key have crowded out its record
        events = [Event(None, 0, 0, version)]
    if not entry.last_emitted:  # or else another page has told of it since
        entry.events = [*entry.events, *events][-KEPT_EVENTS:]
    return ()


def _remove(version: Version, events: list[Event], _: int, entry: Entry) -> Iterable[ItemChange]:
    entry.held = [each for each in entry.held if each != version]
    if not entry.held:
        entry.events = []
    elif all(each.digest != version.digest for each in entry.held):
        entry.events = [event for event in entry.events if event not in events]
    return ()
