"""Offline mode: answers each request from the store, or drops it. It has no run and no plan."""

import logging
from collections import defaultdict, deque
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from scrapy_freshness.config import Config
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.links import LinkReader, language_digest, repeat_key
from scrapy_freshness.crawl.queries import PostQueries
from scrapy_freshness.crawl.records import FETCHED, KEY, STATUS
from scrapy_freshness.pages.page import Summary
from scrapy_freshness.pages.responses import Exchange, ResponseArchive
from scrapy_freshness.pages.table import read_summary
from scrapy_freshness.report import words
from scrapy_freshness.serialization import RequestCodec, Secrets, UnstorableError, responses
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger("scrapy_freshness")

_REPLAYED, _MISSING = "freshness/offline/replayed", "freshness/offline/missing"

_VARIANT = "_freshness_variant"
"""The meta key that keeps a request's variant through its redirects, which add headers."""

_NAMED = "_freshness_named"
"""The meta key that tells for which URL a `freshness_key` was given: meta may be handed on."""


class Offline:
    """A page's redirects and follow-ups are stored with it, and wait here for their requests."""

    def __init__(
        self, crawler: Crawler, config: Config, store: Store, arguments: dict[str, Any]
    ) -> None:
        assert crawler.spider
        assert crawler.request_fingerprinter
        self._store, self._archive = store, ResponseArchive(store)
        self._secrets = Secrets(arguments)
        codec = RequestCodec(crawler.spider, self._secrets, IgnoredFields(config.ignore_fields))
        fingerprint = crawler.request_fingerprinter.fingerprint
        self._links = LinkReader(fingerprint, codec, self._secrets, PostQueries(store))
        self._stats, self._seed = compat.stats(crawler), language_digest(crawler.settings)
        # By the digest of a request: the key of a page, and a place among its exchanges
        self._waiting = defaultdict[int, deque[tuple[int, int]]](deque)
        self._found: dict[Request, tuple[int, Exchange]] = {}  # until the last middleware
        crawler.signals.connect(self._on_closed, signals.spider_closed)

    def begin(self, request: Request) -> Response | None:
        """Call before any other middleware, since one may download the request by itself."""
        self._secrets.learn_from_transport(request)
        variant = request.meta.setdefault(_VARIANT, self._links.codec.variant(request))
        digest = self._links.request_digest(request) ^ self._seed
        # A request that a callback awaits is stored without a variant.
        places = self._waiting.get(digest ^ variant) or self._waiting.get(digest)
        is_own, (key, at) = not places, places.popleft() if places else (self._page_of(request), 0)
        (exchanges,) = self._archive.read([key])
        if at >= len(exchanges):
            raise self._missing(request)
        self._found[request] = key, exchanges[at]
        for place, each in enumerate(exchanges) if is_own else ():
            # A middleware may put another request in place of the page's own, as Splash's does.
            if place or each.request != digest ^ variant:
                self._waiting[each.request].append((key, place))
        is_early = exchanges[at].early and not exchanges[at].is_placeholder
        return self.answer(request) if is_early else None

    def answer(self, request: Request) -> Response:
        """Call after all other middlewares, in the downloader's place."""
        try:
            key, exchange = self._found.pop(request)
            response = responses.thaw(exchange, request)
        except (KeyError, UnstorableError):
            raise self._missing(request) from None
        page = read_summary(self._store, key) or Summary()
        request.meta.update({STATUS: "unchanged", FETCHED: page.visited})
        self._stats.inc_value(_REPLAYED)
        return response

    def end(self, request: Request) -> None:
        """The request has passed the middlewares. Its callback may hand its meta on."""
        self._found.pop(request, None)
        request.meta.pop(_VARIANT, None)

    def _page_of(self, request: Request) -> int:
        """The key under which a request's page is stored. A start request has one of its own."""
        meta = request.meta
        if KEY in meta:
            name, url = meta.setdefault(_NAMED, (meta[KEY], request.url))
            if name == meta[KEY] and url != request.url:
                del meta[KEY]
            else:
                meta[_NAMED] = meta[KEY], request.url
        keys = [key := self._links.key(request), repeat_key(key, 0)]
        keys = keys[::-1] if meta.get("is_start_request") else keys
        return keys[0] if self._store.sizes(keys[:1])[0] else keys[1]

    def _missing(self, request: Request) -> IgnoreRequest:
        self._stats.inc_value(_MISSING)
        logger.debug("Not stored: %s", self._secrets.redact(request.url))
        return IgnoreRequest("It is not stored, and FRESHNESS_MODE is offline.")

    def _on_closed(self) -> None:
        self._store.close()
        logger.info(
            "Offline: replayed %s, and dropped %s for which none is stored.",
            words.count(self._stats.get_value(_REPLAYED, 0), "response"),
            words.count(self._stats.get_value(_MISSING, 0), "request"),
        )
