"""The course of a run that ends: entry chain, rounds of revisits, then the stored items."""

from collections.abc import Callable

from scrapy import signals
from scrapy.utils.asyncio import call_later

from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.crawl import internals
from scrapy_freshness.crawl.course import Parts

_POLL_SECONDS = 0.1


class Batch:
    def __init__(self, parts: Parts) -> None:
        assert parts.crawler.engine
        self.log: RunLog | None = None
        self.sealed: list[int] = []  # a batch run has one delivery, confirmed at its end
        self.faults_handled = 0
        self._parts, self._frontier, self._pump = parts, parts.frontier, parts.pump
        self._engine, self._fleet = parts.crawler.engine, parts.frontier.fleet
        self._resting = self._idle_signalled = self._spider_done = False
        self._entered = self._hints_read = False
        parts.crawler.signals.connect(self._on_spider_idle, signals.spider_idle)

    def has_work(self) -> bool:
        """The engine asks again right after `spider_idle`, unless a handler objects to closing.

        That is the moment at which the spider is known to have no further phase.
        """
        if self._pump.busy or not self._resting:
            return True
        if self._idle_signalled and not self._spider_done:
            self._spider_done, self._resting = True, False
            self._pump.notify()
            return True
        return False

    async def run(self) -> None:
        parts, pump = self._parts, self._pump
        await pump.until(lambda: parts.tracker.entry.answered)
        ended = parts.tracker.entry.ended
        self._entered = await parts.close_entry()
        while not self._spider_done:
            await self._revisit()
            await self._rest(until=lambda: self._spider_done or pump.busy)
        if self._entered and not ended:
            await parts.close_entry()
        while self._fleet.leads and not await parts.io(self._fleet.close_run):
            await self._revisit()
        if self._fleet.run.closer == self._fleet.worker:
            await self._conclude()
        await self._rest(until=lambda: True)

    async def finish(self) -> None:
        """Keep what the model has learned, also in a run that was cut short."""
        if self.log is None and self._hints_read and self._fleet.leads:
            await self._parts.planning(self._frontier.planner.save)

    async def _revisit(self) -> None:
        """Work until this worker's part of the run is done."""
        parts, pump, fleet = self._parts, self._pump, self._fleet
        planned_for = None
        while True:
            await pump.until(lambda: pump.drained)
            await parts.io(fleet.refresh)
            # Workers that die or leave may leave pages that only a new round can bring back.
            if fleet.leads and planned_for != (fleet.dead, bool(fleet.others)):
                planned_for = fleet.dead, bool(fleet.others)
                await self._plan()
                await parts.io(fleet.end_planning)
                continue
            if parts.outbox.settle(only_plain=not fleet.run.planned):
                continue
            if not fleet.others or (not fleet.leads and fleet.run.planned and fleet.others_idle()):
                if not pump.claiming or not (await parts.io(self._frontier.queued))[0]:
                    return
                pump.expect_work()
            await pump.until(lambda: False, _POLL_SECONDS)

    async def _plan(self) -> None:
        parts, pump, frontier = self._parts, self._pump, self._frontier
        if not self._entered:
            return
        if not self._hints_read:
            self._hints_read = True
            await parts.sitemaps.read()
        while True:
            parts.outbox.settle(only_plain=True)
            await parts.await_fleet()
            if not self._fleet.leads:
                frontier.stop_planning()
                return
            alone = len(self._fleet.run.workers) == 1
            started = await parts.io(frontier.take_started, forget_wanted=alone)
            parked = frozenset(parts.tracker.parked)
            planned = await parts.planning(
                lambda: frontier.planner.next_round(parked, started if alone else None)  # noqa: B023
            )
            if planned is None:
                return
            await parts.start_round(planned)
            await pump.until(lambda: pump.drained)

    async def _conclude(self) -> None:
        parts, frontier = self._parts, self._frontier
        keys = await parts.planning(frontier.conclude, links_known=self._entered)
        if frontier.context.config.stands_in and (unusable := await parts.stand_ins.put_out(keys)):
            await parts.io(frontier.discard_items, unusable)
            await self._revisit()
        await self._pump.until(lambda: True)
        self.log = await parts.planning(frontier.log_run)

    async def _rest(self, until: Callable[[], object]) -> None:
        self._resting = True
        internals.wake(self._engine)
        await self._pump.until(until)
        self._resting = self._spider_done and self._resting

    def _on_spider_idle(self) -> None:
        self._idle_signalled = True
        call_later(0, setattr, self, "_idle_signalled", False)
