"""How often runs come and how much they revisit, learned as they go."""

import math

import numpy as np

from scrapy_freshness.model.state import Saved, Saving, restore

_RUNS = 10  # whose times are kept
_LONG_PAUSE = 10  # times the longest before it


class Pace:
    """In continuous mode, each call to choose pages counts as a run."""

    def __init__(self, saved: Saved) -> None:
        self._starts = restore(saved, "run starts", np.zeros(0))
        self.pauses = restore(saved, "pauses", np.zeros((0, 2)))
        """From when to when no run came for far longer than ever, or else the clock jumped."""
        self._longest = restore(saved, "longest gap", np.zeros(1))
        sums: list[float] = restore(saved, "pace", np.zeros(4)).tolist()
        # `spent` is the latest run's revisits. The next two fade over a pass of round robin.
        self.spent, self._revisits, self._seconds, self._turn = sums

    def save(self) -> Saving:
        sums = np.array([self.spent, self._revisits, self._seconds, self._turn], float)
        return {
            "run starts": self._starts.data,
            "pace": sums.data,
            "pauses": self.pauses.ravel().data,
            "longest gap": self._longest.data,
        }

    @property
    def gap(self) -> float | None:
        """The usual time between runs. A missed night or an extra run does not move a median."""
        return float(np.median(np.diff(self._starts))) if len(self._starts) > 1 else None

    @property
    def last_start(self) -> float:
        return float(self._starts[-1]) if len(self._starts) else -math.inf

    def start(self, now: float, pages: int) -> None:
        if len(self._starts) and self._starts[-1] > now:  # a wrong clock has spoiled the sums
            self._revisits = self._seconds = 0
            self.pauses = self.pauses[self.pauses[:, 1] <= now]
            self._longest[0] = np.diff(self._starts[self._starts < now]).max(initial=0)
        elif len(self._starts):
            gap = now - self.last_start
            if gap > _LONG_PAUSE * self._longest[0] > 0:
                self.pauses = np.vstack([self.pauses, [self.last_start, now]])[-_RUNS:]
            self._longest[0] = max(self._longest[0], gap)
            kept = math.exp(-self.spent / max(pages, 1))
            self._revisits = kept * self._revisits + self.spent
            self._seconds = kept * self._seconds + gap
        self._starts, self.spent = np.append(self._starts[self._starts < now], now)[-_RUNS:], 0

    def round_robin(self, pages: int) -> float:
        """How long a pass over so many pages takes at this pace."""
        known = self._revisits and self._seconds
        return pages * self._seconds / self._revisits if known else math.inf

    def half(self, budget: int) -> int:
        """Half of a budget. Budgets of one take turns, or they would never have a half."""
        if budget != 1:
            return budget // 2
        self._turn = 1 - self._turn
        return int(self._turn)
