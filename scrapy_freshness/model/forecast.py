"""Which pages are out of date, and which to revisit first."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.allocation import allocate, allocate_target, worth
from scrapy_freshness.model.explanation import Explanation, Source
from scrapy_freshness.model.history import HISTORY, Histories
from scrapy_freshness.model.listing import Listing
from scrapy_freshness.model.policy import Policy
from scrapy_freshness.model.traits import FOLDER


class Forecast:
    def __init__(self, policy: Policy, state: bytes | None) -> None:
        self.policy = policy
        self.run_gap: float | None = None
        self.update(np.zeros(0, np.uint64), np.zeros(0, HISTORY), [], 0)

    def update(
        self,
        addresses: NDArray[np.uint64],
        histories: Histories,
        listings: Sequence[Listing],
        now: float,
    ) -> None:
        self._now, self._visited = now, histories["visited"].copy()
        self._hosts, self._clusters = histories["host"].copy(), histories["groups"][:, FOLDER]
        watched = self._visited - histories["first_seen"]
        mean = (histories["changes"].sum() + 1) / (watched.sum() + 30 * 86400)
        self._prior = float(mean)
        self._rates = (histories["changes"] + 0.7) / (watched + 0.7 / mean)
        self._changes = self._rates * np.maximum(now - self._visited, 0)

    def rounds(self, count: int | None) -> list[float]:
        return [1.0]

    def choose(
        self,
        eligible: NDArray[np.bool_],
        weights: NDArray[np.float32],
        max_intervals: NDArray[np.float32],
        *,
        count: int | None,
        budget: int | None,
        round: int,
        host_caps: Mapping[int, int] | None,
        host_cap: int | None,
    ) -> NDArray[np.intp]:
        value = weights * worth(self._changes, "freshness") / self._rates
        overdue = self._now - self._visited >= max_intervals
        order = np.lexsort((-value, ~overdue))
        order = order[eligible[order]]
        if host_caps or host_cap is not None:
            left, kept = dict(host_caps or {}), []
            for page, host in zip(order.tolist(), self._hosts[order].tolist(), strict=True):
                left[host] = left.get(host, len(order) if host_cap is None else host_cap) - 1
                if left[host] >= 0:
                    kept.append(page)
            order = np.array(kept, np.intp)
        if count is None:
            lost = weights * self.stale()
            excess = lost.sum() - (1 - self.policy.target) * weights.sum()
            needed = np.searchsorted(np.cumsum(lost[order]), excess) + 1 if excess > 0 else 0
            count = max(int(needed), int(overdue[order].sum()))
        return order[:count]

    def rates(self) -> NDArray[np.float32]:
        return np.asarray(self._rates, np.float32)

    def stale(self) -> NDArray[np.float32]:
        return np.asarray(-np.expm1(-self._changes), np.float32)

    def next_visits(
        self,
        weights: NDArray[np.float32],
        max_intervals: NDArray[np.float32],
        per_second: float | None,
    ) -> NDArray[np.float64]:
        if per_second is None:
            frequencies = allocate_target(self._rates, self.policy.target, weights)
        else:
            frequencies = allocate(self._rates, per_second, self.policy.objective, weights)
        return np.asarray(self._visited + 1 / np.maximum(frequencies, 1 / max_intervals))

    def clusters(self) -> NDArray[np.uint32]:
        return np.asarray(self._clusters, np.uint32)

    def why(self, index: int) -> Explanation:
        rate, stale = float(self._rates[index]), float(self.stale()[index])
        return Explanation(
            rate, None, int(self._clusters[index]), self._prior, {}, stale, None, None
        )

    def sources(self) -> list[Source]:
        return []

    def calibration(self) -> list[tuple[float, float, int]]:
        return []

    def dump(self) -> bytes:
        return b""
