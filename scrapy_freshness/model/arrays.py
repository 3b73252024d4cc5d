"""Array types, and the few array operations that several parts of the model share."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scrapy_freshness.spill import Column

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Addresses = NDArray[np.uint64]
Records = NDArray[Any] | Column
"""An array that may be too large for memory, and so is read by field or by parts."""

_PART = 1 << 16
_FEWEST_IN_STEP, _SPARSE = 256, 64


def parts(count: int) -> Iterator[slice]:
    """Slices that cover so many pages. Working on one at a time bounds the memory."""
    return (slice(start, start + _PART) for start in range(0, max(count, 1), _PART))


def by_parts(function: Callable[[slice], NDArray[Any]], count: int) -> NDArray[Any]:
    """`function(slice(count))`, for one that takes each page by itself."""
    result = None
    for part in parts(count):
        values = function(part)
        if result is None:
            result = np.empty(count, values.dtype)
        result[part] = values
    return np.asarray(result)


def among(values: Records, wanted: Collection[int]) -> Mask:
    """`np.isin`, whose own working arrays are several times as large as the values."""
    if not len(wanted):
        return np.zeros(len(values), bool)
    others = wanted if isinstance(wanted, np.ndarray) else list(wanted)
    return by_parts(lambda part: np.isin(values[part], others), len(values))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """`np.unique`, which for a plain call takes a way that is many times slower."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def find(ordered: NDArray[Any], wanted: NDArray[Any]) -> tuple[Indices, Mask]:
    """Where each wanted value stands among the ordered ones, and whether it is there."""
    if not len(ordered):
        return np.zeros(len(wanted), np.intp), np.zeros(len(wanted), bool)
    if _FEWEST_IN_STEP <= len(wanted) < len(ordered) // _SPARSE:
        # Far apart, each search waits for the memory. Searches that go in step wait together.
        places, size = np.zeros(len(wanted), np.intp), len(ordered)
        while half := size // 2:
            places += half * (ordered[half - 1 :][places] < wanted)
            size -= half
    else:
        places = np.searchsorted(ordered, wanted)
        np.minimum(places, len(ordered) - 1, out=places)
    return places, ordered[places] == wanted


class Lookup:
    """Finds values in a column that is in no order."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._order = np.argsort(values)
        self._ordered = values[self._order]

    def known(self, wanted: ArrayLike) -> Indices:
        """The places of those of the wanted values that are there."""
        places, found = find(self._ordered, np.asarray(wanted, self._ordered.dtype))
        return self._order[places[found]]


def ranks(keys: NDArray[np.integer[Any]]) -> Indices:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable").astype(np.int32)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = np.diff(keys[order]) != 0
    places = np.arange(len(keys), dtype=np.int32)
    firsts = places * is_first
    places -= np.maximum.accumulate(firsts, out=firsts)
    firsts[order] = places
    return firsts


def product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """`left @ right`, for arrays as long as the pages.

    The operator would start BLAS's threads, which then spin for a tenth of a second on every core.
    """
    rows, columns = "i" * (left.ndim - 1), "j" * (right.ndim - 1)
    return np.asarray(np.einsum(f"{rows}k,k{columns}->{rows}{columns}", left, right))


def chance(changes: Floats) -> Floats:
    """The chance of at least one change, when so many are expected."""
    return -np.expm1(-changes)
