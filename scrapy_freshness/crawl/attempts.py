"""Begins each page's visit when its request goes out, and ends it when its output is through."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_freshness.crawl import compat, pagination
from scrapy_freshness.crawl.entry import is_login_step
from scrapy_freshness.crawl.feeds import Feeds
from scrapy_freshness.crawl.fetch import Attempt, Fetch
from scrapy_freshness.crawl.items import Items
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.loop import Condition, StoppedError, next_turn
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import Output, Visit
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason

Admit = Callable[[Sequence[Visit]], Awaitable[None]]

_DOWNLOAD_SECONDS = 0.05  # for which a replay gives way to the callback before it


class Attempts:
    admit: Admit
    """Has the frontier admit a batch of visits. It depends on the mode, and never raises."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        frontier: Frontier,
        client: StoreClient,
        requests: Requests,
        links: LinkReader,
        obstacles: Obstacles,
        feeds: Feeds,
        items: Items,
        changed: Condition,
    ) -> None:
        assert crawler.engine
        self.callbacks_at_work = 0
        self._engine, self._config, self._count = crawler.engine, context.config, context.count
        self._outages, self._client, self._requests = frontier.judge.outages, client, requests
        self._links, self._obstacles, self._feeds, self._changed = links, obstacles, feeds, changed
        self._one_at_a_time = crawler.settings.getint("CONCURRENT_REQUESTS") == 1
        self._judge, self._items = frontier.judge, items
        self._waiting: list[tuple[Visit, Deferred[None]]] = []
        self._suspects: dict[Visit, Attempt] = {}

    @property
    def unsettled(self) -> bool:
        return bool(self._suspects or self._requests.entry.finished)

    def visit_for(self, fetch: Fetch, *, with_request: bool = False) -> Visit:
        link = None
        if not fetch.is_claimed:
            with_request |= self._config.stores_requests and bool(fetch.key)
            link = self._links.read(fetch, with_request=with_request)
        visit = Visit(fetch.key, link, fetch.reason, fetch.entry, fetch.shared)
        visit.retraces, visit.optional = fetch.source.retraces, fetch.optional
        return visit

    async def begin(self, fetch: Fetch) -> Attempt | None:
        """None if the request is to go no further."""
        request, requests, visit = fetch.request, self._requests, self.visit_for(fetch)
        if self._config.continuous and visit.link and visit.link.request == b"":
            requests.parked[visit.key] = request.copy()
        if fetch.key:
            await self._await_admission(visit)
        if visit.skipped:
            fetch.is_skipped = True
            return None
        attempt = Attempt(visit, fetch, request, dict(request.meta), self._feeds.faults)
        # While a login or the start pages fail, the site would not give what it gave.
        is_halted = (
            requests.entry.failure
            and visit.reason
            and (visit.entry or visit.reason.role == "revisited")
        )
        if not visit.reason or (is_halted and visit.stored and not fetch.source.steady):
            attempt.unused, visit.reason = list(visit.stored), FetchReason.NONE
        fetch.attempt = attempt
        self._obstacles.begin(attempt)
        self._count_download(attempt)
        return attempt

    async def _await_admission(self, visit: Visit) -> None:
        admitted: Deferred[None] = Deferred()
        self._waiting.append((visit, admitted))
        if len(self._waiting) == 1:
            deferred_from_coro(self._admit_waiting())
        await maybe_deferred_to_future(admitted)

    async def _admit_waiting(self) -> None:
        await next_turn()  # for the other requests that the engine has just sent
        waiting, self._waiting = self._waiting, []
        await self.admit([visit for visit, _ in waiting])
        if self._one_at_a_time:
            # A download would take long enough for that, and the spider's order depends on it.
            with suppress(StoppedError):
                await self._changed.until(lambda: not self.callbacks_at_work, _DOWNLOAD_SECONDS)
        for _, admitted in waiting:
            admitted.callback(None)

    def turn_to_download(self, attempt: Attempt) -> None:
        """The page's request has found no stored response after all."""
        attempt.unused, attempt.visit.reason = None, FetchReason.OTHER_REQUEST
        self._count_download(attempt)

    def may_download_instead(self, attempt: Attempt) -> bool:
        """Whether a failure may be owed to the stored response, so that a download is to decide."""
        visit = attempt.visit
        is_stored = attempt.unused is not None or bool(
            visit.download and visit.download.not_modified
        )
        # Under a budget, a page that fails on downloads too waits for its turn.
        is_hopeless = self._config.has_budget and visit.page.has(Flag.ERRED)
        is_stopped = compat.is_closing(self._engine) or self._requests.entry.failure
        return is_stored and not (attempt.earlier or is_hopeless or is_stopped)

    def release(self, fetch: Fetch) -> None:
        """One of a visit's fetches is over."""
        attempt, requests = fetch.attempt, self._requests
        if attempt is None:
            requests.entry.open -= fetch.entry
            if fetch.key and not fetch.is_claimed and fetch.optional:
                requests.skip(fetch)
        else:
            attempt.open -= 1
            if attempt.open == 0:
                self._end(attempt)
        requests.end(fetch)

    def _end(self, attempt: Attempt) -> None:
        visit = attempt.visit
        if attempt.feed_faults != self._feeds.faults and visit.output.emitted:
            visit.output.refused = "A feed failed."
        if attempt.fetch.entry:
            self._requests.entry.finish(attempt)
            self._changed.notify()
        elif self._outages.hold(visit):
            self._suspects[visit] = attempt
        else:
            self._conclude(attempt)

    def settle_entry(self) -> None:
        """Call when no visit of the entry chain is under way."""
        entry = self._requests.entry
        finished, entry.finished = entry.finished, []
        for attempt in finished:
            self._outages.judge_now(attempt.visit)
            self._conclude(attempt)

    def settle_suspects(self, older_than: float = 0.0, *, only_plain: bool = False) -> bool:
        """Conclude visits that were kept back in case of an outage. Whether there were any."""
        released = self._outages.release(older_than, only_plain=only_plain)
        for visit in released:
            self._conclude(self._suspects.pop(visit))
        return bool(released)

    def _conclude(self, attempt: Attempt) -> None:
        attempt.fetch.attempt = None  # the cycle would keep its bodies until a garbage collection
        if attempt.is_abandoned or self._try_again(attempt):
            return
        visit, fetch = attempt.visit, attempt.fetch
        if visit.passive:
            return
        if not visit.key:
            self._items.conclude(attempt)
            return
        self._count("requests/skipped", visit.download is None)
        if attempt.tell:
            attempt.tell()
        self._obstacles.seal(attempt)
        self._judge.quote(visit, self._obstacles.hide_secrets)
        self._judge.complete(visit)
        if attempt.unused is None and not visit.failed and visit.reached_spider:
            visit.is_login_step = is_login_step(attempt)
        if not (visit.failed or visit.output.error) and visit.reached_spider:
            visit.series = series_of(fetch, attempt)
        self._items.conclude(attempt)
        self._client.commit(visit)

    def _try_again(self, attempt: Attempt) -> bool:
        """Download a page whose replay has failed, or replay one whose download has."""
        visit, output = attempt.visit, attempt.visit.output
        unused = None
        if (output.error or output.incomplete) and self.may_download_instead(attempt):
            visit.reason, visit.download, visit.conditional = FetchReason.REPLAY_FAILED, None, False
        elif self._needs_last_response(attempt):
            assert visit.download
            visit.download.status = "unavailable"
            visit.download.reason = output.incomplete or visit.download.reason
            unused = list(visit.stored)
        else:
            return False
        first = attempt.fetch
        request = attempt.request.replace(meta=attempt.meta)
        fetch = Fetch(request, first.source, first.kind, first.key, visit.reason, first.spec)
        fetch.entry = first.entry
        fetch.is_repeat = first.is_repeat
        fetch.is_claimed = first.is_claimed
        fetch.series, fetch.variant = first.series, first.variant
        again = Attempt(visit, fetch, request, attempt.meta, attempt.feed_faults, unused)
        again.earlier, again.withheld, fetch.attempt = attempt, output.emitted.copy(), again
        visit.output = Output(emitted=output.emitted)
        self._obstacles.begin(again)
        if unused is None:
            self._count_download(again)
        return self._requests.send(fetch)

    def _needs_last_response(self, attempt: Attempt) -> bool:
        visit = attempt.visit
        if attempt.earlier or attempt.unused is not None or not (visit.failed and visit.stored):
            return False
        if attempt.obstacle is FetchReason.REFUSED or attempt.fetch.source.steady:
            return False
        if attempt.is_answered and not visit.page.has(Flag.EVER_ITEMS | Flag.EVER_REQUESTS):
            return False  # its callback has run, and never yields, so something may have come of it
        return not attempt.has_output and not compat.is_closing(self._engine)

    def _count_download(self, attempt: Attempt) -> None:
        visit, reason = attempt.visit, attempt.visit.reason
        if not (visit.key and reason):
            return
        if attempt.fetch.is_repeat:
            self._count("requests/untracked")
            self._count("requests/untracked/dont_filter")
        elif visit.undelivered and visit.page.has(Flag.FIRST) and reason.role == "revisited":
            self._count("requests/new")
        else:
            self._count(f"requests/{reason.role}")
            self._count(f"requests/{reason.role}/{reason.slug}", reason.role != reason.slug)


def series_of(fetch: Fetch, attempt: Attempt | None = None) -> int | None:
    """The paginated list that a page belongs to, as far as its parent and its own output tell."""
    source = fetch.source
    if fetch.is_claimed and attempt and attempt.visit.page.series:
        return None
    if fetch.series and (
        source.series or _is_list(source.items, source.requests, fetch.request.url)
    ):
        return fetch.series
    if attempt is None:
        return None
    output, url = attempt.visit.output, attempt.request.url
    begins_list = attempt.next_page and _is_list(
        len(output.items), len(output.links), attempt.next_page
    )
    # Start requests may name all of a list's pages, which then need not link to each other.
    is_numbered = len(output.items) > 1 and pagination.is_numbered(url)
    return pagination.series(url) if begins_list or is_numbered else 0


def _is_list(items: int, links: int, next_page: str) -> bool:
    """A product may well link to the one with the next number, but not to its own "page 2"."""
    return items + links > 2 and (items != 1 or pagination.is_numbered(next_page))
