"""What a document says, whatever its format: regions made of blocks."""

from collections.abc import Callable
from enum import IntEnum

from msgspec import Struct, field, msgpack
from xxhash import xxh3_64_intdigest


class Zone(IntEnum):
    MAIN = 0  # always counts
    MARGIN = 1  # counts, until the site shows that it is template or churns
    SIDE = 2  # does not count, until the site shows that it belongs to its page
    WORDING = 3  # the label of a button: counts, until the site shows that it is a split test
    NOISE = 4  # never counts


class Block(Struct, gc=False):
    """A paragraph, a table cell, a JSON record or a page of a PDF."""

    text: str
    digest: int
    place: str


class Region(Struct, eq=False):
    name: str
    zone: Zone
    reason: str = ""  # why it is outside the main content
    blocks: list[Block] = field(default_factory=list)
    digest: int = 0
    is_shown: bool = True  # as opposed to data for scripts
    in_body: bool = False  # covered by `Content.visible`

    def seal(self) -> "Region":
        self.digest = combine([block.digest for block in self.blocks])
        return self


class Content(Struct):
    regions: list[Region]
    title: str = ""
    heading: str = ""
    template: int = 0
    login_form: bool = False
    is_empty: bool = False  # it shows nothing of its own, though it may have menus
    is_blank: bool = False  # it shows nothing at all
    is_error: bool = False  # an API's error object
    # Digests of a page's visible content, however it is divided into regions: one for any order
    # of its cards, and one for any markup, whether or not that makes cards of it.
    visible: tuple[int, int] = 0, 0
    source: int = 0  # see `Reading.source`; 0 if that does not cover all that was read
    cards: Callable[[], dict[str, int]] = dict

    def blocks(self) -> list[Block]:
        """The blocks that count when nothing has been learned."""
        return [
            block
            for region in self.regions
            if region.zone not in (Zone.SIDE, Zone.NOISE)
            for block in region.blocks
        ]


def digest(text: str) -> int:
    """63 bits, which leaves the sign free as a flag."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 1


def combine(digests: list[int]) -> int:
    return xxh3_64_intdigest(msgpack.encode(digests)) >> 1


def block(text: str, place: str) -> Block:
    return Block(text, digest(text), place)
