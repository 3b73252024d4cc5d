"""One reading of the sitemaps and feeds: which to request, in what order, and where to stop.

It sends nothing itself. Each walk is a generator that yields a few requests at a time, and goes on
once their replies are filled in.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.hints.listings import add_hints
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.replies import SourceRequest, SourceUpdater
from scrapy_freshness.hints.sites import SITES, HintSite, origin_of, pack_rules, site_name
from scrapy_freshness.hints.sources import (
    RECHECK,
    SOURCES,
    HintSource,
    Part,
    load_sources,
)
from scrapy_freshness.model import host_id
from scrapy_freshness.model.arrays import Mask
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY

FEWEST_HOST_PAGES = 50

_AT_ONCE = 4
_DEEPEST = 5  # indexes and redirects in a row
_ENOUGH = 0.8  # the share of a host's pages that ends the search for more sources
_PAGE_DAYS = 10 * DAY  # that pay for one request of a worker that stays open
_INDEX_PAGE_DAYS = 1000 * DAY  # that pay for one look at an index for new parts

Walk = Iterator[list[SourceRequest]]

Purpose = Enum("Purpose", "FIRST_LOOK READING PERMISSION")
"""Why a request is made. PERMISSION renews robots.txt for another request, which is paid for."""


class CrawlView(NamedTuple):
    """What a reading needs from the crawl that it is part of."""

    now: Callable[[], float]
    redact: Callable[[str], str]
    permission: Callable[[bytes], Callable[[str], bool]]
    """Turns a robots.txt into a test of whether the spider may request a URL."""
    may_send: Callable[[str, bool], bool]
    """Whether a request could go out now, by its URL and whether the user has configured it."""
    pay: Callable[[int, Purpose], bool]
    """Charges the budgets for one request to a host, unless they have no room for it."""
    robots: dict[str, tuple[bytes | None, float]]
    """By host, the packed rules that the spider has downloaded, and when. A reading takes them."""
    feeds: Mapping[str, list[str]]
    """By host, the feeds that pages have advertised."""
    pages: KnownPages
    undecided: Mask
    """The pages that hints may spare a download."""
    requested: Mask
    """The pages that the spider asks for."""
    downloaded: Mask
    """The pages that the spider has just downloaded, and whose hints are taken."""


@dataclass
class _SourceSearch:
    """The state of the walk through one site's sources, or through the configured ones."""

    known: int  # pages
    trials: int  # requests that may yet go to sources that have never been of use
    pay: Callable[[Purpose], bool] = lambda _: True
    site: HintSite | None = None
    allows: Callable[[str], bool] = bool
    uncovered: float = np.inf  # the pages that found sources must date to end the search
    roots: list[HintSource] = field(default_factory=list)  # met so far


