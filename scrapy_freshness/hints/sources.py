"""What is remembered of each sitemap and feed, and when it is worth another request."""

from typing import Literal, NamedTuple

import msgspec

from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY, HOUR

SOURCES = "hint sources"
LONG_PAUSE = 30 * DAY
CLOCK_SLACK = 600.0  # by which the clocks of a fleet may differ
PROVEN = 3

_RECHECK = 7 * DAY
_FEWEST_HOLDS = 6
_INDEX_PAGE_DAYS = 1000 * DAY  # that pay for one look at an index for new parts
_GROWTH = 1.2

Kind = Literal["sitemap", "feed", "index", "redirect", "unknown"]


class Part(msgspec.Struct, array_like=True, frozen=True):
    """A source as an index, a redirect or a site names it."""

    address: int
    url: str  # empty if it holds a secret
    date: float | None = None


class Source(msgspec.Struct, omit_defaults=True):
    url: str  # without secrets
    kind: Kind = "unknown"
    configured: bool = False  # it is in FRESHNESS_SITEMAPS, or a part of one that is
    site: int = 0  # the host id of its URL, under which the model knows its reliability
    host: int = 0  # that of most of its pages
    pages: int = 0  # the known pages that it dates, or that its parts do
    parts: list[Part] = []
    # Times
    asked: float = 0.0
    read: float = 0.0  # when its contents were last known to hold
    downloaded: float = 0.0
    changed: float = 0.0
    # Its last download
    known: int = 0  # how many pages were known
    digest: int = 0
    holds: int = 0  # readings since, at which it was said to be unchanged
    etag: bytes = b""
    last_modified: bytes = b""
    date: float | None = None  # that its index gave it
    date_proofs: int = 0  # how often its contents bore such dates out; negative once they did not
    false_validators: bool = False
    # Its faults
    restless: int = 0  # downloads in a row at which nearly all dates had moved
    failures: int = 0  # in a row
    checks: int = 0  # the revisits behind its reliability when it was last given up for that
    given_up: str = ""  # why
    pause: float = 0.0  # from `asked` until it is tried again
    reported: str = ""  # the problem that has been logged

    def rests(self, now: float, known: int) -> bool:
        """A source that covered too few pages may cover more, now that `known` are known."""
        has_grown = not self.failures and not self.restless and self._is_outgrown(known)
        return bool(self.given_up) and now < self.asked + self.pause and not has_grown

    def may_hold(self, now: float, known: int) -> bool:
        """Whether its last download can stand in for a new one, if the site says that it does.

        Now and then that is put to the test, for the parts of an index in different runs.
        """
        has_held_long = self.holds >= _FEWEST_HOLDS + self.digest % _FEWEST_HOLDS
        is_old = has_held_long and now - self.downloaded >= _RECHECK
        is_needed = is_old or self.has_secret_parts or self._is_outgrown(known)
        return bool(self.digest) and not (is_needed or self.given_up)

    @property
    def has_secret_parts(self) -> bool:
        return not all(part.url for part in self.parts)

    def has_date(self, date: float | None) -> bool:
        """Whether its index, with `date`, says that it is as it was downloaded."""
        return date is not None and date == self.date and latest_meaning(date) <= self.downloaded

    @property
    def has_true_dates(self) -> bool:
        """Many an index is written once, and its dates never move."""
        return self.date_proofs >= PROVEN

    def index_is_due(self, now: float) -> bool:
        """Whether it is time to look for new parts."""
        return now - self.read >= (
            min(_RECHECK, _INDEX_PAGE_DAYS / self.pages) if self.pages else LONG_PAUSE
        )

    @property
    def is_barren(self) -> bool:
        return bool(self.parts) and not self.pages

    @property
    def is_on_trial(self) -> bool:
        """Whether nothing speaks for another request yet."""
        return not self.read or bool(self.given_up and not self.failures)

    def _is_outgrown(self, known: int) -> bool:
        return known > _GROWTH * self.known


class KnownSource(NamedTuple):
    url: str  # without secrets; text from a site
    kind: Kind
    configured: bool
    pages: int  # the known pages that it covers; for an index or a redirect, through its parts
    read: float | None
    given_up: str  # why; empty while it is in use
    retry: float | None  # when a source that was given up is tried again
    site: int  # with `kind`, it names the model's `Source`, which has the reliability


def known_sources(store: Store) -> list[KnownSource]:
    """Every sitemap and feed that the add-on has asked for, those that cover most pages first."""
    sources = (_describe(one) for _, one in values.load_all(store, SOURCES, Source))
    return sorted(sources, key=lambda one: (bool(one.given_up), -one.pages, one.url))


def _describe(one: Source) -> KnownSource:
    why, retry = "", None
    if one.given_up:
        why, retry = one.given_up, one.asked + one.pause
    elif one.is_barren:
        why, retry = "it leads to nothing of use", one.read + LONG_PAUSE
    read = one.read or None
    return KnownSource(one.url, one.kind, one.configured, one.pages, read, why, retry, one.site)


def load_sources(store: Store, now: float) -> dict[int, Source]:
    """By address. One that was read in the future is as good as new."""
    return {
        int(name): source
        if max(source.asked, source.read) <= now + CLOCK_SLACK
        else Source(source.url)
        for name, source in values.load_all(store, SOURCES, Source)
        if name.isdecimal()
    }


def latest_meaning(date: float) -> float:
    """A date without a time stands for its whole day, in a zone that it does not name."""
    return date + (DAY + 12 * HOUR) * (date % DAY == 0)
