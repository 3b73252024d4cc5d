"""What the crawl has for the store, gathered so that it goes in batches."""

import math
from collections.abc import Callable

from scrapy_freshness.frontier import Visit
from scrapy_freshness.frontier.crowds import Crowds
from scrapy_freshness.model import Listing
from scrapy_freshness.worker.fetch import Candidate
from scrapy_freshness.worker.loop import Bell

BATCH = 1000


class Outbox:
    def __init__(self, crowds: Crowds) -> None:
        self.bell = Bell()
        self.candidates: list[Candidate] = []
        self.visits: list[Visit] = []
        self.listings: list[Callable[[], Listing | None]] = []
        self.top_priority = -math.inf  # among the candidates, those being decided included
        self._crowds = crowds

    def __bool__(self) -> bool:
        return bool(self.candidates or self.visits or self.listings)

    @property
    def full(self) -> bool:
        return len(self.candidates) >= BATCH

    def add_candidate(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        self.top_priority = max(self.top_priority, candidate.request.priority)
        if len(self.candidates) % BATCH == 1:
            self.bell.ring()

    def add_visit(self, visit: Visit | None, *, last: bool) -> None:
        if visit and not self._crowds.hold(visit):
            self.visits.append(visit)
        if last or len(self.visits) >= BATCH:
            self.bell.ring()

    def settle(self, older_than: float = 0.0, *, only_plain: bool = False) -> bool:
        """Pass on visits that were held back. Whether there were any."""
        released = self._crowds.release(older_than, only_plain=only_plain)
        self.visits += released
        self.bell.ring()
        return bool(released)
