"""Where requests wait: in Scrapy's own queue, or held back until the plan has had its say."""

import itertools
from collections import Counter
from typing import Protocol

import numpy as np
from scrapy import Request

from scrapy_freshness.crawl.records import Fetch
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.page import Keys
from scrapy_freshness.planner import replanning

_TOKEN = "_freshness"
"""The meta key that leads to a request's `Fetch` from a queue on disk."""

_OVERFLOW_SHARE = 0.1  # of the held pages, which go when there are too many


class ScrapyQueue(Protocol):
    """Scrapy's queues and duplicate filter."""

    def push(self, request: Request) -> None: ...
    def pop(self) -> Request | None: ...
    def seen(self, request: Request, *, log: bool = True) -> bool: ...
    def forget_seen(self) -> None: ...


class Queues:
    def __init__(self, scrapy: ScrapyQueue, worker: int) -> None:
        self.scrapy, self._tokens = scrapy, itertools.count(worker << 32)
        self.held: dict[int, Fetch] = {}
        self._queued: dict[int, Fetch] = {}
        # How many have each priority, of the held pages and of the queued ones that have not begun
        self._held_ranks, self._queued_ranks = Counter[int](), Counter[int]()

    def __len__(self) -> int:
        """The queued requests, less the held ones."""
        return len(self._queued)

    def push(self, fetch: Fetch) -> None:
        token = fetch.request.meta[_TOKEN] = next(self._tokens)
        self._queued[token] = fetch
        _tally(self._queued_ranks, fetch, 1)
        self.scrapy.push(fetch.request)

    def pop(self) -> Fetch | Request | None:
        """A bare request is one that JOBDIR has kept from before the add-on was enabled."""
        while (request := self.scrapy.pop()) and _TOKEN in request.meta:
            # Others are from an earlier run, and the spider asks for them again.
            if fetch := self._queued.pop(request.meta.pop(_TOKEN), None):
                fetch.request = request
                _tally(self._queued_ranks, fetch, -1)
                return fetch
        return request

    def hold(self, fetch: Fetch) -> None:
        self.held[fetch.visit.key] = fetch
        _tally(self._held_ranks, fetch, 1)

    def release(self, key: int) -> Fetch:
        _tally(self._held_ranks, fetch := self.held.pop(key), -1)
        return fetch

    @property
    def is_full(self) -> bool:
        return len(self.held) >= replanning.MOST_HELD

    @property
    def is_pressed(self) -> bool:
        """Whether held pages must be let go before another request goes out."""
        held, queued = self._held_ranks, self._queued_ranks
        return self.is_full or bool(held and queued and max(held) > max(queued))

    def overflow(self) -> list[int]:
        """The pages that have been held longest, and have to make room."""
        count = len(self.held) - int((1 - _OVERFLOW_SHARE) * replanning.MOST_HELD)
        return list(itertools.islice(self.held, count))

    def pressing(self) -> list[int]:
        """The held pages that cannot wait for a round, because they rank above other requests."""
        floor = max(self._queued_ranks, default=min(self._held_ranks, default=0))
        return [key for key, fetch in self.held.items() if fetch.request.priority > floor]

    def held_keys(self) -> Keys:
        return np.fromiter(self.held, np.uint64, len(self.held))


def _tally(ranks: Counter[int], fetch: Fetch, step: int) -> None:
    if fetch.visit.state is State.WAITING:
        ranks[priority := fetch.request.priority] += step
        if not ranks[priority]:
            del ranks[priority]
