"""Hands each response to the spider with its status, and records what the callback yields."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.asyncio import call_later
from twisted.python.failure import Failure

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.attempts import Attempts, series_of
from scrapy_freshness.crawl.fetch import DOWNLOAD, FETCHED, SCOPE, Attempt, Fetch, Scope
from scrapy_freshness.crawl.follow_ups import FollowUps
from scrapy_freshness.crawl.items import Items
from scrapy_freshness.crawl.loop import Condition, next_turn
from scrapy_freshness.crawl.queues import Queues
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import ELSEWHERE, Flag, unpack_keys
from scrapy_freshness.serialization.run_values import RunValues

_BREATH = 500  # requests from one callback, after which the loop gets a turn


class SpiderOutput:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        follow_ups: FollowUps,
        queues: Queues,
        requests: Requests,
        attempts: Attempts,
        statuses: Statuses,
        items: Items,
        changed: Condition,
    ) -> None:
        assert crawler.engine
        self.emitted = 0
        self._engine, self._count, self._follow_ups = crawler.engine, context.count, follow_ups
        self._queues, self._requests, self._attempts = queues, requests, attempts
        self._statuses, self._items, self._changed = statuses, items, changed
        self._only_changes = context.config.emit == "changed"
        self._run_values = RunValues()
        self._scopes: dict[int, Scope] = {}  # by the id of the response or failure
        compat.wrap_downloads(self._engine, self._on_result)
        compat.wrap_outputs(self._engine, self._sift_errback)
        crawler.signals.connect(self._on_item_error, signals.item_error)

    # From the downloader

    def _on_result(self, handle: compat.Handle, result: Any, request: Request) -> Any:
        DOWNLOAD.set(None)  # which may be inherited from another request
        fetch = self._requests.active.pop(request, None)
        if fetch is None:
            return handle(result, request)
        while fetch.awaited:
            self._requests.active.pop(fetch.awaited.pop(), None)
        attempt = fetch.attempt
        if attempt is None or fetch.is_skipped:
            return self._attempts.release(fetch)
        if fetch.not_modified and not fetch.exchange:
            result = Response(request.url, status=304)  # which was kept from the middlewares
        if isinstance(result, Request):
            return self._on_redirect(handle, fetch, attempt, result)
        if isinstance(result, Failure) and not self._reaches_errback(attempt, result):
            return self._attempts.release(fetch)
        if not self._statuses.give(fetch, attempt, result):
            return self._attempts.release(fetch)
        first = attempt.fetch
        source = replace(first.source, parent=first.key, items=0, requests=0, entry=first.entry)
        source.origin, source.unanswered = source.origin & Flag.IDLE, Counter()
        source.series = series_of(first) or attempt.visit.page.series * first.is_claimed
        scope = self._scopes[id(result)] = Scope(fetch, source, [])
        self._attempts.callbacks_at_work += 1
        token = SCOPE.set(scope)
        try:
            return handle(result, request).addBoth(self._finish, result)
        finally:
            SCOPE.reset(token)

    def _on_redirect(
        self, handle: compat.Handle, fetch: Fetch, attempt: Attempt, request: Request
    ) -> None:
        """Or a retry, or whatever else a middleware sends in a request's place."""
        before, fetch.request = fetch.request, request
        if request.meta.get("redirect_times", 0) > before.meta.get("redirect_times", 0):
            fetch.landing = ELSEWHERE
        if not self._requests.send(fetch, lambda: handle(request, before)):
            self._statuses.give_for_dropped(fetch, attempt)
            self._attempts.release(fetch)

    def _reaches_errback(self, attempt: Attempt, failure: Failure) -> bool:
        is_deliberate = isinstance(failure.value, IgnoreRequest | CloseSpider)
        if compat.is_closing(self._engine) and not is_deliberate:
            attempt.is_abandoned = True  # a fast stop drops downloads, which says nothing of pages
        elif not is_deliberate and self._attempts.may_download_instead(attempt):
            attempt.visit.output.incomplete = (
                f"A replay failed with {type(failure.value).__name__}."
            )
            return False
        return True

    def _finish(self, outcome: object, result: Response | Failure) -> object:
        scope = self._scopes.pop(id(result))
        self._end_callback(scope)
        self._follow_ups.after_callback(scope)
        for request in scope.awaited:
            self._requests.active.pop(request, None)
        if isinstance(result, Response):
            self._statuses.read_hints(scope, result)
            compat.untie_selector(result)
            if scope.source.requests and (self._queues.held or self._requests.parked):
                compat.excuse_from_size_limit(self._engine, result)
        self._attempts.release(scope.fetch)
        return outcome

    def _end_callback(self, scope: Scope) -> None:
        if scope.active:
            scope.active = False
            self._attempts.callbacks_at_work -= 1
            if self._requests.keeps_order:
                self._changed.notify()

    # From the spider

    def scope_of(self, result: object) -> Scope | None:
        return self._scopes.get(id(result))

    def links_of_open_callbacks(self) -> set[int]:
        attempts = filter(None, (scope.fetch.attempt for scope in self._scopes.values()))
        return set().union(*(attempt.visit.output.links for attempt in attempts))

    async def sift(self, outer: Scope, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Schedule the requests, and pass on the items that are to come out."""
        # The pipelines' tasks have inherited the outer scope, and must not be taken for the spider.
        scope, requests = replace(outer, active=True), list[Request]()
        self._attempts.callbacks_at_work += 1
        self._end_callback(outer)
        source, outputs = scope.source, aiter(outputs)
        try:
            while (output := await _next_output(scope, outputs)) is not _END:
                if isinstance(output, Request):
                    # What a request is for shows in what else its callback yields, so it waits
                    # for that, but no longer than the callback runs without a pause.
                    requests.append(output)
                    source.requests += 1
                    if len(requests) == 1:
                        call_later(0, self._schedule, scope, requests)
                    elif len(requests) >= _BREATH:
                        await next_turn()
                elif output is not None:
                    source.items += 1
                    self._schedule(scope, requests)
                    if await self._comes_out(scope.fetch, output):
                        yield output
        finally:
            self._schedule(scope, requests, last=True)
            self._end_callback(scope)

    def fail(self, result: object, error: Exception) -> bool:
        """A callback has raised. Whether a download is to decide on that, in silence."""
        scope = self.scope_of(result)
        if scope is None or isinstance(error, CloseSpider):
            return False
        assert scope.fetch.attempt
        scope.fetch.attempt.visit.output.error = f"The callback raised {type(error).__name__}."
        return self._attempts.may_download_instead(scope.fetch.attempt)

    def refuse(self, result: object, reason: str) -> None:
        """An item has not reached its consumers."""
        if (scope := self.scope_of(result)) and scope.fetch.attempt:
            scope.fetch.attempt.visit.output.refused = reason

    def _schedule(self, scope: Scope, requests: list[Request], *, last: bool = False) -> None:
        if not requests:
            return
        batch, requests[:] = requests[:], []
        follow_ups = self._follow_ups.among(scope, batch, last=last)
        token = SCOPE.set(scope)
        try:
            for request in batch:
                scope.follow_up = request if request in follow_ups else None
                self._engine.crawl(request)
        finally:
            SCOPE.reset(token)

    async def _comes_out(self, fetch: Fetch, item: object) -> bool:
        attempt, items = fetch.attempt, self._items
        assert attempt
        visit, captured = attempt.visit, items.capture(item, fetch.request.meta.get(FETCHED))
        visit.output.items.append(captured)
        visit.output.varied.update(self._run_values.others(captured))
        if visit.passive:
            return False
        if attempt.withheld[captured.digest] > 0:
            attempt.withheld[captured.digest] -= 1
            items.keep_back(attempt, item, captured)
            return False
        if self._only_changes:
            is_old = captured.digest in _delivered(attempt)
            moved_as = 0 if is_old else await items.identity_elsewhere(attempt, item, captured)
            if is_old or moved_as:
                self._count("items/unchanged")
                items.keep_back(attempt, item, captured, moved_as)
                return False
        items.pass_on(attempt, item, captured)
        visit.output.emitted[captured.digest] += 1
        self.emitted += 1
        self._count("items/stored", fetch.is_replayed or fetch.not_modified)
        return True

    def _sift_errback(self, output: Any, result: Response | Failure) -> Any:
        """After a failed download, no spider middleware learns which request the errback had."""
        scope = self.scope_of(result) if isinstance(result, Failure) else None
        return self.sift(scope, as_async_generator(output)) if scope else output

    def _on_item_error(self, response: object) -> None:
        self.refuse(response, "A pipeline failed.")


_END = object()


async def _next_output(scope: Scope, outputs: AsyncIterator[Any]) -> Any:
    SCOPE.set(scope)
    try:
        return await anext(outputs, _END)
    finally:
        SCOPE.set(None)


def _delivered(attempt: Attempt) -> frozenset[int]:
    """The digests of the items that the page's consumers are sure to hold."""
    if attempt.delivered is None:
        visit, download = attempt.visit, attempt.visit.download
        differs = download is not None and download.status != "unchanged"
        is_doubtful = visit.undelivered or (visit.unconfirmed and differs)
        is_doubtful |= visit.page.has(Flag.INTERRUPTED)  # another version may have gone out
        attempt.delivered = frozenset(() if is_doubtful else unpack_keys(visit.record.items))
    return attempt.delivered
