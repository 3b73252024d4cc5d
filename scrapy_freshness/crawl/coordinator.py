"""All that a run has to do with other workers, and with the store's queue of pages.

For a worker that is alone, no method waits, and only pages that it has queued itself are claimed.
"""

import math
import time
from collections.abc import Awaitable, Callable, Sequence

from scrapy.core.engine import ExecutionEngine

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.loop import TICK_SECONDS, Condition
from scrapy_freshness.crawl.queues import Queues
from scrapy_freshness.crawl.records import Fetch
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import State, Visit
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.serialization import UnstorableError

_PAUSE_SECONDS = 1.0  # after a backlog has turned out to be of requests that cannot be stored
_SOLO_CLAIM = 500  # enough for Scrapy's queue to keep many hosts busy
_MOST_SHARED = 1000


class Coordinator:
    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        client: StoreClient,
        queues: Queues,
        requests: Requests,
        links: LinkReader,
        changed: Condition,
        hand_over: Callable[[Sequence[Visit]], None],
    ) -> None:
        self._engine, self._context, self._fleet = engine, context, context.fleet
        self._queues, self._requests, self._links = queues, requests, links
        self._changed, self._hand_over, self._call = changed, hand_over, client.call
        self._concurrency = engine.downloader.total_concurrency or 16
        self._expects_pages = self._has_shared = self._is_working_for_all = False
        self._next_poll = self._next_share = 0.0
        self._queued = 0  # the pages in the store's queue, when they were last counted
        self._recovered = frozenset[int]()  # the missing workers that a pass has gone back for

    @property
    def leads(self) -> bool:
        """Whether this worker does what the run needs only once, such as unlinking pages."""
        return self._fleet.leads

    @property
    def is_alone(self) -> bool:
        return self._fleet.is_alone

    @property
    def is_drained(self) -> bool:
        """Whether nothing is under way in this worker. Pages may be held back."""
        entry = self._requests.entry
        is_claiming = entry.is_logged_in and self._expects_pages
        return entry.is_idle and not (self._requests.open.total() or is_claiming)

    @property
    def wants_pages(self) -> bool:
        # Alone in a run that ends, nobody else can queue a page. But a dead worker's come back.
        polls = self._fleet.run.is_endless or len(self._fleet.run.workers) > 1
        is_time = polls and time.monotonic() > self._next_poll
        return (self._expects_pages or is_time) and self._room > 0

    @property
    def needs_recovery(self) -> bool:
        """Whether a worker has gone with requests that only another pass can make again."""
        return self._fleet.leads and not self._fleet.missing <= self._recovered

    def note_recovery(self) -> None:
        self._recovered = self._fleet.missing

    def expect_pages(self) -> None:
        """This worker has left pages in the store's queue."""
        self._expects_pages = self._has_shared = True

    async def refresh(self) -> None:
        """Catch up with the workers that have come and gone."""
        await self._call(self._fleet.refresh)

    async def exchange(self) -> None:
        """Keep up with the fleet, take pages from the store's queue, and leave a backlog there."""
        fleet = self._fleet
        if fleet.outdated:
            await self.refresh()
        if fleet.others and (self._expects_pages or self.wants_pages):
            await self._count_queued()
        if self.wants_pages:
            await self._claim()
        if self._has_backlog and not await self._count_queued():
            await self.share()
        fleet.report(hungry=self._room > 0 and not self._expects_pages)
        if not self.is_drained:
            fleet.report(busy=True)

    async def share(self) -> None:
        """Hand over queued pages, so that a worker who finds many is not left alone with them."""
        given, kept = [], []
        for _ in range(min(self._backlog, _MOST_SHARED) if self._has_backlog else 0):
            if not isinstance(fetch := self._queues.pop(), Fetch):
                break
            visit = fetch.visit
            is_tied = visit.entry or visit.is_claimed or visit.is_repeat or visit.is_recovery_pass
            is_ready = visit.state is State.WAITING and visit.demand.pick != FetchReason.PENDING
            if visit.key and is_ready and not (is_tied or visit.page.pagination_id):
                visit.link = self._links.read(visit, with_request=True)
                if visit.link.request:
                    given.append(visit)
                    continue
            kept.append(fetch)
        for fetch in reversed(kept):
            self._queues.push(fetch)
        if len(kept) > len(given):
            self._next_share = time.monotonic() + _PAUSE_SECONDS
        if given:
            await self._call(self._hand_over, given)
            self.expect_pages()
        for visit in given:
            self._requests.end(visit)

    async def once_for_all(self, work: Callable[[], Awaitable[None]]) -> None:
        """Have the run's leader read the hints by `work`, and wait until it has."""
        while not self._fleet.run.hinted:
            if self._fleet.leads and not self._is_working_for_all:
                self._is_working_for_all = True
                await work()
                await self._call(self._fleet.refresh, lambda _: {"hinted": True})
            else:
                await self._changed.sleep(TICK_SECONDS)
                await self.refresh()

    async def others_are_idle(self) -> bool:
        """Whether all workers are idle. It waits for the others' next heartbeats."""
        fleet, since = self._fleet, self._fleet.time
        if fleet.others:
            fleet.report(busy=False)
            await self._changed.until(
                lambda: not (self.is_drained and fleet.any_other("busy", since)), 5 * TICK_SECONDS
            )
        return self.is_drained and not fleet.any_other("busy", since)

    async def shared_pages_are_done(self) -> bool:
        """Whether the next round can learn from the pages that others have taken from this one."""
        self._has_shared = self._has_shared and not await self.others_are_idle()
        return not self._has_shared

    async def finds_queued(self) -> bool:
        """Whether another worker has left pages in the store's queue that this one can take."""
        may_claim = self._requests.entry.is_logged_in and len(self._fleet.run.workers) > 1
        self._expects_pages = may_claim and await self._count_queued() > 0
        return self._expects_pages

    async def may_close(self) -> bool:
        """Whether this worker, which has nothing to do, may close. A leader outstays the others."""
        fleet, holding = self._fleet, self._queues.held or self._has_shared or self.needs_recovery
        fleet.report(holding=bool(holding))
        if fleet.is_alone:
            is_done = not holding and await self._call(fleet.close_run) and not self.needs_recovery
        else:
            is_idle = await self.others_are_idle()
            await self.refresh()  # a leader that has just gone looks idle too
            is_done = is_idle and not (fleet.leads or holding or fleet.any_other("holding"))
            await self._changed.until(lambda: is_done or not self.is_drained, TICK_SECONDS)
        return is_done and not await self.finds_queued()

    @property
    def _room(self) -> int:
        """How many pages it could claim.

        Beside others it takes only what its downloader can. Towards the queue's end it takes less,
        or its last pages would wait for their host's turn while the other workers are idle.
        """
        if not self._requests.entry.is_logged_in:
            return 0
        if self._fleet.others:
            busy = self._requests.open.total()
            even = self._part_of(self._queued) - busy + compat.transfers(self._engine)
            return min(self._concurrency - busy, even if self._queued else self._concurrency)
        return _SOLO_CLAIM if len(self._queues) < self._concurrency else 0

    @property
    def _backlog(self) -> int:
        """How many of its queued requests are beyond its room, or its part of all that it has."""
        busy = self._requests.open.total()
        return min(len(self._queues), busy - min(self._concurrency, self._part_of(busy)))

    @property
    def _has_backlog(self) -> bool:
        """Whether it has a backlog that another worker is waiting for."""
        is_time = time.monotonic() >= self._next_share
        return is_time and self._fleet.any_other("hungry") and self._backlog > 0

    def _part_of(self, pages: int) -> int:
        return math.ceil(pages / (1 + len(self._fleet.others)))

    async def _count_queued(self) -> int:
        self._queued, _ = await self._call(self._context.store.queued)
        return self._queued

    async def _claim(self) -> None:
        leases, expected = self._context.leases, self._expects_pages
        self._next_poll = time.monotonic() + TICK_SECONDS
        until = self._context.now() if self._fleet.run.is_endless else math.inf
        claims = await self._call(leases.claim, self._room, until)
        # Pages may have been queued while the claim was under way.
        self._expects_pages = claims is not None or (self._expects_pages and not expected)
        if compat.is_closing(self._engine):
            return  # they go back to the queue when this worker leaves
        if unusable := [claim[0] for claim in claims or () if not self._send(*claim)]:
            await self._call(leases.give_up, unusable)
        self._changed.notify()

    def _send(self, key: int, data: bytes, pick: FetchReason) -> bool:
        try:
            return self._requests.send_stored(key, self._links.codec.thaw(data), pick)
        except UnstorableError:
            return False
