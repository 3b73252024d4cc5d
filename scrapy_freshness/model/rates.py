"""Change rates from changed-or-not revisits, with a prior that is shrunk down the URL tree.

A revisit tells only whether a page changed at least once. So a gap that ended in a change counts
as one change, and as the time that the first change is expected to have taken. The fixed point of
that rule is the likelihood's peak (Cho and Garcia-Molina, 2003), here with a Gamma prior.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import Floats, Indices, product
from scrapy_freshness.model.groups import Level
from scrapy_freshness.model.history import FADE, LINK_FADE, RECENT, Histories
from scrapy_freshness.model.traits import TREE

# The strength of each prior, counted in changes.
GROUP_PRIOR = 3.0
PAGE_PRIOR = 0.7
# Any site has a few pages that change a hundred times faster than the rest, which a Gamma prior
# would not believe. Letting a page pull its own prior along this far gives that a power-law tail.
TAIL = 0.2
PASSES = 3

_FIRST_GUESS = 20  # visits that the whole crawl's evidence is padded with, and then the changes:
_NO_CHANGES, _FEW_CHANGES = 0.6, 2.0  # before any has been seen, and after
_SAME_MOMENT = 0.5  # seconds: a shorter gap says nothing of the scale
_PROOFS = 3  # changes that a site must date truly to be believed in full
# Pages share a date if so many lie within this share of its age from it, and these are three times
# as many as would by chance, of those that are from half to twice as old.
_FEWEST_SHARING, _NEAR = 10, 0.05
_CROWDED = 3 * 2 * _NEAR / (2 - 0.5)


class Revisits(NamedTuple):
    """One column for each page. Rows are its recent gaps, then its older ones taken together."""

    gaps: Floats
    changed: Floats  # how many such gaps ended in a change
    unchanged_time: Floats

    @classmethod
    def of(cls, histories: Histories) -> "Revisits":
        gaps, changed, unchanged_time = np.empty((3, RECENT + 1, len(histories)), np.float32)
        gaps[:-1] = histories["gaps"].T
        changed[:-1] = histories["outcomes"] >> np.arange(RECENT, dtype=np.uint8)[:, None] & 1
        changed[-1] = histories["old_changes"]
        gaps[-1] = histories["old_changed_time"] / np.maximum(changed[-1], 1e-3)
        unchanged_time[:-1] = gaps[:-1] * (1 - changed[:-1])
        unchanged_time[-1] = histories["old_unchanged_time"]
        return cls(gaps, changed, unchanged_time)

    def evidence(self, rates: Floats | None, prompted: Floats) -> tuple[Floats, Floats]:
        """Each page's changes, and the time that it was at risk of them, given about its rate.

        A visit that a hint has `prompted` comes right after the change, which took the whole gap.
        """
        weights = FADE ** np.arange(RECENT + 1, dtype=np.float32)
        if rates is None:
            waits = self.gaps / 2
        else:
            # Within 4% of 1/x - 1/(e^x - 1), which loses its digits near 0.
            x = self.gaps * rates.astype(np.float32)
            waits = self.gaps * (3 + x) / (6 + x * (3 + x))
        waits += prompted * (self.gaps - waits)
        times = self.unchanged_time + self.changed * waits
        return product(weights, self.changed), product(weights, times)


class Rates(NamedTuple):
    """Estimates for each page of a block, and the evidence behind them. Rates are a second's."""

    cluster: Floats  # from the other pages of its groups
    page: Floats  # from its own revisits too
    new_links: Floats
    changes: Floats  # that its own revisits found, faded
    exposure: Floats  # the time in which they could have found them, faded
    revisits: Revisits
    silence: Floats


