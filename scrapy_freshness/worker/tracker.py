"""Follows each request from the scheduler's door until its page can be committed."""

import itertools
import re
from collections.abc import Callable
from typing import Literal, Protocol

from scrapy import Request, signals
from scrapy.crawler import Crawler

from scrapy_freshness.capture import RequestCodec, Secrets, UnstorableError
from scrapy_freshness.frontier import Decision, Frontier, Visit
from scrapy_freshness.frontier.page import Flag
from scrapy_freshness.frontier.visit import Output
from scrapy_freshness.worker.entry import Entry
from scrapy_freshness.worker.feeds import Feeds
from scrapy_freshness.worker.fetch import STATUS, TOKEN, Candidate, Fetch, Scrape, Unit
from scrapy_freshness.worker.links import KEY, Links, skips_filter, start_key, untracked_reason
from scrapy_freshness.worker.outbox import Outbox

_MOST_FOLLOW_UPS = 3  # kinds of request that one response may send on with its half-built item
_PASSWORD = re.compile(rb"passw|pwd|\bpass\b|secret", re.IGNORECASE)


class Queue(Protocol):
    """Scrapy's queues and duplicate filter."""

    def push(self, request: Request) -> None: ...
    def pop(self) -> Request | None: ...
    def seen(self, request: Request) -> bool: ...
    def log_duplicate(self, request: Request) -> None: ...
    def forget_seen(self) -> None: ...
    def __len__(self) -> int: ...


