"""Finds the pages that set a cookie in a context of scrapy-playwright, where no header shows it.

A context's cookies are read after each download. Any page that was under way when one got a new
value may have set it, and is treated like a page that has sent `Set-Cookie`.
"""

import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.records import Fetch
from scrapy_freshness.pages.reasons import FetchReason

logger = logging.getLogger(__name__)

_FIRST_VALUES = 2  # of one cookie. One that takes more is renewed by whichever page comes
_ID = re.compile(r"[\da-f]*\d[\da-f]*")  # `seen_17` and `seen_18` are one cookie's values


@dataclass(slots=True)
class _Value:
    text: str
    seen: int  # when it was first read
    rank: int  # among the values that its cookie has had in this run
    callbacks: set[str] = field(default_factory=set)  # those with a page that is taken to set it


class ContextCookies:
    """The cookies of one browser context, and when each got its value."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str, str], _Value] = {}
        self._counts = Counter[tuple[str, str]]()

    def update(self, cookies: Iterable[Mapping[str, Any]], now: int) -> None:
        """Take in all the cookies that the context holds."""
        before, self._values = self._values, {}
        for cookie in cookies:
            domain, name = cookie["domain"].lstrip("."), cookie["name"]
            value = before.get(key := (domain, cookie["path"], name))
            if value is None or value.text != cookie["value"]:
                self._counts[kind := (domain, _ID.sub("", name))] += 1
                value = _Value(cookie["value"], now, self._counts[kind])
            self._values[key] = value

    def attribute(self, domains: Container[str], callback: str, began: int) -> tuple[int, bool]:
        """Say what a page that has just been downloaded may have done to its own site's cookies.

        Returns the lowest rank of the values that are new since it `began`, or zero, and whether it
        is taken to have set an early one. Of the pages that may have, each callback's first is.
        """
        new = [
            value
            for (domain, _, _), value in self._values.items()
            if value.seen > began and domain in domains
        ]
        early = [v for v in new if v.rank <= _FIRST_VALUES and callback not in v.callbacks]
        for value in early:
            value.callbacks.add(callback)
        return min((value.rank for value in new), default=0), bool(early)


class BrowserCookies:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._clock = crawler, count()
        self._began = WeakKeyDictionary[Request, int]()
        self._contexts = WeakKeyDictionary[Any, ContextCookies]()
        crawler.signals.connect(self._on_download, signals.request_reached_downloader)

    def _on_download(self, request: Request) -> None:
        if request.meta.get("playwright"):
            self._began[request] = next(self._clock)

    async def note_response(
        self, request: Request, response: Response, fetch: Fetch | None
    ) -> None:
        """Bar the replay of a page that a browser has downloaded, if it gives the run a cookie."""
        if (began := self._began.pop(request, None)) is None:
            return
        assert self._crawler.engine
        handler, context = compat.browser_context(self._crawler.engine, request)
        if context is None:
            return
        known = self._contexts.setdefault(context, ContextCookies())
        try:
            known.update(await compat.browser_cookies(handler, context), next(self._clock))
        except Exception as error:  # the spider may close a context at any time
            logger.debug("The browser's cookies could not be read: %s", type(error).__name__)
            return
        if fetch:
            visit, domains = fetch.visit, {*_domains(request), *_domains(response)}
            rank, is_giver = known.attribute(domains, fetch.callback_name, began)
            visit.cookie_rank = min(filter(None, (visit.cookie_rank, rank)), default=0)
            if is_giver and visit.obstacle is FetchReason.REPLAY:
                visit.obstacle = FetchReason.COOKIE


def _domains(message: Request | Response) -> list[str]:
    """The domains for which a page can set a cookie: its host, and those above it."""
    labels = (urlparse_cached(message).hostname or "").split(".")
    return [".".join(labels[at:]) for at in range(len(labels))]
