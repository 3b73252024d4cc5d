"""In the downloader: answers a request from the store, or keeps what the site has answered."""

import re
from collections.abc import Sequence
from typing import Any, cast

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.askers import VARIANT, Askers
from scrapy_freshness.crawl.large_responses import put_aside
from scrapy_freshness.crawl.links import LinkReader, is_robots_txt, language_digest
from scrapy_freshness.crawl.look_ahead import LookAhead
from scrapy_freshness.crawl.obstacles import Obstacles
from scrapy_freshness.crawl.records import (
    CURRENT,
    KEY,
    OWN,
    TRY_AGAIN,
    Answer,
    Fetch,
    Stage,
    current_callback,
)
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.crawl.retry_after import RetryAfter
from scrapy_freshness.crawl.traffic import Traffic
from scrapy_freshness.crawl.visits import Visits
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.reasons import MOST_RESPONSE_BYTES, FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.serialization import UnstorableError, responses
from scrapy_freshness.serialization.meta import control_meta
from scrapy_freshness.serialization.sent import has_stand_in

_VALIDATORS = (b"If-None-Match", b"If-Modified-Since")
# A browser or an extraction API would not pass validators on, or would send them with each asset.
_RENDERERS = ("playwright", "splash", "zyte_api", "zyte_api_automap", "download_handler")
_ENCODED_ETAG = re.compile(rb'-(?:gzip|br|deflate|zstd)"$')


