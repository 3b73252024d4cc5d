"""Gives each response its status before the spider sees it, and sends the add-on's signals."""

import logging
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response, TextResponse
from twisted.python.failure import Failure

from scrapy_freshness import signals
from scrapy_freshness.crawl import compat, sitemaps
from scrapy_freshness.crawl.fetch import FETCHED, STATUS, Attempt, Fetch, Scope
from scrapy_freshness.crawl.responses import TRY_AGAIN
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.judge import Judge, Reply
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.hints.listings import add_hints, listing
from scrapy_freshness.pages.page import ELSEWHERE, Flag, Status
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.serialization import UnstorableError, responses

logger = logging.getLogger(__name__)

_SIGNALS = {"new": signals.page_new, "changed": signals.page_changed, "gone": signals.page_gone}
_LONGEST_VALIDATOR = 256
_FEWEST_CARDS = 2


class Statuses:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        judge: Judge,
        client: StoreClient,
        due_series: set[int],
    ) -> None:
        self._crawler, self._context, self._judge = crawler, context, judge
        self._client, self._due_series = client, due_series

    def give(self, fetch: Fetch, attempt: Attempt, result: Response | Failure) -> bool:
        """False if the result is not for the spider: a 304 without a stored response."""
        visit = attempt.visit
        if isinstance(result, Failure):
            self._failed(fetch, attempt, result)
            return True
        request = result.request or fetch.request
        meta, response = request.meta, result
        if fetch.is_follow_up:
            if (
                response.status >= 500
                or response.status in TRY_AGAIN
                or "dataloss" in response.flags
            ):
                visit.output.incomplete = f"A follow-up request got {response.status}."
        elif visit.key:
            meta[STATUS] = status = self._status(fetch, attempt, response)
            if not visit.reached_spider:
                return False
            if status == "gone" and visit.download:
                # It may turn out to be one of many. A copy counts against no limit meanwhile.
                attempt.tell = partial(self._announce_final, visit, response.replace())
            else:
                self._announce(visit, status, response)
        attempt.is_answered |= response.status < 400 and not fetch.is_follow_up
        if fetch.is_replayed:
            meta.setdefault(STATUS, "unchanged")
        meta[FETCHED] = visit.page.visited if fetch.is_replayed else self._context.now()
        if fetch.exchange and fetch.exchange.added_meta:
            compat.replace_meta(
                request, _WatchedMeta(meta, fetch.exchange.added_meta, attempt, fetch)
            )
        return True

    def give_for_dropped(self, fetch: Fetch, attempt: Attempt) -> None:
        """Scrapy has filtered the request's redirect."""
        visit = attempt.visit
        if fetch.is_follow_up:
            if visit.page.items and attempt.unused is None:
                visit.output.incomplete = "A follow-up request was redirected and dropped."
        elif visit.key:
            landing = fetch.landing or ELSEWHERE
            if landing != ELSEWHERE:
                visit.output.links.add(landing)
            if attempt.unused is None:
                self._judge.filtered(visit, landing, fetch.request.url)
                attempt.tell = partial(self._announce_final, visit, None)

    def is_gone(self, visit: Visit, response: Response) -> bool:
        """Judge a response that no callback gets, and announce only that."""
        landing = ELSEWHERE if response.url != visit.url and not visit.page.landing else 0
        self._judge.response(visit, Reply(response.status, _document(response), landing))
        self._judge.outages.judge_now(visit)
        if is_gone := bool(visit.download and visit.download.status == "gone"):
            self._announce_final(visit, response)
        return is_gone

    def read_hints(self, scope: Scope, response: Response) -> None:
        """From a list page's cards, or from a sitemap or feed that the spider reads itself."""
        fetch, document, attempt = scope.fetch, scope.fetch.document, scope.fetch.attempt
        fetch.document = None  # it holds the response
        assert attempt
        visit, download = attempt.visit, None if fetch.is_follow_up else attempt.visit.download
        is_failed = response.status != 200 or (download and visit.failed)
        if (fetch.is_replayed and not fetch.not_modified) or visit.passive or is_failed:
            return
        verdict = download and download.verdict
        is_same = fetch.not_modified or (verdict and verdict.identical)
        store, now = self._context.store, self._context.now()
        url = visit.url if download else response.url
        if not isinstance(response, HtmlResponse):
            if scope.source.requests and not is_same:
                self._client.later(sitemaps.read_own, store, response.body, url, now)
        elif scope.source.requests >= _FEWEST_CARDS and is_same:
            self._client.later(add_hints, store, [listing("cards", url, now, None)])
        elif scope.source.requests >= _FEWEST_CARDS:
            try:
                cards = self._judge.detector.cards(document or _document(response))
            except Exception:
                logger.exception("Could not read the cards of a list page.")
                return
            if cards:
                self._client.later(
                    lambda: add_hints(store, [listing("cards", url, now, cards.items())])
                )

    def _status(self, fetch: Fetch, attempt: Attempt, response: Response) -> Status:
        visit = attempt.visit
        if attempt.unused is not None:
            self._judge.outages.note_replay(visit)
            return visit.news or "unchanged"
        if fetch.not_modified:
            self._context.count("requests/not_modified")
            status = self._judge.not_modified(visit)
        elif "dataloss" in response.flags:
            status = self._judge.failure(visit, "The response was cut short.")
        else:
            is_placeholder = fetch.exchange and fetch.exchange.is_placeholder
            fetch.document = _placeholder(visit) if is_placeholder else _document(response)
            etag, modified = (_validator(response, name) for name in (b"ETag", b"Last-Modified"))
            cached = "cached" in response.flags
            previous = self._previous(fetch, visit, response)
            reply = Reply(
                response.status, fetch.document, fetch.landing, etag, modified, cached, previous
            )
            status = self._judge.response(visit, reply)
        # Under a budget, a first page that is as it was has pushed no row on to the next.
        is_needless = self._context.config.has_budget and status == "unchanged"
        if visit.page.series and (visit.reason is FetchReason.PAGINATION or not is_needless):
            self._due_series.add(visit.page.series)
        return status

    def _previous(self, fetch: Fetch, visit: Visit, response: Response) -> Document | None:
        for stored in visit.stored:
            if stored.body == response.body:
                break  # nothing to compare
            if self._judge.detector.describes(visit.record.fingerprint, stored.body):
                with suppress(UnstorableError):
                    return _document(responses.thaw(stored, fetch.request))
        return None

    def _failed(self, fetch: Fetch, attempt: Attempt, failure: Failure) -> None:
        visit, is_refused = attempt.visit, isinstance(failure.value, IgnoreRequest)
        # Only the error's name is kept: its text may hold the URL, and that a secret.
        reason = f"The download failed with {type(failure.value).__name__}."
        if fetch.is_follow_up:
            if not is_refused:
                visit.output.incomplete = f"A follow-up request failed. {reason}"
        elif visit.key:
            if is_refused and not fetch.reached_downloader:
                attempt.obstacle, attempt.unused = FetchReason.REFUSED, None
                reason = "robots.txt or a middleware refuses it."
            fetch.request.meta[STATUS] = self._judge.failure(visit, reason)

    def _announce_final(self, visit: Visit, response: Response | None) -> None:
        assert visit.download
        self._announce(visit, visit.download.status, response)

    def _announce(self, visit: Visit, status: Status, response: Response | None) -> None:
        signal = _SIGNALS.get(status)
        is_old = visit.page.has(Flag.GONE) and visit.news != "gone"
        if signal is None or visit.passive or (status == "gone" and (is_old or not visit.known)):
            return
        verdict, record = visit.download and visit.download.verdict, visit.record
        size, regions = 1.0, tuple[str, ...]()
        if verdict and verdict.status == "changed":
            size, regions = verdict.size, verdict.regions
        elif status == "changed" == visit.news:
            size, regions = record.change_size or 1.0, record.regions
        self._crawler.signals.send_catch_log(
            signal,
            url=visit.url,
            response=response,
            spider=self._crawler.spider,
            size=size,
            regions=regions,
        )


