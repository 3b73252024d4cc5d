"""Reads a Scrapy request as a link to a page."""

import logging
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from xxhash import xxh3_64_intdigest

from scrapy_freshness.capture import Description, RequestCodec, Secrets, UnstorableError
from scrapy_freshness.frontier import Details, Link, Options
from scrapy_freshness.units import parse_duration

logger = logging.getLogger(__name__)

KEY = "freshness_key"
_OPTION_KEYS = frozenset(f"freshness_{name}" for name in Options._fields)
_NO_OPTIONS = Options()
_MOST_IMPORTANCE = 1e12


def untracked_reason(request: Request, *, at_start: bool) -> str | None:
    track = request.meta.get("freshness_track")
    if track is not None:
        return None if track else "opted_out"
    if request.method != "GET":
        return "method"
    if request.meta.get("body_file"):
        return "direct"  # like a media download, it has no body to judge
    return "dont_filter" if skips_filter(request) and not at_start else None


def skips_filter(request: Request) -> bool:
    return request.dont_filter or bool(request.meta.get("skip_dupefilter_once"))


class Links:
    def __init__(self, crawler: Crawler, codec: RequestCodec, secrets: Secrets) -> None:
        assert crawler.request_fingerprinter
        self._fingerprint = crawler.request_fingerprinter.fingerprint
        self._codec = codec
        self._secrets = secrets
        self._reported: set[str] = set()

    def fingerprint(self, request: Request) -> int:
        return xxh3_64_intdigest(self._fingerprint(request))

    def read(self, request: Request, description: Description) -> Link:
        meta = request.meta
        name = meta.get(KEY)
        depth = meta.get("depth", 0)
        return Link(
            self.fingerprint(request)
            if name is None
            else xxh3_64_intdigest(ascii(name).encode(), 1),
            description.kind,
            description.spec,
            partial(self._details, request),
            depth=depth if isinstance(depth, int) else 0,
            carries_data=description.carries_data,
            options=_NO_OPTIONS if _OPTION_KEYS.isdisjoint(meta) else self._options(meta),
        )

    def _details(self, request: Request) -> Details:
        try:
            data = self._codec.freeze(request)
        except UnstorableError as error:
            return Details(self._secrets.redact(request.url), unstorable=error.reason)
        except RuntimeError:
            # This runs beside the spider, which has just changed something that the request holds.
            return Details(self._secrets.redact(request.url), unstorable="meta")
        return Details(self._secrets.redact(request.url), data)

    def _options(self, meta: Mapping[str, Any]) -> Options:
        parsers = {
            "force": bool,
            "importance": _importance,
            "cluster": str,
            "max_interval": parse_duration,
        }
        given: dict[str, Any] = {}
        for name, parse in parsers.items():
            if (value := meta.get(key := f"freshness_{name}")) is not None:
                try:
                    given[name] = parse(value)  # type: ignore[operator]
                except (TypeError, ValueError) as error:
                    # The request is worth more than its option.
                    if key not in self._reported:
                        self._reported.add(key)
                        logger.error("The meta key %s = %r is ignored: %s.", key, value, error)
        return Options(**given)


def start_key(key: int, repeat: int) -> int:
    """Scrapy fetches a start URL apart from links to it, and each time that it is given."""
    return xxh3_64_intdigest(key.to_bytes(8, "little"), 2 + repeat)


def _importance(value: Any) -> float:
    importance = float(value)
    if not 0 <= importance < math.inf:
        raise ValueError("write a number of 0 or more")
    return min(importance, _MOST_IMPORTANCE)
