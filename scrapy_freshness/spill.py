"""An array that takes little memory however long it grows: its rest is in a temporary file."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import IO, Any, overload

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.signedinteger[Any]]

WINDOW = 3 << 20
"""Bytes that stay in memory, and that are mapped from the file at a time."""


class SpilledArray:
    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.dtype = dtype
        # It costs no memory until it is written.
        self._first = np.zeros(WINDOW // dtype.itemsize, dtype)
        self._windows = 1

    def read(self, indices: Indices | range, fields: tuple[str, ...] = ()) -> NDArray[Any]:
        """A copy of these elements, or of the part of each that `fields` lead to."""
        blank = _part(self._first[:0], fields)
        result = np.empty((len(indices), *blank.shape[1:]), blank.dtype)
        for window, here, there in self._split(indices):
            _opaque(result)[here] = _opaque(_part(window, fields))[there]
        return result

    def write(
        self, indices: Indices | range, values: NDArray[Any], fields: tuple[str, ...] = ()
    ) -> None:
        for window, here, there in self._split(indices):
            _opaque(_part(window, fields))[there] = _opaque(values)[here]

    def _split(
        self, indices: Indices | range
    ) -> Iterator[tuple[NDArray[np.void], Indices | slice, Indices | slice]]:
        """Each window that holds some, with their places among the indices and in the window."""
        count = len(self._first)
        if isinstance(indices, range):
            for number in range(indices.start // count, -(-indices.stop // count)):
                base = number * count
                start, stop = max(indices.start, base), min(indices.stop, base + count)
                here = slice(start - indices.start, stop - indices.start)
                yield self._window(number), here, slice(start - base, stop - base)
        else:
            order = None if (indices[1:] >= indices[:-1]).all() else np.argsort(indices)
            ordered, start = indices if order is None else indices[order], 0
            while start < len(ordered):
                number = int(ordered[start]) // count
                stop = int(ordered.searchsorted(ordered.dtype.type((number + 1) * count)))
                places = slice(start, stop) if order is None else order[start:stop]
                yield self._window(number), places, ordered[start:stop] - number * count
                start = stop

    def _window(self, number: int) -> NDArray[np.void]:
        """A mapping counts as the process's memory until it is dropped."""
        size = WINDOW + -WINDOW % mmap.ALLOCATIONGRANULARITY
        while self._windows <= number:
            # A full disk is an error here. Under a mapping of a sparse file it would be a crash.
            self._file.seek((self._windows - 1) * size)
            self._file.write(bytes(size))
            self._file.flush()
            self._windows += 1
        if not number:
            return self._first
        mapped = mmap.mmap(self._file.fileno(), size, offset=(number - 1) * size)
        return np.frombuffer(mapped, self.dtype, len(self._first))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="scrapy-freshness-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class Column:
    """An array's first `size` elements, or a field of them. Nothing is read until it is indexed.

    `column["field"]` is a field within it, `column[indices]` an array, and `column[:]` all of it.
    """

    def __init__(self, array: SpilledArray, size: int, *fields: str) -> None:
        self._array, self._size, self._fields = array, size, fields

    @classmethod
    def of(cls, dtype: np.dtype[np.void], parts: Iterable[NDArray[np.void]]) -> "Column":
        """A new array of these parts, end to end."""
        array, size = SpilledArray(dtype), 0
        for part in parts:
            array.write(range(size, size + len(part)), part)
            size += len(part)
        return cls(array, size)

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, key: str) -> "Column": ...
    @overload
    def __getitem__(self, key: Indices | slice) -> NDArray[Any]: ...
    def __getitem__(self, key: str | Indices | slice) -> "Column | NDArray[Any]":
        if isinstance(key, str):
            return Column(self._array, self._size, *self._fields, key)
        indices = range(self._size)[key] if isinstance(key, slice) else key
        return self._array.read(indices, self._fields)

    def __setitem__(self, indices: Indices, values: NDArray[Any]) -> None:
        self._array.write(indices, values, self._fields)

    def first(self, size: int) -> "Column":
        return Column(self._array, size, *self._fields)


def _part(array: NDArray[Any], fields: tuple[str, ...]) -> NDArray[Any]:
    return reduce(lambda part, field: part[field], fields, array)


def _opaque(array: NDArray[Any]) -> NDArray[Any]:
    """Records that are opaque to numpy are copied whole, not field by field."""
    return array.view(f"V{array.itemsize}") if array.dtype.names else array
