"""Array types, and the few array operations that several parts of the model share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Addresses = NDArray[np.uint64]


def find(ordered: NDArray[Any], wanted: NDArray[Any]) -> tuple[Indices, Mask]:
    """Where each wanted value stands among the ordered ones, and whether it is there."""
    if not len(ordered):
        return np.zeros(len(wanted), np.intp), np.zeros(len(wanted), bool)
    places = np.searchsorted(ordered, wanted)
    np.minimum(places, len(ordered) - 1, out=places)
    return places, ordered[places] == wanted


def ranks(keys: NDArray[np.integer[Any]]) -> Indices:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable").astype(np.int32)
    ordered, result = keys[order], np.arange(len(keys), dtype=np.int32)
    firsts = result.copy()
    firsts[1:] *= ordered[1:] != ordered[:-1]
    result[order] = result - np.maximum.accumulate(firsts, out=firsts)
    return result


def product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """`left @ right`, for arrays as long as the pages.

    The operator would start BLAS's threads, which then spin for a tenth of a second on every core.
    """
    rows, columns = "i" * (left.ndim - 1), "j" * (right.ndim - 1)
    return np.asarray(np.einsum(f"{rows}k,k{columns}->{rows}{columns}", left, right))


def chance(changes: Floats) -> Floats:
    """The chance of at least one change, when so many are expected."""
    return -np.expm1(-changes)
