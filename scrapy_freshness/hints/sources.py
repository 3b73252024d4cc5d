"""What is stored of each sitemap and feed, and the rule for backing off from one.

A request for a source is wasted if it fails, or if the source spares too few downloads. Each wasted
request in a row makes the pause before the next one longer, and one that pays ends the pauses.
"""

from bisect import bisect
from typing import Literal

import msgspec

from scrapy_freshness import urls
from scrapy_freshness.model import host_id
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY, HOUR

SOURCES = "hint sources"
LONGEST_PAUSE = 30 * DAY
CLOCK_SLACK = 600.0  # by which the clocks of a fleet may differ
RECHECK = 7 * DAY

_PAUSES = 2 * DAY, 8 * DAY, LONGEST_PAUSE  # after one, two and more wasted requests in a row
_PROVEN = 3  # readings that must agree with an index's date before it is trusted
_FEWEST_HOLDS = 6
_GROWTH = 1.2

SourceKind = Literal["sitemap", "feed", "index", "redirect", "unknown"]
Validators = tuple[bytes, bytes]
"""An ETag and a Last-Modified header. Either may be empty."""


class Part(msgspec.Struct, array_like=True, frozen=True):
    """A link to a source from an index, a redirect or a site."""

    address: int
    url: str  # empty if it holds a secret
    date: float | None = None


