"""What is stored of a list: the rows of each page, and what its readings have taught."""

import math
from typing import NamedTuple

import msgspec

from scrapy_freshness.lists.rows import ListRow, Locator

LISTS = "lists"
"""The table of the lists' states, by their ids."""

_SURE_ROWS, _AGREEMENT = 10, 0.8
_MOST_EVIDENCE = 50  # rows that speak for or against the spider's reading a field
_FEWEST_UNREAD = 3
_FADE = 0.9  # what remains of the evidence after each reading
_FIRST_REST = 4  # readings without rebuilding after a fault, and twice as many after each further


class RowLink(NamedTuple):
    """A request that a page of a list has yielded."""

    data: int  # digest of what it passes on to its callback
    row: int  # digest of the row that it came from, or zero


class PageRows(msgspec.Struct, array_like=True):
    locator: Locator | None = None
    rows: list[ListRow] = []
    body: int = 0  # the checksum of the body that their spans are in
    links: dict[int, RowLink] = {}  # by key


class Incidence(msgspec.Struct, array_like=True):
    """How often something has happened, in so many rows or so many of their seconds."""

    events: float = 0.0
    exposure: float = 0.0

    def add(self, events: float, exposure: float, *, fade: float = 1.0) -> None:
        self.events, self.exposure = fade * self.events + events, fade * self.exposure + exposure


class ListState(msgspec.Struct):
    # The last reading
    time: float = 0.0
    fresh: float = 1.0  # the expected share of rows that it left up to date
    rate: float = 0.0  # of changes, for one row in a second
    rebuilt: int = 0  # pages
    why_whole: str = ""  # completes "downloaded whole because ..."
    was_surprised: bool = False
    # Its rows
    changes: Incidence = msgspec.field(default_factory=Incidence)
    hints: Incidence = msgspec.field(default_factory=Incidence)  # in the rows behind its links
    # What holds for one version of the spider's code
    code: int = 0
    unread: dict[int, int] = {}  # by field: positive if its changes leave the output as it was
    shifts: Incidence = msgspec.field(default_factory=Incidence)  # that left a row's output alone
    faults: int = 0  # of rebuilt pages
    rest: int = 0  # the readings for which it is not rebuilt
    # Its requests
    credit: float = 0.0  # the part of the budget that it has not spent
    credited: float = 0.0  # when that was last added to
    picked: float = 0.0  # when a reading last took a sample
    cursors_name_rows: bool = False  # a shift has led the spider away from its stored pages
    debt: float = 0.0  # for pages that were looked at, and that the spider did not ask for

    @property
    def unread_fields(self) -> set[int]:
        return {field for field, rows in self.unread.items() if rows >= _FEWEST_UNREAD}

    @property
    def is_trusted(self) -> bool:
        """Whether rows have shown that they give the same output wherever they stand."""
        shifts = self.shifts
        return not self.rest and shifts.events >= max(_SURE_ROWS, _AGREEMENT * shifts.exposure)

    def freshness(self, now: float) -> float:
        return self.fresh * math.exp(-self.rate * abs(now - self.time))

    def begin_reading(self, code: int) -> None:
        if code != self.code:
            self.code, self.unread, self.shifts = code, {}, Incidence()
            self.faults = self.rest = 0
        self.rest = max(self.rest - 1, 0)
        if self.shifts.exposure > _MOST_EVIDENCE:  # so that one page can turn the verdict
            self.shifts.add(0, 0, fade=_MOST_EVIDENCE / self.shifts.exposure)

    def end_reading(self, changes: Incidence, hints: Incidence) -> None:
        if changes.exposure:
            self.changes.add(changes.events, changes.exposure, fade=_FADE)
            self.hints.add(hints.events, hints.exposure, fade=_FADE)

    def note_field(self, field: int, rows: int, *, is_read: bool) -> None:
        """A field has changed in so many rows, with or without their output."""
        score = self.unread.get(field, 0) + (-rows if is_read else rows)
        self.unread[field] = min(max(score, -_MOST_EVIDENCE), _MOST_EVIDENCE)

    def note_fault(self) -> None:
        """A rebuilt page has given another output than its rows last did."""
        if not self.rest:
            self.rest, self.faults = _FIRST_REST << self.faults, min(self.faults + 1, 8)