class _WatchedMeta(dict[str, Any]):
    """Notices when a callback reads a key that only a download adds, such as a browser's page."""

    __slots__ = ("_attempt", "_is_stored", "_keys")

    def __init__(
        self, meta: dict[str, Any], keys: Collection[str], attempt: Attempt, fetch: Fetch
    ) -> None:
        super().__init__(meta)
        # The attempt holds the request, and its bodies must not last as long as this meta does.
        self._keys, self._attempt = keys, weakref.ref(attempt)
        self._is_stored = fetch.is_replayed or fetch.not_modified

    def _note(self, key: object) -> None:
        if key in self._keys:
            if not self._is_stored:
                if attempt := self._attempt():
                    attempt.obstacle = FetchReason.LIVE_OBJECT
            elif not super().__contains__(key):
                raise KeyError(key)

    def __getitem__(self, key: str) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._note(key)
        return super().pop(key, *default)

    def __contains__(self, key: object) -> bool:
        self._note(key)
        return super().__contains__(key)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return dict, (dict(self),)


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


def _placeholder(visit: Visit) -> Document:
    """Only the spider's output can tell whether such a page has changed."""
    return Document(visit.url, b"Not downloaded: %d" % visit.key, "text/plain")


def _validator(response: Response, name: bytes) -> bytes:
    value = response.headers.get(name) or b""
    sendable = len(value) <= _LONGEST_VALIDATOR and value.decode("latin-1").isprintable()
    return value if sendable else b""
