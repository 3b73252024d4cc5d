"""A fetch in the spider: its status, its callback's output, and the fate of its items."""

from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.utils.asyncgen import as_async_generator
from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure

from scrapy_freshness.capture import ItemCodec
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier import Frontier, Reply
from scrapy_freshness.worker import hints, internals
from scrapy_freshness.worker.downloads import Downloads
from scrapy_freshness.worker.fetch import STATUS, Fetch, Scrape
from scrapy_freshness.worker.loop import sleep
from scrapy_freshness.worker.news import News
from scrapy_freshness.worker.outbox import Outbox
from scrapy_freshness.worker.tracker import Tracker

_TRY_AGAIN = frozenset({401, 403, 407, 408, 429})
_BREATH = 500  # requests from one callback, after which the loop gets a turn
_LONGEST_VALIDATOR = 256


class Scrapes:
    def __init__(
        self,
        crawler: Crawler,
        frontier: Frontier,
        tracker: Tracker,
        downloads: Downloads,
        items: ItemCodec,
        news: News,
        outbox: Outbox,
    ) -> None:
        assert crawler.engine
        self._engine = crawler.engine
        self._frontier, self._tracker, self._downloads = frontier, tracker, downloads
        self._items, self._news, self._outbox = items, news, outbox
        self._only_changes = frontier.context.config.emit == "changed"
        self._scrapes: dict[int, Scrape] = {}  # by the id of the response or failure
        internals.wrap_scrapes(self._engine, self._run)
        internals.wrap_outputs(self._engine, self._sift_errback)
        crawler.signals.connect(self._on_item_error, signals.item_error)

    def of(self, result: object) -> Scrape | None:
        return self._scrapes.get(id(result))

    def judge(self, scrape: Scrape, response: Response) -> None:
        fetch = scrape.fetch
        scrape.document = _document(response)
        if (visit := fetch.visit) is None:
            if response.status >= 500 or response.status in _TRY_AGAIN:
                fetch.unit.output.incomplete = f"A follow-up request got {response.status}."
            return
        visit.sets_cookie = b"Set-Cookie" in response.headers
        etag, modified = (_validator(response, name) for name in (b"ETag", b"Last-Modified"))
        cached = "cached" in response.flags
        reply = Reply(response.status, scrape.document, fetch.landing, etag, modified, cached)
        response.meta[STATUS] = self._frontier.judge.response(visit, reply)
        self._news.announce(visit, response)

    async def sift(self, scrape: Scrape, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Schedule the requests, and pass on the items that are to come out."""
        async for output in outputs:
            if isinstance(output, Request):
                # Scheduled here and now, so that the scheduler knows who yielded it.
                self._tracker.scrape = scrape
                try:
                    self._engine.crawl(output)
                finally:
                    self._tracker.scrape = None
                if scrape.brood.size % _BREATH == _BREATH - 1:
                    await sleep(0)
            elif output is not None and self._comes_out(scrape, output):
                yield output

    def fail(self, result: object, reason: str) -> None:
        if scrape := self.of(result):
            scrape.fetch.unit.output.error = reason

    def _comes_out(self, scrape: Scrape, item: object) -> bool:
        unit = scrape.fetch.unit
        scrape.items += 1
        captured = self._items.capture(item)
        unit.output.items.append(captured)
        if unit.passive:
            return False
        compared = self._only_changes and not scrape.fetch.untracked
        if compared and unit.visit and unit.visit.already_delivered(captured):
            self._frontier.context.count("items/unchanged")
            return False
        unit.output.emitted += 1
        return True

    def _run(self, run: internals.Scrape, result: Response | Failure, request: Request) -> Any:
        fetch = self._tracker.take(request)
        if fetch is None:
            return run(result, request)
        fetch.downloading = False
        self._downloads.strip_validators(fetch, request)
        if fetch.not_modified and fetch.visit and isinstance(result, Failure):
            self._frontier.judge.not_modified(fetch.visit)
            self._frontier.context.count("requests/not_modified")
            self._tracker.release(fetch.unit)
            return succeed(None)
        self._scrapes[id(result)] = Scrape(fetch)
        if isinstance(result, Failure):
            self._download_failed(fetch, result)
        done: Deferred[Any] = run(result, request)
        return done.addBoth(self._finish, result)

    def _download_failed(self, fetch: Fetch, failure: Failure) -> None:
        ignored = isinstance(failure.value, IgnoreRequest)
        # Only the error's name is kept: its text may hold the URL, and that a secret.
        reason = f"The download failed with {type(failure.value).__name__}."
        if visit := fetch.visit:
            visit.refused = ignored and "robots.txt" in str(failure.value)
            reason = "robots.txt forbids it." if visit.refused else reason
            fetch.request.meta[STATUS] = self._frontier.judge.failure(visit, reason)
        elif not ignored:
            fetch.unit.output.incomplete = f"A follow-up request failed. {reason}"

    def _sift_errback(self, output: Any, result: Response | Failure) -> Any:
        """After a failed download, no spider middleware learns which request the errback had."""
        scrape = self.of(result) if isinstance(result, Failure) else None
        return self.sift(scrape, as_async_generator(output)) if scrape else output

    def _finish(self, outcome: object, result: Response | Failure) -> object:
        scrape = self._scrapes.pop(id(result))
        visit = scrape.fetch.visit
        if visit and visit.status is None:
            self._frontier.judge.failure(visit, "A spider middleware refused the response.")
        if isinstance(result, Response) and (listing := hints.of(scrape, result, self._frontier)):
            self._outbox.listings.append(listing)
        self._tracker.end_scrape(scrape)
        if isinstance(result, Response):
            internals.untie_selector(result)
            if scrape.links:
                internals.excuse_from_size_limit(self._engine, result)
        return outcome

    def _on_item_error(self, response: object) -> None:
        self.fail(response, "A pipeline failed.")


def _document(response: Response) -> Document:
    if 300 <= response.status < 400:
        # The spider handles redirects itself, so where this one leads is the page's content.
        location = response.headers.get(b"Location") or b""
        return Document(
            response.url, b"Redirect %d to %b" % (response.status, location), "text/plain"
        )
    return Document(
        response.url,
        response.body,
        (response.headers.get(b"Content-Type") or b"").decode("latin-1"),
        text=(lambda: response.text) if isinstance(response, TextResponse) else None,
        tree=(lambda: response.selector.root) if isinstance(response, HtmlResponse) else None,
    )


def _validator(response: Response, name: bytes) -> bytes:
    value = response.headers.get(name) or b""
    sendable = len(value) <= _LONGEST_VALIDATOR and value.decode("latin-1").isprintable()
    return value if sendable else b""
