"""The pages that this worker holds, and the store's queue, through which a run passes pages on."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from scrapy_freshness.frontier.deliveries import Deliveries
from scrapy_freshness.frontier.fleet import Fleet
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import RECLAIMED, Leased, Store, Write

_BATCH = 1000

Claim = tuple[int, bytes, FetchReason]
"""A queued page that this worker now holds: its key, its stored request and the plan's pick."""


class Leases:
    def __init__(self, store: Store, fleet: Fleet, deliveries: Deliveries) -> None:
        self._store, self._fleet, self._deliveries = store, fleet, deliveries
        self.held: set[int] = set()

    def is_answered(self, summary: bytes | None) -> bool:
        """Whether this run has answered the page, and its items are not lost.

        In a run without an end, so is a page that waits in the queue for its time.
        """
        page, run = Summary.load(summary), self._fleet.run
        if not page or page.run != run.id or page.worker in self._fleet.dead:
            return False
        return (
            run.is_endless if page.has(Flag.QUEUED) else page.delivery not in self._deliveries.lost
        )

    def take(self, keys: Sequence[int]) -> dict[int, Leased]:
        """Lease the pages, but for those that another worker holds."""
        leases = self._store.lease(self._fleet.worker, keys) if keys else ()
        taken = {leased.key: leased for leased in leases if leased}
        self.held.update(taken)
        return taken

    def release(self, writes: Sequence[Write]) -> list[bool]:
        """Write the pages and let them go. False where the lease was lost."""
        self.held.difference_update(write.key for write in writes)
        return self._store.commit(self._fleet.worker, writes) if writes else []

    def give_back(self, keys: Iterable[int]) -> None:
        self.release(list(map(Write, keys)))

    def reserve(self, keys: Iterable[int]) -> set[int]:
        """Hold those of the pages that no worker holds, has answered or has paid for and queued."""
        taken = self.take(list(set(keys) - self.held))
        answered = {key for key, leased in taken.items() if self.is_answered(leased.summary)}
        queued = {
            key: leased.due or 0.0
            for key, leased in taken.items()
            if self.is_queued(Summary.load(leased.summary) or Summary())
        }
        self.give_back(answered | queued.keys())
        if queued:  # the lease has taken them off the queue
            self._store.push(queued)
        return taken.keys() - answered - queued.keys()

    def edit(
        self,
        keys: Iterable[int],
        change: Callable[[int, Summary, Record], None],
        response: bytes | None = None,
    ) -> list[int]:
        """Have `change` alter each stored page that no visit holds. Returns those pages."""
        edited = []
        for batch in batched(set(keys) - self.held, _BATCH):
            writes = []
            for key, leased in self.take(batch).items():
                page, record = Summary.load(leased.summary), Record.load(leased.record)
                if page and record:
                    change(key, page, record)
                    edited.append(key)
                    writes.append(written(leased, page, record, response=response))
                else:
                    writes.append(Write(key))
            self.release(writes)
        return edited

    def enqueue(self, picks: Mapping[int, tuple[FetchReason, float]]) -> None:
        """Leave pages with a stored request to any worker, each with its reason and due time."""
        queued = self.edit(picks, lambda key, page, _: self.mark_queued(page, picks[key][0]))
        if queued:
            self._store.push({key: picks[key][1] for key in queued})

    def mark_queued(self, page: Summary, pick: FetchReason) -> None:
        page.run, page.worker, page.reason = self._fleet.run.id, 0, max(pick, FetchReason.REPLAY)
        page.set(Flag.QUEUED)

    def is_queued(self, page: Summary) -> bool:
        return page.has(Flag.QUEUED) and page.run == self._fleet.run.id

    def claim(self, limit: int, until: float) -> list[Claim] | None:
        """Take the queued pages that are due by `until`, earliest first. None if it had none."""
        claimed, claims, others = self._store.claim(self._fleet.worker, limit, until), [], []
        if claimed:
            self._fleet.report(busy=True)  # before a heartbeat can say otherwise
        for leased in (each for each in claimed if each.key not in self.held):
            page, record = Summary.load(leased.summary), Record.load(leased.record)
            if page and record and self.is_queued(page):
                claims.append((leased.key, record.request, FetchReason(page.reason)))
                self.held.add(leased.key)
            elif page and leased.due == RECLAIMED:
                # Its dead worker may have seen a change, so the plan puts it first.
                page.set(Flag.INTERRUPTED, page.has(Flag.SEEN))
                others.append(Write(leased.key, page.dump()))
            else:
                others.append(Write(leased.key))
        self.release(others)
        return claims if claimed else None

    def give_up(self, keys: Sequence[int]) -> None:
        """Release claimed pages whose stored requests are of no use to today's spider."""

        def change(key: int, page: Summary, record: Record) -> None:
            page.set(Flag.QUEUED | Flag.HAS_REQUEST, False)
            page.run = 0

        self.held.difference_update(keys)
        self.edit(keys, change)

    def carry_over(self) -> int:
        """Empty the queue before a new run. Returns how many pages the last left unfinished."""
        if unfinished := self._store.queued()[0]:
            while self.claim(_BATCH, RECLAIMED) is not None:
                self.give_back(list(self.held))
            self._store.clear_queue()
        return unfinished


def written(
    leased: Leased,
    page: Summary,
    record: Record,
    links: bytes | None = None,
    response: bytes | None = None,
) -> Write:
    """The write that stores a page. It leaves out a record or links that are unchanged."""
    data = record.dump()
    return Write(
        leased.key,
        page.dump(),
        None if data == leased.record else data,
        None if links == (leased.links or b"") else links,
        response,
    )
