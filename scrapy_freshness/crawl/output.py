"""Hands each response to the spider with its status, and records what the callback yields."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.asyncio import call_later
from twisted.python.failure import Failure

from scrapy_freshness.crawl import compat, places
from scrapy_freshness.crawl.follow_ups import FollowUps
from scrapy_freshness.crawl.items import Items
from scrapy_freshness.crawl.lists import Lists
from scrapy_freshness.crawl.loop import Condition, next_turn
from scrapy_freshness.crawl.page_rows import RowReader
from scrapy_freshness.crawl.records import CURRENT, Answer, Fetch, Stage
from scrapy_freshness.crawl.replay_check import ReplayCheck
from scrapy_freshness.crawl.request_check import RequestCheck
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.visits import Visits
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.page import ELSEWHERE, Flag

_BREATH = 500  # requests from one callback, after which the loop gets a turn
_END = object()


class SpiderOutput:
    def __init__(
        self,
        engine: ExecutionEngine,
        follow_ups: FollowUps,
        requests: Requests,
        visits: Visits,
        statuses: Statuses,
        items: Items,
        check: ReplayCheck,
        changed: Condition,
        lists: Lists,
        rows: RowReader,
        request_check: RequestCheck,
    ) -> None:
        self._engine, self._follow_ups, self._requests = engine, follow_ups, requests
        self._visits, self._statuses, self._items, self._changed = visits, statuses, items, changed
        self._check, self._lists, self._rows = check, lists, rows
        self._request_check = request_check
        self.at_work: dict[int, Fetch] = {}
        """The fetches whose output is not through yet, by the id of their response or failure."""
        compat.wrap_downloads(engine, self._on_result)
        compat.wrap_outputs(engine, self._process_errback)
        engine.signals.connect(self._on_item_error, signals.item_error)

    # From the downloader

    def _on_result(self, handle: compat.Handle, result: Any, request: Request) -> Any:
        CURRENT.set((None, Stage.OVER))  # it may be inherited from another request
        if (fetch := self._requests.untrack(request)) is None:
            return handle(result, request)
        if fetch.visit.state is State.WAITING:  # a middleware ahead of the add-on's has answered
            fetch.visit.state = State.DROPPED
            self._visits.release(fetch)
            return handle(result, request)
        if fetch.answer is Answer.NOT_MODIFIED and not fetch.exchange:
            result = Response(request.url, status=304)  # which was kept from the middlewares
        if fetch.stage is Stage.OVER or not self._is_for_the_spider(handle, fetch, result):
            return None if fetch.stage is Stage.MIDDLEWARES else self._visits.release(fetch)
        self._lists.note_download(visit := fetch.visit)
        fetch.callee = replace(
            visit.caller,
            origin=visit.caller.origin & Flag.IDLE,
            entry=visit.entry,
            parent=visit.key,
            place=places.continued(visit),
            row_digests={},
            items=0,
            requests=0,
            is_index=False,
            follow_ups=(),
            unanswered=Counter(),
        )
        self.at_work[id(result)], fetch.stage = fetch, Stage.CALLED
        token = CURRENT.set((fetch, Stage.CALLED))
        try:
            return handle(result, request).addBoth(self._finish, result)
        finally:
            CURRENT.reset(token)

    def _is_for_the_spider(self, handle: compat.Handle, fetch: Fetch, result: Any) -> bool:
        """Note what came of a fetch. Unless it goes to a callback, it is over or sent again."""
        visit, before = fetch.visit, fetch.request
        if isinstance(result, Response):
            fetch.stage = Stage.ANSWERED
            return self._statuses.give(fetch, result)
        if isinstance(result, Request):  # a redirect, a retry, or whatever a middleware sends
            if result.meta.get("redirect_times", 0) > before.meta.get("redirect_times", 0):
                fetch.redirect_key = ELSEWHERE
            fetch.request, fetch.stage, fetch.early = result, Stage.MIDDLEWARES, None
            if not self._requests.send(fetch, lambda request: handle(request, before)):
                self._statuses.give_for_dropped(fetch)
                fetch.stage = Stage.OVER
            return False
        if not isinstance(result.value, IgnoreRequest | CloseSpider):
            if compat.is_closing(self._engine):
                # A fast stop drops downloads, which says nothing of their pages.
                visit.state = State.DROPPED
            elif self._visits.may_download_instead(visit):
                visit.incomplete = f"A replay failed with {type(result.value).__name__}."
                fetch.stage = Stage.OVER
                return False
        self._statuses.give_for_failure(fetch, result)
        return True

    def _finish(self, outcome: object, result: Response | Failure) -> object:
        fetch = self.at_work.pop(id(result))
        fetch.stage, fetch.exchange, fetch.early = Stage.OVER, None, None
        self._follow_ups.after_callback(fetch)
        if isinstance(result, Response):
            compat.untie_selector(result)
            if fetch.callee.requests and self._requests.are_kept:
                compat.excuse_from_size_limit(self._engine, result)
        self._visits.release(fetch)
        return outcome

    # From the spider

    async def process_output(
        self, fetch: Fetch, outputs: AsyncIterator[Any], response: Response | None = None
    ) -> AsyncIterator[Any]:
        """Schedule a callback's requests, and pass on the items that are to come out."""
        # The pipelines' tasks have inherited the last stage, and must not be taken for the spider.
        fetch.stage, caller, outputs = Stage.YIELDING, fetch.callee, aiter(outputs)
        requests, yielded, visit = list[Request](), list[Request](), fetch.visit
        body = response.body if response else b""
        try:
            while (output := await self._next_output(fetch, outputs)) is not _END:
                if isinstance(output, Request):
                    # What a request is for shows in what else its callback yields, so it waits
                    # for that, but no longer than the callback runs without a pause.
                    requests.append(output)
                    yielded.append(output)
                    caller.requests += 1
                    if len(requests) == 1:
                        call_later(0, self._schedule, fetch, requests)
                    elif len(requests) >= _BREATH:
                        await next_turn()
                elif output is not None:
                    caller.items += 1
                    self._schedule(fetch, requests)
                    is_checked = self._visits.is_checked(visit)
                    if await self._items.comes_out(fetch, output, body, is_checked=is_checked):
                        yield output
            requests += self._request_check.take_left_out(visit, yielded)
            self._schedule(fetch, requests, last=True)
            if response:
                self._rows.note_output(fetch, response, yielded)
            for item in await self._after_output(fetch):
                if await self._items.comes_out(fetch, item, body, is_checked=False):
                    yield item
        finally:
            self._schedule(fetch, requests, last=True)
            fetch.stage = Stage.OVER
            if self._engine.downloader.total_concurrency == 1:  # the next replay waits for this
                self._changed.notify()

    def fail(self, result: object, error: Exception) -> bool:
        """Note that a callback has raised. Returns whether a download is to decide, in silence."""
        if isinstance(error, CloseSpider) or not (fetch := self.at_work.get(id(result))):
            return False
        fetch.visit.error = f"The callback raised {type(error).__name__}."
        return self._visits.may_download_instead(fetch.visit)

    def refuse(self, response: object, reason: str = "A feed refused an item.") -> None:
        """Note that an item from this response has not reached its consumers."""
        if fetch := self.at_work.get(id(response)):
            fetch.visit.refused = reason

    async def _next_output(self, fetch: Fetch, outputs: AsyncIterator[Any]) -> Any:
        CURRENT.set((fetch, Stage.YIELDING))
        ended = self._requests.ended
        try:
            return await anext(outputs, _END)
        finally:
            CURRENT.set((None, Stage.OVER))
            fetch.visit.has_waited |= ended != self._requests.ended and bool(fetch.visit.links)

    async def _after_output(self, fetch: Fetch) -> list[Any]:
        """A callback has ended. Returns the withheld items that go out after all."""
        visit, page = fetch.visit, fetch.visit.page
        has_altered_data = self._follow_ups.has_altered_data
        if not self._check.doubts(visit):
            is_short = len(visit.items) < len(visit.record.sketches) and visit.open == 1
            is_short &= not visit.rebuilt or page.items == page.rows  # else only some rows give one
            # Requests that fill one item together yield it from whichever is answered last.
            is_own = is_short and not (page.has(Flag.HAS_FOLLOW_UPS) or visit.has_waited)
            if is_own and self._visits.is_checked(visit) and not has_altered_data(visit):
                await self._check.doubt_count(visit)
        elif visit.attempts == 1:
            # A second call would wait for pages that are through, or add to its data again.
            if visit.has_waited or (not visit.passed and has_altered_data(visit)):
                return self._check.put_off(visit)
        elif visit.open == 1 and (visit.is_replay or not visit.failed):  # its last attempt
            is_gone = visit.download and visit.download.status == "gone"
            return [] if is_gone else self._check.take_left_out(visit)
        return []

    def _schedule(self, fetch: Fetch, requests: list[Request], *, last: bool = False) -> None:
        if not requests:
            return
        batch, requests[:] = requests[:], []
        if fetch.visit.rebuilt and self._visits.is_checked(fetch.visit):
            batch = self._request_check.screen(fetch.visit, batch)
        fetch.callee.follow_ups = self._follow_ups.among(fetch, batch, last=last)
        token = CURRENT.set((fetch, fetch.stage))
        try:
            for request in batch:
                self._engine.crawl(request)
        finally:
            fetch.callee.follow_ups = ()
            CURRENT.reset(token)

    def _process_errback(self, output: Any, result: Response | Failure) -> Any:
        """Take an errback's output, of which no spider middleware learns the request."""
        fetch = isinstance(result, Failure) and self.at_work.get(id(result))
        return self.process_output(fetch, as_async_generator(output)) if fetch else output

    def _on_item_error(self, response: object) -> None:
        self.refuse(response, "A pipeline failed.")
