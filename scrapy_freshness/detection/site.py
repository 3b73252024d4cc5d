"""What is learned about one host."""

from dataclasses import dataclass

import msgspec


@dataclass(frozen=True, slots=True)
class NoisyRegion:
    region: str
    reason: str
    count: int


class Site:
    def __init__(self) -> None:
        self.not_found: set[int] = set()
        self.dirty = False

    @classmethod
    def load(cls, data: bytes | None) -> "Site":
        site = cls()
        try:
            site.not_found = msgspec.msgpack.decode(data or b"", type=set[int])
        except msgspec.DecodeError:
            return cls()
        return site

    def dump(self) -> bytes:
        self.dirty = False
        return msgspec.msgpack.encode(sorted(self.not_found)[:16])

    def merge(self, other: "Site") -> None:
        self.not_found |= other.not_found

    def noise(self) -> list[NoisyRegion]:
        return []
