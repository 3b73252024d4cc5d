"""Gives each fetch its status. Touches no store, so it runs where the parsed page is."""

import logging
import re
from dataclasses import dataclass

from scrapy_freshness.detection import Detector, Document, Selectors
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.crowds import Crowds
from scrapy_freshness.pages.page import Flag, Status
from scrapy_freshness.frontier.visit import Visit

logger = logging.getLogger(__name__)

_HOME = re.compile(
    r"[^/]*//[^/]*(/[a-z]{2}([-_][a-z]{2})?)?(/|/(index|home)(\.\w+)?/?)?(\?.*)?", re.I
)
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


class Judge:
    def __init__(self, context: Context, crowds: Crowds) -> None:
        config = context.config
        self.detector = Detector(Selectors(config.content_selectors, config.ignore_selectors))
        self._context = context
        self._crowds = crowds

    def response(self, visit: Visit, reply: Reply) -> Status:
        visit.landing, visit.cached = reply.landing, reply.cached
        visit.etag, visit.last_modified = reply.etag, reply.last_modified
        if reply.code >= 400 and reply.code not in _NOT_FOUND:
            self._note_lockout(visit, reply.code == 401)
            return self.failure(visit, f"The server answered {reply.code}.")
        try:
            with visit.host.lock:
                status, reason = self._compare(visit, reply)
        except Exception:
            logger.exception("Could not judge %s, so it counts as changed.", visit.record.url)
            self._context.count("errors/detection")
            status, reason = "changed" if visit.known else "new", "It could not be judged."
            if reply.code in _NOT_FOUND:
                status = "gone"
        self._context.impacts.read(visit, reply.document, self.detector)
        form = bool(visit.verdict and visit.verdict.login_form)
        self._note_lockout(visit, form and status == "unavailable")
        if status != "unavailable" and self._sent_home(visit, reply.document.url):
            visit.soft = True
            status, reason = "gone", "It redirects to the home page."
        return self._decide(visit, status, reason)

    def not_modified(self, visit: Visit) -> Status:
        visit.not_modified, visit.landing = True, visit.page.landing
        return self._decide(visit, "unchanged", "The server answered 304 Not Modified.")

    def filtered(self, visit: Visit, landing: int, url: str) -> Status:
        """The page redirects to one that Scrapy will not fetch, or not again."""
        visit.landing = landing
        if self._sent_home(visit, url):
            visit.soft = True
            return self._decide(visit, "gone", "It redirects to the home page.")
        status: Status = "changed" if landing != visit.page.landing else "unchanged"
        reason = "It redirects to a page that is fetched by another request, or not at all."
        return self._decide(visit, status if visit.known else "new", reason)

    def failure(self, visit: Visit, reason: str) -> Status:
        return self._decide(visit, "unavailable", reason)

    def _note_lockout(self, visit: Visit, asks_for_login: bool) -> None:
        # Also on a retry, since one renewal may fail. The page's back-off bounds how often.
        if asks_for_login and visit.known and not visit.entry:
            self._crowds.locked_out = True

    def _compare(self, visit: Visit, reply: Reply) -> tuple[Status, str]:
        site, record = visit.host.site, visit.record
        if reply.code in _NOT_FOUND:
            self.detector.learn_not_found(reply.document, site)
            return "gone", f"The server answered {reply.code}."
        verdict = visit.verdict = self.detector.judge(
            reply.document, record.fingerprint or None, site
        )
        if verdict.status == "gone":
            visit.soft = True
        elif verdict.status == "new" and visit.known:
            same = visit.landing and visit.landing == visit.page.landing
            return "unchanged" if same else "changed", "It has no earlier version to compare with."
        elif verdict.status != "unavailable" and not reply.cached:
            self._audit(visit, changed=verdict.status == "changed" and not verdict.identical)
        return verdict.status, verdict.reason

    def _audit(self, visit: Visit, *, changed: bool) -> None:
        host, record, trust = visit.host, visit.record, visit.host.trust
        if not (trust.holds and changed and (record.etag or record.last_modified)):
            return
        same_date = not record.etag and visit.last_modified == record.last_modified
        if same_date or (record.etag and visit.etag == record.etag):
            trust.lied = True
        elif trust.admits_changes:
            return
        elif visit.conditional:
            trust.admits_changes = True
        elif record.not_modified and self._context.config.mode != "full":
            trust.surprises += 1
        host.trust_dirty = True
        if not trust.holds:
            logger.warning(
                "%s calls changed pages unmodified, so it is no longer asked.", host.name
            )
            self._context.count("validators/distrusted_hosts")

    def _sent_home(self, visit: Visit, url: str) -> bool:
        page = visit.page
        moved = visit.landing and visit.landing != page.landing
        return bool(
            visit.known
            and moved
            and not (visit.entry and not page.has(Flag.EVER_ITEMS))  # a login ends there
            and (home := _HOME.fullmatch(url))
            and not re.search(r"[?&](p|id|page|page_id)=", home[6] or "")
            and not _HOME.fullmatch(visit.record.url)
            and url.split("/", 3)[3:] != visit.record.url.split("/", 3)[3:]
        )

    def _decide(self, visit: Visit, status: Status, reason: str) -> Status:
        if status == "unchanged" and visit.page.has(Flag.GONE):
            status, reason = "changed", "It is back."
        elif status == "new" and visit.page.has(Flag.GONE) and visit.known:
            status = "changed"
        visit.time, visit.status, visit.reason = self._context.now(), status, reason
        self._crowds.watch(visit)
        # News that may have reached nobody is news again.
        if visit.undelivered and visit.status in ("changed", "unchanged"):
            news = visit.record.news
            if news == "new" or (news == "changed" and visit.status == "unchanged"):
                visit.status = news
                visit.reason = "Its last version may not have been delivered."
        return visit.status
