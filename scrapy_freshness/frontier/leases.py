"""The pages that this worker holds, and the queue through which a run passes pages around."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.stores.protocol import RECLAIMED, Leased, Write

logger = logging.getLogger(__name__)

_BATCH = 1000


class Claim(NamedTuple):
    """A queued page that this worker now holds."""

    key: int
    request: bytes
    reason: FetchReason


class Leases:
    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self.held: set[int] = set()

    def is_answered(self, page: Summary) -> bool:
        """Whether this run has answered the page, and its items are not lost."""
        context = self._context
        if page.run != context.run.id or page.worker in context.fleet.dead:
            return False
        if page.has(Flag.QUEUED):
            return context.config.continuous  # where it waits for its time
        return page.delivery not in context.deliveries.lost

    def take(self, keys: Sequence[int]) -> list[Leased | None]:
        """None where another worker holds the page."""
        leases = self._store.lease(self._context.worker, keys) if keys else []
        self.held.update(leased.key for leased in leases if leased)
        return leases

    def release(self, writes: Sequence[Write]) -> list[bool]:
        self.held.difference_update(write.key for write in writes)
        return self._store.commit(self._context.worker, writes) if writes else []

    def reserve(self, keys: Sequence[int]) -> set[int]:
        """Hold those of the pages that no other worker holds or has answered."""
        leases = list(filter(None, self.take([key for key in keys if key not in self.held])))
        answered = {
            leased.key
            for leased in leases
            if (page := Summary.load(leased.summary)) and self.is_answered(page)
        }
        self.give_back(answered)
        return {leased.key for leased in leases} - answered

    def give_back(self, keys: Iterable[int]) -> None:
        self.release(list(map(Write, keys)))

    def edit(self, keys: Sequence[int], change: Callable[[int, Summary], Write]) -> list[int]:
        """Write what `change` makes of each page that no visit holds. Returns those pages."""
        edited = []
        for start in range(0, len(keys), _BATCH):
            free = [key for key in keys[start : start + _BATCH] if key not in self.held]
            writes = []
            for leased in filter(None, self.take(free)):
                page = Summary.load(leased.summary)
                writes.append(change(leased.key, page) if page else Write(leased.key))
            self.release(writes)
            edited += [write.key for write in writes if write.summary]
        return edited

    def enqueue(self, picks: Mapping[int, tuple[FetchReason, float]]) -> None:
        """Leave pages with a stored request to any worker, each with its reason and due time."""

        def change(key: int, page: Summary) -> Write:
            self.mark_queued(page, picks[key][0])
            return Write(key, page.dump())

        if queued := self.edit(list(picks), change):
            self._store.push({key: picks[key][1] for key in queued})

    def mark_queued(self, page: Summary, reason: FetchReason) -> None:
        page.run, page.worker, page.reason = self._context.run.id, 0, reason
        page.set(Flag.QUEUED)

    def claim(self, limit: int) -> list[Claim] | None:
        """Take pages from the queue, the earliest first. None if it had none."""
        context = self._context
        until = context.now() if context.config.continuous else float("inf")
        claimed = self._store.claim(context.worker, limit, until)
        context.fleet.busy |= bool(claimed)  # before a heartbeat can say otherwise
        claims, others = [], []
        for leased in claimed:
            page, record = Summary.load(leased.summary), Record.load(leased.record)
            if leased.key in self.held:
                continue
            if page and record and page.has(Flag.QUEUED) and page.run == context.run.id:
                claims.append(Claim(leased.key, record.request, FetchReason(page.reason)))
                self.held.add(leased.key)
            else:
                others.append(leased)
        self._note_interrupted(others)
        return claims if claimed else None

    def give_up(self, keys: Iterable[int]) -> None:
        """The stored requests of these claimed pages are of no use to today's spider."""

        def change(key: int, page: Summary) -> Write:
            page.set(Flag.QUEUED | Flag.HAS_REQUEST, False)
            page.run = 0
            return Write(key, page.dump())

        keys = list(keys)
        self.held.difference_update(keys)
        self.edit(keys, change)

    def carry_over(self) -> int:
        """Before a new run: empty the queue. Returns how many pages were left unfinished."""
        unfinished, _ = self._store.queued()
        if unfinished:
            while held := self._store.claim(self._context.worker, _BATCH, RECLAIMED):
                self._note_interrupted(held)
            self._store.clear_queue()
        return unfinished

    def _note_interrupted(self, leases: Iterable[Leased]) -> None:
        """Their worker may have seen a change, so the plan puts them first."""
        writes = []
        for leased in leases:
            page = Summary.load(leased.summary) if leased.due == RECLAIMED else None
            if page:
                page.set(Flag.INTERRUPTED, page.has(Flag.SEEN))
            writes.append(Write(leased.key, page.dump() if page else None))
        self.release(writes)
