"""One crawl's worker, which its scheduler and middlewares share, from the start to the stop."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_freshness.config import Config
from scrapy_freshness.crawl import compat, memory, versions
from scrapy_freshness.crawl.batch import Batch
from scrapy_freshness.crawl.continuous import Continuous
from scrapy_freshness.crawl.loop import TICK_SECONDS, StoppedError
from scrapy_freshness.crawl.metrics import Metrics
from scrapy_freshness.crawl.progress import log_progress
from scrapy_freshness.crawl.queues import ScrapyQueue
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.crawl.summary import sum_up
from scrapy_freshness.errors import FreshnessError, StoreError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.planner.runlog import note_settings
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.stores.retrying import RetryingStore

logger = logging.getLogger("scrapy_freshness")

_BRIEF_SECONDS = 10.0  # of patience with a local store, and with any store once the spider closes
_JOIN_SILENCE = 30  # polls before the wait is worth a line in the log
_JOB_FILE = "freshness.run"


class Worker:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        store: Store,
        arguments: Mapping[str, Any],
        queue: ScrapyQueue,
    ) -> None:
        assert crawler.spider
        assert crawler.engine
        self._crawler, self._engine, self._store = crawler, crawler.engine, store
        seconds = (
            config.store_timeout if store.shared else min(config.store_timeout, _BRIEF_SECONDS)
        )
        self._retrying = RetryingStore(store, seconds)
        code = versions.of_code(type(crawler.spider))
        context = Context(self._retrying.store, config, code)
        frontier = Frontier(context, versions.with_settings(code, crawler.settings, arguments))
        course = Continuous if config.continuous else Batch
        self.run: Run = course(crawler, context, frontier, queue, Secrets(arguments))
        self.run.attempts.admit = self._admit
        self._metrics = None if config.metrics_port is None else Metrics(crawler, context)
        memory.give_back_large_blocks()
        self._restore_collector = memory.collect_less_often()
        self._tasks: list[Deferred[bool]] = []
        self._joined = self._failed = self._pipelines_closed = self._has_stopped = False
        self._endings_to_come = (
            1  # the scheduler's close, and the stop of an engine that has started
        )
        compat.wrap_pipeline_close(self._engine, self._close_pipelines)
        crawler.signals.connect(self._on_engine_started, signals.engine_started)
        compat.before_engine_stopped(crawler, self._on_engine_stopped)
        crawler.signals.connect(self._on_engine_stopped, signals.engine_stopped)

    async def joined(self) -> bool:
        """Wait for a place in a run. False if the spider closes first."""
        try:
            await self.run.changed.until(lambda: self._joined)
        except StoppedError:
            return False
        return True

    async def close(self, reason: str) -> None:
        """The engine has stopped fetching, and the pipelines are closed. The feeds are not."""
        run = self.run
        self._retrying.seconds = min(self._retrying.seconds, _BRIEF_SECONDS)
        run.changed.stop()
        while self._tasks:
            await maybe_deferred_to_future(self._tasks.pop())
        if self._joined:
            for work in (run.flush, lambda: run.finish(reason)):
                if not self._failed:
                    await self._guard(work)
            sum_up(run)
        await self._on_ending()

    def _on_engine_started(self) -> None:
        self._endings_to_come += 1
        self._spawn(self._work)

    async def _on_engine_stopped(self) -> None:
        if not self._has_stopped:
            self._has_stopped = True
            await self._on_ending()

    async def _on_ending(self) -> None:
        self._endings_to_come -= 1
        if self._endings_to_come == 0:
            await self._leave()

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(deferred_from_coro(self._guard(work)))

    async def _work(self) -> None:
        run = self.run
        await self._join()
        await run.client.call(note_settings, run.context.store, run.config)
        await run.begin()
        self._joined = True
        run.changed.notify()
        self._spawn(run.keep_moving)
        self._spawn(lambda: log_progress(run))
        await run.steer()

    async def _join(self) -> None:
        """With JOBDIR, a run that was paused goes on where it stopped."""
        run, jobdir = self.run, self._crawler.settings.get("JOBDIR")
        job = Path(jobdir, _JOB_FILE) if jobdir else None
        paused = job.read_text() if job and job.exists() else ""
        polls, logged, resume = 0, set(), int(paused) if paused.isdigit() else None
        while waits_for := await run.client.call(run.frontier.join, run.planner.refund, resume):
            polls += 1
            if polls > _JOIN_SILENCE and waits_for not in logged:
                logged.add(waits_for)
                logger.info("Waiting for %s.", waits_for)
            await run.changed.sleep(TICK_SECONDS)
        # Another job may have ended in the meantime.
        await run.client.call(run.planner.reload)
        if job:
            job.write_text(str(run.fleet.run.id))

    async def _admit(self, visits: Sequence[Visit]) -> None:
        if compat.is_closing(self._engine):
            self._retrying.seconds = min(self._retrying.seconds, _BRIEF_SECONDS)
        if self._failed or not await self._guard(lambda: self.run.admit(visits)):
            for visit in visits:
                visit.skipped = True

    async def _guard(self, work: Callable[[], Awaitable[None]]) -> bool:
        """Without its frontier a crawl would skip pages in silence, so it stops, and loudly."""
        try:
            await work()
        except StoppedError:
            return False
        except Exception as error:
            if not self._failed:
                self._fail(error)
            return False
        return True

    def _fail(self, error: Exception) -> None:
        self._failed, self._retrying.seconds = True, 0
        self.run.changed.stop()
        logger.error(
            "Stopping: %s", error, exc_info=None if isinstance(error, FreshnessError) else error
        )
        reason = "store_unavailable" if isinstance(error, StoreError) else "error"
        if not compat.is_closing(self._engine):
            deferred_from_coro(self._engine.close_spider_async(reason=f"freshness_{reason}"))

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        await close()
        self._pipelines_closed = True

    async def _leave(self) -> None:
        """The feeds are stored, or have failed."""
        run = self.run
        sealed, faultless = run.unconfirmed()
        delivered = self._pipelines_closed and run.feeds.all_stored and faultless
        if self._joined and not delivered:
            logger.warning("Not every item has reached the feeds. The next run delivers them.")
        finished = run.is_finished and not self._failed
        run.client.discard()
        leave = run.frontier.leave
        await self._guard(
            lambda: run.client.call(leave, sealed, delivered=delivered, finished=finished)
        )
        await run.client.call(self._release)
        run.client.close()
        if self._failed:
            compat.exit_with_failure(self._crawler)

    def _release(self) -> None:
        self._restore_collector()
        if self._metrics:
            self._metrics.close()
        self.run.fleet.stop()
        self._store.close()


def addon_of(crawler: Crawler) -> Any:
    for addon in crawler.addons.addons:
        if isinstance(getattr(addon, "config", None), Config):
            return addon
    raise NotConfigured('it is part of ADDONS = {"scrapy_freshness.Addon": 500}')
