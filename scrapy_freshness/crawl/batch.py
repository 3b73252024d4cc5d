"""The course of a run that ends: whenever nothing else moves, the held pages get a round."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.fetch import Source
from scrapy_freshness.crawl.loop import TICK_SECONDS
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.rounds import Rounds
from scrapy_freshness.planner.runlog import log_run
from scrapy_freshness.stores import values

logger = logging.getLogger(__name__)

_ENDING = "ending"
# Without any progress, after which a callback gets its own pages, and then anything gets all.
_STALL_SECONDS, _DEADLOCK_SECONDS = 0.2, 30.0
_LIMITS = ("CLOSESPIDER_ITEMCOUNT", "CLOSESPIDER_PAGECOUNT", "CLOSESPIDER_PAGECOUNT_NO_ITEM")


class _Ending(msgspec.Struct):
    """How the last run ended."""

    early: bool = False
    closed: int = 0  # its id, if the spider or one of its limits closed it


class Batch(Run):
    _rounds: Rounds

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_resting = self._has_idled = self._has_unlinked = self._is_reading_hints = False
        self._is_whole = False  # whether the run has ended with every page answered
        self._ended, self._moved = 0, time.monotonic()
        self._dry_run: Keys | None = None
        self.crawler.signals.connect(self._on_spider_idle, signals.spider_idle)

    @property
    def has_work(self) -> bool:
        return not self.is_finished

    @property
    def is_finished(self) -> bool:
        return self._is_resting and not self._has_pages

    @property
    def _has_pages(self) -> bool:
        return bool(self.requests.open.total() or self.queues.held or self.attempts.unsettled)

    def unconfirmed(self) -> tuple[list[int], bool]:
        return [], not self.feeds.faults  # a batch run has one delivery, confirmed at its end

    async def begin(self) -> None:
        settings, call = self.crawler.settings, self.client.call
        last = await call(values.load, self.context.store, _ENDING, _Ending) or _Ending()
        self._rounds = Rounds(self.context, self.planner, self.frontier.leases, last.closed)
        is_limited = any(map(settings.getint, _LIMITS))
        self.requests.keeps_order = (
            last.early or is_limited or settings.getint("CONCURRENT_REQUESTS") == 1
        )
        if self.config.mode == "full" and self.fleet.leads:
            _, reasons = await call(self.planner.dry_run)
            self._dry_run = self.planner.table.keys[reasons != FetchReason.NONE]
        await super().begin()

    async def admit(self, visits: Sequence[Visit]) -> None:
        undecided = [visit for visit in visits if visit.reason is None]
        if undecided and not self.requests.entry.failure:
            await self._read_hints()
            keys = np.array([visit.key for visit in undecided], np.uint64)
            decisions = await self.client.call(self._rounds.decide_now, keys)
            for visit in undecided:
                visit.reason = decisions[visit.key]
        # Commits are cheaper in bulk, and only a second pass comes to a page that has one waiting.
        is_second_pass = any(visit.retraces for visit in visits)
        await (self.client.call if is_second_pass else self.client.peek)(self._admit, visits)

    def _admit(self, visits: Sequence[Visit]) -> None:
        self.frontier.admit(visits)
        self._rounds.charge(visits)

    def _commit(self, visits: Sequence[Visit], items: Sequence[PageItems]) -> None:
        super()._commit(visits, items)
        self._rounds.note_commits(visits)

    async def steer(self) -> None:
        queues, fleet = self.queues, self.fleet
        while True:
            await self.changed.until(lambda: self.is_drained or queues.is_pressed, _STALL_SECONDS)
            if not (self.is_drained or queues.is_pressed):
                if len(awaited := self._awaited_pages()):
                    await self._decide_now(awaited)
            elif queues.is_full:
                await self._make_room()
            elif len(pressing := queues.pressing()):
                await self._decide_now(pressing)
            elif await self._advance():
                fleet.busy = True
            elif await self._is_last_at_work():
                await self._rest()
            compat.wake(self.engine)
            self.changed.notify()  # pages may have been left in the store's queue

    def _awaited_pages(self) -> Keys:
        """When nothing moves, a callback may be waiting for pages that are held until it ends."""
        held, ended, now = self.queues.held, self.requests.ended, time.monotonic()
        if ended != self._ended or not held or compat.is_busy(self.engine):
            self._ended, self._moved = ended, now
        elif now - self._moved >= _DEADLOCK_SECONDS:
            return self.queues.held_keys()
        elif now - self._moved >= _STALL_SECONDS:
            return np.fromiter(held.keys() & self.output.links_of_open_callbacks(), np.uint64)
        return np.zeros(0, np.uint64)

    async def _make_room(self) -> None:
        """Let some pages go, and the sample with them, so that the rest can learn from it."""
        overflow = self.queues.overflow()
        # The later a page is decided the better, but only a decided one can be skipped or shared.
        at_once = [fetch.key for fetch in overflow if fetch.optional or self.fleet.others]
        await self._decide_now(np.array(at_once, np.uint64))
        self.requests.decide(dict.fromkeys(fetch.key for fetch in overflow))
        if not self.requests.entry.failure:
            held = self.queues.held_keys()
            self.requests.decide(await self.client.call(self._rounds.take_sample, held))

    async def _decide_now(self, keys: Keys) -> None:
        if self.requests.entry.failure:
            self.requests.decide(dict.fromkeys(keys.tolist(), FetchReason.NONE))
            return
        await self._read_hints()
        self.requests.decide(await self.client.call(self._rounds.decide_now, keys))

    async def _advance(self) -> bool:
        """Nothing is under way here. Set something in motion, if there is anything."""
        queues, fleet, entry = self.queues, self.fleet, self.requests.entry
        if self.attempts.settle_suspects(only_plain=True):
            return True
        await self.client.call(fleet.refresh)
        if fleet.leads and not fleet.missing <= self.recovered and entry.ended:
            return await self._go_back_for_missing_pages()
        if entry.failure:
            held = queues.held_keys()
            await self._decide_now(held)
            return (
                bool(len(held)) or self.attempts.settle_suspects() or await self._queue_leftovers()
            )
        await self._read_hints()
        if self.sharing.has_shared and not await self._are_others_idle():
            return False  # the next round is to learn from the pages that they have taken
        self.sharing.has_shared = False
        if not queues.held and self.attempts.settle_suspects():
            return True
        keeps = self.config.keep_unlinked and fleet.leads and self.config.mode != "full"
        if not queues.held:
            await self._unlink()
        if (queues.held or keeps) and await self._next_round():
            return True
        return not queues.held and await self._queue_leftovers()

    async def _next_round(self) -> bool:
        held, call = self.queues.held_keys(), self.client.call
        decisions = await call(self._rounds.next_round, held, complete=False)
        if decisions is None and await self._are_others_idle() and self.is_drained:
            if not self.requests.entry.ended:  # `start()` waits for input, perhaps for good
                decisions = await call(self._rounds.decide_now, held) or None
            else:
                decisions = await call(self._rounds.next_round, held, complete=True)
        if decisions is not None:
            self.requests.decide(decisions)
            if self.config.keep_unlinked:
                self.sharing.expects_pages = self.sharing.has_shared = True
        return decisions is not None

    async def _are_others_idle(self) -> bool:
        """Waits for their next heartbeats, unless this worker gets something to do."""
        fleet = self.fleet
        if fleet.others:
            since, fleet.busy = fleet.time, False
            await self.changed.until(
                lambda: not self.is_drained or fleet.others_idle(since), 5 * TICK_SECONDS
            )
            return self.is_drained and fleet.others_idle(since)
        return True

    async def _unlink(self) -> None:
        """Kept, owed and lost pages can go out once it is plain that nobody asks for them."""
        config, fleet = self.config, self.fleet
        if (
            self.requests.entry.complete
            and fleet.leads
            and not (fleet.others or self._has_unlinked)
        ):
            spare = 0 if self._has_idled else Flag.IDLE
            await self.client.call(self.planner.unlink, self.requests.asked.keys(), spare=spare)
            if config.stores_requests:
                await self.refresh_index()
            self._has_unlinked = True
            if config.mode == "full" or not config.has_budget:
                await self.lost_pages.check(lambda _: True)

    async def _queue_leftovers(self) -> bool:
        if not (self._has_unlinked and self.config.stores_requests):
            return False
        queued = await self.client.call(self._rounds.queue_leftovers)
        self.sharing.expects_pages |= queued
        return queued

    async def _go_back_for_missing_pages(self) -> bool:
        """A worker has died or left with requests that only its pages' callbacks can make again."""
        if self.queues.held:
            await self._decide_now(self.queues.held_keys())
            return True
        if self.attempts.settle_suspects() or await self._finds_queued():
            return True
        if not await self._are_others_idle():  # they may be taking its pages from the queue
            return False
        logger.info("A worker has gone early, so this one goes through the run's links again.")
        self.recovered, self._has_unlinked = self.fleet.missing, False
        await self.start_again(Source(retraces=True))
        return True

    async def _is_last_at_work(self) -> bool:
        """Whether this worker may close. A leader stays until the others have left."""
        fleet, call = self.fleet, self.client.call
        is_short_handed = not fleet.missing <= self.recovered
        fleet.holding = bool(
            self.queues.held or self.sharing.has_shared or is_short_handed * fleet.leads
        )
        if fleet.leads and not fleet.others:
            is_last = not self.queues.held and await call(fleet.close_run)
            return is_last and fleet.missing <= self.recovered and not await self._finds_queued()
        is_idle = await self._are_others_idle()
        await call(fleet.refresh)  # a leader that has just gone looks idle too
        if not fleet.leads and is_idle and not (fleet.holding or fleet.others_holding):
            return not await self._finds_queued()
        await self.changed.until(lambda: not self.is_drained, TICK_SECONDS)
        return False

    async def _finds_queued(self) -> bool:
        if not self.sharing.may_claim or len(self.fleet.run.workers) == 1:
            return False
        self.sharing.expects_pages = bool((await self.client.call(self.context.store.queued))[0])
        return self.sharing.expects_pages

    async def _rest(self) -> None:
        """Let the spider be idle. It may then start another phase."""
        self._is_resting, self.sharing.may_claim, may_claim = True, False, self.sharing.may_claim
        compat.wake(self.engine)
        await self.changed.until(lambda: self._has_pages or not self._is_resting)
        self._is_resting = self._has_unlinked = False
        self.sharing.may_claim = may_claim

    def _on_spider_idle(self) -> None:
        """Pages of an earlier run's idle phase were spared. Now they are asked for, or kept."""
        has_idled, self._has_idled = self._has_idled, True
        if self.config.keep_unlinked and not has_idled and self.requests.index.has_idle_pages:
            self._is_resting = False
            self.changed.notify()
            raise DontCloseSpider

    async def _read_hints(self) -> None:
        """Once, before the first plan. The leader reads them for all."""
        fleet = self.fleet
        while not (fleet.run.hinted or self.config.mode == "full"):
            if fleet.leads and not self._is_reading_hints:
                self._is_reading_hints = True
                await self.sitemaps.read()
                await self.lost_pages.check(self.sitemaps.pay)  # those that the last run left
                await self.client.call(fleet.note_hints_read)
            else:
                await self.changed.sleep(TICK_SECONDS)
                await self.client.call(fleet.refresh)

    async def finish(self, reason: str) -> None:
        finished = self.is_finished and reason != "shutdown"
        self.client.later(self._rounds.give_back, self.queues.unsent())
        await self.client.call(self._conclude, reason, finished=finished)
        await self.redeliver()
        is_doubted = self.planner.is_doubted or self.frontier.judge.outages.has_found_one
        if self.changes and self._is_whole and not is_doubted:
            await self.changes.remove(self.planner, math.inf, untracked=True)

    def _conclude(self, reason: str, *, finished: bool) -> None:
        context, planner, fleet = self.context, self.planner, self.fleet
        asked = self.requests.asked.keys()
        fleet.refresh()
        is_closed = not finished and reason != "shutdown"
        values.save(context.store, _ENDING, _Ending(not finished, context.run.id * is_closed))
        if fleet.others or not fleet.leads:
            planner.report_asked(asked)
        elif reason == "shutdown":
            planner.save()
        else:
            if finished and self.requests.entry.complete and fleet.missing <= self.recovered:
                planner.unlink(asked)
                planner.save_unlinked()
                self._is_whole = not context.entry_failure
            self.log = log_run(context, planner, dry_run=self._dry_run)
            if fleet.run.closer == fleet.worker:
                self.frontier.archive.drop_unused(planner.table.details["dictionary"][:])
