"""How often runs come, learned as they go."""

import math

import numpy as np

from scrapy_freshness.model.state import Saved, Saving, restore

_RUNS = 10  # whose times are kept
_LONG_PAUSE = 10  # times the longest before it


class Pace:
    """The times of the latest runs. In continuous mode, each call to choose pages counts as one."""

    def __init__(self, saved: Saved) -> None:
        self._starts = restore(saved, "run starts", np.zeros(0))
        self.pauses = restore(saved, "pauses", np.zeros((0, 2)))
        """From when to when no run came for far longer than ever, or else the clock jumped."""
        self._longest = restore(saved, "longest gap", np.zeros(1))
        self._turn = restore(saved, "turn", np.zeros(1))

    def save(self) -> Saving:
        return {
            "run starts": self._starts.data,
            "turn": self._turn.data,
            "pauses": self.pauses.ravel().data,
            "longest gap": self._longest.data,
        }

    @property
    def gap(self) -> float | None:
        """The usual time between runs. A missed night or an extra run does not move a median."""
        return float(np.median(np.diff(self._starts))) if len(self._starts) > 1 else None

    @property
    def last_start(self) -> float:
        """When the latest run began."""
        return float(self._starts[-1]) if len(self._starts) else -math.inf

    def start(self, now: float) -> None:
        """Note that a run begins. Runs that a wrong clock has dated later are forgotten."""
        earlier, gap = self._starts[self._starts < now], now - self.last_start
        if gap < 0:
            self.pauses = self.pauses[self.pauses[:, 1] <= now]
            self._longest[0] = np.diff(earlier).max(initial=0)
        elif len(self._starts):
            if gap > _LONG_PAUSE * self._longest[0] > 0:
                self.pauses = np.vstack([self.pauses, [self.last_start, now]])[-_RUNS:]
            self._longest[0] = max(self._longest[0], gap)
        self._starts = np.append(earlier, now)[-_RUNS:]

    def half(self, budget: int) -> int:
        """Half of a budget. Budgets of one take turns, or they would never have a half."""
        if budget != 1:
            return budget // 2
        self._turn = 1 - self._turn
        return int(self._turn[0])
