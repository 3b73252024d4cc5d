"""Turns a finished visit into the page's next stored state."""

import zlib

from xxhash import xxh3_64_intdigest

from scrapy_freshness.stores import values
from scrapy_freshness.frontier.callbacks import Callbacks
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Flag, StoredItems, pack_keys, unpack_keys
from scrapy_freshness.frontier.visit import Item, Visit
from scrapy_freshness.model import Traits, begin, observe
from scrapy_freshness.hints.dates import parse_date
from scrapy_freshness.stores.protocol import Write

_SIZE_MEMORY = 0.3  # the weight of the latest change in a page's mean size
_MOST_FIELDS = 64
_REPORTED_FAILURES = 3


class Outcome:
    """Updates `visit.page` and `visit.record` in place."""

    def __init__(self, visit: Visit, context: Context, callbacks: Callbacks) -> None:
        self._visit, self._context, self._callbacks = visit, context, callbacks
        self._page, self._record, self._output = visit.page, visit.record, visit.output
        self._links: bytes | None = None
        self._items: bytes | None = None
        self.lost_links = False
        self.delivers = False
        self._conclude()

    def write(self) -> Write:
        page, record = self._page.dump(), self._record.dump()
        return Write(self._visit.key, page, record, self._links, self._items)

    @property
    def keeps_failing(self) -> bool:
        return self._page.failures >= _REPORTED_FAILURES and not self._page.has(Flag.GONE)

    def _conclude(self) -> None:
        visit, page, record, output = self._visit, self._page, self._record, self._output
        answered = True
        page.set(Flag.DUE | Flag.CHANGED, False)
        if visit.not_modified:
            answered = False
            record.not_modified += 1
            page.failures = 0
            self._observe(changed=False)
        elif visit.status == "unavailable" or output.incomplete:
            answered = bool(output.items)
            self._unavailable()
        elif output.error:
            self._failed()
        elif visit.status == "gone":
            self._gone()
        else:
            self._usable()
        if output.items:
            page.set(Flag.EVER_ITEMS)
        if output.links or output.followers:
            page.set(Flag.EVER_REQUESTS)
        if self.delivers:
            page.delivery, record.news = self._context.deliveries.current, visit.status
        page.attempted, page.run = visit.time, self._context.run.id
        page.worker = self._context.worker if answered else 0
        record.status, record.reason = (
            visit.status,
            output.error or output.incomplete or visit.reason,
        )

    def _usable(self) -> None:
        visit, page, record, output = self._visit, self._page, self._record, self._output
        verdict, first = visit.verdict, not visit.known
        fields = _field_digests(output.items)
        # The status may only repeat news that was not delivered. The rate learns what was seen.
        seen = verdict.status == "changed" if verdict else visit.status == "changed"
        items_differ = not seen and not first and self._items_differ(fields)
        if verdict:
            record.fingerprint, record.template = verdict.fingerprint, verdict.template
        elif visit.landing != page.landing or not visit.landing:
            record.fingerprint = b""
        if seen and verdict:
            record.change_reason, record.regions = verdict.reason, verdict.regions
            record.change_size = verdict.size
            mean = verdict.size if page.size < 0 else page.size
            page.size = mean + _SIZE_MEMORY * (verdict.size - mean)
        elif items_differ:
            record.change_reason, record.regions = "The spider's items differed.", ()
        self._context.impacts.note(visit, changed=seen)
        self._observe(changed=seen or items_differ or page.has(Flag.GONE))
        record.etag, record.last_modified = visit.etag, visit.last_modified
        record.downloaded, record.not_modified, record.fields = visit.time, 0, fields
        page.landing, page.failures = visit.landing, 0
        page.set(Flag.GONE, False)
        page.set(Flag.FIRST, visit.status == "new")
        only_lists = not output.items and (output.links or page.has(Flag.LISTS))
        page.set(
            Flag.LISTS, (only_lists and visit.landing not in output.links) or output.lists_untracked
        )
        page.set(Flag.LOGIN, self._is_login_step())
        page.set(Flag.NEEDS_CALLBACK, output.needs_callback or output.followers)
        self._keep_output(news=visit.status != "unchanged" or items_differ)

    def _gone(self) -> None:
        visit, page = self._visit, self._page
        news = not page.has(Flag.GONE)
        if news and visit.known:
            self._observe(changed=True)
        page.failures = 1 if news else min(page.failures + 1, 255)
        page.set(Flag.GONE)
        page.set(Flag.FIRST, False)
        if visit.soft:
            # What the spider made of another page is not this page's output.
            self._output.items, self._output.links = [], set()
        self._keep_output(news=news and visit.known)

    def _unavailable(self) -> None:
        visit, page, output = self._visit, self._page, self._output
        self._note_failure()
        if visit.refused:
            self._store_items([])
            self._store_links(set())
        elif not visit.known:
            page.set(Flag.HAS_ITEMS, output.items)
            page.set(Flag.ITEMS_STORED, False)

    def _failed(self) -> None:
        """The version is not taken, so the next fetch finds the same change again."""
        self._note_failure()
        self._store_items(self._output.items)
        self._record.etag = self._record.last_modified = b""

    def _note_failure(self) -> None:
        visit, page, output = self._visit, self._page, self._output
        page.failures = min(page.failures + 1, 255)
        if visit.status == "changed" or (output.error and output.emitted and self._only_changes):
            page.set(Flag.OWED)
        if output.emitted:
            # Consumers now hold something else than the last version.
            self._record.items = b""
        self._store_links(output.links.union(unpack_keys(visit.stored_links)))

    def _keep_output(self, *, news: bool) -> None:
        visit, page, output = self._visit, self._page, self._output
        self._record.items = pack_keys({item.digest for item in output.items})
        self.delivers = news or visit.undelivered or (self._only_changes and output.emitted > 0)
        # Items were dropped for a delivery that this one would hide, should that one fail.
        hides = visit.unconfirmed and page.delivery != self._context.deliveries.current
        owed = self.delivers and hides and output.emitted < len(output.items)
        if owed:
            self._record.items = b""
        page.set(Flag.OWED, owed)
        page.set(Flag.OUTDATED, output.redo)
        page.code = page.request_code = self._context.code
        self._store_items(output.items)
        self._store_links(output.links)

    @property
    def _only_changes(self) -> bool:
        return self._context.config.emit == "changed"

    def _store_items(self, items: list[Item]) -> None:
        page, record = self._page, self._record
        data = [item.data for item in items if item.data is not None]
        storable = bool(items) and len(data) == len(items)
        blob = values.encode(StoredItems(record.url, data)) if storable else b""
        digest = xxh3_64_intdigest(blob) if blob else 0
        if digest != record.stored or page.has(Flag.ITEMS_STORED) != storable:
            self._items, record.stored = blob, digest
        page.set(Flag.HAS_ITEMS, items)
        page.set(Flag.ITEMS_STORED, storable)

    def _store_links(self, links: set[int]) -> None:
        stored, packed = self._visit.stored_links, pack_keys(links)
        self._page.set(Flag.HAS_LINKS, links)
        if packed != stored:
            self._links = packed
            self.lost_links = not links.issuperset(unpack_keys(stored))

    def _observe(self, *, changed: bool) -> None:
        visit, page, record = self._visit, self._page, self._record
        traits = Traits(record.url, record.kind, page.depth, record.template, record.cluster)
        modified = (
            parse_date(visit.last_modified.decode("latin-1")) if visit.last_modified else None
        )
        if not visit.known:
            page.history = begin(traits, visit.time, modified)
            page.set(Flag.SEEN)
        elif changed or not visit.cached:
            new_links = self._output.new_links
            page.history = observe(
                page.history,
                traits,
                visit.time,
                changed=changed,
                modified=modified,
                new_links=new_links,
            )
        page.set(Flag.CHANGED, changed)

    def _items_differ(self, fields: dict[str, int]) -> bool:
        visit, page, record = self._visit, self._page, self._record
        if (
            not visit.verdict
            or page.has(Flag.OUTDATED | Flag.GONE)
            or page.code != self._context.code
        ):
            return False
        differ = self._callbacks.differ(record.kind, record.fields, fields)
        # Other items from the very same bytes say nothing about the page.
        return differ and (self._output.followers > 0 or not visit.verdict.identical)

    def _is_login_step(self) -> bool:
        visit, output = self._visit, self._output
        if visit.brood is None:
            return self._page.has(Flag.LOGIN) and not output.items
        form = bool(visit.verdict and visit.verdict.login_form)
        if form and output.posts:
            return True
        if output.items or self._page.has(Flag.EVER_ITEMS) or visit.brood.size > 1:
            return False
        return form or visit.sets_cookie or output.posts > 0 or len(output.links) == 1


def _field_digests(items: list[Item]) -> dict[str, int]:
    """One digest for each field, whatever the order of the items."""
    digests: dict[str, int] = {}
    for item in items:
        for name, digest in item.fields.items():
            # Items whose keys are data would otherwise make the record as large as the page.
            if len(item.fields) > _MOST_FIELDS:
                name, digest = "", digest ^ zlib.crc32(name.encode(errors="replace"))
            digests[name] = (digests.get(name, 0) + digest) & 0xFFFFFFFF
    return digests
