"""Builds a crawl's parts, and sees them from the engine's start to its stop."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_freshness.serialization import ItemCodec, Secrets, code_digest
from scrapy_freshness.config import Config
from scrapy_freshness.errors import FreshnessError, StoreError
from scrapy_freshness.frontier import Frontier
from scrapy_freshness.frontier.patience import Patience
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.crawl import garbage, internals
from scrapy_freshness.crawl.batch import Batch
from scrapy_freshness.crawl.continuous import Continuous
from scrapy_freshness.crawl.course import Parts
from scrapy_freshness.crawl.downloads import Downloads
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.hints import Sitemaps
from scrapy_freshness.crawl.loop import Lane, sleep
from scrapy_freshness.crawl.metrics import Metrics
from scrapy_freshness.crawl.news import News
from scrapy_freshness.crawl.outbox import Outbox
from scrapy_freshness.crawl.progress import Progress
from scrapy_freshness.crawl.pump import Pump, StoppedError
from scrapy_freshness.crawl.scrapes import Scrapes
from scrapy_freshness.crawl.standins import StandIns
from scrapy_freshness.crawl.summary import summarize
from scrapy_freshness.crawl.tracker import Queue, Tracker

logger = logging.getLogger("scrapy_freshness")

_BRIEF_SECONDS = 10.0  # of patience with a local store, and with any store once the spider closes
_JOIN_POLL_SECONDS = 0.1
_JOIN_SILENCE = 30  # polls before the wait is worth a line in the log
_JOB_FILE = "freshness.run"


class Worker:
    tracker: Tracker
    scrapes: Scrapes

    def __init__(
        self, crawler: Crawler, config: Config, store: Store, arguments: Mapping[str, Any]
    ) -> None:
        assert crawler.spider
        self._crawler, self._config, self._store = crawler, config, store
        self._secrets = Secrets(arguments)
        patience = (
            config.store_timeout if store.shared else min(config.store_timeout, _BRIEF_SECONDS)
        )
        self._patience = Patience(store, patience)
        self.frontier = Frontier(
            self._patience.store,
            config,
            code_digest(crawler.spider, crawler.settings),
            depth_limited=crawler.settings.getint("DEPTH_LIMIT") > 0,
        )
        self._metrics = None if config.metrics_port is None else Metrics(crawler, self.frontier)
        self._tasks: list[Deferred[None]] = []
        self._started = self._joined = self._failed = False
        self._pipelines_closed = self._closed = self._stopped = False

    @staticmethod
    def of(crawler: Crawler) -> "Worker":
        for addon in crawler.addons.addons:
            if isinstance(worker := getattr(addon, "worker", None), Worker):
                return worker
        raise NotConfigured('it is part of ADDONS = {"scrapy_freshness.Addon": 500}')

    def open(self, queue: Queue) -> None:
        crawler, frontier, config = self._crawler, self.frontier, self._config
        assert crawler.engine
        self._engine = engine = crawler.engine
        self._restore_collector = garbage.collect_less_often()
        io, planning = Lane("freshness-store"), Lane("freshness-plan")
        items = ItemCodec(self._secrets, frozenset(config.ignore_fields), keep=config.stands_in)
        feeds = Feeds(crawler, lambda result: self.scrapes.fail(result, "A feed refused an item."))
        outbox, news = Outbox(frontier.crowds), News(crawler)
        self.tracker = tracker = Tracker(
            crawler,
            frontier,
            queue,
            feeds,
            self._secrets,
            outbox,
            lambda fetch, request: self._downloads.resume(fetch, request),
        )
        self._downloads = Downloads(engine, frontier, queue, tracker, news)
        self.scrapes = Scrapes(crawler, frontier, tracker, self._downloads, items, news, outbox)
        pump = Pump(crawler, frontier, io, queue, tracker, self._downloads, outbox)
        sitemaps = Sitemaps(engine, frontier, planning, self._secrets)
        stand_ins = StandIns(crawler, frontier, io, items)
        self._parts = Parts(
            crawler,
            frontier,
            io,
            planning,
            queue,
            tracker,
            outbox,
            pump,
            feeds,
            sitemaps,
            stand_ins,
        )
        self._course = Continuous(self._parts) if config.continuous else Batch(self._parts)
        internals.wrap_pipeline_close(engine, self._close_pipelines)
        crawler.signals.connect(self._on_engine_started, signals.engine_started)
        crawler.signals.connect(self._on_engine_stopped, signals.engine_stopped)

    async def joined(self) -> bool:
        """Wait for a place in a run. False if the spider closes first."""
        try:
            await self._parts.pump.until(lambda: self._joined)
        except StoppedError:
            return False
        return True

    def has_work(self) -> bool:
        return self._course.has_work()

    def next_request(self) -> Request | None:
        # A request that awaits admission may outrank all that are queued.
        parts = self._parts
        if parts.outbox.top_priority > self.tracker.lowest_priority and len(parts.queue):
            return None
        request = self._downloads.next_request()
        if request is None:
            self._parts.pump.on_empty_queue()
        return request

    async def close(self, reason: str) -> None:
        """The engine has stopped fetching, and the pipelines are closed. The feeds are not."""
        self._patience.seconds = min(self._patience.seconds, _BRIEF_SECONDS)
        self._parts.pump.stop()
        while self._tasks:
            await maybe_deferred_to_future(self._tasks.pop())
        if self._joined:
            await self._sum_up()
        self._closed = True
        # An engine that never ran, or was stopped while it closed, sends no further signal.
        if not self._started or self._stopped:
            await self._end()

    async def _sum_up(self) -> None:
        if not self._failed:
            await self._guard(self._parts.pump.flush)
        if not self._failed:
            await self._guard(self._course.finish)
        self._publish_stats()
        assert self._crawler.stats
        stats, log = self._crawler.stats, self._course.log
        if log:
            stats.set_value("freshness/expected_freshness", round(log.fresh_after, 4))
        if log and not self._config.continuous:
            stats.set_value("freshness/requests/skipped", log.skipped)
        if log and log.would_skip is not None:
            stats.set_value("freshness/batch/saved", log.would_skip)
            stats.set_value("freshness/batch/missed", log.would_miss)
        logger.info("%s", summarize(stats.get_stats(), log, self._config.mode))

    async def _on_engine_stopped(self) -> None:
        self._stopped = True
        if self._closed:
            await self._end()

    def _on_engine_started(self) -> None:
        self._started = True
        self._spawn(self._run)

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(deferred_from_coro(self._guard(work)))

    async def _run(self) -> None:
        parts = self._parts
        await self._join()
        if self._config.mode == "full" and self.frontier.fleet.leads:
            await parts.planning(self.frontier.rehearse)
        self._joined = True
        parts.pump.notify()
        self._spawn(lambda: parts.pump.run(self._publish_stats))
        self._spawn(Progress(parts).run)
        await self._course.run()

    async def _join(self) -> None:
        """With JOBDIR, a run that was paused goes on where it stopped."""
        jobdir = self._crawler.settings.get("JOBDIR")
        job = Path(jobdir, _JOB_FILE) if jobdir else None
        paused = job.read_text() if job and job.exists() else ""
        polls, logged = 0, set()
        resume = int(paused) if paused.isdigit() else None
        while waits_for := await self._parts.io(self.frontier.join, resume):
            polls += 1
            if polls > _JOIN_SILENCE and waits_for not in logged:
                logged.add(waits_for)
                logger.info("Waiting for %s.", waits_for)
            await self._parts.pump.until(lambda: False, _JOIN_POLL_SECONDS)
        if job:
            job.write_text(str(self.frontier.fleet.run.id))

    async def _guard(self, work: Callable[[], Awaitable[None]]) -> None:
        """Without its frontier a crawl would skip pages in silence, so it stops, and loudly."""
        try:
            await work()
        except StoppedError:
            pass
        except Exception as error:
            if self._failed:
                return
            self._failed = True
            self._patience.seconds = 0
            self._parts.pump.stop()
            logger.error("Stopping: %s", error, exc_info=not isinstance(error, FreshnessError))
            reason = "store_unavailable" if isinstance(error, StoreError) else "error"
            if not internals.is_closing(self._engine):
                deferred_from_coro(self._engine.close_spider_async(reason=f"freshness_{reason}"))

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        while self._parts.stand_ins.in_pipelines:
            await sleep(0.01)
        await close()
        self._pipelines_closed = True

    async def _end(self) -> None:
        """The feeds are stored, or have failed."""
        parts = self._parts
        faultless = parts.feeds.faults == self._course.faults_handled
        delivered = self._pipelines_closed and parts.feeds.all_stored and faultless
        if self._joined and not delivered:
            logger.warning("Not every item has reached the feeds. The next run delivers them.")
        await self._guard(
            lambda: parts.io(self.frontier.leave, self._course.sealed, delivered=delivered)
        )
        await parts.io(self._release)
        parts.io.close()
        parts.planning.close()
        if self._failed:
            internals.exit_with_failure(self._crawler)

    def _release(self) -> None:
        self._restore_collector()
        if self._metrics:
            self._metrics.close()
        self.frontier.fleet.stop()
        self._store.close()

    def _publish_stats(self) -> None:
        assert self._crawler.stats
        for name, amount in self.frontier.context.take_counts().items():
            self._crawler.stats.inc_value(f"freshness/{name}", amount)
