"""What is learned about one host: how its regions behave, and its 404 page.

It is applied when two fingerprints are compared, so learning and forgetting cannot make a page
look changed.
"""

from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal

import msgspec
from msgspec import Raw, Struct, field

_MOST_REGIONS = 200
_MOST_IGNORED = 50
_MOST_NOT_FOUND = 16
_MOST_SPREADING = 32
_WIDESPREAD = 3  # pages more with a difference than without


@dataclass(frozen=True, slots=True)
class NoisyRegion:
    region: str
    reason: str
    count: int


class _SiteState(Struct, array_like=True):
    version: Literal[2] = 2
    items: dict[int, int] = field(default_factory=dict)  # by region: do the items follow it?
    ignored: dict[tuple[str, str], int] = field(default_factory=dict)
    not_found: list[int] = field(default_factory=list)
    spreading: dict[int, int] = field(default_factory=dict)  # by kind of difference
    thorough: bool = False


_FirstVersion = tuple[Literal[1], Raw, dict[tuple[str, str], int], list[int]]


class Site:
    def __init__(self, state: _SiteState | None = None) -> None:
        self._state = state or _SiteState()
        self.dirty = False

    @classmethod
    def load(cls, data: bytes | None) -> "Site":
        """Damaged data, or that of an unknown version, gives a site of which nothing is known."""
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return cls(msgspec.msgpack.decode(data or b"", type=_SiteState))
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            *_, ignored, not_found = msgspec.msgpack.decode(data or b"", type=_FirstVersion)
            return cls(_SiteState(ignored=ignored, not_found=not_found))
        return cls()

    def dump(self) -> bytes:
        self.dirty = False
        return msgspec.msgpack.encode(self._state)

    def merge(self, other: "Site") -> None:
        """Take from another worker's copy what this one lacks. Safe to repeat.

        The scores of spreading differences stay apart, or a stale copy would keep them from fading.
        """
        ours, theirs = self._state, other._state
        ours.items = _latest(theirs.items | ours.items, _MOST_REGIONS)
        ours.thorough |= theirs.thorough and max(ours.items.values(), default=1) > 0
        for region, count in theirs.ignored.items():
            if region in ours.ignored or len(ours.ignored) < _MOST_IGNORED:
                ours.ignored[region] = max(count, ours.ignored.get(region, 0))
        unknown = [page for page in theirs.not_found if page not in ours.not_found]
        ours.not_found = (unknown + ours.not_found)[-_MOST_NOT_FOUND:]

    def noise(self) -> list[NoisyRegion]:
        """The regions left out of comparisons, and how many times, the most frequent first."""
        ranked = sorted(self._state.ignored.items(), key=lambda entry: (-entry[1], entry[0]))
        return [NoisyRegion(region, reason, count) for (region, reason), count in ranked]

    def is_widespread(self, kind: int) -> bool:
        """Whether most of the pages that were just revisited had this kind of difference."""
        return self._state.spreading.get(kind, 0) >= _WIDESPREAD

    def note_revisit(self, kinds: list[int]) -> None:
        scores = self._state.spreading
        after = {kind: score - 1 for kind, score in scores.items() if score > 1}
        after |= {kind: min(scores.get(kind, 0) + 1, 2 * _WIDESPREAD) for kind in kinds}
        self.dirty |= after != scores
        self._state.spreading = _latest(after, _MOST_SPREADING)

    @property
    def thorough(self) -> bool:
        """Whether the spider reads something that is taken for noise, so that noise is watched."""
        return self._state.thorough

    def is_read(self, region: int) -> bool:
        return self._state.items.get(region, 0) > 0

    def note_items(self, regions: list[int], differ: bool, unnoticed: bool) -> None:
        """Note whether the spider's items differed when only these regions did."""
        state, was_read = self._state, any(map(self.is_read, regions))
        for region in regions:
            # A region that differs without the items loses more than a coincidence gains it.
            score = state.items.pop(region, 0)
            state.items[region] = min(score + 2, 4) if differ else max(score - 3, -5)
        state.items = _latest(state.items, _MOST_REGIONS)
        if unnoticed or (was_read and max(state.items.values(), default=0) <= 0):
            state.thorough = unnoticed
        self.dirty |= bool(regions) or unnoticed

    def count_ignored(self, region: str, reason: str) -> None:
        name = region[:80].encode(errors="replace").decode()  # a JSON key may be half a character
        ignored, entry = self._state.ignored, (name, reason)
        if entry not in ignored and len(ignored) >= _MOST_IGNORED:
            del ignored[min(ignored, key=ignored.__getitem__)]
        ignored[entry] = ignored.get(entry, 0) + 1
        self.dirty = True

    @property
    def not_found(self) -> list[int]:
        """The signatures of the pages that came with 404 or 410."""
        return self._state.not_found

    def add_not_found(self, signature: int) -> None:
        self.dirty |= signature not in self.not_found
        others = [other for other in self.not_found if other != signature]
        self._state.not_found = [*others, signature][-_MOST_NOT_FOUND:]


def _latest(scores: dict[int, int], most: int) -> dict[int, int]:
    """The highest scores, and of equal ones the latest."""
    return (
        scores if len(scores) <= most else dict(sorted(scores.items(), key=itemgetter(1))[-most:])
    )