class Responses:
    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        requests: Requests,
        visits: Visits,
        links: LinkReader,
        obstacles: Obstacles,
        askers: Askers,
        look_ahead: LookAhead,
    ) -> None:
        self._look_ahead = look_ahead
        settings, self._count, self._requests = engine.settings, context.count, requests
        self._traffic = Traffic(engine.crawler)
        self._retry_after = RetryAfter(engine, context.pauses)
        self._visits, self._links, self._obstacles, self._askers = visits, links, obstacles, askers
        self._has_cache = settings.getbool("HTTPCACHE_ENABLED")
        # HttpCache sends its own validators, and its default policy would keep a 304 for good.
        self._validates = not (self._has_cache or settings.getbool("ZYTE_API_TRANSPARENT_MODE"))
        self._seed = language_digest(settings)
        self._decoder: Any = None
        if settings.getbool("COMPRESSION_ENABLED"):
            self._decoder = HttpCompressionMiddleware(crawler=engine.crawler)
            self._decoder.stats = None

    async def begin(self, request: Request) -> Request | Response | None:
        """Call before any other middleware. A response that one of them gave is replayed here."""
        fetch = self._requests.active.get(request) or self._adopt_awaited(request)
        CURRENT.set((fetch, Stage.MIDDLEWARES))
        compat.show_proxy(request)
        if fetch is None:
            self._count("requests/untracked", OWN not in request.meta)
            self._count("requests/untracked/direct", OWN not in request.meta)
            return None
        if (visit := fetch.visit).state is State.WAITING and not await self._visits.begin(fetch):
            self._traffic.note_no_response(request)
            return _skip(fetch)
        fetch.stage, fetch.meta_before = Stage.MIDDLEWARES, frozenset(request.meta)
        fetch.digest = self._digest(fetch)
        _find_stored(fetch)
        if visit.is_replay and not fetch.exchange and has_stand_in(request):
            visit.incomplete = "A request needs a token from a download of its page."
            return _skip(fetch)
        is_early = fetch.exchange and fetch.exchange.early and not fetch.exchange.is_placeholder
        if fetch.exchange and fetch.exchange.early:
            self._check_asker(fetch, is_early=True)
        return self._replay(fetch, Answer.REPLAY) if is_early else None

    async def answer(self, request: Request) -> Request | Response | None:
        """Call after all other middlewares. A stored response takes the downloader's place."""
        if not (fetch := self._requests.active.get(request)):
            return None
        fetch.stage, fetch.meta_before = Stage.DOWNLOADER, frozenset(request.meta)
        self._obstacles.note_request(request, visit := fetch.visit)
        self._check_asker(fetch, is_early=False)
        if response := self._replay(fetch, Answer.REPLAY):
            compat.hide_proxy(request)
            return response
        if early := fetch.early:
            request.meta.update(early.meta | request.meta)
            return early.response
        if visit.reason.is_revisit and not await self._retry_after.wait(request):
            visit.state = State.DROPPED
            return _skip(fetch)
        if visit.conditional and self._may_validate(fetch):
            fetch.answer, etag = Answer.CONDITIONAL, visit.record.etag
            # Apache adds the encoding to an ETag, and compares without it.
            etags = b", ".join(dict.fromkeys([etag, _ENCODED_ETAG.sub(b'"', etag)]))
            validators = zip(_VALIDATORS, (etags, visit.record.last_modified), strict=True)
            request.headers.update({name: value for name, value in validators if value})
        if not (fetch.is_follow_up or visit.is_replay):
            visit.stored = put_aside(visit.stored)
        return None

    async def record(self, request: Request, response: Response) -> Request | Response:
        """Call before any other middleware sees the response."""
        fetch, is_stored = self._requests.active.get(request), responses.STORED in response.flags
        self._look_ahead.note_response(request, response)
        decoded = await self._decode(request, response)
        if not is_stored:
            self._retry_after.note(request, response, fetch)
            visit = fetch.visit if fetch else None
            self._obstacles.tokens.note_download(request, decoded or response, visit)
        if fetch is None or fetch.visit.state is State.WAITING:
            return response
        visit, is_early, fetch.stage = fetch.visit, fetch.stage < Stage.DOWNLOADER, Stage.ANSWERED
        if (
            is_early
            and fetch.exchange
            and fetch.exchange.is_placeholder
            and responses.is_blank(response)
        ):
            visit.used.append(fetch.exchange)
            response.flags.append(responses.STORED)
        if fetch.answer is Answer.REPLAY and responses.STORED in response.flags:
            return response
        was_conditional = self.withdraw_validators(request)
        fetch.answer, fetch.exchange = Answer.DOWNLOAD, None
        if visit.is_replay and not fetch.is_follow_up:
            self._visits.turn_to_download(visit)
        self._obstacles.note_response(request, response, visit)
        if fetch.is_follow_up and not fetch.is_counted:
            fetch.is_counted, is_get = True, request.method == "GET"
            for name in ["follow_ups"] if is_get else ["untracked", "untracked/method"]:
                self._count(f"requests/{name}")
        if response.status == 304 and was_conditional:
            return self._replace_304(fetch, response)
        visit.is_downloaded = True
        # HttpCache has asked for any other 304, and is about to put its own copy in its place.
        kept = request.meta.get("cached_response", response) if response.status == 304 else response
        if visit.key and kept.status not in TRY_AGAIN:
            decoded = decoded if kept is response else await self._decode(request, kept)
            self._keep(fetch, decoded, is_early=is_early)
        return response

    def withdraw_validators(self, request: Request) -> bool:
        """Take the add-on's validators off a request, or every copy of it would carry them."""
        fetch = self._requests.active.get(request)
        if not (fetch and fetch.answer is Answer.CONDITIONAL):
            return False
        fetch.answer = Answer.DOWNLOAD
        for name in _VALIDATORS:
            request.headers.pop(name, None)
        return True

    def _replace_304(self, fetch: Fetch, response: Response) -> Request | Response:
        """Hide a 304, which other middlewares would take for a ban or an empty page."""
        self._traffic.count(fetch.request, response)
        old = next((each for each in fetch.visit.stored if each.request == fetch.digest), None)
        fetch.exchange = old and responses.revalidated(old, response)
        fetch.visit.is_downloaded |= fetch.exchange is not old  # so that it is stored
        stored, fetch.answer = self._replay(fetch, Answer.NOT_MODIFIED), Answer.NOT_MODIFIED
        if stored is None:
            self._traffic.note_no_response(fetch.request)
            return fetch.request  # which takes it past them all
        if cookies := response.headers.getlist(b"Set-Cookie"):
            stored.headers[b"Set-Cookie"] = cookies
        return stored

    def _adopt_awaited(self, request: Request) -> Fetch | None:
        """Make a follow-up of a request that is awaited for a page, and has bypassed the scheduler.

        Its callback may await it, or a middleware that has its response, such as scrapy-poet's.
        """
        parent, meta = CURRENT.get()[0], request.meta
        if not (
            parent and (current_callback() or (parent.stage is Stage.ANSWERED and parent.exchange))
        ):
            return None
        is_apart = meta.get("freshness_track") is False or OWN in meta or meta.get("body_file")
        if is_apart or is_robots_txt(request) or not (visit := parent.visit).open:
            return None
        visit.awaited.append(request)
        visit.follow_ups += 1
        self._obstacles.tokens.note_follow_up(request, visit)
        return self._requests.track(
            Fetch(request, visit, parent.caller, is_follow_up=True, variant=0)
        )

    def _digest(self, fetch: Fetch) -> int:
        """A digest without secrets, equal for requests that the site would answer alike."""
        request, visit = fetch.request, fetch.visit
        if fetch.variant is None:
            fetch.variant = self._links.codec.variant(request)
        if not fetch.is_follow_up:
            visit.variant = fetch.variant
        if fetch.redirect_key:
            self._obstacles.tokens.note_follow_up(request, visit)
        is_named = KEY in request.meta and not fetch.is_follow_up  # so that its URL may vary
        name = (
            0
            if is_named and request.url == visit.request.url
            else self._links.request_digest(request)
        )
        return name ^ fetch.variant ^ self._seed

    def _check_asker(self, fetch: Fetch, *, is_early: bool) -> None:
        """Leave a page's request to a download if its stored response was for another asker."""
        visit, asker = fetch.visit, self._askers.describe(fetch, is_early=is_early)
        fetch.asker = None if fetch.is_follow_up else asker
        stored = fetch.exchange or _stored_for(fetch, visit.stored)
        is_comparable = stored and stored.early == is_early and not fetch.is_follow_up
        # A login's page is asked for again, in place of a failure, once the account is known.
        is_comparable = is_comparable and not visit.logs_in
        if stored and is_comparable and self._askers.is_other(visit, stored.asker, asker):
            fetch.exchange, visit.conditional = None, False

    def _replay(self, fetch: Fetch, answer: Answer) -> Response | None:
        """The response that the fetch's exchange holds. Without one, it is left to a download."""
        exchange, fetch.exchange, fetch.answer = fetch.exchange, None, Answer.DOWNLOAD
        if not exchange or exchange.is_placeholder:
            return None
        try:
            filled = self._obstacles.tokens.fill(exchange, fetch.request, fetch.visit)
            response = responses.thaw(filled, fetch.request)
        except UnstorableError:
            return None
        fetch.exchange, fetch.answer = exchange, answer
        fetch.visit.used.append(exchange)
        if self._has_cache:
            fetch.request.meta["_dont_cache"] = True  # HttpCache takes the key out again
        return response

    def _may_validate(self, fetch: Fetch) -> bool:
        request, visit = fetch.request, fetch.visit
        return (
            self._validates
            and request.method == "GET"
            and not (fetch.is_follow_up or is_robots_txt(request))
            # The validators are those of the page where its redirects ended.
            and fetch.redirect_key == visit.page.redirect_key
            and (not visit.stored or any(each.request == fetch.digest for each in visit.stored))
            and not any(name in request.headers for name in _VALIDATORS)
            and all(request.meta.get(key) in (None, False) for key in _RENDERERS)
        )

    async def _decode(self, request: Request, response: Response) -> Response | None:
        """Encoded bytes would hide a secret, and share nothing with their site's template."""
        if not (self._decoder and b"Content-Encoding" in response.headers):
            return response
        try:
            decoded = self._decoder.process_response(request, response.copy())
            return cast(Response, await ensure_awaitable(decoded))
        except Exception:  # Scrapy's own decoder is about to report it
            return None

    def _keep(self, fetch: Fetch, response: Response | None, *, is_early: bool) -> None:
        """Add a downloaded response to those of its visit, unless something bars its replay."""
        request, visit = fetch.request, fetch.visit
        if response and response.status == 304:
            visit.obstacle = FetchReason.NOT_STORED
        if not response or "download_stopped" in response.flags or "dataloss" in response.flags:
            visit.obstacle = FetchReason.CUT_SHORT
            return
        if visit.obstacle not in (FetchReason.REPLAY, FetchReason.COOKIE, FetchReason.SECRET):
            return
        try:
            exchange = fetch.exchange = responses.freeze(response, request, fetch.digest)
        except UnstorableError:
            visit.obstacle = FetchReason.LIVE_OBJECT
            return
        added = request.meta.keys() - fetch.meta_before
        exchange.added_meta = sorted(
            key for key in added if isinstance(key, str) and key[:1] != "_"
        )
        if is_early and not fetch.is_follow_up:
            fetch.asker = self._askers.describe(fetch, is_early=True)
        exchange.early, exchange.asker = is_early, fetch.asker
        visit.used.append(exchange)
        if sum(len(each.body) for each in visit.used) > MOST_RESPONSE_BYTES:
            visit.obstacle, visit.used = FetchReason.TOO_LARGE, []


