"""One reading of the sitemaps and feeds: which to ask for, in what order, and where to stop.

It sends nothing itself. Each walk is a generator that yields a few requests at a time, and goes on
once their replies are filled in.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.hints.listings import add_hints
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.hints.replies import Ask, Replies
from scrapy_freshness.hints.sites import SITES, Site, load_sites, origin_of, pack_rules
from scrapy_freshness.hints.sources import SOURCES, Part, Source, load_sources
from scrapy_freshness.model import host_id
from scrapy_freshness.model.arrays import Mask
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import DAY

FEWEST_HOST_PAGES = 50

_AT_ONCE = 4
_DEEPEST = 6  # indexes and redirects in a row
_ENOUGH = 0.8  # the share of a host's pages that ends the search for more sources
_PAGE_DAYS = 10 * DAY  # that pay for one request of a worker that stays open
_DIGITS = re.compile(r"\d+")

Walk = Iterator[list[Ask]]


class Crawl(Protocol):
    """What a reading needs from the crawl that it is part of."""

    def now(self) -> float: ...

    def redact(self, url: str) -> str: ...

    def permission(self, robots_txt: bytes) -> Callable[[str], bool]:
        """Tells whether these rules let the spider ask for a URL."""

    def pay(self, host: int) -> bool:
        """Charge the budgets for one request, unless they have no room for it."""

    def robots(self, host: str) -> bytes | None:
        """The packed rules of a robots.txt that has just been downloaded for the spider."""

    def feeds(self, host: str) -> list[str]:
        """Those that the host's pages have advertised."""


class Pages(NamedTuple):
    known: KnownPages
    undecided: Mask  # those that hints may spare a download
    asked_for: Mask  # by the spider
    read: Mask  # those that the spider has just downloaded, and whose hints are taken


@dataclass
class _Search:
    """The walk of one site, or that of the configured sources."""

    known: int  # pages
    trials: int  # requests that may yet bring nothing
    host: int = 0
    locate: Callable[[str], str | None] | None = None  # of a site: the URL that may be asked for


class _Lead(NamedTuple):
    part: Part
    is_current: bool = False  # its date is from an index that is known to hold now
    parent: Source | None = None


