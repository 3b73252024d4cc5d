"""The entry chain: which pages belong to it, and whether the last pass through it was answered."""

import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy_freshness.crawl.records import Caller, CrawlVisit
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.eligibility import MOST_ENTRY_PAGES, starts_entry

_SILENCE_SECONDS = 5.0  # after which a `start()` that waits for input no longer holds the run up
_FEW = 3  # requests from one step of a login
_LOGIN_WORD = re.compile(r"(log|sign)[-_]?[io]n|auth|account|session|sso|token", re.IGNORECASE)


class EntryChain:
    def __init__(self, on_end: Callable[[], None], on_failure: Callable[[str], None]) -> None:
        self._on_end, self._on_failure = on_end, on_failure
        self.start_output: object = None  # the one that is being scheduled
        self.is_logged_in = False
        """Whether the last pass has worked and no login is under way, so that pages can go."""
        self.last_failure: str | None = None
        self._has_login = False
        self.begin()

    def begin(self, *, is_revisit: bool = False, is_recovery_pass: bool = False) -> None:
        """Begin a pass: the spider is about to give its start requests."""
        self.caller = Caller(Flag.START, True, is_revisit, is_recovery_pass)
        self.failure: str | None = None
        self.is_logged_in &= not self._has_login  # a site may end the old session at a new login
        self.ended = self.settled = False  # `start()` has; the chain's answer has been acted on
        self._finished: list[CrawlVisit] = []
        self._open = self._size = self._answered_starts = 0
        self._last_output, self._is_whole = float("inf"), True
        self._login_failure = self._start_failure = ""

    def log_out(self) -> None:
        """The session is lost, so no page is requested until the next pass has worked."""
        self.is_logged_in = False

    async def watch(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Pass on what `start()` yields, and note how it ends."""
        self._last_output, exhausted = time.monotonic(), False
        try:
            async for self.start_output in start:
                yield self.start_output
                self._last_output = time.monotonic()
            exhausted = True
        finally:
            self._is_whole, self.ended = self._is_whole and exhausted, True
            self._on_end()

    @property
    def is_due(self) -> bool:
        """Whether it has been answered, and waits for `settle`."""
        has_paused = self.ended or time.monotonic() - self._last_output > _SILENCE_SECONDS
        return has_paused and not (self._open or self.is_idle)

    @property
    def is_idle(self) -> bool:
        return self.settled and not (self._open or self._finished)

    @property
    def complete(self) -> bool:
        """Whether the spider has had every start page, so that it has asked for all it wants."""
        return self.ended and self._is_whole and not self.failure

    def consider(self, visit: CrawlVisit) -> None:
        """Take a visit into the chain, if its page belongs there."""
        caller, page, shared, most = visit.caller, visit.page, True, 2 * MOST_ENTRY_PAGES
        if caller.origin == Flag.START:
            belongs, most = bool(starts_entry(page.flags)), MOST_ENTRY_PAGES
        elif page.has(Flag.SEEN | Flag.GONE):
            belongs = page.role == Role.LOGIN and not page.has(Flag.GONE)
        else:  # a new page may turn out to be a step of a login
            is_named = _LOGIN_WORD.search(visit.callback_name + visit.request.url)
            belongs, shared = caller.requests <= _FEW, caller.requests == 1 or bool(is_named)
        if belongs and self._size < most:
            self._size += 1
            visit.entry, visit.shared = True, shared

    def start(self) -> None:
        """One of its visits is under way."""
        self._open += 1

    def finish(self, visit: CrawlVisit) -> None:
        """Keep an ended visit until `settle`: a later step may show that it gave a token."""
        self._open -= 1
        if visit.state is State.DROPPED:
            return
        self._finished.append(visit)
        if visit.attempts > 1 or visit.is_replay:
            return  # a replay says nothing about the site
        page, download, is_start = visit.page, visit.download, visit.caller.origin == Flag.START
        led_on, problem = bool(visit.links or visit.items), visit.incomplete or visit.error
        if download and download.status in ("unavailable", "gone") and not visit.follow_ups:
            problem = download.detail
        led_before = not visit.key or page.has(Flag.HAS_LINKS) or page.items
        is_login = visit.logs_in or page.role == Role.LOGIN
        self._has_login |= is_login
        if visit.logs_in and led_before and not led_on:
            problem = visit.incomplete = problem or "The login led nowhere."
        self._is_whole &= bool(visit.key or (led_on and not problem))
        retired = backoff.is_retired(page)
        leads_to_others = not visit.key or (page.has(Flag.EVER_REQUESTS) and not retired)
        if led_on or not problem:
            self._answered_starts += is_start and (led_on or leads_to_others)
        elif is_login:
            self._login_failure = f"{visit.url}: {problem}"
        elif is_start and leads_to_others:
            self._start_failure = f"{visit.url}: {problem}"

    def settle(self) -> list[CrawlVisit]:
        """Find out whether the chain has failed. Returns its ended visits, to be concluded."""
        # One start page of several may fail. A login may not.
        failure = self._login_failure or ("" if self._answered_starts else self._start_failure)
        if failure and not self.failure:
            self._on_failure(f"No revisits go out, because the entry chain failed at {failure}")
            self.failure = failure
        self.settled, self.is_logged_in, self.last_failure = True, not self.failure, self.failure
        return self.take_finished()

    def take_finished(self) -> list[CrawlVisit]:
        finished, self._finished = self._finished, []
        return finished


def is_login_step(visit: CrawlVisit) -> bool:
    """Whether the page of an ended visit looks like a step of a login."""
    caller, verdict = visit.caller, visit.download and visit.download.verdict
    if visit.is_replay or not caller.entry or caller.origin == Flag.START:
        return visit.page.role == Role.LOGIN and (visit.is_replay or not visit.items)
    has_form = bool(verdict and verdict.login_form)
    if visit.items or visit.page.has(Flag.EVER_ITEMS) or caller.requests > 1:
        return has_form and visit.posts > 0
    return bool(has_form or visit.cookie_rank or visit.posts or len(visit.links) == 1)
