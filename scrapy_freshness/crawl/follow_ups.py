"""Tells the GET requests that complete their page's item from those for other pages."""

from collections import Counter
from types import NoneType

from scrapy import Request

from scrapy_freshness.crawl.fetch import Fetch, Scope
from scrapy_freshness.crawl.links import LinkReader, untracked_reason
from scrapy_freshness.crawl.requests import Requests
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

    def __init__(self, callbacks: Callbacks, links: LinkReader, requests: Requests) -> None:
        self._callbacks, self._links, self._requests = callbacks, links, requests
        self._votes: Counter[str] = Counter()  # by callback: signs that it joins, less the others

    def among(self, scope: Scope, requests: list[Request], *, last: bool) -> set[Request]:
        """`last` says that the callback has ended."""
        fetch, source, codec = scope.fetch, scope.source, self._links.codec
        assert fetch.attempt
        if not fetch.attempt.visit.key:
            return set()
        kinds = list(map(codec.kind, requests))
        for kind, count in Counter(kinds).items():
            if count > 1:
                first = kinds.index(kind)
                if _objects(requests[first]) & _objects(requests[kinds.index(kind, first + 1)]):
                    source.unanswered[kind] += count
                elif self._callbacks.joins(kind):
                    self._vote(kind, joins=False)
                if not source.items:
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

    def after_callback(self, scope: Scope) -> None:
        """A list's products may share an object too, but there not only the last yields an item."""
        fetch, kind, siblings = scope.fetch, scope.fetch.kind, scope.fetch.source.unanswered
        if kind not in siblings:
            return
        siblings[kind] -= 1
        if scope.source.items:
            joins = siblings[kind] <= 0 and (fetch.is_follow_up or self._has_other_data(fetch))
            self._vote(kind, joins=joins)

    def _vote(self, kind: str, *, joins: bool) -> None:
        self._votes[kind] += 1 if joins else -1
        if self._votes[kind] > 0 or self._votes[kind] <= -_SURE:
            self._callbacks.note_join(kind, joins=self._votes[kind] > 0)

    def _has_other_data(self, fetch: Fetch) -> bool:
        """Than when its request was made, leaving aside what middlewares have added."""
        attempt = fetch.attempt
        assert attempt
        request = attempt.request.replace(meta=attempt.meta)
        return self._links.codec.passed_data(request) != fetch.spec


def _objects(request: Request) -> set[int]:
    """The ids of what it passes on that a callback could alter."""
    values = (*request.cb_kwargs.values(), *request.meta.values())
    return {id(value) for value in values if not isinstance(value, _IMMUTABLE)}
