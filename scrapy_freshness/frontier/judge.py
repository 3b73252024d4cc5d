"""Gives each download its status. Touches no store, so it runs where the parsed page is."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urlsplit

from scrapy_freshness import urls
from scrapy_freshness.detection import Detector, Document, Selectors, Verdict
from scrapy_freshness.frontier import excerpts
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.outages import OutageDetector
from scrapy_freshness.frontier.visit import Download, Visit
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.pages.page import Flag, Status
from scrapy_freshness.pages.reasons import FetchReason

logger = logging.getLogger(__name__)

_HOME_PATH = re.compile(r"/?|/(index|home|default)(\.\w+)?/?", re.IGNORECASE)
_LANGUAGE = re.compile(r"/[a-z]{2}([-_][a-z]{2})?(?=/)", re.IGNORECASE)
_ABOUT_THE_VISIT = re.compile(r"utm_\w+|ref\w*|from|source|redirect\w*|error\w*|lang\w*|locale")
_NOT_FOUND = frozenset({404, 410})


@dataclass(frozen=True, slots=True)
class Reply:
    """The final response to a page's request."""

    code: int
    document: Document
    landing: int = 0
    etag: bytes = b""
    last_modified: bytes = b""
    cached: bool = False
    previous: Document | None = None  # the stored response that the page's fingerprint describes


