"""What format 1 stored about pages, in today's terms."""

import struct
from typing import Final

import msgspec
import numpy as np

from scrapy_freshness.model import HISTORY
from scrapy_freshness.pages import unlinked
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.stores.protocol import RECLAIMED, Leased, Write

SUMMARY: Final = struct.Struct(f"<3Qd16x3I4xI4fIHB{HISTORY.itemsize}s")
"""Without the digests that nothing reads. Its size tells it from a summary of format 2."""

_FIELDS = (
    *("address", "parent", "landing", "attempted", "run", "worker", "delivery", "host"),
    *("max_interval", "importance", "impact", "size", "flags", "depth", "failures", "history"),
)
_HAS_ITEMS = 1 << 11
_FLAGS = {
    1 << 0: Flag.SEEN,
    1 << 1: Flag.FIRST,
    1 << 2: Flag.CHANGED,
    1 << 3: Flag.GONE,
    1 << 5: Flag.INTERRUPTED,
    1 << 6: Flag.OWED,
    1 << 7: Flag.FORCED,
    1 << 8: Flag.START,
    1 << 13: Flag.EVER_ITEMS,
    1 << 14: Flag.HAS_LINKS,
    1 << 15: Flag.EVER_REQUESTS,
    1 << 16: Flag.LISTS,
    1 << 17: Flag.LOGIN,
    1 << 18: Flag.HAS_FOLLOW_UPS,
}
_ORPHAN = np.dtype([("key", "<u8"), ("since", "<f8"), ("confirmed", "?"), ("left", "?")])


class Reach(msgspec.Struct):
    orphans: bytes = b""


def convert_page(leased: Leased, *, idle: bool) -> Write:
    """A page that is converted already, or corrupt, stays as it is. A crawl reports the latter."""
    if leased.summary is None or len(leased.summary) != SUMMARY.size:
        return Write(leased.key)
    page = Summary(**dict(zip(_FIELDS, SUMMARY.unpack(leased.summary), strict=True)))
    flags, page.flags = page.flags, sum(new for old, new in _FLAGS.items() if page.has(old))
    page.set(Flag.IDLE, idle)
    if leased.due == RECLAIMED and page.has(Flag.SEEN):
        page.set(Flag.INTERRUPTED)
    page.reason = FetchReason.PLANNED if page.run else FetchReason.NONE
    page.items = int(bool(flags & _HAS_ITEMS))
    if (record := Record.load(leased.record)) is None:
        return Write(leased.key, page.dump())
    page.set(Flag.HAS_REQUEST, record.request)
    page.items = min(max(len(record.items) // 8, page.items), 0xFFFF)
    record.version = 0  # format 1 has a digest of the stored items in its place
    return Write(leased.key, page.dump(), record.dump())


def convert_orphans(reach: Reach) -> bytes:
    orphans = np.frombuffer(reach.orphans, _ORPHAN, len(reach.orphans) // _ORPHAN.itemsize)
    rows = np.zeros(len(orphans), unlinked.ROW)
    for name in "key", "since", "left":
        rows[name] = orphans[name]
    return rows.tobytes()
