"""Tunes how the process manages its memory, for a crawl."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 20_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGE_BLOCK = 900_000  # bytes: above what one block of the model works on
_SPARE_HEAP = 8_000_000


@contextmanager
def tuned() -> Iterator[None]:
    """Have glibc return large blocks when they are freed, and Python collect garbage less often.

    By itself glibc keeps blocks of up to 32 MB in its heap, where the planner's arrays leave holes
    that add up to a tenth of a large crawl's memory. And the detector makes thousands of
    objects for each page, which the collector would walk several times before they go with it.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _SPARE_HEAP)
    before = gc.get_threshold()
    if is_low := 0 < before[0] < _THRESHOLD:  # else the user, or another crawl, has seen to it
        gc.set_threshold(_THRESHOLD)
    yield
    if is_low:
        gc.set_threshold(*before)
