"""Compares each page's items with those that it had, and finds what their consumers must be told.

An item is added or changed at once. One that no page yields any more may yet turn up on another,
and one that lacks a usual field may be faulty. Those wait for `Settling`. Every method blocks.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import msgspec

from scrapy_freshness.changes.entries import (
    ITEMS,
    KEPT_EVENTS,
    PAGES,
    Edit,
    Entry,
    Event,
    ItemChange,
    Kind,
    Row,
    Rows,
    Version,
    name_of,
)
from scrapy_freshness.changes.held import UNSETTLED, Unsettled
from scrapy_freshness.changes.identities import Identities, PageItems, Sighting
from scrapy_freshness.changes.rekeying import Rekeying
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.serialization import Secrets, fields
from scrapy_freshness.serialization.fields import Fields
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.stores import values

UNTRACKED = "untracked pages"
"""The table of the requests that are no pages, each with the run in which it last gave items."""
FORGOTTEN = "forgotten pages"
"""The table of the pages that a user has deleted, each with the time, until they are dealt with."""


class Ledger:
    def __init__(self, context: Context, secrets: Secrets, ignored: IgnoredFields) -> None:
        self._ignored = ignored
        self.identities = Identities(context.config.item_key)
        self.news: deque[ItemChange] = deque()
        """What has been stored, and is yet to be put out."""
        self._added = 0
        self.failed: set[int] = set()
        """The deliveries that this batch run leaves to the next."""
        self._context, self._store, self._secrets = context, context.store, secrets

    def note(self, pages: Sequence[PageItems]) -> None:
        """Compare the pages' items with those that they had. Call before the pages' commit."""
        run = values.encode(self._context.fleet.run.id)
        if untracked := {name_of(page.key): run for page in pages if not page.is_tracked}:
            self._store.put(UNTRACKED, untracked)
        while pages:  # an untracked request may come twice
            batch = {page.key: page for page in reversed(pages)}
            self._note(batch)
            pages = [page for page in pages if page is not batch[page.key]]

    def take_added(self) -> int:
        """How many items have been added since the last call."""
        added, self._added = self._added, 0
        return added

    def _note(self, pages: Mapping[int, PageItems]) -> None:
        store, scheme = self._store, self.identities.scheme
        edits: dict[int, list[Edit]] = defaultdict(list)
        both: dict[str, bytes | None] = {}
        final: dict[str, bytes | None] = {}
        notes: dict[int, Unsettled] = defaultdict(lambda: Unsettled(self._context.now()))
        for page, data in zip(
            pages.values(), store.get(PAGES, [*map(name_of, pages)]), strict=True
        ):
            stored = values.decode(data, Rows) or Rows(0, [])
            if stored.scheme not in (0, scheme):
                stored = self._rekey(page, stored)
            old = stored.rows if stored.scheme else None
            found = self.identities.rows(page, old)
            rows = list(dict.fromkeys([*found, *(old or () if not page.is_whole else ())]))
            rows = rows if page.is_ordered and page.is_whole else sorted(rows)
            is_empty = not page.items and (page.may_slip or not page.is_whole)
            if rows == stored.rows and stored.is_settled and (old is not None or is_empty):
                continue
            for identity in _slipped(stored.rows, rows, page):
                notes[identity].slip = page.key
            for identity, edit in self._edits(page, stored, found).items():
                edits[identity].append(edit)
            name = name_of(page.key)
            interim = Rows(scheme, [*{*stored.rows, *rows}], is_settled=False)
            both[name] = values.encode(interim)
            final[name] = values.encode(Rows(scheme, rows))
        if final:
            # Whenever a crash comes, each entry that names a page is among that page's rows.
            store.put(PAGES, both)
            self.edit(edits, notes)
            store.put(PAGES, final)

    def _rekey(self, page: PageItems, stored: Rows) -> Rows:
        """Store a page's rows and entries under the present FRESHNESS_ITEM_KEY."""
        name = name_of(page.key)
        rekeying = Rekeying(self._store, self.identities, page, stored.rows)
        both = Rows(stored.scheme, [*{*stored.rows, *rekeying.rows}], is_settled=False)
        final = Rows(self.identities.scheme, [*dict.fromkeys(rekeying.rows)], stored.is_settled)
        values.save(self._store, name, both, PAGES)
        self._context.deliveries.add_unconfirmed(rekeying.deliveries)
        for edits in rekeying.copies, rekeying.removals:
            self.edit(edits, defaultdict(lambda: Unsettled(self._context.now())))
        values.save(self._store, name, final, PAGES)
        return final

    def _edits(self, page: PageItems, stored: Rows, found: dict[Row, Sighting]) -> dict[int, Edit]:
        by_identity: dict[int, dict[Row, Sighting]] = defaultdict(dict)
        for row, item in found.items():
            by_identity[row.identity][row] = item
        is_first = not stored.scheme
        differing_rows = {*stored.rows, *found}
        if stored.is_settled and not is_first:
            differing_rows -= {*stored.rows} & {*found} if page.is_whole else {*stored.rows}
        return {
            row.identity: partial(self._update, page, by_identity[row.identity], is_first=is_first)
            for row in differing_rows
        }

    def _update(
        self,
        page: PageItems,
        found: dict[Row, Sighting],
        identity: int,
        entry: Entry,
        *,
        is_first: bool,
    ) -> Iterable[ItemChange]:
        """`found` is what the page now has under this identity: one item, as a rule, or none."""
        before = {version.digest for version in entry.held} if entry.last_emitted else set()
        if found or page.is_whole:
            # An item that is kept back, though nobody was told of it, was dropped by a pipeline.
            origins = (
                {version.origin for version in entry.versions} if entry.last_emitted else set()
            )
            items = [i for i in found.values() if is_first or i.digest or i.origin in origins]
            versions = [self._version(page, item, entry) for item in items]
            entry.held = [version for version in entry.held if version.page != page.key] + versions
            if (last := entry.last_emitted) and last.page == page.key and not versions:
                # It may have turned up on its new page before it was missed on this one.
                moved = (version for version in entry.held if version.digest == last.digest)
                entry.events[-1].version = next(moved, last)
            for version, item in zip(versions, items, strict=True):
                kind: Kind | None = "added"
                if is_first and (item.digest is None or item.origin in page.delivered):
                    kind = None
                elif is_first and page.had_one_item and len(page.items) == 1:
                    kind = "changed"
                if version.digest not in before and not (kind and item.lacks):
                    live = None if item.digest is None else item.fields
                    yield from self.tell(identity, entry, version, kind, live)

    def _version(self, page: PageItems, item: Sighting, entry: Entry) -> Version:
        if item.digest is None:
            for version in entry.versions:
                if version.origin == item.origin:
                    return msgspec.structs.replace(version, page=page.key, url=page.url)
        ignored = [str(name) for name in item.fields if item.compared and name not in item.compared]
        data = fields.freeze(item.fields, self._secrets)
        digest = item.digest or item.origin
        return Version(page.key, page.url, item.origin, digest, data, ignored, list(item.lacks))

    def tell(
        self,
        identity: int,
        entry: Entry,
        version: Version,
        kind: Kind | None,
        live: Fields | None = None,
    ) -> Iterable[ItemChange]:
        """Make `version` the one that consumers hold. If they hold another, that is a change."""
        last = entry.last_emitted
        if last and kind != "removed":
            if last.digest == version.digest or not self._differs(last, version):
                entry.events[-1].version = version
                return
            kind = "changed"
        context, self._added = self._context, self._added + (kind == "added")
        event = Event(kind, context.now(), context.deliveries.current if kind else 0, version)
        entry.events = [*entry.events, event][-KEPT_EVENTS:]
        if kind:
            yield ItemChange(identity, event, last, live)

    def _differs(self, old: Version, new: Version) -> bool:
        """Whether versions differ in more than the order of a list that comes in any order."""
        health, skipped = self._context.health, {*old.ignored, *new.ignored}
        found = fields.compare(old.data, new.data, self._ignored)
        reordered = {name for name, is_reordered in found.items() if is_reordered}
        for name in reordered:
            health.note_reordered(name)
        return bool(found.keys() - skipped - (reordered & health.shuffled))

    def edit(
        self, edits: Mapping[int, Sequence[Edit]], notes: Mapping[int, Unsettled] | None = None
    ) -> None:
        """Apply the edits to their entries. Each that is left unsettled gets its note, if any."""
        context, store, news = self._context, self._store, list[ItemChange]()
        pending = list(edits)
        while pending:
            olds = dict(zip(pending, store.get(ITEMS, [*map(name_of, pending)]), strict=True))
            news_of, new, unsettled = {}, {}, {}
            for identity, old in olds.items():
                entry = Entry.load(old)
                news_of[identity] = [c for edit in edits[identity] for c in edit(identity, entry)]
                new[identity] = entry.dump()
                last = entry.last_emitted
                if notes is not None and {v.digest for v in entry.held} != {last and last.digest}:
                    unsettled[name_of(identity)] = values.encode(notes[identity])
            if unsettled:
                store.put(UNSETTLED, unsettled)
            if told := [identity for identity, changes in news_of.items() if changes]:
                context.deliveries.open()
                context.deliveries.add_items(context.deliveries.current, told)
            pending = self._write(olds, new)
            news += (c for each in olds.keys() - set(pending) for c in news_of[each])
        self.news += news

    def _write(self, olds: Mapping[int, bytes | None], new: Mapping[int, bytes]) -> list[int]:
        """Returns the entries that another worker has written meanwhile, as when an item moves."""
        changed = {key: data for key, data in new.items() if data != olds[key]}
        if not (self._store.shared and len(self._context.fleet.run.workers) > 1):
            self._store.put(ITEMS, {name_of(key): data for key, data in changed.items()})
            return []
        swap = partial(self._store.swap, ITEMS)
        return [
            key
            for key, data in changed.items()
            if not swap(name_of(key), olds[key], data)
            and self._store.get(ITEMS, [name_of(key)]) != [data]
        ]

    def was_delivered(self, identity: int, origin: int, page: int) -> bool:
        """Whether consumers are sure to hold this very item from another page."""
        (data,), deliveries = self._store.get(ITEMS, [name_of(identity)]), self._context.deliveries
        entry = Entry.load(data)
        last = entry.last_emitted
        if last is None or last.origin != origin or last.page == page:
            return False
        delivery = entry.events[-1].delivery
        return (
            delivery != deliveries.current and delivery not in deliveries.lost | deliveries.pending
        )

    def fail(self, changes: Collection[ItemChange]) -> None:
        """Count changes that have not reached a feed or a handler among the lost ones."""
        failed = values.new_id()
        if not self._context.config.continuous:
            self.failed.add(failed)
        times = {(change.identity, change.event.time) for change in changes}

        def mark(identity: int, entry: Entry) -> Iterable[ItemChange]:
            for event in entry.events:
                if (identity, event.time) in times:
                    event.delivery = failed
            return ()

        self._context.deliveries.close([failed], delivered=False)
        self._context.deliveries.add_items(failed, {change.identity for change in changes})
        self.edit({change.identity: [mark] for change in changes})

    def redeliver(self, identities: Collection[int], lost: Collection[int]) -> None:
        """Put out again each entry's changes, from the first that may have reached nobody."""

        def restamp(identity: int, entry: Entry) -> Iterable[ItemChange]:
            first = [event.delivery in lost for event in entry.events] + [True]
            for event in entry.events[first.index(True) :]:
                event.delivery = self._context.deliveries.current
            return entry.changes(identity, first.index(True))

        self.edit({identity: [restamp] for identity in identities})


def _slipped(old: Sequence[Row], new: Sequence[Row], page: PageItems) -> set[int]:
    """The identities of the rows that a page has lost where a slip of the crawl could explain it.

    That is anywhere but between two rows that followed each other around it, and still do.
    """
    places, slipped = {row.identity: at for at, row in enumerate(new)}, set[int]()
    lost, last = list[int](), None
    for identity in (row.identity for row in old) if page.may_slip else ():
        if (at := places.get(identity)) is None:
            lost.append(identity)
            continue
        # Rows without a key that have been edited stand between them under new identities.
        is_enclosed = page.is_ordered and last is not None and 0 < at - last <= len(lost) + 1
        slipped.update(() if is_enclosed else lost)
        lost, last = [], at
    return slipped.union(lost)
