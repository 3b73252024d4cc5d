"""What is learned about one host: which regions are template, which churn, and its 404 page.

Fingerprints never depend on it. It is applied when two of them are compared, so learning and
forgetting cannot make a page look changed.
"""

from dataclasses import dataclass

import msgspec
from msgspec import Struct, field

_VERSION = 1
_MOST_REGIONS = 200
_MOST_IGNORED = 50
_MOST_NOT_FOUND = 16
_MOST_VALUES = 4

TEMPLATE = "the same across the site"
CHURN = "different on every visit"
SPLIT_TEST = "alternating wordings"


@dataclass(frozen=True, slots=True)
class NoisyRegion:
    region: str
    reason: str
    count: int


class Habits(Struct, array_like=True):
    """How one region behaves. Every score is bounded, so new evidence soon outweighs the old."""

    seen: int = 0
    sameness: int = 0  # rises when two pages in a row agree on it, and falls when they differ
    churn: int = 0  # rises when it differs between visits to a page, and falls when it does not
    word_churn: int = 0  # the same, for more than its digits
    returns: int = 0  # how often it went back to an earlier value
    page: int = 0  # where it was last seen
    main: int = 0  # and that page's main content
    values: list[int] = field(default_factory=list)  # its latest digests, the newest last
    shared: list[int] = field(default_factory=list)  # those seen on more than one page

    @property
    def is_template(self) -> bool:
        return self.sameness >= 3

    @property
    def is_page_specific(self) -> bool:
        return self.sameness <= -6 and self.churn <= 0

    def is_site_wide(self, value: int, page: int) -> bool:
        """Whether the other page that was visited last holds this value too."""
        return value in (self.values[-1:] if page != self.page else self.shared[-1:])

    def observe(self, value: int, page: int, main: int) -> None:
        """Note what the region holds on a page."""
        if self.values and page != self.page and main != self.main:
            if value == self.values[-1]:
                self.sameness = min(self.sameness + 1, 12)
                self.shared = _with_latest(self.shared, value)
            else:
                self.sameness = max(self.sameness - 3, -12)
        self.seen += 1
        self.page, self.main = page, main
        self.values = _with_latest(self.values, value)

    def compare(self, differs: bool, words_differ: bool) -> None:
        """Note how the region compares with the previous visit to the same page."""
        self.churn = _step(self.churn, differs)
        self.word_churn = _step(self.word_churn, words_differ)


def _step(score: int, up: bool) -> int:
    return min(score + 1, 4) if up else max(score - 1, -3)


def _with_latest(values: list[int], value: int, most: int = _MOST_VALUES) -> list[int]:
    if values and values[-1] == value:
        return values
    return [*(other for other in values if other != value), value][-most:]


class _State(Struct, array_like=True):
    version: int = _VERSION
    habits: dict[int, Habits] = field(default_factory=dict)  # the most recently used last
    ignored: dict[tuple[str, str], int] = field(default_factory=dict)
    not_found: list[int] = field(default_factory=list)


class Site:
    def __init__(self) -> None:
        self._state = _State()
        self.dirty = False

    @classmethod
    def load(cls, data: bytes | None) -> "Site":
        """Damaged data, or that of another version, gives a site of which nothing is known."""
        site = cls()
        try:
            state = msgspec.msgpack.decode(data or b"", type=_State)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return site
        if state.version == _VERSION:
            site._state = state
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
        for region, count in theirs.ignored.items():
            if region in ours.ignored or len(ours.ignored) < _MOST_IGNORED:
                ours.ignored[region] = max(count, ours.ignored.get(region, 0))
        unknown = [page for page in theirs.not_found if page not in ours.not_found]
        ours.not_found = (unknown + ours.not_found)[-_MOST_NOT_FOUND:]

    def noise(self) -> list[NoisyRegion]:
        """The regions left out of comparisons, and how many times, the most frequent first."""
        ranked = sorted(self._state.ignored.items(), key=lambda entry: (-entry[1], entry[0]))
        return [NoisyRegion(region, reason, count) for (region, reason), count in ranked]

    def habits(self, key: int) -> Habits:
        """A region's record, for the caller to update."""
        known = self._state.habits
        habits = known[key] = known.pop(key) if key in known else Habits()
        if len(known) > _MOST_REGIONS:
            del known[next(iter(known))]
        self.dirty = True
        return habits

    def count_ignored(self, region: str, reason: str) -> None:
        ignored, entry = self._state.ignored, (region[:80], reason)
        if entry not in ignored and len(ignored) >= _MOST_IGNORED:
            del ignored[min(ignored, key=ignored.__getitem__)]
        ignored[entry] = ignored.get(entry, 0) + 1
        self.dirty = True

    def add_not_found(self, signature: int) -> None:
        self.dirty |= signature not in self._state.not_found
        self._state.not_found = _with_latest(self._state.not_found, signature, _MOST_NOT_FOUND)

    def is_not_found(self, signature: int) -> bool:
        return signature in self._state.not_found

    @property
    def knows_not_found(self) -> bool:
        return bool(self._state.not_found)
