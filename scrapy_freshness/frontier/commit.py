"""Ends visits: turns each into its page's next state, and stores that."""

import logging
from collections import Counter
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz

from scrapy_freshness import urls
from scrapy_freshness.detection import Verdict
from scrapy_freshness.frontier.callbacks import HANDED, Callbacks, Fields, digest_fields
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.judge import Judge
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.frontier.visit import Download, Visit
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.model import Traits, begin, host_id, observe
from scrapy_freshness.pages.page import Flag, Summary, pack_keys, unpack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores.protocol import Write

logger = logging.getLogger(__name__)

_SIZE_MEMORY = 0.3  # the weight of the latest change in a page's mean size
_REPORTED_FAILURES = 3
_NAMED_PAGES = 10
_MANY = 10


class Committer:
    def __init__(
        self,
        context: Context,
        leases: Leases,
        archive: ResponseArchive,
        callbacks: Callbacks,
        judge: Judge,
        impacts: Impacts,
        version: int,
    ) -> None:
        """`version` differs between runs whose code or settings do."""
        self.links_moved = False
        """Whether a page has lost a link, or gained one to a known page, since this was cleared."""
        self._context, self._config, self._leases = context, context.config, leases
        self._archive, self._callbacks, self._impacts = archive, callbacks, impacts
        self._judge, self._version = judge, version
        self._named = self._yielded = self._dried = 0
        self._warned = False

    def commit(self, visits: Sequence[Visit]) -> None:
        deliveries = self._context.deliveries
        attempts = {visit.key: visit.page.attempted for visit in visits}
        writes = list(map(self._conclude, visits))
        delivers = any(visit.page.delivery == deliveries.current for visit in visits)
        if delivers:
            deliveries.open()
        accepted = self._leases.release(writes)
        if refused := [write for write, done in zip(writes, accepted, strict=True) if not done]:
            self._commit_without_lease(refused, attempts)
        if delivers:
            deliveries.open()  # an outage may have come in between

    def _commit_without_lease(self, writes: list[Write], attempts: dict[int, float]) -> None:
        """A failover or a long pause has cost the leases. What nobody has visited since is kept."""
        self._context.count("store/lost_leases", len(writes))
        kept = []
        for write, held in zip(writes, self._leases.take([w.key for w in writes]), strict=True):
            page = Summary.load(held.summary) if held else None
            untouched = page is None or page.attempted == attempts[write.key]
            kept.append(write if untouched else Write(write.key))
        self._leases.release(kept)

    def _conclude(self, visit: Visit) -> Write:
        context, page, record, download = self._context, visit.page, visit.record, visit.download
        fields, news, was_gone = digest_fields(visit.output), visit.news, page.has(Flag.GONE)
        links = self._note_links(visit)
        if download is None:
            self._note_replay(visit, fields)
        else:
            self._note_download(visit, download, fields)
            is_old = download.status == ("gone" if was_gone else "unchanged")
            news = news if is_old or visit.failed else download.status
        if visit.reached_spider:
            self._note_output(visit, fields)
        if news or visit.undelivered or (self._config.emit == "changed" and visit.output.emitted):
            page.delivery, record.news = context.deliveries.current, news
        page.run, page.worker = context.run.id, context.worker
        page.reason = (visit.reason or FetchReason.NONE) if download else FetchReason.NONE
        if visit.series is not None:
            page.series = visit.series
        response = self._pack_response(visit)
        data = record.dump()
        return Write(
            visit.key, page.dump(), None if data == visit.stored_record else data, links, response
        )

    def _note_replay(self, visit: Visit, fields: Fields) -> None:
        record, output = visit.record, visit.output
        if record.version == self._version and not (output.error or output.incomplete):
            self._callbacks.note_replay(record.kind, record.fields, fields)
            if visit.download:
                self._callbacks.note_same_bytes(record.kind, record.fields, fields)
        if not output.error:
            visit.page.set(Flag.ERRED, False)

    def _note_download(self, visit: Visit, download: Download, fields: Fields) -> None:
        page, record, output = visit.page, visit.record, visit.output
        page.set(Flag.INTERRUPTED | Flag.REQUESTED | Flag.CHANGED | Flag.FIRST, False)
        page.set(Flag.ERRED, output.error and not visit.failed)
        is_still_gone = page.has(Flag.GONE) and download.status == "gone"
        page.set(Flag.RECOVERED, page.failures and not (visit.failed or is_still_gone))
        if visit.failed:
            page.failures = min(page.failures + 1, 255)
            self._report_failing(visit)
        elif download.not_modified:
            record.not_modified, page.failures = record.not_modified + 1, 0
            page.set(Flag.NOT_MODIFIED)
            self._observe(visit, download, changed=False)
            self._note_replay(visit, fields if visit.stored else {})
        elif download.status == "gone":
            # A page that was picked for having lost its links says nothing of the others' rates.
            if visit.known and not (page.has(Flag.GONE) or visit.reason is FetchReason.UNLINKED):
                self._observe(visit, download, changed=True)
            page.failures = min(page.failures + 1, 255) if page.has(Flag.GONE) else 1
            page.landing = download.landing
            page.set(Flag.GONE)
        else:
            self._take_version(visit, download, fields)
        page.attempted, record.status = download.time, download.status
        record.reason = output.error or output.refused or output.incomplete or download.reason
        self._context.count(f"pages/{download.status}")

    def _take_version(self, visit: Visit, download: Download, fields: Fields) -> None:
        page, record, verdict = visit.page, visit.record, download.verdict
        # The status may only repeat news that was not delivered. The rate learns what was seen.
        looks_changed = (verdict or download).status == "changed"
        changed = page.has(Flag.GONE) or self._has_changed(visit, fields, looks_changed)
        if verdict:
            record.fingerprint = verdict.fingerprint
        elif download.landing != page.landing or not download.landing:
            record.fingerprint = b""
        if changed or looks_changed:
            record.excerpt = download.excerpt
        if verdict and looks_changed:
            record.change_reason, record.regions = verdict.reason, verdict.regions
            record.change_size = verdict.size
            mean = verdict.size if page.size < 0 else page.size
            page.size = mean + _SIZE_MEMORY * (verdict.size - mean)
        elif changed and not page.has(Flag.GONE):
            record.change_reason, record.regions = "The spider's output differed.", ()
        self._impacts.note(visit.key, page, record, verdict, download.content)
        self._observe(visit, download, changed=changed)
        record.etag, record.last_modified = download.etag, download.last_modified
        record.downloaded, record.not_modified = download.time, 0
        page.landing, page.failures = download.landing, 0
        url = download.landing_url
        record.landed = (urls.loose_address(url), host_id(urls.host(url))) if url else None
        page.set(Flag.GONE | Flag.NOT_MODIFIED, False)
        page.set(Flag.FIRST, download.status == "new")
        if visit.is_login_step is not None:
            page.set(Flag.LOGIN, visit.is_login_step)

    def _has_changed(self, visit: Visit, fields: Fields, looks_changed: bool) -> bool:
        """Whether the schedule is to count a change: one that the spider would notice."""
        record, output, download = visit.record, visit.output, visit.download
        if not (visit.known and download and download.verdict) or output.error:
            return visit.known and looks_changed
        suspected = looks_changed or _follow_ups_differ(visit, download.verdict)
        if download.verdict.identical and not suspected:
            self._note_replay(visit, fields)
            return False
        if record.version != self._version and not suspected:
            return False  # new code or settings may be all that differs
        old = record.fields
        if record.version != self._version and (old.keys() - {HANDED}) and output.items:
            # A field that new code has added or removed says nothing about the page.
            shared = old.keys() & fields.keys()
            old, fields = ({name: each[name] for name in shared} for each in (old, fields))
        differs = self._callbacks.differ(
            record.kind, old, fields, output.varied, suspected=suspected
        )
        is_plain = output.items and not output.follow_ups and record.version == self._version
        if is_plain and differs is not None:
            self._judge.confirm(visit, download.verdict, items_differ=differs)
        if self._config.watch == "page":
            return looks_changed or bool(differs)
        # A product's links to others come and go. Those of a list are its content.
        lost = len(output.items) != 1 and not output.links.issuperset(_links_before(visit))
        if differs or output.new_links or lost:
            return True
        return suspected and differs is None and bool(output.items or not output.links)

    def _observe(self, visit: Visit, download: Download, *, changed: bool) -> None:
        page, record = visit.page, visit.record
        traits = Traits(record.url, record.kind, record.cluster)
        modified = _http_date(download.last_modified)
        if not visit.known:
            page.history = begin(traits, download.time, modified)
            page.set(Flag.SEEN)
        elif changed or not download.cached:
            page.history = observe(
                page.history,
                traits,
                download.time,
                changed=changed,
                modified=modified,
                new_links=visit.output.new_links,
            )
        page.set(Flag.CHANGED, changed)

    def _note_output(self, visit: Visit, fields: Fields) -> None:
        """What the spider's consumers now hold of the page, and what kind of page it is."""
        page, record, output = visit.page, visit.record, visit.output
        if output.items:
            page.set(Flag.EVER_ITEMS)
        if output.links or output.follow_ups:
            page.set(Flag.EVER_REQUESTS)
        spoiled = bool(output.error or output.refused)
        if spoiled or output.incomplete or (visit.failed and visit.obstacle):
            page.set(Flag.OWED, spoiled or visit.news)
            if output.emitted or visit.undelivered:
                record.items = b""
            return
        if visit.failed:  # the last good response was replayed, if there was one
            page.set(Flag.OWED, visit.news and not output)
            if not output:
                return
        else:
            # Items were dropped for a delivery that this one would hide, should that one fail.
            hides = visit.unconfirmed and 0 < output.emitted.total() < len(output.items)
            page.set(Flag.OWED, hides)
            if hides:
                record.items = b""
                return
        if output or not page.landing or page.has(Flag.GONE):  # else another request has its items
            record.items = pack_keys({item.digest for item in output.items})
            record.fields, record.version = fields, self._version
        self._watch_yield(page.items, len(output.items))
        page.items = min(len(output.items), 0xFFFF)
        only_lists = not output.items and (output.links or page.has(Flag.LISTS))
        page.set(Flag.LISTS, only_lists and page.landing not in output.links)
        page.set(Flag.HAS_FOLLOW_UPS, output.follow_ups)

    def _watch_yield(self, before: int, now: int) -> None:
        if before:
            self._yielded += 1
            self._dried += not now
            if self._dried == max(_MANY, self._yielded // 2 + 1) and not self._warned:
                self._warned = True
                logger.warning(
                    "Many pages that had items yield none. The site or the spider may be broken."
                )

    def _note_links(self, visit: Visit) -> bytes | None:
        """The links to store, if they differ."""
        output = visit.output
        if not visit.reached_spider:
            return None
        links = output.links
        if visit.failed or output.error:
            links = links.union(_links_before(visit))
        visit.page.set(Flag.HAS_LINKS, links)
        if (packed := pack_keys(links)) == visit.stored_links:
            return None
        before = _links_before(visit)
        if visit.download and visit.known and len(output.items) != 1:
            self._context.note_links(lost=set(before) - links, gained=links.difference(before))
        has_gained = visit.known and len(links) - len(before) > output.new_links
        self.links_moved |= has_gained or not links.issuperset(before)
        return packed

    def _pack_response(self, visit: Visit) -> bytes | None:
        page = visit.page
        if visit.obstacle is not None:
            page.obstacle = visit.obstacle
        if visit.exchanges is None:
            return None
        if not visit.exchanges:
            page.dictionary = 0
            return b""
        template = f"{urls.host(visit.record.url)} {visit.record.kind}"
        data, page.dictionary = self._archive.pack(visit.exchanges, template)
        return data

    def _report_failing(self, visit: Visit) -> None:
        assert visit.download
        if visit.page.failures >= _REPORTED_FAILURES and visit.obstacle != FetchReason.REFUSED:
            self._context.count("pages/failing")
            self._named += 1
            if self._named <= _NAMED_PAGES:
                reason = visit.output.incomplete or visit.download.reason
                logger.warning(
                    "%s has failed %d times in a row. %s", visit.url, visit.page.failures, reason
                )


def _links_before(visit: Visit) -> tuple[int, ...]:
    return unpack_keys(visit.stored_links)


def _follow_ups_differ(visit: Visit, verdict: Verdict) -> bool:
    """By their bytes, since the detector sees only the page's own response."""
    kept = visit.stored if visit.exchanges is None else visit.exchanges
    new = Counter(each.body for each in kept) - Counter(each.body for each in visit.stored)
    return visit.output.follow_ups > 0 and (not kept or new.total() > (not verdict.identical))


def _http_date(header: bytes) -> float | None:
    try:
        parts = parsedate_tz(header.decode("latin-1"))
        return float(mktime_tz(parts)) if parts else None
    except (ValueError, OverflowError):
        return None
