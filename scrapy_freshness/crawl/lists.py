"""Decides the pages of paginated lists as they reach the downloader, in place of the plan.

A list that is read by its rows has a `ListReader`. Any other is downloaded together or not at all,
since rows shift between its pages.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from scrapy.core.engine import ExecutionEngine

from scrapy_freshness.crawl.list_reader import ListReader
from scrapy_freshness.crawl.look_ahead import LookAhead
from scrapy_freshness.crawl.loop import Condition
from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.lists.index import ListIndex
from scrapy_freshness.lists.stored import StoredList
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.planner.list_terms import ListTerms
from scrapy_freshness.planner.planner import Planner

_IDLE_SECONDS = 5.0  # after which an unfinished reading gives way to the next


class Lists:
    _index: ListIndex

    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        client: StoreClient,
        changed: Condition,
        look_ahead: LookAhead,
        planner: Planner,
        archive: ResponseArchive,
        ask_plan: Callable[[Collection[int]], Awaitable[Mapping[int, FetchReason]]],
    ) -> None:
        """`ask_plan` gives the plan's word on all pages of a list that is downloaded together."""
        self._engine, self._context, self._client = engine, context, client
        self._changed, self._look_ahead, self._ask_plan = changed, look_ahead, ask_plan
        self._terms, self._archive = ListTerms(context, planner), archive
        self._readers: dict[int, ListReader] = {}
        self._of_visits: dict[CrawlVisit, ListReader] = {}
        self._picks: dict[int, Mapping[int, FetchReason]] = {}
        self._due, self._opening = set[int](), set[int]()
        self._refused = set[int]()  # those that could not be opened, until the next index
        self._headed = set[int]()  # those whose first page this worker's spider has asked for
        self._leased: dict[int, set[int]] = {}  # the keys that each reading has taken

    def use_index(self, index: ListIndex) -> None:
        self._index, self._refused = index, set()

    def is_short(self, list_id: int) -> bool:
        return self._index.is_short(list_id)

    def reader_of(self, visit: CrawlVisit) -> tuple[ListReader, int] | None:
        """The reading that a visit belongs to, and its page there."""
        reader = self._of_visits.get(visit)
        return (reader, reader.pages[visit.key]) if reader else None

    def note_asked(self, visit: CrawlVisit) -> None:
        members = self._index.lists.get(visit.page.pagination_id)
        if members and members.keys[0] == visit.key:
            self._headed.add(visit.page.pagination_id)

    def awaits(self, visit: CrawlVisit) -> bool:
        """Whether a link that a continuous crawl comes across has to be followed for its list."""
        reader = self._readers.get(list_id := visit.page.pagination_id)
        if reader and reader.pages.get(visit.key) in reader.unasked:
            return True
        return self._index.reads_by_rows(list_id) and visit.caller.origin == Flag.START

    async def prepare(self, visit: CrawlVisit) -> None:
        """Give a page of a list its pick. Call before its admission."""
        list_id, pick = visit.page.pagination_id, visit.demand.pick
        await self._changed.until(lambda: list_id not in self._opening)
        if not self._index.reads_by_rows(list_id):
            if pick is FetchReason.PENDING:
                pick = await self._pick_together(visit, list_id)
        elif reader := await self._reader_for(visit, list_id):
            self._of_visits[visit], visit.is_in_reading = reader, True
            pick, visit.rebuilt = await reader.answer(visit, reader.pages[visit.key])
        elif pick is FetchReason.PENDING:  # nobody knows which rows it should hold
            pick = FetchReason.PAGINATION
        if not visit.demand.pick.is_download:
            visit.demand = visit.demand._replace(pick=pick)

    def note_download(self, visit: CrawlVisit) -> None:
        """Have the further pages of a list downloaded too, unless it is read by its rows."""
        # Under a budget, a page that is as it was has pushed no row on to the next.
        is_same = visit.download and visit.download.status == "unchanged"
        if visit.download and not (is_same and self._context.config.has_budget):
            self._due.add(visit.page.pagination_id)

    def note_over(self, visit: CrawlVisit) -> None:
        """An attempt has ended. Its download may have failed, or found the end of its list."""
        if place := self.reader_of(visit):
            (reader, page), download = place, visit.download
            if download and page not in reader.reading.seen:
                reader.reading.see(page, [] if download.status == "gone" else None)
            reader.note_seen(page)

    def end(self, visit: CrawlVisit) -> None:
        """A visit is over. With the last of its list's, the reading ends."""
        if not (reader := self._of_visits.pop(visit, None)):
            return
        reader.note_seen(page := reader.pages[visit.key])
        reader.open.discard(page)
        if not (reader.unasked or reader.open):
            self._close(reader)

    def close(self) -> None:
        """End the unfinished readings, when the run or a pass through the spider is over."""
        for reader in list(self._readers.values()):
            self._close(reader)
        self._picks, self._due = {}, set()

    def _close(self, reader: ListReader) -> None:
        if self._readers.get(list_id := reader.stored.list_id) is reader:
            del self._readers[list_id]
            unasked = {reader.stored.keys[page] for page in reader.unasked}
            self._client.later(self._context.leases.give_back, self._leased.pop(list_id) & unasked)
            reader.close()

    async def _reader_for(self, visit: CrawlVisit, list_id: int) -> ListReader | None:
        """The reading that awaits a page, or else a new one if the page may begin one."""
        keys, reader = self._index.lists[list_id].keys, self._readers.get(list_id)
        if reader and reader.pages.get(visit.key) in reader.unasked:
            return reader
        may_begin = visit.is_claimed or visit.caller.origin == Flag.START
        # A reading leases the whole list, so another worker's spider could not get its head.
        has_head = list_id in self._headed or not self._context.fleet.others
        may_begin |= has_head and not visit.caller.is_revisit
        if list_id in self._refused or not (may_begin and visit.key in keys):
            return None
        if reader:
            if reader.open or time.monotonic() - reader.touched < _IDLE_SECONDS:
                return None
            self._close(reader)
        with self._alone_at(list_id):
            opened = await self._client.call(self._open, list_id, keys.tolist(), visit.page.host)
        if not opened:
            self._refused.add(list_id)
            return None
        self._leased[list_id], stored, terms = opened
        parts = self._engine, self._context, self._client, self._changed, self._look_ahead
        reader = self._readers[list_id] = ListReader(*parts, stored, terms)
        return reader

    def _open(
        self, list_id: int, keys: list[int], host: int
    ) -> tuple[set[int], StoredList, tuple[float, float]] | None:
        """Lease and load a whole list. None if another worker has, or has had, a part of it."""
        context, leases = self._context, self._context.leases
        free = [key for key in keys if key not in leases.held]
        taken = set(leases.take(free) if context.fleet.run.is_endless else leases.reserve(free))
        if len(taken) == len(free):
            stored = StoredList(context.store, self._archive, list_id, keys)
            if stored.is_regular:
                terms = self._terms.allowance(stored, host), self._terms.hint_worth(host)
                return taken, stored, terms
        leases.give_back(taken)
        return None

    @contextmanager
    def _alone_at(self, list_id: int) -> Iterator[None]:
        """Have a list's other pages wait."""
        self._opening.add(list_id)
        try:
            yield
        finally:
            self._opening.remove(list_id)
            self._changed.notify()

    async def _pick_together(self, visit: CrawlVisit, list_id: int) -> FetchReason:
        if list_id in self._due:
            return FetchReason.PAGINATION
        if list_id not in self._picks and (members := self._index.lists.get(list_id)):
            with self._alone_at(list_id):
                self._picks[list_id] = await self._ask_plan(members.keys.tolist())
        return self._picks.get(list_id, {}).get(visit.key, FetchReason.PENDING)
