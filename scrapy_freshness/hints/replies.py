"""What one reply says of a source: its listing, its parts, and whether it is worth its requests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_freshness import urls
from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.sitemaps import Index, read_index
from scrapy_freshness.hints.sources import LONG_PAUSE, PROVEN, Part, Source, latest_meaning
from scrapy_freshness.model import Listing, SourceReliability
from scrapy_freshness.model.arrays import Floats
from scrapy_freshness.units import DAY

_FEWEST_PAGES = 8  # fewer would be downloaded less often than a source that is read in every run
_FEWEST_CHEAP_PAGES = 2  # for a part that is configured, or read only when its index says so
_MOST_PARTS, _LONGEST_URL = 10_000, 2048
_RESTLESS_SHARE, _RESTLESS_READINGS = 0.9, 3
_FEWEST_CHECKS, _LEAST_PRECISION, _LEAST_RECALL = 50, 0.5, 0.25
_SHORT_PAUSE, _LONGEST_PAUSE = 3 * DAY, 180 * DAY
_PASSING = frozenset({0, 408, 429})


class Reply(NamedTuple):
    status: int  # 0 if the download failed
    url: str = ""
    body: bytes = b""
    etag: bytes = b""
    last_modified: bytes = b""
    location: str = ""  # absolute
    error: str = ""


@dataclass
class Ask:
    """A request of the add-on's own. Whoever sends it fills in the reply."""

    url: str
    configured: bool
    named: bool = False  # FRESHNESS_SITEMAPS has this very URL
    date: float | None = None  # that its index gives it
    etag: bytes = b""
    last_modified: bytes = b""
    reply: Reply = Reply(0)  # noqa: RUF009


