"""The work on all entries: removing the items that are gone, and finding changes that were lost.

Each is a generator that pauses after a batch, so that its changes can go out in flat memory.
"""

import heapq
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from scrapy_freshness.changes.entries import ITEMS, PAGES, Entry, ItemChange, name_of
from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.changes.ledger import FORGOTTEN, UNSETTLED, UNTRACKED, Ledger, Unsettled
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.terminal import printable
from scrapy_freshness.units import DAY

logger = logging.getLogger(__name__)

_BATCH = 500
_DOUBTED_RUNS = 2
_ENTRIES_TO_RETURN = 3
_MANY_PAGES, _MANY_ITEMS = 5, 20
_LOGGED_SECONDS, _LOGGED_REMOVALS = 30 * DAY, 10_000


class Upkeep:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context, self._store, self._ledger = context, context.store, ledger
        self._warned = False

    def redeliver(self) -> Iterator[None]:
        deliveries = self._context.deliveries
        if lost := deliveries.lost - deliveries.redelivered - self._ledger.failed:
            owed = (
                int(name, 16)
                for name, data in self._store.entries(ITEMS)
                if any(event.delivery in lost for event in Entry.load(data).events)
            )
            for batch in batched(owed, _BATCH):
                self._ledger.redeliver(batch, lost)
                yield
            deliveries.note_redelivered(lost)

    def drop_pages(self, unlinked: Sequence[int], *, untracked: bool) -> Iterator[None]:
        """Drop the items of pages that have left the plan, and of requests that were not made."""
        store, run = self._store, self._context.fleet.run.id
        others = values.load_all(store, UNTRACKED, int) if untracked else ()
        for keys in (unlinked, (int(name, 16) for name, last in others if last != run)):
            for batch in batched(keys, _BATCH):
                names = list(map(name_of, batch))
                stored = zip(batch, store.get(PAGES, names), strict=True)
                if pages := [key for key, rows in stored if rows]:
                    self._context.leases.edit(pages, _forget_delivery)
                    self._ledger.note([PageItems(key, "", []) for key in pages])
                    store.put(PAGES, dict.fromkeys(names))
                if keys is not unlinked:
                    store.put(UNTRACKED, dict.fromkeys(names))
                yield

    def drop_forgotten(self) -> Iterator[None]:
        """Drop the items of forgotten pages that the spider has not found again."""
        context, store = self._context, self._store
        # A continuous crawl comes to them with a delay.
        recent = context.now() - _ENTRIES_TO_RETURN * context.config.entry_interval
        before = recent if context.config.continuous else context.fleet.run.started
        due = (name for name, time in values.load_all(store, FORGOTTEN, float) if time <= before)
        for names in batched(due, _BATCH):
            keys = [int(name, 16) for name in names]
            pages = zip(keys, store.read("summary", keys), strict=True)
            yield from self.drop_pages([key for key, page in pages if not page], untracked=False)
            store.put(FORGOTTEN, dict.fromkeys(names))

    def settle(self, before: float, *, has_gaps: bool) -> Iterator[None]:
        """Remove or restore the items that were unsettled `before` that time.

        `has_gaps` says that a list has failed. An item may have moved there, so it gets another.
        """
        is_doubted, removals = self._doubts_the_emptied_pages(), list[float]()
        for batch in batched(values.load_all(self._store, UNSETTLED, Unsettled), _BATCH):
            due, notes = {}, dict[str, bytes | None]()
            for name, note in batch:
                if note.is_removed or before < note.since <= self._context.now():
                    continue
                is_suspect = is_doubted or (note.emptied_page and note.doubts)
                if note.doubts < (_DOUBTED_RUNS if is_suspect else has_gaps):
                    note.doubts += 1
                    notes[name] = values.encode(note)
                else:
                    due[int(name, 16)] = [self._settle]
            self._ledger.edit(due)
            names = list(map(name_of, due))
            removed = values.encode(Unsettled(self._context.now(), is_removed=True))
            for name, data in zip(names, self._store.get(ITEMS, names), strict=True):
                notes[name] = None if Entry.load(data).held else removed
            self._store.put(UNSETTLED, notes)
            removals += (note.since for _, note in batch if note.is_removed)
            removals = heapq.nlargest(_LOGGED_REMOVALS, removals)
            yield
        oldest = removals[-1] if len(removals) == _LOGGED_REMOVALS else 0
        self._prune(max(oldest, self._context.now() - _LOGGED_SECONDS))

    def _doubts_the_emptied_pages(self) -> bool:
        notes, lost = values.load_all(self._store, UNSETTLED, Unsettled), Counter[int]()
        emptied = ((name, note) for name, note in notes if note.emptied_page and not note.doubts)
        for batch in batched(emptied, _BATCH):
            entries = self._store.get(ITEMS, [name for name, _ in batch])
            for (_, note), data in zip(batch, entries, strict=True):
                if not Entry.load(data).held:  # else its item has only moved
                    lost[note.emptied_page] += 1
        checked = self._ledger.take_checked() * len(self._context.fleet.run.workers)
        is_many = len(lost) >= _MANY_PAGES or lost.total() >= _MANY_ITEMS
        if is_doubted := is_many and 2 * len(lost) > checked:
            logger.warning(
                "%s pages that had items yield none. In case the site or the spider is at fault, "
                "those do not count as removed until later runs bear it out.",
                f"{len(lost):,}",
            )
        return is_doubted

    def _settle(self, identity: int, entry: Entry) -> Iterable[ItemChange]:
        last, digests = entry.last_emitted, {version.digest for version in entry.held}
        if len(digests) > 1 and not self._warned:
            self._warned = True
            logger.warning(
                "Different items have the same FRESHNESS_ITEM_KEY, at %s. Each is reported when it "
                "changes, but a table with that key can hold only one.",
                " and ".join(sorted({printable(version.url) for version in entry.held})[:3]),
            )
        if last and not digests:
            return self._ledger.tell(identity, entry, last, "removed")
        if digests and (last is None or last.digest not in digests):
            return self._ledger.tell(identity, entry, entry.held[-1], "added")
        return ()

    def _prune(self, oldest: float) -> None:
        """Delete the entries of the items that were removed by then, and whose consumers know."""
        store, deliveries = self._store, self._context.deliveries
        open_deliveries = {deliveries.current, *deliveries.lost, *deliveries.pending}
        notes = values.load_all(store, UNSETTLED, Unsettled)
        for names in batched((n for n, x in notes if x.is_removed and x.since <= oldest), _BATCH):
            entries = dict(zip(names, map(Entry.load, store.get(ITEMS, names)), strict=True))
            known = [
                name
                for name, entry in entries.items()
                if all(event.delivery not in open_deliveries for event in entry.events)
            ]
            store.put(ITEMS, {name: None for name in known if not entries[name].held})
            store.put(UNSETTLED, dict.fromkeys(known))


def _forget_delivery(key: int, page: Summary, record: Record) -> None:
    """Have a page's items be news again, should it return."""
    record.items = b""
