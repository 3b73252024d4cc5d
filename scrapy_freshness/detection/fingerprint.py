"""What is stored of a page's last usable version. It holds digests, and none of the page's text.

A header alone stands for a version that has not been read yet, because its response is stored.
"""

import re
import struct
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct

from scrapy_freshness.detection.content import Block, Content, Region, Zone, digest
from scrapy_freshness.detection.selectors import Selection

# Raise this with any edit that alters the digest of an unchanged page. The stored response is
# then read again.
VERSION = 3
_MOST_CHUNKS = 384
_HEADER = struct.Struct("<BQQ4x??")  # the same in every version
_DIGITS = re.compile(r"\d+")


class Header(NamedTuple):
    """All that is needed when the bytes are the same as last time."""

    version: int
    body: int
    content: int
    login_form: bool = False
    rested: bool = False  # the same content has been seen again since

    @classmethod
    def read(cls, data: bytes) -> "Header | None":
        return cls._make(_HEADER.unpack_from(data)) if len(data) >= _HEADER.size else None

    @property
    def summary(self) -> tuple[int, bool]:
        return self.content, self.login_form

    def onto(self, data: bytes = b"") -> bytes:
        """A stored fingerprint with this header in place of its own."""
        return _HEADER.pack(*self) + data[_HEADER.size :]


class RegionPrint(Struct, array_like=True, gc=False):
    key: int
    zone: Zone
    digest: int = 0
    shape: int = 0  # of a margin, the digest without digits; of a wording, the digest before
    still: bool = False  # it was the same as on the visit before
    streak: int | bool = 0  # the visits running on which it differed; a flag until version 3
    word_streak: int = 0  # the same, for more than its digits

    @classmethod
    def of(cls, region: Region) -> "RegionPrint":
        texts = [block.text for block in region.blocks] if region.zone == Zone.MARGIN else []
        shape = digest(_DIGITS.sub("", " ".join(texts))) >> 31 if texts else 0
        return cls(region.key, region.zone, region.digest, shape)


class Extent(NamedTuple):
    """How much of the content differs."""

    size: float
    kept: float  # the share of the old content that is still there
    added: list[Block]
    removed: int  # chunks


class Fingerprint(Struct, array_like=True):
    regions: list[RegionPrint]
    selection: Selection
    source: int
    in_order: int  # see `Content.in_order`
    title: int
    heading: int
    notice: str  # the kind of notice that the page itself looks like
    size: int  # characters
    level: int
    chunks: bytes  # 16 bits for each chunk of about 2**level blocks, to measure a change
    noise: int = 0  # the number of lines that are noise

    @classmethod
    def of(cls, content: Content, selection: Selection, notice: str) -> "Fingerprint":
        blocks = content.blocks(Zone.MAIN, Zone.MARGIN)
        level = (max(len(blocks) - 1, 0) // _MOST_CHUNKS).bit_length()
        chunks = _chunked(blocks, level)[0][: 2 * _MOST_CHUNKS]
        names = (digest(name) >> 31 if name else 0 for name in (content.title, content.heading))
        return cls(
            [*map(RegionPrint.of, content.watched(selection.thorough))],
            selection,
            content.source,
            content.in_order,
            next(names),
            next(names),
            "blank" if content.is_empty else notice,
            _size(blocks),
            level,
            struct.pack(f"<{len(chunks)}H", *chunks),
            len(content.blocks(Zone.NOISE)),
        )

    def is_named_like(self, other: "Fingerprint") -> bool:
        return self.heading == other.heading and bool(self.heading or self.title == other.title)

    def pack(self, header: Header) -> bytes:
        return header.onto() + msgspec.msgpack.encode(self)

    @classmethod
    def unpack(cls, data: bytes) -> "Fingerprint | None":
        try:
            fingerprint = msgspec.msgpack.decode(data[_HEADER.size :], type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        is_sound = len(fingerprint.chunks) % 2 == 0 and 0 <= fingerprint.level < 32
        return fingerprint if is_sound else None

    def measure(self, content: Content) -> Extent:
        blocks = content.blocks(Zone.MAIN, Zone.MARGIN)
        unmatched = Counter(struct.unpack(f"<{len(self.chunks) // 2}H", self.chunks))
        added: list[Block] = []
        chunks, ends = _chunked(blocks, self.level)
        for chunk, (start, end) in zip(chunks, pairwise([0, *ends]), strict=True):
            if unmatched.get(chunk):
                unmatched[chunk] -= 1
            else:
                added += blocks[start:end]
        size = _size(blocks)
        kept = min(size - _size(added), self.size)
        share = 1 - kept / max(size, self.size, 1)
        return Extent(share, kept / max(self.size, 1), added, unmatched.total())


def _size(blocks: list[Block]) -> int:
    return sum([len(block.text) or 20 for block in blocks])  # an image is worth a few words


def _chunked(blocks: list[Block], level: int) -> tuple[list[int], list[int]]:
    """The digests and ends of runs of blocks, cut by content so that an insertion shifts none."""
    digests = [block.digest for block in blocks]
    mask = ((1 << level) - 1) << 16
    ends = [end for end, digest in enumerate(digests, 1) if not digest & mask or end == len(blocks)]
    return [sum(digests[start:end]) & 0xFFFF for start, end in pairwise([0, *ends])], ends
