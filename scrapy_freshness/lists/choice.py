"""Chooses which pages of a list to download, from the stale rows that each is expected to hold."""

import math
from collections.abc import Mapping, Sequence

_SAMPLE = 4  # evenly spaced pages, of which one lies in any quarter of a list
_LEAST_STRIDE = 5


def sample(stale: Sequence[float]) -> list[int]:
    """Evenly spaced inner pages. Of the ways to space them, the one that mends most."""
    inner = len(stale) - 2
    count = min(len(stale) // _LEAST_STRIDE, max(_SAMPLE, round(math.sqrt(len(stale)) / 2)))
    if not count:
        return []
    ways = (
        [1 + (start + step * inner // count) % inner for step in range(count)]
        for start in range(-(-inner // count))
    )
    return max(ways, key=lambda pages: sum(stale[page] for page in pages))


def stalest(stale: Mapping[int, float], allowed: float) -> list[int]:
    """The fewest pages whose downloads leave at most `allowed` stale rows, the stalest first."""
    left, picks = sum(stale.values()), []
    for page in sorted(stale, key=lambda page: -stale[page]):
        if left <= allowed or stale[page] <= 0:
            break
        picks.append(page)
        left -= stale[page]
    return picks
