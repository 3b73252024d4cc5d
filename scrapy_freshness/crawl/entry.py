"""One pass through the entry chain: which pages belong to it, and whether it was answered."""

import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from scrapy import Request

from scrapy_freshness.crawl.fetch import Attempt, Fetch, Source
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.eligibility import MOST_ENTRY_PAGES, starts_entry
from scrapy_freshness.planner.index import KnownPage

_SILENCE_SECONDS = 5.0  # after which a `start()` that waits for input no longer holds the run up
_FEW = 3  # requests from one step of a login
_LOGIN_WORD = re.compile(r"(log|sign)[-_]?[io]n|auth|account|session|sso|token", re.IGNORECASE)


class EntryChain:
    def __init__(self, source: Source, on_end: Callable[[], None]) -> None:
        self.source = replace(source, origin=Flag.START, entry=True)
        self.request: Request | None = None  # the start request that is being scheduled
        self.open = 0  # its visits that are under way
        self.finished: list[Attempt] = []
        """They are committed together: a later step may show that an earlier one gave a token."""
        self.ended = False
        self.settled = False  # whether it has been answered, and that was acted on
        self.failure: str | None = None
        self._on_end = on_end
        self._size = self._answered_starts = 0
        self._last_output: float | None = None
        self._whole = True
        self._login_failure: str | None = None
        self._start_failure: str | None = None

    async def watch(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        self._last_output, exhausted = time.monotonic(), False
        try:
            async for output in start:
                self.request = output if isinstance(output, Request) else None
                yield output
                self._last_output = time.monotonic()
            exhausted = True
        finally:
            self._whole &= exhausted
            self.ended = True
            self._on_end()

    @property
    def answered(self) -> bool:
        last = self._last_output
        silent = last is not None and time.monotonic() - last > _SILENCE_SECONDS
        return not self.open and (self.ended or silent)

    @property
    def complete(self) -> bool:
        """Whether the spider has had every start page, so that it has asked for all it wants."""
        return self.ended and self._whole and not self.failure

    def consider(self, fetch: Fetch, known: KnownPage | None) -> None:
        """Take a page into the chain, if it belongs there."""
        source, flags = fetch.source, known.flags if known else 0
        shared, most = True, 2 * MOST_ENTRY_PAGES
        if source.origin == Flag.START:
            belongs, most = bool(starts_entry(flags)), MOST_ENTRY_PAGES
        elif flags & (Flag.SEEN | Flag.GONE):
            belongs = flags & (Flag.LOGIN | Flag.GONE) == Flag.LOGIN
        else:
            # A new page may turn out to be a step of a login.
            belongs = source.requests <= _FEW
            shared = source.requests == 1 or bool(
                _LOGIN_WORD.search(fetch.kind + fetch.request.url)
            )
        if belongs and self._size < most:
            self._size += 1
            fetch.entry, fetch.shared = True, shared

    def finish(self, attempt: Attempt) -> None:
        self.open -= 1
        self.finished.append(attempt)
        visit, output, download = attempt.visit, attempt.visit.output, attempt.visit.download
        if attempt.earlier or attempt.unused is not None:
            return  # a replay says nothing about the site
        page, is_start = visit.page, attempt.fetch.source.origin == Flag.START
        led_on, problem = bool(output.links or output.items), output.incomplete or output.error
        if download and download.status in ("unavailable", "gone") and not output.follow_ups:
            problem = download.reason
        led_before = not visit.key or page.has(Flag.HAS_LINKS) or page.items
        if attempt.logs_in and not led_on and led_before:
            problem = output.incomplete = problem or "The login led nowhere."
        if not visit.key and (problem or not led_on):
            self._whole = False
        retired = page.has(Flag.GONE) and page.failures >= backoff.RETIRED
        leads_to_others = not visit.key or (page.has(Flag.EVER_REQUESTS) and not retired)
        if not problem or led_on:
            self._answered_starts += is_start and (led_on or leads_to_others)
        elif attempt.logs_in or page.has(Flag.LOGIN):
            self._login_failure = f"{visit.url}: {problem}"
        elif is_start and leads_to_others:
            self._start_failure = f"{visit.url}: {problem}"

    def find_failure(self) -> str | None:
        """One start page of several may fail. A login may not."""
        return self._login_failure or (None if self._answered_starts else self._start_failure)


def is_login_step(attempt: Attempt) -> bool:
    """Whether a page that was just downloaded looks like one."""
    visit, output, source = attempt.visit, attempt.visit.output, attempt.fetch.source
    if not source.entry or source.origin == Flag.START:
        return visit.page.has(Flag.LOGIN) and not output.items
    verdict = visit.download.verdict if visit.download else None
    form = bool(verdict and verdict.login_form)
    if form and output.posts:
        return True
    if output.items or visit.page.has(Flag.EVER_ITEMS) or source.requests > 1:
        return False
    return form or attempt.sets_cookie or output.posts > 0 or len(output.links) == 1