def estimate(
    histories: Histories,
    levels: Mapping[str, Level],
    waited: Floats,
    min_interval: float,
    silence: Floats,
    prompted: Floats,
) -> Rates:
    """The rates of a block of pages, each of which was last visited `waited` seconds ago.

    `silence` is the time since each page's last visit in which hints vouch that it has not changed,
    and `prompted` the share of its changes that they announce. Without the two, a crawl that
    follows good hints would find every page changed, and think it fast.
    """
    revisits = Revisits.of(histories)
    dated_changes, dated_exposure = _before_first_visit(histories, levels["kind"])

    def evidence(rates: Floats | None) -> tuple[Floats, Floats]:
        changes, exposure = revisits.evidence(rates, prompted)
        return changes + dated_changes, exposure + dated_exposure + silence

    changes, exposure = evidence(None)
    # Before any revisit, the usual time between visits is the only clue to the scale.
    cycle = max(float(np.maximum(waited, revisits.gaps[0]).mean()), min_interval, 1)
    # The guess must not grow with the wait, or pages that go unvisited would never seem to age.
    gaps = revisits.gaps[0][revisits.gaps[0] > _SAME_MOMENT]
    guess = _FIRST_GUESS * (min(float(gaps.mean()), cycle) if len(gaps) else cycle)
    # A few changes may put the rate too low, which leaves pages stale, so they are padded more.
    padding = _NO_CHANGES + (_FEW_CHANGES - _NO_CHANGES) * min(float(changes.sum()), 1)
    cluster = (changes.sum() + padding) / (exposure.sum() + guess)
    for level in map(levels.__getitem__, TREE):
        cluster = _shrink(level.others(changes), level.others(exposure), cluster, GROUP_PRIOR)
    page = _shrink(changes, exposure, cluster, PAGE_PRIOR)
    for _ in range(PASSES):
        changes, exposure = evidence(page)
        page = _shrink(changes, exposure, (1 - TAIL) * cluster + TAIL * page, PAGE_PRIOR)
    links = _new_links(histories, revisits, levels["folder"])
    return Rates(cluster, page, links, changes, exposure, revisits, silence)


def _new_links(histories: Histories, revisits: Revisits, folders: Level) -> Floats:
    """The links to unknown pages that each page gains in a second."""
    gaps = revisits.gaps[:-1]
    weights = LINK_FADE ** np.arange(RECENT, dtype=np.float32)
    visits, time = product(weights, gaps > 0), product(weights, gaps)
    links = histories["links"] * visits
    # The folder's average counts as one more visit, for lists that have brought nothing yet.
    count = np.maximum(folders.total(visits), 1)
    span = np.maximum(time + folders.total(time) / count, 1)
    return np.asarray((links + folders.total(links) / count) / span)


def _shrink(changes: Floats, exposure: Floats, prior: Floats, strength: float) -> Floats:
    """The mean of a rate's Gamma posterior."""
    return np.asarray((changes + strength) / (exposure + strength / prior))


def _before_first_visit(histories: Histories, sites: Level) -> tuple[Floats, Floats]:
    """The change and the quiet time that Last-Modified told of, where that header proves true."""
    dated, quiet = histories["dated"], histories["quiet_before"]
    trust = np.clip(sites.total(dated.astype(float)) / _PROOFS, 0, 1) * (dated >= 0) * (quiet > 0)
    if trust.any():
        trust *= FADE ** (histories["visits"] - 1.0) / _sharing(histories, sites)
    return trust, trust * quiet


def _sharing(histories: Histories, sites: Level) -> Indices:
    """For each page, how many pages of its site got their first Last-Modified from one event.

    A deploy or an import dates many pages at about one time, however seldom each of them changes.
    """
    ages = histories["quiet_before"].astype(float)

    def at(share_of_age: float) -> NDArray[np.complex128]:
        # Complex numbers sort by their real parts first, which keeps the sites apart.
        return np.asarray(sites.group + 1j * (histories["first_seen"] - share_of_age * ages))

    dates = np.sort(at(1)[ages > 0])

    def between(older: float, newer: float) -> Indices:
        return np.searchsorted(dates, at(newer), "right") - np.searchsorted(dates, at(older))

    near = between(1 + _NEAR, 1 - _NEAR)
    return np.where((near >= _FEWEST_SHARING) & (near > _CROWDED * between(2, 0.5)), near, 1)
