"""What is stored of each item: the pages that yield it, and what its consumers were last told."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

from scrapy_freshness.pages.responses import zstd
from scrapy_freshness.serialization import fields
from scrapy_freshness.serialization.fields import Fields
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

Kind = Literal["added", "changed", "removed"]

ITEMS = "items"
"""The table of entries, by the item's identity."""

PAGES = "items by page"
"""The table of each page's rows."""

KEPT_EVENTS = 6

_SMALL = 400  # bytes, below which compression gains nothing


class Row(NamedTuple):
    """One of a page's items. Equal rows need no look at the entry."""

    identity: int
    origin: int  # digest of the item as the spider yielded it
    digest: int  # and as the pipelines left it


class Rows(msgspec.Struct, array_like=True):
    scheme: int  # digest of FRESHNESS_ITEM_KEY, on which identities depend
    rows: list[Row]
    is_settled: bool = True  # false while the entries are being brought up to it


class Version(msgspec.Struct, array_like=True):
    page: int
    url: str
    origin: int
    digest: int
    data: bytes  # its fields
    ignored: list[str]  # those that count for no change, such as the time of the scrape
    lacks: list[tuple[str, str]] = []  # usual fields that it has not, each with its callback


class Event(msgspec.Struct, array_like=True):
    kind: Kind | None  # None for a version that was news to nobody
    time: float
    delivery: int
    version: Version
    because: Literal["", "gone", "unlisted"] = ""  # of a removal


@dataclass(frozen=True, slots=True)
class ItemChange:
    identity: int
    event: Event
    previous: Version | None
    live: Fields | None = None  # the item itself, with the secrets that are not stored

    @property
    def item(self) -> Fields:
        return fields.thaw(self.event.version.data) if self.live is None else self.live

    @property
    def before(self) -> Fields:
        """The old values of the fields that differ. None for one that is new."""
        old, new = self.previous, self.event.version
        if old is None or self.event.kind != "changed":
            return {}
        values, ignored = fields.thaw(old.data), {*old.ignored, *new.ignored}
        differing = fields.differing(old.data, new.data)
        return {name: values.get(name) for name in differing if name not in ignored}

    def record(self) -> dict[str, Any]:
        """As the change feed has it."""
        event = self.event
        return {
            "change": event.kind,
            "url": event.version.url,
            "time": timestamp(event.time),
            "item": self.item,
            "before": self.before,
        } | ({"because": event.because} if event.because else {})


class Entry(msgspec.Struct, array_like=True):
    held: list[Version] = []  # by the pages that yield it now
    events: list[Event] = []  # the latest last

    @property
    def last_emitted(self) -> Version | None:
        """The version that its consumers hold."""
        last = self.events[-1] if self.events else None
        return last.version if last and last.kind != "removed" else None

    @property
    def is_missing(self) -> bool:
        """Whether its consumers hold it, and no page yields it."""
        return bool(self.last_emitted and not self.held)

    @property
    def due(self) -> tuple[Kind, Version] | None:
        """The change that would bring its consumers up to what the pages yield."""
        if not (last := self.last_emitted):
            return ("added", self.held[-1]) if self.held else None
        if any(version.digest == last.digest for version in self.held):
            return None
        return ("changed", self.held[-1]) if self.held else ("removed", last)

    @property
    def versions(self) -> list[Version]:
        """The latest first."""
        return [*self.held, *(event.version for event in reversed(self.events))]

    def changes(self, identity: int, start: int = 0) -> Iterator[ItemChange]:
        for at, event in enumerate(self.events[start:], start):
            # The oldest event may have outlived the version that it replaced.
            if event.kind and (at or len(self.events) < KEPT_EVENTS or event.kind != "changed"):
                yield ItemChange(identity, event, self.events[at - 1].version if at else None)

    @classmethod
    def load(cls, data: bytes | None) -> "Entry":
        """Empty if it is missing or damaged."""
        try:
            plain = zstd.decompress(data[1:]) if data and data[:1] == b"z" else data
        except zstd.ZstdError:
            return cls()
        return values.decode(plain, cls) or cls()

    def dump(self) -> bytes:
        data = values.encode(self)
        return data if len(data) < _SMALL else b"z" + zstd.compress(data, 1)


Edit = Callable[[int, Entry], Iterable[ItemChange]]
"""Alters the entry with an identity, and gives the changes that this makes."""


def identities_on(store: Store, page: int) -> set[int]:
    """The items that are stored for a page."""
    stored = values.load(store, name_of(page), Rows, PAGES) or Rows(0, [])
    return {row.identity for row in stored.rows}


def name_of(key: int) -> str:
    return f"{key:x}"


def timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
