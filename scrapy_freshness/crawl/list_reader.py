"""Takes one list through one reading: looks ahead, and answers for each page that is asked for."""

import time
from collections import Counter
from collections.abc import Mapping

from scrapy import Request
from scrapy.core.engine import ExecutionEngine

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.documents import document_of
from scrapy_freshness.crawl.look_ahead import LookAhead
from scrapy_freshness.crawl.loop import Condition, gather
from scrapy_freshness.crawl.records import CrawlVisit, Early
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.lists import rows
from scrapy_freshness.lists.reading import ListReading, Picks, Rebuilt
from scrapy_freshness.lists.stored import StoredList
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.allowance import note_own

_AT_ONCE = 8
_STALL_SECONDS = 0.5
_SPARE_SHARE = 0.04  # of a list's pages, which each reading may download in vain


class ListReader:
    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        client: StoreClient,
        changed: Condition,
        look_ahead: LookAhead,
        stored: StoredList,
        terms: tuple[float, float],
    ) -> None:
        """`terms` are the reading's allowance of pages, and the worth of the list's hints."""
        self._engine, self._context, self._client = engine, context, client
        self._changed, self._look_ahead, self._terms = changed, look_ahead, terms
        self.stored, self.pages = stored, {key: page for page, key in enumerate(stored.keys)}
        stored.state.begin_reading(context.code)
        self.reading = ListReading(
            stored.pages,
            stored.state,
            context.config,
            context.now(),
            has_cursors=stored.has_cursors,
        )
        self.unasked, self.open = set(self.pages.values()), set[int]()
        """The pages that the spider has yet to ask for, and those whose visits are under way."""
        self.touched = time.monotonic()
        self._downloading, self._early = set[int](), dict[int, Early]()
        self._first_picks: Picks | None = None
        self._has_looked = self._is_settling = False
        self._sent = set[int]()  # looked ahead at, and not yet asked for
        if context.config.mode == "full":
            self.reading.give_up("FRESHNESS_MODE is full")

    async def answer(self, visit: CrawlVisit, page: int) -> tuple[FetchReason, Rebuilt | None]:
        """The pick for a page that the spider asks for, and its rebuilt form if it needs one."""
        reading, pick, self.touched = self.reading, visit.demand.pick, time.monotonic()
        self.unasked.remove(page)
        self.open.add(page)
        await self._changed.until(lambda: not self._is_settling)
        reading.note_asked(page)
        if is_needed := pick.is_download or reading.is_in_head(page):
            reading.reasons.setdefault(page, pick if pick.is_download else FetchReason.PAGINATION)
        if self._first_picks is None:
            self._first_picks = reading.begin(
                *self._terms, has_items=bool(self.stored.records[0].sketches)
            )
        is_due = page in reading.reasons and (not page or self._has_looked or is_needed)
        if not (is_due or reading.why_whole):
            self._is_settling = True
            try:
                await self._settle(visit.request, page)
            finally:
                self._is_settling = False
                self._changed.notify()
        if isinstance(answer := reading.answer(page), list):
            if rebuilt := await self._client.peek(reading.rebuild, page, answer, self.stored.body):
                return FetchReason.REPLAY, rebuilt
            answer = reading.reasons[page] = FetchReason.PAGINATION
        if answer.is_download and page not in self._early:
            self._downloading.add(page)
        return answer, None

    def take_early(self, page: int) -> Early | None:
        self._sent.discard(page)
        return self._early.pop(page, None)

    def note_seen(self, page: int) -> None:
        """A page's download has been taken in, or has come to nothing."""
        if page in self._downloading:
            self._downloading.remove(page)
            self._changed.notify()

    def close(self) -> None:
        """End the reading, and store what it has learned."""
        context, state, unused = self._context, self.stored.state, len(self._sent)
        self.reading.end()
        reasons = Counter(reason.is_revisit for reason in self.reading.reasons.values())
        state.credit = max(state.credit - reasons[True], 0)
        state.picked = self.reading.began if self._first_picks else state.picked
        spare = _SPARE_SHARE * len(self.pages)
        state.debt = max(state.debt + unused - spare - self.reading.saved, 0)
        self._client.later(self.stored.save_state)
        if unused:
            for name in "revisited", FetchReason.PAGINATION.stat:
                context.count(f"requests/{name}", unused)
            self._client.later(note_own, context.store, FetchReason.PAGINATION.slug, unused)

    async def _settle(self, model: Request, own: int) -> None:
        """Download pages until the rows between them add up."""
        reading, picks = self.reading, {} if self._has_looked else self._first_picks
        self._has_looked = True
        await self._await_downloads()
        while not reading.why_whole and (picks := picks or reading.next_pages()):
            await self._look_at(picks, model, own)
            picks = {}

    async def _await_downloads(self) -> None:
        """Wait for the pages under way, unless they wait too, as a retry may for a free place."""
        while self._downloading:
            await self._changed.until(lambda: not self._downloading, _STALL_SECONDS)
            if not compat.is_busy(self._engine):
                break

    async def _look_at(self, picks: Mapping[int, FetchReason], model: Request, own: int) -> None:
        reading, stored, marker = self.reading, self.stored, self.stored.records[own].marker
        requests = {
            page: self._look_ahead.request(model, marker, stored.keys[page], stored.records[page])
            for page in picks.keys() - self._downloading - reading.seen.keys()
        }
        if requests and stored.state.debt:
            reading.give_up("the spider did not ask for the pages that were last looked ahead at")

        async def look(page: int) -> None:
            if not (request := requests[page]) or reading.why_whole:
                return
            if not self._look_ahead.may_send(request):
                reading.give_up("its site has asked for a pause, or the crawl was closing")
                return
            self._sent.add(page)
            if answer := await self._look_ahead.download(request):
                self._early[page], response = answer
                assert reading.locator
                is_page = response.status == 200
                found = rows.read(document_of(response), reading.locator) if is_page else []
                reading.see(page, found, is_ahead=True)
            else:
                reading.give_up("one of its pages has failed")

        if all(requests.values()):
            at_once = min(self._engine.downloader.total_concurrency or _AT_ONCE, _AT_ONCE)
            await gather(look, sorted(requests), at_once)
        else:
            reading.give_up("its requests cannot be made ahead of the spider")
