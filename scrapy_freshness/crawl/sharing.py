"""Takes pages from the store's queue, and leaves a backlog there for workers that have none."""

import time
from dataclasses import replace

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.attempts import Attempts, series_of
from scrapy_freshness.crawl.fetch import Fetch, Source
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.queues import Queues
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.serialization import UnstorableError

_POLL_SECONDS = 0.1
_PAUSE_SECONDS = 1.0  # after a backlog has turned out to be of requests that cannot be stored
_SOLO_CLAIM = 500  # enough for Scrapy's queue to keep many hosts busy
_MOST_SHARED = 1000


class Sharing:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        frontier: Frontier,
        client: StoreClient,
        queues: Queues,
        requests: Requests,
        attempts: Attempts,
        links: LinkReader,
    ) -> None:
        assert crawler.engine
        self.may_claim = False
        """Whether this worker has logged in, so that it can take any page."""
        self.expects_pages = False
        """Whether the store's queue may hold some."""
        self.has_shared = False
        self._engine, self._context, self._fleet = crawler.engine, context, context.fleet
        self._frontier, self._client, self._queues = frontier, client, queues
        self._requests, self._attempts, self._links = requests, attempts, links
        self._concurrency = crawler.settings.getint("CONCURRENT_REQUESTS") or 16
        self._claimed = self._next_share = time.monotonic()

    @property
    def room(self) -> int:
        """How many pages it could claim. Beside others, it takes only what can go out at once."""
        if self._fleet.others:
            room = self._concurrency - self._requests.open.total()
        else:
            room = _SOLO_CLAIM * (len(self._queues) < self._concurrency)
        return max(room, 0) * self.may_claim

    @property
    def wants_pages(self) -> bool:
        # Alone in a batch run, nobody else can queue a page. But a dead worker's come back.
        polls = self._context.config.continuous or len(self._fleet.run.workers) > 1
        is_time = polls and time.monotonic() - self._claimed > _POLL_SECONDS
        return self.room > 0 and (self.expects_pages or is_time)

    async def claim(self) -> None:
        leases = self._frontier.leases
        self._claimed = time.monotonic()
        expected = self.expects_pages
        claims = await self._client.call(leases.claim, self.room)
        self.expects_pages = claims is not None or (self.expects_pages and not expected)
        if compat.is_closing(self._engine):
            return  # they go back to the queue when this worker leaves
        unusable = []
        for key, data, reason in claims or ():
            try:
                request = self._links.codec.thaw(data)
            except UnstorableError:
                request = None
            if not (request and self.send(key, request, reason)):
                unusable.append(key)
        if unusable:
            self._client.later(leases.give_up, unusable)

    def send(self, key: int, request: Request, reason: FetchReason) -> bool:
        """Make a page's request again. False if the spider would not, as for another domain."""
        known = self._requests.index.get(key)
        source = Source(steady=self._context.config.continuous, kept=bool(known and known.kept))
        if not self._context.config.continuous:
            source = replace(
                source, retraces=False, origin=(known.flags if known else 0) & Flag.IDLE
            )
        fetch = Fetch(
            request, source, self._links.codec.kind(request), key, reason, is_claimed=True
        )
        fetch.optional = bool(known and known.optional)
        return self._requests.send(fetch)

    async def share(self) -> None:
        """So that a worker who finds many pages is not left alone with them."""
        surplus = len(self._queues) - self._concurrency
        if surplus <= 0 or time.monotonic() < self._next_share or not self._fleet.others_hungry:
            return
        if (await self._client.call(self._context.store.queued))[0]:
            return
        given, kept = [], []
        for _ in range(min(len(self._queues) - self._concurrency, _MOST_SHARED)):
            if not isinstance(fetch := self._queues.pop(), Fetch):
                break
            is_free = fetch.key and not (
                fetch.attempt or fetch.entry or fetch.is_claimed or fetch.is_repeat
            )
            is_free = is_free and fetch.reason is not None and not fetch.source.retraces
            visit = self._attempts.visit_for(fetch, with_request=True) if is_free else None
            if visit and visit.link and visit.link.request:
                visit.series = series_of(fetch)
                given.append((fetch, visit))
            else:
                kept.append(fetch)
        for fetch in reversed(kept):
            self._queues.push(fetch)
        if len(kept) > len(given):
            self._next_share = time.monotonic() + _PAUSE_SECONDS
        if given:
            await self._client.call(self._frontier.hand_over, [visit for _, visit in given])
            self.expects_pages = self.has_shared = True
            for fetch, _ in given:
                self._requests.end(fetch)
