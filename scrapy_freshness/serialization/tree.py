"""The form in which values are stored and compared: a tree that msgpack holds without loss.

None, booleans, 64-bit integers, floats, text, bytes and dicts stand for themselves. Anything else
is a list that starts with a `Tag`.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, TypeAlias

import msgspec

Tree: TypeAlias = Any

# Dict keys that are not plain text start with one of these.
BYTES_KEY = "\0"
PACKED_KEY = "\1"


class Tag(IntEnum):
    """What a list in a tree stands for. The numbers are part of the stored format."""

    LIST = 0
    TUPLE = 1
    SET = 2
    FROZENSET = 3
    SCALAR = 4
    DATETIME = 5
    TIME = 6
    TEXTUAL = 7
    ENUM = 8
    ITEM = 9
    RECORD = 10
    SUBCLASS = 11
    DEFAULTDICT = 12
    DEQUE = 13
    OPAQUE = 14


pack = msgspec.msgpack.Encoder().encode
pack_sorted = msgspec.msgpack.Encoder(order="deterministic").encode
unpack = msgspec.msgpack.Decoder().decode


def texts(tree: Tree) -> Iterator[str]:
    """The text and bytes among a tree's values."""
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, bytes):
        yield tree.decode(errors="replace")
    elif isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from texts(branch)
