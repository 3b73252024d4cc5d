"""What a blind sample of the pages says about the forecast for all the others.

The forecast gives each sampled page a chance of having changed. Either that is right, or some cause
that it does not know has changed a further share of the pages. The sample weighs the two.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import Floats, Indices, Mask, find
from scrapy_freshness.model.history import Histories, spanning
from scrapy_freshness.model.state import Saved, Saving, restore

LEAST_SAMPLE = 14
"""Catches a change to a fifth of the pages 19 times in 20."""

_SHARES = np.geomspace(0.01, 0.999, 40)  # that an unknown cause may have changed, equally likely
_PRIOR = 0.1  # the chance of such a cause in a run
_SUSPICIOUS, _LIKELY, _CERTAIN = 0.15, 0.5, 0.99
_NEGLIGIBLE = 0.01  # of the pages
_MOST_WIDENED = 8  # times the first sample
_OWN_GROUP = 2.0  # samples of a group that count as much as all the others
_MASS_SHARE = 0.5
_RARE = 4  # runs without another, for a mass edit to count as an event and not as the usual pace
_MOST_ROWS = 2000
_ALL = 0  # the group of pages that are in no sampled one

_EVENT = np.dtype(
    [("time", "<f8"), ("column", "u1"), ("group", "<u4"), ("share", "<f4"), ("mass", "?")]
)


class Finding(NamedTuple):
    """What a sample says about the forecast."""

    doubt: float  # the chance that the forecast has missed a cause
    share: float  # of the pages that this cause has changed, if it has

    @property
    def is_likely(self) -> bool:
        return self.doubt >= _LIKELY

    @property
    def is_suspicious(self) -> bool:
        return self.doubt >= _SUSPICIOUS

    def next_size(self, size: int, first: int, pages: int) -> int:
        """The size to which a sample of `pages` grows from `first`, while its finding is unclear.

        It stays as it is if the doubt is about less than one other page, and a negligible share.
        """
        is_plain = not self.is_suspicious or (self.doubt > _CERTAIN and size >= 3 * first)
        if is_plain or self.doubt * self.share * (pages - size) < min(1, _NEGLIGIBLE * pages):
            return size
        return min(2 * size + first, _MOST_WIDENED * first)


def sample_size(pages: int) -> int:
    return max(LEAST_SAMPLE, math.ceil(math.sqrt(pages) / 4))


def weigh(predicted: Floats, changed: Mask) -> Finding:
    """Test the forecast on a sample, given each page's chance of a change before its download."""
    likelihoods = _log_likelihoods(predicted, changed, np.append(0, _SHARES)[:, None]).sum(1)
    posterior = np.exp(likelihoods - likelihoods.max())
    posterior *= np.append(1 - _PRIOR, np.full(len(_SHARES), _PRIOR / len(_SHARES)))
    doubt = float(posterior[1:].sum() / posterior.sum())
    shares = np.exp(likelihoods[1:] - likelihoods[1:].max())
    return Finding(doubt, float(shares @ _SHARES / shares.sum()))


class _Fit(NamedTuple):
    """A cause's share in each group of pages, for one way to group them."""

    likelihood: float  # of each outcome, given the others
    groups: NDArray[np.uint32]
    shares: Floats


def _fit(groups: NDArray[np.uint32], predicted: Floats, changed: Mask, share: float) -> _Fit:
    names, members = np.unique(groups, return_inverse=True)
    excess, room = changed - predicted, 1 - predicted
    excesses = np.bincount(members, excess) + _OWN_GROUP * share
    rooms = np.bincount(members, room) + _OWN_GROUP
    by_others = (excesses[members] - excess) / (rooms[members] - room)
    likelihood = _log_likelihoods(predicted, changed, by_others.clip(0, 1)).sum()
    return _Fit(float(likelihood), names, excesses / rooms)


def _log_likelihoods(predicted: Floats, changed: Mask, shares: Floats) -> Floats:
    stale = (1 - (1 - predicted) * (1 - shares)).clip(1e-4, 1 - 1e-4)
    return np.asarray(np.log(np.where(changed, stale, 1 - stale)))


class Events:
    """Times at which more pages had changed than the forecast allowed for.

    A page that has not been visited since is that much likelier to be stale. And a page that a
    mass edit has changed is no likelier to change again.
    """

    def __init__(self, saved: Saved) -> None:
        self._rows = restore(saved, "events", np.zeros(0, _EVENT))

    def save(self) -> Saving:
        return {"events": self._rows.view(np.uint8).data}

    def withdraw(self, time: float) -> None:
        """Forget the event of the run that began at `time`."""
        self._rows = self._rows[self._rows["time"] != time]

    def note(self, time: float, histories: Histories, predicted: Floats, changed: Mask) -> None:
        """Record as an event what the run that began at `time` has found in these pages."""
        self.withdraw(time)
        share = weigh(predicted, changed).share
        fits = [_fit(groups, predicted, changed, share) for groups in histories["groups"].T]
        column = int(np.argmax([fit.likelihood for fit in fits]))
        _, groups, shares = fits[column]
        rows = np.zeros(len(groups) + 1, _EVENT)
        rows["time"], rows["column"] = time, column
        rows["group"], rows["share"] = [_ALL, *groups], [share, *shares]
        rows["mass"] = rows["share"] >= _MASS_SHARE
        self._rows = np.concatenate([self._rows, rows])

    def note_changes(self, time: float, share: float) -> None:
        """Record a mass edit if a run found a large `share` changed, even as hints foretold."""
        if share >= _MASS_SHARE and not (self._rows["time"] == time).any():
            self._rows = np.append(self._rows, np.array((time, 0, _ALL, 0, True), _EVENT))

    def prune(self, oldest: float, latest: float) -> None:
        times = self._rows["time"]
        self._rows = self._rows[(times > oldest) & (times <= latest)][-_MOST_ROWS:]

    def changes(self, histories: Histories, since: float = -math.inf) -> Floats:
        """For each page, the changes to be expected from the events after its last visit."""
        changes = np.zeros(len(histories), np.float32)
        for time in np.unique(self._rows["time"][self._rows["time"] >= since]).tolist():
            pages = np.flatnonzero(histories["visited"] < time)
            shares = self._rows_for(time, histories, pages)["share"]
            changes[pages] -= np.log1p(-shares.clip(0, _SHARES[-1]))
        return changes

    def mass_edits(self, histories: Histories, run_gap: float | None) -> NDArray[np.uint8]:
        """For each page, the bits of `outcomes` whose gaps hold a mass edit."""
        bits = np.zeros(len(histories), np.uint8)
        times = np.unique(self._rows["time"][self._rows["mass"]])
        apart = np.diff(times, prepend=-np.inf, append=np.inf) > _RARE * (run_gap or np.inf)
        apart[[0, -1]] = True
        for time in times[apart[:-1] & apart[1:]].tolist():
            hit = self._rows_for(time, histories, slice(None))["mass"]
            bits |= hit * spanning(histories, time)
        return bits

    def _rows_for(
        self, time: float, histories: Histories, pages: Indices | slice
    ) -> NDArray[np.void]:
        """For each page, its group's row in the event at `time`, or else the overall row."""
        rows = self._rows[self._rows["time"] == time]
        groups = histories["groups"][:, rows["column"][0]][pages]
        places, found = find(rows["group"], groups)
        return np.asarray(rows[np.where(found, places, 0)])
