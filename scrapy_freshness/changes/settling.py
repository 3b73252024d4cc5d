"""Ends a run's change feed: puts out the records that have waited, or holds them back further."""

import logging
from collections.abc import Container, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from scrapy_freshness.changes.entries import Entry, ItemChange
from scrapy_freshness.changes.held import FILE, UNSETTLED, Cause, Unsettled, unsettled
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.changes.rekeying import is_held_anew
from scrapy_freshness.frontier.admission import has_failed_for_long
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.health import DOUBTED_RUNS, SESSION, Losses
from scrapy_freshness.pages.page import Flag, Record, Summary, read_records
from scrapy_freshness.pages.table import read_summary
from scrapy_freshness.stores import values
from scrapy_freshness.terminal import printable

logger = logging.getLogger(__name__)

_LOSSES = "lost items"
_LEAST_SHARE, _FIRST_SHARE = 0.05, 0.2  # of all items. The latter until the usual loss is known
_MANY_SLIPS = 25
_MOST_STEPS = 1000  # from an unlinked page up to one that is in the plan


class Standing(NamedTuple):
    """What the planner knows of the crawl when its records are settled."""

    items: int  # on the pages in the plan
    unlinked: Container[int]
    has_gaps: bool  # a list fails
    removes_before: float | None  # None if this run cannot tell what is missing


class Settling:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context, self._store, self._ledger = context, context.store, ledger
        self._health, self._warned = context.health, False

    def settle(self, standing: Standing) -> Iterator[None]:
        """Call after the health's review. It pauses after each batch, for its changes to go out."""
        removed = values.encode(Unsettled(self._context.now(), is_removed=True))
        if standing.removes_before is not None:
            self._judge_losses(standing)
        for batch in unsettled(self._store):
            due, notes, rechecks = {}, dict[str, bytes | None](), set[int]()
            for name, note, entry in batch:
                if entry.is_missing and not self._may_remove(note, standing):
                    if note.cause == "run" and not self._health.is_sound:
                        notes[name] = values.encode(replace(note, cause="doubt"))
                    continue
                if cause := entry.due and self._cause(note, entry, standing):
                    note.doubts, note.cause = note.doubts + 1, cause
                    notes[name] = values.encode(note)
                    if cause in ("doubt", "slip", "field"):
                        rechecks.add(self._witness(entry, standing)[0])
                else:
                    due[int(name, 16)] = [partial(self._put_out, self._is_gone(entry))]
                    notes[name] = None if entry.held else removed
            self._context.leases.edit(rechecks, _request_download)
            self._ledger.edit(due)
            self._store.put(UNSETTLED, notes)
            yield

    def _may_remove(self, note: Unsettled, standing: Standing) -> bool:
        before = standing.removes_before
        return before is not None and not before < note.since <= self._context.now()

    def _judge_losses(self, standing: Standing) -> None:
        """Doubt the run if it has lost far more items than usual, less those that have come."""
        lost = slips = fresh = 0
        for _, note, entry in chain.from_iterable(unsettled(self._store)):
            # The others have been judged with their own run, and wait only to be borne out.
            is_open = note.cause in ("run", "doubt")
            if entry.is_missing and is_open and self._may_remove(note, standing):
                lost, slips = lost + 1, slips + bool(note.slip)
                fresh += note.doubts < DOUBTED_RUNS
        losses, added = values.load(self._store, _LOSSES, Losses), self._ledger.take_added()
        # An edit of an item without a key is an addition and a loss, and so is a site's turnover.
        net, total = max(lost - added, 0), max(standing.items - added, 0) + lost
        is_many = net > (_LEAST_SHARE if losses else _FIRST_SHARE) * total or (
            losses and slips >= _MANY_SLIPS
        )
        last = losses or Losses()
        is_doubted = (
            is_many and last.is_unusual(net, total) and fresh and not self._health.has_believed
        )
        if is_doubted:
            finding = f"{lost:,} of {total:,} items are missing, which is far more than usual."
            self._health.doubt("items", finding, "They do not count as removed")
        if total:  # a first run has nothing to lose
            values.save(self._store, _LOSSES, last.after(net, total, is_doubted=bool(is_doubted)))

    def _cause(self, note: Unsettled, entry: Entry, standing: Standing) -> Cause | None:
        """Why a record is held back for another run, if it is."""
        health, is_new = self._health, not note.doubts and not self._health.has_believed
        is_young = note.doubts < DOUBTED_RUNS and not health.has_believed
        if entry.is_missing:
            if is_young and not health.is_sound:
                return "doubt"
            if is_new and (note.slip or standing.has_gaps):
                return "slip" if note.slip else "gaps"
        elif FILE in (lacks := entry.held[-1].lacks):
            return "file" if note.doubts < DOUBTED_RUNS else None
        elif not lacks:
            return None
        elif health.emptied_fields.intersection(lacks):
            return "field"
        # A run that was cut short, or has lost its session, could not tell if the field is empty.
        elif SESSION in health.failures or (
            is_new and note.since < self._context.fleet.run.started
        ):
            return "doubt"
        # A replay of the faulty response would bear anything out.
        key, page = self._witness(entry, standing) if note.doubts else (0, Summary())
        if page.failures and not page.has(Flag.GONE):
            (record,) = read_records(self._store, [key])
            return None if has_failed_for_long(page, record, self._context.now()) else "recheck"
        return "recheck" if page.has(Flag.REQUESTED | Flag.DOUBTED) else None

    def _witness(self, entry: Entry, standing: Standing) -> tuple[int, Summary]:
        """The page whose download would bear a record out: its item's, or one that led there."""
        key = entry.versions[0].page
        for _ in range(_MOST_STEPS):
            page = read_summary(self._store, key) or Summary()
            if key not in standing.unlinked:
                return key, page
            key = page.parent
        return 0, Summary()

    def _is_gone(self, entry: Entry) -> bool:
        """Whether a missing item's own page is gone. A list's last page goes as its rows leave."""
        page = entry.is_missing and read_summary(self._store, entry.versions[0].page)
        return bool(page and page.has(Flag.GONE) and not page.pagination_id)

    def _put_out(self, is_gone: bool, identity: int, entry: Entry) -> Iterable[ItemChange]:
        # A bad run may have missed the page that an edited item has left.
        is_shared = len({version.digest for version in entry.held}) > 1 and self._health.is_sound
        if is_shared and not self._warned:
            self._warned = True
            logger.warning(
                "Different items have the same FRESHNESS_ITEM_KEY, at %s. Each is reported when it "
                "changes, but a table with that key can hold only one.",
                " and ".join(sorted({printable(version.url) for version in entry.held})[:3]),
            )
        if due := entry.due:
            kind, version = due
            identities = self._ledger.identities
            # The removal has waited since before the key was changed, and would delete a live item.
            if kind == "removed" and is_held_anew(self._store, identities, identity, version):
                entry.events = []
                return
            yield from self._ledger.tell(identity, entry, version, kind)
            if kind == "removed":
                entry.events[-1].because = "gone" if is_gone else "unlisted"


def _request_download(key: int, page: Summary, record: Record) -> None:
    """The plan does not pick single pages of a paginated list, so those go on top of a budget."""
    page.set(Flag.REQUESTED if page.pagination_id else Flag.DOUBTED)
