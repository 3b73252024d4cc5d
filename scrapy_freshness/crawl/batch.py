"""The loop of a run that ends: whenever nothing else moves, the held pages get a round."""

import logging
import math
import time
from collections.abc import Collection, Sequence

import numpy as np
from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.records import CrawlVisit, Stage
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.frontier.decision import Conditions
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.rounds import Picks, Rounds
from scrapy_freshness.planner.runlog import RunLog

logger = logging.getLogger(__name__)

# Without any progress, after which a callback gets its own pages, and then anything gets all.
_STALL_SECONDS, _DEADLOCK_SECONDS = 0.2, 30.0
_DOWNLOAD_SECONDS = 0.05  # for which a replay gives way to the callback before it
_LIMITS = ("CLOSESPIDER_ITEMCOUNT", "CLOSESPIDER_PAGECOUNT", "CLOSESPIDER_PAGECOUNT_NO_ITEM")


class Batch(Run):
    _unpicked = FetchReason.PENDING
    _rounds: Rounds
    _is_resting = _has_idled = _has_unlinked = False
    _progress = -1, 0.0  # how many visits had ended when something last moved, and that time

    @property
    def has_work(self) -> bool:
        return not self._is_resting or bool(
            self.requests.open.total() or self.queues.held or self.visits.suspects
        )

    async def begin(self) -> None:
        self._rounds = await self.client.call(Rounds, self.context, self.planner)
        is_limited = any(map(self.engine.settings.getint, _LIMITS))
        if (
            self._rounds.last_ended_early
            or is_limited
            or self.engine.downloader.total_concurrency == 1
        ):
            self.requests.keep_order()
        self.engine.signals.connect(self._on_spider_idle, signals.spider_idle)
        await super().begin()

    async def steer(self) -> None:
        queues, coordinator = self.queues, self.coordinator
        while True:
            await self.changed.until(
                lambda: coordinator.is_drained or queues.is_pressed, _STALL_SECONDS
            )
            is_pressing = coordinator.is_drained or queues.is_pressed
            if queues.is_full:
                await self._make_room()
            elif urgent := queues.pressing() if is_pressing else self._awaited_pages():
                self.requests.release(await self._ask_plan(urgent))
            elif coordinator.is_drained:
                if await self._advance():
                    self.context.fleet.report(busy=True)
                    await coordinator.share()  # before the engine takes the whole of a small round
                elif await coordinator.may_close():
                    await self._rest()
            compat.wake(self.engine)
            self.changed.notify()  # pages may have been left in the store's queue

    async def finish(self, reason: str) -> RunLog | None:
        entry, planner = self.requests.entry, self.planner
        await self.coordinator.refresh()
        finished = not self.has_work and reason != "shutdown"
        whole = finished and entry.complete and not self.coordinator.needs_recovery
        await self.judge_health(reviews=self.coordinator.is_alone and reason != "shutdown")
        log = await self.client.call(
            self._rounds.finish,
            self.requests.asked.keys(),
            reason,
            finished=finished,
            whole=whole,
            entry_failure=entry.last_failure,
        )
        if log and self.context.fleet.run.closer == self.context.worker:
            await self.client.call(self.frontier.archive.drop_unused, planner.table)
        await self.redeliver()
        if self.changes and log:
            is_complete = whole and self.context.health.knows_all_pages
            await self.changes.settle(planner, math.inf if is_complete else None)
        return log

    def leave(self, *, delivered: bool, failed: bool) -> bool:
        delivered &= not self.feeds.faults  # a batch run has one delivery, confirmed at its end
        self.frontier.leave(delivered=delivered, finished=not (self.has_work or failed))
        return delivered

    async def _advance(self) -> bool:
        """Set something in motion when nothing is under way here. False if there is nothing."""
        coordinator, entry, held = self.coordinator, self.requests.entry, self.queues.held
        if self.visits.settle_suspects(only_rewrites=True):
            return True
        await self.coordinator.refresh()
        if coordinator.needs_recovery and entry.ended:
            return await self._recover()
        await self._read_hints_once()
        if not await coordinator.shared_pages_are_done():
            return False
        if held:
            return await self._next_round()
        if self.visits.settle_suspects():
            return True
        # Kept, owed and lost pages can go out once it is plain that nobody asks for them.
        if entry.complete and coordinator.is_alone and not self._has_unlinked:
            await self._unlink()
        keeps = self.config.keep_unlinked and self.coordinator.leads and self.config.mode != "full"
        if keeps and not entry.failure and await self._next_round():
            return True
        may_be_left = self._has_unlinked and self.config.stores_requests
        if is_queued := may_be_left and await self.client.call(self._rounds.queue_leftovers):
            coordinator.expect_pages()
        return is_queued

    async def _next_round(self) -> bool:
        held, call = self.queues.held_keys(), self.client.call
        picks = await call(self._rounds.next_round, held, complete=False)
        if picks is None and await self.coordinator.others_are_idle():
            if self.requests.entry.ended:
                picks = await call(self._rounds.next_round, held, complete=True)
            else:  # `start()` waits for input, perhaps for good
                picks = await call(self._rounds.decide_now, held) or None
        self.requests.release(picks or {})
        if picks is not None and self.config.keep_unlinked:
            self.coordinator.expect_pages()
        return picks is not None

    async def _ask_plan(self, keys: Collection[int]) -> Picks:
        """The plan's word on pages that cannot wait for a round."""
        if not keys:
            return {}
        await self._read_hints_once()
        return await self.client.call(self._rounds.decide_now, np.fromiter(keys, np.uint64))

    async def _decide_list(self, keys: Collection[int]) -> Picks:
        await self._read_hints_once()
        return await self.client.call(self._rounds.decide_list, np.fromiter(keys, np.uint64))

    async def _read_hints_once(self) -> None:
        if self.config.mode != "full":
            await self.coordinator.once_for_all(self.read_hints)

    def _awaited_pages(self) -> list[int]:
        """The held pages that a callback may be waiting for, when nothing has moved for a time."""
        held, (ended, moved), now = self.queues.held, self._progress, time.monotonic()
        if ended != self.requests.ended or not held or compat.is_busy(self.engine):
            self._progress = self.requests.ended, now
            return []
        if now - moved >= _DEADLOCK_SECONDS:
            return list(held)
        at_work = self.output.at_work.values() if now - moved >= _STALL_SECONDS else ()
        return list(held.keys() & set().union(*(fetch.visit.links for fetch in at_work)))

    async def _make_room(self) -> None:
        """Let some pages go, and the sample with them, so that the rest can learn from it."""
        overflow, held = self.queues.overflow(), self.queues.held
        is_shared = not self.coordinator.is_alone
        # The later a page is decided the better, but only a decided one can be skipped or shared.
        at_once = [key for key in overflow if held[key].visit.page.obstacle or is_shared]
        await self._read_hints_once()
        self.requests.release(
            dict.fromkeys(overflow, FetchReason.PENDING) | await self._ask_plan(at_once)
        )
        self.requests.release(
            await self.client.call(self._rounds.take_sample, self.queues.held_keys())
        )

    async def _unlink(self) -> None:
        asked, spare = self.requests.asked.keys(), 0 if self._has_idled else Flag.IDLE
        await self.client.call(
            self.planner.unlinking.unlink, asked, self.context.fleet.run.started, spare=spare
        )
        if self.config.stores_requests:
            await self.refresh_index()
        self._has_unlinked = True
        if self.config.mode == "full" or not self.config.has_budget:
            await self.lost_pages.check(lambda _: True)

    async def _recover(self) -> bool:
        """Go back for the pages of a worker that has died, or has left before it answered them."""
        if self.queues.held:
            self.requests.release(await self._ask_plan(list(self.queues.held)))
        elif not (self.visits.settle_suspects() or await self.coordinator.finds_queued()):
            if not await self.coordinator.others_are_idle():  # they may be taking its queued pages
                return False
            logger.info("A worker has gone early, so this one goes through the run's links again.")
            self.coordinator.note_recovery()
            self._has_unlinked = False
            await self.start_again(is_revisit=False)
        return True

    async def _rest(self) -> None:
        """Let the spider be idle. It may then start another phase."""
        self._is_resting = True
        self.context.fleet.report(hungry=False)
        compat.wake(self.engine)
        await self.changed.until(lambda: self.has_work)
        self._is_resting = self._has_unlinked = False

    def _on_spider_idle(self) -> None:
        """Go on if pages of an earlier run's idle phase were spared, and are to be kept now."""
        has_idled, self._has_idled = self._has_idled, True
        if self.config.keep_unlinked and not has_idled and self.requests.index.has(Flag.IDLE):
            self._is_resting = False
            self.changed.notify()
            raise DontCloseSpider

    async def _admit(self, visits: Sequence[CrawlVisit]) -> None:
        pending = [visit for visit in visits if visit.demand.pick is FetchReason.PENDING]
        picks = await self._ask_plan([visit.key for visit in pending])
        for visit in pending:
            visit.demand = visit.demand._replace(pick=picks[visit.key])
        # Commits are cheaper in bulk, and only a second pass comes to a page that has one waiting.
        is_second_pass = any(visit.is_recovery_pass for visit in visits)
        call = self.client.call if is_second_pass else self.client.peek
        await call(self._admit_and_charge, visits, self.requests.conditions)
        if self.engine.downloader.total_concurrency == 1:
            # A download would take long enough for that, and the spider's order depends on it.
            at_work = self.output.at_work.values()
            await self.changed.until(
                lambda: all(f.stage is Stage.OVER for f in at_work), _DOWNLOAD_SECONDS
            )

    def _admit_and_charge(self, visits: Sequence[Visit], conditions: Conditions) -> None:
        self.frontier.admit(visits, conditions)
        self._rounds.note_admitted(visits)

    def _hand_over(self, visits: Sequence[Visit]) -> None:
        super()._hand_over(visits)
        self._rounds.note_admitted(visits)

    def _commit(self, visits: Sequence[Visit], items: Sequence[PageItems]) -> None:
        super()._commit(visits, items)
        self._rounds.note_committed(visits)
