"""What is learned about one host: how its regions behave, and its 404 page.

It is applied when two fingerprints are compared, so learning and forgetting cannot make a page
look changed.
"""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Raw, Struct, field

_VERSION = 2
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


class Habits(Struct, array_like=True):
    """How one region behaves. Every score is bounded, so new evidence soon outweighs the old."""

    seen: int = 0
    churn: int = 0  # rises when it differs on two visits running, and falls when it stands still
    word_churn: int = 0  # the same, for more than its digits
    items: int = 0  # rises when the spider's items differ with it, and falls when they do not
    values: list[int] = field(default_factory=list)  # its latest digests


class _State(Struct, array_like=True):
    version: int = _VERSION
    habits: dict[int, Habits] = field(default_factory=dict)  # the most recently used last
    ignored: dict[tuple[str, str], int] = field(default_factory=dict)
    not_found: list[int] = field(default_factory=list)
    spreading: dict[int, int] = field(default_factory=dict)
    thorough: bool = False


_FirstVersion = tuple[int, Raw, dict[tuple[str, str], int], list[int]]


class Site:
    def __init__(self) -> None:
        self._state = _State()
        self.dirty = False

    @classmethod
    def load(cls, data: bytes | None) -> "Site":
        """Damaged data, or that of an unknown version, gives a site of which nothing is known."""
        site = cls()
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            fields = msgspec.msgpack.decode(data or b"", type=list[Raw])
            version = msgspec.msgpack.decode(fields[0]) if fields else 0
            if data and version == _VERSION:
                site._state = msgspec.msgpack.decode(data, type=_State)
            elif data and version == 1:
                *_, ignored, not_found = msgspec.msgpack.decode(data, type=_FirstVersion)
                site._state = _State(ignored=ignored, not_found=not_found)
        return site

    def dump(self) -> bytes:
        self.dirty = False
        return msgspec.msgpack.encode(self._state)

    def merge(self, other: "Site") -> None:
        """Take from another worker's copy whatever rests on more evidence. Safe to repeat."""
        ours, theirs = self._state, other._state
        for key, habits in theirs.habits.items():
            known = ours.habits.get(key)
            if habits.seen > known.seen if known else len(ours.habits) < _MOST_REGIONS:
                ours.habits[key] = msgspec.structs.replace(habits)
                ours.thorough |= theirs.thorough and habits.items > 0
        for region, count in theirs.ignored.items():
            if region in ours.ignored or len(ours.ignored) < _MOST_IGNORED:
                ours.ignored[region] = max(count, ours.ignored.get(region, 0))
        unknown = [page for page in theirs.not_found if page not in ours.not_found]
        ours.not_found = (unknown + ours.not_found)[-_MOST_NOT_FOUND:]

    def noise(self) -> list[NoisyRegion]:
        """The regions left out of comparisons, and how many times, the most frequent first."""
        ranked = sorted(self._state.ignored.items(), key=lambda entry: (-entry[1], entry[0]))
        return [NoisyRegion(region, reason, count) for (region, reason), count in ranked]

    def knows(self, key: int) -> bool:
        return key in self._state.habits

    def habits(self, key: int) -> Habits:
        """A region's record, for the caller to update."""
        known = self._state.habits
        habits = known[key] = known.pop(key) if key in known else Habits()
        if len(known) > _MOST_REGIONS:
            del known[min(known, key=lambda other: known[other].items > 0)]
        habits.seen += 1
        self.dirty = True
        return habits

    def is_widespread(self, difference: int) -> bool:
        """Whether most of the pages that were just revisited differed in this way."""
        return self._state.spreading.get(difference, 0) >= _WIDESPREAD

    def note_revisit(self, differences: list[int]) -> None:
        if before := self._state.spreading or differences:
            scores = self._state.spreading
            after = {key: score - 1 for key, score in scores.items() if score > 1}
            after |= {key: min(scores.get(key, 0) + 1, 2 * _WIDESPREAD) for key in differences}
            self._state.spreading = dict([*after.items()][-_MOST_SPREADING:])
            self.dirty |= after != before

    @property
    def thorough(self) -> bool:
        """Whether the spider reads something that is taken for noise, so that noise is watched."""
        return self._state.thorough

    def note_items(self, keys: list[int], differ: bool, unnoticed: bool) -> None:
        """Note whether the spider's items differed when only these regions did."""
        was_trusted = False
        for habits in map(self.habits, keys):
            was_trusted |= habits.items > 0
            habits.items = min(habits.items + 2, 4) if differ else max(habits.items - 3, -5)
        if unnoticed or (was_trusted and all(h.items <= 0 for h in self._state.habits.values())):
            self._state.thorough, self.dirty = unnoticed, True

    def count_ignored(self, region: str, reason: str) -> None:
        ignored, entry = self._state.ignored, (region[:80], reason)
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