class Tracker:
    def __init__(
        self,
        crawler: Crawler,
        frontier: Frontier,
        queue: Queue,
        feeds: Feeds,
        secrets: Secrets,
        outbox: Outbox,
        resume: Callable[[Fetch, Request], bool],
    ) -> None:
        """`resume` decides on the retry or redirect of a fetch."""
        assert crawler.spider
        config = frontier.context.config
        self.codec = RequestCodec(crawler.spider, secrets, frozenset(config.ignore_fields))
        self.links = Links(crawler, self.codec, secrets)
        self.entry = Entry(outbox.bell.ring)
        self.fetches: dict[int, Fetch] = {}
        self.parked: dict[int, Candidate] = {}
        self.open_units = 0
        self.lowest_priority = 0
        self.scrape: Scrape | None = None  # the callback whose request is being scheduled
        self._crawler, self._frontier, self._queue = crawler, frontier, queue
        self._feeds, self._secrets, self._outbox, self._resume = feeds, secrets, outbox, resume
        self._count = frontier.context.count
        self._continuous = config.continuous
        self._tokens = itertools.count(frontier.context.worker << 32)
        self._own: Request | None = None

    def offer(self, request: Request) -> bool:
        """Take a request that reaches the scheduler. False if it is dropped as a duplicate."""
        if request is self._own:
            self._own = None
            return True
        scrape, at_start = self.scrape, request is self.entry.request
        if scrape is None and (fetch := self.fetch_of(request)) and fetch.downloading:
            return self._resume(fetch, request)
        meta = request.meta
        if meta:
            _drop_inherited(request, scrape)
        description = self.codec.describe(request)
        reason, unfiltered = untracked_reason(request, at_start=at_start), skips_filter(request)
        duplicate = self._queue.seen(request)
        if scrape:
            self._count_in(scrape, description.kind)
        if reason:
            if duplicate and not self._continuous:
                self._queue.log_duplicate(request)
                return False
            self._send_untracked(request, description.kind, reason, scrape, at_start=at_start)
            return True
        link = self.links.read(request, description)
        link.duplicate = duplicate
        candidate = Candidate(link, request, scrape.fetch.unit if scrape else None)
        if scrape:
            self._from_page(candidate, scrape)
        elif at_start:
            self._from_start(candidate, unfiltered=unfiltered)
        else:
            link.origin = "idle"
            self._submit(candidate)
        if duplicate:
            self._queue.log_duplicate(request)
        return not duplicate

    def end_scrape(self, scrape: Scrape) -> None:
        unit = scrape.fetch.unit
        # A start page with several requests is a list, whatever it passes on to them.
        follows = not scrape.items and (unit.origin != "start" or scrape.brood.size == 1)
        for candidate in scrape.held.values():
            candidate.link.may_follow = follows
            self._submit(candidate)
        self.release(unit)

    def decided(self, candidate: Candidate, decision: Visit | Decision) -> None:
        link, request, unit = candidate
        if decision is Decision.FOLLOW:
            assert unit
            if link.key not in unit.followed and (self._continuous or not link.duplicate):
                unit.followed.add(link.key)
                unit.output.followers += 1
                self._count("requests/follow_ups")
                self.send(Fetch(unit, request, link.kind))
        else:
            if unit and link.may_follow:
                self._note_link(unit, link.key)
            if isinstance(decision, Visit):
                self.parked.pop(link.key, None)
                self.send(self._begin(decision, request, link.origin))
            else:
                self._skip(candidate, park=decision is Decision.PARK)
        if unit:
            self.release(unit)
        elif link.origin == "start" and self.entry.open:
            self.entry.open -= 1

    def unpark(self, key: int) -> None:
        link, request, _ = self.parked.pop(key)
        self._unskip()
        if link.origin == "start":
            self.entry.open += 1
        self._outbox.add_candidate(Candidate(link, request, None))

    def revisit(self, visit: Visit) -> bool:
        """Send a claimed page's request. False if the spider would not make it any more."""
        if parked := self.parked.pop(visit.key, None):
            request = parked.request
        else:
            try:
                request = self.codec.thaw(visit.record.request)
            except UnstorableError:
                return False
        # Through the engine, so that the offsite filter and signal handlers have their say.
        self._own = request
        assert self._crawler.engine
        self._crawler.engine.crawl(request)
        if self._own:
            self._own = None
            return False
        if self._queue.seen(request) or parked:
            self._unskip()
        self.send(self._begin(visit, request, "start" if visit.page.has(Flag.START) else "page"))
        return True

    def send(self, fetch: Fetch) -> None:
        token = fetch.request.meta[TOKEN] = next(self._tokens)
        self.fetches[token] = fetch
        fetch.unit.open += 1
        self.lowest_priority = min(self.lowest_priority, fetch.request.priority)
        self._queue.push(fetch.request)

    def fetch_of(self, request: Request) -> Fetch | None:
        return self.fetches.get(request.meta.get(TOKEN, 0))

    def take(self, request: Request) -> Fetch | None:
        """The request has left the downloader, or the scheduler, for good."""
        # By now it has its cookies and auth headers, which the page may repeat.
        self._secrets.learn(request)
        return self.fetches.pop(request.meta.pop(TOKEN, 0), None)

    def release(self, unit: Unit) -> None:
        unit.open -= 1
        if unit.open:
            return
        self.open_units -= 1
        if unit.feed_faults != self._feeds.faults and unit.output.emitted:
            unit.output.error = "A feed failed."
        if unit.entry:
            self.entry.finish(unit)
        self._outbox.add_visit(unit.visit, last=not self.open_units or unit.entry)

    def count_direct(self, request: Request) -> None:
        """For robots.txt, media and whatever else goes to the downloader past the scheduler."""
        if TOKEN not in request.meta:
            self._count("requests/untracked")
            self._count("requests/untracked/direct")

    def _from_start(self, candidate: Candidate, *, unfiltered: bool) -> None:
        link, entry = candidate.link, self.entry
        link.origin = "start"
        if unfiltered:
            keys = (start_key(link.key, repeat) for repeat in itertools.count())
            link.key = next(key for key in keys if key not in entry.keys)
        entry.keys.add(link.key)
        entry.open += 1
        self._outbox.add_candidate(candidate)

    def _from_page(self, candidate: Candidate, scrape: Scrape) -> None:
        link, unit = candidate.link, scrape.fetch.unit
        if link.key in scrape.links:
            return
        scrape.links.add(link.key)
        link.source, link.brood, link.from_entry = unit.visit, scrape.brood, unit.entry
        if unit.visit is None and unit.origin == "idle":
            link.origin = "idle"
        if (
            link.carries_data
            and unit.visit
            and not scrape.items
            and link.kind != scrape.fetch.kind
            and len(scrape.held) < _MOST_FOLLOW_UPS
            and not self._frontier.callbacks.lists(scrape.fetch.kind, link.kind)
        ):
            scrape.held[link.kind] = candidate
        else:
            self._submit(candidate)

    def _count_in(self, scrape: Scrape, kind: str) -> None:
        scrape.brood.size += 1
        scrape.kinds[kind] += 1
        if scrape.kinds[kind] == 2:
            self._frontier.callbacks.note_list(scrape.fetch.kind, kind)
            if held := scrape.held.pop(kind, None):
                self._submit(held)

    def _submit(self, candidate: Candidate) -> None:
        link, _, unit = candidate
        if unit and not link.may_follow:
            self._note_link(unit, link.key)
        # A duplicate matters only if it may be the request that decides the page's output.
        telling = link.carries_data or link.options.importance != 1 or link.origin == "idle"
        context = self._frontier.context
        if link.duplicate and not (
            telling
            or self._continuous
            or context.depth_limited
            or self._frontier.is_wanted(link.key)
        ):
            return
        if unit:
            unit.open += 1
        self._outbox.add_candidate(candidate)

    def _note_link(self, unit: Unit, key: int) -> None:
        unit.output.links.add(key)
        if unit.visit is None and unit.origin == "start":
            self.entry.keys.add(key)

    def _skip(self, candidate: Candidate, *, park: bool) -> None:
        if park:
            self.parked[candidate.link.key] = candidate._replace(unit=None)
        if not candidate.link.duplicate:
            self._count("requests/skipped")
            self._crawler.signals.send_catch_log(
                signals.request_dropped, request=candidate.request, spider=self._crawler.spider
            )

    def _unskip(self) -> None:
        """In a run that ends, a page that is fetched after all was not skipped."""
        if not self._continuous:
            self._count("requests/skipped", -1)

    def _send_untracked(
        self, request: Request, kind: str, reason: str, scrape: Scrape | None, *, at_start: bool
    ) -> None:
        self._secrets.learn(request)
        if scrape is None:
            unit = self._open(None, Output(), "start" if at_start else "idle", entry=at_start)
        else:
            unit, earlier = scrape.fetch.unit, scrape.fetch
            if request.url == earlier.request.url and _retries(request) > _retries(earlier.request):
                # The callback asks for a retry, so the next response is the one that counts.
                unit.output.incomplete = ""
                self.send(
                    Fetch(unit, request, kind, earlier.visit, earlier.untracked, counted=True)
                )
                return
            unit.output.followers += 1
            listed = reason != "method" and scrape.kinds[kind] > 1
            unit.output.lists_untracked |= listed or reason == "opted_out"
        if reason == "method":
            unit.output.posts += 1
            unit.logs_in |= unit.entry and bool(_PASSWORD.search(request.body))
        self._count("requests/untracked")
        self._count(f"requests/untracked/{reason}")
        inherited = bool(scrape and scrape.fetch.untracked)
        self.send(
            Fetch(unit, request, kind, untracked=reason == "opted_out" or unit.entry or inherited)
        )

    def _begin(
        self, visit: Visit, request: Request, origin: Literal["start", "page", "idle"]
    ) -> Fetch:
        unit = self._open(visit, visit.output, origin, entry=visit.entry)
        return Fetch(unit, request, visit.record.kind, visit)

    def _open(
        self,
        visit: Visit | None,
        output: Output,
        origin: Literal["start", "page", "idle"],
        *,
        entry: bool,
    ) -> Unit:
        self.open_units += 1
        self.entry.open += entry
        return Unit(visit, output, origin, entry, self._feeds.faults)


def _drop_inherited(request: Request, scrape: Scrape | None) -> None:
    """Spiders pass `meta=response.meta` on, and with it what was said of another page."""
    meta = request.meta
    meta.pop(STATUS, None)
    if scrape and KEY in meta:
        parent = scrape.fetch.request
        if meta[KEY] == parent.meta.get(KEY) and request.url != parent.url:
            del meta[KEY]


def _retries(request: Request) -> int:
    return int(request.meta.get("retry_times", 0))
