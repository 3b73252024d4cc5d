"""Notices many known pages suddenly faring alike, as after an expired login or a bad deploy.

One page that answers 404, or lands on another, has gone or moved. Many of them are unavailable. The
first cannot know which it is, so its commit is held back until the others have had time to show.
"""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field

from scrapy_freshness import urls
from scrapy_freshness.frontier.visit import Download, Visit
from scrapy_freshness.pages.page import Flag, unpack_keys
from scrapy_freshness.pages.reasons import FetchReason

logger = logging.getLogger(__name__)

_REWRITTEN = 0.7  # the size of a change that may be another page altogether
_STREAK = 10
_PERSISTENT = 4  # failures, after which a page is believed if the rest of its site works
_MEMORY_SECONDS = 600.0
_MOST_HELD_BYTES = 32 << 20  # of bodies: after a redesign, every page is a suspect

_Fate = tuple[str, int]  # ("landing", key), ("content", digest) or _NOT_FOUND
_NOT_FOUND = "not found", 0


@dataclass
class _Tally:
    """One host's recent revisits."""

    revisits: int = 0
    ordinary: int = 0
    sampled: int = 0
    sampled_missing: int = 0  # those that answer 404
    cut_off: int = 0  # links on the lists that answer 404
    fates: Counter[_Fate] = field(default_factory=Counter)
    streak: Counter[_Fate] = field(default_factory=Counter)
    outages: set[_Fate] = field(default_factory=set)

    def is_outage(self, fate: _Fate) -> bool:
        count = self.fates[fate]
        share = count / max(self.revisits, 1)
        if fate == _NOT_FOUND:  # pages are deleted every day, and often several at once
            is_widespread = self.sampled_missing >= max(4, 0.2 * self.sampled)
            return is_widespread or (count >= 2 and count + self.cut_off >= 5 and share > 0.5)
        return fate in self.outages or (count >= 2 and share > 0.5) or (count >= 5 and share > 0.2)


class OutageDetector:
    def __init__(self) -> None:
        self.locked_out = False  # whether a page has fared as it would after an expired login
        self._tallies: dict[str, _Tally] = {}
        self._suspects: dict[Visit, tuple[_Tally, _Fate]] = {}
        self._held: dict[Visit, float] = {}
        self._error_pages: set[int] = set()  # where the addresses of deleted pages lead
        self._reported: set[str] = set()
        self._since = time.monotonic()

    @property
    def has_found_one(self) -> bool:
        return bool(self._reported)

    def watch(self, visit: Visit, download: Download) -> None:
        """Count a download that has its status, and overrule that if the outage is plain."""
        self._suspects.pop(visit, None)  # a callback may have asked for a retry
        if download.status == "gone" and download.landing:
            self._error_pages.add(download.landing)
        if not visit.known or visit.passive or download.status == "unavailable":
            return
        fate = _fate(visit, download)
        if fate == _NOT_FOUND and visit.reason in (FetchReason.HINTED, FetchReason.UNLINKED):
            return  # it has lost its links, or left its sitemap, so this is no surprise
        tally = self._tallies.setdefault(urls.host(visit.url), _Tally())
        tally.revisits += 1
        if visit.reason is FetchReason.SAMPLE:
            tally.sampled += 1
            tally.sampled_missing += fate == _NOT_FOUND
        if fate is None:
            tally.ordinary += not visit.entry
            tally.streak.clear()
            return
        tally.fates[fate] += 1
        # A paginated list that shrinks loses its last pages, and nothing else.
        if fate == _NOT_FOUND and visit.page.has(Flag.LISTS) and not visit.page.series:
            tally.cut_off += len(unpack_keys(visit.stored_links))
        tally.streak[fate] += fate != _NOT_FOUND
        if tally.streak[fate] >= _STREAK:
            tally.outages.add(fate)
        self._suspects[visit] = tally, fate
        if fate in tally.outages:
            self._overrule(visit, download)

    def note_replay(self, visit: Visit) -> None:
        if visit.page.landing and visit.page.has(Flag.GONE):
            self._error_pages.add(visit.page.landing)

    def hold(self, visit: Visit) -> bool:
        """Keep a finished visit back, if it needs company to be judged."""
        if visit in self._suspects:
            self._held[visit] = time.monotonic()
            if (download := visit.download) and download.document:
                download.document = download.document.bare()
        return visit in self._suspects

    def release(self, older_than: float = 0.0, *, only_plain: bool = False) -> list[Visit]:
        """Held visits, with their final status. Plain ones are lone rewrites."""
        released, excess = [], sum(map(_size, self._held)) - _MOST_HELD_BYTES
        for visit, since in list(self._held.items()):
            tally, fate = self._suspects[visit]
            lone = fate[0] == "content" and tally.fates[fate] == 1
            lone &= not (visit.download and visit.download.soft)
            if excess > 0 or (time.monotonic() - since >= older_than and (lone or not only_plain)):
                excess -= _size(visit)
                self.judge_now(visit)
                del self._held[visit]
                released.append(visit)
        if time.monotonic() - self._since > _MEMORY_SECONDS:
            self._tallies, self._error_pages, self._since = {}, set(), time.monotonic()
        return released

    def judge_now(self, visit: Visit) -> None:
        """Give a visit its final status without waiting for others."""
        if visit not in self._suspects or not (download := visit.download):
            return
        tally, fate = self._suspects[visit]
        # Scrapy fetches a redirect's target once, so only one of these pages has seen it.
        if download.landing in self._error_pages and download.status == "changed":
            download.status, download.reason = "gone", "It redirects to the site's not-found page."
        if tally.is_outage(fate):
            self._overrule(visit, download)
        del self._suspects[visit]

    def _overrule(self, visit: Visit, download: Download) -> None:
        tally, fate = self._suspects[visit]
        if visit.page.failures >= _PERSISTENT and tally.ordinary:
            return
        what = "answer 404" if fate == _NOT_FOUND else "land on the same page"
        download.status = "unavailable"
        download.reason = f"It is one of many pages that suddenly {what}."
        self.locked_out = True
        if (host := urls.host(visit.url)) not in self._reported:
            self._reported.add(host)
            logger.warning(
                "Many pages of %s suddenly %s. They count as unavailable, not as gone or changed, "
                "until later runs bear it out.",
                host,
                what,
            )


def _size(visit: Visit) -> int:
    document = visit.download.document if visit.download else None
    return sum(len(each.body) for each in visit.stored) + (len(document.body) if document else 0)


def _fate(visit: Visit, download: Download) -> _Fate | None:
    if download.status == "gone" and visit.page.has(Flag.GONE):
        return None
    if (
        download.landing
        and download.landing != visit.page.landing
        and download.status != "unchanged"
    ):
        return "landing", download.landing
    verdict = download.verdict
    if verdict and (download.soft or (download.status == "changed" and verdict.size >= _REWRITTEN)):
        return "content", verdict.content
    return _NOT_FOUND if download.status == "gone" else None
