"""Decides which items come out, and follows them through the pipelines for the ledger."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from itemadapter import ItemAdapter
from scrapy.core.engine import ExecutionEngine
from xxhash import xxh3_64_intdigest

from scrapy_freshness.changes.entries import timestamp
from scrapy_freshness.changes.held import FILE
from scrapy_freshness.changes.identities import PageItems, Sighting
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.records import FETCHED, CrawlVisit, Fetch
from scrapy_freshness.crawl.replay_check import ReplayCheck
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.errors import StoreError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.health import Filling
from scrapy_freshness.frontier.sketches import SCRAPE_TIME, sketch
from scrapy_freshness.frontier.visit import ItemDigests, State
from scrapy_freshness.pages.page import ELSEWHERE, Flag, unpack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.serialization import Captured, ItemReader, fields, stand_ins

logger = logging.getLogger(__name__)

_FAULTS: ContextVar[list[tuple[str, str]]] = ContextVar("faults")
"""What the item that the running pipeline is at work on lacks."""

_PROMPTED = FetchReason.HINTED, FetchReason.OUTDATED
_Passing = tuple[object, CrawlVisit | None, Captured, bytes]  # an item, and where it is from


class Items:
    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        reader: ItemReader,
        ledger: Ledger | None,
        client: StoreClient,
        links: LinkReader,
        check: ReplayCheck,
    ) -> None:
        self.emitted, self._config, self._count = 0, context.config, context.count
        self._reader, self._ledger, self._client, self._links = reader, ledger, client, links
        self._has_pipelines, self._check = compat.has_pipelines(engine.crawler), check
        self._may_have_moved = self._config.continuous or context.store.count() > 0
        # By the id of each item on its way to the pipelines, which the item keeps from being reused
        self._passing = defaultdict[int, list[_Passing]](list)
        self._unstamped: set[type] = set()
        self._health, self.seen = context.health, 0
        self._follows = bool(ledger or self._has_pipelines)
        if self._follows:
            compat.wrap_pipelines(engine, self._process)
            compat.watch_media(engine, lambda: _FAULTS.get([]).append(FILE))

    async def comes_out(self, fetch: Fetch, item: Any, body: bytes, *, is_checked: bool) -> bool:
        """Note an item that a callback has made of `body`. Returns whether it goes on.

        `is_checked` says that it is from a replay, for which a download could still stand in.
        """
        visit, captured = fetch.visit, self._capture(item, body)
        digests, digest = _digests(captured), captured.digest
        if is_checked and stand_ins.MARK.encode() in captured.data:
            visit.incomplete = "An item needs a token from a download of its page."
            return False
        if is_checked and await self._check.withholds(visit, item, digests):
            return False
        self._stamp(item, fetch.request.meta.get(FETCHED))
        visit.items.append(digests)
        self.seen += 1
        if visit.state is State.LINKS_ONLY:
            return False
        if visit.withheld and visit.withheld[first := self._check.original(visit, digests)] > 0:
            visit.withheld[first] -= 1  # an earlier attempt has put it out
            origin = _digest(captured) if first == digest else first
            visit.sightings += [s for s in visit.earlier_sightings if s.origin == origin][:1]
            return False
        if self._config.emit == "changed":
            is_old = digest in _delivered(visit)
            moved_as = 0 if is_old else await self._identity_elsewhere(visit, item, digest)
            if is_old or moved_as:
                self._count("items/unchanged")
                if self._ledger:
                    exported = fields.exported(item)
                    sighting = Sighting(
                        _digest(captured), exported, None, captured.fields, moved_as
                    )
                    visit.sightings.append(sighting)
                return False
        if self._follows:
            self._passing[id(item)].append((item, visit, captured, body))
        visit.emitted[digest] += 1
        self.emitted += 1
        self._count("items/stored", fetch.is_stored)
        return True

    def conclude(self, visit: CrawlVisit) -> None:
        """Count an ended visit's items, and tell the ledger of them with the visit's commit."""
        page, download = visit.page, visit.download
        # What the spider makes of an error or a login form says nothing of the page.
        if download and download.status == "unavailable" and not visit.is_replay:
            return
        if not visit.reached_spider:
            return
        self._tally(visit)
        if not self._ledger:
            return
        key = visit.key or self._links.key(visit.request)
        is_gone = download.status == "gone" if download else page.has(Flag.GONE)
        redirect, held = (download or page).redirect_key, unpack_keys(visit.record.items)
        # As in its record, which decides what `changed` keeps back: another request has its items.
        is_elsewhere = redirect and not (visit.items or is_gone) and self._config.emit == "changed"
        is_unsure = visit.problem or is_elsewhere or (visit.failed and not visit.has_output)
        is_whole = not is_unsure and bool(visit.key or visit.is_answered)
        is_same = held and (not download or download.status == "unchanged")
        delivered = [each.origin for each in visit.sightings] if is_same else held
        is_list = page.role == Role.ROWS or page.pagination_id
        if page.pagination_id:  # pipelines may have let its rows through in another order
            places = {item.digest: at for at, item in enumerate(visit.items)}
            visit.sightings.sort(key=lambda each: places.get(each.origin, 0))
        is_emptied = not (visit.items or is_gone or redirect)
        self._client.note(
            PageItems(
                key,
                visit.url,
                visit.sightings,
                is_whole=is_whole,
                own_identity=0 if is_list else redirect if redirect > ELSEWHERE else key,
                is_tracked=bool(visit.key),
                may_slip=bool(is_emptied or page.pagination_id or (is_list and visit.follow_ups)),
                is_ordered=bool(page.pagination_id),
                # A version that may have reached nobody is news again.
                delivered=frozenset(() if visit.pending_status else delivered),
                had_one_item=len(held) == 1 and visit.pending_status != "new",
            )
        )

    def _tally(self, visit: CrawlVisit) -> None:
        download = visit.download
        is_answer = download and not (download.status == "gone" or visit.failed or visit.problem)
        is_unprompted = is_answer and visit.reason not in _PROMPTED
        # Scrapy may have dropped its redirect, and then another request has its items.
        before = visit.page.items if visit.items or not (download and download.redirect_key) else 0
        fillings = [Filling(each.fields.keys() - each.empty, each.lists) for each in visit.items]
        if fillings or before:
            self._health.note_items(
                visit.callback_name, fillings, before, is_unprompted=bool(is_unprompted)
            )

    def _capture(self, item: Any, body: bytes = b"") -> Captured:
        return self._reader.capture(item, body, self._health.shuffled)

    def _stamp(self, item: Any, fetched: float | None) -> None:
        """Give an item FRESHNESS_FETCHED_FIELD."""
        try:
            if (name := self._config.fetched_field) and fetched is not None:
                ItemAdapter(item)[name] = timestamp(fetched)
        except (KeyError, TypeError, AttributeError, ValueError):
            if type(item) not in self._unstamped:
                self._unstamped.add(type(item))
                message = "%s has no field %s to set, which FRESHNESS_FETCHED_FIELD names."
                logger.warning(message, type(item).__name__, name)

    async def _identity_elsewhere(self, visit: CrawlVisit, item: Any, digest: int) -> int:
        """The item's identity if another page has delivered this very item, and else zero."""
        ledger = self._ledger
        if ledger and self._may_have_moved and visit.key and not visit.page.has(Flag.UNDELIVERED):
            identity = ledger.identities.by_key(fields.exported(item)) or digest
            with suppress(StoreError):  # the next commit ends the crawl
                if await self._client.peek(ledger.was_delivered, identity, digest, visit.key):
                    return identity
        return 0

    async def _process(self, process: Callable[[Any], Awaitable[Any]], item: Any) -> Any:
        """Run the pipelines, and note what they make of an item."""
        waiting = self._passing.pop(id(item), None) or [(item, None, self._capture(item), b"")]
        _, visit, before, body = waiting.pop(0)
        if waiting:
            self._passing[id(item)] = waiting
        lacks = (
            self._health.lacking(
                visit.callback_name, {*before.fields, *before.times} - before.empty
            )
            if visit
            else []
        )
        _FAULTS.set(lacks)
        result = await process(item)
        if visit and FILE in lacks:
            visit.undelivered |= {before.digest}
        if not self._ledger:
            return result
        after = self._capture(result, body) if self._has_pipelines else before
        sighting = Sighting(
            _digest(before), fields.exported(result), _digest(after), after.fields, lacks=lacks
        )
        if visit:
            visit.sightings.append(sighting)
        else:  # `start()` has yielded it
            self._client.note(PageItems(sighting.origin, "", [sighting], is_tracked=False))
        return result


def _delivered(visit: CrawlVisit) -> frozenset[int]:
    """The digests of the items that the page's consumers are sure to hold."""
    if visit.delivered is None:
        differs = visit.download and visit.download.status != "unchanged"
        # After an interrupted download, another version may have gone out.
        is_doubtful = visit.page.has(Flag.INTERRUPTED) or visit.delivery == "lost"
        is_doubtful |= bool(differs and visit.delivery == "pending")
        visit.delivered = frozenset(() if is_doubtful else unpack_keys(visit.record.items))
    return visit.delivered


def _digests(item: Captured) -> ItemDigests:
    digests = dict.fromkeys(item.times, SCRAPE_TIME) | item.fields
    compared = {**digests, **item.days} if item.days else digests
    return ItemDigests(
        item.digest,
        digests,
        item.data,
        compared,
        sketch(compared),
        item.empty,
        item.expiry,
        item.lists,
    )


def _digest(captured: Captured) -> int:
    """An item's digest. Unlike the captured one, it is not random if the item is unreadable."""
    return xxh3_64_intdigest(captured.data)
