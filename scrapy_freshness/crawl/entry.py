"""Follows one pass through the entry chain: its start pages, and whether it was answered."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request

from scrapy_freshness.frontier import backoff
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.crawl.fetch import Unit

_SILENCE_SECONDS = 5.0  # after which a `start()` that waits for input no longer holds revisits up


class Entry:
    def __init__(self, on_end: Callable[[], None]) -> None:
        self.request: Request | None = None  # the start request that is being scheduled
        self.keys: set[int] = set()
        self.open = 0  # its units, and its start links that await admission
        self.ended = False
        self._on_end = on_end
        self._last_output: float | None = None
        self._whole = True
        self._login_failure: str | None = None
        self._start_failure: str | None = None
        self._answered_starts = 0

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
        """Whether `keys` holds every start page, so that any other has been removed."""
        return self.ended and self._whole and not self.failure

    @property
    def failure(self) -> str | None:
        """One start page of several may fail. A login may not."""
        return self._login_failure or (None if self._answered_starts else self._start_failure)

    def finish(self, unit: Unit) -> None:
        self.open -= 1
        visit, output = unit.visit, unit.output
        where = visit.record.url if visit else "a start request"
        led_on = bool(output.links or output.items)
        problem = output.incomplete or output.error
        if visit and visit.status in ("unavailable", "gone") and not output.followers:
            problem = visit.reason
        led_before = visit is None or visit.page.has(Flag.HAS_LINKS | Flag.HAS_ITEMS)
        if unit.logs_in and not led_on and led_before:
            # Otherwise the pages behind the login would count as unlinked.
            problem = output.incomplete = problem or "The login led nowhere."
        if visit is None and (problem or not led_on):
            self._whole = False
        if not problem or led_on:
            self._answered_starts += unit.origin == "start" and (led_on or _is_gateway(unit))
        elif unit.logs_in or (visit and visit.page.has(Flag.LOGIN)):
            self._login_failure = f"{where}: {problem}"
        elif unit.origin == "start" and _is_gateway(unit):
            self._start_failure = f"{where}: {problem}"


def _is_gateway(unit: Unit) -> bool:
    """Whether other pages have been reached through it."""
    if unit.visit is None:
        return True
    page = unit.visit.page
    retired = page.has(Flag.GONE) and page.failures >= backoff.RETIRED
    return page.has(Flag.EVER_REQUESTS) and not retired
