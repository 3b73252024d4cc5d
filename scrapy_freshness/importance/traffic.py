"""How much users look at a page, from its place in search results and its traffic."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESULTS = 30
"""Users look at the first three pages of ten results, and hardly ever further."""

_TOP_CLICK_RATE = 0.2  # what an impression in first place is worth, in clicks
_USUAL_POSITION = 10
_BEYOND = 0.02  # what is left of a page's weight past RESULTS


def attention(positions: ArrayLike) -> NDArray[np.float64]:
    """Return the chance that a user sees a position: DCG's discount, and 0 past RESULTS."""
    positions = np.asarray(positions, float)
    return np.where(positions <= RESULTS, 1 / np.log2(1 + positions), 0.0)


def traffic_weights(
    clicks: NDArray[np.float64], impressions: NDArray[np.float64], positions: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Weigh pages by their traffic, counted in clicks. A position below 1 is unknown."""
    positions = np.where(positions >= 1, positions, _USUAL_POSITION)
    looks = clicks + _TOP_CLICK_RATE * impressions * attention(np.minimum(positions, RESULTS))
    return np.where(positions <= RESULTS, looks, _BEYOND * looks)
