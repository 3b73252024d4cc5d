"""What a page's next change is likely to be worth."""

import numpy as np
from numpy.typing import NDArray


def expected_impacts(
    means: NDArray[np.float32],
    changes: NDArray[np.uint32],
    clusters: NDArray[np.uint32],
    exposure: NDArray[np.float64] | None = None,
) -> NDArray[np.float64]:
    """Relative to the mean over the pages with a history. `means` is negative for the others."""
    known = means >= 0
    overall = float(means.mean(where=known, dtype=float)) if known.any() else 0.0
    if not overall:
        return np.ones(len(means))
    own = np.where(known, means.astype(float) / overall, 0)
    _, members = np.unique(clusters, return_inverse=True)
    # One average page joins each cluster, for those that have little or no history.
    typical = (np.bincount(members, own) + 1) / (np.bincount(members, known) + 1)
    return np.where(known, own, typical[members])
