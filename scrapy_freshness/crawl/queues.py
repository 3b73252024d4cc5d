"""Where requests wait: in Scrapy's own queue, or held back until the plan has decided them."""

import itertools
import math
from collections import Counter, defaultdict
from typing import Protocol

import numpy as np
from scrapy import Request

from scrapy_freshness.crawl.fetch import Fetch
from scrapy_freshness.pages.page import Keys
from scrapy_freshness.planner.rounds import MOST_HELD

_TOKEN = "_freshness"
"""The meta key that leads to a request's `Fetch` from a queue on disk."""

_OVERFLOW_SHARE = 0.1  # of the held pages, which go when there are too many


class ScrapyQueue(Protocol):
    """Scrapy's queues and duplicate filter.

    A continuous crawl's `steady` requests have a filter of their own, or a pass through the spider
    would take the pages that they have just revisited for duplicates.
    """

    def push(self, request: Request) -> None: ...
    def pop(self) -> Request | None: ...
    def seen(self, request: Request, *, steady: bool) -> bool: ...
    def log_duplicate(self, request: Request) -> None: ...
    def forget_seen(self, *, only_steady: bool = False) -> None: ...


class Queues:
    def __init__(self, scrapy: ScrapyQueue, worker: int) -> None:
        self.scrapy = scrapy
        self.held: dict[int, Fetch] = {}
        self._held_keys: defaultdict[int, set[int]] = defaultdict(set)  # by priority
        self._queued: dict[int, Fetch] = {}
        self._priorities: Counter[int] = Counter()  # of the queued pages that have not begun
        self._tokens = itertools.count(worker << 32)

    def __len__(self) -> int:
        """The queued requests, less the held ones."""
        return len(self._queued)

    def push(self, fetch: Fetch) -> None:
        token = fetch.request.meta[_TOKEN] = next(self._tokens)
        self._queued[token] = fetch
        if fetch.attempt is None:
            self._priorities[fetch.request.priority] += 1
        self.scrapy.push(fetch.request)

    def pop(self) -> Fetch | Request | None:
        """A bare request is one that JOBDIR has kept from before the add-on was enabled."""
        while request := self.scrapy.pop():
            if (token := request.meta.pop(_TOKEN, None)) is None:
                return request
            # Others are from an earlier run, and the spider asks for them again.
            if fetch := self._queued.pop(token, None):
                fetch.request = request
                if fetch.attempt is None:
                    self._priorities[request.priority] -= 1
                    if not self._priorities[request.priority]:
                        del self._priorities[request.priority]
                return fetch
        return None

    def unsent(self) -> list[int]:
        """The queued pages that the spider has asked for, and that have not begun."""
        waiting = self._queued.values()
        return [fetch.key for fetch in waiting if not (fetch.attempt or fetch.is_claimed)]

    def hold(self, fetch: Fetch) -> None:
        self.held[fetch.key] = fetch
        self._held_keys[fetch.request.priority].add(fetch.key)

    def release(self, key: int) -> Fetch:
        fetch = self.held.pop(key)
        keys = self._held_keys[priority := fetch.request.priority]
        keys.discard(key)
        if not keys:
            del self._held_keys[priority]
        return fetch

    @property
    def is_full(self) -> bool:
        return len(self.held) >= MOST_HELD

    @property
    def is_pressed(self) -> bool:
        """Whether held pages must be let go before another request goes out."""
        if self.is_full:
            return True
        return bool(self.held and self._priorities) and max(self._held_keys) > max(self._priorities)

    def overflow(self) -> list[Fetch]:
        """The pages that have been held longest, and have to make room."""
        count = len(self.held) - int((1 - _OVERFLOW_SHARE) * MOST_HELD)
        return list(itertools.islice(self.held.values(), count))

    def pressing(self) -> Keys:
        """The held pages that cannot wait for a round, because they rank above other requests."""
        floor = max(self._priorities or [min(self._held_keys, default=math.inf)])
        levels = (keys for priority, keys in self._held_keys.items() if priority > floor)
        return np.fromiter(itertools.chain.from_iterable(levels), np.uint64)

    def held_keys(self) -> Keys:
        return np.fromiter(self.held, np.uint64, len(self.held))
