"""Tells the GET requests that complete their page's item from those for other pages."""

from collections import Counter

from scrapy import Request

from scrapy_freshness.crawl.fetch import Fetch, Scope
from scrapy_freshness.crawl.links import LinkReader, untracked_reason
from scrapy_freshness.crawl.requests import Requests
from scrapy_freshness.frontier.callbacks import Callbacks
from scrapy_freshness.pages.page import Flag

_MOST_JOINED = 100
_SURE = 20  # items that show that a callback no longer joins


class FollowUps:
    """A follow-up takes a half-built item on to another callback, alone or joined with siblings.

    Joined requests all fill one object, and whichever is answered last yields the item. That shows
    only in what their callback does, so the first of them are taken for pages.
    """

    def __init__(self, callbacks: Callbacks, links: LinkReader, requests: Requests) -> None:
        self._callbacks, self._links, self._requests = callbacks, links, requests
        # By callback, of the requests that pass data on and have siblings
        self._silent: Counter[str] = Counter()
        self._yielding: Counter[str] = Counter()
        self._sharing: set[str] = set()

    def among(self, scope: Scope, requests: list[Request], *, last: bool) -> set[Request]:
        """`last` says that the callback has ended."""
        fetch, source, codec = scope.fetch, scope.source, self._links.codec
        assert fetch.attempt
        if not fetch.attempt.visit.key:
            return set()
        kinds = list(map(codec.kind, requests))
        counts = Counter(kinds)
        for kind, count in counts.items():
            if count > 1 and not source.items:
                self._callbacks.note_list(fetch.kind, kind)
        # A start page with several requests is a list, whatever it passes on to them.
        is_list = fetch.source.origin == Flag.START and source.requests > 1
        may_have_one = last and not (source.items or is_list)

        def follows(request: Request, kind: str) -> bool:
            if self._callbacks.joins(kind):
                return source.requests <= _MOST_JOINED
            return (
                may_have_one
                and not self._callbacks.lists(fetch.kind, kind)
                and self._requests.index.get(self._links.key(request)) is None
            )

        return {
            request
            for request, kind in zip(requests, kinds, strict=True)
            if kind != fetch.kind
            and follows(request, kind)
            and untracked_reason(request) is None
            and codec.passed_data(request)
        }

    def before_callback(self, fetch: Fetch) -> None:
        """Has a sibling's callback altered this page's data since its request was made?"""
        attempt = fetch.attempt
        assert attempt
        if fetch is attempt.fetch and _has_siblings(fetch) and self._is_often_silent(fetch.kind):
            request = attempt.request.replace(meta=attempt.meta)  # less what middlewares have added
            if self._links.codec.passed_data(request) != fetch.spec:
                self._sharing.add(fetch.kind)

    def after_callback(self, scope: Scope) -> None:
        kind, source = scope.fetch.kind, scope.source
        if not _has_siblings(scope.fetch):
            return
        if source.items:
            self._yielding[kind] += 1
            if self._is_often_silent(kind) and kind in self._sharing:
                self._callbacks.note_join(kind, joins=True)
            elif self._yielding[kind] >= _SURE and not self._is_often_silent(kind):
                self._callbacks.note_join(kind, joins=False)
        elif not source.requests:
            self._silent[kind] += 1

    def _is_often_silent(self, kind: str) -> bool:
        """A list's products may share an object too, but nearly each of them yields an item."""
        return 2 * self._silent[kind] >= max(self._yielding[kind], 1)


def _has_siblings(fetch: Fetch) -> bool:
    return bool(fetch.spec) and fetch.source.requests > 1
