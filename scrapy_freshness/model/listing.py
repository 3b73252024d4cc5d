"""What one reading of a sitemap, a feed or a list page said about other pages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.history import CLOCK_SLACK

Kind = Literal["sitemap", "feed", "cards", "unlinked"]


class _Stored(msgspec.Struct, array_like=True):
    kind: Kind
    source: int
    site: int
    seen: float
    addresses: bytes
    values: bytes
    holds: bool = False


@dataclass(frozen=True, eq=False)
class Listing:
    """`values` are dates (NaN when absent) in a sitemap or feed, and digests for cards."""

    kind: Kind
    source: int  # the address of the sitemap, feed or list page
    site: int  # its host id
    seen: float
    addresses: NDArray[np.uint64]
    values: NDArray[np.float64]
    holds: bool = False  # it has no entries, and says that the source's last listing is still true

    def dump(self) -> bytes:
        head = self.kind, int(self.source), int(self.site), float(self.seen)
        columns = np.asarray(self.addresses, "<u8"), np.asarray(self.values, "<f8")
        stored = _Stored(*head, columns[0].tobytes(), columns[1].tobytes(), self.holds)
        return msgspec.msgpack.encode(stored)

    @classmethod
    def load(cls, data: bytes) -> Self:
        one = msgspec.msgpack.decode(data, type=_Stored)
        if len(one.addresses) != len(one.values):
            raise ValueError("a listing has one value for each address")
        addresses, values = np.frombuffer(one.addresses, "<u8"), np.frombuffer(one.values, "<f8")
        return cls(one.kind, one.source, one.site, one.seen, addresses, values, one.holds)


def timely(listings: Iterable[Listing], now: float) -> Iterator[Listing]:
    """Leave out the listings that a wrong clock has dated ahead."""
    return (listing for listing in listings if listing.seen <= now + CLOCK_SLACK)


def in_batches(listings: Iterable[Listing], entries: int) -> Iterator[list[Listing]]:
    """At least one batch, each of about so many entries and in order of time."""
    batch, size = list[Listing](), 0
    for listing in listings:
        if size >= entries:
            yield sorted(batch, key=lambda one: one.seen)
            batch, size = [], 0
        batch.append(listing)
        size += len(listing.addresses)
    yield sorted(batch, key=lambda one: one.seen)


def by_site(listings: Sequence[Listing]) -> list[Listing]:
    """Lost links, joined into one listing a site that dates each by when it was lost."""
    sites: dict[int, list[Listing]] = {}
    for listing in listings:
        sites.setdefault(listing.site, []).append(listing)
    return [
        Listing(
            parts[0].kind,
            site,
            site,
            max(part.seen for part in parts),
            np.concatenate([part.addresses for part in parts]),
            np.concatenate([np.full(len(part.addresses), part.seen, float) for part in parts]),
        )
        for site, parts in sites.items()
    ]