class Reading:
    def __init__(
        self, store: Store, config: Config, crawl: Crawl, pages: Pages, replies: Replies
    ) -> None:
        self._store, self._config, self._crawl = store, config, crawl
        self._pages, self._replies = pages, replies
        self._sources, self._sites = load_sources(store, crawl.now()), load_sites(store)
        self._seen: set[int] = set()
        self._edited: set[int] = set()

    def configured(self) -> Walk:
        named = self._config.sitemaps
        known = int(self._pages.known.counted.sum())
        resting = self._resting(known, lambda source: source.configured)
        trials = min(max(100, known // 10), max(200, known) - resting)
        yield from self._walk(named, _Search(known, trials))

    def found(self) -> list[Walk]:
        """One walk for each host. Call once the configured sources have been read."""
        known = self._pages.known
        pages = np.flatnonzero(known.counted)
        hosts, firsts, counts = np.unique(known.hosts[pages], True, return_counts=True)
        large = np.flatnonzero((counts >= FEWEST_HOST_PAGES) & self._config.find_hints)
        large = large[np.argsort(-counts[large], kind="stable")]
        busy = set(np.unique(known.hosts[self._pages.undecided]).tolist())
        walks = []
        for host, page, count in zip(
            *(each[large].tolist() for each in (hosts, pages[firsts], counts)), strict=True
        ):
            if site := self._site(host, page):
                if host in busy:
                    walks.append(self._search(host, site, count))
                else:
                    self._keep_sources_of(site)
        return walks

    def finish(self) -> None:
        """Forget the sources that nothing leads to any more. Call when all walks have ended."""
        now = self._crawl.now()
        gone = self._sources.keys() - self._seen
        for address in gone:
            self._replies.withdraw(address, self._sources.pop(address), now)
        self._edited |= gone
        self._save()

    def _site(self, host: int, page: int) -> Site | None:
        site = self._sites.get(host) or Site(origin_of(self._pages.known.url(page)))
        name, before = urls.host(site.origin), values.encode(site)
        if host_id(name) != host:
            return None
        if (rules := self._crawl.robots(name)) is not None:
            site.note_robots(rules, self._crawl.now())
        site.note_feeds([url for url in self._crawl.feeds(name) if site.own(url)])
        if values.encode(site) != before:
            values.save(self._store, str(host), site, SITES)
        return site

    def _keep_sources_of(self, site: Site) -> None:
        hosts = _host_ids(site)
        self._seen.update(
            address
            for address, source in self._sources.items()
            if source.site in hosts and not source.configured
        )

    def _search(self, host: int, site: Site, known: int) -> Walk:
        if site.robots_is_due(self._crawl.now()) and not self._is_covered(host, known, True):
            yield from self._read_robots(host, site)
        if (robots_txt := site.robots_txt()) is None:
            return
        allows, hosts = self._crawl.permission(robots_txt), _host_ids(site)

        def locate(url: str) -> str | None:
            here = self._locate(site, url)
            return here if here and allows(here) else None

        resting = self._resting(known, lambda one: one.site in hosts and not one.configured)
        trials = min(max(6, known // 50), max(20, known // 5) - resting)
        search = _Search(known, trials, host, locate)
        for roots in (site.sitemaps(), [f"{site.origin}/sitemap.xml"], site.feeds):
            yield from self._walk(roots, search)

    def _read_robots(self, host: int, site: Site) -> Walk:
        ask = Ask(site.robots_url, configured=False)
        for _ in range(3):
            if not self._crawl.pay(host):
                return
            yield [ask]
            target = ask.reply.location
            if not (site.own(target) and self._pages.known.are_on(host_id(urls.host(target)))):
                break
            ask = Ask(target, configured=False)
        site.note_robots(pack_rules(ask.reply.status, ask.reply.body), self._crawl.now())
        values.save(self._store, str(host), site, SITES)

    def _locate(self, site: Site, url: str) -> str | None:
        """A source is asked for on the host that has the pages, whichever of the two names it."""
        if not (own := site.own(url)):
            return None
        host = urls.host(url)
        is_known = host == urls.host(site.origin) or self._pages.known.are_on(host_id(host))
        return url if is_known else own

    def _walk(self, roots: Iterable[str], search: _Search) -> Walk:
        level = [_Lead(Part(urls.address(url), url)) for url in roots]
        indexes: list[tuple[Source, int]] = []
        children: dict[int, list[int]] = {}  # by the id of their index
        for _ in range(_DEEPEST):
            batch: list[tuple[int, Source, Ask]] = []
            visited: list[tuple[int, Source, float]] = []
            for lead in self._in_order(level):
                if not (found := self._find(lead, search)):
                    continue
                address, source, url = found
                visited.append((address, source, source.read))
                children.setdefault(id(lead.parent), []).append(address)
                if ask := self._ask(address, source, url, lead, search):
                    batch.append((address, source, ask))
                if len(batch) >= _AT_ONCE or (batch and search.trials <= 0):
                    yield from self._send(batch, search)
            yield from self._send(batch, search)
            indexes += [(source, address) for address, source, _ in visited if source.parts]
            level = [
                _Lead(part, source.read != before, source)
                for _, source, before in visited
                for part in source.parts
            ]
        for source, address in reversed(indexes):
            parts = (self._sources.get(part) for part in children.get(id(source), ()))
            if (pages := sum(part.pages for part in parts if part)) != source.pages:
                source.pages = pages
                self._edited.add(address)
        self._save()

    def _in_order(self, leads: Sequence[_Lead]) -> list[_Lead]:
        """Sources in use, the most overdue first. Then new ones, and then those that failed.

        Parts whose names differ only in their numbers tend to be of the same use, so new ones
        with a useful sibling go first, and of the others one of each name.
        """
        now, sources = self._crawl.now(), self._sources
        stems = [_DIGITS.sub("", lead.part.url) for lead in leads]
        found = [sources.get(lead.part.address) for lead in leads]
        tried = Counter(stem for stem, source in zip(stems, found, strict=True) if source)
        useful = {stem for stem, one in zip(stems, found, strict=True) if one and one.pages}
        ranks: list[tuple[int, float]] = []
        for stem, source in zip(stems, found, strict=True):
            if source is None:
                tried[stem] += 1
                ranks.append((1, 0 if stem in useful else tried[stem]))
            elif source.given_up:
                ranks.append((2, source.asked))
            else:
                ranks.append((0, source.pages * (source.read - now)))
        return [leads[at] for at in sorted(range(len(leads)), key=ranks.__getitem__)]

    def _find(self, lead: _Lead, search: _Search) -> tuple[int, Source, str] | None:
        """The source's address, record and URL, unless it is out of bounds or has been met."""
        address = lead.part.address
        url: str | None = lead.part.url or self._replies.secret_urls.get(address, "")
        if search.locate:
            url = search.locate(url or "")
            if url is None or self._crawl.redact(url) != url:
                return None
            # A redirect may only change the scheme, which an address leaves out.
            is_secure = bool(lead.parent and lead.parent.url.replace(":", "s:", 1) == url)
            address = urls.address(url) ^ is_secure
        if address in self._seen:
            return None
        self._seen.add(address)
        source = self._sources.get(address) or Source("")
        if url:
            source.url, source.site = self._crawl.redact(url), host_id(urls.host(url))
        source.configured = not search.locate
        return address, source, url or ""

    def _ask(
        self, address: int, source: Source, url: str, lead: _Lead, search: _Search
    ) -> Ask | None:
        """The request for a source, if it needs one and may have it."""
        now, named = self._crawl.now(), source.configured and lead.parent is None
        if not url or source.rests(now, search.known):
            return None
        may_hold = source.may_hold(now, search.known) and all(part.url for part in source.parts)
        date = lead.part.date if lead.is_current else None
        if may_hold and source.has_true_dates and source.has_date(date):
            self._replies.hold(address, source, now)
            self._edited.add(address)
            return None
        is_trial = not named and (not source.read or bool(source.given_up))
        if is_trial and search.trials <= 0:
            return None
        if is_trial and search.locate and not lead.parent:
            if self._is_covered(search.host, search.known):
                return None
        elif not (named or is_trial or self._is_due(source, now)):
            return None
        if self._spider_reads(url, source) or (search.locate and not self._crawl.pay(search.host)):
            return None
        search.trials -= is_trial
        ask = Ask(url, source.configured, named, date)
        if may_hold and not source.false_validators:
            ask.etag, ask.last_modified = source.etag, source.last_modified
        return ask

    def _is_due(self, source: Source, now: float) -> bool:
        if source.kind in ("index", "redirect"):
            parts = [(part, self._sources.get(part.address)) for part in source.parts]
            return (
                source.index_is_due(now)
                or sum(bool(one and one.pages and _is_dated(part, one)) for part, one in parts) > 1
                or any(one and one.failures == 1 and one.asked >= source.asked for _, one in parts)
                or (source.configured and not all(part.url for part in source.parts))
            )
        if source.configured or not self._config.continuous:
            return True
        quiet = source.read - source.changed
        return now - source.read >= min(quiet / 4, _PAGE_DAYS / max(source.pages, 1))

    def _spider_reads(self, url: str, source: Source) -> bool:
        pages = self._pages.known.match([url]).pages
        if source.configured:  # it is read on top of the budget, and so are its parts
            return source.kind in ("sitemap", "feed") and bool(self._pages.read[pages].any())
        return bool(self._pages.asked_for[pages].any())

    def _send(self, batch: list[tuple[int, Source, Ask]], search: _Search) -> Walk:
        if batch:
            yield [ask for _, _, ask in batch]
            for address, source, ask in batch:
                was_trial = not ask.named and (not source.read or bool(source.given_up))
                self._replies.take(address, source, ask, self._crawl.now(), search.known)
                search.trials += was_trial and source.pages > 0
                self._sources[address] = source
                self._edited.add(address)
            batch.clear()
            self._save()

    def _is_covered(self, host: int, known: int, only_configured: bool = False) -> bool:
        covered = sum(
            source.pages
            for source in self._sources.values()
            if source.host == host and not source.parts and source.configured >= only_configured
        )
        return covered >= _ENOUGH * known

    def _resting(self, known: int, chosen: Callable[[Source], bool]) -> int:
        """How many sources have lately been tried in vain."""
        now = self._crawl.now()
        return sum(
            chosen(one) and (one.rests(now, known) or _is_barren(one, now))
            for one in self._sources.values()
        )

    def _save(self) -> None:
        # The listings first: a source that is saved counts as heard by the model.
        add_hints(self._store, self._replies.listings)
        self._replies.listings = []
        edited: Mapping[str, bytes | None] = {
            str(address): values.encode(one) if (one := self._sources.get(address)) else None
            for address in self._edited
        }
        if edited:
            self._store.put(SOURCES, edited)
        self._edited = set()


def _is_dated(part: Part, source: Source) -> bool:
    return part.date is not None and source.date_proofs >= 0


def _is_barren(source: Source, now: float) -> bool:
    return bool(source.parts) and not source.pages and not source.index_is_due(now)


def _host_ids(site: Site) -> set[int]:
    bare = urls.host(site.origin).removeprefix("www.")
    return {host_id(bare), host_id(f"www.{bare}")}
