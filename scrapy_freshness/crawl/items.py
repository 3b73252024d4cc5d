"""Follows each item through the pipelines, so that the ledger has it as the feeds get it."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler
from xxhash import xxh3_64_intdigest

from scrapy_freshness.changes.entries import timestamp
from scrapy_freshness.changes.identities import PageItems, Sighting
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.config import Config
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.fetch import Attempt
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.errors import StoreError
from scrapy_freshness.pages.page import ELSEWHERE, Flag, unpack_keys
from scrapy_freshness.serialization import Captured, ItemReader, Secrets, fields

logger = logging.getLogger(__name__)


class _Passing(NamedTuple):
    item: object  # which keeps its id from being used again
    attempt: Attempt
    captured: Captured


class Items:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        reader: ItemReader,
        ledger: Ledger | None,
        client: StoreClient,
        links: LinkReader,
        secrets: Secrets,
    ) -> None:
        assert crawler.engine
        self.may_have_moved = False
        """Whether the store held any page when the run began."""
        self._config, self._reader, self._ledger = config, reader, ledger
        self._client, self._links, self._secrets = client, links, secrets
        self._has_pipelines = compat.has_pipelines(crawler)
        self._passing: dict[int, list[_Passing]] = defaultdict(list)
        self._unstamped: set[type] = set()
        if ledger:
            compat.wrap_pipelines(crawler.engine, self._process)

    def capture(self, item: Any, fetched: float | None) -> Captured:
        """Read an item as the spider has yielded it, and give it FRESHNESS_FETCHED_FIELD."""
        captured = self._reader.capture(item)
        if (name := self._config.fetched_field) and fetched is not None:
            try:
                ItemAdapter(item)[name] = timestamp(fetched)
            except (KeyError, TypeError, AttributeError, ValueError):
                if type(item) not in self._unstamped:
                    self._unstamped.add(type(item))
                    logger.warning(
                        "%s has no field %s to set, which FRESHNESS_FETCHED_FIELD names.",
                        type(item).__name__,
                        name,
                    )
        return captured

    async def identity_elsewhere(self, attempt: Attempt, item: Any, captured: Captured) -> int:
        """Zero, unless another page has delivered this very item."""
        visit, ledger = attempt.visit, self._ledger
        if not (ledger and self.may_have_moved and visit.key) or visit.page.has(Flag.OWED):
            return 0
        identity = ledger.identities.by_key(fields.exported(item)) or captured.digest
        arguments = identity, captured.digest, visit.key
        with suppress(StoreError):  # the next commit ends the crawl
            return identity if await self._client.peek(ledger.was_delivered, *arguments) else 0
        return 0

    def pass_on(self, attempt: Attempt, item: object, captured: Captured) -> None:
        if self._ledger:
            self._passing[id(item)].append(_Passing(item, attempt, captured))

    def keep_back(self, attempt: Attempt, item: Any, captured: Captured, moved_as: int = 0) -> None:
        """Its consumers have it already."""
        if not self._ledger:
            return
        origin = _digest(captured)
        earlier = attempt.earlier.sightings if attempt.earlier else ()
        sighting = next((each for each in earlier if each.origin == origin), None)
        own = Sighting(origin, fields.exported(item), None, captured.fields, moved_as)
        attempt.sightings.append(sighting or own)

    async def _process(self, process: Callable[[Any], Awaitable[Any]], item: Any) -> Any:
        passing = None
        if waiting := self._passing.get(id(item)):
            passing = waiting.pop(0)
            if not waiting:
                del self._passing[id(item)]
        before = passing.captured if passing else self._reader.capture(item)
        result = await process(item)
        after = self._reader.capture(result) if self._has_pipelines else before
        sighting = Sighting(_digest(before), fields.exported(result), _digest(after), after.fields)
        if passing:
            passing.attempt.sightings.append(sighting)
        else:  # `start()` has yielded it
            self._client.note(PageItems(sighting.origin, "", [sighting], is_tracked=False))
        return result

    def conclude(self, attempt: Attempt) -> None:
        """Call before the visit's commit."""
        visit, output, download = attempt.visit, attempt.visit.output, attempt.visit.download
        if not (self._ledger and visit.reached_spider):
            return
        request = attempt.request
        url = visit.url if visit.key else self._secrets.redact(request.url)
        page = PageItems(visit.key or self._links.key(request), url, attempt.sightings)
        page.is_tracked, page.was_downloaded = bool(visit.key), download is not None
        is_gone = download.status == "gone" if download else visit.page.has(Flag.GONE)
        landing = download.landing if download else visit.page.landing
        is_spoiled = output.error or output.refused or output.incomplete
        # As in its record, which decides what `changed` keeps back: another request has its items.
        is_elsewhere = landing and not (output.items or is_gone) and self._config.emit == "changed"
        page.is_whole = not (is_spoiled or is_elsewhere or (visit.failed and not output))
        page.is_whole &= bool(visit.key or attempt.is_answered)
        page.has_dried_up = page.is_whole and not (output.items or is_gone or landing)
        if not (visit.series or visit.page.series):
            page.own_identity = landing if landing > ELSEWHERE else page.key
        # A version that may have reached nobody is news again, though its digests are stored.
        page.had_one_item = len(unpack_keys(visit.record.items)) == 1 and visit.news != "new"
        if visit.record.items and not visit.news:
            is_same = download is None or download.status == "unchanged"
            origins = (each.origin for each in page.items)
            page.delivered = frozenset(origins if is_same else unpack_keys(visit.record.items))
        self._client.note(page)


def _digest(captured: Captured) -> int:
    """Unlike the captured one, it is not random for an item that cannot be read in full."""
    return xxh3_64_intdigest(captured.data)
