"""Reads a site's Retry-After, and holds revisits and the add-on's own requests back for it."""

import re
import time

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response

from scrapy_freshness import urls
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.crawl.records import OWN, Fetch
from scrapy_freshness.frontier.conclusion import http_date
from scrapy_freshness.frontier.pauses import Pauses

_REFUSALS = (429, 503)
_NUMBER = re.compile(rb"\d+(\.\d+)?")
_UNIX_TIME = 1e9  # some APIs send one


class RetryAfter:
    def __init__(self, engine: ExecutionEngine, pauses: Pauses) -> None:
        self._engine, self._pauses = engine, pauses

    def note(self, request: Request, response: Response, fetch: Fetch | None) -> None:
        """Note whether a host has refused a request, or has answered it."""
        status, headers = response.status, response.headers
        if "cached" in response.flags or (300 <= status < 400 and status != 304):
            return
        # A page's own host may redirect to another.
        own = fetch.visit.request if fetch and not fetch.is_follow_up else request
        for host in {urls.host(request.url), urls.host(own.url)}:
            if status not in _REFUSALS:
                self._pauses.note_answer(host)
            elif seconds := requested_pause(headers.get(b"Retry-After"), headers.get(b"Date")):
                self._pauses.note_refusal(host, seconds)
                is_revisit = fetch and fetch.visit.reason.is_revisit
                if OWN in request.meta or (is_revisit and self._pauses.is_long(host)):
                    request.meta["dont_retry"] = True

    async def wait(self, request: Request) -> bool:
        """Wait out a short pause of the request's host. False if the spider closes first."""
        host, is_near = urls.host(request.url), self._pauses.is_worth_a_wait
        if not is_near(host):
            return True
        await Condition().until(lambda: not is_near(host) or compat.is_closing(self._engine))
        return not compat.is_closing(self._engine)


def requested_pause(header: bytes | None, date: bytes | None) -> float:
    """The seconds that Retry-After asks for. A time counts from the response's own `date`."""
    header = (header or b"").strip()
    is_number = _NUMBER.fullmatch(header)
    if is_number and float(header) < _UNIX_TIME:
        return float(header)
    until = float(header) if is_number else http_date(header) or 0.0
    return max(until - (http_date(date or b"") or time.time()), 0.0)
