"""The one tally of a run's health, in pages and in items, and the verdict that follows from it.

A *kind* of pages is those of one host and callback.
"""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.terminal import printable

logger = logging.getLogger(__name__)

RunVerdict = Literal["ok", "doubted", "failed"]

DOUBTED_RUNS = 2
"""For which a loss is doubted. A further run that bears it out is believed."""

FEWEST = 5
"""Pages or items, below which nothing is many."""

OUTAGE, LINKS = "outage", "links"
"""The causes of doubt that leave it unknown which pages the site has."""

FLOOR, SESSION = "floor", "session"
"""Two causes of failure."""

_USUAL, _SHARED = "usual health", "tallies"
_FADE = 0.8
_USUALLY_FILLED, _EMPTIED = 0.75, 0.5  # shares of a callback's items
_SHUFFLED = 1 / 3  # of a list's downloads. Two values keep their order in half of all shuffles
_LOCKED_IN_A_ROW, _LOCKED_SHARE = 10, 0.25
_MOST_COUNTS = 50_000
_CARRIED_ITEMS = 20  # of a continuous crawl's counts, so that a slow one has enough to go by
_ITEMS = "\0"  # stands among the fields for the items themselves


class Losses(msgspec.Struct):
    """What the last runs have lost of their pages, or of their items."""

    usual: float = 0.0  # the share that a run loses, as a front page's spider does
    doubted: int = 0  # runs in a row
    missing: int = 0  # in the last of them

    def is_unusual(self, lost: int, total: int) -> bool:
        return lost >= FEWEST and lost > 2 * self.usual * total

    def after(self, lost: int, total: int, *, is_doubted: bool) -> "Losses":
        if is_doubted:
            return Losses(self.usual, self.doubted + 1, lost)
        # One loss that has lasted is no habit, and must not let the next pass unquestioned.
        return Losses(max((lost - self.missing) / max(total - self.missing, 1), _FADE * self.usual))


class Filling(NamedTuple):
    """The fields of one item."""

    filled: Collection[str]
    lists: Collection[str]  # those that hold a list of several values


class _Usual(msgspec.Struct):
    """What healthy runs have shown."""

    filled: dict[str, dict[str, float]] = {}  # by callback: the share of items that have each field
    doubted: dict[tuple[str, str], int] = {}  # runs in a row, by callback and field
    shuffled: frozenset[str] = frozenset()  # the fields whose lists come in any order
    working: frozenset[str] = frozenset()  # the kinds with refusals on a site that works


class _Counts(msgspec.Struct):
    """One worker's part of a run."""

    run: int
    counts: dict[tuple[str, str, str], float]
    doubts: dict[str, str]