class HintSource(msgspec.Struct, omit_defaults=True):
    """A sitemap, a feed, an index of sitemaps, or a redirect to one of these."""

    url: str  # without secrets
    kind: SourceKind = "unknown"
    configured: bool = False  # it is in FRESHNESS_SITEMAPS, or a part of one that is
    parts: list[Part] = []
    pages: int = 0  # the known pages that it dates, or that its parts do
    host: int = 0  # the id of the host of most of them; zero if it has never dated a page
    reported: str = ""  # what was wrong with its last download, so that it is logged only once
    # Backing off
    asked: float = 0.0  # when it was last requested, or vouched for by its index
    pause: float = 0.0  # from then until the next try; zero if the last request paid
    given_up: str = ""  # why; empty while it is in use
    checks: int = 0  # the revisits that had tested its dates when they were last found useless
    # Its last download, which stands in for a new one while the site says that nothing has changed
    downloaded: float = 0.0
    changed: float = 0.0  # when a download last differed from the one before
    digest: int = 0  # zero if there is no download to rely on
    known: int = 0  # how many pages the crawl knew
    holds: int = 0  # readings since, at which it was said to be unchanged
    etag: bytes = b""
    last_modified: bytes = b""
    false_validators: bool = False
    date: float | None = None  # that its index gave it
    date_proofs: int = 0  # readings that agreed with such dates; negative once one did not
    # What a feed has shown of itself
    title_style: int | None = None  # of the names by which most of its entries find their pages
    sections: list[int] = []  # the groups of pages whose changes it tells of
    complete_since: float | None = None  # from when its readings have missed no entry

    @property
    def site(self) -> int:
        """The id of its URL's host, under which the model keeps its reliability."""
        return host_id(urls.host(self.url))

    @property
    def listed_as(self) -> Literal["sitemap", "feed"] | None:
        """The kind under which the model holds its entries, if it does."""
        return self.kind if self.digest and self.kind in ("sitemap", "feed") else None

    @property
    def retry(self) -> float | None:
        """The time before which a source that was given up is not requested."""
        return self.asked + self.pause if self.given_up else None

    def wasted_requests(self, now: float) -> int:
        """The most requests that it can have wasted within the longest pause before `now`."""
        return bisect(_PAUSES, self.pause) if now - self.asked < LONGEST_PAUSE else 0

    def note_outcome(self, waste: str, *, is_hopeless: bool = False) -> None:
        """Apply the back-off rule to a request. `waste` says why it did not pay, or is empty.

        A source that `is_hopeless`, since it has no dates at all, takes the longest pause at once.
        """
        if not waste:
            self.pause, self.given_up = 0.0, ""
        elif self.pages and not self.pause:
            # A source in use stays in use after one outage or mass edit.
            self.pause = HOUR
        else:
            self.pause = LONGEST_PAUSE if is_hopeless else longer_pause(self.pause)
            self.given_up, self.pages, self.digest = waste, 0, 0
            self.complete_since = None

    def note_failure(self, cause: str, now: float) -> None:
        self.asked = now
        self.note_outcome(cause)
        if self.given_up:
            self.parts = []

    def note_useless_dates(self, checks: int) -> None:
        """Take the longest pause at once, since `checks` revisits span many wasted requests."""
        self.checks, self.pause = checks, LONGEST_PAUSE
        self.note_outcome("its dates say little about changes")

    def note_pages(self, pages: int, host: int = 0) -> None:
        self.pages, self.host = pages, host or self.host

    def note_unchanged(self, date: float | None, now: float) -> None:
        """Record a 304, or an index's word that it is unchanged. `date` is the index's for it."""
        self._test_date(date, has_changed=False)
        self.asked, self.holds = now, self.holds + 1

    def note_download(
        self, digest: int, validators: Validators, date: float | None, now: float, known: int
    ) -> None:
        """Record a download, and whether the validators and the index's `date` foretold it."""
        has_changed = digest != self.digest
        if has_changed:
            self.changed = now
        if has_changed and self.digest:
            self.false_validators = validators == (self.etag, self.last_modified)
        if self.digest:
            self._test_date(date, has_changed=has_changed)
        self.digest, self.date, self.known, self.holds = digest, date, known, 0
        self.etag, self.last_modified = validators
        self.asked = self.downloaded = now

    def note_contents(
        self, kind: SourceKind, parts: list[Part], newest: float | None, *, is_first: bool
    ) -> None:
        """Record what a download holds, and test its index's date against its `newest` entry."""
        self.kind, self.parts = kind, parts
        if self.date is None or newest is None:
            return
        if newest > self.date + 2 * DAY:
            self.date_proofs = -_PROVEN
        elif is_first and newest >= self.date - DAY:
            self.date_proofs = _PROVEN

    def may_hold(self, now: float, known: int) -> bool:
        """Whether the last download may stand in for a new one if the site says so.

        Now and then the site's word is tested, for the parts of an index in different runs. And
        once the crawl has grown to `known` pages, more of the entries may match.
        """
        has_held_long = self.holds >= _FEWEST_HOLDS + self.digest % _FEWEST_HOLDS
        is_old = has_held_long and now - self.downloaded >= RECHECK
        has_grown = known > _GROWTH * self.known
        return bool(self.digest) and not (
            is_old or has_grown or self.pause or self.has_secret_parts
        )

    def is_vouched_for(self, date: float | None) -> bool:
        """Whether its index, which now gives it `date`, can be believed that it is unchanged."""
        return self.date_proofs >= _PROVEN and self._was_downloaded_after(date)

    @property
    def has_secret_parts(self) -> bool:
        """Whether it must be downloaded to learn the URL of one of its parts."""
        return not all(part.url for part in self.parts)

    def _was_downloaded_after(self, date: float | None) -> bool:
        return date is not None and date == self.date and latest_meaning(date) <= self.downloaded

    def _test_date(self, date: float | None, *, has_changed: bool) -> None:
        """Count whether the index's date told the truth. Many an index is never updated."""
        if None not in (date, self.date):
            if not has_changed:
                self.date_proofs += 0 <= self.date_proofs < _PROVEN
            elif date != self.date:
                self.date_proofs = min(self.date_proofs + _PROVEN, _PROVEN)
            elif self._was_downloaded_after(date):
                self.date_proofs = -_PROVEN
        self.date = date


def longer_pause(pause: float) -> float:
    """The pause after one more wasted request."""
    return next((longer for longer in _PAUSES if longer > pause), LONGEST_PAUSE)


def known_sources(store: Store) -> list[HintSource]:
    """Every source that the add-on has requested, those that date most pages first."""
    sources = (source for _, source in values.load_all(store, SOURCES, HintSource))
    return sorted(sources, key=lambda one: (bool(one.given_up), -one.pages, one.url))


def load_sources(store: Store, now: float) -> dict[int, HintSource]:
    """The stored sources by address. One that was requested in the future starts afresh."""
    return {
        int(name): source if source.asked <= now + CLOCK_SLACK else HintSource(source.url)
        for name, source in values.load_all(store, SOURCES, HintSource)
        if name.isdecimal()
    }


def latest_meaning(date: float) -> float:
    """The latest time that a date may stand for: a bare day lasts to its end in any zone."""
    return date + (DAY + 12 * HOUR) * (date % DAY == 0)
