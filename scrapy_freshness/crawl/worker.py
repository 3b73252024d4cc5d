"""One crawl's worker, which its scheduler and middlewares share, from the start to the stop."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from scrapy import signals
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_freshness.config import Config
from scrapy_freshness.crawl import compat, memory, metrics, versions
from scrapy_freshness.crawl.batch import Batch
from scrapy_freshness.crawl.continuous import Continuous
from scrapy_freshness.crawl.loop import TICK_SECONDS, StoppedError
from scrapy_freshness.crawl.queues import ScrapyQueue
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.crawl.summary import log_progress, sum_up
from scrapy_freshness.errors import FreshnessError, StoreError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.planner.runlog import RunLog, amend_verdict, note_settings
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
        engine: ExecutionEngine,
        config: Config,
        store: Store,
        arguments: Mapping[str, Any],
        queue: ScrapyQueue,
        notice: str = "",
    ) -> None:
        """A `notice` ends the summary, in place of its advice."""
        self._notice = notice
        self._engine, self._retrying = engine, RetryingStore(store, config.store_timeout)
        if not store.shared:
            self._retrying.shorten(_BRIEF_SECONDS)
        code = versions.of_code(type(engine.spider))
        version = versions.with_settings(code, engine.settings, arguments)
        context = Context(self._retrying.store, config, code, version)
        loop = Continuous if config.continuous else Batch
        self.run: Run = loop(engine, context, queue, Secrets(arguments), self._guard)
        self._resources = ExitStack()
        self._resources.callback(store.close)
        self._resources.callback(context.fleet.stop)
        if config.metrics_port is not None:
            self._resources.enter_context(metrics.serve(self.run))
        self._resources.enter_context(memory.tuned())
        self._tasks: list[Deferred[bool]] = []
        self._log: RunLog | None = None
        self._joined = self._failed = self._pipelines_closed = False
        self._awaited = {"close"}  # and "stop", once the engine has started
        compat.wrap_pipeline_close(engine, self._close_pipelines)
        compat.before_engine_stopped(engine.crawler, self._on_engine_stopped)
        engine.signals.connect(self._on_engine_started, signals.engine_started)
        engine.signals.connect(self._on_engine_stopped, signals.engine_stopped)

    async def joined(self) -> bool:
        """Wait for a place in a run. False if the spider closes first."""
        with suppress(StoppedError):
            await self.run.changed.until(lambda: self._joined)
            return True
        return False

    async def close(self, reason: str) -> None:
        """Call when the engine has stopped fetching, and the pipelines are closed."""

        async def finish() -> None:
            await self.run.wind_up()
            self._log = await self.run.finish(reason)

        self._retrying.shorten(_BRIEF_SECONDS)
        self.run.changed.stop()
        while self._tasks:
            await maybe_deferred_to_future(self._tasks.pop())
        if self._joined:
            await self._guard(finish)
            sum_up(self.run, self._log, self._notice)
        await self._on_ending("close")

    def _on_engine_started(self) -> None:
        self._awaited.add("stop")
        self._spawn(self._work)

    async def _on_engine_stopped(self) -> None:
        await self._on_ending("stop")

    async def _on_ending(self, event: str) -> None:
        """Leave the run after the last of the awaited events, when the feeds are stored."""
        is_last = self._awaited == {event}
        self._awaited.discard(event)
        if not is_last:
            return
        run, failed, self._failed = self.run, self._failed, False
        is_stored = self._pipelines_closed and run.feeds.all_stored

        if self._joined and not run.feeds.all_stored:
            run.note_feed_fault()

        async def leave() -> None:
            if self._log:
                await run.client.peek(
                    amend_verdict, run.context.store, self._log, run.context.health
                )
            if (
                not await run.client.peek(run.leave, delivered=is_stored, failed=failed)
                and self._joined
            ):
                logger.warning("Not every item has reached the feeds. The next run delivers them.")

        await self._guard(leave, quiet=failed)
        await run.client.peek(self._resources.close)
        run.client.close()
        if failed or self._failed or run.context.health.failures:
            compat.exit_with_failure(self._engine.crawler)

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(deferred_from_coro(self._guard(work)))

    async def _work(self) -> None:
        run = self.run
        await self._join()
        await run.client.call(run.planner.reload)  # another job may have ended in the meantime
        await run.client.call(note_settings, run.context.store, run.config)
        await run.begin()
        self._joined = True
        run.changed.notify()
        self._spawn(run.keep_moving)
        self._spawn(lambda: log_progress(run))
        await run.steer()

    async def _join(self) -> None:
        """Join a run. With JOBDIR, one that was paused goes on where it stopped."""
        run, jobdir = self.run, self._engine.settings.get("JOBDIR")
        job, waits = jobdir and Path(jobdir, _JOB_FILE), Counter[str]()
        resume = (
            int(paused) if job and job.exists() and (paused := job.read_text()).isdigit() else None
        )
        while waits_for := await run.client.call(run.frontier.join, run.planner.refund, resume):
            waits[waits_for] += 1
            if waits[waits_for] == _JOIN_SILENCE:
                logger.info("Waiting for %s.", waits_for)
            await run.changed.sleep(TICK_SECONDS)
        if job:
            job.write_text(str(run.context.fleet.run.id))

    async def _guard(self, work: Callable[[], Awaitable[None]], *, quiet: bool = False) -> bool:
        """Run `work`, and stop the crawl loudly if it fails: it would skip pages in silence."""
        if compat.is_closing(self._engine):
            self._retrying.shorten(_BRIEF_SECONDS)
        try:
            if not self._failed:
                await work()
                return True
        except StoppedError:
            pass
        except Exception as error:
            if not (self._failed or quiet):
                self._fail(error)
        return False

    def _fail(self, error: Exception) -> None:
        self._failed = True
        self._retrying.shorten(0)
        self.run.changed.stop()
        self.run.context.health.fail(
            "add-on", f"Stopping: {error}", None if isinstance(error, FreshnessError) else error
        )
        self.run.publish_stats()
        reason = "store_unavailable" if isinstance(error, StoreError) else "error"
        if not compat.is_closing(self._engine):
            deferred_from_coro(self._engine.close_spider_async(reason=f"freshness_{reason}"))

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        await close()
        self._pipelines_closed = True


def addon_of(crawler: Crawler) -> Any:
    for addon in crawler.addons.addons:
        if isinstance(getattr(addon, "config", None), Config):
            return addon
    raise NotConfigured('it is part of ADDONS = {"scrapy_freshness.Addon": 500}')
