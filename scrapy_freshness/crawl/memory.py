"""Tunes how the process manages its memory, for a crawl."""

import ctypes
import gc
import sys
from collections.abc import Callable
from functools import partial

_THRESHOLD = 20_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGE_BLOCK = 900_000  # bytes: above what one block of the model works on
_SPARE_HEAP = 8_000_000


def give_back_large_blocks() -> None:
    """Have glibc return them to the system when they are freed.

    By itself it comes to keep blocks of up to 32 MB in its heap, where the planner's arrays leave
    holes that add up to a tenth of a large crawl's memory.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _SPARE_HEAP)


def collect_less_often() -> Callable[[], None]:
    """Returns what undoes it.

    The detector makes thousands of objects for each page, which all go when the page does. At
    Python's default threshold the collector walks them several times first, and finds nothing.
    """
    before = gc.get_threshold()
    if not 0 < before[0] < _THRESHOLD:  # the user, or another crawl, has already seen to it
        return lambda: None
    gc.set_threshold(_THRESHOLD)
    return partial(gc.set_threshold, *before)
