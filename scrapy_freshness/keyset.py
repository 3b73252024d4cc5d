"""A set of hashes in a tenth of the memory of Python's own."""

import numpy as np
from numpy.typing import NDArray

_BUCKET_KEYS = 128  # on average. A look-up reads one bucket from end to end


class KeySet:
    """Grows by linear hashing (Litwin, 1980), so a key costs the same however many there are.

    The low bits of a key choose its bucket, and must be evenly spread.
    """

    def __init__(self, width: int = 8) -> None:
        """`width` is the size of a key in bytes, and at least 8."""
        # Keys end to end. A match across two of them is as unlikely as a collision.
        self._buckets = [b""]
        self._width, self._mask, self._room = width, 1, _BUCKET_KEYS
        self._dtype = np.dtype({"names": ["low"], "formats": ["<u8"], "itemsize": width})

    def add(self, key: int) -> bool:
        """Add a key. False if it was there already."""
        buckets, packed = self._buckets, key.to_bytes(self._width, "little")
        if (at := key & self._mask) >= len(buckets):
            at &= self._mask >> 1
        if packed in buckets[at]:
            return False
        buckets[at] += packed
        self._room -= 1
        if not self._room:
            self._split()
        return True

    def keys(self) -> NDArray[np.uint64]:
        """The low 8 bytes of each key."""
        return np.frombuffer(b"".join(self._buckets), self._dtype)["low"]

    def _split(self) -> None:
        """Add a bucket, and move to it about half the keys of the one whose turn it is."""
        new = len(self._buckets)
        bit = 1 << new.bit_length() - 1
        bucket = self._buckets[new - bit]
        moves = np.frombuffer(bucket, self._dtype)["low"] & bit != 0
        keys = np.frombuffer(bucket, f"V{self._width}")
        self._buckets[new - bit] = keys[~moves].tobytes()
        self._buckets.append(keys[moves].tobytes())
        self._mask, self._room = 2 * bit - 1, _BUCKET_KEYS
