"""Notices many known pages suddenly landing on the same page, as after an expired login.

One such page has moved or is gone. Many of them are unavailable. The first cannot know which it
is, so its commit is held back until the others have had time to show.
"""

import time
from collections import Counter
from dataclasses import dataclass, field

from scrapy_freshness import urls
from scrapy_freshness.frontier.visit import Download, Visit
from scrapy_freshness.pages.page import Flag

_REWRITTEN = 0.7  # the size of a change that may be another page altogether
_STREAK = 10
_PERSISTENT = 4  # failures, after which a page is believed if the rest of its site works
_MEMORY_SECONDS = 600.0

_Place = tuple[str, int]  # ("landing", key) or ("content", digest)


@dataclass
class _Tally:
    """One host's recent revisits."""

    revisits: int = 0
    ordinary: int = 0
    places: Counter[_Place] = field(default_factory=Counter)
    streak: Counter[_Place] = field(default_factory=Counter)
    in_outage: set[_Place] = field(default_factory=set)

    def is_outage(self, place: _Place) -> bool:
        count = self.places[place]
        share = count / max(self.revisits, 1)
        return (
            place in self.in_outage or (count >= 2 and share > 0.5) or (count >= 5 and share > 0.2)
        )


class OutageDetector:
    def __init__(self) -> None:
        self.locked_out = False  # whether a page has fared as it would after an expired login
        self._tallies: dict[str, _Tally] = {}
        self._suspects: dict[Visit, tuple[_Tally, _Place]] = {}
        self._held: dict[Visit, float] = {}
        self._since = time.monotonic()

    def watch(self, visit: Visit, download: Download) -> None:
        """Count a download that has its status, and overrule that if the outage is plain."""
        self._suspects.pop(visit, None)  # a callback may have asked for a retry
        if not visit.known or visit.passive or download.status == "unavailable":
            return
        tally = self._tallies.setdefault(urls.host(visit.url), _Tally())
        tally.revisits += 1
        place = _place(visit, download)
        if place is None:
            tally.ordinary += not visit.entry
            tally.streak.clear()
            return
        tally.places[place] += 1
        tally.streak[place] += 1
        if tally.streak[place] >= _STREAK:
            tally.in_outage.add(place)
        self._suspects[visit] = tally, place
        if place in tally.in_outage:
            self._overrule(visit)

    def hold(self, visit: Visit) -> bool:
        """Keep a finished visit back, if it needs company to be judged."""
        if visit in self._suspects:
            self._held[visit] = time.monotonic()
        return visit in self._suspects

    def judge_now(self, visit: Visit) -> None:
        """Give a visit its final status without waiting for others."""
        if visit in self._suspects:
            tally, place = self._suspects[visit]
            if tally.is_outage(place):
                self._overrule(visit)
            del self._suspects[visit]

    def release(self, older_than: float = 0.0, *, only_plain: bool = False) -> list[Visit]:
        """Held visits, with their final status. Plain ones are lone rewrites."""
        released = []
        for visit, since in list(self._held.items()):
            tally, place = self._suspects[visit]
            lone = place[0] == "content" and tally.places[place] == 1
            lone &= not (visit.download and visit.download.soft)
            if time.monotonic() - since < older_than or (only_plain and not lone):
                continue
            self.judge_now(visit)
            del self._held[visit]
            released.append(visit)
        if time.monotonic() - self._since > _MEMORY_SECONDS:
            self._tallies, self._since = {}, time.monotonic()
        return released

    def _overrule(self, visit: Visit) -> None:
        tally, _ = self._suspects[visit]
        assert visit.download
        if visit.page.failures < _PERSISTENT or not tally.ordinary:
            visit.download.status, self.locked_out = "unavailable", True
            visit.download.reason = "It is one of many pages that suddenly land on the same page."


def _place(visit: Visit, download: Download) -> _Place | None:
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
    return None
