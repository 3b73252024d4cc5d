"""The layout of a page in format 2, and its conversion to the current format.

The layout is a copy that must never change: it describes bytes that users have stored.
"""

import struct
from typing import Final

from scrapy_freshness.pages.page import Flag, Record, Summary, unpack_keys
from scrapy_freshness.pages.roles import LEAST_LISTED, Role, role_of
from scrapy_freshness.stores.protocol import Store, Write

FIELDS: Final = {
    "address": "Q",
    "parent": "Q",
    "landing": "Q",
    "attempted": "d",
    "series": "I",
    "spec": "I",
    "run": "I",
    "worker": "I",
    "delivery": "I",
    "host": "I",
    "dictionary": "I",
    "max_interval": "f",
    "importance": "f",
    "impact": "f",
    "size": "f",
    "flags": "I",
    "depth": "H",
    "items": "H",
    "failures": "B",
    "reason": "B",
    "obstacle": "B",
    "history": "110s",
}
SUMMARY: Final = struct.Struct(f"<{''.join(FIELDS.values())}")
"""A summary of format 2. Its size tells it from a summary of any other format."""

FLAGS: Final = {
    "SEEN": 1 << 0,
    "FIRST": 1 << 1,
    "CHANGED": 1 << 2,
    "GONE": 1 << 3,
    "INTERRUPTED": 1 << 4,
    "OWED": 1 << 5,
    "ERRED": 1 << 6,
    "QUEUED": 1 << 7,
    "REQUESTED": 1 << 8,
    "START": 1 << 9,
    "IDLE": 1 << 10,
    "FORCED": 1 << 11,
    "HAS_REQUEST": 1 << 12,
    "HAS_LINKS": 1 << 13,
    "HAS_FOLLOW_UPS": 1 << 14,
    "EVER_ITEMS": 1 << 15,
    "EVER_REQUESTS": 1 << 16,
    "LISTS": 1 << 17,
    "LOGIN": 1 << 18,
    "RECOVERED": 1 << 19,
    "NOT_MODIFIED": 1 << 20,
    "NOT_GET": 1 << 21,
}

_RENAMED = {
    "landing": "redirect_key",
    "series": "pagination_id",
    "spec": "cb_data_digest",
    "OWED": "UNDELIVERED",
}


def convert_page(old: Write, store: Store) -> Write:
    """Turn a page of format 2, with its summary, record and links, into one of the current format.

    `store` is for reading other pages, each of which may or may not have been converted yet.
    """
    fields = dict(zip(FIELDS, SUMMARY.unpack(old.summary or b""), strict=True))
    flags = {name for name, bit in FLAGS.items() if fields["flags"] & bit}
    page = Summary(**{_RENAMED.get(name, name): value for name, value in fields.items()})
    page.flags = sum(getattr(Flag, _RENAMED.get(name, name)) for name in flags - {"LISTS", "LOGIN"})
    listed = _listed(old, store) if page.items else 0
    # A page without items has the flag LISTS if it has links, or had them when it last had any.
    page.role = role_of(Role.LEAF, page.items, "LISTS" in flags, listed, login="LOGIN" in flags)
    return old._replace(summary=page.dump())


def _listed(old: Write, store: Store) -> int:
    """How many pages of another callback were found through this one. See `role_of`."""
    links, own = unpack_keys(old.links), Record.load(old.record)
    if not own or len(links) < LEAST_LISTED:
        return 0
    # In every format, a summary's second eight bytes are its parent's key.
    summaries, parent = store.read("summary", links), old.key.to_bytes(8, "little")
    found = [
        key for key, data in zip(links, summaries, strict=True) if data and data[8:16] == parent
    ]
    records = filter(None, map(Record.load, store.read("record", found)))
    return sum(record.callback_name != own.callback_name for record in records)
