"""Starts visits: leases each page, and loads what its download or replay needs."""

import logging
from collections.abc import Sequence

from scrapy_freshness import urls
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.hosts import Hosts
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.frontier.visit import Link, Visit
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.model import host_id
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores.protocol import Leased, Write

logger = logging.getLogger(__name__)

_AUDIT_AFTER = 4  # 304s in a row, and up to as many again, so that audits are spread out
_EVERY_TIME = (FetchReason.ENTRY, FetchReason.FORCED, FetchReason.REPEATED)
# A 304 would save little on a hinted page, and a false one would be blamed on the hint.
_UNCONDITIONAL = (FetchReason.FULL, FetchReason.SAMPLE, FetchReason.HINTED, FetchReason.UNVERIFIED)
_NEVER_PUT_OFF = (FetchReason.FULL, FetchReason.REQUESTED, FetchReason.UNDELIVERED)


class Admission:
    def __init__(
        self,
        context: Context,
        leases: Leases,
        hosts: Hosts,
        archive: ResponseArchive,
        impacts: Impacts,
    ) -> None:
        self.open: set[int] = set()  # the keys of visits that are not yet committed
        self._context, self._store, self._config = context, context.store, context.config
        self._leases, self._hosts, self._archive, self._impacts = leases, hosts, archive, impacts

    def admit(self, visits: Sequence[Visit]) -> None:
        """Each visit has its reason. Afterwards it is skipped, or ready to go out."""
        going = self._lease(visits)
        hosts = self._hosts.load(urls.host(visit.url) for visit in going)
        responses = self._store.read("response", [visit.key for visit in going])
        for visit, data in zip(going, responses, strict=True):
            visit.host = hosts[urls.host(visit.url)]
            self._context.note_trust(visit.page.host, visit.host.trust.holds)
            self._load_response(visit, data)
            visit.conditional = self._may_validate(visit)

    def hand_over(self, visits: Sequence[Visit]) -> None:
        """Leave visits that have not begun to whichever worker is free."""
        writes = []
        for visit in self._lease(visits):
            self.open.discard(visit.key)
            self._leases.mark_queued(visit.page, visit.reason or FetchReason.NONE)
            visit.page.series = visit.series or visit.page.series
            writes.append(Write(visit.key, visit.page.dump(), visit.record.dump()))
        self._leases.release(writes)
        self._store.push(dict.fromkeys((write.key for write in writes), 0.0))

    def _lease(self, visits: Sequence[Visit]) -> list[Visit]:
        """Returns the visits that go ahead."""
        context = self._context
        if context.config.continuous or len(context.run.workers) > 1:
            context.deliveries.refresh()
            context.pauses.refresh()
        # A lease takes its page off the queue, so pages that only wait there are left alone.
        wanted = self._unanswered(visits) if context.config.continuous else visits
        keys = [visit.key for visit in wanted if visit.key not in self.open]
        leases = dict(zip(keys, self._leases.take(keys), strict=True))
        writes, others = [], []
        for visit in visits:
            if (leased := leases.pop(visit.key, None)) is None:
                others.append(visit)
                continue
            self._load(visit, leased)
            if not self._is_due(visit, visit.page):
                others.append(visit)
                writes.append(Write(visit.key))
                continue
            self._begin(visit)
            if visit.skipped:
                visit.page.run, visit.page.worker = context.run.id, context.worker
                writes.append(Write(visit.key, visit.page.dump(), visit.record.dump()))
        self._leases.release(writes)
        self._stand_by(others)
        return [visit for visit in visits if not visit.skipped]

    def _unanswered(self, visits: Sequence[Visit]) -> list[Visit]:
        summaries = self._store.read("summary", [visit.key for visit in visits])
        pages = (Summary.load(data) or Summary() for data in summaries)
        return [v for v, page in zip(visits, pages, strict=True) if self._is_due(v, page)]

    def _is_due(self, visit: Visit, page: Summary) -> bool:
        if not self._leases.is_answered(page):
            return True
        if not self._config.continuous:
            return False
        link = visit.link
        # Several pages may yield a request, each with its own cb_kwargs. One of them decides.
        passes_other_data = link and link.parent == page.parent and link.spec != page.spec
        if link is None or visit.reason in _EVERY_TIME:
            return True
        return bool(passes_other_data) and not page.has(Flag.QUEUED)

    def _begin(self, visit: Visit) -> None:
        page, deliveries = visit.page, self._context.deliveries
        if page.has(Flag.QUEUED) and page.run == self._context.run.id:
            visit.reason = visit.reason or FetchReason(page.reason)
        page.set(Flag.QUEUED, False)
        page.reason = FetchReason.NONE
        visit.undelivered = page.delivery in deliveries.lost
        visit.unconfirmed = page.delivery in deliveries.pending
        if visit.link:
            self._adopt(visit.link, page, visit.record)
        if self._is_put_off(visit):
            visit.reason = FetchReason.NONE
        visit.skipped = bool(visit.optional and page.obstacle and not (visit.reason or visit.news))
        if not visit.skipped:
            self.open.add(visit.key)

    def _is_put_off(self, visit: Visit) -> bool:
        """Whether it is a revisit that was picked before its host asked for a long pause."""
        reason = visit.reason
        if not reason or reason.role != "revisited" or reason in _NEVER_PUT_OFF:
            return False
        can_do_without = visit.optional or not visit.page.obstacle
        return can_do_without and self._context.pauses.is_long(urls.host(visit.url))

    def _stand_by(self, visits: list[Visit]) -> None:
        """Another visit answers these pages. This worker may still need their cookies or links."""
        for visit in visits:
            visit.skipped = True
        needed = [visit for visit in visits if visit.shared or visit.retraces]
        for visit, stored in zip(needed, self._read([v.key for v in needed]), strict=True):
            self._load(visit, stored)
            visit.passive = visit.shared or visit.page.has(Flag.LEADS)
            visit.skipped = not visit.passive
            if not visit.shared:
                visit.reason = FetchReason.NONE

    def _read(self, keys: list[int]) -> list[Leased]:
        if not keys:
            return []
        summaries, records = self._store.read("summary", keys), self._store.read("record", keys)
        return [Leased(*parts, None) for parts in zip(keys, summaries, records, strict=True)]

    def _load(self, visit: Visit, leased: Leased) -> None:
        page, record = Summary.load(leased.summary), Record.load(leased.record)
        if leased.summary and not (page and record):
            self._report_damage(visit, "record")
        visit.page, visit.record = page or Summary(), record or Record()
        visit.stored_record, visit.stored_links = leased.record or b"", leased.links or b""

    def _load_response(self, visit: Visit, data: bytes | None) -> None:
        page = visit.page
        visit.stored = (self._archive.unpack(data) if data else None) or []
        if not (visit.stored or page.obstacle):
            self._report_damage(visit, "response")
            page.obstacle = FetchReason.DAMAGED
        if not visit.reason and page.obstacle:
            known = page.has(Flag.SEEN | Flag.GONE)
            visit.reason = FetchReason(page.obstacle) if known else FetchReason.NEW

    def _report_damage(self, visit: Visit, part: str) -> None:
        logger.warning("The stored %s %016x is corrupt. Its page is downloaded.", part, visit.key)
        self._context.count("store/corrupt_records")
        visit.reason = visit.reason or FetchReason.DAMAGED

    def _adopt(self, link: Link, page: Summary, record: Record) -> None:
        options = link.options
        if record.url != link.url or not page.address:
            page.address, page.host = urls.address(link.url), host_id(urls.host(link.url))
        record.url, record.kind, record.cluster = link.url, link.kind, options.cluster
        # One that is not renewed would be out of date when a later mode needs it.
        record.request, record.unstorable = link.request or b"", link.unstorable
        page.set(Flag.START | Flag.IDLE, False)
        page.set(link.origin)
        page.set(Flag.HAS_REQUEST, record.request)
        page.set(Flag.FORCED, options.force)
        page.set(Flag.NOT_GET, not link.is_get)
        page.parent, page.depth, page.spec = link.parent, min(max(link.depth, 0), 0xFFFF), link.spec
        page.importance, page.max_interval = options.importance, options.max_interval
        page.attempted = page.attempted or self._context.now()

    def _may_validate(self, visit: Visit) -> bool:
        config, page, record = self._config, visit.page, visit.record
        assert visit.host
        if not (visit.reason and (record.etag or record.last_modified) and visit.host.trust.holds):
            return False
        if visit.entry or visit.passive or visit.reason in _UNCONDITIONAL:
            return False
        if page.has(Flag.FORCED | Flag.GONE | Flag.HAS_FOLLOW_UPS | Flag.ERRED | Flag.REQUESTED):
            return False
        if page.failures:  # the first healthy run is to be whole, and has no sample to check it
            return False
        # A 304 gives the stored response. A page that may be skipped needs none.
        if page.obstacle and not (visit.optional and not visit.news and not visit.undelivered):
            return False
        if self._impacts.lacks_terms(record):
            return False
        # Now and then a "not modified" is put to the test.
        waited = abs(self._context.now() - record.downloaded)
        overdue = waited > (page.max_interval or config.max_interval)
        audited = record.not_modified >= _AUDIT_AFTER + visit.key % _AUDIT_AFTER
        return not (audited or (overdue and record.not_modified))
