"""A trace as evenly spaced runs meet it, and how fresh a crawler's copies of its pages are.

Time is counted in runs here: run 3 takes place at time 3.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scrapy_freshness.errors import InputError
from scrapy_freshness.simulation.trace import Trace
from scrapy_freshness.units import format_duration

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

FEWEST_RUNS, MOST_RUNS = 3, 10_000


class Point(NamedTuple):
    """What a policy spent and achieved."""

    revisits: float  # the share of the pages that it revisited in an average run
    freshness: float  # the share of the time for which an average copy was up to date


class EventTimes:
    """All pages' event times in one sorted array, so that one search serves many pages."""

    def __init__(self, times: Sequence[Floats], runs: int) -> None:
        self._stride = runs + 2
        # Each page's times stand between two that no run reaches.
        rows = [np.concatenate([[-0.5], row, [runs + 1]]) for row in times]
        self._times = np.concatenate(rows)
        self._keys = np.concatenate([row + page * self._stride for page, row in enumerate(rows)])
        self._first = np.cumsum([0, *map(len, rows[:-1])])

    def count(self, pages: ArrayLike, run: int) -> Indices:
        """Count each page's events up to a run."""
        return np.asarray(self._after(pages, run) - self._first[np.asarray(pages)] - 1)

    def latest(self, pages: ArrayLike, run: int) -> Floats:
        """Return the time of each page's last event up to a run, or one before the first run."""
        return self._times[self._after(pages, run) - 1]

    def following(self, pages: ArrayLike, run: int) -> Floats:
        """Return the time of each page's first event after a run, or one after the last run."""
        return self._times[self._after(pages, run)]

    def _after(self, pages: ArrayLike, run: int) -> Indices:
        keys: Indices = np.asarray(pages) * self._stride + run
        return np.searchsorted(self._keys, keys, "right")


class Timeline:
    """A sample of at most `pages` pages, over the last `seconds` of a trace."""

    def __init__(self, trace: Trace, *, seconds: float, gap: float, pages: int, seed: int) -> None:
        self.name, self.gap, self.seed = trace.name, gap, seed
        self.runs = _count_runs(min(seconds, trace.end - trace.start), gap)
        # At first every copy is fresh and nothing is known, which says little about later months.
        self.warm_up = self.runs // 3
        self.start = trace.end - self.runs * gap
        born = np.ceil(self._in_runs([life.created for life in trace.pages]).clip(0))
        deleted = self._in_runs([life.deleted for life in trace.pages])
        alive = np.flatnonzero(born < np.minimum(deleted, self.runs))
        self.site_pages = int(((born < self.runs) & (deleted > self.runs - 1)).sum())
        if not self.site_pages:
            raise InputError("no page is left at the end of the trace: all have been deleted")
        rng = np.random.default_rng(seed)
        sample = np.sort(rng.choice(alive, min(pages, len(alive)), replace=False))
        self.sampled = len(sample) < len(alive)
        self.urls = [trace.pages[page].url for page in sample]
        self.born, self.deleted = born[sample], deleted[sample]
        times = [self._in_runs(trace.pages[page].changes) for page in sample]
        self.change_times = [row[(row > 0) & (row <= self.runs)] for row in times]
        self.changes = EventTimes(self.change_times, self.runs)

    def __len__(self) -> int:
        return len(self.urls)

    def rates(self) -> Floats:
        """Return each page's true mean number of changes a run."""
        pages = np.arange(len(self))
        lifetime = np.minimum(self.deleted, self.runs) - self.born
        return np.asarray(self.changes.count(pages, self.runs) / np.maximum(lifetime, 1))

    def _in_runs(self, times: ArrayLike) -> Floats:
        return np.asarray(np.subtract(times, self.start) / self.gap)


class Copies:
    """A crawler's copies of the pages. In each of `runs`, call `revisit`.

    A new page is fetched for free. Its copy is stale from its next change or its deletion until
    its next revisit.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.visited = np.zeros(len(timeline))
        self._timeline = timeline
        self._held = np.zeros(len(timeline), bool)
        self._stale_from = np.zeros(len(timeline))
        self._run = self._revisits = self._known = self._copies = 0
        self._stale = 0.0

    def runs(self) -> Iterator[tuple[int, Indices]]:
        """Open and close each run in turn, and yield it with the pages that it may revisit."""
        for run in range(self._timeline.runs):
            yield run, self.open(run)
            self.close()

    def open(self, run: int) -> Indices:
        """Start a run and fetch its new pages. Return the others, which it may revisit."""
        self._run, known = run, np.flatnonzero(self._held)
        if run >= self._timeline.warm_up:
            self._known += len(known)
        self._fetch(np.flatnonzero(self._timeline.born == run))
        return known

    def revisit(self, pages: Indices) -> NDArray[np.bool_]:
        """Fetch pages again, and return whether each had changed."""
        changed = self._stale_from[pages] <= self._run
        if self._run >= self._timeline.warm_up:
            self._revisits += len(pages)
        self._fetch(pages)
        return changed

    def close(self) -> None:
        """End a run, and count for how long each copy is stale before the next."""
        if self._run >= self._timeline.warm_up:
            stale = (self._run + 1 - self._stale_from[self._held]).clip(0, 1)
            self._copies += len(stale)
            self._stale += float(stale.sum())

    def score(self) -> Point:
        return Point(self._revisits / max(self._known, 1), 1 - self._stale / max(self._copies, 1))

    def _fetch(self, pages: Indices) -> None:
        self.visited[pages] = self._run
        self._held[pages] = self._timeline.deleted[pages] > self._run
        self._stale_from[pages] = self._timeline.changes.following(pages, self._run)


def _count_runs(seconds: float, gap: float) -> int:
    runs = math.floor(seconds / gap + 1e-9)
    if not FEWEST_RUNS <= runs <= MOST_RUNS:
        raise InputError(
            f"{format_duration(seconds)} of changes make {runs:,} runs {format_duration(gap)} "
            f"apart, and a simulation takes {FEWEST_RUNS} to {MOST_RUNS:,}. "
            "Check --days, --every and the times in the trace."
        )
    return runs
