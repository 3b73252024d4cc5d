"""The pages that the spider has asked for since a pass began, and how often."""

from collections import Counter

import numpy as np

from scrapy_freshness.crawl.fetch import Source
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.planner.index import KeySet


class Asked:
    """A continuous crawl's steady requests are kept apart, so that they repeat none of a pass."""

    def __init__(self) -> None:
        self._in_pass, self._steady = KeySet(), KeySet()
        self._repeats: Counter[int] = Counter()
        self._steady_starts: Counter[int] = Counter()

    def begin(self, source: Source) -> None:
        """The spider is about to give its start requests again."""
        self._steady_starts.clear()
        if not source.steady:
            self._in_pass, self._steady, self._repeats = KeySet(), KeySet(), Counter()

    def add(self, key: int, source: Source) -> None:
        (self._steady if source.steady else self._in_pass).add(key)

    def count(self, key: int, source: Source) -> int:
        """Add a request. Returns how many for its page came before it."""
        if source.steady:
            self._steady.add(key)
            if source.origin != Flag.START:  # links come up again with every revisit
                return 0
            self._steady_starts[key] += 1
            return self._steady_starts[key] - 1
        if not self._in_pass.add(key):
            self._repeats[key] += 1
        return self._repeats[key]

    def keys(self) -> Keys:
        return np.concatenate([self._in_pass.keys(), self._steady.keys()])
