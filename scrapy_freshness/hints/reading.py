"""One reading of the sitemaps and feeds: which to ask for, in what order, and where to stop.

It sends nothing itself. Each walk is a generator that yields a few requests at a time, and goes on
once their replies are filled in.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.hints.leads import Lead, Leads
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
_ENOUGH = 0.8  # the share of a host's pages that ends the search for more sources
_PAGE_DAYS = 10 * DAY  # that pay for one request of a worker that stays open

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
    sources: list[Source]
    trials: int = 0  # requests that may yet bring nothing
    site: Site | None = None
    host: int = 0
    allows: Callable[[str], bool] = bool
    covered: int = 0  # the site's pages that configured sources cover

    @property
    def is_covered(self) -> bool:
        found = sum(one.pages for one in self.sources if not (one.parts or one.configured))
        return self.covered + found >= _ENOUGH * self.known


class _Step(NamedTuple):
    lead: Lead
    address: int
    source: Source
    url: str  # empty if it holds a secret that no index has given in this reading


class Reading:
    def __init__(
        self, store: Store, config: Config, crawl: Crawl, pages: Pages, replies: Replies
    ) -> None:
        self._store, self._config, self._crawl = store, config, crawl
        self._pages, self._replies = pages, replies
        self._sources, self._sites = load_sources(store, crawl.now()), load_sites(store)
        self._seen: set[int] = set()
        self._idle: set[int] = set()  # of hosts with no page to decide
        self._edited: set[int] = set()

    def configured(self) -> Walk:
        known = int(self._pages.known.counted.sum())
        search = _Search(known, [one for one in self._sources.values() if one.configured])
        search.trials = min(max(100, known // 10), max(200, known) - self._resting(search))
        yield from self._walk(self._config.sitemaps, search)

    def found(self) -> list[Walk]:
        """One walk for each host. Call once the configured sources have been read."""
        known, covered = self._pages.known, Counter[int]()
        by_site: dict[int, dict[int, Source]] = defaultdict(dict)
        for address, source in self._sources.items():
            if address not in self._seen:
                by_site[source.site][address] = source
            elif not source.parts:
                covered[source.host] += source.pages
        pages = np.flatnonzero(known.counted)
        hosts, firsts, counts = np.unique(known.hosts[pages], return_index=True, return_counts=True)
        large = np.flatnonzero((counts >= FEWEST_HOST_PAGES) & self._config.find_hints)
        busy = set(np.unique(known.hosts[self._pages.undecided]).tolist())
        walks = []
        for at in large[np.argsort(-counts[large], kind="stable")]:
            host = int(hosts[at])
            if site := self._site(host, int(pages[firsts[at]])):
                bare = urls.host(site.origin).removeprefix("www.")
                own = by_site[host_id(bare)] | by_site[host_id(f"www.{bare}")]
                if host in busy:
                    search = _Search(int(counts[at]), [*own.values()], site=site, host=host)
                    search.covered = covered[host]
                    walks.append(self._search(site, search))
                else:
                    self._idle.update(own)
        return walks

    def finish(self) -> None:
        """Forget the sources that nothing leads to any more. Call when all walks have ended."""
        now = self._crawl.now()
        gone = self._sources.keys() - self._seen - self._idle
        for address in gone:
            self._replies.withdraw(address, self._sources.pop(address), now)
        self._edited |= gone
        self._save()

    def _site(self, host: int, page: int) -> Site | None:
        site = self._sites.get(host) or Site("")
        before, site.origin = values.encode(site), origin_of(self._pages.known.url(page))
        name = urls.host(site.origin)
        if host_id(name) != host:
            return None
        if (rules := self._crawl.robots(name)) is not None:
            site.note_robots(rules, self._crawl.now())
        site.note_feeds([url for url in self._crawl.feeds(name) if site.own(url)])
        if values.encode(site) != before:
            values.save(self._store, str(host), site, SITES)
        return site

    def _search(self, site: Site, search: _Search) -> Walk:
        if site.robots_is_due(self._crawl.now()) and search.covered < _ENOUGH * search.known:
            yield from self._read_robots(search.host, site)
        if (robots_txt := site.robots_txt()) is None:
            return
        known, search.allows = search.known, self._crawl.permission(robots_txt)
        search.trials = min(max(6, known // 50), max(20, known // 5) - self._resting(search))
        for roots in (site.sitemaps(), [f"{site.origin}/sitemap.xml"], site.feeds):
            yield from self._walk(roots, search)

    def _read_robots(self, host: int, site: Site) -> Walk:
        ask = Ask(site.robots_url, configured=False)
        for _ in range(3):
            if not self._crawl.pay(host):
                return
            yield [ask]
            target = ask.reply.location
            if not (site.own(target) and self._has_pages_on(target)):
                break
            ask = Ask(target, configured=False)
        site.note_robots(pack_rules(ask.reply.status, ask.reply.body), self._crawl.now())
        values.save(self._store, str(host), site, SITES)

    def _has_pages_on(self, url: str) -> bool:
        return self._pages.known.are_on(host_id(urls.host(url)))

    def _walk(self, roots: Iterable[str], search: _Search) -> Walk:
        leads, steps, batch = Leads(self._sources), list[_Step](), list[tuple[_Step, Ask]]()
        leads.add([Lead(Part(urls.address(url), url)) for url in roots], self._crawl.now())
        while leads or batch:
            # Near the end of the trials, each reply should decide on the next request.
            is_tentative = (
                batch and batch[-1][0].source.is_on_trial and search.trials < 2 * _AT_ONCE
            )
            if not leads or len(batch) >= _AT_ONCE or is_tentative:
                yield [ask for _, ask in batch]
                for sent, ask in batch:
                    self._take(sent, ask, search, leads)
                batch = []
                self._save()
            elif step := self._find(leads.pop(), search):
                steps.append(step)
                holds = self._holds(step, search)
                if not holds and (request := self._ask(step, search)):
                    batch.append((step, request))
                else:
                    leads.add_parts(step.lead, step.source, self._crawl.now(), is_current=holds)
        self._count_pages_of_indexes(steps)
        self._save()

    def _find(self, lead: Lead, search: _Search) -> _Step | None:
        """None for a source that is out of bounds, or has been met before."""
        address, parent = lead.part.address, lead.parent
        url = lead.part.url or self._replies.secret_urls.get(address, "")
        if site := search.site:
            # It is asked for where the pages are, however it is spelled.
            own = site.own(url)
            if not own or self._crawl.redact(own) != own:
                return None
            is_moved = bool(parent and parent.kind == "redirect")
            is_elsewhere = is_moved or urls.host(url) != urls.host(own)
            url = url if is_elsewhere and self._has_pages_on(url) else own
            if not search.allows(url):
                return None
            # A redirect may change only the scheme, which an address leaves out.
            address = urls.address(url)
            address ^= bool(parent and is_moved and parent.url.replace(":", "s:", 1) == url)
        if address in self._seen:
            return None
        self._seen.add(address)
        source = self._sources.get(address) or Source("")
        if url:
            source.url, source.site = self._crawl.redact(url), host_id(urls.host(url))
        source.configured = not site
        return _Step(lead, address, source, url)

    def _holds(self, step: _Step, search: _Search) -> bool:
        """Whether its index shows that a source is as it was, which the model is then told."""
        source, now = step.source, self._crawl.now()
        is_vouched_for = source.has_true_dates and source.has_date(step.lead.date)
        if holds := is_vouched_for and source.may_hold(now, search.known):
            self._replies.hold(step.address, source, now)
            self._edited.add(step.address)
        return holds

    def _ask(self, step: _Step, search: _Search) -> Ask | None:
        """The request for a source, if it needs one and may have it."""
        (lead, _, source, url), now = step, self._crawl.now()
        named = source.configured and not lead.parent
        is_trial = source.is_on_trial and not named
        if is_trial:
            is_wanted = search.trials > 0 and bool(lead.parent or not search.is_covered)
        else:
            is_wanted = named or self._is_due(source, now)
        if not (url and is_wanted) or source.rests(now, search.known):
            return None
        if self._spider_reads(url, source) or (search.site and not self._crawl.pay(search.host)):
            return None
        search.trials -= is_trial
        ask = Ask(url, source.configured, named, lead.date)
        if source.may_hold(now, search.known) and not source.false_validators:
            ask.etag, ask.last_modified = source.etag, source.last_modified
        return ask

    def _take(self, step: _Step, ask: Ask, search: _Search, leads: Leads) -> None:
        lead, address, source, _ = step
        now, was_trial = self._crawl.now(), source.is_on_trial and not ask.named
        self._replies.take(address, source, ask, now, search.known)
        search.trials += was_trial and source.pages > 0
        if address not in self._sources:
            self._sources[address] = source
            search.sources.append(source)
        self._edited.add(address)
        leads.add_parts(lead, source, now, is_current=not source.failures)

    def _count_pages_of_indexes(self, steps: Sequence[_Step]) -> None:
        pages = Counter[int]()  # by the id of an index, which comes before its parts
        for lead, address, source, _ in reversed(steps):
            if source.parts and source.pages != pages[id(source)]:
                source.pages = pages[id(source)]
                self._edited.add(address)
            pages[id(lead.parent)] += source.pages

    def _is_due(self, source: Source, now: float) -> bool:
        if source.parts:
            parts = [(part, self._sources.get(part.address)) for part in source.parts]
            return (
                source.index_is_due(now)
                or sum(bool(one and one.pages and _is_dated(part, one)) for part, one in parts) > 1
                or any(one and one.failures == 1 and one.asked >= source.asked for _, one in parts)
                or (source.configured and source.has_secret_parts)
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

    def _resting(self, search: _Search) -> int:
        """How many sources have lately been tried in vain."""
        now = self._crawl.now()
        return sum(
            one.rests(now, search.known) or (one.is_barren and not one.index_is_due(now))
            for one in search.sources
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
