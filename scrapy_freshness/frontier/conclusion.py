"""What a finished visit makes of its page. Nothing here touches a store."""

from collections.abc import Collection
from email.utils import mktime_tz, parsedate_tz
from math import inf

from scrapy_freshness import urls
from scrapy_freshness.frontier.callbacks import Edition
from scrapy_freshness.frontier.sketches import Fields
from scrapy_freshness.frontier.visit import Download, Visit
from scrapy_freshness.model import Traits, begin, host_id, observe
from scrapy_freshness.pages.page import Flag, Status, pack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import role_of

_OF_A_FAILURE = FetchReason.REFUSED, FetchReason.CUT_SHORT, FetchReason.ERROR_HANDLED
_SIZE_MEMORY = 0.3  # the weight of the latest change in a page's mean size


def conclude(
    visit: Visit, fields: Fields, edition: Edition, *, changed: bool, yielding: Collection[str]
) -> Status | None:
    """Bring the visit's page, record and links up to date. Returns the status that is news.

    `fields` are the digests of its output, which `edition` of the spider has made. `changed` says
    that a downloaded version differs in a way that the schedule is to count. `yielding` names the
    callbacks that have yielded items.
    """
    page, download, news = visit.page, visit.download, visit.pending_status
    page.set(Flag.ERRED, visit.error and (not visit.failed if download else page.has(Flag.ERRED)))
    page.set(Flag.JUST_REBUILT, visit.is_rebuilt)
    page.reason = visit.reason if download else FetchReason.REPLAY
    if download:
        is_old = download.status == ("gone" if page.has(Flag.GONE) else "unchanged")
        news = news if is_old or visit.failed else download.status
        _note_download(visit, download, changed=changed)
    elif visit.is_rebuilt:  # the site's validators are for other rows
        visit.record.etag = visit.record.last_modified = b""
        page.set(Flag.REBUILT)
    if (link := visit.link) and ((download and not visit.failed) or not page.version):
        page.version = (link.options.version if download else 0) or link.row or page.version
    if visit.reached_spider:
        page.set(Flag.SIBLINGS_YIELD, visit.record.callback_name in yielding)
        _note_output(visit, fields, edition, is_itemless=not yielding)
    if visit.failed or visit.error or not visit.reached_spider:
        visit.links.update(visit.links_before)
    page.set(Flag.HAS_LINKS, visit.links)
    return news


def http_date(header: bytes) -> float | None:
    """The Unix time of a date in a header, if it is one."""
    try:
        parts = parsedate_tz(header.decode("latin-1"))
        return parts and float(mktime_tz(parts))
    except (ValueError, OverflowError):
        return None


def _note_download(visit: Visit, download: Download, *, changed: bool) -> None:
    page, record, was_gone = visit.page, visit.record, visit.page.has(Flag.GONE)
    fails_again = visit.failed or (was_gone and download.status == "gone")
    page.set(Flag.INTERRUPTED | Flag.REQUESTED | Flag.DOUBTED | Flag.CHANGED | Flag.FIRST, False)
    page.set(Flag.RECOVERED, page.failures and not fails_again)
    page.failures = min(page.failures + 1, 255) if fails_again else int(download.status == "gone")
    record.failing_since = (record.failing_since or download.time) if visit.failed else 0.0
    page.attempted, record.status = download.time, download.status
    record.reason = visit.problem or download.detail
    if visit.failed:
        return
    if download.not_modified:
        record.not_modified += 1
        _observe(visit, download, changed=changed)
    elif download.status != "gone":
        _take_version(visit, download, changed=changed)
        _observe(visit, download, changed=changed or was_gone)
    # A page that was picked for having lost its links says nothing of the others' rates.
    elif visit.known and not was_gone and visit.reason is not FetchReason.UNLINKED:
        _observe(visit, download, changed=True)
    page.redirect_key = download.redirect_key
    page.set(Flag.NOT_MODIFIED, download.not_modified)
    page.set(Flag.GONE, download.status == "gone")


