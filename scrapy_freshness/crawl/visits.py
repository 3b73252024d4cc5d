"""Begins each page's visit when its request goes out, and ends it when its output is through."""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.entry import is_login_step
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.items import Items
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.lists import Lists
from scrapy_freshness.crawl.loop import Guard, next_turn
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.page_rows import RowReader
from scrapy_freshness.crawl.records import CrawlVisit, Fetch
from scrapy_freshness.crawl.replay_check import ReplayCheck
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.judge import Judge
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.serialization.meta import data_meta
from scrapy_freshness.stores.protocol import Leased

_MOST_SUSPECT_BYTES = 32 << 20  # of bodies: after a redesign, every page is a suspect
_AHEAD_OF_ALL = 1 << 30


class Visits:
    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        judge: Judge,
        client: StoreClient,
        requests: Requests,
        links: LinkReader,
        obstacles: Obstacles,
        statuses: Statuses,
        feeds: Feeds,
        items: Items,
        check: ReplayCheck,
        lists: Lists,
        rows: RowReader,
        admit: Callable[[Sequence[CrawlVisit]], Awaitable[None]],
        guard: Guard,
    ) -> None:
        """`admit` has the frontier admit a batch of visits."""
        self._lists, self._rows, self._guard = lists, rows, guard
        self._engine, self._config, self._count = engine, context.config, context.count
        self._judge, self._client, self._requests, self._admit = judge, client, requests, admit
        self._links, self._obstacles, self._statuses = links, obstacles, statuses
        self._feeds, self._items, self._check = feeds, items, check
        self._waiting: dict[CrawlVisit, Deferred[None]] = {}
        self.suspects: dict[CrawlVisit, float] = {}
        """The ended visits that wait to see whether they are part of an outage, and since when."""

    async def begin(self, fetch: Fetch) -> bool:
        """Admit a visit whose own request has reached the downloader. False if it is dropped."""
        visit = fetch.visit
        visit.request, visit.meta = fetch.request, dict(fetch.request.meta)
        if not visit.is_claimed:
            with_request = self._config.stores_requests and bool(visit.key)
            visit.link = self._links.read(visit, with_request=with_request)
        is_listed = visit.page.pagination_id and not self._requests.entry.failure
        if is_listed and not await self._guard(lambda: self._lists.prepare(visit)):
            visit.state = State.DROPPED
        elif visit.key:
            admitted = self._waiting[visit] = Deferred()
            if len(self._waiting) == 1:
                deferred_from_coro(self._admit_waiting())
            await maybe_deferred_to_future(admitted)
        else:
            visit.load(Leased(0, None, None, None), State.ANSWERING)
            visit.begin_attempt(FetchReason.UNTRACKED)
        if goes_on := visit.state is not State.DROPPED:
            visit.feed_faults = self._feeds.faults
            self._obstacles.begin(visit)
            self._rows.begin(fetch)
            if visit.received and visit.is_replay:
                self._copy_data(visit, fetch.request)
            self._count_download(visit)
        return goes_on

    async def _admit_waiting(self) -> None:
        await next_turn()  # for the other requests that the engine has just sent
        waiting, self._waiting = self._waiting, {}
        is_done = await self._guard(lambda: self._admit(list(waiting)))
        for visit, admitted in waiting.items():
            visit.state = visit.state if is_done else State.DROPPED
            admitted.callback(None)

    def turn_to_download(self, visit: CrawlVisit) -> None:
        """A replay has found no stored response to the page's request, which went to the site."""
        visit.is_replay, visit.unused, visit.reason = False, [], FetchReason.OTHER_REQUEST
        self._count_download(visit)

    def may_download_instead(self, visit: CrawlVisit) -> bool:
        """Whether a failure may be owed to the stored response, so that a download is to decide."""
        is_stored = visit.is_replay or (visit.download and visit.download.not_modified)
        # Under a budget, a page that fails on downloads too waits for its turn.
        is_hopeless = self._config.has_budget and visit.page.has(Flag.ERRED)
        is_stopped = compat.is_closing(self._engine) or self._requests.entry.failure
        return bool(is_stored and visit.attempts == 1 and not (is_hopeless or is_stopped))

    def is_checked(self, visit: CrawlVisit) -> bool:
        """Whether it is a replay whose items are compared with the last, and may be withheld."""
        is_replay = visit.is_replay and visit.state is State.ANSWERING
        return bool(is_replay and self.may_download_instead(visit))

    def release(self, fetch: Fetch) -> None:
        """One of a visit's fetches is over. With the last, the visit ends."""
        visit = fetch.visit
        visit.open -= 1
        if visit.open:
            return
        self._requests.end(visit)
        if visit.reason is FetchReason.SKIP and not visit.is_claimed:
            self._requests.skip(visit.request)
        if visit.state is State.DROPPED:
            self._check.stop_awaiting(visit)
            self._lists.end(visit)
            return
        self._lists.note_over(visit)
        for request in visit.awaited:
            self._requests.untrack(request)
        if visit.feed_faults != self._feeds.faults and visit.emitted:
            visit.refused = "A feed failed."
        if visit.entry:
            return  # the entry chain keeps it
        if visit.download and visit in self._judge.outages.suspects:
            self._check.stop_awaiting(visit)
            self.suspects[visit], document = time.monotonic(), visit.download.document
            visit.download.document = document and document.bare()
        else:
            self.conclude(visit)

    def settle_suspects(self, older_than: float = 0.0, *, only_rewrites: bool = False) -> bool:
        """Conclude suspects, and the oldest in any case if they take too much memory.

        Returns whether there were any. `only_rewrites` leaves those that need company.
        """
        count, excess = len(self.suspects), sum(map(_size, self.suspects)) - _MOST_SUSPECT_BYTES
        for visit, since in list(self.suspects.items()):
            is_clear = not only_rewrites or self._judge.outages.is_lone_rewrite(visit)
            if excess > 0 or (is_clear and time.monotonic() - since >= older_than):
                excess -= _size(visit)
                del self.suspects[visit]
                self.conclude(visit)
        return len(self.suspects) < count

    def conclude(self, visit: CrawlVisit) -> None:
        """Give an ended visit a second attempt if it needs one, and else have it committed."""
        self._judge.outages.settle(visit)
        self._statuses.revise(visit)
        if self._try_again(visit):
            return
        if visit.state is State.LINKS_ONLY:
            self._lists.end(visit)
            return
        if visit.key:
            self._count("requests/skipped", visit.download is None)
            self._statuses.announce_final(visit, *visit.unannounced)
            self._check.conclude(visit)
            self._obstacles.seal(visit)
            self._judge.complete(visit, self._obstacles.secrets.hide_all)
            visit.is_login_step = is_login_step(visit)
            self._rows.conclude(visit)
            self._client.commit(visit)
            self._lists.end(visit)
        self._items.conclude(visit)

    def _try_again(self, visit: CrawlVisit) -> bool:
        """Download after a failed or doubted replay, and replay after a failed download."""
        is_doubted = visit.attempts == 1 and self._check.doubts(visit)
        if is_doubted or ((visit.error or visit.incomplete) and self.may_download_instead(visit)):
            if is_doubted:
                self._check.begin_second_attempt(visit)
            visit.download, visit.conditional = None, False
            visit.begin_attempt(FetchReason.UNTRUE if is_doubted else FetchReason.REPLAY_FAILED)
            self._count_download(visit)
        elif (download := visit.download) and self._needs_last_response(visit):
            download.status, download.detail = "unavailable", visit.incomplete or download.detail
            visit.begin_attempt(visit.reason, replay=True)
        else:
            return False
        priority = visit.request.priority  # other replays may be waiting for this download
        request = visit.request.replace(
            meta=visit.meta, priority=priority + _AHEAD_OF_ALL * is_doubted
        )
        if visit.passed and self._links.codec.passed_data(request) != visit.received:
            request = request.replace(cb_kwargs=visit.passed[0], meta=visit.meta | visit.passed[1])
            self._copy_data(visit, request)
        visit.request = request
        is_sent = self._requests.send(
            Fetch(request, visit, visit.caller, visit.callback_name, variant=visit.variant)
        )
        request.priority = priority
        return is_sent

    def _copy_data(self, visit: CrawlVisit, request: Request) -> None:
        """Keep the data that a request passes on, since a callback may add to a half-built item."""
        data, spider = (request.cb_kwargs, data_meta(request.meta)), self._engine.spider
        with suppress(Exception):  # whatever the data's own classes raise
            visit.passed = copy.deepcopy(data, {id(spider): spider})

    def _needs_last_response(self, visit: CrawlVisit) -> bool:
        # A callback that has run, and never yields, may have made something else of the response.
        has_run = visit.is_answered and not visit.page.has(Flag.EVER_ITEMS | Flag.EVER_REQUESTS)
        has_replayed = visit.attempts > 1 and not self._check.doubts(visit)
        is_over = has_replayed or visit.is_replay or compat.is_closing(self._engine)
        is_needless = (
            visit.is_used or visit.obstacle is FetchReason.REFUSED or visit.caller.is_revisit
        )
        has_stand_in = visit.stored and visit.may_stand_in
        return bool(visit.failed and has_stand_in and not (has_run or is_over or is_needless))

    def _count_download(self, visit: CrawlVisit) -> None:
        if not (visit.key and visit.reason.is_download):
            return
        group, stat = visit.reason.group, visit.reason.stat
        if visit.is_repeat:
            group, stat = "untracked", "untracked/dont_filter"
        elif visit.delivery == "lost" and visit.page.has(Flag.FIRST) and visit.reason.is_revisit:
            group = stat = "new"
        for name in {group, stat}:
            self._count(f"requests/{name}")


def _size(visit: CrawlVisit) -> int:
    return sum(len(each.body) for each in (*visit.stored, *visit.used))
