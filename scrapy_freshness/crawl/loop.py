"""Waiting and threads that work under asyncio and under any Twisted reactor."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredList

P = ParamSpec("P")
T = TypeVar("T")


class Lane:
    """A thread that runs blocking calls one at a time, in order."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)

    async def __call__(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        future = self._thread.submit(function, *args, **kwargs)
        if is_asyncio_available():
            return await asyncio.wrap_future(future)
        from twisted.internet import reactor

        done: Deferred[Future[T]] = Deferred()
        threads: Any = reactor
        future.add_done_callback(lambda _: threads.callFromThread(done.callback, future))
        return (await done).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


class Bell:
    """Wakes the coroutines that wait for it, on the loop's next turn."""

    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []
        self._rung = False

    def ring(self) -> None:
        if self._waiting and not self._rung:
            self._rung = True
            call_later(0, self._wake)

    async def wait(self, timeout: float) -> None:
        woken: Deferred[None] = Deferred()
        self._waiting.append(woken)
        timer = call_later(timeout, _fire, woken)
        try:
            await maybe_deferred_to_future(woken)
        finally:
            if not woken.called or woken not in self._waiting:
                timer.cancel()
            with suppress(ValueError):
                self._waiting.remove(woken)

    def _wake(self) -> None:
        waiting, self._waiting, self._rung = self._waiting, [], False
        for woken in waiting:
            _fire(woken)


async def sleep(seconds: float) -> None:
    await Bell().wait(seconds)


def _fire(deferred: Deferred[None]) -> None:
    if not deferred.called:
        deferred.callback(None)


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
