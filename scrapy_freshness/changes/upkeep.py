"""The work on all entries: dropping the items of lost pages, pruning, and finding lost changes.

Most are generators that pause after a batch, so that their changes can go out in flat memory.
"""

import heapq
from collections.abc import Container, Iterator, Sequence
from itertools import chain

from scrapy_freshness.changes.entries import ITEMS, PAGES, Entry, name_of
from scrapy_freshness.changes.held import UNSETTLED, Unsettled
from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.changes.ledger import FORGOTTEN, UNTRACKED, Ledger
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.table import read_summary
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.units import DAY

_BATCH = 500
_ENTRIES_TO_RETURN = 3
_YIELDS_REQUESTS = Flag.HAS_LINKS | Flag.HAS_FOLLOW_UPS
_LOGGED_SECONDS, _LOGGED_REMOVALS = 30 * DAY, 10_000


class Upkeep:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context, self._store, self._ledger = context, context.store, ledger

    def redeliver(self) -> Iterator[None]:
        deliveries = self._context.deliveries
        if lost := deliveries.lost - deliveries.redelivered - self._ledger.failed:
            batches = chain.from_iterable(map(deliveries.items, lost))
            owed = (each for batch in batches for each in batch or self._find_items(lost))
            for batch in batched(owed, _BATCH):
                self._ledger.redeliver(batch, lost)
                yield
            deliveries.note_redelivered(lost)

    def _find_items(self, deliveries: Container[int]) -> Iterator[int]:
        """Search the whole ledger for the items that have a record in one of the deliveries."""
        for name, data in self._store.entries(ITEMS):
            if any(event.delivery in deliveries for event in Entry.load(data).events):
                yield int(name, 16)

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
                    self._ledger.note(
                        [
                            PageItems(key, "", [], may_slip=self._may_have_slipped(key))
                            for key in pages
                        ]
                    )
                    store.put(PAGES, dict.fromkeys(names))
                if keys is not unlinked:
                    store.put(UNTRACKED, dict.fromkeys(names))
                yield

    def _may_have_slipped(self, key: int) -> bool:
        """Whether a page that nobody asks for is a list's, or was on one that may be faulty."""
        page = read_summary(self._store, key)
        if not page or (page.has(Flag.GONE) and not page.pagination_id):
            return False
        parent = read_summary(self._store, page.parent)
        is_faulty = parent and (parent.failures or not parent.has(_YIELDS_REQUESTS))
        return bool(page.pagination_id or is_faulty or (parent and parent.pagination_id))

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

    def prune(self) -> None:
        """Delete the entries of the items that were removed long ago, and whose consumers know."""
        store, deliveries = self._store, self._context.deliveries
        times = (x.since for _, x in values.load_all(store, UNSETTLED, Unsettled) if x.is_removed)
        latest = heapq.nlargest(_LOGGED_REMOVALS, times)
        oldest = max([self._context.now() - _LOGGED_SECONDS, *latest[_LOGGED_REMOVALS - 1 :]])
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
