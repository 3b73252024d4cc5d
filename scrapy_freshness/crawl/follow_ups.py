"""Tells the GET requests that complete their page's item from those for other pages."""

from collections import Counter, defaultdict
from collections.abc import Callable
from types import NoneType

from scrapy import Request

from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.records import CrawlVisit, Fetch
from scrapy_freshness.frontier.callbacks import Callbacks
from scrapy_freshness.pages.page import Flag

_IMMUTABLE = str, bytes, int, float, tuple, NoneType
_MOST_JOINED = 100
_SURE = 10  # votes that show that a callback no longer joins


class FollowUps:
    """A follow-up takes a half-built item on to another callback, alone or joined with siblings.

    Joined requests all fill one object, and whichever is answered last yields the item. That shows
    only in what their callback does, so the first of them are taken for pages.
    """

    def __init__(
        self, callbacks: Callbacks, links: LinkReader, is_known: Callable[[int], object]
    ) -> None:
        self._callbacks, self._links, self._is_known = callbacks, links, is_known
        self._votes: Counter[str] = Counter()  # by callback: signs that it joins, less the others

    def among(self, parent: Fetch, requests: list[Request], *, last: bool) -> set[Request]:
        """The follow-ups among a callback's requests. `last` says that the callback has ended."""
        caller, callbacks, codec = parent.callee, self._callbacks, self._links.codec
        by_callback, found = defaultdict[str, list[Request]](list), list[Request]()
        for request in requests if parent.visit.key else ():
            by_callback[codec.kind(request)].append(request)
        queries: set[Request] = set()
        # The several requests of a start page are for pages, whatever it passes on to them.
        is_start = parent.caller.origin == Flag.START and caller.requests > 1
        for name, siblings in by_callback.items():
            if len(siblings) > 1:
                if _objects(siblings[0]) & _objects(siblings[1]):
                    caller.unanswered[name] += len(siblings)
                elif name in callbacks.joins:
                    self._vote(name, joins=False)
                if not caller.items:
                    callbacks.note_several(parent.callback_name, name)
            has_several = is_start or (parent.callback_name, name) in callbacks.lists
            if name == parent.callback_name:
                continue
            # A page's only query for another callback completes it.
            if len(siblings) == 1 and not has_several and self._is_new_query(siblings[0]):
                queries.add(siblings[0])
            if name in callbacks.joins:
                found += siblings if caller.requests <= _MOST_JOINED else ()
            elif last and not (caller.items or has_several):
                found += (each for each in siblings if not self._is_known(self._links.key(each)))
        untracked = self._links.untracked_reason
        return {each for each in found if not untracked(each) and codec.passed_data(each)} | queries

    def after_callback(self, fetch: Fetch) -> None:
        """Learn whether a callback joins, by whether only the last sibling yields an item."""
        name, siblings, visit = fetch.callback_name, fetch.caller.unanswered, fetch.visit
        if name in siblings:
            siblings[name] -= 1
            if fetch.callee.items:
                # Its siblings must have added to the data that it was given.
                is_filled = fetch.is_follow_up or self.has_altered_data(visit)
                self._vote(name, joins=siblings[name] <= 0 and is_filled)

    def has_altered_data(self, visit: CrawlVisit) -> bool:
        """Whether the data that was passed to a page's callback has been added to since."""
        data = self._links.codec.passed_data(visit.request.replace(meta=visit.meta))
        return data != visit.received

    def _is_new_query(self, request: Request) -> bool:
        is_post = request.method != "GET" and "freshness_track" not in request.meta
        return is_post and not self._is_known(self._links.key(request))

    def _vote(self, name: str, *, joins: bool) -> None:
        self._votes[name] += 2 * joins - 1
        if not -_SURE < self._votes[name] <= 0:
            self._callbacks.note_join(name, joins=self._votes[name] > 0)


def retries(request: Request, parent: Fetch) -> bool:
    """Whether a callback asks for a retry: with Scrapy's helper, or by its own request alone."""
    earlier, caller = parent.request, parent.callee
    if request.url != earlier.url:
        return False
    own, others = (
        (each.method, each.body, each.callback, each.cb_kwargs, each.meta.get("cookiejar"))
        for each in (request, earlier)
    )
    is_alone = request.dont_filter and (caller.requests, caller.items) == (1, 0) and own == others
    return is_alone or request.meta.get("retry_times", 0) > earlier.meta.get("retry_times", 0)


def _objects(request: Request) -> set[int]:
    """The ids of the objects that a request passes on, and that a callback could alter."""
    values = (*request.cb_kwargs.values(), *request.meta.values())
    return {id(value) for value in values if not isinstance(value, _IMMUTABLE)}