def _skip(fetch: Fetch) -> Request:
    """End a fetch. A request in a response's place passes all middlewares without alarming them."""
    fetch.stage = Stage.OVER
    if not fetch.callback_name:  # whoever awaits it would only send it again
        raise IgnoreRequest
    return fetch.request


def _find_stored(fetch: Fetch) -> None:
    """Give a fetch the stored exchange that answers its present request, if its visit has one."""
    visit, last = fetch.visit, fetch.exchange
    # A middleware may find fault with a response, as with a ban, and send its request again.
    if last and _stored_for(fetch, [last]) and not 300 <= last.status < 400:
        visit.used = [each for each in visit.used if each is not last]
        if visit.is_replay and last.status >= 400 and fetch.request.meta.get("retry_times"):
            visit.unused.append(last)  # it was retried when it was downloaded too, and to no avail
    fetch.exchange = _stored_for(fetch, visit.unused)
    fetch.answer = Answer.REPLAY if fetch.exchange else Answer.DOWNLOAD
    if fetch.exchange:
        visit.unused.remove(fetch.exchange)


def _stored_for(fetch: Fetch, exchanges: Sequence[Exchange]) -> Exchange | None:
    """The exchange that answers a fetch's present request.

    That of a page's own may be for other headers or cookies of the spider's, which may rotate.
    """
    exact = next((each for each in exchanges if each.request == fetch.digest), None)
    if exact or not exchanges or fetch.is_follow_up or control_meta(fetch.visit.meta):
        return exact
    bare = fetch.digest ^ (fetch.variant or 0)
    return next(
        (e for e in exchanges if e.asker and e.asker.get(VARIANT) == e.request ^ bare), None
    )
