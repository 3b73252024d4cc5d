"""Reads a Scrapy request as a link to a page: its key, its options and what is stored of it."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from xxhash import xxh3_64_intdigest

from scrapy_freshness.crawl.fetch import KEY, Fetch
from scrapy_freshness.frontier.visit import Link, Options
from scrapy_freshness.serialization import RequestCodec, Secrets, UnstorableError
from scrapy_freshness.units import parse_duration

logger = logging.getLogger(__name__)

_OPTION_KEYS = frozenset(f"freshness_{name}" for name in Options._fields)
_MOST_IMPORTANCE = 1e12


def untracked_reason(request: Request) -> str | None:
    track = request.meta.get("freshness_track")
    if track is not None:
        return None if track else "opted_out"
    if request.method != "GET":
        return "method"
    # Like a media download, a response that goes to a file has no body to judge.
    return "direct" if request.meta.get("body_file") else None


def is_robots_txt(request: Request) -> bool:
    """From Scrapy 2.20, the spider's own request for it gives the crawl its rules."""
    return request.url.endswith("/robots.txt")


def repeat_key(key: int, repeat: int) -> int:
    """Scrapy fetches a start URL apart from links to it, and some URLs each time they are given."""
    return xxh3_64_intdigest(key.to_bytes(8, "little"), 2 + repeat)


class LinkReader:
    def __init__(self, crawler: Crawler, codec: RequestCodec, secrets: Secrets) -> None:
        assert crawler.request_fingerprinter
        self.codec = codec
        self._fingerprint = crawler.request_fingerprinter.fingerprint
        self._secrets = secrets
        self._reported: set[str] = set()

    def fingerprint(self, request: Request) -> int:
        return xxh3_64_intdigest(self._fingerprint(request))

    def key(self, request: Request) -> int:
        name = request.meta.get(KEY)
        return (
            self.fingerprint(request)
            if name is None
            else xxh3_64_intdigest(ascii(name).encode(), 1)
        )

    def read(self, fetch: Fetch, *, with_request: bool) -> Link:
        """Call before the downloader's middlewares alter the request."""
        request, source = fetch.request, fetch.source
        self._secrets.learn(request)
        depth, data, unstorable = request.meta.get("depth", 0), None, ""
        if with_request:
            try:
                data = self.codec.freeze(request)
            except UnstorableError as error:
                data, unstorable = b"", error.reason
        return Link(
            self._secrets.redact(request.url),
            fetch.kind,
            source.parent,
            depth if isinstance(depth, int) else 0,
            source.origin,
            Options() if _OPTION_KEYS.isdisjoint(request.meta) else self._options(request.meta),
            data,
            unstorable,
            fetch.spec,
            request.method == "GET",
        )

    def _options(self, meta: Mapping[str, Any]) -> Options:
        given: dict[str, Any] = {}
        for name, parse in _PARSERS.items():
            if (value := meta.get(key := f"freshness_{name}")) is not None:
                try:
                    given[name] = parse(value)
                except (TypeError, ValueError) as error:
                    # The request is worth more than its option.
                    if key not in self._reported:
                        self._reported.add(key)
                        logger.error("The meta key %s = %r is ignored: %s.", key, value, error)
        return Options(**given)


def _importance(value: Any) -> float:
    importance = float(value)
    if not 0 <= importance < math.inf:
        raise ValueError("write a number of 0 or more")
    return min(importance, _MOST_IMPORTANCE)


_PARSERS: dict[str, Callable[[Any], object]] = {
    "force": bool,
    "importance": _importance,
    "cluster": str,
    "max_interval": parse_duration,
}
