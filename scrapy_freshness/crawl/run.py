"""What the course of a batch run and that of a continuous one have in common."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.attempts import Attempts
from scrapy_freshness.crawl.changes import Changes
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.fetch import Source
from scrapy_freshness.crawl.follow_ups import FollowUps
from scrapy_freshness.crawl.items import Items
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.loop import TICK_SECONDS, Condition, StoppedError, next_turn
from scrapy_freshness.crawl.lost_pages import LostPages
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.output import SpiderOutput
from scrapy_freshness.crawl.queues import Queues, ScrapyQueue
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.responses import Responses
from scrapy_freshness.crawl.sharing import Sharing
from scrapy_freshness.crawl.sitemaps import Sitemaps
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.serialization import ItemReader, RequestCodec, Secrets
from scrapy_freshness.serialization.scrape_times import ScrapeTimes

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 30.0
_SUSPECT_SECONDS = 30.0  # for which a page that may be one of many waits for the others


class Run(ABC):
    """Builds the parts that a request passes, and keeps them moving."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        frontier: Frontier,
        queue: ScrapyQueue,
        secrets: Secrets,
    ) -> None:
        assert crawler.engine
        assert crawler.spider
        self.log: RunLog | None = None
        self.crawler, self.engine = crawler, crawler.engine
        self.context, self.config, self.fleet = context, context.config, context.fleet
        self.frontier, self.planner = frontier, Planner(context)
        self.changed = changed = Condition()
        self.client = client = StoreClient(self._commit)
        self.queues = queues = Queues(queue, context.worker)
        config, times = self.config, ScrapeTimes(self.config.clock)
        ignored = frozenset([*config.ignore_fields, *filter(None, [config.fetched_field])])
        links = LinkReader(crawler, RequestCodec(crawler.spider, secrets, ignored, times), secrets)
        obstacles = Obstacles(crawler, self.config, secrets, frontier, client)
        self.feeds = Feeds(crawler, self._on_export_error)
        self._ledger = ledger = Ledger(context, secrets) if config.keeps_items else None
        self.changes = (
            Changes(crawler, context, ledger, frontier.leases, client, self.feeds)
            if ledger
            else None
        )
        self._items = items = Items(
            crawler, config, ItemReader(ignored, times), ledger, client, links, secrets
        )
        self.requests = requests = Requests(crawler, context, queues, links, obstacles, changed)
        self.attempts = attempts = Attempts(
            crawler,
            context,
            frontier,
            client,
            requests,
            links,
            obstacles,
            self.feeds,
            items,
            changed,
        )
        self.responses = Responses(crawler, context, requests, attempts, links, obstacles, secrets)
        statuses = Statuses(crawler, context, frontier.judge, client, requests.due_series)
        self.output = SpiderOutput(
            crawler,
            context,
            FollowUps(frontier.callbacks, links, requests),
            queues,
            requests,
            attempts,
            statuses,
            items,
            changed,
        )
        self.sharing = Sharing(
            crawler, context, frontier, client, queues, requests, attempts, links
        )
        self.sitemaps = Sitemaps(crawler, context, self.planner, client, secrets)
        self.lost_pages = LostPages(
            crawler, context, frontier, self.planner, client, statuses, self.sitemaps
        )
        self.recovered: frozenset[int] = frozenset()
        """The missing workers whose pages a pass has gone back for."""

    @property
    def is_drained(self) -> bool:
        """Whether nothing is under way in this worker. Pages may be held back."""
        sharing, entry = self.sharing, self.requests.entry
        if self.requests.open.total() or entry.finished or not entry.settled:
            return False
        return not (sharing.may_claim and sharing.expects_pages)

    @property
    @abstractmethod
    def has_work(self) -> bool:
        """False lets the engine find the spider idle."""

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Whether the spider has no request that is still to be answered."""

    @abstractmethod
    async def steer(self) -> None:
        """Runs until the spider closes."""

    @abstractmethod
    async def finish(self, reason: str) -> None:
        """The engine has stopped fetching, and the pipelines are closed. The feeds are not."""

    @abstractmethod
    def unconfirmed(self) -> tuple[list[int], bool]:
        """The sealed deliveries, and whether no feed has failed since they began."""

    async def begin(self) -> None:
        """Call once the worker has joined a run, before the start requests."""
        await self.refresh_index()
        self._items.may_have_moved = len(self.planner.table) > 0 or self.config.continuous
        await self.redeliver()
        # A run that JOBDIR resumes has pages that it has answered, and others behind those.
        self.recovered = self.fleet.missing if self.fleet.leads else frozenset()
        self.requests.entry.source.retraces = bool(self.recovered)

    async def admit(self, visits: Sequence[Visit]) -> None:
        await self.client.call(self.frontier.admit, visits)

    async def refresh_index(self) -> None:
        self.requests.index = await self.client.call(self.planner.index)

    async def keep_moving(self) -> None:
        """Store what has piled up, and trade pages with the fleet."""
        saved, sharing, fleet = time.monotonic(), self.sharing, self.fleet
        while True:
            await self.changed.until(
                lambda: sharing.wants_pages or self._entry_is_due, TICK_SECONDS
            )
            if self._entry_is_due:
                self._settle_entry()
            self.attempts.settle_suspects(min(_SUSPECT_SECONDS, self.config.entry_interval))
            if fleet.outdated:
                await self.client.call(fleet.refresh)
            if sharing.wants_pages:
                await sharing.claim()
                self.changed.notify()
            await sharing.share()
            if time.monotonic() - saved > _SAVE_SECONDS:
                saved = time.monotonic()
                self.client.later(self.frontier.save)
            if self.client.pending:
                await self.client.flush()
            await self.send_changes()
            fleet.busy |= not self.is_drained
            fleet.hungry = sharing.room > 0 and not sharing.expects_pages
            self.publish_stats()

    def publish_stats(self) -> None:
        assert self.crawler.stats
        for name, amount in self.context.take_counts().items():
            self.crawler.stats.inc_value(f"freshness/{name}", amount)

    async def flush(self) -> None:
        """Store what the crawl has left, once it has stopped."""
        self.attempts.settle_entry()
        self.attempts.settle_suspects()
        await self.client.call(self.frontier.save)
        await self.send_changes()

    async def send_changes(self) -> None:
        if self.changes:
            await self.changes.send()

    async def redeliver(self) -> None:
        if self.changes and self.fleet.leads:
            await self.changes.redeliver()

    async def start_again(self, source: Source) -> None:
        """Have the spider give its start requests once more."""
        await self.refresh_index()
        self.requests.begin_pass(source)
        deferred_from_coro(self._feed_start_requests(with_items=source.steady))

    async def _feed_start_requests(self, *, with_items: bool) -> None:
        scraper = self.engine.scraper
        try:
            start = await scraper.spidermw.process_start()
            assert start is not None
            async for output in start:
                await next_turn()
                if compat.is_closing(self.engine):
                    return
                if isinstance(output, Request):
                    self.engine.crawl(output)
                elif with_items:
                    await scraper.start_itemproc_async(output, response=None)
        except StoppedError:
            pass
        except Exception:
            logger.exception("Error while reading the start requests again")

    @property
    def _entry_is_due(self) -> bool:
        entry = self.requests.entry
        return entry.answered and bool(entry.finished or not entry.settled)

    def _settle_entry(self) -> None:
        entry = self.requests.entry
        if not entry.failure and (failure := entry.find_failure()):
            logger.error("No revisits go out, because the entry chain failed at %s", failure)
            self.context.count("errors/entry")
            entry.failure = failure
        self.context.entry_failure = entry.failure
        entry.settled, self.sharing.may_claim = True, not entry.failure
        self.attempts.settle_entry()
        self.changed.notify()

    def _commit(self, visits: Sequence[Visit], items: Sequence[PageItems]) -> None:
        if self._ledger:
            self._ledger.note(items)
        self.frontier.commit(visits)

    def _on_export_error(self, response: object) -> None:
        self.output.refuse(response, "A feed refused an item.")
