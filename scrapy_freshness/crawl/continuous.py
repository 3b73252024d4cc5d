"""The loop of a worker that stays open: one pass, then it plans and logs in again as it goes."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from scrapy import Request

from scrapy_freshness.changes.entries import timestamp
from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.crawl.confirmations import Confirmations
from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.pacing import Pacing, Relinking
from scrapy_freshness.planner.runlog import RunLog, RunLogger
from scrapy_freshness.units import HOUR, MINUTE, format_duration

logger = logging.getLogger(__name__)

_TURN_SECONDS = 0.25
_UPKEEP_SHARE = 0.1  # of the time, at most, for planning and again for passes
_SAVE_SECONDS = 60.0
_ENTRIES_A_PASS = 6  # at least, when only links that have moved call for one


class Continuous(Run):
    _unpicked = FetchReason.REPLAY  # revisits have times of their own
    has_work = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context, planner, self._now = self.context, self.planner, self.context.now
        self._pacing, self._relinking = Pacing(context, planner), Relinking(context, planner)
        self._logger = RunLogger(context, planner, self._now())
        self._confirmations = Confirmations(
            self.engine.crawler, context, self.client, self.feeds, self.flush
        )
        self._parked: dict[int, Request] = {}  # the requests that cannot be stored
        self._tick = min(max(self.config.min_interval / 10, _TURN_SECONDS), 10.0)
        self._is_leading = self._hints_due = True
        # By the add-on's clock
        self._entry_began = self._passed = self._planned = self._now()
        self._recovery_began = math.inf
        # By the machine's
        self._pass_began: float | None = time.monotonic()
        self._next_pass = self._ticked = self._idle_logged = self._saved = -math.inf
        self._cost, self._pages, self._lockouts = 0.0, 0, 0

    async def steer(self) -> None:
        entry = self.requests.entry
        while True:
            self.visits.settle_suspects(only_rewrites=True)
            self.context.fleet.report(busy=not self.coordinator.is_drained)
            if entry.is_idle and self._pass_began is not None and not self.requests.open[False]:
                await self._end_pass(self._pass_began)
            if entry.is_idle:
                await self._repeat_entry()
            waited = time.monotonic() - self._ticked
            is_due = max(waited, abs(self._now() - self._planned)) >= self._tick
            # A leader whose own login fails still plans for the others.
            is_wanted = entry.is_logged_in or (entry.settled and not self.coordinator.is_alone)
            if is_wanted and is_due and waited * _UPKEEP_SHARE >= self._cost:
                await self._plan()
            await self._confirmations.confirm(self.items.emitted)
            await self.changed.sleep(_TURN_SECONDS)

    async def finish(self, reason: str) -> RunLog | None:
        await self._confirmations.fail_after_fault()
        has_planned = self._is_leading and self._ticked > -math.inf
        return await self.client.call(self._save, log=True) if has_planned else None

    def leave(self, *, delivered: bool, failed: bool) -> bool:
        delivered &= not self._confirmations.has_failed
        finished = not (self.requests.open[False] or failed)
        self.frontier.leave(self._confirmations.sealed, delivered=delivered, finished=finished)
        return delivered

    async def _admit(self, visits: Sequence[CrawlVisit]) -> None:
        self._parked |= {v.key: v.request.copy() for v in visits if v.link and not v.link.request}
        await self.client.call(self.frontier.admit, visits, self.requests.conditions)
        # The plan has paid for the pages that it has queued, but not for a list's own picks.
        unpaid = (v for v in visits if v.reason.is_revisit and not (v.is_claimed or v.was_queued))
        if hosts := [v.page.host for v in unpaid if v.is_in_reading or v.demand.outdated]:
            self.client.later(self.planner.account.spend, [hosts], always=True)

    def _commit(self, visits: Sequence[Visit], items: Sequence[PageItems]) -> None:
        super()._commit(visits, items)
        self._relinking.note_committed(visits)

    def _settle_entry(self) -> None:
        if not self.requests.entry.settled:  # this login answers the lockouts so far
            self._lockouts = self.frontier.judge.outages.lockouts
        super()._settle_entry()

    async def _end_pass(self, began: float) -> None:
        """Unlink what a pass has not asked for, if this worker has made the whole of it."""
        entry, now = self.requests.entry, time.monotonic()
        self._pass_began, self._next_pass = None, now + (now - began) / _UPKEEP_SHARE
        self._passed = self._now()
        is_later = entry.caller.is_recovery_pass
        if (
            self.coordinator.leads
            and entry.complete
            and (is_later or len(self.context.fleet.run.workers) == 1)
        ):
            asked = self.requests.asked.keys()
            known = len(self.planner.table) - len(self.planner.unlinked.rows)
            # A spider that remembers what it has seen asks for little the second time.
            if not is_later or 2 * len(asked) >= known:
                await self.client.call(self._relinking.unlink, asked, self._recovery_began)
            if self.coordinator.is_alone:
                await self.client.call(self.frontier.archive.drop_unused, self.planner.table)
        elif self.coordinator.leads:
            self.client.later(self._relinking.want_pass, True)
        await self.refresh_index()

    async def _repeat_entry(self) -> None:
        """When it is time, repeat the entry chain, or go through the whole spider again."""
        entry, lockouts = self.requests.entry, self.frontier.judge.outages.lockouts
        call = self.client.call
        # Pages that land on a login form, like a failed login, call for an early repeat.
        is_troubled = bool(entry.failure) or lockouts > self._lockouts
        interval = min(self.config.entry_interval, MINUTE if is_troubled else math.inf)
        may_pass = self.coordinator.leads and self._pass_began is None
        needs_recovery = may_pass and self.coordinator.needs_recovery
        if abs(self._now() - self._entry_began) < interval and not (needs_recovery and entry.ended):
            return
        if is_troubled and entry.ended:
            # The old session's last refusals must not be held against the new one.
            entry.log_out()
            if self.requests.open[True]:
                return
            self.visits.settle_suspects()
        self._entry_began, self._hints_due = self._now(), True
        if not entry.ended:  # `start()` is still waiting for input
            await self._forget_seen()
            await self.judge_health(reviews=self.coordinator.leads)
            if self.changes and self.coordinator.leads:
                await self.changes.settle(self.planner, None)
            self.context.health.begin_stretch()
            return
        await self.redeliver()
        if may_pass or not self.coordinator.leads:
            await self._end_stretch()
        has_waited = abs(self._now() - self._passed) >= _ENTRIES_A_PASS * self.config.entry_interval
        is_wanted = self._pacing.out_of_reach or (
            has_waited and await call(self._relinking.is_pass_wanted)
        )
        # Requests that are kept in memory may hold the credentials of the last login.
        is_urgent = needs_recovery or (is_troubled and self._parked)
        if passes := may_pass and bool(
            is_urgent or (is_wanted and time.monotonic() >= self._next_pass)
        ):
            self._pass_began, self._recovery_began = time.monotonic(), self._now()
            self.coordinator.note_recovery()
            self.client.later(self._relinking.want_pass, False)
        await self.start_again(is_revisit=not passes)

    async def _end_stretch(self) -> None:
        """Judge what has happened since the last repeat, and settle the change feed by that."""
        call, health, leads = self.client.call, self.context.health, self.coordinator.leads
        await self.judge_health(reviews=leads)
        if leads:
            await call(self._relinking.relink, self.requests.asked.keys())
        if leads and self.changes:
            seen = min(
                self._now() - self.config.entry_interval, await call(self._relinking.lists_seen)
            )
            is_complete = health.knows_all_pages and not len(self.planner.unlinking.missing)
            await self.changes.settle(self.planner, seen if is_complete else None)
        health.begin_stretch()

    async def _forget_seen(self) -> None:
        self.queues.scrapy.forget_seen()
        await self.refresh_index()

    async def _plan(self) -> None:
        call, store = self.client.call, self.context.store
        await self.coordinator.refresh()
        before, self._pages = self._pages, await call(store.count)
        if (
            self._pages < before and not self.requests.open[False]
        ):  # so that forgotten pages are new
            await self._forget_seen()
        if self.coordinator.leads != self._is_leading:
            self._is_leading, self._idle_logged = self.coordinator.leads, -math.inf
            await call(self.planner.reload)
        self._planned, ahead = self._now(), 2 * max(self._tick, self._cost / _UPKEEP_SHARE)
        # Nothing more is queued while the fleet is behind.
        if self._is_leading and await self._earliest() > self._now() - ahead:
            await self._queue_revisits(ahead)
        self._ticked, due = time.monotonic(), await self._earliest()
        is_idle = self.coordinator.is_drained and due > self._now() + 1
        if is_idle and self._ticked - self._idle_logged >= max(MINUTE, ahead):
            self._idle_logged = self._ticked
            await self._log_idle(due)

    async def _earliest(self) -> float:
        """When the first page in the store's queue is due."""
        _, due = await self.client.call(self.context.store.queued)
        return math.inf if due is None else due

    async def _queue_revisits(self, ahead: float) -> None:
        if self._hints_due:
            self._hints_due = False
            await self.read_hints()
        began, call = time.monotonic(), self.client.call
        picks = await call(self._pacing.tick, self.requests.asked.keys(), set(self._parked), ahead)
        self._cost = time.monotonic() - began
        for key, pick in picks.items():
            if not self.requests.send_stored(key, self._parked[key].copy(), pick):
                del self._parked[key]
                self.client.later(self.context.leases.give_back, [key])
        is_hour_over = abs(self._now() - self._logger.since) >= HOUR
        if is_hour_over or time.monotonic() - self._saved > _SAVE_SECONDS:
            self._saved = time.monotonic()
            await call(self._save, log=is_hour_over)

    def _save(self, *, log: bool) -> RunLog | None:
        self.planner.save(state := self.planner.refresh())
        return self._logger.write(state, self.requests.entry.last_failure) if log else None

    async def _log_idle(self, due: float) -> None:
        if due == math.inf and self._is_leading:
            due = await self.client.call(self._pacing.next_visit)
        if due < math.inf:
            wait = format_duration(max(0.0, due - self._now()))
            logger.info("Idle. The next revisit is due in %s, at %s.", wait, timestamp(due))
        elif self._is_leading:
            logger.info("Idle. No revisit is due, because no page is known yet.")
        else:
            logger.info("Idle until the planning worker queues the next revisit.")
