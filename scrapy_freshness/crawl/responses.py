"""In the downloader: answers a request from the store, or keeps what the site has answered."""

import re
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable
from xxhash import xxh3_64_intdigest

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.attempts import Attempts
from scrapy_freshness.crawl.fetch import DOWNLOAD, KEY, SCOPE, Attempt, Fetch, current_scope
from scrapy_freshness.crawl.links import LinkReader, is_robots_txt
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.retry_after import RetryAfter
from scrapy_freshness.crawl.traffic import Traffic
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.reasons import MOST_RESPONSE_BYTES, FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.serialization import Secrets, UnstorableError, responses
from scrapy_freshness.serialization.secrets import has_stand_in

OWN = "_freshness_own"
"""The meta key of a request that the add-on makes for itself."""

TRY_AGAIN = frozenset({401, 403, 407, 408, 429})

_VALIDATORS = (b"If-None-Match", b"If-Modified-Since")
# A browser or an extraction API would not pass validators on, or would send them with each asset.
_RENDERERS = ("playwright", "splash", "zyte_api", "zyte_api_automap", "download_handler")
_ENCODED_ETAG = re.compile(rb'-(?:gzip|br|deflate|zstd)"$')


class SkippedError(IgnoreRequest):
    """An awaited request goes no further."""


