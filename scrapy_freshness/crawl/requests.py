"""Takes each request at the scheduler's door: which page it is for, and whether that can wait."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine

from scrapy_freshness.crawl.asked import Asked
from scrapy_freshness.crawl.entry import EntryChain
from scrapy_freshness.crawl.follow_ups import retries
from scrapy_freshness.crawl.links import (
    VERSION,
    LinkReader,
    is_robots_txt,
    repeat_key,
    version_digest,
)
from scrapy_freshness.crawl.lists import Lists
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.places import Places
from scrapy_freshness.crawl.queues import Queues
from scrapy_freshness.crawl.records import (
    FETCHED,
    KEY,
    STATUS,
    Caller,
    CrawlVisit,
    Fetch,
    Stage,
    current_callback,
)
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import Conditions, Demand, decide
from scrapy_freshness.pages.page import ELSEWHERE, Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import LEAST_LISTED
from scrapy_freshness.planner.index import PARENT_BITS, PageIndex
from scrapy_freshness.serialization.sent import has_stand_in, logs_in

_UNFILTERED = "skip_dupefilter_once"
_DUE_AT_ONCE = FetchReason.FORCED, FetchReason.REPEATED, FetchReason.OUTDATED


class Requests:
    index: PageIndex

    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        queues: Queues,
        links: LinkReader,
        obstacles: Obstacles,
        changed: Condition,
        places: Places,
        lists: Lists,
    ) -> None:
        self._places, self._lists, self._health = places, lists, context.health
        self.entry = EntryChain(changed.notify, self._note_entry_failure)
        self.active: dict[Request, Fetch] = {}
        """Those in the downloader."""
        self.open: Counter[bool] = Counter()
        """The visits that are queued or under way, by `Caller.is_revisit`."""
        self.ended = 0
        """How many visits are over."""
        self._engine, self._config, self._count = engine, context.config, context.count
        self._queues, self._links, self._obstacles = queues, links, obstacles
        self._changed, self.asked = changed, Asked()
        self._obeys_robots, self._holds = engine.settings.getbool("ROBOTSTXT_OBEY"), True
        self._sending: Fetch | None = None

    @property
    def conditions(self) -> Conditions:
        full, only_changes = self._config.mode == "full", self._config.emit == "changed"
        return Conditions(full, only_changes, bool(self.entry.failure))

    @property
    def are_kept(self) -> bool:
        """Whether some stay in memory for long: held back, or parked by a crawl that stays open."""
        return bool(self._queues.held) or self._config.continuous

    def use_index(self, index: PageIndex) -> None:
        self.index = index

    def keep_order(self) -> None:
        """Hold no page back from now on. The plan then decides each at its admission."""
        self._holds = False

    def begin_pass(self, *, is_revisit: bool) -> None:
        """The spider is about to give its start requests again: as revisits, or for a pass."""
        self.entry.begin(is_revisit=is_revisit, is_recovery_pass=not is_revisit)
        self.asked = self.asked if is_revisit else Asked()
        self.asked.begin_revisits()
        if not (is_revisit and self.open[False]):
            self._queues.scrapy.forget_seen()

    def _note_entry_failure(self, finding: str) -> None:
        self._count("errors/entry")
        self._health.fail("entry", finding)

    # Into the scheduler

    def offer(self, request: Request) -> bool:
        """Queue, hold or skip a request. False if it is dropped as a duplicate."""
        if self._sending and self._sending.request is request:
            return self._requeue(self._sending)
        if parent := current_callback():
            caller = parent.callee
        elif request is self.entry.start_output:
            caller = self.entry.caller
        else:
            caller = Caller(Flag.IDLE, is_revisit=self._config.continuous)
        _drop_inherited(request, parent)
        untracked = self._links.untracked_reason(request)
        is_follow_up = untracked == "method" or request in caller.follow_ups
        if parent and (is_follow_up or retries(request, parent)):
            return self._follow(request, parent)
        is_replay = parent and parent.is_stored and parent.visit.attempts == 1
        if parent and is_replay and not self.entry.failure and has_stand_in(request):
            parent.visit.incomplete = "A request needs a token from a download of its page."
            return False
        self._obstacles.tokens.note_link(request, parent.visit if parent else None)
        key = self._links.key(request)
        if caller.origin == Flag.START and (request.dont_filter or _UNFILTERED in request.meta):
            key = repeat_key(key, 0)
        if parent and key in parent.visit.earlier_links and request.dont_filter:
            parent.visit.links.add(key)
            return False  # the visit's first attempt has sent it
        if untracked:
            if parent:
                parent.visit.links.add(key)
            return self._offer_untracked(request, caller, untracked)
        return self._offer_page(key, request, caller, parent)

    def _offer_page(self, key: int, request: Request, caller: Caller, parent: Fetch | None) -> bool:
        known, received = self.index.get(key), self._links.codec.passed_data(request)
        # A worker that stays open has seen every known page, and may still have to act on it.
        is_duplicate = not (known and caller.is_revisit) and self._queues.scrapy.seen(request)
        name = self._links.codec.kind(request)
        if parent:
            is_new = not (known or is_duplicate)
            is_found_here = known.parent == caller.parent & PARENT_BITS if known else is_new
            is_found_here = is_found_here and key not in parent.visit.links
            parent.visit.found += is_found_here
            parent.visit.listed += is_found_here and name != parent.callback_name
            caller.is_index |= name != parent.callback_name or parent.visit.found >= LEAST_LISTED
            parent.visit.is_index |= caller.is_index
            parent.visit.links.add(key)
            parent.visit.new_links += is_new
            parent.visit.cb_data_digest += received
        if is_duplicate:
            self._note_reached(key, caller)
            return False
        if repeat := self.asked.count(key, caller):
            self._obstacles.note_repeat(key)
            self.release({key: FetchReason.REPEATED})
            own = self._links.key(request)
            key = repeat_key(own, repeat if own != key else repeat + (1 << 32))
            self.asked.add(key, caller)
        page = (self.index.get(key) if repeat else known) or Summary()
        visit = self._visit(
            key, page, request, caller, name, received=received, is_repeat=bool(repeat)
        )
        self._places.mark(visit, parent)
        self._lists.note_asked(visit)
        if caller.entry:
            self.entry.consider(visit)
        fetch = Fetch(request, visit, caller, name)
        pick = self._decide(visit, FetchReason.REPEATED if repeat else FetchReason(page.reason))
        # A link to a page that is revisited on time matters only if it brings something.
        is_due = visit.entry or received or pick in _DUE_AT_ONCE or self._lists.awaits(visit)
        is_held = self._holds and not page.pagination_id and key not in self._queues.held
        if caller.is_revisit and page.has(Flag.HAS_REQUEST) and not is_due:
            self.skip(request)
        elif pick is FetchReason.PENDING and is_held:
            self._queues.hold(fetch)
        else:
            self._start(fetch)
        return True

    def _offer_untracked(self, request: Request, caller: Caller, why: str) -> bool:
        if not caller.is_revisit and self._queues.scrapy.seen(request):
            return False
        self._count("requests/untracked")
        self._count(f"requests/untracked/{why}")
        visit = self._visit(0, Summary(), request, caller, self._links.codec.kind(request))
        visit.entry = caller.origin == Flag.START
        return self._start(Fetch(request, visit, caller, visit.callback_name))

    def _visit(
        self, key: int, page: Summary, request: Request, caller: Caller, name: str, **more: Any
    ) -> CrawlVisit:
        return CrawlVisit(
            key,
            page,
            Demand(),
            is_recovery_pass=caller.is_recovery_pass,
            request=request,
            caller=caller,
            callback_name=name,
            **more,
        )

    def _decide(self, visit: CrawlVisit, pick: FetchReason) -> FetchReason:
        """Ask `decide` by the index, to know where the request waits. Admission asks for good."""
        is_needed = visit.entry or (self._obeys_robots and is_robots_txt(visit.request))
        meta = visit.request.meta
        is_outdated = (
            meta.get(VERSION) is not None and version_digest(meta[VERSION]) != visit.page.version
        )
        demand = Demand(pick, is_needed, bool(meta.get("freshness_force")), outdated=is_outdated)
        visit.demand = demand._replace(pick=decide(visit.page, demand, self.conditions))
        return visit.demand.pick

    def _note_reached(self, key: int, caller: Caller) -> None:
        """Another request brings this page to the spider, so it must not be made as a kept one."""
        if self._config.keep_unlinked:
            self.asked.add(key, caller)

    def _follow(self, request: Request, parent: Fetch) -> bool:
        """Queue a request as a part of the page that yields it."""
        visit = parent.visit
        fetch = Fetch(request, visit, parent.callee, self._links.codec.kind(request), True)
        if self._was_sent(fetch):
            return False
        if retries(request, parent):  # so the next response is the one that counts
            fetch.is_follow_up, fetch.variant = parent.is_follow_up, parent.variant
            visit.used = [each for each in visit.used if each is not parent.exchange]
            visit.incomplete = ""
        else:
            visit.follow_ups += 1
            visit.posts += request.method != "GET"
            visit.cb_data_digest += self._links.codec.passed_data(request)
            visit.logs_in |= logs_in(request)
            self._obstacles.tokens.note_follow_up(request, visit)
        return self._start(fetch)

    def _was_sent(self, fetch: Fetch) -> bool:
        """Whether a redirect or follow-up is a duplicate. An earlier attempt's does not count."""
        visit, request, key = fetch.visit, fetch.request, self._links.fingerprint(fetch.request)
        last, visit.reached[key] = visit.reached.get(key, 0), visit.attempts
        if visit.caller.is_revisit:
            # A page without content of its own only redirects to one that another request brings.
            only_redirects = key == visit.page.redirect_key and not visit.record.fingerprint
            return not request.dont_filter and (last == visit.attempts or only_redirects)
        return last in (0, visit.attempts) and self._queues.scrapy.seen(request)

    def _start(self, fetch: Fetch) -> bool:
        if not (visit := fetch.visit).open:
            self.open[visit.caller.is_revisit] += 1
            if visit.entry:
                self.entry.start()
        visit.open += 1
        self._queues.push(fetch)
        return True

    def release(self, picks: Mapping[int, FetchReason]) -> None:
        """Let held pages go with the plan's word on them, in the order in which they came."""
        held = self._queues.held
        for key in [
            k for k in (held if len(picks) > len(held) // 4 else picks) if k in held and k in picks
        ]:
            fetch = self._queues.release(key)
            if self._decide(fetch.visit, picks[key]) is FetchReason.SKIP:
                self.skip(fetch.request)
            else:
                self._start(fetch)

    def skip(self, request: Request) -> None:
        self._count("requests/skipped")
        spider = self._engine.spider
        self._engine.signals.send_catch_log(signals.request_dropped, request=request, spider=spider)

    def send(self, fetch: Fetch, schedule: Callable[[Request], object] | None = None) -> bool:
        """Schedule a request that the spider has not just yielded: a redirect, a retry, a second
        attempt or a stored request. False if Scrapy drops it, as off site or as a duplicate.
        """
        self._sending, queued = fetch, len(self._queues)
        try:
            (schedule or self._engine.crawl)(fetch.request)
        finally:
            self._sending = None
        return len(self._queues) > queued

    def send_stored(self, key: int, request: Request, pick: FetchReason) -> bool:
        """Make a page's request again. False if the spider would not, as for another domain."""
        page, name = self.index.get(key) or Summary(), self._links.codec.kind(request)
        caller = Caller(
            page.flags & Flag.IDLE, False, self._config.continuous, kept=page.has(Flag.KEPT)
        )
        visit = self._visit(key, page, request, caller, name, is_claimed=True)
        visit.demand = Demand(pick)
        return self.send(Fetch(request, visit, caller, name))

    def _requeue(self, fetch: Fetch) -> bool:
        request, caller, self._sending = fetch.request, fetch.caller, None
        if fetch.stage is Stage.QUEUED:
            if not caller.is_revisit:
                self._queues.scrapy.seen(request, log=False)
            return self._start(fetch)
        key = self._links.fingerprint(request)
        if self._was_sent(fetch):
            fetch.redirect_key = key
            return False
        if fetch.redirect_key == ELSEWHERE:  # so it is a redirect
            fetch.redirect_key = 0 if key == fetch.visit.key else key
            if not request.dont_filter:
                self._note_reached(key, caller)
        self._queues.push(fetch)
        return True

    # Out of it

    def next_request(self) -> Request | None:
        if self._queues.is_pressed:
            self._changed.notify()
            return None
        fetch = self._queues.pop()
        return self.track(fetch).request if isinstance(fetch, Fetch) else fetch

    def track(self, fetch: Fetch) -> Fetch:
        """The fetch enters the downloader."""
        self.active[fetch.request], fetch.stage = fetch, Stage.MIDDLEWARES
        return fetch

    def untrack(self, request: Request) -> Fetch | None:
        """The request has left the downloader. Returns its fetch, if it has one."""
        return self.active.pop(request, None)

    def end(self, visit: CrawlVisit) -> None:
        """The visit's last fetch is over, with or without a response."""
        self.open[visit.caller.is_revisit] -= 1
        self.ended += 1
        if visit.entry:
            self.entry.finish(visit)
        if visit.entry or len(self._queues) < self._engine.downloader.total_concurrency + 1:
            self._changed.notify()


def _drop_inherited(request: Request, parent: Fetch | None) -> None:
    """Take out what `meta=response.meta` has passed on about another page."""
    meta = request.meta
    meta.pop(STATUS, None)
    meta.pop(FETCHED, None)
    is_other_page = parent and KEY in meta and request.url != parent.request.url
    if parent and is_other_page and meta[KEY] == parent.request.meta.get(KEY):
        del meta[KEY]
