"""The course of a worker that stays open: one pass, then it plans and logs in again as it goes."""

import logging
import math
import time
from datetime import UTC, datetime
from typing import Any

from scrapy_freshness.crawl.confirmations import Confirmations
from scrapy_freshness.crawl.fetch import Source
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.planner.pacing import Pacing
from scrapy_freshness.planner.relinking import Relinking
from scrapy_freshness.planner.runlog import log_run
from scrapy_freshness.stores import values
from scrapy_freshness.units import HOUR, MINUTE, format_duration

logger = logging.getLogger(__name__)

_TURN_SECONDS = 0.25
_UPKEEP_SHARE = 0.1  # of the time, at most, for planning and again for passes
_SAVE_SECONDS = 60.0
_LINKS_MOVED = "links moved"
_ENTRIES_A_PASS = 6  # at least, when only links that have moved call for one


class Continuous(Run):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._now = self.context.now
        self._pacing = Pacing(self.context, self.planner, self.frontier.leases)
        self._relinking = Relinking(self.context, self.planner, self.frontier.leases)
        self._confirmations = Confirmations(
            self.crawler, self.context, self.client, self.feeds, self.send_changes
        )
        self._tick = min(max(self.config.min_interval / 10, _TURN_SECONDS), 10.0)
        self._is_leading = self._hints_due = True
        # By the add-on's clock
        self._entry_began = self._passed = self._logged = self._planned = self._now()
        self._retraced = math.inf  # when the last pass after the first began
        # By the machine's
        self._pass_began: float | None = time.monotonic()
        self._next_pass = self._ticked = self._idle_logged = self._saved = -math.inf
        self._cost, self._pages = 0.0, 0

    @property
    def has_work(self) -> bool:
        return True

    @property
    def is_finished(self) -> bool:
        return not self.requests.open[False]

    def unconfirmed(self) -> tuple[list[int], bool]:
        return self._confirmations.sealed, not self._confirmations.has_failed

    async def steer(self) -> None:
        while True:
            self.attempts.settle_suspects(only_plain=True)
            self.fleet.busy = not self.is_drained
            await self._end_pass()
            await self._repeat_entry()
            if self._is_time_to_plan():
                await self._plan()
            await self._confirmations.confirm(self.output.emitted)
            await self.changed.sleep(_TURN_SECONDS)

    async def finish(self, reason: str) -> None:
        await self._confirmations.fail_after_fault()
        if self._is_leading and self._ticked > -math.inf:
            self.log = await self.client.call(log_run, self.context, self.planner, self._logged)

    async def _end_pass(self) -> None:
        """A pass that one worker has made alone shows which pages the spider still asks for."""
        entry = self.requests.entry
        if (
            self._pass_began is None
            or self.requests.open[False]
            or entry.finished
            or not entry.settled
        ):
            return
        took, self._pass_began = time.monotonic() - self._pass_began, None
        self._next_pass, self._passed = time.monotonic() + took / _UPKEEP_SHARE, self._now()
        is_whole = entry.source.retraces or len(self.fleet.run.workers) == 1
        if self.fleet.leads and is_whole and entry.complete:
            await self.client.call(self._unlink, retraced=entry.source.retraces)
        else:
            self.frontier.committer.links_moved |= self.fleet.leads
        await self.refresh_index()

    def _unlink(self, *, retraced: bool) -> None:
        asked, table = self.requests.asked.keys(), self.planner.table
        # A spider that remembers what it has seen asks for little the second time.
        if not retraced or 2 * len(asked) >= len(table) - len(self.planner.unlinked.rows):
            self.frontier.committer.links_moved |= self._relinking.unlink(asked, self._retraced)
        if not self.fleet.others:
            table.refresh()
            self.frontier.archive.drop_unused(table.details["dictionary"][:])

    async def _repeat_entry(self) -> None:
        entry, outages = self.requests.entry, self.frontier.judge.outages
        if entry.open or entry.finished or not entry.settled:
            return
        # Pages that land on a login form, like a failed login, call for an early repeat.
        is_troubled = bool(entry.failure or outages.locked_out)
        interval = min(self.config.entry_interval, MINUTE if is_troubled else math.inf)
        may_pass = self.fleet.leads and self._pass_began is None
        is_short_handed = may_pass and not self.fleet.missing <= self.recovered
        if abs(self._now() - self._entry_began) < interval and not (
            is_short_handed and entry.ended
        ):
            return
        self._entry_began, self._hints_due = self._now(), True
        if not entry.ended:  # `start()` is still waiting for input
            self.queues.scrapy.forget_seen()
            await self.refresh_index()
            return
        outages.locked_out = False
        await self.redeliver()
        if may_pass:
            await self.client.call(self._relinking.relink, self.requests.asked.keys())
        if self.changes and may_pass and not (entry.failure or self.planner.is_doubted):
            lists_seen = await self.client.call(self._relinking.lists_seen)
            before = min(self._now() - self.config.entry_interval, lists_seen)
            await self.changes.remove(self.planner, before, untracked=False)
        is_wanted = await self.client.call(self._is_pass_wanted, may_pass=may_pass)
        # Requests that are kept in memory may hold the credentials of the last login.
        is_urgent = is_short_handed or (is_troubled and bool(self.requests.parked))
        if may_pass and (is_urgent or (is_wanted and time.monotonic() >= self._next_pass)):
            self._pass_began, self.recovered = time.monotonic(), self.fleet.missing
            self._retraced = self._now()
            self.client.later(self.context.store.put, values.STATE, {_LINKS_MOVED: None})
            await self.start_again(Source(retraces=True))
        else:
            await self.start_again(Source(steady=True))

    def _is_pass_wanted(self, *, may_pass: bool) -> bool:
        store, committer = self.context.store, self.frontier.committer
        if committer.links_moved:
            committer.links_moved = False
            values.save(store, _LINKS_MOVED, True)
        if not may_pass:
            return False
        waited = abs(self._now() - self._passed) >= _ENTRIES_A_PASS * self.config.entry_interval
        have_moved = waited and values.load(store, _LINKS_MOVED, bool)
        return bool(self._pacing.out_of_reach or have_moved)

    def _is_time_to_plan(self) -> bool:
        waited = time.monotonic() - self._ticked
        due = waited >= self._tick or abs(self._now() - self._planned) >= self._tick
        # A leader whose own login fails still plans for the others.
        wanted = self.sharing.may_claim or (self.fleet.others and self.requests.entry.settled)
        return bool(wanted) and due and waited * _UPKEEP_SHARE >= self._cost

    async def _plan(self) -> None:
        call, store = self.client.call, self.context.store
        await call(self.fleet.refresh)
        pages, before = await call(store.count), self._pages
        self._pages = pages
        if pages < before and not self.requests.open[False]:  # so that forgotten pages are new
            self.queues.scrapy.forget_seen()
            await self.refresh_index()
        _, earliest = await call(store.queued)
        if self.fleet.leads and not self._is_leading:
            self._idle_logged = -math.inf
            await call(self.planner.reload)
        self._is_leading, self._planned = self.fleet.leads, self._now()
        ahead = 2 * max(self._tick, self._cost / _UPKEEP_SHARE)
        if not self._is_leading:
            self.context.gauges = {}
        elif earliest is None or earliest > self._now() - ahead:  # else the fleet is behind
            await self._queue_revisits(ahead)
            _, earliest = await call(store.queued)
        self._ticked = time.monotonic()
        is_idle = self.is_drained and (earliest is None or earliest > self._now() + 1)
        if is_idle and self._ticked - self._idle_logged >= max(MINUTE, ahead):
            self._idle_logged = self._ticked
            await self._log_idle(earliest)

    async def _queue_revisits(self, ahead: float) -> None:
        call, parked = self.client.call, self.requests.parked
        if self._hints_due:
            self._hints_due = False
            await self.sitemaps.read()
            await self.lost_pages.check(self.sitemaps.pay)
        began = time.monotonic()
        picks = await call(self._pacing.tick, self.requests.asked.keys(), set(parked), ahead)
        self._cost = time.monotonic() - began
        for key, reason in picks.items():
            if not self.sharing.send(key, parked[key].copy(), reason):
                del parked[key]
                self.client.later(self.frontier.leases.give_back, [key])
        if abs(self._now() - self._logged) >= HOUR:
            self.log = await call(log_run, self.context, self.planner, self._logged)
            self._logged, self._saved = self._now(), time.monotonic()
        elif time.monotonic() - self._saved > _SAVE_SECONDS:
            self._saved = time.monotonic()
            await call(self.planner.save)

    async def _log_idle(self, due: float | None) -> None:
        if due is None and not self._is_leading:
            logger.info("Idle until the planning worker queues the next revisit.")
            return
        if due is None:
            due = await self.client.call(self._pacing.next_visit)
        if math.isfinite(due):
            moment = datetime.fromtimestamp(due, UTC).isoformat(" ", "seconds")
            wait = format_duration(max(0.0, due - self._now()))
            logger.info("Idle. The next revisit is due in %s, at %s.", wait, moment)
        else:
            logger.info("Idle. No revisit is due, because no page is known yet.")
