"""How likely each stored row of a list is to be out of date, as a reading finds out more."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scrapy_freshness.lists.alignment import NEW
from scrapy_freshness.lists.rows import ListRow
from scrapy_freshness.lists.state import Incidence, ListState
from scrapy_freshness.model import samples
from scrapy_freshness.model.arrays import Floats, Indices, chance

_PRIOR_CHANGES = 0.5  # Jeffreys' prior, for the list's rate and for a row's weight against it
_ROW_FADE = 0.9
_SWEPT = 0.25  # the share of a page's rows, beyond those expected, that only a common cause changes
_STALE_PAGE = 0.1  # the share of stale rows for which a page is downloaded whatever the target
_HINTS_A_PAGE = 0.1  # that make a page worth its download


class Outcome(NamedTuple):
    """What a downloaded page has shown."""

    rows: Indices  # its stored rows
    changed: Floats  # for each, the chance that it has changed for the spider
    added: int  # new rows
    hints: int  # changed rows behind its links
    is_inner: bool  # rows at a list's ends change more than others, and are always downloaded
    is_blind: bool


class RowForecast:
    """A row's rate is its own, drawn toward the list's as far as it has little evidence."""

    def __init__(self, rows: Sequence[ListRow], state: ListState, now: float) -> None:
        self._rows, self._state, self._now = rows, state, now
        self._ages = np.abs(now - np.array([row.checked for row in rows]))
        self._changes = np.array([row.changes for row in rows]) + _PRIOR_CHANGES
        self._exposures = np.array([row.exposure for row in rows])
        self._outcomes: dict[int, Outcome] = {}
        self._excess = self._hint_rate = 0.0
        self._expected = self._chances = self._chances_at(self._pooled_rate(Incidence()))

    @property
    def is_surprised(self) -> bool:
        """Whether the last update found more rows changed than their rates explain."""
        return self._excess > 0

    def note(self, page: int, outcome: Outcome) -> None:
        self._outcomes[page] = outcome

    def update(self) -> None:
        """Take in the outcomes.

        If the blind ones surprise, a share of all rows has changed, and all inner ones measure it.
        """
        outcomes, self._excess = self._outcomes.values(), 0.0
        if self._excess_in([each for each in outcomes if each.is_blind]):
            self._excess = self._excess_in(self._inner())
        rate = self._pooled_rate(Incidence() if self._excess else self._found())
        self._chances = 1 - (1 - self._chances_at(rate)) * (1 - self._excess)
        hints = self._state.hints
        exposure = hints.exposure + sum(self._ages[each.rows].sum() for each in outcomes)
        self._hint_rate = (hints.events + sum(e.hints for e in outcomes) + 1) / max(exposure, 1e-3)

    def stale(self, rows: Sequence[int]) -> float:
        """How many of these rows are expected to be out of date."""
        return float(self._chances[rows].sum())

    def age(self, rows: Sequence[int]) -> float:
        """The seconds since the longest unseen of these rows was downloaded."""
        return float(self._ages[rows].max())

    def is_due(self, rows: Sequence[int], hint_worth: float) -> bool:
        """Whether many of these rows are stale, or may tell of a change on a page behind them."""
        hints = hint_worth * self._hint_rate * self._ages[rows].sum()
        return bool(hints >= _HINTS_A_PAGE or self.stale(rows) >= _STALE_PAGE * len(rows))

    def swept(self) -> list[int]:
        """The downloaded pages on which many more rows have changed than was expected."""
        return [
            page
            for page, each in self._outcomes.items()
            if (each.changed - self._expected[each.rows]).sum() >= max(_SWEPT * len(each.rows), 2)
        ]

    def checked(self, row: ListRow, stored: int, changed: float) -> ListRow:
        """A downloaded row with the history of its `stored` self, and this outcome."""
        if stored == NEW:
            return replace(row, checked=self._now)
        old = self._rows[stored]
        changes = _ROW_FADE * old.changes + changed * (not self._excess)
        exposure = _ROW_FADE * old.exposure + float(self._ages[stored])
        return ListRow(row.marks, row.span, self._now, changes, exposure)

    def end(self, fresh: float) -> None:
        """Note in the list's state what the reading has found, and how `fresh` it left the rows."""
        state, found, is_surprised = self._state, self._found(), bool(self._excess or self.swept())
        # A surprise that was mended, and follows no other, is an event and says little of the rate.
        is_mended = 1 - fresh < (self._excess or _SWEPT) / 2
        if is_surprised and is_mended and state.changes.exposure and not state.was_surprised:
            found.events = min(found.events, 2 * self._pooled_rate(Incidence()) * found.exposure)
        hints = Incidence(sum(each.hints for each in self._inner()), found.exposure)
        state.end_reading(found, hints)
        state.time, state.fresh, state.was_surprised = self._now, fresh, is_surprised
        state.rate = self._pooled_rate(Incidence())

    def _inner(self) -> list[Outcome]:
        return [each for each in self._outcomes.values() if each.is_inner]

    def _excess_in(self, outcomes: Sequence[Outcome]) -> float:
        """The share of these pages' rows that a cause unknown to the forecast has changed."""
        if not (self._state.changes.exposure and any(len(each.rows) for each in outcomes)):
            return 0.0
        rows, changed = map(np.concatenate, list(zip(*outcomes, strict=True))[:2])
        finding = samples.weigh(self._expected[rows], changed >= 0.5)
        return finding.share * finding.is_likely

    def _found(self) -> Incidence:
        found = Incidence()
        for each in self._inner():
            # A row that has changed was unchanged for half of its time, on average.
            exposure = (self._ages[each.rows] * (1 - each.changed / 2)).sum()
            found.add(float(each.changed.sum()) + each.added, float(exposure))
        return found

    def _pooled_rate(self, found: Incidence) -> float:
        changes = self._state.changes
        exposure = (changes.exposure + found.exposure) or self._ages.mean()
        return float((changes.events + found.events + _PRIOR_CHANGES) / max(exposure, 1e-3))

    def _chances_at(self, rate: float) -> Floats:
        return chance(self._ages * self._changes / (self._exposures + _PRIOR_CHANGES / rate))
