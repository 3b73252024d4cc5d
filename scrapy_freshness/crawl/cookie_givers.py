"""Finds the pages that give a run its cookies, which a replay cannot do in their place."""

from collections import Counter, defaultdict
from collections.abc import Callable

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.serialization.sent import sent_cookies

_MOST_REMEMBERED = 50_000
_FIRST_GIVERS = 2  # of one cookie. One that more pages set is renewed by whichever comes
_FEW = 3  # requests from a page that exists to set a cookie

_Cookie = tuple[str | None, str, bytes]
"""A cookie's host, jar and name."""


class CookieGivers:
    def __init__(self, bar: Callable[[int], None], lift_bar: Callable[[int], None]) -> None:
        """`bar` has a page downloaded for its cookie, and `lift_bar` takes that back."""
        self._bar, self._lift_bar = bar, lift_bar
        self._counts = Counter[_Cookie]()  # of the pages that have set each
        self._first = defaultdict[tuple[_Cookie, str], list[int]](list)  # by their callback
        # By page: the cookies that it was among the first to set, less those that its like set too
        self._own: dict[int, set[_Cookie]] = {}
        self._unsent: dict[bytes, int] = {}  # -> the page that set it

    def note_request(self, request: Request, visit: CrawlVisit) -> None:
        """Bar the pages whose cookies this request, for another page, is the first to send."""
        for pair in sent_cookies(request) if self._unsent else ():
            if self._unsent.get(pair, visit.key) != visit.key:
                self._bar(self._unsent.pop(pair))

    def note_cookie(self, pair: bytes, request: Request, visit: CrawlVisit) -> None:
        """The response to a request sets a cookie, given as `name=value`."""
        if pair in sent_cookies(request):
            return
        if len(self._counts) >= _MOST_REMEMBERED:
            for table in self._counts, self._first, self._own, self._unsent:
                table.clear()
        host, jar = urlparse_cached(request).hostname, repr(request.meta.get("cookiejar"))
        self._counts[cookie := (host, jar, pair.partition(b"=")[0])] += 1
        rank = self._counts[cookie]
        visit.cookie_rank = min(visit.cookie_rank or rank, rank)
        if rank <= _FIRST_GIVERS:
            self._unsent[pair] = visit.key
        if request.meta.get("playwright"):
            return  # its scripts may set others, so the page is never cleared
        if rank <= _FIRST_GIVERS:
            self._first[cookie, visit.callback_name].append(visit.key)
            self._own.setdefault(visit.key, set()).add(cookie)
        else:
            self._clear_first(cookie, visit.callback_name)

    def must_download(self, visit: CrawlVisit, *, was_barred: bool, is_barred: bool) -> bool:
        """Whether the page of an ended visit is to be downloaded for its cookies from now on.

        It `was_barred` for them before the visit, or `is_barred` since.
        """
        if visit.items and not visit.links and self._own.get(visit.key) == set():
            return False
        # A page that leads nowhere is barred only once another's request has sent its cookie.
        is_step = visit.cookie_rank and not visit.items and 0 < len(visit.links) <= _FEW
        is_first = 0 < visit.cookie_rank <= _FIRST_GIVERS and (visit.links or was_barred)
        return bool(is_barred or is_step or is_first)

    def _clear_first(self, cookie: _Cookie, callback_name: str) -> None:
        """Clear the first pages to set a cookie, now that a later one of their callback sets it.

        A product that sets "recently viewed" would otherwise be downloaded for it in every run.
        """
        for key in self._first.pop((cookie, callback_name), ()):
            self._own[key].discard(cookie)
            if not self._own[key]:
                self._unsent = {pair: k for pair, k in self._unsent.items() if k != key}
                self._lift_bar(key)
