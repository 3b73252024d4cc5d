"""Takes the real frontier through batch runs of a site that is a function, as a crawl would.

with closing(Driver(site, Config(budget=parse_budget("5%/run")))) as driver:
    for day in range(30):
        visits = driver.run(day * DAY, ["https://shop.example/"])
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier import Details, Frontier, Link, Options, Reply, Visit
from scrapy_freshness.frontier.visit import Brood
from scrapy_freshness.hints.listings import listing
from scrapy_freshness.model import Listing
from scrapy_freshness.stores import MEMORY, open_store

_BATCH = 1000


class Target(NamedTuple):
    """A request that the spider yields. `kind` names its callback."""

    url: str
    options: Options = Options()
    kind: str = "parse"


@dataclass(frozen=True, slots=True)
class Page:
    """What the site answers, and what the spider makes of it.

    Give each page a body of its own: many that turn into the same one count as an outage.
    """

    body: bytes = b""
    content_type: str = "text/plain"
    status: int = 200
    links: Sequence[Target] = ()
    item: Mapping[str, object] | None = None


class _Item(NamedTuple):
    digest: int
    fields: dict[str, int]
    data: bytes | None


class Driver:
    """One spider with a store in memory. The time of each run replaces `config.clock`."""

    def __init__(self, site: Callable[[str], Page], config: Config) -> None:
        self.store = open_store(MEMORY, "simulation")
        self.config = config
        self._site = site

    def run(
        self, now: float, starts: Iterable[Target], listings: Sequence[Listing] = ()
    ) -> list[Visit]:
        """Crawl once, with the sitemaps and feeds in `listings`. Returns every fetch, in order."""
        frontier = Frontier(self.store, replace(self.config, clock=lambda: now))
        frontier.join()
        try:
            return _Run(frontier, self._site).crawl(starts, listings)
        finally:
            frontier.leave(delivered=True)

    def close(self) -> None:
        self.store.close()


class _Run:
    def __init__(self, frontier: Frontier, site: Callable[[str], Page]) -> None:
        self._frontier, self._site = frontier, site
        self._fetched: list[Visit] = []
        self._requested: set[int] = set()

    def crawl(self, starts: Iterable[Target], listings: Sequence[Listing]) -> list[Visit]:
        frontier = self._frontier
        links = [self._link(target) for target in starts]
        self._fetch_all(self._admit(links))
        frontier.note_starts({link.key for link in links}, complete=True)
        if listings:
            frontier.hear(listings)
        while planned := frontier.planner.next_round((), frontier.take_started(forget_wanted=True)):
            frontier.want(planned)
            while visits := frontier.claim(_BATCH):
                self._fetch_all(visits)
        frontier.fleet.end_planning()
        frontier.fleet.close_run()
        frontier.conclude()
        frontier.save()
        frontier.planner.save()
        return self._fetched

    def _fetch_all(self, visits: list[Visit]) -> None:
        """Fetch `visits`, and the new pages that they lead to."""
        frontier, crowds = self._frontier, self._frontier.crowds
        while visits:
            self._fetched += visits
            found = self._admit([link for visit in visits for link in self._fetch(visit)])
            frontier.commit([visit for visit in visits if not crowds.hold(visit)])
            visits = found
        if held := crowds.release():
            frontier.commit(held)

    def _admit(self, links: list[Link]) -> list[Visit]:
        decisions = self._frontier.admit(links) if links else []
        return [decision for decision in decisions if isinstance(decision, Visit)]

    def _fetch(self, visit: Visit) -> list[Link]:
        url, judge = visit.record.url, self._frontier.judge
        page = self._site(url)
        document = Document(url, page.body, page.content_type)
        judge.response(visit, Reply(page.status, document))
        if page.item is not None:
            visit.output.items.append(_capture(page.item))
        brood = Brood(len(page.links))
        links = [self._link(target, visit, brood) for target in page.links]
        visit.output.links.update(link.key for link in links)
        if links and (cards := judge.detector.cards(document)):
            self._frontier.hear([listing("cards", url, visit.time, cards.items())])
        return links

    def _link(
        self, target: Target, source: Visit | None = None, brood: Brood | None = None
    ) -> Link:
        key = xxh3_64_intdigest(target.url.encode())
        details = partial(Details, target.url, request=b"GET")
        link = Link(key, target.kind, 0, details, source, "start", options=target.options)
        if source and brood:
            link.origin, link.depth = "page", source.page.depth + 1
            link.brood, link.from_entry = brood, source.entry
        link.duplicate = key in self._requested
        self._requested.add(key)
        return link


def _capture(item: Mapping[str, object]) -> _Item:
    data = repr(sorted(item.items())).encode()
    fields = {name: zlib.crc32(repr(value).encode()) for name, value in item.items()}
    return _Item(xxh3_64_intdigest(data), fields, data)
