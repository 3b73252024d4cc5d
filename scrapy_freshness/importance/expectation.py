"""What a page's next change is likely to be worth, relative to an average page's."""

import numpy as np
from numpy.typing import NDArray

KEPT_IMPACTS = 8
"""The changes of a page over which its mean impact is taken."""

# How many of a page's own changes its cluster counts for, without and with `prospects`
_CLUSTER_CHANGES, _PROSPECT_CHANGES = 1, 4
_OUTSIDER = 0.3  # of the mean exposure: a page that is in no results may yet enter them


def expected_impacts(
    means: NDArray[np.float32],
    changes: NDArray[np.uint32],
    clusters: NDArray[np.uint32],
    prospects: NDArray[np.float64] | None = None,
) -> NDArray[np.float64]:
    """Estimate the impact of each page's next change from the `means` of its recent ones.

    A page with no history has a negative mean. It takes its cluster's, in proportion to its
    `prospects`. The others are drawn toward that, so that one trivial edit does not bury a page.
    """
    known, scale = means >= 0, np.ones(len(means)) if prospects is None else prospects
    if not (total := float(means.sum(where=known, dtype=float))):
        return scale
    own = np.where(known, means.astype(float) * (scale.sum(where=known) / total), 0)
    _, members = np.unique(clusters, return_inverse=True)
    # One average page joins each cluster, for those that have little or no history.
    typical = (np.bincount(members, own) + 1) / (np.bincount(members, scale * known) + 1)
    evidence = known * np.clip(changes, 1, KEPT_IMPACTS)
    strength = _CLUSTER_CHANGES if prospects is None else _PROSPECT_CHANGES
    return np.asarray(
        (evidence * own + strength * typical[members] * scale) / (evidence + strength)
    )


def search_prospects(
    exposure: NDArray[np.float64], sizes: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Guess each page's impact on search results from its exposure and the size of its changes.

    `exposure` is NaN where unknown. A few measured impacts scatter widely, so this guess predicts
    the next better than they do alone.
    """
    if not np.nansum(exposure):
        return sizes
    seen = (exposure / np.nanmean(exposure) + _OUTSIDER) / (1 + _OUTSIDER)
    return np.asarray(np.nan_to_num(seen, nan=1) * sizes)
