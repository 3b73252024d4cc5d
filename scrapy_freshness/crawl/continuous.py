"""The course of a worker that stays open: it plans, logs in again and confirms as it goes."""

import logging
import math
import time
from datetime import UTC, datetime

from scrapy import Request
from scrapy.extensions.feedexport import FeedSlot
from scrapy.utils.defer import deferred_from_coro

from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.units import HOUR, MINUTE, format_duration
from scrapy_freshness.crawl.course import Parts
from scrapy_freshness.crawl.entry import Entry

logger = logging.getLogger(__name__)

_TURN_SECONDS = 0.25
_CONFIRM_SECONDS = 2.0
_SLOWING = 1.2
_CROWD_SECONDS = 30.0  # for which a page that may be one of many waits for the others
_PLANNING_SHARE = 0.1  # of the time, at most


class Continuous:
    def __init__(self, parts: Parts) -> None:
        assert parts.crawler.engine
        self.log: RunLog | None = None
        self._parts, self._frontier, self._pump = parts, parts.frontier, parts.pump
        self._engine, self._fleet = parts.crawler.engine, parts.frontier.fleet
        self._config, self._now = parts.frontier.context.config, parts.frontier.context.now
        self._unconfirmed: dict[int, set[FeedSlot]] = {}
        self.faults_handled = 0
        self._leading = self._entry_open = self._hints_due = True
        self._entry_began = self._logged = self._planned = self._now()
        self._tick = min(max(self._config.min_interval / 10, _TURN_SECONDS), 10.0)
        self._cost = 0.0
        self._ticked = self._confirmed = self._idle_logged = -math.inf

    @property
    def sealed(self) -> list[int]:
        return list(self._unconfirmed)

    def has_work(self) -> bool:
        return True

    async def run(self) -> None:
        while True:
            await self._keep_entry()
            self._parts.outbox.settle(only_plain=True)
            self._parts.outbox.settle(min(_CROWD_SECONDS, self._config.entry_interval))
            if self._is_time_to_plan():
                await self._plan()
            await self._confirm()
            await self._pump.until(lambda: False, _TURN_SECONDS)

    async def finish(self) -> None:
        await self._fail_deliveries_after_fault()
        if self._leading and self._ticked > -math.inf:
            self.log = await self._parts.planning(self._frontier.log_run, self._logged)

    async def _keep_entry(self) -> None:
        parts, entry = self._parts, self._parts.tracker.entry
        if self._entry_open:
            if entry.answered:
                self._entry_open, self._hints_due = False, True
                await parts.close_entry()
            return
        # Pages that land on a login form, like a failed login, call for an early repeat.
        troubled = entry.failure or self._frontier.crowds.locked_out
        interval = min(self._config.entry_interval, MINUTE if troubled else math.inf)
        if entry.open or abs(self._now() - self._entry_began) < interval:
            return
        self._entry_began, self._hints_due = self._now(), True
        parts.queue.forget_seen()
        if entry.ended:  # else `start()` is still waiting for input
            self._entry_open, self._frontier.crowds.locked_out = True, False
            parts.tracker.parked.clear()
            parts.tracker.entry = Entry(parts.outbox.bell.ring)
            deferred_from_coro(self._start_again())

    async def _start_again(self) -> None:
        scraper = self._engine.scraper
        try:
            start = await scraper.spidermw.process_start()
            assert start is not None
            async for output in start:
                await self._pump.until(lambda: not self._parts.outbox.full)
                if isinstance(output, Request):
                    self._engine.crawl(output)
                else:
                    await scraper.start_itemproc_async(output, response=None)
        except Exception:
            if not self._pump.stopped:
                logger.exception("Error while reading the start requests again")

    def _is_time_to_plan(self) -> bool:
        waited = time.monotonic() - self._ticked
        due = waited >= self._tick or abs(self._now() - self._planned) >= self._tick
        # A planner whose own login fails still plans for the others.
        wanted = self._pump.claiming or (self._fleet.others and not self._entry_open)
        return bool(wanted) and due and waited * _PLANNING_SHARE >= self._cost

    async def _plan(self) -> None:
        parts, frontier = self._parts, self._frontier
        await parts.io(self._fleet.refresh)
        await parts.io(frontier.take_started, forget_wanted=False)
        _, earliest = await parts.io(frontier.queued)
        if self._fleet.leads and not self._leading:
            self._idle_logged = -math.inf
        self._leading, self._planned = self._fleet.leads, self._now()
        ahead = 2 * max(self._tick, self._cost / _PLANNING_SHARE)
        if not self._leading:
            frontier.stop_planning()
        elif earliest is None or earliest > self._now() - ahead:  # else the fleet is behind
            if self._hints_due:
                self._hints_due = False
                await parts.sitemaps.read()
            parked, began = frozenset(parts.tracker.parked), time.monotonic()
            planned = await parts.planning(lambda: frontier.planner.tick(parked, ahead))
            self._cost = time.monotonic() - began
            if planned:
                await parts.start_round(planned)
                _, earliest = await parts.io(frontier.queued)
            if abs(self._now() - self._logged) >= HOUR:
                self.log = await parts.planning(frontier.log_run, self._logged)
                self._logged = self._now()
        self._ticked = time.monotonic()
        idle = not self._pump.busy and (earliest is None or earliest > self._now() + 1)
        if idle and self._ticked - self._idle_logged >= max(MINUTE, ahead):
            self._idle_logged = self._ticked
            await self._log_idle(earliest)

    async def _log_idle(self, due: float | None) -> None:
        if due is None and not self._leading:
            logger.info("Idle until the planning worker queues the next revisit.")
            return
        if due is None:
            due = await self._parts.planning(self._frontier.planner.next_visit)
        if math.isfinite(due):
            moment = datetime.fromtimestamp(due, UTC).isoformat(" ", "seconds")
            wait = format_duration(max(0.0, due - self._now()))
            logger.info("Idle. The next revisit is due in %s, at %s.", wait, moment)
        else:
            logger.info("Idle. No revisit is due, because no page is known yet.")

    async def _confirm(self) -> None:
        parts, deliveries = self._parts, self._frontier.deliveries
        # A feed's batch may take hours to fill, and every worker reads the open deliveries often.
        pause = _CONFIRM_SECONDS * _SLOWING ** len(self._unconfirmed)
        some_stored = any(map(parts.feeds.stored, self._unconfirmed.values()))
        failed = parts.feeds.faults != self.faults_handled
        if time.monotonic() - self._confirmed < pause and not (some_stored or failed):
            return
        self._confirmed = time.monotonic()
        # Sealed first: every item of a sealed delivery has been written when the feeds are flushed.
        if (sealed := await parts.io(deliveries.seal)) is not None:
            self._unconfirmed[sealed] = parts.feeds.checkpoint()
        await self._fail_deliveries_after_fault()
        stored = [name for name, slots in self._unconfirmed.items() if parts.feeds.stored(slots)]
        if stored and parts.feeds.faults == self.faults_handled:
            await parts.io(deliveries.close, stored, delivered=True)
            self._unconfirmed = {n: s for n, s in self._unconfirmed.items() if n not in stored}

    async def _fail_deliveries_after_fault(self) -> None:
        parts, deliveries = self._parts, self._frontier.deliveries
        if parts.feeds.faults == self.faults_handled:
            return
        self.faults_handled = parts.feeds.faults
        # Pages that had ended before the fault are committed first, so that they fail with it.
        parts.outbox.settle()
        visits, parts.outbox.visits = parts.outbox.visits, []
        await parts.io(self._frontier.commit, visits)
        failed = [*self._unconfirmed, *filter(None, [await parts.io(deliveries.seal)])]
        self._unconfirmed = {}
        await parts.io(deliveries.close, failed, delivered=False)
