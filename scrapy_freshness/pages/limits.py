"""Checks that the numbers in fixed-width rows are within limits, which NaN never is."""

import struct
from collections.abc import Iterator, Mapping
from operator import le
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Limits:
    def __init__(
        self, layout: np.dtype[np.void], limits: Mapping[str, tuple[float, float]]
    ) -> None:
        """`limits` has the least and the most for fields of `layout`, however deep they lie."""
        self._size, self._limits = layout.itemsize, limits
        codes, least, most = "<", list[float](), list[float]()
        for name, column in _columns(np.zeros(1, layout)):
            if name in limits:
                codes += column.dtype.char * column.size
                least += [limits[name][0]] * column.size
                most += [limits[name][1]] * column.size
            else:
                codes += f"{column.nbytes}x"
        self._unpack, self._least, self._most = struct.Struct(codes).unpack, least, most

    def allow(self, row: bytes) -> bool:
        """Whether one row has the right length and is sound. For that, numpy would be slow."""
        if len(row) != self._size:
            return False
        numbers = self._unpack(row)
        return all(map(le, self._least, numbers)) and all(map(le, numbers, self._most))

    def allow_each(self, rows: NDArray[np.void]) -> NDArray[np.bool_]:
        sound = np.ones(len(rows), bool)
        for name, column in _columns(rows):
            if name in self._limits:
                least, most = map(np.float64, self._limits[name])
                with np.errstate(invalid="ignore"):
                    within = (least <= column) & (column <= most)
                sound &= within.all(tuple(range(1, within.ndim)))
        return sound


def _columns(rows: NDArray[np.void]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name in rows.dtype.names or ():
        yield from _columns(rows[name]) if rows[name].dtype.names else [(name, rows[name])]
