"""The rules by which a leased page takes in its request, and is asked for with validators."""

from msgspec.structs import replace

from scrapy_freshness import urls
from scrapy_freshness.frontier.visit import Link, State, Visit
from scrapy_freshness.model import host_id
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.units import WEEK

_OF_THE_REQUEST = (
    Flag.START | Flag.IDLE | Flag.NOT_GET | Flag.HAS_REQUEST | Flag.FORCED | Flag.VERSIONED
)
_STAND_IN_RUNS = 3
_AUDIT_AFTER = 4  # 304s in a row, and up to as many again, so that audits are spread out
_EVERY_TIME = FetchReason.ENTRY, FetchReason.FORCED, FetchReason.REPEATED
# A 304 would save little on a hinted page, and a false one would be blamed on the hint.
_UNCONDITIONAL = (
    *(FetchReason.FULL, FetchReason.SAMPLE, FetchReason.HINTED),
    *(FetchReason.UNVERIFIED, FetchReason.UNDELIVERED, FetchReason.OUTDATED, FetchReason.RECHECK),
)
_NEEDS_A_BODY = Flag.FORCED | Flag.GONE | Flag.HAS_FOLLOW_UPS | Flag.ERRED | Flag.REQUESTED


def adopt(link: Link, page: Summary, record: Record, now: float) -> tuple[Summary, Record]:
    """The page and its record, with what the spider's request says of them."""
    options, flags = link.options, page.flags & ~_OF_THE_REQUEST | link.flags
    if record.url != link.url or not page.address:
        page = replace(page, address=urls.address(link.url), host=host_id(urls.host(link.url)))
    flags |= Flag.FORCED * options.force | Flag.VERSIONED * bool(options.version)
    return replace(
        page,
        flags=flags | Flag.HAS_REQUEST * bool(link.request),
        parent=link.parent,
        depth=min(max(link.depth, 0), 0xFFFF),
        cb_data_digest=link.cb_data_digest,
        importance=options.importance,
        max_interval=options.max_interval,
        attempted=page.attempted or now,
    ), replace(
        record,
        url=link.url,
        callback_name=link.callback_name,
        cluster=options.cluster,
        request=link.request,  # an older one would be out of date when a later mode needs it
        unstorable=link.unstorable,
    )


def is_due_again(visit: Visit, page: Summary) -> bool:
    """Whether a run without an end answers a page that it has answered before."""
    link = visit.link
    if link is None or visit.demand.pick in _EVERY_TIME or visit.is_in_reading:
        return True
    if is_outdated(link, page):
        return True
    # Several pages may yield a request, each with its own cb_kwargs. One of them decides.
    is_new_data = link.parent == page.parent and link.cb_data_digest != page.cb_data_digest
    return is_new_data and not page.has(Flag.QUEUED)


def is_outdated(link: Link, page: Summary) -> bool:
    """Whether a request shows that the stored response is of an earlier version of its page.

    A changed row is only a hint, unless the spider passes its data on, to be joined with the page.
    """
    if link.options.version:
        return link.options.version != page.version
    is_other_row = link.row and page.version not in (0, link.row)
    return bool(is_other_row and link.cb_data_digest != page.cb_data_digest)


def has_failed_for_long(page: Summary, record: Record, now: float) -> bool:
    """Whether a failing page's last good response is too old to stand in for it."""
    is_long = page.failures >= _STAND_IN_RUNS and 0 < record.failing_since < now - WEEK
    return is_long and not page.has(Flag.GONE)


def obstacle(visit: Visit, now: float, *, only_changes: bool) -> int:
    """The page's obstacle to a replay at this moment. A new signature alone is no change."""
    is_lapsing = 0 < visit.record.renew_at <= now and not only_changes
    return visit.page.obstacle or FetchReason.LAPSING * is_lapsing


def may_validate(visit: Visit, now: float, max_interval: float) -> bool:
    """Whether the page's download may carry its ETag and Last-Modified."""
    page, record, reason = visit.page, visit.record, visit.reason
    if not (reason.is_download and (record.etag or record.last_modified)) or record.renew_at:
        return False
    if visit.entry or visit.state is State.LINKS_ONLY or reason in _UNCONDITIONAL:
        return False
    # After a failure, the first healthy run is to be whole, and has no sample to check it.
    if page.has(_NEEDS_A_BODY) or page.failures or not visit.host.trust.holds:
        return False
    # A 304 gives the stored response. Only a page that might have been skipped needs none.
    if page.obstacle and (not reason.is_revisit or visit.pending_status):
        return False
    # Now and then a "not modified" is put to the test.
    overdue = abs(now - record.downloaded) > (page.max_interval or max_interval)
    return record.not_modified < (1 if overdue else _AUDIT_AFTER + visit.key % _AUDIT_AFTER)
