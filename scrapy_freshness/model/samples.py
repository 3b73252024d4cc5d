"""What a blind sample of the pages says about the forecast for all the others.

The forecast gives each sampled page a chance of having changed. Either that is right, or some cause
that it does not know has changed a further share of the pages. The sample weighs the two.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import Floats, Mask, find
from scrapy_freshness.model.history import RECENT, Histories
from scrapy_freshness.model.state import Saved, restore
from scrapy_freshness.model.traits import KIND

LEAST_SAMPLE = 14
"""Catches a change to a fifth of the pages 19 times in 20."""

_SHARES = np.geomspace(0.01, 0.999, 40)  # that an unknown cause may have changed, equally likely
_PRIOR = 0.1  # the chance of such a cause in a run
_SUSPICIOUS, _LIKELY, _CERTAIN = 0.15, 0.5, 0.99
_MOST_WIDENED = 8  # times the first sample
_OWN_GROUP = 2.0  # samples of a group that count as much as all the others
_MASS_SHARE = 0.5
_RARE = 4  # runs without another, for a mass edit to count as an event and not as the usual pace
_ALL = 0  # the group of pages that are in no sampled one

_EVENT = np.dtype([("time", "<f8"), ("group", "<u4"), ("share", "<f4"), ("mass", "?")])


class Finding(NamedTuple):
    doubt: float  # the chance that the forecast has missed a cause
    share: float  # of the sampled kind of pages that has changed, if it has

    def next_size(self, size: int, first: int) -> int:
        """A surprise widens the sample, until it is plain what it means."""
        is_plain = self.doubt < _SUSPICIOUS or (self.doubt > _CERTAIN and size >= 3 * first)
        return size if is_plain else min(2 * size + first, _MOST_WIDENED * first)


def sample_size(pages: int) -> int:
    return max(LEAST_SAMPLE, math.ceil(math.sqrt(pages) / 4))


def weigh(predicted: Floats, changed: Mask) -> Finding:
    """`predicted` is each sampled page's chance of a change, as it stood before its download."""
    shares = np.append(0, _SHARES)[:, None]
    stale = (1 - (1 - predicted) * (1 - shares)).clip(1e-4, 1 - 1e-4)
    likelihoods = np.log(np.where(changed, stale, 1 - stale)).sum(1)
    posterior = np.exp(likelihoods - likelihoods.max())
    posterior *= np.append(1 - _PRIOR, np.full(len(_SHARES), _PRIOR / len(_SHARES)))
    doubt = float(posterior[1:].sum() / posterior.sum())
    share = posterior[1:] @ stale[1:].mean(1) / max(posterior[1:].sum(), 1e-300)
    return Finding(doubt, float(share))


class Events:
    """Times at which more pages had changed than the forecast allowed for.

    A page that has not been visited since is at least that likely to be stale. And a page that a
    mass edit has changed is no likelier to change again.
    """

    def __init__(self, saved: Saved) -> None:
        self._rows = restore(saved, "events", np.zeros(0, _EVENT))

    def save(self) -> Saved:
        return {"events": self._rows.view(np.uint8).data}

    def note_sample(
        self, time: float, finding: Finding, histories: Histories, changed: Mask
    ) -> None:
        """What the run that began at `time` has found so far, in pages with these histories."""
        self._rows = self._rows[self._rows["time"] != time]
        if finding.doubt < _LIKELY:
            return
        groups, members = np.unique(histories["groups"][:, KIND], return_inverse=True)
        shares = np.bincount(members, changed) + _OWN_GROUP * finding.share
        shares /= np.bincount(members) + _OWN_GROUP
        rows = np.zeros(len(groups) + 1, _EVENT)
        rows["time"], rows["group"], rows["share"] = time, [_ALL, *groups], [finding.share, *shares]
        rows["mass"] = rows["share"] >= _MASS_SHARE
        self._rows = np.concatenate([self._rows, rows])

    def note_changes(self, time: float, share: float) -> None:
        """The run has found that share of all pages changed, perhaps just as hints had said."""
        if share >= _MASS_SHARE and not (self._rows["time"] == time).any():
            self._rows = np.append(self._rows, np.array((time, _ALL, 0, True), _EVENT))

    def prune(self, oldest: float, latest: float) -> None:
        self._rows = self._rows[(self._rows["time"] > oldest) & (self._rows["time"] <= latest)][
            -2000:
        ]

    def least_changes(self, histories: Histories) -> Floats:
        """For each page, what the events since its last visit make the least to be expected."""
        least = np.zeros(len(histories), np.float32)
        for time in np.unique(self._rows["time"]).tolist():
            pages = np.flatnonzero(histories["visited"] < time)
            shares = self._rows_for(time, histories["groups"][:, KIND][pages])["share"]
            least[pages] = np.maximum(least[pages], -np.log1p(-shares.clip(0, 0.999)))
        return least

    def mass_edits(self, histories: Histories, run_gap: float | None) -> NDArray[np.uint8]:
        """For each page, the bits of `outcomes` whose gaps hold one."""
        bits = np.zeros(len(histories), np.uint8)
        times = np.unique(self._rows["time"][self._rows["mass"]])
        apart = np.diff(times, prepend=-np.inf, append=np.inf) > _RARE * (run_gap or np.inf)
        apart[[0, -1]] = True
        for time in times[apart[:-1] & apart[1:]].tolist():
            hit, end = (
                self._rows_for(time, histories["groups"][:, KIND])["mass"],
                histories["visited"],
            )
            for back in range(RECENT):
                gap = histories["gaps"][:, back].astype(float)
                slack = 1e-5 * (histories["visited"] - end + gap)  # gaps are rounded
                bits |= (hit & (end - gap + slack < time) & (time <= end + slack)).astype(
                    np.uint8
                ) << back
                end = end - gap
        return bits

    def _rows_for(self, time: float, groups: NDArray[np.uint32]) -> NDArray[np.void]:
        rows = self._rows[self._rows["time"] == time]
        places, found = find(rows["group"].astype(np.uint64), groups.astype(np.uint64))
        return np.asarray(rows[np.where(found, places, 0)])
