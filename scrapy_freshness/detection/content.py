"""What a document says, whatever its format: regions made of blocks."""

from enum import IntEnum

from msgspec import Struct, field, msgpack
from xxhash import xxh3_64_intdigest

_MOST_REGIONS = 32
_MOST_NOISE = 128


class Zone(IntEnum):
    """What it takes for a difference in a region not to count."""

    MAIN = 0  # it always counts
    MARGIN = 1  # beside the content: it churns, or the same edit is made across the site
    VALUE = 2  # unseen, or a figure that may be a counter: it churns
    WORDING = 3  # the label of a button: it churns among known wordings
    TOKEN = 4  # a machine's value: it churns, or differs in many places or pages at once
    NOISE = 5  # it counts only if the spider's items follow it
    EXCLUDED = 6  # by the user's selectors: it never counts


class Block(Struct, gc=False):
    """A paragraph, a table cell, a JSON record or a page of a PDF."""

    text: str
    digest: int
    place: str
    marks: str = ""  # its link targets, images and states
    line: int = -1  # its position among a page's lines, if it is one


class Region(Struct, eq=False):
    name: str
    zone: Zone
    reason: str = ""  # why it is outside the main content
    blocks: list[Block] = field(default_factory=list)
    digest: int = 0

    @property
    def key(self) -> int:
        return digest(self.name) >> 31

    def seal(self) -> "Region":
        digests = [block.digest for block in self.blocks]
        self.digest = combine(digests if self.zone == Zone.MAIN else sorted(digests))
        return self


class Regions(dict[str, Region]):
    """Collects values under their names, so that one that churns cannot silence another."""

    _values = 0  # how many of the regions may count

    def add(self, name: str, zone: Zone, item: Block) -> None:
        is_noise = zone >= Zone.NOISE
        is_full = len(self) >= _MOST_NOISE if is_noise else self._values >= _MOST_REGIONS
        if is_full and name not in self and zone in (Zone.VALUE, Zone.TOKEN, Zone.NOISE):
            name, zone = ("other noise", zone) if is_noise else ("other values", Zone.MAIN)
        if name not in self:
            self[name] = Region(name, zone, "not content" if is_noise else "")
            self._values += not is_noise
        self[name].blocks.append(item)

    def sealed(self) -> list[Region]:
        return [region.seal() for region in self.values()]


class Content(Struct):
    regions: list[Region]
    title: str = ""
    heading: str = ""
    shown: list[str] = field(default_factory=list)  # the lines of text that a reader sees
    login_form: bool = False
    is_empty: bool = False  # it shows nothing of its own, though it may have menus
    is_blank: bool = False  # it shows nothing at all
    is_error: bool = False  # an API's error object
    in_order: int = 0  # a digest of what a page says, however that is divided into regions
    source: int = 0  # see `Reading.source`; 0 if that does not cover all that was read

    def watched(self, thorough: bool) -> list[Region]:
        limit = Zone.EXCLUDED if thorough else Zone.NOISE
        return [region for region in self.regions if region.zone < limit]

    def blocks(self, *zones: Zone) -> list[Block]:
        return [block for region in self.regions if region.zone in zones for block in region.blocks]


def digest(text: str) -> int:
    """63 bits, which leaves the sign free as a flag."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 1


def combine(digests: list[int]) -> int:
    return xxh3_64_intdigest(msgpack.encode(digests)) >> 1


def block(text: str, place: str) -> Block:
    return Block(text, digest(text), place)
