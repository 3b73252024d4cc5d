"""A fetch in the downloader: its start, its retries and redirects, and the ways it can vanish."""

from scrapy import Request
from scrapy.core.engine import ExecutionEngine

from scrapy_freshness.frontier import Frontier, Visit
from scrapy_freshness.frontier.page import ELSEWHERE, Flag
from scrapy_freshness.worker import internals
from scrapy_freshness.worker.fetch import TOKEN, VALIDATORS, Fetch
from scrapy_freshness.worker.news import News
from scrapy_freshness.worker.tracker import Queue, Tracker


class Downloads:
    def __init__(
        self,
        engine: ExecutionEngine,
        frontier: Frontier,
        queue: Queue,
        tracker: Tracker,
        news: News,
    ) -> None:
        self.landed: set[int] = set()  # keys that this run has reached by a redirect
        self._engine, self._frontier, self._queue = engine, frontier, queue
        self._tracker, self._news = tracker, news
        self._config = frontier.context.config
        self._active: set[Fetch] = set()

    def next_request(self) -> Request | None:
        while request := self._queue.pop():
            fetch = self._tracker.fetch_of(request)
            if fetch:
                fetch.request, fetch.downloading = request, True
                self._active.add(fetch)
                if fetch.visit and not fetch.counted:
                    fetch.counted = True
                    self._frontier.context.count(f"requests/{self._role(fetch.visit)}")
                return request
            if TOKEN not in request.meta:
                return request  # JOBDIR has kept it from before the add-on was enabled
            # JOBDIR has kept it from an earlier run. So has the store, which knows more.
        return None

    def resume(self, fetch: Fetch, request: Request) -> bool:
        """Take a retry or a redirect. False if it is dropped as a duplicate."""
        redirected = _redirects(request) > _redirects(fetch.request)
        self.strip_validators(fetch, request)
        # A middleware that retries every error may have taken the 304 for one.
        fetch.request, fetch.downloading, fetch.not_modified = request, False, False
        seen = self._queue.seen(request)
        if redirected or seen:
            key = self._tracker.links.fingerprint(request)
            fetch.landing = 0 if fetch.visit and key == fetch.visit.key else key
        if seen and not self._overrides_filter(fetch):
            self._queue.log_duplicate(request)
            self._end(fetch, fetch.landing or ELSEWHERE, request.url)
            return False
        if redirected and not self._config.continuous and not request.dont_filter:
            self.landed.add(fetch.landing)
        self._queue.push(request)
        return True

    def sweep(self) -> None:
        """End the fetches whose redirect never came back, as when it led off site."""
        if not self._engine.running:
            return  # a fast shutdown drops downloads, which says nothing about their pages
        for fetch in list(self._active):
            if not fetch.downloading:
                self._active.discard(fetch)
            elif not internals.in_progress(self._engine, fetch.request):
                self._end(fetch, ELSEWHERE, "")

    def strip_validators(self, fetch: Fetch, request: Request) -> None:
        """They would follow a redirect, or any copy that the spider makes of the request."""
        if fetch.conditional:
            fetch.conditional = False
            for name in VALIDATORS:
                request.headers.pop(name, None)

    def _overrides_filter(self, fetch: Fetch) -> bool:
        """Whether the filter only knows the target because this page itself has been there."""
        visit = fetch.visit
        if visit is None:
            return self._config.continuous
        had_output = visit.known and bool(visit.record.fingerprint)
        return had_output and (self._config.continuous or visit.passive or not fetch.landing)

    def _end(self, fetch: Fetch, landing: int, url: str) -> None:
        self._tracker.take(fetch.request)
        fetch.downloading = False
        if fetch.visit:
            self._frontier.judge.filtered(fetch.visit, landing, url)
            if landing != ELSEWHERE:
                fetch.unit.output.links.add(landing)
            self._news.announce(fetch.visit, None)
        elif fetch.unit.visit and fetch.unit.visit.page.has(Flag.HAS_ITEMS) and not fetch.untracked:
            fetch.unit.output.incomplete = "A follow-up request was redirected and dropped."
        self._tracker.release(fetch.unit)

    def _role(self, visit: Visit) -> str:
        page = visit.page
        if not page.has(Flag.SEEN | Flag.GONE) or (visit.undelivered and page.has(Flag.FIRST)):
            return "new"
        if visit.entry:
            return "entry"
        if page.has(Flag.FORCED):
            return "forced"
        unstored = page.has(Flag.HAS_ITEMS) and not page.has(Flag.ITEMS_STORED)
        return "unstored" if unstored and self._config.stands_in and visit.planned else "revisited"


def _redirects(request: Request) -> int:
    return int(request.meta.get("redirect_times", 0))
