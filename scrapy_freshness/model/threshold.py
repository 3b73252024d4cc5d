"""Carries a ranking of all pages through a run, at a cost that follows the pages at hand.

The best plan visits each page whose worth is above one threshold. So it is enough to know how much
of the budget the undecided pages of each worth would take, or how much staleness they would mend.
A hint then moves only its own page, and the threshold follows from the sums.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import selection
from scrapy_freshness.model.arrays import Floats, Indices, Mask, by_parts, parts
from scrapy_freshness.model.forecast import Forecast, Ranking
from scrapy_freshness.model.listing import Listing

# A page's tier is the leading bits of its worth, so worths within 2 or 3% count as equal.
_DROPPED_BITS = 18
_CLOSED = 0  # it has been decided, or may not be picked
_CAPPED = 1  # its host's cap has no room for it
_LIKELY = 1 << 31 - _DROPPED_BITS  # it goes whatever the target
_AHEAD = _LIKELY + 1  # it goes whatever the hints


class Threshold:
    """Valid until the forecast's next update. Its columns are in the order of the ranking's."""

    def __init__(self, forecast: Forecast, ranking: Ranking) -> None:
        self._forecast, self._places, self._terms = forecast, ranking.places, ranking.terms
        self._weights, self._lost, self._hinted = ranking.weights, ranking.lost, ranking.hinted
        self._has_budget, size = ranking.terms.goal != "target", len(ranking.worths)
        self._tiers = by_parts(lambda part: _tiers(ranking.worths[part]), size)
        is_ranked = np.zeros(size, bool)
        is_ranked[ranking.ranked] = True
        self._tiers[ranking.likely], self._tiers[ranking.ahead] = _LIKELY, _AHEAD
        self._tiers[~is_ranked] = _CAPPED
        self._tiers[~ranking.eligible] = _CLOSED
        self._sums, self._open_weight = np.zeros(_AHEAD + 1), 0.0
        for part in parts(size):
            self._tally(part, 1)
        self._need = ranking.need  # revisits that are left, or else staleness that must be mended
        self._listings: list[Listing] = []  # not yet heard, and the pages that they tell of
        self._named: set[int] = set()

    def hear(self, listings: Sequence[Listing], pages: Indices, now: float) -> None:
        """Take new listings, and see to it that all have been heard that tell of these pages."""
        self._listings += listings
        self._named.update(self._forecast.named(listings).tolist())
        # Hints are cheaper in bulk, so they wait until one of their pages has to be decided.
        if not self._named.isdisjoint(self._places[pages].tolist()):
            self._reassess(now)

    def review(self, pages: Indices, most: int | None = None) -> tuple[Indices, Mask]:
        """Those of the pages that are above the threshold, best first, and which are hinted.

        `most` revisits are left, if that is known.
        """
        pages = pages[np.argsort(-self._tiers[self._places[pages]], kind="stable")]
        tiers, costs = self._tiers[places := self._places[pages]], self._costs(places)
        # What goes before a page: the higher tiers, and the pages at hand before it in its own.
        higher, before = np.cumsum(self._sums[::-1])[::-1] - self._sums, np.cumsum(costs) - costs
        before += higher[tiers] - before[np.searchsorted(-tiers, -tiers)]
        if self._has_budget:
            need = self._need if most is None else min(self._need, most)
        else:
            target = self._forecast.policy.target
            need = selection.within_reach(self._need, higher[_CAPPED], self._open_weight, target)
        goes = (tiers >= _LIKELY) | ((tiers > _CAPPED) & (before < need))
        return pages[goes], self._hinted[places[goes]]

    def close(self, pages: Indices, *, picked: bool = False) -> None:
        """Note that these pages have been decided."""
        self._tally(places := self._places[pages], -1)
        self._tiers[places] = _CLOSED
        if picked:
            self._need -= self._costs(places).sum()
            self._weights[places] = self._lost[places] = 0

    def _reassess(self, now: float) -> None:
        named = np.fromiter(self._named, np.intp)
        news = self._forecast.reassess(named, self._listings, now, self._weights, self._terms)
        self._listings, self._named, places = [], set(), news.places
        old, tiers = self._tiers[places], np.where(news.likely, _LIKELY, _tiers(news.worths))
        self._tally(places, -1)
        if not self._has_budget:
            self._need += float((news.lost - self._lost[places]).sum(dtype=float))
        is_left = (old == _AHEAD) | (old == _CLOSED) | ((old == _CAPPED) & ~news.hinted)
        self._tiers[places] = np.where(is_left, old, tiers)
        self._lost[places], self._hinted[places] = news.lost, news.hinted
        self._tally(places, 1)

    def _costs(self, places: Indices | slice) -> Floats:
        """What a visit to each of these pages does toward the need."""
        lost = self._lost[places].astype(float)
        return np.ones_like(lost) if self._has_budget else lost

    def _tally(self, places: Indices | slice, sign: int) -> None:
        tiers = self._tiers[places]
        np.add.at(self._sums, tiers, sign * self._costs(places))
        self._open_weight += sign * float(self._weights[places][tiers > _CAPPED].sum(dtype=float))


def _tiers(worths: Floats) -> NDArray[np.int16]:
    bits = worths.astype(np.float32).view(np.int32)
    return np.asarray(np.clip(bits >> _DROPPED_BITS, _CAPPED + 1, _LIKELY - 1), np.int16)
