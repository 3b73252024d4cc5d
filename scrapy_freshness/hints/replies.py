"""Turns the reply for a source into a listing for the model, and judges if the request paid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_freshness import urls
from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.silence import LONG_AGO, silent_pages
from scrapy_freshness.hints.sitemaps import DatedUrl, Index, read_index
from scrapy_freshness.hints.sources import RECHECK, HintSource, Part, Validators, latest_meaning
from scrapy_freshness.model import Listing, SourceReliability
from scrapy_freshness.model.arrays import Addresses, Floats, Indices
from scrapy_freshness.model.listing import Kind
from scrapy_freshness.units import DAY

_FEWEST_PAGES = 8  # fewer would be downloaded less often than a source that is read in every run
_FEWEST_CHEAP_PAGES = 2  # for a part that is configured, or read only when its index says so
_MOST_PARTS, _LONGEST_URL = 10_000, 2048
_MOST_MOVED = 0.9  # the share of dates that may move between two downloads
_FEWEST_CHECKS, _LEAST_PRECISION, _LEAST_RECALL = 50, 0.5, 0.25


class SourceReply(NamedTuple):
    """The response to a `SourceRequest`."""

    status: int  # 0 if the download failed
    url: str = ""
    body: bytes = b""
    validators: Validators = b"", b""
    location: str = ""  # of a redirect; absolute
    error: str = ""


@dataclass
class SourceRequest:
    """A request that one reading may send for a source. Whoever sends it fills in `reply`."""

    url: str  # empty if it holds a secret that no index has given in this reading
    source: HintSource
    address: int = 0
    depth: int = 0  # the number of indexes and redirects that lead to it
    date: float | None = None  # from an index that is known to be current
    is_named: bool = False  # FRESHNESS_SITEMAPS has this very URL
    is_trial: bool = False  # the source has never been of use
    has_rivals: bool = False  # other feeds of its site may tell of the changes that it leaves out
    validators: Validators = b"", b""
    reply: SourceReply = SourceReply(0)  # noqa: RUF009
    is_current: bool = False  # this reading has downloaded the source, or found it unchanged


class SourceUpdater:
    """Updates sources from the replies of one reading, and gathers listings for the model."""

    def __init__(
        self,
        pages: KnownPages,
        reliabilities: Sequence[SourceReliability],
        redact: Callable[[str], str],
        report: Callable[[HintSource, str], None],
    ) -> None:
        self.listings: list[Listing] = []
        self.secret_urls: dict[int, str] = {}
        """The URLs of the parts that are stored without one, by address."""
        self._pages, self._redact, self._report = pages, redact, report
        # A source whose hints are true is kept: one unannounced mass edit can ruin its recall.
        self._checks_of_useless = {
            (each.kind, each.site): each.checks
            for each in reliabilities
            if each.precision < _LEAST_PRECISION and each.recall < _LEAST_RECALL
        }
        self._covered = np.zeros(len(pages.hosts), bool)

    def apply_reply(self, request: SourceRequest, now: float, known: int) -> None:
        """Update a source from its reply. Its search concerns `known` pages."""
        source, listed_as = request.source, request.source.listed_as
        if request.reply.status == 304 and any(request.validators):
            self.confirm(request, now)
        else:
            try:
                fault = self._apply_download(request, now, known)
            except InputError as error:
                source.note_failure(fault := str(error), now)
            if fault:
                self._report(source, fault)
            source.reported = fault
        checks = self._checks_of_useless.get((source.kind, source.site), 0)
        if checks >= source.checks + _FEWEST_CHECKS and not (source.configured or source.given_up):
            source.note_useless_dates(checks)
        if source.listed_as != listed_as:
            self.add_empty_listing(listed_as, request.address, source, now)

    def confirm(self, request: SourceRequest, now: float) -> None:
        """Tell the model that a source is as it was at its last download."""
        source, request.is_current = request.source, True
        source.note_unchanged(request.date, now)
        self.add_empty_listing(source.listed_as, request.address, source, now, holds=True)

    def add_empty_listing(
        self, kind: Kind | None, address: int, source: HintSource, now: float, holds: bool = False
    ) -> None:
        """Unless the last listing `holds`, this frees its pages for another source to date."""
        if kind:
            nothing = np.zeros(0, np.uint64), np.zeros(0)
            self.listings.append(Listing(kind, address, source.site, now, *nothing, holds))

    def _apply_download(self, request: SourceRequest, now: float, known: int) -> str:
        """Read a reply's body or redirect. Returns a fault that does not make it unusable."""
        source, reply, previous = request.source, request.reply, request.source.downloaded
        if reply.location:
            index = Index("sitemap", [], [], [(reply.location, np.nan)])
        elif reply.status == 200:
            index = read_index(reply.body, reply.url)
        else:
            raise InputError(reply.error or f"the server answered {reply.status}")
        links = index.urls or [url for url, _ in index.children]
        dates = np.array(index.dates or [date for _, date in index.children], float)
        # Not of the body, which may carry the time at which it was made.
        digest = xxh3_64_intdigest("\n".join(links).encode(errors="replace") + dates.tobytes())
        if index.damage:  # so that nothing can vouch for it, and it is downloaded again
            source.note_download(digest, (b"", b""), None, now, known)
        else:
            source.note_download(digest, reply.validators, request.date, now, known)
        source.note_contents(
            "redirect" if reply.location else "index" if index.children else index.kind,
            self._parts(index.children),
            max(dates[dates <= now].tolist(), default=None),
            is_first=not previous,
        )
        request.is_current = True
        if not source.parts:
            self._list_pages(request, index, previous)
        if index.damage:
            return f"{index.damage}. The entries that could be read are used"
        if future := np.count_nonzero(dates > now + DAY):
            return f"{future} of its dates lie in the future"
        is_undated = request.is_named and index.urls and np.isnan(dates).all()
        return "it has no dates" if is_undated else ""

    def _list_pages(self, request: SourceRequest, index: Index, previous: float) -> None:
        """Judge a source that was last downloaded at `previous`, and list it if it stays in use."""
        source, known, dates = request.source, self._pages, np.array(index.dates, float)
        pages, page_dates, others, other_dates = self._date_pages(request, index, previous)
        dated = known.counted[pages] & np.isfinite(page_dates)
        own = pages[dated & (request.is_named | ~self._covered[pages])]
        waste = _waste(request, dates, page_dates[dated], len(own), previous)
        source.note_outcome(waste, is_hopeless=len(dates) > 0 and not np.isfinite(dates).any())
        if source.given_up:
            return
        self._covered[own] |= not waste
        hosts, counts = np.unique(known.hosts[own], return_counts=True)
        source.note_pages(len(own), int(hosts[counts.argmax()]) if len(own) else 0)
        # The model keeps an unmatched entry if the run goes on to find its page.
        addresses = np.concatenate([known.addresses[pages], others])
        dates = np.concatenate([page_dates, other_dates])
        self.listings.append(
            Listing(index.kind, request.address, source.site, source.asked, addresses, dates)
        )

    def _date_pages(
        self, request: SourceRequest, index: Index, previous: float
    ) -> tuple[Indices, Floats, Addresses, Floats]:
        """The known pages that a source speaks for and their dates, then its other entries'."""
        source, known, dates = request.source, self._pages, np.array(index.dates, float)
        if index.kind == "feed":
            pages, entries, addresses, style = known.match_feed(index.urls, index.titles, dates)
            source.title_style = style if len(pages) else source.title_style
            silent = silent_pages(source, index, previous, known, pages, dates[entries])
            silent = silent[:0] if request.has_rivals else silent
        else:
            pages, entries, addresses, _ = known.match(index.urls)
            silent = pages[:0]
        page_dates = np.append(dates[entries], np.full(len(silent), LONG_AGO))
        is_other = ~np.isin(addresses, known.addresses[pages])
        is_other[entries] = False
        return np.append(pages, silent), page_dates, addresses[is_other], dates[is_other]

    def _parts(self, children: Sequence[DatedUrl]) -> list[Part]:
        parts = []
        for url, date in children[:_MOST_PARTS]:
            if url.startswith(("http://", "https://")) and len(url) <= _LONGEST_URL:
                address = urls.address(url)
                if self._redact(url) != url:
                    self.secret_urls[address], url = url, ""
                parts.append(Part(address, url, None if np.isnan(date) else date))
        return parts


def _waste(
    request: SourceRequest, dates: Floats, page_dates: Floats, own: int, previous: float
) -> str:
    """Say why a source spares fewer downloads than it costs. Empty if it pays.

    `page_dates` are those of its `dates` that belong to known pages, `own` counts the pages among
    these that no other source dates, and `previous` is the time of the download before this one.
    """
    source = request.source
    is_cheap = source.configured or request.date is not None
    fewest = _FEWEST_CHEAP_PAGES if is_cheap else _FEWEST_PAGES
    if request.is_named:
        return ""
    if len(dates) and np.isnan(dates).all():
        return "it has no dates"
    if len(page_dates) < fewest:
        return "it covers too few known pages"
    if own < fewest:
        return "another source covers its pages"
    # Over a long pause, true dates may all have moved too.
    since = max(previous, source.asked - RECHECK)
    moved = sum(latest_meaning(date) > since for date in page_dates.tolist())
    if previous and source.changed == source.asked and moved > _MOST_MOVED * len(page_dates):
        return "its dates move at every reading"
    return ""
