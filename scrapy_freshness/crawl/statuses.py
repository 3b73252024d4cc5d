"""Gives each response its status before the spider sees it, and sends the add-on's signals."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response, TextResponse
from twisted.python.failure import Failure

from scrapy_freshness import signals
from scrapy_freshness.crawl import compat, sitemaps
from scrapy_freshness.crawl.documents import document_of
from scrapy_freshness.crawl.records import (
    FETCHED,
    STATUS,
    TRY_AGAIN,
    Answer,
    CrawlVisit,
    Fetch,
    Stage,
)
from scrapy_freshness.crawl.watching import WatchedFlags, WatchedMeta
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.judge import Judge
from scrapy_freshness.frontier.visit import Download, State, Visit
from scrapy_freshness.pages.page import ELSEWHERE, Flag, Status
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.serialization import UnstorableError, responses, stand_ins

_SIGNALS = {"new": signals.page_new, "changed": signals.page_changed, "gone": signals.page_gone}
_PLAIN_ATTRIBUTES = frozenset(TextResponse.attributes)


class Statuses:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        judge: Judge,
        differs: Callable[[CrawlVisit], bool],
    ) -> None:
        """`differs` says whether a download's items are other than the page last gave."""
        self._differs = differs
        self._crawler, self._context, self._now = crawler, context, context.now
        self._judge = judge

    def give(self, fetch: Fetch, response: Response) -> bool:
        """Give a response its status. False for a 304 without a stored response."""
        visit, request = fetch.visit, response.request or fetch.request
        if fetch.is_follow_up:
            if response.status in TRY_AGAIN or "dataloss" in response.flags:
                visit.incomplete = f"A follow-up request got {response.status}."
        elif visit.key:
            request.meta[STATUS] = status = self._status(fetch, response)
            if not visit.reached_spider:
                return False
            if status == "gone" and visit.download:
                # It may turn out to be one of many. A copy counts against no limit meanwhile.
                visit.unannounced = (response.replace(),)
            else:
                self._announce(visit, status, response)
        visit.is_answered |= response.status < 400 and not fetch.is_follow_up
        request.meta[FETCHED] = visit.download.time if visit.download else self._now()
        if fetch.answer is Answer.REPLAY:
            request.meta.update(
                {STATUS: request.meta.get(STATUS, "unchanged"), FETCHED: visit.page.visited}
            )
            response.flags = WatchedFlags(response.flags)
        if fetch.exchange and fetch.exchange.added_meta:
            compat.replace_meta(
                request, WatchedMeta(request.meta, fetch.exchange.added_meta, fetch)
            )
        return True

    def give_for_failure(self, fetch: Fetch, failure: Failure) -> None:
        """Note a download that has failed, or that Scrapy has refused to make."""
        visit, is_refused = fetch.visit, isinstance(failure.value, IgnoreRequest)
        # Only the error's name is kept: its text may hold the URL, and that a secret.
        detail = f"The download failed with {type(failure.value).__name__}."
        if fetch.is_follow_up:
            if not is_refused:
                visit.incomplete = f"A follow-up request failed. {detail}"
        elif visit.key:
            if is_refused and fetch.stage < Stage.DOWNLOADER:
                visit.obstacle, visit.is_replay, visit.unused = FetchReason.REFUSED, False, []
                detail = "robots.txt or a middleware refuses it."
            fetch.request.meta[STATUS] = self._judge.settle(
                visit, Download(self._now(), detail=detail)
            )

    def give_for_dropped(self, fetch: Fetch) -> None:
        """Note that Scrapy has filtered a request's redirect."""
        visit, key = fetch.visit, fetch.redirect_key or ELSEWHERE
        if fetch.is_follow_up:
            if visit.page.items and not visit.is_replay:
                visit.incomplete = "A follow-up request was redirected and dropped."
        elif visit.key:
            visit.links |= {key} - {ELSEWHERE}
            if not visit.is_replay:
                self._judge.dropped_redirect(visit, key, fetch.request.url)
                visit.unannounced = (None,)
            elif visit.unused:  # another page has the target now, and this copy would go stale
                visit.exchanges = list(visit.used)

    def revise(self, visit: CrawlVisit) -> None:
        """Let the output of an ended visit decide its status, where it had no body to judge."""
        if not (download := visit.download) or visit.is_replay or visit.problem:
            return
        is_blank = visit.is_answered and visit.used and not any(each.body for each in visit.used)
        has_data = any(2 * len(item.empty) < len(item.fields) for item in visit.items)
        if visit.failed and is_blank and has_data and _may_lack_a_body(visit):
            download.is_bodiless = True
            self._judge.response(visit, download, 200, _stand_in(visit))
            visit.unannounced = (None,)
        elif download.is_bodiless and download.status == "unchanged" and self._differs(visit):
            download.status, download.detail = "changed", "The spider's output differs."
            visit.unannounced = (None,)

    def is_gone(self, visit: Visit, response: Response) -> bool:
        """Judge a response that no callback gets, and announce only that its page is gone."""
        download = Download(self._now())
        if response.url != visit.url and not visit.page.redirect_key:
            download.redirect_key, download.redirect_url = ELSEWHERE, response.url
        self._judge.response(visit, download, response.status, document_of(response))
        self._judge.outages.settle(visit)
        if download.status == "gone":
            self.announce_final(visit, response)
        return download.status == "gone"

    def announce_final(self, visit: Visit, *responses: Response | None) -> None:
        """Send the signal that has waited for the visit's final status, if one has."""
        if visit.download and responses:
            self._announce(visit, visit.download.status, *responses)

    def _status(self, fetch: Fetch, response: Response) -> Status:
        visit, page, download = fetch.visit, fetch.visit.page, Download(self._now())
        if visit.is_replay:
            if page.has(Flag.GONE):
                self._judge.outages.note_gone(page.redirect_key)
            return visit.pending_status or "unchanged"
        if fetch.answer is Answer.NOT_MODIFIED:
            self._context.count("requests/not_modified")
            download.status, download.detail = "unchanged", "The server answered 304 Not Modified."
            download.not_modified, download.redirect_key = True, page.redirect_key
            self._judge.settle(visit, download)
        elif "dataloss" in response.flags:
            download.detail = "The response was cut short."
            self._judge.settle(visit, download)
        else:
            is_bodiless = self._is_bodiless(fetch, response)
            document = _stand_in(visit) if is_bodiless else document_of(response)
            download = Download(
                download.time,
                redirect_key=fetch.redirect_key,
                redirect_url=document.url if fetch.redirect_key else "",
                etag=sitemaps.validator(response, b"ETag"),
                last_modified=sitemaps.validator(response, b"Last-Modified"),
                cached="cached" in response.flags,
                is_bodiless=is_bodiless,
                previous=self._previous(fetch, response),
            )
            self._judge.response(visit, download, response.status, document)
        return download.status

    def _is_bodiless(self, fetch: Fetch, response: Response) -> bool:
        """Whether the page's data comes outside its body: from a middleware, or an API."""
        visit = fetch.visit
        if response.body or response.status != 200:
            return False
        is_placeholder = fetch.exchange and fetch.exchange.is_placeholder
        holds_more = not _PLAIN_ATTRIBUTES.issuperset(response.attributes)
        was_so = self._judge.detector.describes(visit.record.fingerprint, _stand_in(visit).body)
        return bool(is_placeholder or was_so or (holds_more and _may_lack_a_body(visit)))

    def _previous(self, fetch: Fetch, response: Response) -> Document | None:
        """The stored response that the page's fingerprint describes, unless it is the same."""
        visit, describes = fetch.visit, self._judge.detector.describes
        own = next((each for each in visit.stored if each.status < 300), None)
        for stored in visit.stored:
            if stored.body == response.body:
                break
            # With stand-ins for its secrets, a body is no longer the one that was fingerprinted.
            if describes(visit.record.fingerprint, stored.body) or (
                stored is own and stand_ins.MARK.encode() in stored.body
            ):
                with suppress(UnstorableError):
                    # Without a shared tree, the detector can let go of its own early.
                    return replace(document_of(responses.thaw(stored, fetch.request)), tree=None)
        return None

    def _announce(self, visit: Visit, status: Status, response: Response | None) -> None:
        is_old = not visit.known or (visit.page.has(Flag.GONE) and visit.pending_status != "gone")
        if (
            status not in _SIGNALS
            or visit.state is State.LINKS_ONLY
            or (status == "gone" and is_old)
        ):
            return
        verdict, size, regions = visit.download and visit.download.verdict, 1.0, tuple[str, ...]()
        if verdict and verdict.status == "changed":
            size, regions = verdict.size, verdict.regions
        elif status == "changed" == visit.pending_status:
            size, regions = visit.record.change_size or 1.0, visit.record.regions
        self._crawler.signals.send_catch_log(
            _SIGNALS[status],
            url=visit.url,
            response=response,
            spider=self._crawler.spider,
            size=size,
            regions=regions,
        )


def _stand_in(visit: Visit) -> Document:
    """What the detector gets in place of a body, so that only the output can tell of a change."""
    return Document(visit.url, b"Not downloaded: %d" % visit.key, "text/plain")


def _may_lack_a_body(visit: Visit) -> bool:
    """False for a page that the same request has found with a body: a blank one is a failure."""
    return visit.reason is FetchReason.OTHER_REQUEST or not visit.known