class Judge:
    def __init__(self, context: Context, impacts: Impacts) -> None:
        config = context.config
        self.detector = Detector(Selectors(config.content_selectors, config.ignore_selectors))
        self.outages = OutageDetector()
        self._context, self._impacts = context, impacts

    def response(self, visit: Visit, reply: Reply) -> Status:
        status: Status = "changed" if visit.known else "new"
        download = self._start(visit, status, "It could not be judged.")
        if reply.code >= 400:
            download.status = "gone" if reply.code in _NOT_FOUND else "unavailable"
            download.reason = f"The server answered {reply.code}."
        download.landing, download.cached = reply.landing, reply.cached
        download.landing_url = reply.document.url if reply.landing else ""
        download.etag, download.last_modified = reply.etag, reply.last_modified
        if reply.code >= 400 and reply.code not in _NOT_FOUND:
            self._note_lockout(visit, reply.code == 401)
            return self._settle(visit, download)
        with self._guard(visit):
            self._compare(visit, download, reply)
        if (verdict := download.verdict) and not visit.passive:
            download.content = self._impacts.read(
                visit.record, verdict, reply.document, self.detector
            )
            self._note_lockout(visit, verdict.login_form and download.status == "unavailable")
        if download.status != "unavailable":
            self._check_home(visit, download, reply.document.url)
        return self._settle(visit, download)

    def not_modified(self, visit: Visit) -> Status:
        download = self._start(visit, "unchanged", "The server answered 304 Not Modified.")
        download.not_modified, download.landing = True, visit.page.landing
        return self._settle(visit, download)

    def filtered(self, visit: Visit, landing: int, url: str) -> Status:
        """The page redirects to one that Scrapy will not fetch, or not again."""
        status: Status = "changed" if landing != visit.page.landing else "unchanged"
        reason = "It redirects to a page that is fetched by another request, or not at all."
        download = self._start(visit, status if visit.known else "new", reason)
        download.landing = landing
        if visit.page.has(Flag.GONE) and landing == visit.page.landing:
            download.status, download.reason = "gone", visit.record.reason
        self._check_home(visit, download, url)
        return self._settle(visit, download)

    def failure(self, visit: Visit, reason: str) -> Status:
        return self._settle(visit, self._start(visit, "unavailable", reason))

    def quote(self, visit: Visit, hide: Callable[[str], str]) -> None:
        """Call before `complete`. Where no item shows a change, some of its text has to."""
        if not ((download := visit.download) and (old := download.previous)):
            return
        download.previous, new, verdict = None, download.document, download.verdict
        is_secret = FetchReason.SECRET in (visit.obstacle, visit.page.obstacle)
        if new and verdict and not (visit.output.items or is_secret):
            with self._guard(visit):
                blocks = self.detector.differing(old, new, verdict)
                download.excerpt = excerpts.quote(download.time, *blocks, hide)

    def complete(self, visit: Visit) -> None:
        """Call before the commit. Without a stored response, the fingerprint has to hold more."""
        download = visit.download
        if not (download and download.verdict and (document := download.document)):
            return
        download.document, verdict = None, download.verdict
        kept = visit.stored if visit.exchanges is None else visit.exchanges
        if all(each.body != document.body for each in kept):
            with self._guard(visit):
                fingerprint = self.detector.standalone(document, verdict.fingerprint)
                download.verdict = replace(verdict, fingerprint=fingerprint)

    def confirm(self, visit: Visit, verdict: Verdict, *, items_differ: bool) -> None:
        """Teach the detector what the spider made of a download."""
        assert visit.host
        with visit.host.lock, self._guard(visit):
            self.detector.confirm(verdict, visit.host.site, items_differ)

    @contextmanager
    def _guard(self, visit: Visit) -> Iterator[None]:
        """A fault of the detector must not cost a page."""
        try:
            yield
        except Exception:
            logger.exception("Could not judge %s, so it counts as changed.", visit.url)
            self._context.count("errors/detection")

    def _start(self, visit: Visit, status: Status, reason: str) -> Download:
        visit.download = Download(self._context.now(), status, reason)
        return visit.download

    def _note_lockout(self, visit: Visit, asks_for_login: bool) -> None:
        # Also on a retry, since one renewal may fail. The page's back-off bounds how often.
        if asks_for_login and visit.known and not visit.entry:
            self.outages.locked_out = True

    def _compare(self, visit: Visit, download: Download, reply: Reply) -> None:
        assert visit.host
        with visit.host.lock:
            if reply.code in _NOT_FOUND:
                self.detector.learn_not_found(reply.document, visit.host.site)
                return
            verdict = download.verdict = self.detector.judge(
                reply.document, visit.record.fingerprint or None, visit.host.site, reply.previous
            )
            if verdict.status not in ("gone", "unavailable"):
                download.document = reply.document
            download.status, download.reason = verdict.status, verdict.reason
            download.soft = verdict.status == "gone"
            download.previous = reply.previous if verdict.status == "changed" else None
            if download.soft:  # it replaces the stored response, which showed it to be one
                self.detector.learn_not_found(reply.document, visit.host.site)
            if verdict.status == "new" and visit.known:
                same = download.landing and download.landing == visit.page.landing
                download.status = "unchanged" if same else "changed"
                download.reason = "It has no earlier version to compare with."
            elif verdict.status == "changed" and not (verdict.identical or reply.cached):
                self._audit(visit, download)

    def _audit(self, visit: Visit, download: Download) -> None:
        """The page has changed: did its validators say so?"""
        host, record = visit.host, visit.record
        assert host
        trust = host.trust
        if not (record.etag or record.last_modified):
            return
        held, before = trust.holds, copy(trust)
        same_date = not record.etag and download.last_modified == record.last_modified
        if same_date or (record.etag and download.etag == record.etag):
            trust.note_lie()
        elif not held:
            trust.proofs += 1
        elif visit.conditional:
            trust.admits_changes = True
        elif record.not_modified and _is_blind(visit.reason):
            trust.note_surprise()
        host.trust_dirty |= trust != before
        self._context.note_trust(visit.page.host, trust.holds)
        if held and not trust.holds:
            logger.warning(
                "%s has answered 304 for changed pages, so it gets no more validators.",
                host.name,
            )
            self._context.count("validators/distrusted_hosts")

    def _check_home(self, visit: Visit, download: Download, url: str) -> None:
        """Many sites send the address of a deleted page to their home page."""
        page = visit.page
        moved = download.landing and (download.landing != page.landing or page.has(Flag.GONE))
        ends_login = visit.entry and not page.has(Flag.EVER_ITEMS)
        if visit.known and moved and not ends_login and _is_home_of(url, visit.url):
            download.status, download.reason = "gone", "It redirects to the home page."
            download.soft = True

    def _settle(self, visit: Visit, download: Download) -> Status:
        if visit.page.has(Flag.GONE) and download.status == "unchanged":
            download.status, download.reason = "changed", "It is back."
        self.outages.watch(visit, download)
        # News that may have reached nobody is news again.
        news, status = visit.news, download.status
        if (news == "new" and status in ("changed", "unchanged")) or (
            news == "changed" and status == "unchanged"
        ):
            download.status, download.reason = news, "Its last version may not have been delivered."
        return download.status


def _is_blind(reason: FetchReason | None) -> bool:
    """Whether a download was one of a few, made without any sign of a change."""
    is_revisit = reason is not None and reason.role == "revisited"
    return is_revisit and reason not in (FetchReason.FULL, FetchReason.HINTED)


def _is_home_of(url: str, page: str) -> bool:
    """Whether `url` is the root of its site, or of the language that `page` lies under."""
    target, source = urlsplit(url), urlsplit(page)
    if any(not _ABOUT_THE_VISIT.fullmatch(name) for name, _ in parse_qsl(target.query)):
        return False
    language = match[0] if (match := _LANGUAGE.match(source.path)) else ""
    is_root = _HOME_PATH.fullmatch(target.path.removeprefix(language))
    was_root = _HOME_PATH.fullmatch(source.path.removeprefix(language)) and not source.query
    return bool(is_root and not was_root) and urls.address(url) != urls.address(page)
