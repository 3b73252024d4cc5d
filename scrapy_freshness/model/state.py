"""What the planner keeps between runs: named arrays behind a checksum."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

Saved = Mapping[str, memoryview]

# Seeds the checksum. Raise it when a saved array changes its layout or meaning: older states are
# then dropped like corrupt ones, which costs little, as the pages' histories hold most of all.
_FORMAT = 2


def pack(saved: Saved) -> bytes:
    return msgspec.msgpack.encode((_checksum(saved), saved))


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


def _checksum(saved: Saved) -> int:
    digest = xxh3_64(seed=_FORMAT)
    for name, array in saved.items():
        digest.update(name.encode())
        digest.update(array)
    return digest.intdigest()
