"""The one thread boundary. The frontier and the planner block, so they have a thread of their own.

Calls run one at a time, in order, and `call` first stores what has piled up since the last.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, ParamSpec, TypeVar

from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.defer import Deferred

from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.frontier.visit import Visit

P = ParamSpec("P")
T = TypeVar("T")

_SHORT_SECONDS = 0.02


class StoreClient:
    def __init__(
        self, commit: Callable[[Sequence[Visit], Sequence[PageItems]], None], *, is_local: bool
    ) -> None:
        self._commit, self._is_local = commit, is_local
        self._thread = ThreadPoolExecutor(1, "freshness-store")
        self._last: Future[Any] | None = None
        self._visits: list[Visit] = []
        self._items: list[PageItems] = []
        self._chores: list[Callable[[], object]] = []

    def commit(self, visit: Visit) -> None:
        """Have the next call commit a visit."""
        self._visits.append(visit)

    def note(self, items: PageItems) -> None:
        """Have the next call tell the ledger of a page's items."""
        self._items.append(items)

    def later(self, function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Have the next call run `function`, after its commits."""
        self._chores.append(partial(function, *args, **kwargs))

    async def flush(self) -> None:
        if self._visits or self._items or self._chores:
            await self.call(lambda: None)

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        visits, items, chores = self._visits, self._items, self._chores
        self._visits, self._items, self._chores = [], [], []

        def work() -> T:
            if visits or items:
                self._commit(visits, items)
            for visit in visits:
                visit.drop_responses()
            for chore in chores:
                chore()
            return function(*args, **kwargs)

        return await self.peek(work)

    async def peek(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `function` on the store's thread, without storing anything first."""
        future = self._thread.submit(function, *args, **kwargs)
        # A local store needs only the CPU, and two threads that take turns at the GIL waste that.
        # Only the first call in line is waited for, so that a long one holds the loop up just once.
        is_first, self._last = not self._last or self._last.done(), future
        if self._is_local and is_first:
            wait([future], _SHORT_SECONDS)
        if is_asyncio_available():
            return await asyncio.wrap_future(future)
        from twisted.internet import reactor

        done: Deferred[Future[T]] = Deferred()
        threads: Any = reactor
        future.add_done_callback(lambda _: threads.callFromThread(done.callback, future))
        return (await done).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
