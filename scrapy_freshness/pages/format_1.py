"""The layout of a page in format 1, and its conversion to format 2."""

import struct
from typing import Final

import msgspec
import numpy as np

from scrapy_freshness.pages import format_2, unlinked
from scrapy_freshness.pages.page import Record
from scrapy_freshness.stores.protocol import Write

SUMMARY: Final = struct.Struct("<3Qd16x3I4xI4fIHB110s")
"""A summary of format 1, without the digests that nothing reads. No other format's has its size."""

_FIELDS = (
    *("address", "parent", "landing", "attempted", "run", "worker", "delivery", "host"),
    *("max_interval", "importance", "impact", "size", "flags", "depth", "failures", "history"),
)
_NOT_STORED, _PLANNED = 20, 69  # format 2's numbers for these reasons
_HAS_ITEMS = 1 << 11
_FLAGS = {
    1 << 0: "SEEN",
    1 << 1: "FIRST",
    1 << 2: "CHANGED",
    1 << 3: "GONE",
    1 << 5: "INTERRUPTED",
    1 << 6: "OWED",
    1 << 7: "FORCED",
    1 << 8: "START",
    1 << 13: "EVER_ITEMS",
    1 << 14: "HAS_LINKS",
    1 << 15: "EVER_REQUESTS",
    1 << 16: "LISTS",
    1 << 17: "LOGIN",
    1 << 18: "HAS_FOLLOW_UPS",
}
_ORPHAN = np.dtype([("key", "<u8"), ("since", "<f8"), ("confirmed", "?"), ("left", "?")])


class Reach(msgspec.Struct):
    """The value in which format 1 lists the pages that have lost their links."""

    orphans: bytes = b""


def convert_page(old: Write, *, idle: bool) -> Write:
    """Turn a page of format 1 into one of format 2. An `idle` one is in the table of that name."""
    fields = dict(zip(_FIELDS, SUMMARY.unpack(old.summary or b""), strict=True))
    flags = {name: fields["flags"] & bit for bit, name in _FLAGS.items()} | {"IDLE": idle}
    items = int(bool(fields["flags"] & _HAS_ITEMS))
    if record := Record.load(old.record):
        flags["HAS_REQUEST"] = bool(record.request)
        items = min(max(len(record.items) // 8, items), 0xFFFF)
        record.version = 0  # format 1 has a digest of the stored items in its place
        old = old._replace(record=record.dump())
    fields |= {
        "flags": sum(format_2.FLAGS[name] for name, is_set in flags.items() if is_set),
        "items": items,
        "reason": _PLANNED if fields["run"] else 0,
        "obstacle": _NOT_STORED,
    }
    summary = format_2.SUMMARY.pack(*(fields.get(name, 0) for name in format_2.FIELDS))
    return old._replace(summary=summary)


def convert_orphans(reach: Reach) -> bytes:
    """Turn format 1's list of unlinked pages into rows of `unlinked.ROW`."""
    orphans = np.frombuffer(reach.orphans, _ORPHAN, len(reach.orphans) // _ORPHAN.itemsize)
    rows = np.zeros(len(orphans), unlinked.ROW)
    for name in "key", "since", "left":
        rows[name] = orphans[name]
    return rows.tobytes()
