"""Notices many known pages suddenly faring alike, as after an expired login or a bad deploy.

One page that answers 404, or lands on another, has gone or moved. Many of them are unavailable. The
first cannot know which it is, so it is a suspect, and its commit waits for the others to show.
"""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from scrapy_freshness import urls
from scrapy_freshness.frontier.health import OUTAGE, Health
from scrapy_freshness.frontier.visit import Download, State, Visit
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role

_REWRITTEN = 0.7  # the size of a change that may be another page altogether
_STREAK = 10
_PERSISTENT = 4  # failures, after which a page is believed if the rest of its site works
_MEMORY_SECONDS = 600.0

_Fate = tuple[str, int]  # ("redirect", key), ("content", digest) or _NOT_FOUND
_NOT_FOUND = "not found", 0


@dataclass
class _Tally:
    """One host's recent revisits. A fate of None is an ordinary answer."""

    fates: Counter[_Fate | None] = field(default_factory=Counter)
    sampled: Counter[_Fate | None] = field(default_factory=Counter)
    streak: Counter[_Fate] = field(default_factory=Counter)
    plain: set[_Fate] = field(default_factory=set)  # the fates that a streak has made outages
    revisits: int = 0  # the sum of `fates`, of which each rewritten page adds one
    works: bool = False  # a page outside the entry chain has given an ordinary answer
    cut_off: int = 0  # links on the lists that answer 404

    def is_outage(self, fate: _Fate) -> bool:
        count, share = self.fates[fate], self.fates[fate] / self.revisits
        if fate == _NOT_FOUND:  # pages are deleted every day, and often several at once
            is_widespread = self.sampled[fate] >= max(3, 0.2 * self.sampled.total())
            return is_widespread or (count >= 2 and count + self.cut_off >= 5 and share > 0.5)
        return fate in self.plain or (count >= 2 and share > 0.5) or (count >= 5 and share > 0.2)


class OutageDetector:
    def __init__(self, health: Health) -> None:
        self._health = health
        self.lockouts = 0
        """How many pages have fared as they would after an expired login."""
        self.suspects: dict[Visit, tuple[_Tally, _Fate]] = {}
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._error_pages: set[int] = set()  # where the addresses of deleted pages lead
        self._login_pages: set[int] = set()
        self._since = time.monotonic()

    def note_lockout(self) -> None:
        self.lockouts += 1

    def note_login_form(self, key: int) -> None:
        self._login_pages.add(key)

    def note_gone(self, redirect_key: int) -> None:
        """A page is gone. If it redirects, that is to the site's not-found page."""
        self._error_pages |= {redirect_key} - {0}

    def watch(self, visit: Visit, download: Download) -> None:
        """Count a download that has its status, and overrule that if the outage is plain."""
        if time.monotonic() - self._since > _MEMORY_SECONDS:
            self._tallies, self._error_pages, self._login_pages = defaultdict(_Tally), set(), set()
            self._since = time.monotonic()
        self.suspects.pop(visit, None)  # a callback may have asked for a retry
        if download.status == "gone":
            self.note_gone(download.redirect_key)
        fate = _fate(visit, download)
        # A page that has lost its links, or left its sitemap, is expected to be gone.
        is_expected = fate == _NOT_FOUND and visit.reason in (
            FetchReason.HINTED,
            FetchReason.UNLINKED,
        )
        # What else has become of an unlinked page is not stored, and so can do no harm.
        is_expected |= visit.reason is FetchReason.UNLINKED and download.status != "gone"
        is_revisit = visit.known and visit.state is State.ANSWERING
        if is_expected or not is_revisit or download.status == "unavailable":
            return
        tally = self._tallies[urls.host(visit.url)]
        tally.fates[fate] += 1
        tally.revisits += 1
        if visit.reason is FetchReason.SAMPLE:
            tally.sampled[fate] += 1
        if fate is None:
            tally.works |= not visit.entry
            tally.streak.clear()
            return
        self.suspects[visit] = tally, fate
        if fate != _NOT_FOUND:
            tally.streak[fate] += 1
        # A paginated list that shrinks loses its last pages, and nothing else.
        elif visit.page.role >= Role.LIST and not visit.page.pagination_id:
            tally.cut_off += len(visit.links_before)
        if tally.streak[fate] >= _STREAK or fate in tally.plain:
            tally.plain.add(fate)
            self._overrule(visit, download, tally, fate)

    def is_lone_rewrite(self, visit: Visit) -> bool:
        """Whether a suspect has only changed a great deal, and no other page in the same way."""
        (tally, fate), verdict = self.suspects[visit], visit.download and visit.download.verdict
        is_changed = verdict is not None and verdict.status != "gone"
        return fate[0] == "content" and tally.fates[fate] == 1 and is_changed

    def settle(self, visit: Visit) -> None:
        """Give a visit its final status, by what the others have shown so far."""
        if (download := visit.download) and visit in self.suspects:
            tally, fate = self.suspects.pop(visit)
            # Scrapy fetches a redirect's target once, so only one of these pages has seen it.
            if download.status == "changed" and download.redirect_key in self._error_pages:
                download.status = "gone"
                download.detail = "It redirects to the site's not-found page."
            if tally.is_outage(fate):
                self._overrule(visit, download, tally, fate)

    def _overrule(self, visit: Visit, download: Download, tally: _Tally, fate: _Fate) -> None:
        if visit.page.failures >= _PERSISTENT and tally.works:
            self._health.believe()
            return
        what = "answer 404" if fate == _NOT_FOUND else "land on the same page"
        download.status = "unavailable"
        download.detail = f"It is one of many pages that suddenly {what}."
        self.note_lockout()
        if download.redirect_key in self._login_pages:
            self._health.lose_session()
        finding = f"Many pages of {(host := urls.host(visit.url))} suddenly {what}."
        meanwhile = "They count as unavailable, not as gone or changed,"
        self._health.doubt(f"{OUTAGE} {host}", finding, meanwhile)


def _fate(visit: Visit, download: Download) -> _Fate | None:
    """What has befallen a page, if many pages could share it in an outage."""
    status, verdict = download.status, download.verdict
    if status == "gone" and visit.page.has(Flag.GONE):
        return None
    if download.redirect_key not in (0, visit.page.redirect_key) and status != "unchanged":
        return "redirect", download.redirect_key
    if verdict and (status == "gone" or (status == "changed" and verdict.size >= _REWRITTEN)):
        return "content", verdict.content
    return _NOT_FOUND if status == "gone" else None