class Responses:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        requests: Requests,
        attempts: Attempts,
        links: LinkReader,
        obstacles: Obstacles,
        secrets: Secrets,
    ) -> None:
        assert crawler.engine
        settings = crawler.settings
        self._traffic = Traffic(crawler)
        self._retry_after = RetryAfter(crawler.engine, context.pauses)
        self._count, self._active, self._attempts = context.count, requests.active, attempts
        self._links, self._obstacles, self._secrets = links, obstacles, secrets
        self._has_cache = settings.getbool("HTTPCACHE_ENABLED")
        # HttpCache sends its own validators, and its default policy would keep a 304 for good.
        self._validates = not (self._has_cache or settings.getbool("ZYTE_API_TRANSPARENT_MODE"))
        # Pages in another language are other pages.
        defaults = Request("data:,", headers=settings.getdict("DEFAULT_REQUEST_HEADERS"))
        language = defaults.headers.get(b"Accept-Language") or b""
        self._seed = xxh3_64_intdigest(language)
        self._decoder: Any = None
        if settings.getbool("COMPRESSION_ENABLED"):
            self._decoder = HttpCompressionMiddleware(crawler=crawler)
            self._decoder.stats = None

    async def begin(self, request: Request) -> Request | Response | None:
        """Before any other middleware. A response that one of them gave is replayed from here."""
        fetch = self._active.get(request) or self._adopt_awaited(request)
        SCOPE.set(None)  # what a middleware downloads for itself belongs to no page
        DOWNLOAD.set(fetch)
        compat.show_proxy(request)
        if fetch is None:
            if OWN not in request.meta:
                self._count("requests/untracked")
                self._count("requests/untracked/direct")
            return None
        attempt = fetch.attempt or await self._attempts.begin(fetch)
        if attempt is None:
            self._traffic.note_no_response(request)
            return _skip(fetch)
        fetch.is_answered = False
        fetch.meta_before, fetch.reached_downloader = frozenset(request.meta), False
        fetch.digest, fetch.not_modified = self._digest(fetch, request, attempt), False
        _drop_rejected(fetch, attempt, request)
        fetch.exchange = _take(attempt.unused or [], fetch.digest)
        fetch.is_replayed = fetch.exchange is not None
        if attempt.unused is not None and not fetch.is_replayed and has_stand_in(request):
            attempt.visit.output.incomplete = "A request needs a token from a download of its page."
            return _skip(fetch)
        if fetch.exchange and fetch.exchange.early and not fetch.exchange.is_placeholder:
            return self._replay(fetch, request)
        return None

    async def answer(self, request: Request) -> Request | Response | None:
        """After all other middlewares, in the downloader's place."""
        fetch = self._active.get(request)
        if fetch is None or fetch.attempt is None:
            return None
        fetch.meta_before, fetch.reached_downloader = frozenset(request.meta), True
        self._obstacles.note_request(request, fetch.attempt)
        if fetch.exchange and fetch.exchange.is_placeholder:
            fetch.exchange, fetch.is_replayed = None, False
        if fetch.exchange and (response := self._replay(fetch, request)):
            compat.hide_proxy(request)
            return response
        if not await self._retry_after.wait(request, fetch):
            fetch.attempt.is_abandoned = True
            return _skip(fetch)
        visit = fetch.attempt.visit
        fetch.conditional = visit.conditional and self._may_ask(fetch, fetch.attempt, request)
        if fetch.conditional:
            etag = visit.record.etag
            if (plain := _ENCODED_ETAG.sub(b'"', etag)) != etag:
                etag += b", " + plain  # Apache adds the encoding, and compares without it
            for name, value in zip(_VALIDATORS, (etag, visit.record.last_modified), strict=True):
                if value:
                    request.headers[name] = value
        return None

    async def record(self, request: Request, response: Response) -> Request | Response:
        """Before any other middleware sees the response."""
        fetch = self._active.get(request)
        if responses.STORED not in response.flags:
            self._retry_after.note(request, response, fetch)
        if fetch is None or (attempt := fetch.attempt) is None:
            return response
        fetch.is_answered = True
        is_placeholder = not fetch.reached_downloader and responses.is_blank(response)
        if is_placeholder and fetch.exchange and fetch.exchange.is_placeholder:
            attempt.used.append(fetch.exchange)
            response.flags.append(responses.STORED)
        if fetch.is_replayed and responses.STORED in response.flags:
            return response
        was_conditional = self.withdraw_validators(request)
        fetch.is_replayed, fetch.exchange = False, None
        if attempt.unused is not None and not fetch.is_follow_up:
            self._attempts.turn_to_download(attempt)
        self._obstacles.note_response(request, response, attempt)
        if fetch.is_follow_up and not fetch.is_counted:
            fetch.is_counted = True
            self._count_follow_up(request)
        if response.status == 304 and was_conditional:
            return self._replace_304(fetch, attempt, request, response)
        attempt.downloaded = True
        if attempt.visit.key and response.status < 500 and response.status not in TRY_AGAIN:
            await self._keep(fetch, attempt, request, response)
        return response

    def withdraw_validators(self, request: Request) -> bool:
        """They would follow a retry, a redirect, or any copy that the spider makes of it."""
        fetch = self._active.get(request)
        if not (fetch and fetch.conditional):
            return False
        fetch.conditional = False
        for name in _VALIDATORS:
            request.headers.pop(name, None)
        return True

    def _replace_304(
        self, fetch: Fetch, attempt: Attempt, request: Request, response: Response
    ) -> Request | Response:
        """Other middlewares would take it for a ban, an empty page or an empty robots.txt."""
        self._traffic.count(request, response)
        fetch.not_modified = True
        fetch.exchange = next((e for e in attempt.visit.stored if e.request == fetch.digest), None)
        stored = self._replay(fetch, request) if fetch.exchange else None
        if stored is None:
            self._traffic.note_no_response(request)
            return request  # which takes it past them all
        if cookies := response.headers.getlist(b"Set-Cookie"):
            stored.headers[b"Set-Cookie"] = cookies
        return stored

    def _adopt_awaited(self, request: Request) -> Fetch | None:
        """A request that is awaited for a page has bypassed the scheduler.

        Its callback may await it, or a middleware that has its response, such as scrapy-poet's.
        """
        if scope := current_scope():
            parent, source, awaited = scope.fetch, scope.source, scope.awaited
        elif (answered := DOWNLOAD.get()) and self._is_being_completed(answered):
            answered.awaited = answered.awaited or []
            parent, source, awaited = answered, answered.source, answered.awaited
        else:
            return None
        if not (attempt := parent.attempt) or request.meta.get("freshness_track") is False:
            return None
        if OWN in request.meta or request.meta.get("body_file") or is_robots_txt(request):
            return None
        fetch = Fetch(request, source, is_follow_up=True, attempt=attempt, variant=0)
        fetch.is_awaited, fetch.awaited = True, awaited
        self._active[request] = fetch
        awaited.append(request)
        attempt.visit.output.follow_ups += 1
        self._obstacles.note_follow_up(request, attempt)
        return fetch

    def _is_being_completed(self, fetch: Fetch) -> bool:
        is_active = self._active.get(fetch.request) is fetch
        return is_active and fetch.is_answered and fetch.exchange is not None

    def _digest(self, fetch: Fetch, request: Request, attempt: Attempt) -> int:
        """Equal for requests that the site would answer alike. It depends on no secret."""
        if fetch.variant is None:
            fetch.variant = self._links.codec.variant(request)
        if fetch.landing:
            self._obstacles.note_follow_up(request, attempt)
        url = self._secrets.comparable(request.url)
        if KEY in request.meta and not fetch.is_follow_up and request.url == attempt.request.url:
            name = 0  # its URL may vary
        elif url == request.url and not request.body:
            name = self._links.fingerprint(request)
        else:
            body = self._secrets.comparable(request.body.decode(errors="backslashreplace"))
            name = xxh3_64_intdigest(ascii((request.method, url, body)).encode())
        return name ^ fetch.variant ^ self._seed

    def _replay(self, fetch: Fetch, request: Request) -> Response | None:
        assert fetch.exchange
        assert fetch.attempt
        try:
            response = responses.thaw(fetch.exchange, request)
        except UnstorableError:
            fetch.exchange, fetch.is_replayed = None, False
            return None
        fetch.attempt.used.append(fetch.exchange)
        if self._has_cache:
            request.meta["_dont_cache"] = True  # HttpCache takes the key out again
        return response

    def _may_ask(self, fetch: Fetch, attempt: Attempt, request: Request) -> bool:
        visit = attempt.visit
        return (
            self._validates
            and request.method == "GET"
            and not fetch.is_follow_up
            and not is_robots_txt(request)
            # The validators are those of the page where its redirects ended.
            and fetch.landing == visit.page.landing
            and (not visit.stored or any(each.request == fetch.digest for each in visit.stored))
            and not any(name in request.headers for name in _VALIDATORS)
            and all(request.meta.get(key) in (None, False) for key in _RENDERERS)
        )

    async def _keep(
        self, fetch: Fetch, attempt: Attempt, request: Request, response: Response
    ) -> None:
        if "download_stopped" in response.flags or "dataloss" in response.flags:
            attempt.obstacle = FetchReason.CUT_SHORT
        if attempt.obstacle not in (FetchReason.NONE, FetchReason.COOKIE, FetchReason.SECRET):
            return
        try:
            if self._decoder and b"Content-Encoding" in response.headers:
                # Encoded bytes would hide a secret, and share nothing with their site's template.
                response = await ensure_awaitable(
                    self._decoder.process_response(request, response.copy())
                )
            exchange = responses.freeze(response, request, fetch.digest)
        except UnstorableError:
            attempt.obstacle = FetchReason.LIVE_OBJECT
            return
        except Exception:  # Scrapy's own decoder is about to report it
            attempt.obstacle = FetchReason.CUT_SHORT
            return
        exchange.early = not fetch.reached_downloader
        exchange.added_meta = sorted(
            key
            for key in request.meta.keys() - fetch.meta_before
            if isinstance(key, str) and key[:1] != "_"
        )
        fetch.exchange = exchange
        attempt.used.append(exchange)
        attempt.size += len(exchange.body)
        if attempt.size > MOST_RESPONSE_BYTES:
            attempt.obstacle, attempt.used = FetchReason.TOO_LARGE, []

    def _count_follow_up(self, request: Request) -> None:
        if request.method == "GET":
            self._count("requests/follow_ups")
        else:
            self._count("requests/untracked")
            self._count("requests/untracked/method")


def _skip(fetch: Fetch) -> Request:
    """A request in a response's place goes past all middlewares. An error would alarm them."""
    fetch.is_skipped = True
    if fetch.is_awaited:
        raise SkippedError
    return fetch.request


def _drop_rejected(fetch: Fetch, attempt: Attempt, request: Request) -> None:
    """A middleware may find fault with a response, as with a ban, and send its request again."""
    last = fetch.exchange
    if last is None or last.request != fetch.digest or 300 <= last.status < 400:
        return
    attempt.used = [each for each in attempt.used if each is not last]
    if attempt.unused is not None and last.status >= 400 and request.meta.get("retry_times"):
        attempt.unused.append(last)  # it was retried when it was downloaded too, and to no avail


def _take(unused: list[Exchange], digest: int) -> Exchange | None:
    for position, exchange in enumerate(unused):
        if exchange.request == digest:
            return unused.pop(position)
    return None
