"""Sends the add-on's own requests, each by the spider's route to its origin, and counts them."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.utils.misc import load_object
from w3lib.url import safe_url_string

from scrapy_freshness import urls
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.crawl.records import OWN
from scrapy_freshness.crawl.retry_after import RetryAfter
from scrapy_freshness.crawl.routes import Route, Routes
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.hints.sites import ROBOTS_LIFE, HintSite, origin_of, pack_rules
from scrapy_freshness.planner.allowance import SITEMAPS, UNLINKED, note_own
from scrapy_freshness.serialization.credentials import suspicion
from scrapy_freshness.serialization.sent import sent_cookies

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_MOST_REDIRECTS = 5
_STATS = {SITEMAPS: ["sitemaps"], UNLINKED: ["revisited", f"revisited/{UNLINKED}"]}


class NotSentError(Exception):
    """A request cannot travel as the spider's do. The message says why, and holds no URL."""


@dataclass(frozen=True)
class Errand:
    """What the add-on wants of a URL, and of those that it redirects to."""

    callback_name: str | None = None  # of a lost page; None for a file
    is_configured: bool = False  # the user has asked for it, so it may lie on any host
    follows_redirects: bool = True
    headers: Mapping[bytes, bytes] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)


class OwnRequests:
    def __init__(
        self, engine: ExecutionEngine, context: Context, client: StoreClient, routes: Routes
    ) -> None:
        self._engine, self._settings, self._context = engine, engine.settings, context
        self._client, self._routes = client, routes
        self._retry_after, self._began = RetryAfter(engine, context.pauses), context.now()
        self._named_origins = set(map(origin_of, context.config.sitemaps))
        self._robots: dict[str, HintSite] = {}  # by origin
        self._under_way, self._changed = Counter[str](), Condition()  # by download slot
        engine.signals.connect(self._keep_session, signals.response_downloaded)

    def may_send(self, url: str, errand: Errand) -> bool:
        """Whether a request is worth paying for now. Any thread may ask.

        A configured one without a route is, since its failure tells the user why.
        """
        if self._context.pauses.is_long(urls.host(url)):
            return False
        lacks_key = errand.callback_name is None and self._routes.needs_key_in_url(url)
        has_route = self._routes.find(url, errand.callback_name) is not None
        return errand.is_configured or (has_route and not lacks_key)

    def permission(self, robots_txt: bytes) -> Callable[[str], bool]:
        """Turn a robots.txt into a test of whether the spider's agent may request a URL."""
        settings, crawler = self._settings, self._engine.crawler
        parser = load_object(settings["ROBOTSTXT_PARSER"]).from_crawler(crawler, robots_txt)
        usual = getattr(crawler.spider, "user_agent", "") or settings["USER_AGENT"] or "*"

        def allows(url: str) -> bool:
            route = self._routes.find(url)
            agents: list[Any] = (route and Headers(route.headers).getlist(b"User-Agent")) or [usual]
            return bool(parser.allowed(url, settings["ROBOTSTXT_USER_AGENT"] or agents[-1]))

        return allows

    async def send(self, url: str, errand: Errand) -> Response:
        """Download a URL. Raises NotSentError, or whatever the downloader does.

        Scrapy would pass most headers on to a redirect's target, so each hop is built anew.
        """
        for _ in range(_MOST_REDIRECTS + 1):
            response = await self._download(url, errand)
            if not (errand.follows_redirects and (url := location(response))):
                return response
        raise NotSentError("it redirects too often")

    async def _download(self, url: str, errand: Errand) -> Response:
        request, downloader = self._build(url, errand), self._engine.downloader
        if "dont_obey_robotstxt" not in errand.meta and not await self._robots_allow(url):
            raise IgnoreRequest
        key = downloader.get_slot_key(request)

        def has_room() -> bool:
            """A request that waited in the slot's queue would go out despite a new Retry-After."""
            slot = downloader.slots.get(key)
            return self._under_way[key] < (slot.concurrency if slot and not slot.delay else 1)

        await self._changed.until(has_room)
        self._under_way[key] += 1
        try:
            return await self._transfer(request, errand)
        finally:
            self._under_way[key] -= 1
            self._changed.notify()

    async def _transfer(self, request: Request, errand: Errand) -> Response:
        pauses, host = self._context.pauses, urls.host(request.url)
        if pauses.is_long(host) or not await self._retry_after.wait(request) or pauses.left(host):
            raise NotSentError("its host has asked for a pause")
        sent = 1
        try:
            response = await self._engine.download_async(request)
            sent += (response.request or request).meta.get("retry_times", 0)
        except IgnoreRequest:
            sent = 0
            raise
        finally:
            kind = SITEMAPS if errand.callback_name is None else UNLINKED
            for name in _STATS[kind]:
                self._context.count(f"requests/{name}", sent)
            self._client.later(note_own, self._context.store, kind, sent)
        return response

    def _build(self, url: str, errand: Errand) -> Request:
        route = self._routes.find(url, errand.callback_name)
        if route is None:
            if self._routes.knows(url):
                raise NotSentError("the spider's way to its host cannot fetch a plain file")
            if not (errand.is_configured and origin_of(url)):
                raise NotSentError("the spider does not visit its host")
            route = Route({}, {})
        meta = {OWN: True, "dont_cache": True, "dont_redirect": True, **errand.meta}
        meta["dont_retry"] = not errand.is_configured or route.meta.get("dont_retry", False)
        request = route.request(url, self._settings, meta)
        if errand.callback_name is None:
            request.headers.pop(b"Accept", None)  # which names the format of a page
        request.headers.update({name: value for name, value in errand.headers.items() if value})
        if not (self._routes.visits(url) or origin_of(url) in self._named_origins):
            # A header without a value keeps the default away.
            defaults = self._settings.getdict("DEFAULT_REQUEST_HEADERS")
            request.headers.update({name: None for name in defaults if suspicion(name)})
        return request

    async def _robots_allow(self, url: str) -> bool:
        """Check robots.txt once Scrapy's copy, which it never renews, may be too old."""
        now, origin = self._context.now(), origin_of(url)
        if not self._settings.getbool("ROBOTSTXT_OBEY") or now - self._began < ROBOTS_LIFE:
            return True
        site = self._robots.get(origin) or HintSite(origin)
        if not site.has_fresh_rules(now) and (not site.pause or site.robots_is_due(now)):
            rules, errand = None, Errand(is_configured=True, meta={"dont_obey_robotstxt": True})
            with suppress(Exception):  # which leaves the rules unknown
                response = await self.send(site.robots_url, errand)
                rules = pack_rules(response.status, response.body)
            site.note_robots(rules, now)
            self._robots[origin] = site
        return site.has_fresh_rules(now) and self.permission(site.robots_txt() or b"")(url)

    def _keep_session(self, response: Response, request: Request) -> None:
        """Let an own request renew the cookies that it has sent, but give the spider no others."""
        if OWN in request.meta and (given := response.headers.getlist(b"Set-Cookie")):
            sent = {pair.partition(b"=")[0].strip() for pair in sent_cookies(request)}
            kept = [each for each in given if each.partition(b"=")[0].strip() in sent]
            response.headers[b"Set-Cookie"] = kept


def location(response: Response) -> str:
    """The URL that a response redirects to. Empty if it does not."""
    target = response.status in _REDIRECTS and response.headers.get(b"Location")
    return urljoin(response.url, safe_url_string(target)) if target else ""
