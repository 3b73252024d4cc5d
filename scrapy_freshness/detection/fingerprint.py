"""What is stored of a page's last usable version. It holds digests, and none of the page's text."""

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct

from scrapy_freshness.detection.content import Block, Zone
from scrapy_freshness.detection.selectors import Selection

# Raise this with any edit that alters the digest of an unchanged page. Older fingerprints are
# then replaced without a comparison, instead of making every page look changed.
VERSION = 2
_MOST_CHUNKS = 384
_HEADER = struct.Struct("<BQQI??")  # the same in every version


class Header(NamedTuple):
    """All that is needed when the bytes are the same as last time."""

    version: int
    body: int
    content: int
    template: int
    login_form: bool
    rested: bool  # the same content has been seen again since

    @classmethod
    def read(cls, data: bytes) -> "Header | None":
        return cls._make(_HEADER.unpack_from(data)) if len(data) >= _HEADER.size else None

    def onto(self, data: bytes) -> bytes:
        """A stored fingerprint with this header in place of its own."""
        return _HEADER.pack(*self) + data[_HEADER.size :]


class RegionPrint(Struct, array_like=True, gc=False):
    key: int
    zone: Zone
    digest: int
    shape: int  # the digest without digits
    still: bool = False  # it was the same on the visit before
    on_trust: bool = False  # it changed, and was taken for template, which the next visit checks


class Fingerprint(Struct, array_like=True):
    regions: list[RegionPrint]
    selection: Selection
    source: int
    in_order: int  # see `Content.visible`
    title: int
    heading: int
    notice: str  # the kind of notice that the page itself looks like
    size: int  # characters
    level: int
    chunks: bytes  # 16 bits for each chunk of about 2**level blocks, to measure a change

    def pack(self, header: Header) -> bytes:
        return _HEADER.pack(*header) + _ENCODER.encode(self)

    @classmethod
    def unpack(cls, data: bytes) -> "Fingerprint | None":
        try:
            fingerprint = _DECODER.decode(data[_HEADER.size :])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        is_sound = len(fingerprint.chunks) % 2 == 0 and 0 <= fingerprint.level < 32
        return fingerprint if is_sound else None

    def chunk_digests(self) -> tuple[int, ...]:
        return struct.unpack(f"<{len(self.chunks) // 2}H", self.chunks)


_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(Fingerprint)


def sketch(blocks: list[Block]) -> tuple[int, bytes]:
    """The level and the chunks of a fingerprint."""
    level = (max(len(blocks) - 1, 0) // _MOST_CHUNKS).bit_length()
    digests = chunked(blocks, level)[0][: 2 * _MOST_CHUNKS]
    return level, struct.pack(f"<{len(digests)}H", *digests)


def chunked(blocks: list[Block], level: int) -> tuple[list[int], Sequence[int]]:
    """The digests and the ends of runs of blocks.

    They are cut where their digests say, so that an insertion shifts no other run.
    """
    if not level:
        return [block.digest & 0xFFFF for block in blocks], range(1, len(blocks) + 1)
    digests = [block.digest for block in blocks]
    mask = ((1 << level) - 1) << 16
    ends = [end for end, digest in enumerate(digests[:-1], 1) if not digest & mask]
    ends.append(len(digests))
    return [sum(digests[start:end]) & 0xFFFF for start, end in pairwise([0, *ends])], ends
