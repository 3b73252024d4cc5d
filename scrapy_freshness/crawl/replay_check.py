"""Holds back the items of a replay that a download would not have given.

A field that differs from its page's last output comes from the run if downloads show it differing
too. If they do not, the replay is doubted, and a download of its page decides.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from scrapy.core.engine import ExecutionEngine

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.frontier.callbacks import Callbacks, item_fields
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.sketches import FEWER_ITEMS, Baseline, FieldChange
from scrapy_freshness.frontier.visit import ItemDigests, State
from scrapy_freshness.pages.page import Record, Summary, Untrue
from scrapy_freshness.pages.reasons import FetchReason

_MEMORY = 8  # downloads in a row that outweigh all earlier ones
_MOST_SCORES = 10_000
_STALL_SECONDS, _MOST_STALLS = 0.5, 20


@dataclass(slots=True)
class _Comparison:
    """A visit's items against those that its page last gave."""

    known: frozenset[bytes]  # their sketches
    baseline: Baseline | None = None
    doubts: set[FieldChange] = field(default_factory=set)
    # Of the replay, once it is doubted
    passed: list[ItemDigests] = field(default_factory=list)  # before the doubt
    emitted: dict[object, int] = field(
        default_factory=dict
    )  # their digests, by their earlier selves
    withheld: list[tuple[Any, ItemDigests]] = field(default_factory=list)  # the doubted one first
    stands: bool = False  # since its callback, run again, has not yielded the doubted item


