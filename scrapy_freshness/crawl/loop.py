"""Waiting that works under asyncio and under any Twisted reactor."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredList

T = TypeVar("T")

TICK_SECONDS = 0.1

Guard = Callable[[Callable[[], Awaitable[None]]], Awaitable[bool]]
"""Runs work that needs the store, and ends the crawl if it fails. Returns whether it went well."""


class StoppedError(Exception):
    """The spider is closing."""


class Condition:
    """Lets coroutines wait for a state of the crawl. Whoever changes that calls `notify`."""

    def __init__(self) -> None:
        self._waiting, self._is_stopped = set[Deferred[None]](), False

    def notify(self) -> None:
        while self._waiting:
            call_later(0, _fire, self._waiting.pop())

    def stop(self) -> None:
        self._is_stopped = True
        self.notify()

    async def until(self, holds: Callable[[], object], timeout: float = math.inf) -> None:
        """Wait until `holds`, or for `timeout`. Raises StoppedError once the spider closes."""
        deadline = time.monotonic() + timeout
        while not self._is_stopped:
            if holds() or (left := deadline - time.monotonic()) <= 0:
                return
            self._waiting.add(woken := Deferred[None]())
            timer = call_later(min(TICK_SECONDS, left), _fire, woken)
            await maybe_deferred_to_future(woken)
            self._waiting.discard(woken)
            timer.cancel()
        raise StoppedError

    async def sleep(self, seconds: float) -> None:
        await self.until(lambda: False, seconds)


async def next_turn() -> None:
    """Let the event loop do its other work."""
    call_later(0, _fire, woken := Deferred[None]())
    await maybe_deferred_to_future(woken)


async def gather(work: Callable[[T], Awaitable[None]], jobs: Iterable[T], at_once: int) -> None:
    """Run `work` on each job, so many at a time. The first error is raised once all have ended."""
    remaining = iter(jobs)

    async def work_through() -> None:
        for job in remaining:
            await work(job)

    running = DeferredList(
        [deferred_from_coro(work_through()) for _ in range(at_once)], consumeErrors=True
    )
    for succeeded, result in await maybe_deferred_to_future(running):
        if not succeeded:
            result.raiseException()  # type: ignore[attr-defined]


def _fire(deferred: Deferred[None]) -> None:
    if not deferred.called:
        deferred.callback(None)
