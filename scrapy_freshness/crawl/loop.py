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


class StoppedError(Exception):
    """The spider is closing."""


class Condition:
    """Lets coroutines wait for a state of the crawl. Whoever changes that calls `notify`."""

    def __init__(self) -> None:
        self.stopped = False
        self._waiting: set[Deferred[None]] = set()
        self._notified = False

    def notify(self) -> None:
        if self._waiting and not self._notified:
            self._notified = True
            call_later(0, self._wake)

    def stop(self) -> None:
        self.stopped = True
        self.notify()

    async def until(self, holds: Callable[[], object], timeout: float = math.inf) -> None:
        """Raises StoppedError once the spider closes."""
        deadline = time.monotonic() + timeout
        while not self.stopped:
            if holds() or (left := deadline - time.monotonic()) <= 0:
                return
            woken: Deferred[None] = Deferred()
            self._waiting.add(woken)
            timer = call_later(min(TICK_SECONDS, left), _fire, woken)
            try:
                await maybe_deferred_to_future(woken)
            finally:
                self._waiting.discard(woken)
                timer.cancel()
        raise StoppedError

    async def sleep(self, seconds: float) -> None:
        await self.until(lambda: False, seconds)

    def _wake(self) -> None:
        waiting, self._waiting, self._notified = self._waiting, set(), False
        for woken in waiting:
            _fire(woken)


async def next_turn() -> None:
    """Let the event loop do its other work."""
    woken: Deferred[None] = Deferred()
    call_later(0, _fire, woken)
    await maybe_deferred_to_future(woken)


async def gather(work: Callable[[T], Awaitable[None]], jobs: Iterable[T], at_once: int) -> None:
    """Run `work` on each job, so many at a time. The first error is raised once all have ended."""
    remaining = iter(jobs)

    async def work_through() -> None:
        for job in remaining:
            await work(job)

    running = [deferred_from_coro(work_through()) for _ in range(at_once)]
    for succeeded, result in await maybe_deferred_to_future(
        DeferredList(running, consumeErrors=True)
    ):
        if not succeeded:
            result.raiseException()  # type: ignore[attr-defined]


def _fire(deferred: Deferred[None]) -> None:
    if not deferred.called:
        deferred.callback(None)
