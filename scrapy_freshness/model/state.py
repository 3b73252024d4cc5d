"""What the planner keeps between runs: named arrays behind a checksum."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from scrapy_freshness.model.arrays import parts
from scrapy_freshness.spill import Column

Saved = Mapping[str, memoryview]
Saving = dict[str, memoryview | Column]

# Seeds the checksum. Raise it when a saved array changes its layout or meaning: older states are
# then dropped like corrupt ones, which costs little, as the pages' histories hold most of all.
_FORMAT = 2
_PAIR, _MAP, _BYTES = b"\x92", b"\xde", b"\xc6"  # MessagePack's array 2, map 16 and bin 32


def pack(saved: Saving) -> Iterator[bytes | memoryview]:
    """The MessagePack of a checksum and the arrays. It is in pieces, since it may be large."""
    yield _PAIR + msgspec.msgpack.encode(_checksum(saved)) + _MAP + len(saved).to_bytes(2)
    for name, array in saved.items():
        size = sum(piece.nbytes for piece in _pieces(array))
        yield msgspec.msgpack.encode(name) + _BYTES + size.to_bytes(4)
        yield from _pieces(array)


def unpack(state: bytes | None) -> Saved:
    """The arrays of a state, or none if it is missing or corrupt."""
    try:
        checksum, saved = msgspec.msgpack.decode(
            state or b"", type=tuple[int, dict[str, memoryview]]
        )
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}
    return saved if checksum == _checksum(saved) else {}


def restore(saved: Saved, name: str, fresh: NDArray[Any]) -> NDArray[Any]:
    """The saved array of that name, with the type and the row shape of `fresh`; else `fresh`."""
    if name not in saved:
        return fresh.copy()
    return np.frombuffer(saved[name], fresh.dtype).reshape(-1, *fresh.shape[1:]).copy()


def _pieces(array: memoryview | Column) -> Iterator[memoryview]:
    if isinstance(array, Column):
        return (array[part].view(np.uint8).data for part in parts(len(array)))
    return iter([array])


def _checksum(saved: Saved | Saving) -> int:
    digest = xxh3_64(seed=_FORMAT)
    for name, array in saved.items():
        digest.update(name.encode())
        for piece in _pieces(array):
            digest.update(piece)
    return digest.intdigest()
