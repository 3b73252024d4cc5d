"""Keeps a planner of very many pages small. None of this applies to small arrays, or off Linux."""

import ctypes
import mmap
import os
import sys
import tempfile
from contextlib import suppress

import numpy as np

SPILL_BYTES = 16 << 20

_M_MMAP_THRESHOLD = -3  # from malloc.h
_OWN_MAPPING_BYTES = 2 << 20


class Spillable:
    """An array of zeros. A large one lives in a temporary file, and in memory only while in use."""

    def __init__(self, size: int, dtype: np.dtype[np.void]) -> None:
        self._mapping: mmap.mmap | None = None
        if sys.platform == "linux" and (length := size * dtype.itemsize) >= SPILL_BYTES:
            # Left alone, glibc keeps freed blocks of up to 32 MB in a heap that replans fragment.
            _call_glibc("mallopt", _M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
            with suppress(OSError), tempfile.TemporaryFile() as file:
                # Claimed now, because a write to a mapping on a full disk kills the process.
                os.posix_fallocate(file.fileno(), 0, length)
                self._mapping = mmap.mmap(file.fileno(), length)
        self.array = np.frombuffer(self._mapping, dtype) if self._mapping else np.zeros(size, dtype)

    @property
    def in_file(self) -> bool:
        return self._mapping is not None

    def spill(self) -> None:
        """Leave the data to the system's file cache. Views stay valid, and bring it back."""
        if self._mapping:
            self._mapping.madvise(mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Give freed memory back to the system. Call only when something has spilled."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
