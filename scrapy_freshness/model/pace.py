"""How often runs come and how much they revisit, learned as they go."""

import numpy as np

from scrapy_freshness.model.state import Saved, restore

_RUNS = 10  # whose times are kept


class Pace:
    """In continuous mode, each call to choose pages counts as a run."""

    def __init__(self, saved: Saved) -> None:
        self._starts = restore(saved, "run starts", np.zeros(0))
        self._revisits, self._seconds, self._credit = restore(saved, "pace", np.zeros(3)).tolist()

    def save(self) -> Saved:
        sums = np.array([self._revisits, self._seconds, self._credit], float)
        return {"run starts": self._starts.data, "pace": sums.data}

    @property
    def gap(self) -> float | None:
        """The usual time between runs. A missed night or an extra run does not move a median."""
        return float(np.median(np.diff(self._starts))) if len(self._starts) > 1 else None

    def start(self, now: float) -> None:
        earlier = self._starts[self._starts < now]
        if len(earlier) and now > self._starts[-1]:
            self._seconds += now - earlier[-1]
        self._starts = np.append(earlier, now)[-_RUNS:]

    def spend(self, revisits: int, pages: int) -> None:
        kept = np.exp(-revisits / max(pages, 1))
        self._revisits, self._seconds = kept * (self._revisits + revisits), kept * self._seconds

    def round_robin(self, pages: int) -> float:
        """How long a pass over so many pages takes at this pace."""
        return (
            float(pages * self._seconds / self._revisits)
            if self._revisits * self._seconds
            else np.inf
        )

    def half(self, budget: int) -> int:
        """Half of a budget. Budgets of one take turns, or they would never have a half."""
        if budget != 1:
            return budget // 2
        self._credit = 1 - self._credit
        return int(self._credit)