def _take_version(visit: Visit, download: Download, *, changed: bool) -> None:
    page, record, verdict, url = visit.page, visit.record, download.verdict, download.redirect_url
    looks_changed = (verdict or download).status == "changed"
    if verdict:
        record.fingerprint = verdict.fingerprint
    elif not download.redirect_key or download.redirect_key != page.redirect_key:
        record.fingerprint = b""
    if changed or looks_changed or page.has(Flag.GONE):
        record.excerpt = download.excerpt
    if verdict and looks_changed:
        record.change_reason, record.regions = verdict.reason, verdict.regions
        record.change_size, mean = verdict.size, verdict.size if page.size < 0 else page.size
        page.size = mean + _SIZE_MEMORY * (verdict.size - mean)
    elif changed and not page.has(Flag.GONE):
        record.change_reason, record.regions = "The spider's output differed.", ()
    record.etag, record.last_modified = download.etag, download.last_modified
    record.downloaded, record.not_modified = download.time, 0
    record.titles = download.titles or record.titles
    record.landed = (urls.loose_address(url), host_id(urls.host(url))) if url else None
    expiry = min((each.expiry for each in visit.items if each.expiry > download.time), default=inf)
    record.renew_at = (download.time + expiry) / 2 if expiry < inf else 0.0
    page.set(Flag.FIRST, download.status == "new")
    page.set(Flag.REBUILT, False)


def _observe(visit: Visit, download: Download, *, changed: bool) -> None:
    """Add the download to the page's history, from which the model learns its rate."""
    page, record, modified = visit.page, visit.record, http_date(download.last_modified)
    traits = Traits(record.url, record.callback_name, record.cluster)
    if not visit.known:
        page.history = begin(traits, download.time, modified)
    elif changed or not download.cached:
        page.history = observe(
            page.history,
            traits,
            download.time,
            changed=changed,
            modified=modified,
            new_links=visit.new_links,
        )
    page.set(Flag.SEEN)
    page.set(Flag.CHANGED, changed)


def _note_output(visit: Visit, fields: Fields, edition: Edition, *, is_itemless: bool) -> None:
    """Note what the spider's consumers now hold of the page, and the page's role."""
    page, record, items = visit.page, visit.record, len(visit.items)
    page.set(Flag.EVER_ITEMS, items or page.has(Flag.EVER_ITEMS))
    page.set(Flag.EVER_REQUESTS, visit.links or visit.follow_ups or page.has(Flag.EVER_REQUESTS))
    # Items were held back for another worker's delivery, which may yet fail.
    is_unsure = visit.delivery == "pending" and 0 < visit.emitted.total() < items
    is_spoiled = bool(visit.error or visit.refused or (is_unsure and not visit.failed))
    # After a failed download, only a replay of the last good response gives the whole output.
    is_replayed = visit.has_output and page.obstacle not in _OF_A_FAILURE
    is_whole = not (visit.incomplete or (visit.failed and not is_replayed))
    page.set(Flag.UNDELIVERED, is_spoiled or (visit.pending_status and not is_whole))
    if is_spoiled or not is_whole:
        if visit.emitted or visit.delivery == "lost":
            record.items = b""
        if visit.download and not visit.failed:
            record.sketches = []  # they are not those of the response that is now stored
        return
    # Else Scrapy has dropped its redirect, and another request has its items.
    if visit.has_output or not page.redirect_key or page.has(Flag.GONE):
        record.items = pack_keys({item.digest for item in visit.items} - visit.undelivered)
        record.fields, (record.code, record.version) = fields, edition
        if not visit.failed and (visit.download or record.sketches):  # else it went unchecked
            record.sketches = [item.sketch for item in visit.items]
    page.items, links = min(items, 0xFFFF), len(visit.links - {page.redirect_key})
    has_news = visit.new_links and not page.has(Flag.FIRST)
    is_article = is_itemless and not (visit.is_index or has_news or page.pagination_id)
    page.role = role_of(
        page.role, items, links, visit.listed, login=visit.is_login_step, article=is_article
    )
    page.set(Flag.HAS_FOLLOW_UPS, visit.follow_ups)
