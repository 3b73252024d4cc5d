"""Reads a Scrapy request as a link to a page: its key, its options and what is stored of it."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from scrapy import Request
from scrapy.settings import BaseSettings
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_freshness.crawl.queries import PostQueries
from scrapy_freshness.crawl.records import KEY, CrawlVisit
from scrapy_freshness.frontier.visit import Link, Options
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.serialization import RequestCodec, Secrets, UnstorableError
from scrapy_freshness.serialization.credentials import MASK
from scrapy_freshness.units import parse_duration

logger = logging.getLogger(__name__)

VERSION = "freshness_version"

_MOST_IMPORTANCE = 1e12


def is_robots_txt(request: Request) -> bool:
    """From Scrapy 2.20, the spider's own request for robots.txt gives the crawl its rules."""
    return request.url.endswith("/robots.txt")


def repeat_key(key: int, repeat: int) -> int:
    """The key of a later request for a page, or of a start request that bypasses the filter."""
    return xxh3_64_intdigest(key.to_bytes(8, "little"), 2 + repeat)


def language_digest(settings: BaseSettings) -> int:
    """A digest of the default Accept-Language, since pages in another language are other pages."""
    defaults = Request("data:,", headers=settings.getdict("DEFAULT_REQUEST_HEADERS"))
    return xxh3_64_intdigest(defaults.headers.get(b"Accept-Language") or b"")


class LinkReader:
    def __init__(
        self,
        fingerprint: Callable[[Request], bytes],
        codec: RequestCodec,
        secrets: Secrets,
        queries: PostQueries,
    ) -> None:
        self._queries = queries
        self.codec, self._fingerprint, self._secrets = codec, fingerprint, secrets
        self._reported: set[str] = set()

    def fingerprint(self, request: Request) -> int:
        return xxh3_64_intdigest(self._fingerprint(request))

    def key(self, request: Request) -> int:
        """Names a request's page. A query's tokens do not count."""
        if (name := request.meta.get(KEY)) is not None:
            return xxh3_64_intdigest(ascii(name).encode(), 1)
        if request.body and "freshness_track" not in request.meta:
            self._secrets.learn_from_transport(request)
            if MASK in (text := self.text(request)):
                return xxh3_64_intdigest(ascii((request.method, text)).encode())
        return self.fingerprint(request)

    def request_digest(self, request: Request) -> int:
        """A digest of a request's method, URL and body, less their secrets and stand-ins."""
        if (url := self._secrets.comparable(request.url)) == request.url and not request.body:
            return self.fingerprint(request)
        body = self._secrets.comparable(request.body.decode(errors="backslashreplace"))
        return xxh3_64_intdigest(ascii((request.method, url, body)).encode())

    def text(self, request: Request) -> str:
        """A request's URL, and on a second line its body less its tokens."""
        if not request.body:
            return request.url
        return f"{request.url}\n{self._secrets.comparable(request.body.decode(errors='replace'))}"

    def untracked_reason(self, request: Request) -> str | None:
        """Why a request is no page, as the stat `requests/untracked/<reason>` has it."""
        if (track := request.meta.get("freshness_track")) is not None:
            return None if track else "opted_out"
        if request.method != "GET" and not self._queries.is_query(
            request, self.codec.kind(request)
        ):
            return "method"
        # Like a media download, a response that goes to a file has no body to judge.
        return "direct" if request.meta.get("body_file") else None

    def read(self, visit: CrawlVisit, *, with_request: bool) -> Link:
        """Call before the downloader's middlewares alter the visit's request."""
        request, caller, data, unstorable = visit.request, visit.caller, b"", ""
        if self._secrets:  # which may have made room for others while the request waited
            self._secrets.learn_from_transport(request)
        self._secrets.learn_from_data(request)
        try:
            data = self.codec.freeze(request) if with_request else b""
        except UnstorableError as error:
            unstorable = error.reason
        return Link(
            self._secrets.redact(request.url),
            visit.callback_name,
            caller.parent,
            depth if isinstance(depth := request.meta.get("depth"), int) else 0,
            caller.origin | Flag.NOT_GET * (request.method != "GET"),
            self._options(request.meta),
            data,
            unstorable,
            visit.received,
            caller.row_digests.get(visit.key, 0),
        )

    def _options(self, meta: Mapping[str, Any]) -> Options:
        given: dict[str, Any] = {}
        for key in _PARSERS.keys() & meta.keys():
            try:
                if meta[key] is not None:
                    given[key.removeprefix("freshness_")] = _PARSERS[key](meta[key])
            except (TypeError, ValueError) as error:  # the request is worth more than its option
                if key not in self._reported:
                    self._reported.add(key)
                    logger.error("The meta key %s = %r is ignored: %s.", key, meta[key], error)
        return Options(**given)


def version_digest(value: object) -> int:
    return xxh32_intdigest(ascii(value).encode()) or 1


def _importance(value: Any) -> float:
    if not 0 <= (importance := float(value)) < math.inf:
        raise ValueError("write a number of 0 or more")
    return min(importance, _MOST_IMPORTANCE)


_PARSERS: dict[str, Callable[[Any], object]] = {
    "freshness_force": bool,
    "freshness_importance": _importance,
    "freshness_cluster": str,
    "freshness_max_interval": parse_duration,
    VERSION: version_digest,
}
