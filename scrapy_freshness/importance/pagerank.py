"""PageRank by power iteration (Page, Brin, Motwani and Winograd, 1999)."""

import numpy as np
from numpy.typing import NDArray

DAMPING = 0.85
_TOLERANCE = 1e-8  # summed over all pages; each step shrinks the error by DAMPING at least


def pagerank(counts: NDArray[np.int64], targets: NDArray[np.int32]) -> NDArray[np.float64]:
    """Each page's rank; they sum to 1. Page i links to the next `counts[i]` of `targets`."""
    from scipy.sparse import csc_array

    size = len(counts)
    if not size:
        return np.zeros(0)
    # With 32-bit offsets scipy keeps `targets` as they are, and makes no wider copy.
    starts = np.zeros(size + 1, np.int32 if len(targets) < 2**31 else np.int64)
    np.cumsum(counts, out=starts[1:])
    shares = np.repeat(DAMPING / np.maximum(counts, 1), counts)
    follow = csc_array((shares, targets, starts), shape=(size, size))
    ranks, moved = np.full(size, 1 / size), np.inf
    while moved > _TOLERANCE:
        following = follow @ ranks
        # What no link passes on, from random jumps and pages without links, is spread evenly.
        following += (1 - following.sum()) / size
        ranks, moved = following, np.abs(following - ranks).sum()
    return ranks
