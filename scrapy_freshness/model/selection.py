"""Orders pages by worth, and cuts the order to the hosts' caps or to a target."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.arrays import Floats, Indices, Mask, among, find, parts, ranks

_SAMPLE_BONUS = 1.0  # the extra worth of the first visit to a large cluster
_LARGE_CLUSTER = 20  # pages at which that is halved


def within_caps(
    hosts: NDArray[np.uint32], caps: Mapping[int, int], pages: Indices, share: float = 1
) -> Indices:
    """Those of the pages that fit into a share of their host's cap, the first ones first.

    `hosts` has the host of every page. A host that `caps` does not name may take no revisit.
    """
    hosts, named = hosts[pages], sorted(caps)
    places, found = find(np.array(named, np.uint64), hosts.astype(np.uint64))
    limits = (share * np.array([*map(caps.get, named), 0], np.float32))[places] * found
    del places
    return pages[ranks(hosts) < limits]


def by_worth(pages: Indices, worths: Floats) -> Indices:
    """The pages by falling worth."""
    return pages[np.argsort(-worths[pages])]


def part_twins(
    pages: Indices, worths: Floats, twins: NDArray[np.uint32], shared: Floats
) -> Indices:
    """Order anew pages that are by falling worth. Of twins, all but the first lose worth."""
    twinned = pages[shared[pages] > 0]
    later = twinned[ranks(twins[twinned]) > 0]
    worths[later] *= 1 - shared[later]
    return pages[np.argsort(-worths[pages], kind="stable")]


def favour_samples(pages: Indices, worths: Floats, clusters: NDArray[np.uint32]) -> None:
    """Raise the worths of each cluster's best few pages, since they tell of all the rest.

    Otherwise a round goes to the one cluster that is slightly ahead, and samples no other.
    The pages must be by falling worth.
    """
    names, sizes = np.unique(clusters[pages], return_counts=True)
    passed = np.zeros_like(sizes)
    for some in (pages[part] for part in parts(len(pages))):
        own = np.searchsorted(names, clusters[some])
        before = passed[own] + ranks(own)
        after = sizes[own] - before - 1
        worths[some] *= 1 + _SAMPLE_BONUS * (after / (after + _LARGE_CLUSTER)) / (1 + before)
        np.add.at(passed, own, 1)


def overdue(eligible: Mask, waited: Floats, max_intervals: Floats) -> Indices:
    """The pages past their longest interval, the furthest past it first."""
    pages = np.flatnonzero(eligible & (waited >= max_intervals)).astype(np.int32)
    return pages[np.argsort(max_intervals[pages] / np.maximum(waited[pages], 1e-3), kind="stable")]


def ahead(first: Indices, pages: Indices) -> Indices:
    """`first`, then the rest of `pages`."""
    return np.concatenate([first, pages[~among(pages, first)]]) if len(first) else pages


def needed(pages: Indices, lost: Floats, weights: Floats, target: float) -> tuple[int, float]:
    """How many of the pages, in order, must be revisited to leave `target` of all up to date.

    `lost` is each page's weight times its chance of being stale. Also returns by how much the sum
    of that exceeds what the target allows.
    """
    excess = float(lost.sum(dtype=float) - (1 - target) * weights.sum(dtype=float))
    if excess <= 0 or not len(pages):
        return 0, excess
    mended = lost[pages].astype(float)
    np.cumsum(mended, out=mended)
    need = within_reach(excess, mended[-1], float(weights[pages].sum(dtype=float)), target)
    return min(int(np.searchsorted(mended, need)) + 1, len(pages)) * (need > 0), excess


def within_reach(excess: float, mendable: float, weight: float, target: float) -> float:
    """The staleness to mend, when pages of so much `weight` and staleness can be revisited."""
    if target < 1 and excess > mendable:
        # Pages out of reach put the target out of reach. Fetching all the others over and over
        # would not help, so those are held to half of their own allowance.
        return float(mendable - (1 - target) * weight / 2)
    return excess
