"""Carries batches between the crawl and the frontier, so that the loop never blocks on them."""

import math
import time
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_freshness.frontier import Decision, Frontier, Link, Visit
from scrapy_freshness.model import Listing
from scrapy_freshness.worker import internals
from scrapy_freshness.worker.downloads import Downloads
from scrapy_freshness.worker.loop import Bell, Lane
from scrapy_freshness.worker.outbox import BATCH, Outbox
from scrapy_freshness.worker.tracker import Queue, Tracker

_TICK_SECONDS = 0.1
_SAVE_SECONDS = 30.0
_SHARE_PAUSE_SECONDS = 1.0  # after a backlog has turned out to be of requests that cannot be stored
_SOLO_CLAIM = 500  # enough for Scrapy's queue to keep many hosts busy


class StoppedError(Exception):
    """The spider is closing."""


class Pump:
    def __init__(
        self,
        crawler: Crawler,
        frontier: Frontier,
        lane: Lane,
        queue: Queue,
        tracker: Tracker,
        downloads: Downloads,
        outbox: Outbox,
    ) -> None:
        assert crawler.engine
        self.stopped = False
        self.claiming = False
        self._engine, self._frontier, self._lane = crawler.engine, frontier, lane
        self._queue, self._tracker = queue, tracker
        self._downloads, self._outbox = downloads, outbox
        self._concurrency = crawler.settings.getint("CONCURRENT_REQUESTS") or 16
        self._last_in_first_out = "Lifo" in str(crawler.settings["SCHEDULER_MEMORY_QUEUE"])
        self._progress = Bell()
        self._exchanging = False
        self._queue_empty = True  # the store's, as far as this worker knows
        self._claimed = self._saved = self._next_share = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._tracker.open_units or self._outbox or self._exchanging)

    @property
    def drained(self) -> bool:
        return not self.busy and (self._queue_empty or not self.claiming)

    @property
    def _has_room(self) -> bool:
        return self.claiming and len(self._queue) < self._concurrency

    async def run(self, on_turn: Callable[[], None]) -> None:
        fleet = self._frontier.fleet
        while not self.stopped:
            self._downloads.sweep()
            if fleet.outdated:
                await self._lane(fleet.refresh)
                self._queue_empty = self._queue_empty and len(fleet.run.workers) == 1
            await self._exchange(self._claim_size())
            await self._share()
            if time.monotonic() - self._saved > _SAVE_SECONDS:
                self._saved = time.monotonic()
                await self._lane(self._frontier.save)
            fleet.busy, fleet.hungry = self.busy, self._has_room and self._queue_empty
            on_turn()
            self._progress.ring()
            if not (self._outbox.candidates or (self._outbox and not self._tracker.open_units)):
                await self._outbox.bell.wait(0 if self._claim_size() else _TICK_SECONDS)

    async def flush(self) -> None:
        """Store what the crawl has left, once it has stopped."""
        self._outbox.settle()
        while self._outbox:
            await self._exchange(0)
            self._outbox.settle()
        await self._lane(self._frontier.save)

    def stop(self) -> None:
        self.stopped = True
        self._outbox.bell.ring()
        self._progress.ring()

    def expect_work(self) -> None:
        """Pages have been queued in the store."""
        self._queue_empty = False
        self._outbox.bell.ring()

    def on_empty_queue(self) -> None:
        if self._claim_size():
            self._outbox.bell.ring()

    def notify(self) -> None:
        self._progress.ring()

    async def until(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        deadline = time.monotonic() + timeout
        while not self.stopped:
            if condition() or time.monotonic() >= deadline:
                return
            await self._progress.wait(min(_TICK_SECONDS, deadline - time.monotonic()))
        raise StoppedError

    def _claim_size(self) -> int:
        if not self._has_room:
            return 0
        fleet = self._frontier.fleet
        # Alone in a batch run, nobody else can queue a page. But a dead worker's come back.
        polls = self._frontier.context.config.continuous or len(fleet.run.workers) > 1
        if self._queue_empty and not (polls and time.monotonic() - self._claimed > _TICK_SECONDS):
            return 0
        return self._concurrency if fleet.others else max(_SOLO_CLAIM, self._concurrency)

    async def _exchange(self, claim: int) -> None:
        outbox = self._outbox
        if not (outbox or claim):
            return
        candidates, outbox.candidates = outbox.candidates[:BATCH], outbox.candidates[BATCH:]
        visits, listings, outbox.visits, outbox.listings = outbox.visits, outbox.listings, [], []
        self._exchanging = bool(candidates or visits or listings or not self._queue_empty)
        if claim:
            self._queue_empty, self._claimed = True, time.monotonic()
        links = [candidate.link for candidate in candidates]
        decisions, claimed = await self._lane(self._in_store, visits, listings, links, claim)
        for candidate, decision in zip(candidates, decisions, strict=True):
            self._tracker.decided(candidate, decision)
        if not outbox.candidates:
            outbox.top_priority = -math.inf
        if claimed:
            self._queue_empty, self._exchanging = False, True
            await self._send(claimed)
        self._exchanging = False
        if candidates or claimed or visits:
            internals.wake(self._engine)

    def _in_store(
        self,
        visits: list[Visit],
        listings: list[Callable[[], Listing | None]],
        links: list[Link],
        claim: int,
    ) -> tuple[list[Visit | Decision], list[Visit]]:
        frontier = self._frontier
        if heard := [listing for read in listings if (listing := read())]:
            frontier.hear(heard)
        if visits:
            frontier.commit(visits)
        return frontier.admit(links) if links else [], frontier.claim(claim) if claim else []

    async def _send(self, claimed: list[Visit]) -> None:
        unusable = []
        if internals.is_closing(self._engine):
            return  # they go back to the queue when this worker leaves
        for visit in reversed(claimed) if self._last_in_first_out else claimed:
            if visit.key in self._downloads.landed:
                # A redirect has already brought its content to the spider.
                visit.passive = True
                self._outbox.visits.append(visit)
            elif not self._tracker.revisit(visit):
                unusable.append(visit)
        if unusable:
            await self._lane(self._frontier.give_up, unusable)

    async def _share(self) -> None:
        """Leave a backlog to the fleet, so that a worker who finds many pages is not left alone."""
        surplus = len(self._queue) - self._concurrency
        if surplus <= 0 or not self.claiming or time.monotonic() < self._next_share:
            return
        if not self._frontier.fleet.others_hungry or (await self._lane(self._frontier.queued))[0]:
            return
        given: list[Visit] = []
        kept: list[Request] = []
        while len(given) + len(kept) < min(surplus, BATCH) and (request := self._queue.pop()):
            fetch = self._tracker.fetch_of(request)
            visit = fetch.visit if fetch and not fetch.counted else None
            if visit and visit.record.request and not (visit.entry or visit.passive):
                self._tracker.take(request)
                self._tracker.open_units -= 1
                given.append(visit)
            else:
                kept.append(request)
        for request in reversed(kept):
            self._queue.push(request)
        if len(kept) > len(given):
            self._next_share = time.monotonic() + _SHARE_PAUSE_SECONDS
        if given:
            self._exchanging = True
            self._frontier.context.count("requests/skipped", len(given))
            await self._lane(self._frontier.hand_over, given)
            self._exchanging = self._queue_empty = False
