"""Gives each download its status. Touches no store, so it runs where the parsed page is."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

from scrapy_freshness import urls
from scrapy_freshness.detection import Detector, Document, Selectors
from scrapy_freshness.detection.explanation import excerpt
from scrapy_freshness.frontier.admission import has_failed_for_long
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.outages import OutageDetector
from scrapy_freshness.frontier.visit import Download, State, Visit
from scrapy_freshness.hints.titles import page_titles
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.pages.page import Excerpt, Flag, Status
from scrapy_freshness.pages.reasons import FetchReason

logger = logging.getLogger(__name__)

_HOME_PATH = re.compile(r"/?|/(index|home|default)(\.\w+)?/?", re.IGNORECASE)
_LANGUAGE = re.compile(r"/[a-z]{2}([-_][a-z]{2})?(?=/)", re.IGNORECASE)
_ABOUT_THE_VISIT = re.compile(r"utm_\w+|ref\w*|from|source|redirect\w*|error\w*|lang\w*|locale")
_NOT_FOUND, _REFUSED = (404, 410), (401, 403, 451)
_LINES_READ, _LINES_QUOTED, _LINE_WIDTH = 20, 3, 100  # for each side of an excerpt


class Judge:
    def __init__(self, context: Context, impacts: Impacts) -> None:
        config, self._context, self._impacts = context.config, context, impacts
        self.detector = Detector(Selectors(config.content_selectors, config.ignore_selectors))
        self.outages = OutageDetector(context.health)

    def response(self, visit: Visit, download: Download, code: int, document: Document) -> Status:
        """Judge the final response to a page's request, whose HTTP status is `code`."""
        download.detail = f"The server answered {code}."
        if code < 400:
            download.status = "changed" if visit.known else "new"
            download.detail = "It could not be judged."
            with self._guard(visit), visit.host.lock:
                self._compare(visit, download, document)
        elif code in _NOT_FOUND:
            download.status = "gone"
            with self._guard(visit), visit.host.lock:
                self.detector.learn_not_found(document, visit.host.site)
        verdict = download.verdict
        if verdict and visit.state is State.ANSWERING:
            download.content = self._impacts.read(visit.record, verdict, document, self.detector)
        is_locked_out = code == 401 or (verdict and verdict.login_form)
        if verdict and verdict.login_form:
            self.outages.note_login_form(download.redirect_key or visit.key)
        if not (visit.known and visit.state is State.ANSWERING) or visit.entry:
            return self.settle(visit, download)
        health, page = self._context.health, visit.page
        kind = f"{urls.host(visit.url)} {visit.record.callback_name}"
        if download.status != "unavailable":
            health.note_answer(kind)
        elif is_locked_out or code in _REFUSED:
            is_lasting = has_failed_for_long(page, visit.record, download.time) and health.works(
                kind
            )
            if is_lasting or page.has(Flag.GONE):
                download.status, visit.download = "gone", download
                download.detail += " It has long been refused, while its site works."
                return download.status
            health.note_refusal(kind, is_lockout=bool(is_locked_out), is_new=not page.failures)
            if is_locked_out:
                self.outages.note_lockout()
        return self.settle(visit, download)

    def dropped_redirect(self, visit: Visit, key: int, url: str) -> Status:
        """Judge a page that redirects to one that Scrapy will not fetch, or not again."""
        detail = "It redirects to a page that is fetched by another request, or not at all."
        status: Status = "unchanged" if key == visit.page.redirect_key else "changed"
        if status == "unchanged" and visit.page.has(Flag.GONE):
            status, detail = "gone", visit.record.reason
        elif not visit.known:
            status = "new"
        return self.settle(visit, Download(self._context.now(), status, detail, key, url))

    def settle(self, visit: Visit, download: Download) -> Status:
        """Give the visit a download that has a status, and correct that by the page's past."""
        visit.download, page, pending = download, visit.page, visit.pending_status
        has_moved = download.redirect_key != page.redirect_key or page.has(Flag.GONE)
        ends_login = visit.entry and not page.has(Flag.EVER_ITEMS)
        # Many sites send the address of a deleted page to their home page.
        may_be_deleted = visit.known and has_moved and not ends_login and download.redirect_url
        is_answer = download.status != "unavailable"
        if may_be_deleted and is_answer and is_home_of(download.redirect_url, visit.url):
            download.status, download.detail = "gone", "It redirects to the home page."
        if page.has(Flag.GONE) and download.status == "unchanged":
            download.status, download.detail = "changed", "It is back."
        self.outages.watch(visit, download)
        # News that may have reached nobody is news again.
        if pending in ("new", "changed") and download.status in {"changed", "unchanged"} - {
            pending
        }:
            download.status = pending
            download.detail = "Its last version may not have been delivered."
        return download.status

    def complete(self, visit: Visit, hide: Callable[[str], str]) -> None:
        """Take from the visit's documents what its commit needs, and let them go.

        Call once its output is through. `hide` takes the secrets out of a line of text.
        """
        if not ((download := visit.download) and download.verdict and download.document):
            return
        old, new, verdict = download.previous, download.document, download.verdict
        download.previous = download.document = None
        with self._guard(visit):
            # Where no item shows a change, some of its text has to.
            if old and not (visit.items or visit.page.obstacle == FetchReason.SECRET):
                removed, added = (
                    [" ".join(hide(block.text).split()) for block in side[:_LINES_READ]]
                    for side in self.detector.differing(old, new, verdict)
                )
                sides = _quote(removed, added), _quote(added, removed)
                download.excerpt = Excerpt(download.time, *sides) if any(sides) else None
            # Without a stored response to compare with, the fingerprint has to hold more.
            if all(each.body != new.body for each in visit.kept):
                fingerprint = self.detector.standalone(new, verdict.fingerprint)
                download.verdict = replace(verdict, fingerprint=fingerprint)

    def confirm(self, visit: Visit, items_differ: bool) -> None:
        """Teach the detector what the spider made of a download."""
        if visit.download and visit.download.verdict:
            with self._guard(visit), visit.host.lock:
                self.detector.confirm(visit.download.verdict, visit.host.site, items_differ)

    @contextmanager
    def _guard(self, visit: Visit) -> Iterator[None]:
        """Log a fault of the detector, which must not cost a page."""
        try:
            yield
        except Exception:
            logger.exception("Could not judge %s, so it counts as changed.", visit.url)
            self._context.count("errors/detection")

    def _compare(self, visit: Visit, download: Download, document: Document) -> None:
        record, site = visit.record, visit.host.site
        verdict = self.detector.judge(document, record.fingerprint or None, site, download.previous)
        download.verdict, download.status, download.detail = verdict, verdict.status, verdict.reason
        download.document = None if verdict.status in ("gone", "unavailable") else document
        download.previous = download.previous if verdict.status == "changed" else None
        has_titles = verdict.status == "unchanged" and record.titles
        if download.document and document.tree and not has_titles:
            download.titles = page_titles(document)
        if verdict.status == "gone":  # it replaces the stored response, which showed it to be one
            self.detector.learn_not_found(document, site)
        elif verdict.status == "new" and visit.known:
            is_same = download.redirect_key and download.redirect_key == visit.page.redirect_key
            download.status = "unchanged" if is_same else "changed"
            download.detail = "It has no earlier version to compare with."
        elif verdict.status == "changed" and not (verdict.identical or download.cached):
            self._audit_validators(visit, download)

    def _audit_validators(self, visit: Visit, download: Download) -> None:
        """Check whether the validators of a page that has changed said so."""
        record, trust = visit.record, visit.host.trust
        if not (old := record.etag or record.last_modified):
            return
        is_blind = visit.reason.is_revisit and visit.reason not in (
            FetchReason.FULL,
            FetchReason.HINTED,
        )
        held = trust.holds
        trust.note_change(
            hidden=old == (download.etag if record.etag else download.last_modified),
            conditional=visit.conditional,
            after_304=is_blind and record.not_modified > 0,
        )
        if held and not trust.holds:
            logger.warning(
                "%s has answered 304 for changed pages, so it gets no more validators.",
                urls.host(visit.url),
            )
            self._context.count("validators/distrusted_hosts")


def is_home_of(url: str, page: str) -> bool:
    """Whether `url` is the root of its site, or of the language that `page` lies under."""
    target, source = urlsplit(url), urlsplit(page)
    language = match[0] if (match := _LANGUAGE.match(source.path)) else ""
    is_root = _HOME_PATH.fullmatch(target.path.removeprefix(language)) and all(
        _ABOUT_THE_VISIT.fullmatch(name) for name, _ in parse_qsl(target.query)
    )
    was_root = _HOME_PATH.fullmatch(source.path.removeprefix(language)) and not source.query
    return bool(is_root and not was_root and urls.address(url) != urls.address(page))


def _quote(lines: list[str], others: list[str]) -> tuple[str, ...]:
    """The first few of `lines` that are not among the `others`, cut to what differs."""
    own = [line for line in lines if line not in (*others, "")][:_LINES_QUOTED]
    return tuple(
        excerpt(line, others, _LINE_WIDTH).encode(errors="replace").decode() for line in own
    )