class Replies:
    """Updates sources from the replies of one reading, and gathers listings for the model."""

    def __init__(
        self,
        pages: KnownPages,
        reliabilities: Sequence[SourceReliability],
        redact: Callable[[str], str],
        report: Callable[[Source, str], None],
    ) -> None:
        self.listings: list[Listing] = []
        self.secret_urls: dict[int, str] = {}
        """By address, those of the parts that are not stored."""
        self._pages, self._redact, self._report = pages, redact, report
        self._reliabilities = {(each.kind, each.site): each for each in reliabilities}
        self._covered = np.zeros(len(pages.hosts), bool)

    def take(self, address: int, source: Source, ask: Ask, now: float, known: int) -> None:
        reply, source.asked = ask.reply, now
        try:
            if reply.status == 304 and (ask.etag or ask.last_modified):
                _weigh_date(source, ask.date, changed=False)
                source.failures, source.date = 0, ask.date
                self.hold(address, source, now)
            elif reply.location:
                self.withdraw(address, source, now)
                self._note_download(source, ask, reply.location.encode(), now, known)
                source.kind, source.parts = "redirect", self._parts([(reply.location, np.nan)])
            elif reply.status == 200:
                self._take_index(address, source, ask, now, known)
            else:
                raise InputError(reply.error or f"the server answered {reply.status}")
        except InputError as error:
            self._fail(address, source, ask, str(error), now)
        self._check_reliability(address, source, now)

    def hold(self, address: int, source: Source, now: float) -> None:
        source.read, source.holds = now, source.holds + 1
        self._add_empty(address, source, now, holds=True)

    def withdraw(self, address: int, source: Source, now: float) -> None:
        """Free its pages, which the model follows in one source at a time."""
        self._add_empty(address, source, now, holds=False)
        source.pages = source.digest = 0

    def _add_empty(self, address: int, source: Source, now: float, *, holds: bool) -> None:
        if source.pages and (source.kind == "sitemap" or source.kind == "feed"):
            nothing = np.zeros(0, np.uint64), np.zeros(0)
            self.listings.append(Listing(source.kind, address, source.site, now, *nothing, holds))

    def _take_index(self, address: int, source: Source, ask: Ask, now: float, known: int) -> None:
        index, before = read_index(ask.reply.body, ask.reply.url), source.downloaded
        dates = np.array(index.dates or [date for _, date in index.children], float)
        # Not of the body, which may carry the time at which it was made.
        listed = "\n".join(index.urls or [url for url, _ in index.children])
        contents = listed.encode(errors="replace") + dates.tobytes()
        self._note_download(source, ask, contents, now, known)
        if index.damage:
            source.etag, source.last_modified, source.date = b"", b"", None
            self._report(source, f"{index.damage}. The entries that could be read are used")
        elif future := np.count_nonzero(dates > now + DAY):
            self._report(source, f"{future} of its dates lie in the future")
        elif ask.named and index.urls and np.isnan(dates).all():
            self._report(source, "it has no dates")
        else:
            source.reported = ""
        if ask.date is not None and len(past := dates[dates <= now]):
            if past.max() > ask.date + 2 * DAY:
                source.date_proofs = -PROVEN
            elif not before and past.max() >= ask.date - DAY:
                source.date_proofs = PROVEN
        if index.children:
            self._add_empty(address, source, now, holds=False)
            source.kind, source.parts = "index", self._parts(index.children)
        else:
            source.kind, source.parts = index.kind, []
            self._take_pages(address, source, ask, index, before)

    def _note_download(
        self, source: Source, ask: Ask, contents: bytes, now: float, known: int
    ) -> None:
        digest, reply = xxh3_64_intdigest(contents), ask.reply
        validators = reply.etag, reply.last_modified
        if digest != source.digest:
            source.changed = now
        if source.digest:
            _weigh_date(source, ask.date, changed=digest != source.digest)
        if digest != source.digest and source.digest:
            source.false_validators = validators == (source.etag, source.last_modified)
        source.etag, source.last_modified = validators
        source.digest, source.date, source.known = digest, ask.date, known
        source.downloaded = source.read = now
        source.failures, source.holds, source.given_up = 0, 0, ""

    def _take_pages(
        self, address: int, source: Source, ask: Ask, index: Index, before: float
    ) -> None:
        """`before` is when it was last downloaded."""
        known, now, dates = self._pages, source.read, np.array(index.dates, float)
        pages, entries, addresses = known.match(index.urls)
        unknown = np.ones(len(dates), bool)
        unknown[entries] = False
        dated = known.counted[pages] & np.isfinite(dates[entries])
        own = pages[dated & ~self._covered[pages]]
        if source.changed == now and before and _have_all_moved(dates[entries][dated], before):
            source.restless += 1
        elif source.changed == now:
            source.restless = 0
        is_cheap = ask.configured or ask.date is not None
        fewest = _FEWEST_CHEAP_PAGES if is_cheap else _FEWEST_PAGES
        if ask.named:
            own = pages[dated]
        elif len(own) < fewest:
            # Its newest entries may be pages that this run has yet to find.
            is_early = not before and (np.abs(dates[unknown] - now) < _SHORT_PAUSE).any()
            if index.urls and not np.isfinite(dates).any():
                cause = "it has no dates"
            elif dated.sum() >= fewest:
                cause = "another source covers its pages"
            else:
                cause = "it covers too few known pages"
            source.restless = 0
            self._give_up(address, source, cause, _SHORT_PAUSE if is_early else LONG_PAUSE)
            return
        elif source.restless >= _RESTLESS_READINGS:
            self._give_up(address, source, "its dates move at every reading", LONG_PAUSE)
            return
        source.pause = 0.0
        self._covered[own] |= not source.restless
        hosts, counts = np.unique(known.hosts[own], return_counts=True)
        source.pages, source.host = len(own), int(hosts[counts.argmax()]) if len(own) else 0
        # The model keeps an unknown entry if the run goes on to find its page.
        addresses = np.concatenate([known.addresses[pages], addresses[unknown]])
        dates = np.concatenate([dates[entries], dates[unknown]])
        self.listings.append(Listing(index.kind, address, source.site, now, addresses, dates))

    def _check_reliability(self, address: int, source: Source, now: float) -> None:
        found = self._reliabilities.get((source.kind, source.site))
        if not found or source.configured or source.given_up:
            return
        # One whose hints are true is kept: a single unannounced mass edit can ruin its recall.
        is_useless = found.precision < _LEAST_PRECISION and found.recall < _LEAST_RECALL
        if is_useless and found.checks >= source.checks + _FEWEST_CHECKS:
            source.checks = found.checks
            self._give_up(address, source, "its dates say little about changes", LONG_PAUSE)

    def _fail(self, address: int, source: Source, ask: Ask, cause: str, now: float) -> None:
        source.failures += 1
        self._report(source, cause)
        may_pass = ask.reply.status in _PASSING or ask.reply.status >= 500
        if source.failures == 1 and source.pages:
            return  # one that has worked gets another chance in the next run
        doubling = min(DAY * 2.0 ** min(source.failures, 5), LONG_PAUSE)
        source.parts = []
        has_promise = may_pass or source.configured or source.read
        self._give_up(address, source, cause, doubling if has_promise else LONG_PAUSE)

    def _give_up(self, address: int, source: Source, cause: str, pause: float) -> None:
        self.withdraw(address, source, source.asked)
        if not source.failures:  # one that has been of no use before rests longer each time
            pause = max(pause, min(2 * source.pause, _LONGEST_PAUSE))
        source.given_up, source.pause = cause, pause

    def _parts(self, children: Sequence[tuple[str, float]]) -> list[Part]:
        parts = []
        for url, date in children[:_MOST_PARTS]:
            if url.startswith(("http://", "https://")) and len(url) <= _LONGEST_URL:
                address, is_secret = urls.address(url), self._redact(url) != url
                if is_secret:
                    self.secret_urls[address] = url
                parts.append(
                    Part(address, "" if is_secret else url, None if np.isnan(date) else date)
                )
        return parts


def _weigh_date(source: Source, date: float | None, *, changed: bool) -> None:
    """Did the date that its index gives it tell whether it has changed?"""
    if date is None or source.date is None:
        return
    if not changed:
        source.date_proofs += 0 <= source.date_proofs < PROVEN
    elif date != source.date:
        source.date_proofs = min(source.date_proofs + PROVEN, PROVEN)
    elif source.has_date(date):
        source.date_proofs = -PROVEN


def _have_all_moved(dates: Floats, since: float) -> bool:
    moved = sum(latest_meaning(date) > since for date in dates.tolist())
    return moved > _RESTLESS_SHARE * len(dates)
