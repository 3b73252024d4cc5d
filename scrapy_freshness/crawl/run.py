"""Builds the parts that a request passes, and keeps them moving. A subclass has the run's loop."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.utils.defer import deferred_from_coro

from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.askers import Askers
from scrapy_freshness.crawl.changes import Changes
from scrapy_freshness.crawl.coordinator import Coordinator
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.follow_ups import FollowUps
from scrapy_freshness.crawl.items import Items
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.lists import Lists
from scrapy_freshness.crawl.look_ahead import LookAhead
from scrapy_freshness.crawl.loop import TICK_SECONDS, Condition, Guard, next_turn
from scrapy_freshness.crawl.lost_pages import LostPages
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.output import SpiderOutput
from scrapy_freshness.crawl.own_requests import OwnRequests
from scrapy_freshness.crawl.page_hints import PageHints
from scrapy_freshness.crawl.page_rows import RowReader
from scrapy_freshness.crawl.places import Places
from scrapy_freshness.crawl.queries import PostQueries
from scrapy_freshness.crawl.queues import Queues, ScrapyQueue
from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.crawl.replay_check import ReplayCheck
from scrapy_freshness.crawl.request_check import RequestCheck
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.responses import Responses
from scrapy_freshness.crawl.routes import Routes
from scrapy_freshness.crawl.sitemaps import Sitemaps
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.crawl.visits import Visits
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.serialization import ItemReader, RequestCodec, Secrets
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.serialization.scrape_times import ScrapeTimes

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 30.0
_SUSPECT_SECONDS = 30.0  # for which a page that may be one of many waits for the others


class Run(ABC):
    _unpicked: FetchReason
    """The plan's word on a page for which no download is due at once."""

    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        queue: ScrapyQueue,
        secrets: Secrets,
        guard: Guard,
    ) -> None:
        crawler, config, spider = engine.crawler, context.config, engine.spider
        assert spider
        assert crawler.request_fingerprinter
        self.engine, self.spider, self.context, self.config = engine, spider, context, config
        self.frontier, self.planner = Frontier(context), Planner(context)
        self.changed = changed = Condition()
        self.client = client = StoreClient(self._commit, is_local=not context.store.shared)
        self.queues = queues = Queues(queue, context.worker)
        self.feeds = feeds = Feeds(
            crawler,
            lambda response: self.output.refuse(response),
            self.note_feed_fault,
            mends=config.emit == "changed",
        )
        times, judge = ScrapeTimes(config.clock), self.frontier.judge
        self.ignored = ignored = IgnoredFields(
            filter(None, [*config.ignore_fields, config.fetched_field])
        )
        codec = RequestCodec(spider, secrets, ignored, times)
        self._queries = queries = PostQueries(context.store)
        links = LinkReader(crawler.request_fingerprinter.fingerprint, codec, secrets, queries)
        obstacles = Obstacles(crawler.settings, config, secrets, self.frontier, client)
        self._ledger = ledger = Ledger(context, secrets, ignored) if config.keeps_items else None
        self.changes = ledger and Changes(crawler, context, ledger, client, feeds)
        self.check = check = ReplayCheck(engine, context, self.frontier.callbacks)
        has_jar = crawler.settings.getbool("COOKIES_ENABLED")
        self.askers = Askers(context.store, secrets, obstacles.tokens.was_handed, has_jar=has_jar)
        self.items = items = Items(
            engine, context, ItemReader(ignored, times), ledger, client, links, check
        )
        places, look_ahead = Places(links), LookAhead(engine, context.pauses, links)
        archive = self.frontier.archive
        self._lists = lists = Lists(
            engine, context, client, changed, look_ahead, self.planner, archive, self._decide_list
        )
        hints = PageHints(context, client, links, secrets)
        rows = RowReader(context, hints, links, secrets, places, lists, check, queries)
        self.requests = requests = Requests(
            engine, context, queues, links, obstacles, changed, places, lists
        )
        statuses = Statuses(crawler, context, judge, check.differs)
        self.visits = visits = Visits(
            engine,
            context,
            judge,
            client,
            requests,
            links,
            obstacles,
            statuses,
            feeds,
            items,
            check,
            lists,
            rows,
            self._admit,
            guard,
        )
        self.responses = Responses(
            engine, context, requests, visits, links, obstacles, self.askers, look_ahead
        )
        follow_ups = FollowUps(self.frontier.callbacks, links, lambda key: requests.index.get(key))
        self.output = SpiderOutput(
            engine,
            follow_ups,
            requests,
            visits,
            statuses,
            items,
            check,
            changed,
            lists,
            rows,
            RequestCheck(links, lists),
        )
        self.coordinator = Coordinator(
            engine, context, client, queues, requests, links, changed, self._hand_over
        )
        self.routes = Routes(codec.kind)
        own = OwnRequests(engine, context, client, self.routes)
        self.sitemaps = Sitemaps(crawler, context, self.planner, client, secrets, own)
        self.lost_pages = LostPages(context, self.frontier, self.planner, client, statuses, own)

    @property
    @abstractmethod
    def has_work(self) -> bool:
        """False lets the engine find the spider idle."""

    @abstractmethod
    async def steer(self) -> None:
        """The run's loop, which goes on until the spider closes."""

    @abstractmethod
    async def finish(self, reason: str) -> RunLog | None:
        """End the run. The engine has stopped and the pipelines are closed, but not the feeds."""

    @abstractmethod
    def leave(self, *, delivered: bool, failed: bool) -> bool:
        """Leave the fleet, on the store's thread. Returns whether every item was delivered."""

    @abstractmethod
    async def _admit(self, visits: Sequence[CrawlVisit]) -> None:
        """Have the frontier admit the visits."""

    async def begin(self) -> None:
        """Call once the worker has joined a run, before the start requests."""
        await self.refresh_index()
        await self.redeliver()
        # A run that JOBDIR resumes has pages that it has answered, and others behind those.
        if self.coordinator.needs_recovery:
            self.coordinator.note_recovery()
            self.requests.entry.begin(is_recovery_pass=True)

    async def refresh_index(self) -> None:
        self.requests.use_index(await self.client.call(self.planner.index, self._unpicked))
        self._lists.use_index(self.planner.lists)
        await self.client.call(self._queries.load)

    async def keep_moving(self) -> None:
        """Store what has piled up, and trade pages with the fleet."""
        saved, entry = time.monotonic(), self.requests.entry
        while True:
            await self.changed.until(
                lambda: entry.is_due or (self.has_work and self.coordinator.wants_pages),
                TICK_SECONDS,
            )
            if entry.is_due:
                self._settle_entry()
            self.visits.settle_suspects(min(_SUSPECT_SECONDS, self.config.entry_interval))
            if self.has_work:
                await self.coordinator.exchange()
            if time.monotonic() - saved > _SAVE_SECONDS:
                saved = time.monotonic()
                self.client.later(self.frontier.save)
            await self.flush()

    async def flush(self) -> None:
        """Store what has piled up, put out the changes that this finds, and publish the stats."""
        await self.client.flush()
        if self.changes:
            await self.changes.send()
        self.publish_stats()

    def publish_stats(self) -> None:
        for name, value in {
            **self.context.counts(),
            "verdict": self.context.health.verdict,
        }.items():
            compat.stats(self.engine.crawler).set_value(f"freshness/{name}", value)

    def note_feed_fault(self) -> None:
        self.context.health.fail(
            "feed", "A feed could not be written. The next run delivers what it lacks."
        )
        self.publish_stats()

    async def judge_health(self, *, reviews: bool) -> None:
        """Judge the run so far, or leave this worker's counts to the one that `reviews` it."""
        context, run = self.context, self.context.fleet.run
        if reviews:
            await self.client.call(context.health.review, run.id, carries_over=run.is_endless)
        else:
            await self.client.call(context.health.share, run.id, context.worker)

    async def wind_up(self) -> None:
        """Store what the crawl has left, once it has stopped."""
        for visit in self.requests.entry.take_finished():
            self.visits.conclude(visit)
        self.visits.settle_suspects()
        self._lists.close()
        self.client.later(self.frontier.save)
        self.client.later(self.askers.save)
        self.client.later(self._queries.load)
        await self.flush()

    async def redeliver(self) -> None:
        if self.changes and self.coordinator.leads:
            await self.changes.redeliver()

    async def read_hints(self) -> None:
        """Read the sitemaps and feeds, and check the lost pages that a budget has left over."""
        if not self.requests.entry.failure:
            await self.sitemaps.read()
            await self.lost_pages.check(self.sitemaps.pay)

    async def start_again(self, *, is_revisit: bool) -> None:
        """Have the spider give its start requests once more."""
        if not is_revisit:
            self._lists.close()
        await self.refresh_index()
        self.requests.begin_pass(is_revisit=is_revisit)
        deferred_from_coro(self._feed_start_requests(with_items=is_revisit))

    async def _feed_start_requests(self, *, with_items: bool) -> None:
        try:
            async for output in await compat.start(self.engine):
                await next_turn()
                if compat.is_closing(self.engine):
                    return
                if isinstance(output, Request):
                    self.engine.crawl(output)
                elif with_items:
                    await self.engine.scraper.start_itemproc_async(output, response=None)
        except Exception:
            logger.exception("Error while reading the start requests again")

    def _settle_entry(self) -> None:
        for visit in self.requests.entry.settle():
            self.visits.conclude(visit)
        if self.requests.entry.failure:
            self.requests.release(dict.fromkeys(self.queues.held, FetchReason.REPLAY))
        self.changed.notify()

    async def _decide_list(self, keys: Collection[int]) -> Mapping[int, FetchReason]:
        """The plan's word on the pages of a list that is downloaded together."""
        return {}

    def _hand_over(self, visits: Sequence[Visit]) -> None:
        self.frontier.hand_over(visits)

    def _commit(self, visits: Sequence[Visit], items: Sequence[PageItems]) -> None:
        if self._ledger:
            self._ledger.note(items)
        self.frontier.commit(visits)
        self.askers.note_committed(visits, self.context.fleet.run.id)
