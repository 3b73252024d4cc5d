"""Spaces out Python's garbage collections for the length of a crawl.

The detector makes thousands of objects for each page, which all go when the page does. At Python's
default threshold the collector walks them several times first, and finds nothing.
"""

import gc
from collections.abc import Callable
from functools import partial

_THRESHOLD = 20_000


def collect_less_often() -> Callable[[], None]:
    """Returns what undoes it."""
    before = gc.get_threshold()
    if not 0 < before[0] < _THRESHOLD:  # the user, or another crawl, has already seen to it
        return lambda: None
    gc.set_threshold(_THRESHOLD)
    return partial(gc.set_threshold, *before)