class ReplayCheck:
    def __init__(self, engine: ExecutionEngine, context: Context, callbacks: Callbacks) -> None:
        self._engine, self._context, self._callbacks = engine, context, callbacks
        self._comparisons = WeakKeyDictionary[CrawlVisit, _Comparison]()
        # By callback, by whether the spider has a cause to differ, and by difference: positive if
        # most of the latest downloads show it.
        self._scores: dict[tuple[str, bool, FieldChange], int] = {}
        self._faults: set[tuple[str, FieldChange]] = set()
        self._deciding: dict[str, CrawlVisit] = {}  # by callback: the download that others wait for
        self._decided = Condition()

    @property
    def untrue_fields(self) -> set[str]:
        """The fields for whose sake pages were downloaded."""
        return {change.field for _, change in self._faults}

    # While a callback runs

    async def withholds(self, visit: CrawlVisit, item: Any, digests: ItemDigests) -> bool:
        """Whether a replay's item must not go out. Its page is then to be downloaded."""
        comparison = self._comparison(visit)
        if not comparison.known:  # as after an upgrade, so it shares any fault of its callback
            faults = (each for name, each in self._faults if name == visit.callback_name)
            comparison.doubts |= {each for each in faults if each.field in digests.fields}
        elif not (comparison.doubts or digests.sketch in comparison.known):
            await self._doubt(visit, self._compare(visit, digests) or set())
        if comparison.doubts:
            with suppress(Exception):  # whatever the item's own classes raise
                item = copy.deepcopy(item)
            comparison.withheld.append((item, digests))
        return bool(comparison.doubts)

    async def doubt_count(self, visit: CrawlVisit) -> None:
        """Doubt a replay whose callback has ended with fewer items than it last gave."""
        await self._doubt(visit, {FEWER_ITEMS})

    def doubts(self, visit: CrawlVisit) -> bool:
        return visit in self._comparisons and bool(self._comparisons[visit].doubts)

    def original(self, visit: CrawlVisit, digests: ItemDigests) -> int:
        """The digest under which a second attempt's item has gone out already, if it has.

        With `all` output, even an older version of it stands, or the feed would have both.
        """
        comparison = self._comparisons.get(visit)
        if not comparison or visit.withheld[digests.digest] or self._context.config.emit != "all":
            return digests.digest
        return comparison.emitted.get(
            self._baseline(visit).identify(digests.compared), digests.digest
        )

    def begin_second_attempt(self, visit: CrawlVisit) -> None:
        """Call before a doubted visit forgets its first."""
        comparison, identify = self._comparisons[visit], self._baseline(visit).identify
        comparison.emitted = {old: e.digest for e in visit.items if (old := identify(e.compared))}

    def take_left_out(self, visit: CrawlVisit) -> list[Any]:
        """Restore what a doubted replay gave and its download has not. Returns the withheld part.

        A spider that filters its own duplicates yields less when its callback runs again.
        """
        comparison, names = self._comparisons[visit], {n for e in visit.items for n in e.compared}
        given = Baseline([each.sketch for each in visit.items], names)
        is_same_page = visit.download and visit.download.status == "unchanged"

        def is_left_out(item: ItemDigests) -> bool:
            if 2 * len(names.intersection(item.compared)) <= len(item.compared):
                return bool(item.compared) or not visit.items
            return bool(is_same_page) and given.compare(item.compared, item.empty) is None

        withheld = [item for item, digests in comparison.withheld if is_left_out(digests)]
        passed = list(filter(is_left_out, comparison.passed))
        comparison.stands = bool(comparison.withheld) and is_left_out(comparison.withheld[0][1])
        origins = {each.digest for each in passed}
        visit.sightings += [each for each in visit.earlier_sightings if each.origin in origins]
        visit.items += passed
        visit.links |= visit.earlier_links if is_same_page else set()
        return withheld

    def put_off(self, visit: CrawlVisit) -> list[Any]:
        """Leave a doubted page's download to the next run, and return the withheld items.

        This is for a callback that cannot run again.
        """
        comparison, context = self._comparisons.pop(visit), self._context
        names = sorted({each.field for each in comparison.doubts})
        visit.record.untrue = Untrue(context.code, context.now(), names)
        visit.obstacle = visit.obstacle or FetchReason.UNTRUE
        return [item for item, _ in comparison.withheld]

    # When a visit ends

    def differs(self, visit: CrawlVisit) -> bool:
        """Whether the page has made a download's items differ from those that it last gave."""
        if not visit.record.sketches or self._has_cause(visit):
            return False
        is_other_count = len(visit.items) != len(visit.record.sketches)
        return is_other_count or self.count_unknown(visit, [visit.record]) > 0

    def count_unknown(self, visit: CrawlVisit, pages: Sequence[Record]) -> int:
        """How many of a visit's items these pages did not give, but for fields that always vary."""
        sketches = [sketch for record in pages for sketch in record.sketches]
        known, name = frozenset(sketches), visit.callback_name
        if not (others := [item for item in visit.items if item.sketch not in known]):
            return 0
        baseline = Baseline(sketches, {field for record in pages for field in item_fields(record)})
        return sum(
            changes is None or not all(self._callbacks.varies(name, field) for field, _ in changes)
            for changes in (baseline.compare(item.compared, item.empty) for item in others)
        )

    def conclude(self, visit: CrawlVisit) -> None:
        """Learn from an ended visit, and bar the replay of its page if that would be untrue."""
        record, download, context = visit.record, visit.download, self._context
        if download and not (visit.failed or download.not_modified or download.status == "gone"):
            # A fault of a rebuilt page is its list's, and says nothing against plain replays.
            if (record.sketches or self.doubts(visit)) and not (visit.error or visit.rebuilt):
                self._weigh(visit)
            age = download.time - record.untrue.since if record.untrue else 0
            if record.untrue and (
                record.untrue.code != context.code or not 0 <= age < context.config.max_interval
            ):
                record.untrue = None  # so that a replay is tried again
            if record.untrue:
                visit.obstacle = visit.obstacle or FetchReason.UNTRUE
                self._faults.update(
                    (visit.callback_name, FieldChange(f)) for f in record.untrue.fields
                )
        self._comparisons.pop(visit, None)
        self.stop_awaiting(visit)

    def stop_awaiting(self, visit: CrawlVisit) -> None:
        """Wake the replays that wait for this visit."""
        if self._deciding.get(visit.callback_name) is visit:
            del self._deciding[visit.callback_name]
            self._decided.notify()

    def _comparison(self, visit: CrawlVisit) -> _Comparison:
        if visit not in self._comparisons:
            self._comparisons[visit] = _Comparison(frozenset(_known_items(visit)))
        return self._comparisons[visit]

    def _baseline(self, visit: CrawlVisit) -> Baseline:
        comparison, names = self._comparison(visit), item_fields(visit.record)
        comparison.baseline = comparison.baseline or Baseline(_known_items(visit), names)
        return comparison.baseline

    def _compare(self, visit: CrawlVisit, item: ItemDigests) -> set[FieldChange] | None:
        is_known = item.sketch in self._comparison(visit).known
        return set() if is_known else self._baseline(visit).compare(item.compared, item.empty)

    def _has_cause(self, visit: CrawlVisit) -> bool:
        """Whether the spider's code, its settings or the data passed to the page have changed."""
        before = Summary.load(visit.leased.summary) or visit.page
        is_other_data = before.cb_data_digest != visit.page.cb_data_digest
        return is_other_data or visit.record.version != self._context.version

    def _is_of_the_run(self, name: str, difference: FieldChange, *, has_cause: bool) -> bool:
        if (name, difference) in self._faults:
            return False
        if self._callbacks.is_cleared(name, difference, self._context.code, has_cause=has_cause):
            return True
        if (score := self._scores.get((name, has_cause, difference))) is not None:
            return score > 0
        return has_cause or (
            not difference.is_lost and self._callbacks.varies(name, difference.field)
        )

    async def _doubt(self, visit: CrawlVisit, differences: set[FieldChange]) -> None:
        """Note the differences that the run does not explain.

        While another page's download is about to decide, the callback waits, and so need not run
        twice. It goes on if that stalls: Scrapy sends nothing while many responses are in use.
        """
        name, has_cause = visit.callback_name, self._has_cause(visit)
        if visit.knows_of_replay:  # so it may skip replays, or mark them all alike
            differences = {d for d in differences if (name, d.field) in self._callbacks.by_page}

        def doubts() -> set[FieldChange]:
            return {d for d in differences if not self._is_of_the_run(name, d, has_cause=has_cause)}

        def is_settled() -> bool:
            left = doubts()
            is_fault = any((name, difference) in self._faults for difference in left)
            return not left or is_fault or self._deciding.get(name, visit) is visit

        stalls = 0
        while not is_settled() and stalls < _MOST_STALLS:
            awaited = self._deciding[name]
            await self._decided.until(is_settled, _STALL_SECONDS)
            if self._deciding.get(name) is awaited and not compat.is_busy(self._engine):
                stalls += _MOST_STALLS if self._engine.needs_backout() else 1
        if found := doubts():
            comparison = self._comparison(visit)
            comparison.doubts, comparison.passed = found, visit.items
            self._deciding.setdefault(name, visit)

    def _weigh(self, visit: CrawlVisit) -> None:
        """Take a download as evidence of which differences come from the run."""
        name, comparison = visit.callback_name, self._comparison(visit)
        has_cause = self._has_cause(visit)
        faults = {each for each in comparison.doubts if self._is_fault(visit, each)}
        self._faults.update((name, each) for each in faults)
        for difference in comparison.doubts - faults:
            self._callbacks.note_agreement(
                name, difference, self._context.code, has_cause=has_cause
            )
        if faults and visit.download and visit.state is State.ANSWERING:
            names = sorted({each.field for each in faults})
            visit.record.untrue = Untrue(self._context.code, visit.download.time, names)
        if comparison.doubts:
            return  # it was picked for its differences, and its callback has run twice
        found = [each for item in visit.items if (each := self._compare(visit, item)) is not None]
        counts = Counter(difference for each in found for difference in each)
        shown = {difference for difference, count in counts.items() if 2 * count >= len(found)}
        shown |= {FEWER_ITEMS} if len(visit.items) < len(visit.record.sketches) else set()
        fields = item_fields(visit.record) if found else ()
        others = (FieldChange(each, is_lost) for each in fields for is_lost in (False, True))
        for difference in shown.union(others, [FEWER_ITEMS]):
            key, step = (name, has_cause, difference), 1 if difference in shown else -1
            if key in self._scores or len(self._scores) < _MOST_SCORES:
                score = self._scores.get(key, 0) + step
                self._scores[key] = min(max(score, -_MEMORY), _MEMORY)

    def _is_fault(self, visit: CrawlVisit, doubt: FieldChange) -> bool:
        """Whether the download of a doubted page has shown its replay to be untrue."""
        comparison = self._comparison(visit)
        if not comparison.withheld:
            return len(visit.items) > len(comparison.passed)
        _, replayed = comparison.withheld[0]
        if comparison.stands or (visit.callback_name, doubt) in self._faults:
            return True
        twin = max(
            visit.items,
            key=lambda e: len(e.fields.items() & replayed.fields.items()),
            default=replayed,
        )
        if twin.compared.get(doubt.field) == replayed.compared.get(doubt.field):
            return False
        # A value that is new in both, as a random id is, says nothing against the replay.
        return doubt.is_lost or doubt not in (self._compare(visit, twin) or ())


def _known_items(visit: CrawlVisit) -> list[bytes]:
    """The sketches of the items that a page last gave, or that a rebuilt page's rows did."""
    return visit.record.sketches if visit.known_items is None else visit.known_items
