"""Reads a site's Retry-After, and holds a revisit back for it."""

import re
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response

from scrapy_freshness import urls
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.fetch import Fetch
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.frontier.pauses import Pauses

_REFUSALS = (429, 503)
_NUMBER = re.compile(rb"\d+(\.\d+)?")
_UNIX_TIME = 1e9  # some APIs send one


class RetryAfter:
    def __init__(self, engine: ExecutionEngine, pauses: Pauses) -> None:
        self._engine, self._pauses, self._condition = engine, pauses, Condition()

    def note(self, request: Request, response: Response, fetch: Fetch | None) -> None:
        if "cached" in response.flags:
            return
        hosts, headers = {urls.host(request.url)}, response.headers
        if fetch and fetch.attempt and fetch.key:
            hosts.add(urls.host(fetch.attempt.visit.url))  # which may redirect to the other
        if response.status not in _REFUSALS:
            if not 300 <= response.status < 400 or response.status == 304:
                for host in hosts:
                    self._pauses.note_answer(host)
        elif seconds := requested_pause(headers.get(b"Retry-After"), headers.get(b"Date")):
            for host in hosts:
                self._pauses.note_refusal(host, seconds)
            if _is_revisit(fetch) and any(map(self._pauses.is_long, hosts)):
                request.meta["dont_retry"] = True

    async def wait(self, request: Request, fetch: Fetch) -> bool:
        """False if the spider closes first."""
        if not _is_revisit(fetch):
            return True
        host, is_near = urls.host(request.url), self._pauses.is_worth_a_wait
        if is_near(host):
            await self._condition.until(
                lambda: not is_near(host) or compat.is_closing(self._engine)
            )
            return not compat.is_closing(self._engine)
        return True


def requested_pause(header: bytes | None, date: bytes | None) -> float:
    """In seconds. A time counts from the response's `date`, since the site's clock may be off."""
    header = (header or b"").strip()
    is_number = _NUMBER.fullmatch(header)
    if is_number and float(header) < _UNIX_TIME:
        return float(header)
    until = float(header) if is_number else _read_date(header)
    return max(until - (_read_date(date or b"") or time.time()), 0.0)


def _read_date(header: bytes) -> float:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(header.decode("latin-1")):
            return mktime_tz(parts)
    return 0.0


def _is_revisit(fetch: Fetch | None) -> bool:
    reason = fetch.attempt.visit.reason if fetch and fetch.attempt else None
    return bool(reason and reason.role == "revisited")