class SourceReading:
    """Walks through the configured sources, and then through those of each large host."""

    def __init__(
        self, store: Store, config: Config, crawl: CrawlView, updater: SourceUpdater
    ) -> None:
        self._store, self._config, self._crawl, self._updater = store, config, crawl, updater
        self._sources = load_sources(store, crawl.now())
        self._seen: set[int] = set()
        self._unsaved: dict[str, bytes | None] = {}
        self._wasted = Counter[str | None]()  # by site, and under None for configured sources
        for source in self._sources.values():
            site = None if source.configured else site_name(source.url)
            self._wasted[site] += source.wasted_requests(crawl.now())

    def configured(self) -> Walk:
        """The walk through `FRESHNESS_SITEMAPS`."""
        known = int(self._crawl.pages.counted.sum())
        trials = min(max(100, known // 10), max(200, known) - self._wasted[None])
        return self._walk(_links(self._config.sitemaps), _SourceSearch(known, trials))

    def found(self) -> list[Walk]:
        """One walk for each large host. Call once the configured sources have been read."""
        known, covered = self._crawl.pages, Counter[int]()
        for address in self._seen & self._sources.keys():
            source = self._sources[address]
            covered[source.host] += 0 if source.parts else source.pages
        pages = np.flatnonzero(known.counted)
        hosts, firsts, counts = np.unique(known.hosts[pages], return_index=True, return_counts=True)
        large = np.flatnonzero((counts >= FEWEST_HOST_PAGES) & self._config.find_hints)
        busy = set(np.unique(known.hosts[self._crawl.undecided]).tolist())
        return [
            self._search(host, known.url(pages[firsts[at]]), count, covered[host], host in busy)
            for at in large[np.argsort(-counts[large], kind="stable")]
            for host, count in [(int(hosts[at]), int(counts[at]))]
        ]

    def finish(self) -> None:
        """Forget the sources that nothing leads to any more. Call when all walks have ended."""
        for address in self._sources.keys() - self._seen:
            source, self._unsaved[str(address)] = self._sources[address], None
            self._updater.add_empty_listing(source.listed_as, address, source, self._crawl.now())
        self._save()

    def _search(self, host: int, page_url: str, known: int, covered: int, is_busy: bool) -> Walk:
        """Walk through one host's sources. Nothing is requested unless it has pages to decide."""
        crawl, name = self._crawl, urls.host(page_url)
        if host_id(name) != host:
            return
        stored = values.load(self._store, str(host), HintSite, SITES) or HintSite("")
        site = replace(stored, origin=origin_of(page_url))
        site.note_feeds(url for url in crawl.feeds.get(name, ()) if crawl.redact(url) == url)
        rules, downloaded = crawl.robots.pop(name, (None, 0.0))
        if rules is not None:
            site.note_robots(rules, downloaded)
        trials = min(max(6, known // 50), max(20, known // 5) - self._wasted[site_name(page_url)])
        search = _SourceSearch(known, trials, lambda why: is_busy and crawl.pay(host, why), site)
        search.uncovered = _ENOUGH * known - covered
        if site.robots_is_due(crawl.now()) and (search.uncovered > 0 or site.pause):
            yield from self._read_robots(site, search, Purpose.FIRST_LOOK)
        if (robots_txt := site.robots_txt()) is not None:
            search.allows = crawl.permission(robots_txt)
            for roots in (site.sitemaps(), [f"{site.origin}/sitemap.xml"], site.feeds):
                yield from self._walk(_links(roots), search)
        if site != stored:
            values.save(self._store, str(host), site, SITES)

    def _permitted(
        self, requests: list[SourceRequest], search: _SourceSearch
    ) -> Generator[list[SourceRequest], None, list[SourceRequest]]:
        """The requests that a recent robots.txt allows. An old one is downloaded again first."""
        if not (requests and (site := search.site)):
            return requests
        if not site.has_fresh_rules(self._crawl.now()):
            yield from self._read_robots(site, search, Purpose.PERMISSION)
            if not site.has_fresh_rules(self._crawl.now()):
                return []
            search.allows = self._crawl.permission(site.robots_txt() or b"")
        return [request for request in requests if search.allows(request.url)]

    def _read_robots(self, site: HintSite, search: _SourceSearch, purpose: Purpose) -> Walk:
        url = site.robots_url
        for _ in range(3):
            if not (self._crawl.may_send(url, False) and search.pay(purpose)):
                return
            yield [request := SourceRequest(url, HintSource(url))]
            url = request.reply.location
            if not (site.own(url) and self._crawl.pages.are_on(url)):
                break
        site.note_robots(pack_rules(request.reply.status, request.reply.body), self._crawl.now())

    def _walk(
        self, links: Sequence[Part], search: _SourceSearch, parent: SourceRequest | None = None
    ) -> Generator[list[SourceRequest], None, int]:
        """Read the sources at `links`, and their parts. Returns how many pages they date."""
        candidates = [*filter(None, (self._prepare(link, search, parent) for link in links))]
        _mark_rivals(candidates, parent)
        pages = 0
        for batch, paid in self._batches(by_promise(candidates, self._crawl.now()), search):
            if sent := (yield from self._permitted(paid, search)):
                yield sent
            for request in sent:
                self._updater.apply_reply(request, self._crawl.now(), search.known)
                search.trials += request.is_trial and request.source.pages > 0
            for request in batch:
                source = request.source
                if source.parts:
                    parts = source.parts if request.depth < _DEEPEST else []
                    source.note_pages((yield from self._walk(parts, search, request)))
                    _judge_index(request)
                if source.asked and source != self._sources.get(request.address):
                    self._sources[request.address] = source
                    self._unsaved[str(request.address)] = values.encode(source)
                pages += source.pages
            self._save()
        return pages

    def _prepare(
        self, link: Part, search: _SourceSearch, parent: SourceRequest | None
    ) -> SourceRequest | None:
        """The request that would follow a link. None if the link leads out of bounds."""
        address, url = link.address, link.url or self._updater.secret_urls.get(link.address, "")
        if site := search.site:
            own = site.own(url)
            if not own or self._crawl.redact(own) != own:
                return None
            # It is requested where the pages are, however the link spells that.
            moved_from = parent.url if parent and parent.source.kind == "redirect" else ""
            is_elsewhere = moved_from or urls.host(url) != urls.host(own)
            url = url if is_elsewhere and self._crawl.pages.are_on(url) else own
            if not search.allows(url):
                return None
            # A redirect may change only the scheme, which an address leaves out.
            address = urls.address(url) ^ (moved_from.replace(":", "s:", 1) == url)
        stored = self._sources.get(address) or HintSource("")
        source = replace(stored, url=self._crawl.redact(url) or stored.url, configured=not site)
        request = SourceRequest(url, source, address, is_named=url in self._config.sitemaps)
        request.is_trial = not (request.is_named or source.pages or source.host)
        if parent:
            request.depth = parent.depth + 1
            request.date = link.date if parent.is_current else None
        return request

    def _batches(
        self, candidates: Iterable[SourceRequest], search: _SourceSearch
    ) -> Iterator[tuple[list[SourceRequest], list[SourceRequest]]]:
        """Yield the candidates that are new to this reading in batches, each with those to send."""
        batch, sent = list[SourceRequest](), list[SourceRequest]()
        for request in candidates:
            if request.address in self._seen:
                continue
            self._seen.add(request.address)
            batch.append(request)
            source, now = request.source, self._crawl.now()
            if not request.depth:
                search.roots.append(source)
            purpose = Purpose.FIRST_LOOK if request.is_trial else Purpose.READING
            may_hold = source.may_hold(now, search.known)
            if may_hold and not source.false_validators:
                request.validators = source.etag, source.last_modified
            if may_hold and source.is_vouched_for(request.date):
                self._updater.confirm(request, now)
            elif self._is_wanted(request, search, now) and search.pay(purpose):
                search.trials -= request.is_trial
                sent.append(request)
            # An index's parts go before its siblings. And near the end of the trials, each reply
            # decides on the next request.
            is_tentative = sent and sent[-1].is_trial and search.trials < 2 * _AT_ONCE
            if source.parts or is_tentative or len(sent) == _AT_ONCE:
                yield batch, sent
                batch, sent = [], []
        yield batch, sent

    def _is_wanted(self, request: SourceRequest, search: _SourceSearch, now: float) -> bool:
        source = request.source
        if not request.url or now < (source.retry or 0) or (search.site and search.site.pause):
            return False
        if not self._crawl.may_send(request.url, source.configured):
            return False
        if request.is_trial:
            is_wanted = search.trials > 0 and (
                request.depth > 0 or sum(root.pages for root in search.roots) < search.uncovered
            )
        else:
            is_wanted = request.is_named or source.pause > 0 or self._is_due(source, now)
        return is_wanted and not self._spider_reads(request)

    def _is_due(self, source: HintSource, now: float) -> bool:
        """Whether a source that is in use is worth a request at this reading."""
        unread, pages = now - source.asked, max(source.pages, 1)
        if source.parts:
            parts = [
                (link, self._sources.get(link.address, HintSource(""))) for link in source.parts
            ]
            return (
                unread >= min(RECHECK, _INDEX_PAGE_DAYS / pages)
                # Its dates may save more requests than this one.
                or sum(
                    bool(one.pages and link.date and one.date_proofs >= 0) for link, one in parts
                )
                > 1
                # A part that has stopped paying may have been replaced.
                or any(one.pages and one.pause and one.asked >= source.asked for _, one in parts)
                or (source.configured and source.has_secret_parts)
            )
        if source.configured or not self._config.continuous:
            return True
        return unread >= min((source.asked - source.changed) / 4, _PAGE_DAYS / pages)

    def _spider_reads(self, request: SourceRequest) -> bool:
        """Whether the spider downloads this source itself, which gives its hints for nothing."""
        source, pages = request.source, self._crawl.pages.match([request.url]).pages
        if source.configured:  # it is read on top of the budget, and so are its parts
            return source.kind in ("sitemap", "feed") and bool(self._crawl.downloaded[pages].any())
        return bool(self._crawl.requested[pages].any())

    def _save(self) -> None:
        # The listings go first, because a stored source is taken to have reached the model.
        add_hints(self._store, self._updater.listings)
        self._updater.listings.clear()
        if self._unsaved:
            self._store.put(SOURCES, self._unsaved)
            self._unsaved = {}


def by_promise(requests: Sequence[SourceRequest], now: float) -> list[SourceRequest]:
    """Order sources: those in use by pages and time unread, then new ones, then those given up.

    Parts whose names differ only in their numbers tend to be of the same use. So a new one with a
    useful sibling goes first, and of the others one of each name.
    """
    named = [(re.sub(r"\d+", "", request.url), request.source) for request in requests]
    tried = Counter(name for name, source in named if source.asked)
    useful = {name for name, source in named if source.pages}
    ranks: list[tuple[int, float]] = []
    for name, source in named:
        if not source.asked:
            tried[name] += 1
            ranks.append((1, 0 if name in useful else tried[name]))
        elif source.given_up and not source.parts:
            ranks.append((2, source.asked))
        else:
            ranks.append((0, source.pages * (source.asked - now)))
    return [requests[at] for at in sorted(range(len(ranks)), key=ranks.__getitem__)]


def _mark_rivals(siblings: Sequence[SourceRequest], parent: SourceRequest | None) -> None:
    """Note which sources have a sibling on their site that is a feed in use, or may prove one."""
    feeds = defaultdict[int, set[int]](set)
    for request in siblings:
        if request.source.kind not in ("sitemap", "index") and not request.source.given_up:
            feeds[request.source.site].add(request.address)
    for request in siblings:
        of_site = feeds[request.source.site]
        has_rivals = len(of_site) > (request.address in of_site)
        request.has_rivals = has_rivals or bool(parent and parent.has_rivals)


def _judge_index(request: SourceRequest) -> None:
    """Apply the back-off rule to an index or a redirect, whose parts have just been walked."""
    source = request.source
    if request.is_current or (source.pages and source.given_up):
        source.note_outcome(
            "" if source.pages or request.is_named else "it leads to nothing of use"
        )


def _links(roots: Iterable[str]) -> list[Part]:
    return [Part(urls.address(url), url) for url in roots]
