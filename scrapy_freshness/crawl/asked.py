"""The pages that the spider has asked for since a pass through it began, and how often."""

from collections import Counter

import numpy as np

from scrapy_freshness.crawl.records import Caller
from scrapy_freshness.keyset import KeySet
from scrapy_freshness.pages.page import Flag, Keys


class Asked:
    """A continuous crawl's revisits are kept apart, so that they repeat no request of a pass."""

    def __init__(self) -> None:
        self._in_pass, self._in_revisits = KeySet(), KeySet()
        self._repeats, self._revisited_starts = Counter[int](), Counter[int]()

    def begin_revisits(self) -> None:
        """The spider is about to give its start requests again, outside a pass."""
        self._revisited_starts.clear()

    def add(self, key: int, caller: Caller) -> bool:
        """Note that a page has reached the spider. False if it had already."""
        return caller.kept or (self._in_revisits if caller.is_revisit else self._in_pass).add(key)

    def count(self, key: int, caller: Caller) -> int:
        """Add a request. Returns how many for its page came before it."""
        is_first = self.add(key, caller)
        if caller.is_revisit and caller.origin == Flag.START:
            self._revisited_starts[key] += 1
            return self._revisited_starts[key] - 1
        if is_first or caller.is_revisit:  # links come up again with every revisit
            return 0
        self._repeats[key] += 1
        return self._repeats[key]

    def keys(self) -> Keys:
        return np.append(self._in_pass.keys(), self._in_revisits.keys())
