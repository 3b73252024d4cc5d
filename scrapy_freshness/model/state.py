"""What the planner keeps between runs: named arrays behind a checksum."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

Saved = Mapping[str, memoryview]

# Seeds the checksum. Raise it when a saved array changes its layout or meaning: older states are
# then dropped like corrupt ones, which costs little, as the pages' histories hold most of all.
_FORMAT = 2
_CHECKSUM = 8


def pack(saved: Saved) -> bytes:
    body = msgspec.msgpack.encode(saved)
    return xxh3_64_digest(body, _FORMAT) + body


def unpack(state: bytes | None) -> Saved:
    """The arrays of a state, or none if it is missing or corrupt."""
    if not state:
        return {}
    body = memoryview(state)[_CHECKSUM:]
    if xxh3_64_digest(body, _FORMAT) != state[:_CHECKSUM]:
        return {}
    return msgspec.msgpack.decode(body, type=dict[str, memoryview])


def restore(saved: Saved, name: str, fresh: NDArray[Any]) -> NDArray[Any]:
    """The saved array of that name, with the type and the row shape of `fresh`; else `fresh`."""
    if name not in saved:
        return fresh.copy()
    return np.frombuffer(saved[name], fresh.dtype).reshape(-1, *fresh.shape[1:]).copy()
