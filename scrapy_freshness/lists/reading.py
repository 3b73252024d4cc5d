"""One run's reading of one list: which pages it downloads, and what the others hold."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scrapy_freshness.config import Config
from scrapy_freshness.lists import choice
from scrapy_freshness.lists.alignment import (
    NEW,
    Alignment,
    Guess,
    RowIndex,
    UnalignableError,
    align,
    assign,
)
from scrapy_freshness.lists.forecast import Outcome, RowForecast
from scrapy_freshness.lists.rows import ListRow, differing_fields, splice
from scrapy_freshness.lists.state import ListState, PageRows, RowLink
from scrapy_freshness.pages.reasons import FetchReason

_MOST_ALIGNMENTS = 40
_MOST_AHEAD, _MOST_AHEAD_BYTES = 500, 32 << 20

Picks = dict[int, FetchReason]


class Output(NamedTuple):
    """What the spider has made of a downloaded page."""

    items: int
    unknown_items: int  # that the rows' earlier pages did not give
    links: Mapping[int, RowLink]
    is_comparable: bool  # the spider's code and settings are those of the earlier pages


class Rebuilt(NamedTuple):
    body: bytes
    rows: list[ListRow]
    sources: set[int]  # the stored pages that it is made of


class ListReading:
    """Pages are known by their indexes. Nothing here touches a store, or sends a request."""

    def __init__(
        self,
        pages: Sequence[PageRows],
        state: ListState,
        config: Config,
        now: float,
        *,
        has_cursors: bool = False,
    ) -> None:
        """`pages` are the stored ones that have rows. All but the last have equally many.

        Cursors are taken to name rows, until one proves to name a place. A page that gains or loses
        a row then shifts no other, but leads the spider away from the stored pages behind it.
        """
        self._has_cursors = has_cursors
        self.state, self.why_whole, self.locator = state, "", pages[0].locator
        self._pages, self._config, self.began = pages, config, now
        self._rows = [row for page in pages for row in page.rows]
        self._size, self._forecast = len(pages[0].rows), RowForecast(self._rows, state, now)
        self.reasons: Picks = {}
        """The pages that are downloaded, or are to be."""
        self._answered, self._rebuilt = dict[int, list[int]](), set[int]()  # from the store
        self._downloads: dict[int, list[ListRow]] = {}
        self._guesses: dict[int, list[Guess]] = {}
        self.seen: dict[int, list[int]] = {}
        self._alignment: Alignment | None = None
        self._alignments, self._has_news = 0, True
        page_bytes = max(pages[0].rows[-1].span[1], 1)
        self._room = min(_MOST_AHEAD, _MOST_AHEAD_BYTES // page_bytes)  # for pages looked ahead at
        self._allowance, self._hint_worth, self._stale_share = 0.0, 0.0, 1 - config.target
        if any(page.locator != self.locator for page in pages):
            self.give_up("its pages are built in different ways")

    @property
    def saved(self) -> int:
        """How many pages have been answered from the store."""
        return len(self._answered)

    def give_up(self, why: str) -> None:
        """Download every page that the spider has yet to ask for."""
        self.why_whole = self.why_whole or why

    # Before the spider has a page

    def begin(self, allowance: float, hint_worth: float, *, has_items: bool) -> Picks:
        """The ends and the sample. This and the later picks are at most `allowance` pages.

        `hint_worth` is the share of the changes behind its links that only its rows would tell of.
        """
        has_hints = any(link.row for page in self._pages for link in page.links.values())
        self._allowance, self._hint_worth = allowance, hint_worth * has_hints
        # A list of links leaves the rest of a budget to the pages behind them.
        self._stale_share *= not (self._config.budget and has_items)
        last = len(self._pages) - 1
        stored = [self._stored(page) for page in range(last + 1)]
        stale, ages = list(map(self._forecast.stale, stored)), list(map(self._forecast.age, stored))
        ends = sorted({0, last} - self.reasons.keys(), key=lambda page: (-ages[page], page))
        sample = sorted(choice.sample(stale), key=lambda page: -stale[page])
        # An allowance that the ends would use up goes to them and to the other pages by turns.
        is_owed = allowance < len(ends) + 1 and any(ages[end] < min(ages[1:-1]) for end in ends)
        reasons = dict.fromkeys(sample, FetchReason.LIST_SAMPLE)
        reasons |= dict.fromkeys(ends, FetchReason.LIST_END)
        picks = self._afford(reasons if is_owed else {p: reasons[p] for p in ends + sample})
        return {} if self.state.cursors_name_rows else picks

    def note_asked(self, page: int) -> None:
        """The spider asks for a stored page."""
        if before := self.seen.get(page - 1):
            self._test_cursor(before[-1], page * self._size - 1)

    def is_in_head(self, page: int) -> bool:
        """Whether a page follows only pages of new rows, and is downloaded without a look ahead.

        A spider may stop at the first known row. Until a list has been read once, it may also be
        one that stops at the first page without a new row.
        """
        if page != len(self.seen) or not (before := self.seen.get(page - 1)):
            return False
        return before.count(NEW) >= (len(before) if self.state.time else 1)

    def next_pages(self) -> Picks:
        """The pages to look at next. If there are none, each other page can be answered."""
        if self.why_whole or not (self._has_news and (aligned := self._align())):
            return {}
        self._has_news = False
        wanted = [page for page in aligned.wanted if page not in self._answered]
        if len(wanted) > self._room:
            self.give_up("too many of its rows have come, gone or moved")
            return {}
        picks = dict.fromkeys(wanted, FetchReason.PAGINATION)
        self.reasons |= picks
        # The others are downloaded when the spider asks for them.
        room = self._room if wanted else 0 if self._has_cursors else self._room // 2
        picks = picks or self._afford(self._pick(aligned, in_rounds=len(self.seen) <= room))
        return dict(list(picks.items())[:room])

    def see(self, page: int, rows: list[ListRow] | None, *, is_ahead: bool = False) -> None:
        """Take in the rows of a downloaded page."""
        self._room -= is_ahead
        if rows is None:
            self.give_up("a page has too many rows, or has failed")
            return
        if len(rows) > self._size:
            self.give_up("its pages hold another number of rows than they did")
        if self._downloads.get(page) == rows:  # it was looked ahead at, and now reaches the spider
            return
        self._downloads[page] = rows
        self._answered.pop(page, None)
        self._guesses[page] = [self._index.guess(row.marks) for row in rows]
        seen = self.seen[page] = assign({page: self._guesses[page]})[page]
        if page and seen:
            self._test_cursor(seen[0], page * self._size)
        if not self._alignment or seen != self._alignment.pages.get(page):
            self._alignment = None
        self._has_news |= is_ahead or not self._alignment
        unread = self.state.unread_fields
        differences = self._differences(page)
        # Only a callback shows which rows are hints. Until one has, any that differs may be.
        hints = 0 if self.state.hints.exposure else sum(map(bool, differences))
        self._note_outcome(page, [float(bool(fields - unread)) for fields in differences], hints)

    def answer(self, page: int) -> FetchReason | list[int]:
        """Why a page is downloaded, or REPLAY, or else the rows to rebuild it with."""
        rows = self._alignment.pages.get(page) if self._alignment else None
        # The page beyond the end stays empty unless the last one is found full.
        if page >= len(self._pages) and len(self.seen.get(len(self._pages) - 1, ())) < self._size:
            rows = []
        if page in self.reasons or self.why_whole or rows is None:
            return self.reasons.setdefault(page, FetchReason.PAGINATION)
        self._answered[page] = rows
        if rows == self._stored(page):
            return FetchReason.REPLAY
        if self._config.rebuild_lists and self.state.is_trusted:
            return rows
        return self.reasons.setdefault(page, FetchReason.PAGINATION)

    def rebuild(
        self, page: int, rows: Sequence[int], body_of: Callable[[int], bytes]
    ) -> Rebuilt | None:
        """A page's stored envelope around other rows. None if they cannot be cut out."""
        bodies = {each: body_of(each) for each in self.sources(page, rows)}
        slots, moved = self._pages[page].rows, [self._rows[row] for row in rows]
        is_intact = all(zlib.crc32(body) == self._pages[p].body for p, body in bodies.items())
        if not (is_intact and all(row.span[1] for row in (*slots, *moved))):
            return None
        pieces = [bodies[row // self._size][slice(*self._rows[row].span)] for row in rows]
        body, spans = splice(bodies[page], [slot.span for slot in slots], pieces)
        self._rebuilt.add(page)
        moved = [replace(row, span=span) for row, span in zip(moved, spans, strict=True)]
        return Rebuilt(body, moved, set(bodies))

    def sources(self, page: int, rows: Sequence[int] | None = None) -> set[int]:
        """The stored pages on which a page's rows stood, and that page itself."""
        rows = self.seen.get(page, ()) if rows is None else rows
        own = {page} if page < len(self._pages) else set()
        return own | {row // self._size for row in rows if row != NEW}

    def links_of(self, pages: set[int]) -> dict[int, RowLink]:
        return {key: link for page in pages for key, link in self._pages[page].links.items()}

    # After its callback

    def learn(self, page: int, output: Output) -> list[ListRow]:
        """Learn from a downloaded page's output. Returns its rows, each with its history."""
        rows, seen, known = (
            self._downloads[page],
            self.seen[page],
            self.links_of(self.sources(page)),
        )
        links = [(link, known.get(key)) for key, link in output.links.items()]
        unknown_links = sum(not old or old.data != new.data for new, old in links)
        unknown = max(
            output.unknown_items / max(output.items, 1), unknown_links / max(len(links), len(rows))
        )
        # How many of its stored rows have given another output
        altered = unknown * len(rows) - seen.count(NEW)
        altered, differences = max(altered, 0), self._differences(page)
        for field, count in Counter(each for fields in differences for each in fields).items():
            self.state.note_field(field, count, is_read=2 * altered >= count)
        unread, stored = self.state.unread_fields, len(seen) - seen.count(NEW)
        suspects = [bool(fields - unread) for fields in differences]
        shifted = sum(not _is_in_place(row, page * self._size + at) for at, row in enumerate(seen))
        if output.is_comparable or not altered:
            self.state.shifts.add(max(shifted - altered, 0), shifted)
        share = min(altered / max(sum(suspects), 1), 1)
        # What no row explains comes from the envelope, unless it comes from the rows' places.
        rest = (altered - share * sum(suspects)) * (output.is_comparable and not shifted)
        changed = [share if suspect else rest / max(stored, 1) for suspect in suspects]
        hints = sum(bool(old and old.row and old.row != new.row) for new, old in links)
        self._note_outcome(page, changed, hints)
        return [self._forecast.checked(*each) for each in zip(rows, seen, changed, strict=True)]

    def end(self) -> None:
        """Bring the list's state up to what the reading has found."""
        self._forecast.update()
        unseen = set(range(len(self._pages))) - self._downloads.keys()
        stale = sum(self._forecast.stale(self._answered.get(p, self._stored(p))) for p in unseen)
        self._forecast.end(1 - stale / len(self._rows))
        full = ((rows[-1], (page + 1) * self._size - 1) for page, rows in self.seen.items() if rows)
        has_left = any(
            place < len(self._rows) - 1 and not _is_in_place(row, place) for row, place in full
        )
        self.state.cursors_name_rows = self._has_cursors and (
            self.state.cursors_name_rows or has_left
        )
        self.state.why_whole, self.state.rebuilt = self.why_whole, len(self._rebuilt - {*self.seen})

    @cached_property
    def _index(self) -> RowIndex:
        return RowIndex([row.marks for row in self._rows], self.state.unread_fields)

    def _stored(self, page: int) -> list[int]:
        return list(range(page * self._size, min((page + 1) * self._size, len(self._rows))))

    def _test_cursor(self, row: int, place: int) -> None:
        """A cursor names a place if another stored row has come to stand next to it."""
        if self._has_cursors and not _is_in_place(row, place):
            self._has_cursors, self._alignment, self._has_news = False, None, True

    def _differences(self, page: int) -> list[set[int]]:
        """The fields in which each row of a downloaded page differs from its stored self."""
        pairs = zip(self.seen[page], self._downloads[page], strict=True)
        return [
            set() if old == NEW else differing_fields(self._rows[old], row) for old, row in pairs
        ]

    def _note_outcome(self, page: int, changed: Sequence[float], hints: int) -> None:
        seen, reason = self.seen[page], self.reasons.get(page, FetchReason.PAGINATION)
        # A row that has come from afar has announced its change, as in a list by date of edit.
        middle = np.median([row for row in seen if row != NEW] or [0])
        is_near = [row != NEW and abs(row - middle) <= 2 * self._size for row in seen]
        rows, chances = np.array(seen, int)[is_near], np.array(changed, float)[is_near]
        # Bisection goes where rows have come, so only the other pages show how often they do.
        added = seen.count(NEW) * (reason not in (FetchReason.PAGINATION, FetchReason.LIST_END))
        is_inner = 0 < page < len(self._pages) - 1
        is_blind = reason is FetchReason.LIST_SAMPLE
        outcome = Outcome(rows, chances, added, hints, is_inner, is_blind)
        self._forecast.note(page, outcome)

    def _align(self) -> Alignment | None:
        if not self._alignment:
            self.seen, self._alignments = assign(self._guesses), self._alignments + 1
            try:
                self._alignment = align(self._size, len(self._rows), self._as_aligned())
            except UnalignableError as error:
                self.give_up(str(error))
            if self._alignments > _MOST_ALIGNMENTS:
                self.give_up("too many of its rows have come, gone or moved")
        return None if self.why_whole else self._alignment

    def _as_aligned(self) -> dict[int, list[int]]:
        """The downloaded pages' rows. A budget pays for a search only once some row has shifted.

        Until then, a row that is not recognised is taken for the one that stood in its place.
        """
        stored = {page: self._stored(page) for page in self.seen}
        is_still = all(
            len(rows) == len(stored[page]) and all(map(_is_in_place, rows, stored[page]))
            for page, rows in self.seen.items()
        )
        return stored if self._has_cursors or (is_still and self._config.has_budget) else self.seen

    def _pick(self, aligned: Alignment, *, in_rounds: bool) -> Picks:
        """The pages that the target or the budget calls for, the most urgent first.

        A few pages may overstate a surprise. So after one, `in_rounds` takes only about as many as
        are downloaded, evenly spread, and the next call goes by what those have shown.
        """
        forecast, config = self._forecast, self._config
        forecast.update()
        stale = {
            p: forecast.stale(rows) for p, rows in aligned.pages.items() if p not in self.reasons
        }
        ages = {p: forecast.age(aligned.pages[p]) for p in stale if p not in self._answered}
        near = {page + step for page in forecast.swept() for step in (-1, 1)}
        overdue = [page for page in ages if ages[page] >= config.max_interval]
        urgent = [
            p for p in ages if p in near or forecast.is_due(aligned.pages[p], self._hint_worth)
        ]
        fixed = sum(stale[page] for page in stale.keys() - ages.keys())
        allowed = self._stale_share * len(self._rows) - fixed
        others = {page: stale[page] for page in ages.keys() - {*overdue, *urgent}}
        wanted = urgent + choice.stalest(others, allowed)
        if in_rounds and forecast.is_surprised and not config.has_budget:
            step = len(wanted) // len(self.seen) + 1
            wanted = [page for at, page in enumerate(wanted) if page in near or at % step == 0]
        planned = dict.fromkeys(wanted, FetchReason.PLANNED)
        picks = dict.fromkeys(sorted(overdue, key=ages.__getitem__)[::-1], FetchReason.OVERDUE)
        return picks | planned | picks

    def _afford(self, picks: Picks) -> Picks:
        """Take those of the picks that are new and old enough, as far as the allowance goes."""
        age, least = self._forecast.age, self._config.min_interval
        pages = [p for p in picks if p not in self.reasons and age(self._stored(p)) >= least]
        taken = {page: picks[page] for page in pages[: int(min(self._allowance, len(pages)))]}
        self._allowance -= len(taken)
        self.reasons |= taken
        return taken


def _is_in_place(row: int, place: int) -> bool:
    return row in (NEW, place)
