"""Reads the rows of a page that has been through its callback, and keeps them with the page."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from scrapy import Request
from scrapy.http import Response

from scrapy_freshness.crawl.documents import document_of
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.list_reader import ListReader
from scrapy_freshness.crawl.lists import Lists
from scrapy_freshness.crawl.page_hints import PageHints
from scrapy_freshness.crawl.places import Places
from scrapy_freshness.crawl.queries import PostQueries
from scrapy_freshness.crawl.records import Answer, CrawlVisit, Fetch
from scrapy_freshness.crawl.replay_check import ReplayCheck
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.lists import positions, rows
from scrapy_freshness.lists.reading import Output
from scrapy_freshness.lists.state import PageRows, RowLink
from scrapy_freshness.serialization import Secrets, responses
from scrapy_freshness.stores import values

logger = logging.getLogger(__name__)

_MOST_LOCATORS = 1000


class RowReader:
    def __init__(
        self,
        context: Context,
        hints: PageHints,
        links: LinkReader,
        secrets: Secrets,
        places: Places,
        lists: Lists,
        check: ReplayCheck,
        queries: PostQueries,
    ) -> None:
        self._context, self._hints, self._links, self._secrets = context, hints, links, secrets
        self._places, self._lists, self._check, self._queries = places, lists, check, queries
        # Until its visit ends: a page's rows, and the type of its content
        self._found = WeakKeyDictionary[CrawlVisit, tuple[PageRows, str]]()
        self._locators: dict[int, rows.Locator] = {}  # by list

    def begin(self, fetch: Fetch) -> None:
        """Give an admitted visit the response that its list has downloaded or rebuilt for it."""
        if not (place := self._lists.reader_of(visit := fetch.visit)):
            return
        reader, page = place
        if visit.reason.is_download:
            early = reader.take_early(page)
            is_alike = early and early.variant == self._links.codec.variant(fetch.request)
            fetch.early, visit.rebuilt = early if is_alike else None, None
        elif (rebuilt := visit.rebuilt) and visit.unused and visit.state is State.ANSWERING:
            visit.unused[-1] = responses.with_body(visit.unused[-1], rebuilt.body, is_marked=True)
            records = [reader.stored.records[each] for each in rebuilt.sources]
            visit.known_items = [sketch for record in records for sketch in record.sketches]
        else:
            visit.rebuilt = None

    def note_output(self, fetch: Fetch, response: Response, requests: Sequence[Request]) -> None:
        """Call when a callback has yielded its last, with all its requests."""
        visit, is_own = fetch.visit, not fetch.is_follow_up
        if response.status != 200 or (is_own and visit.failed):
            return
        digests = dict[int, int]()
        if fetch.request.method == "POST" and not fetch.is_stored:
            items = visit.items[len(visit.items) - fetch.callee.items :]
            outputs = [*(item.digest for item in items), *map(self._links.key, requests)]
            key = self._links.key(fetch.request)
            self._queries.note(fetch.request, fetch.callback_name, key, response, outputs)
        with self._guard(visit):
            if requests and fetch.answer is not Answer.REPLAY and visit.state is State.ANSWERING:
                digests = self._hints.read(fetch, document_of(response), requests)
                fetch.callee.row_digests = digests
            if is_own and visit.key:
                self._read_rows(visit, response, requests, digests)

    def conclude(self, visit: CrawlVisit) -> None:
        """Note an ended visit's place and rows on its page. Call once its responses are sealed."""
        page, record, found = visit.page, visit.record, self._found.pop(visit, None)
        if not visit.reached_spider or visit.failed or visit.error:
            return
        place = self._places.final(visit)
        if place:
            page.pagination_id, page.position, page.series = place.list_id, place.position, 0
            is_plain = place.marker in self._secrets.redact(self._links.text(visit.request))
            record.marker = place.marker * is_plain
        else:
            page.series, page.position = positions.in_series(visit.callback_name, visit.url)
            page.pagination_id, record.marker = 0, ""
        visit.is_rebuilt = bool(visit.rebuilt and visit.attempts == 1 and visit.exchanges is None)
        if visit.rebuilt and visit.is_rebuilt:
            rebuilt = responses.with_body(visit.stored[-1], visit.rebuilt.body)
            visit.exchanges = [*visit.stored[:-1], rebuilt]
            self._context.count("requests/rebuilt")
            self._hints.withdraw(visit)
        if found and place:
            with self._guard(visit):
                self._fit_to_stored(visit, *found)
            record.rows, page.rows = values.encode(found[0]), len(found[0].rows)
        elif visit.download or not place:
            record.rows, page.rows = b"", 0

    @contextmanager
    def _guard(self, visit: CrawlVisit) -> Iterator[None]:
        """Log a fault in reading rows, which must not cost a page."""
        try:
            yield
        except Exception:
            logger.exception("Could not read the rows of %s.", visit.url)

    def _read_rows(
        self,
        visit: CrawlVisit,
        response: Response,
        requests: Sequence[Request],
        digests: dict[int, int],
    ) -> None:
        member, is_stored = self._lists.reader_of(visit), visit.is_replay
        is_faulty = visit.attempts > 1 or visit.problem or self._check.doubts(visit)
        if member and visit.rebuilt and is_faulty:
            member[0].stored.state.note_fault()
        if is_stored and visit.record.rows and not (visit.rebuilt and visit.attempts == 1):
            return
        place = self._places.final(visit)
        if not (member or (place and not self._lists.is_short(place.list_id))):
            return
        key, data, document = self._links.key, self._links.codec.passed_data, document_of(response)
        links = {
            key(r): RowLink(data(r), digests.get(key(r), 0)) for r in requests[: 2 * rows.MOST_ROWS]
        }
        page = PageRows(None, [], zlib.crc32(document.body), links)
        if member and visit.rebuilt and is_stored:
            known = member[0].reading.links_of(visit.rebuilt.sources)
            page.links = {key: known.get(key, link) for key, link in links.items()}
            page.locator, page.rows = member[0].reading.locator, visit.rebuilt.rows
            page.body = zlib.crc32(visit.rebuilt.body)
        elif member and not is_stored:
            self._teach(visit, *member, document, page)
        if place and not page.rows:
            own = sum(self._links.codec.kind(each) != visit.callback_name for each in requests)
            self._locate(visit, place.list_id, document, page, max(len(visit.items), own))
        self._found[visit] = page, document.content_type

    def _teach(
        self, visit: CrawlVisit, reader: ListReader, at: int, document: Document, page: PageRows
    ) -> None:
        """Show a downloaded page to the reading of its list, and take its rows with their pasts."""
        reading = reader.reading
        assert reading.locator
        reading.see(at, found := rows.read(document, reading.locator))
        if found:
            records = [reader.stored.records[each] for each in reading.sources(at)]
            unknown = self._check.count_unknown(visit, records)
            is_comparable = all(record.version == self._context.version for record in records)
            output = Output(len(visit.items), unknown, page.links, is_comparable)
            page.locator, page.rows = reading.locator, reading.learn(at, output)
            self._locators[reader.stored.list_id] = reading.locator
        reader.note_seen(at)

    def _locate(
        self, visit: CrawlVisit, list_id: int, document: Document, page: PageRows, outputs: int
    ) -> None:
        """Find a page's rows where its list has them, or else where its output points."""
        last = values.decode(visit.record.rows or None, PageRows) or PageRows()
        locator = self._locators.get(list_id) or last.locator
        found = rows.read(document, locator) if locator else []
        is_amiss = (not locator and outputs) or (found is not None and 2 * len(found) < outputs > 1)
        if is_amiss and (locator := rows.locate(document, outputs)):
            found = rows.read(document, locator)
        if found and locator:
            if len(self._locators) >= _MOST_LOCATORS:
                self._locators.clear()
            checked = visit.download.time if visit.download else visit.page.visited
            page.locator, page.rows = locator, [replace(row, checked=checked) for row in found]
            self._locators[list_id] = locator

    def _fit_to_stored(self, visit: CrawlVisit, page: PageRows, content_type: str) -> None:
        """Move the rows' spans to the stored body, if its stand-ins have shifted them."""
        if page.locator and visit.kept and zlib.crc32(body := visit.kept[-1].body) != page.body:
            found = rows.read(Document(visit.url, body, content_type), page.locator) or []
            if len(found) == len(page.rows):
                page.rows = [replace(a, span=b.span) for a, b in zip(page.rows, found, strict=True)]
                page.body = zlib.crc32(body)
