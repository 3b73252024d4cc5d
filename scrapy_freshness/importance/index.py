"""The query log, and the rankings of the stored pages that the planner shares with the workers."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.importance.search import QueryLog, Rankings, TermCounts
from scrapy_freshness.importance.storage import Shared, record_batches
from scrapy_freshness.pages.page import Flag, Keys
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Store

_DRIFT = 0.05  # the share of the pages that may change before all are ranked again


@dataclass(frozen=True)
class _Ranked:
    """Rankings, and the state of the pages when they were made."""

    rankings: Rankings
    versions: int
    visits: int
    uncounted: Keys  # the pages that have yet to be downloaded for their term counts


class SearchIndex:
    """A worker's copy of the stored query log and rankings."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._log = Shared(store, "queries", QueryLog)
        self._ranked = Shared(store, "rankings", _Ranked)
        self._exposure: tuple[Rankings, Keys, NDArray[np.float64]] | None = None

    @property
    def log(self) -> QueryLog | None:
        return self._log.value

    @property
    def rankings(self) -> Rankings | None:
        """The stored rankings, if they were made for the current log."""
        log, rankings = self.log, self._ranked.value and self._ranked.value.rankings
        return rankings if log and rankings and rankings.edition == log.edition else None

    @property
    def uncounted(self) -> Keys:
        return self._ranked.value.uncounted if self._ranked.value else np.zeros(0, np.uint64)

    def refresh(self) -> None:
        if self._log.refresh():
            self._ranked.refresh()

    def import_log(self, counts: Mapping[str, float]) -> QueryLog:
        """Replace the log. Pages keep their counts of the terms that the last log had too."""
        earlier = self._log.refresh()
        # By the clock, so that it also exceeds the edition of a log that was removed.
        edition = max(int(time.time()), earlier.edition + 1 if earlier else 0)
        self._log.publish(log := QueryLog.build(counts, edition, earlier))
        return log

    def remove_log(self) -> None:
        self._log.publish(None)
        self._ranked.publish(None)

    def exposure(self, table: PageTable) -> NDArray[np.float64]:
        """Return the attention that each page gets in search results, or NaN if unknown."""
        log, rankings = self.log, self.rankings
        if not (log and rankings):
            return np.full(len(table), np.nan)
        if not self._exposure or self._exposure[0] is not rankings:
            self._exposure = rankings, *rankings.exposure(log)
        return np.where(table.mask(self.uncounted), np.nan, table.spread(*self._exposure[1:], 0))

    def rank(self, table: PageTable) -> None:
        """Rank the stored versions again, if enough of them are new."""
        log, ranked = self.log, self._ranked.value
        if log is None:
            return
        live = table.has(Flag.SEEN) & ~table.has(Flag.GONE)
        histories = table.histories
        versions = int(live.sum() + histories["changes"][:].sum())
        visits = int(histories["visits"][:].sum())
        if ranked and self.rankings:
            newly_counted = min(abs(visits - ranked.visits), len(ranked.uncounted))
            if abs(versions - ranked.versions) + newly_counted < _DRIFT * live.sum():
                return
        keys, uncounted = np.sort(table.keys[live]), set[int]()
        rankings = Rankings.build(log, lambda: self._versions(log, keys, uncounted))
        waiting = np.array(sorted(uncounted), np.uint64)
        self._ranked.publish(_Ranked(rankings, versions, visits, waiting))

    def _versions(
        self, log: QueryLog, keys: Keys, uncounted: set[int]
    ) -> Iterator[dict[int, TermCounts]]:
        """Yield the pages' term counts in batches. Add pages that lack some to `uncounted`."""
        for records in record_batches(self._store, keys):
            found = {}
            for key, record in records.items():
                if counts := TermCounts.load(record.terms):
                    found[key] = counts
                if record.fingerprint and not log.covers(counts):
                    uncounted.add(key)
            yield found