class Health:
    """Any thread may note something. `share` and `review` block."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._usual = values.load(store, _USUAL, _Usual) or _Usual()
        # By what is counted, the callback or kind, and the field
        self._counts: dict[tuple[str, str, str], float] = {}
        self._locked_in_a_row = 0
        self.doubts: dict[str, str] = {}
        """A sentence for each cause of doubt."""
        self.failures: dict[str, str] = {}
        self.emptied_fields = frozenset[tuple[str, str]]()
        """Each with its callback. The last review has doubted them."""
        self.has_believed = False
        """Whether this run has accepted a loss of pages that earlier ones had doubted."""

    @property
    def verdict(self) -> RunVerdict:
        return "failed" if self.failures else "doubted" if self.doubts else "ok"

    @property
    def reasons(self) -> list[str]:
        return [*self.failures.values(), *self.doubts.values()]

    @property
    def is_sound(self) -> bool:
        """Whether what the run has found can be believed, however little that is."""
        return not (self.doubts or self.failures.keys() - {FLOOR})

    @property
    def knows_all_pages(self) -> bool:
        is_blind = any(cause.startswith((OUTAGE, LINKS)) for cause in self.doubts)
        return not (is_blind or self.failures.keys() - {FLOOR})

    @property
    def shuffled(self) -> frozenset[str]:
        return self._usual.shuffled

    def doubt(self, cause: str, finding: str, meanwhile: str) -> None:
        """Doubt the run, and warn once. `meanwhile` says what holds until later runs."""
        if cause not in self.doubts:
            self.doubts = self.doubts | {cause: printable(finding)}
            logger.warning("%s %s until later runs bear it out.", self.doubts[cause], meanwhile)

    def fail(self, cause: str, finding: str, error: Exception | None = None) -> None:
        """Fail the run, and log that once, with the traceback of an unforeseen `error`."""
        if cause not in self.failures:
            self.failures = self.failures | {cause: printable(finding)}
            logger.error("%s", self.failures[cause], exc_info=error)

    def believe(self) -> None:
        self.has_believed = True

    def begin_stretch(self) -> None:
        """Judge afresh, as a crawl that stays open does whenever it repeats its start requests."""
        self.doubts, self.failures, self.has_believed = {}, {}, False

    # Pages

    def note_answer(self, kind: str) -> None:
        """A known page has given an ordinary answer."""
        self._locked_in_a_row = 0
        self._add("answered", kind)

    def note_refusal(self, kind: str, *, is_lockout: bool, is_new: bool) -> None:
        """A known page was refused. A lockout is a 401 or a login form."""
        self._add("refused", kind)
        self._add("newly refused", kind, amount=is_new)
        if is_lockout and is_new:
            self._locked_in_a_row += 1
            self._add("locked", kind)
        if self._locked_in_a_row >= _LOCKED_IN_A_ROW:
            self.lose_session()

    def works(self, kind: str) -> bool:
        """Whether the last run that had refusals of this kind found their site to work."""
        return kind in self._usual.working

    # Items

    def note_items(
        self, callback: str, items: Sequence[Filling], before: int, *, is_unprompted: bool
    ) -> None:
        """Count a page's items, of which it had so many `before`.

        `is_unprompted` says that it was downloaded, and without any hint of a change.
        """
        filled = Counter(name for item in items for name in item.filled)
        filled[_ITEMS] = len(items)
        for tier in ("all", "unprompted")[: 1 + is_unprompted]:
            self._add_each(tier, callback, filled)
        if is_unprompted and before:
            self._add("before", callback, amount=before)
            self._add_each("lists", "", Counter(name for item in items for name in item.lists))

    def note_reordered(self, field: str) -> None:
        """A field's list has changed only in its order."""
        self._add("reordered", "", field)

    def lacking(self, callback: str, filled: Collection[str]) -> list[tuple[str, str]]:
        """The fields that an item lacks, though most of its callback's have them."""
        usual = self._usual.filled.get(callback, {})
        return [
            (callback, f)
            for f, share in usual.items()
            if share >= _USUALLY_FILLED and f not in filled
        ]

    # At the end of a run

    def share(self, run: int, worker: int) -> None:
        """Judge this worker's own part, and leave its counts to the worker that reviews the run."""
        counts = self._take_counts()
        self._judge_session(counts)
        values.save(self._store, str(worker), _Counts(run, counts, self.doubts), _SHARED)
        self._usual = values.load(self._store, _USUAL, _Usual) or self._usual

    def review(self, run: int, *, carries_over: bool = False) -> None:
        """Judge the counts of all workers, and learn from them what is usual."""
        counts, shared = self._take_counts(), dict(values.load_all(self._store, _SHARED, _Counts))
        for other in (each for each in shared.values() if each.run == run):
            counts.update({key: counts.get(key, 0) + n for key, n in other.counts.items()})
            self.doubts = other.doubts | self.doubts
        self._store.put(_SHARED, dict.fromkeys(shared))
        last = self._usual = values.load(self._store, _USUAL, _Usual) or self._usual
        working = self._judge_session(counts)
        filled, doubted = self._judge_items(counts)
        reordered = ((name, n) for (what, _, name), n in counts.items() if what == "reordered")
        shuffled = [
            f for f, n in reordered if n >= max(FEWEST, _SHUFFLED * counts.get(("lists", "", f), 0))
        ]
        self._usual = _Usual(last.filled | filled, doubted, last.shuffled.union(shuffled), working)
        self.emptied_fields = frozenset(doubted)
        values.save(self._store, _USUAL, self._usual)
        for (what, callback, name), count in counts.items() if carries_over else ():
            if what in ("all", "unprompted") and (items := counts.get((what, callback, _ITEMS))):
                self._add(what, callback, name, count * min(_CARRIED_ITEMS / items, 1))

    def _add(self, what: str, group: str, name: str = "", amount: float = 1) -> None:
        self._add_each(what, group, {name: amount})

    def _add_each(self, what: str, group: str, amounts: Mapping[str, float]) -> None:
        with self._lock:
            counts = self._counts
            for name, amount in amounts.items():
                if (key := (what, group, name)) in counts or len(counts) < _MOST_COUNTS:
                    counts[key] = counts.get(key, 0) + amount

    def _take_counts(self) -> dict[tuple[str, str, str], float]:
        with self._lock:
            counts, self._counts = self._counts, {}
        return counts

    def _judge_session(self, counts: dict[tuple[str, str, str], float]) -> frozenset[str]:
        """Returns the kinds whose site works. A few of its pages may be for members only."""
        working = set(self._usual.working)
        hosts = {kind.partition(" ")[0] for what, kind, _ in counts if what == "answered"}
        for kind in (kind for what, kind, _ in counts if what == "refused"):
            refused, new, locked, answered = (
                counts.get((what, kind, ""), 0)
                for what in ("refused", "newly refused", "locked", "answered")
            )
            has_answers = kind.partition(" ")[0] in hosts
            # A run may have had no cause to download any but the pages that were refused before.
            refused = new if kind in working else refused
            is_shut_out = not answered and refused >= (FEWEST if has_answers else 2)
            if is_shut_out or locked >= max(FEWEST, _LOCKED_SHARE * answered):
                self.lose_session()
                working.discard(kind)
            elif has_answers and SESSION not in self.failures:
                working.add(kind)
        return frozenset(working)

    def lose_session(self) -> None:
        self.fail(
            SESSION, "Many pages refuse the crawl or ask for a login, so it has lost its session."
        )

    def _judge_items(
        self, counts: dict[tuple[str, str, str], float]
    ) -> tuple[dict[str, dict[str, float]], dict[tuple[str, str], int]]:
        """Returns the usual shares of the fields from now on, and the fields that are doubted."""
        shares: dict[str, dict[str, float]] = {}
        doubted, held = {}, "The change feed holds those records back"
        for (what, callback, name), count in counts.items():
            if (
                what == "all"
                and name != _ITEMS
                and (items := counts.get((what, callback, _ITEMS), 0)) >= FEWEST
            ):
                shares.setdefault(callback, {})[name] = count / items
            left = counts.get(("unprompted", callback, _ITEMS), 0)
            if what == "before" and count - left >= FEWEST and left < _EMPTIED * count:
                self.doubt("yield", "Many pages that had items yield none, or far fewer.", held)
        for callback in shares.keys() & self._usual.filled.keys():
            for name, usual in self._usual.filled[callback].items():
                now = min(
                    counts.get((tier, callback, name), 0) / items
                    for tier in ("all", "unprompted")
                    if (items := counts.get((tier, callback, _ITEMS), 0)) >= FEWEST
                )
                if usual >= _USUALLY_FILLED and now < usual - _EMPTIED:
                    runs = self._usual.doubted.get((callback, name), 0)
                    shares[callback][name] = usual if runs < DOUBTED_RUNS else now
                    doubted.update({(callback, name): runs + 1} if runs < DOUBTED_RUNS else {})
        if names := sorted({name for _, name in doubted}):
            self.doubt(
                "fields", f"These fields have gone empty on most items: {', '.join(names)}.", held
            )
        return shares, doubted
