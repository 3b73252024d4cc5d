"""What one reading of a sitemap, a feed or a list page said about other pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Kind = Literal["sitemap", "feed", "cards", "unlinked"]


@dataclass(frozen=True, eq=False)
class Listing:
    """`values` are dates (NaN when absent) in a sitemap or feed, and digests for cards."""

    kind: Kind
    source: int  # the address of the sitemap, feed or list page
    site: int  # its host id
    seen: float
    addresses: NDArray[np.uint64]
    values: NDArray[np.float64]

    def dump(self) -> bytes:
        head = self.kind, int(self.source), int(self.site), float(self.seen)
        columns = np.asarray(self.addresses, "<u8"), np.asarray(self.values, "<f8")
        return msgspec.msgpack.encode([*head, *(column.tobytes() for column in columns)])

    @classmethod
    def load(cls, data: bytes) -> Self:
        kind, source, site, seen, addresses, values = msgspec.msgpack.decode(
            data, type=tuple[Kind, int, int, float, bytes, bytes]
        )
        if len(addresses) != len(values):
            raise ValueError("a listing has one value for each address")
        return cls(
            kind, source, site, seen, np.frombuffer(addresses, "<u8"), np.frombuffer(values, "<f8")
        )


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
