"""Takes each request at the scheduler's door: which page it is for, and whether that can wait."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

from scrapy import Request, signals
from scrapy.crawler import Crawler

from scrapy_freshness.crawl import pagination
from scrapy_freshness.crawl.asked import Asked
from scrapy_freshness.crawl.entry import EntryChain
from scrapy_freshness.crawl.fetch import (
    FETCHED,
    KEY,
    STATUS,
    Attempt,
    Fetch,
    Scope,
    Source,
    current_scope,
)
from scrapy_freshness.crawl.links import LinkReader, is_robots_txt, repeat_key, untracked_reason
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.queues import Queues
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import ELSEWHERE, Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.index import KnownPage, PageIndex

_ROWS = 3
_SKIP = "skip_dupefilter_once"
_PASSWORD = re.compile(rb"passw|pwd|\bpass\b|secret", re.IGNORECASE)


class Requests:
    index: PageIndex

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        queues: Queues,
        links: LinkReader,
        obstacles: Obstacles,
        changed: Condition,
    ) -> None:
        self.entry = EntryChain(Source(), changed.notify)
        self.asked = Asked()
        self.active: dict[Request, Fetch] = {}
        """Those in the downloader."""
        self.open: Counter[bool] = Counter()
        """The fetches that are queued or under way, by whether their source is steady."""
        self.parked: dict[int, Request] = {}
        """In continuous mode, the requests that cannot be stored."""
        self.due_series: set[int] = set()
        """The paginated lists whose further pages have to be downloaded."""
        self.ended = 0
        """How many fetches are over."""
        self.keeps_order = False
        self._crawler, self._config, self._count = crawler, context.config, context.count
        self._queues = queues
        self._links = links
        self._obstacles = obstacles
        self._changed = changed
        self._concurrency = crawler.settings.getint("CONCURRENT_REQUESTS")
        self._obeys_robots = crawler.settings.getbool("ROBOTSTXT_OBEY")
        self._sending: Fetch | None = None

    def begin_pass(self, source: Source) -> None:
        """The spider is about to give its start requests again."""
        self.entry = EntryChain(source, self._changed.notify)
        self.asked.begin(source)
        self._queues.scrapy.forget_seen(only_steady=self.open[False] > 0)

    # Into the scheduler

    def offer(self, request: Request) -> bool:
        """False if the request is dropped as a duplicate."""
        if self._sending and self._sending.request is request:
            fetch, self._sending = self._sending, None
            return self._take_back(fetch)
        scope = current_scope()
        if scope:
            source = scope.source
        elif request is self.entry.request:
            source = self.entry.source
        else:
            source = Source(Flag.IDLE, steady=self._config.continuous)
        _drop_inherited(request, scope)
        fetch = Fetch(request, source, self._links.codec.kind(request))
        untracked = untracked_reason(request)
        if scope and (
            untracked == "method" or scope.follow_up is request or _retries(request, scope)
        ):
            return self._follow(fetch, scope)
        self._obstacles.note_link(request, scope.fetch.attempt if scope else None)
        if untracked:
            return self._send_untracked(fetch, untracked, scope)
        return self._offer_page(fetch, scope)

    def _offer_page(self, fetch: Fetch, scope: Scope | None) -> bool:
        request, source = fetch.request, fetch.source
        key = self._links.key(request)
        if source.origin == Flag.START and (request.dont_filter or _SKIP in request.meta):
            key = repeat_key(key, 0)
        fetch.key, fetch.spec = key, self._links.codec.passed_data(request)
        if scope:
            assert scope.fetch.attempt
            output = scope.fetch.attempt.visit.output
            output.links.add(key)
            output.handed += fetch.spec
        known = self.index.get(key) if source.steady else None
        # A worker that stays open has seen every known page, and may still have to act on it.
        if not known and self._is_duplicate(fetch):
            self._note_reached(key, source)
            return False
        if not source.kept and (repeat := self.asked.count(key, source)):
            self._name_repeat(fetch, repeat)
        known = self.index.get(fetch.key)
        if scope:
            self._note_kinship(fetch, scope, is_new=known is None)
        if source.entry:
            self.entry.consider(fetch, known)
        fetch.reason = fetch.reason or self._reason(fetch, known)
        fetch.optional = bool(known and known.optional)
        if source.steady and known and not self._matters_again(fetch, known):
            self.skip(fetch)
        elif fetch.reason is None and not self.keeps_order and fetch.key not in self._queues.held:
            self._queues.hold(fetch)
        else:
            self._start(fetch)
        return True

    def _note_reached(self, key: int, source: Source) -> None:
        """Another request brings this page to the spider, so it must not be made as a kept one."""
        if self._config.keep_unlinked and not source.kept:
            self.asked.add(key, source)

    def _reason(self, fetch: Fetch, known: KnownPage | None) -> FetchReason | None:
        if known is None or known.reason is FetchReason.NEW:
            return FetchReason.NEW
        if fetch.entry or (self._obeys_robots and is_robots_txt(fetch.request)):
            return FetchReason.ENTRY
        if fetch.request.meta.get("freshness_force"):
            return FetchReason.FORCED
        if self._config.mode == "full":
            return FetchReason.FULL
        if known.reason and known.reason is not FetchReason.FORCED:
            return known.reason
        if known.series in self.due_series:
            return FetchReason.PAGINATION
        # In continuous mode, revisits have times of their own.
        return FetchReason.NONE if self._config.continuous else None

    def _matters_again(self, fetch: Fetch, known: KnownPage) -> bool:
        """Whether a link to a page that is revisited on time needs to be looked at."""
        is_due = fetch.entry or fetch.reason is FetchReason.FORCED
        return bool(is_due or fetch.spec or not known.flags & Flag.HAS_REQUEST)

    def _name_repeat(self, fetch: Fetch, repeat: int) -> None:
        """Its page has been asked for already, and the duplicate filter has let it through."""
        key, own = fetch.key, self._links.key(fetch.request)
        fetch.key = repeat_key(own, repeat if own != key else repeat + (1 << 32))
        fetch.reason, fetch.is_repeat = FetchReason.REPEATED, True
        self.asked.add(fetch.key, fetch.source)
        self._obstacles.note_repeat(key)
        if key in self._queues.held:
            self.decide({key: FetchReason.REPEATED})

    def _note_kinship(self, fetch: Fetch, scope: Scope, *, is_new: bool) -> None:
        attempt, url = scope.fetch.attempt, fetch.request.url
        assert attempt
        attempt.visit.output.new_links += is_new
        previous = scope.fetch.request.url
        scope.stem = scope.stem or pagination.stem(previous)
        # Whatever its URL, the one request of a page of rows, for the same callback, is the next.
        source = scope.source
        is_chained = (
            source.requests == 1 and source.items >= _ROWS and fetch.kind == scope.fetch.kind
        )
        if is_chained or (url.startswith(scope.stem) and pagination.continues(url, previous)):
            attempt.next_page = url
            fetch.series = fetch.source.series or pagination.series(attempt.request.url)

    def _follow(self, fetch: Fetch, scope: Scope) -> bool:
        """Send a request as a part of the page that yields it."""
        request, earlier, attempt = fetch.request, scope.fetch, scope.fetch.attempt
        assert attempt
        if self._is_duplicate(fetch, attempt):
            return False
        output = attempt.visit.output
        if _retries(request, scope):
            # The callback asks for a retry, so the next response is the one that counts.
            fetch.key = earlier.key
            fetch.is_follow_up = earlier.is_follow_up
            fetch.variant = earlier.variant
            attempt.used = [each for each in attempt.used if each is not earlier.exchange]
            output.incomplete = ""
        else:
            fetch.is_follow_up = True
            output.follow_ups += 1
            output.posts += request.method != "GET"
            output.handed += self._links.codec.passed_data(request)
            attempt.logs_in |= attempt.fetch.entry and bool(_PASSWORD.search(request.body))
            self._obstacles.note_follow_up(request, attempt)
        fetch.attempt = attempt
        attempt.open += 1
        self._start(fetch)
        return True

    def _send_untracked(self, fetch: Fetch, why: str, scope: Scope | None) -> bool:
        if scope and scope.fetch.attempt:
            scope.fetch.attempt.visit.output.links.add(self._links.key(fetch.request))
        if self._is_duplicate(fetch) and not fetch.source.steady:
            return False
        self._count("requests/untracked")
        self._count(f"requests/untracked/{why}")
        fetch.reason, fetch.entry = FetchReason.UNTRACKED, fetch.source.origin == Flag.START
        self._start(fetch)
        return True

    def _is_duplicate(self, fetch: Fetch, attempt: Attempt | None = None) -> bool:
        """With `attempt`: for its redirect or follow-up, which it may have made before."""
        request = fetch.request
        seen = self._queues.scrapy.seen(request, steady=fetch.source.steady)
        if attempt:
            key, visit = self._links.fingerprint(request), attempt.visit
            is_first = key not in attempt.reached
            attempt.reached.add(key)
            tried_before = attempt.earlier is not None and key in attempt.earlier.reached
            # A page that only redirects to another has no content of its own.
            revisited = attempt.fetch.source.steady and not (
                visit.known and not visit.record.fingerprint
            )
            seen = seen and not (is_first and (tried_before or revisited))
        if seen:
            self._queues.scrapy.log_duplicate(request)
        return seen

    def _start(self, fetch: Fetch) -> None:
        self.open[fetch.source.steady] += 1
        self.entry.open += fetch.entry
        self._queues.push(fetch)

    def decide(self, decisions: Mapping[int, FetchReason | None]) -> None:
        """Let held pages go, in the order in which they came. None leaves one to its admission."""
        held = self._queues.held
        many = len(decisions) > len(held) // 4
        for key in [
            key for key in (held if many else decisions) if key in held and key in decisions
        ]:
            fetch = self._queues.release(key)
            fetch.reason = decisions[key]
            if fetch.optional and fetch.reason is FetchReason.NONE:
                self.skip(fetch)
            else:
                self._start(fetch)

    def skip(self, fetch: Fetch) -> None:
        self._count("requests/skipped")
        self._crawler.signals.send_catch_log(
            signals.request_dropped, request=fetch.request, spider=self._crawler.spider
        )

    def send(self, fetch: Fetch, schedule: Callable[[], object] | None = None) -> bool:
        """Schedule a request that the spider has not just yielded: a redirect, a retry, a second
        attempt or a stored request. False if Scrapy drops it, as off site or as a duplicate.
        """
        assert self._crawler.engine
        self._sending, queued = fetch, len(self._queues)
        try:
            schedule() if schedule else self._crawler.engine.crawl(fetch.request)
        finally:
            self._sending = None
        return len(self._queues) > queued

    def _take_back(self, fetch: Fetch) -> bool:
        request, attempt = fetch.request, fetch.attempt
        if attempt is None or not fetch.has_left:
            self._queues.scrapy.seen(request, steady=fetch.source.steady)
            self._start(fetch)
            return True
        if self._is_duplicate(fetch, attempt):
            fetch.landing = self._links.fingerprint(request)
            return False
        if fetch.landing == ELSEWHERE:  # so it is a redirect
            key = self._links.fingerprint(request)
            fetch.landing = 0 if key == fetch.key else key
            if not request.dont_filter:
                self._note_reached(key, fetch.source)
        self._queues.push(fetch)
        return True

    # Out of it

    def next_request(self) -> Request | None:
        if self._queues.is_pressed:
            self._changed.notify()
            return None
        fetch = self._queues.pop()
        if isinstance(fetch, Fetch):
            self.active[fetch.request], fetch.has_left = fetch, True
            return fetch.request
        return fetch

    def end(self, fetch: Fetch) -> None:
        """The fetch is over, with or without a response."""
        steady = fetch.source.steady
        self.open[steady] -= 1
        self.ended += 1
        if fetch.entry or not self.open[steady] or len(self._queues) < self._concurrency:
            self._changed.notify()


def _drop_inherited(request: Request, scope: Scope | None) -> None:
    """Spiders pass `meta=response.meta` on, and with it what was said of another page."""
    meta = request.meta
    meta.pop(STATUS, None)
    meta.pop(FETCHED, None)
    if scope and KEY in meta:
        parent = scope.fetch.request
        if meta[KEY] == parent.meta.get(KEY) and request.url != parent.url:
            del meta[KEY]


def _retries(request: Request, scope: Scope) -> bool:
    """With Scrapy's helper, or by yielding nothing but its own request again."""
    earlier = scope.fetch.request
    if request.url != earlier.url:
        return False
    if request.meta.get("retry_times", 0) > earlier.meta.get("retry_times", 0):
        return True
    is_alone = request.dont_filter and (scope.source.requests, scope.source.items) == (1, 0)
    own, others = (
        (each.method, each.body, each.callback, each.cb_kwargs, each.meta.get("cookiejar"))
        for each in (request, earlier)
    )
    return is_alone and own == others
