"""Takes a crawl's frontier and planner through batch runs of a site that is a function.

with closing(Driver(site, Config(budget=parse_budget("5%/run")))) as driver:
    for day in range(30):
        visits = driver.run(day * DAY, [PageRequest("https://shop.example/")])
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import Conditions, Demand, decide
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import Download, ItemDigests, Link, Options, Visit
from scrapy_freshness.hints.listings import add_hints
from scrapy_freshness.keyset import KeySet
from scrapy_freshness.model import Listing
from scrapy_freshness.pages.page import ROOT, Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.planner.eligibility import starts_entry
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.rounds import Picks, Rounds
from scrapy_freshness.stores import MEMORY, open_store

_CONDITIONS = Conditions(only_changes=True)


class PageRequest(NamedTuple):
    """A request that the spider yields. `kind` names its callback."""

    url: str
    options: Options = Options()
    kind: str = "parse"


class Answer(NamedTuple):
    """What the site answers, and what the spider makes of it.

    Give each page a body of its own: many that turn into the same one count as an outage.
    """

    body: bytes = b""
    content_type: str = "text/plain"
    status: int = 200
    links: Sequence[PageRequest] = ()
    item: Mapping[str, object] | None = None


class Driver:
    """One spider with a store in memory. It keeps only the responses that lead to other pages."""

    def __init__(self, site: Callable[[str], Answer], config: Config) -> None:
        self.store = open_store(MEMORY, "simulation")
        self.config = config
        self._site = site
        self._lists: dict[int, Answer] = {}

    def run(
        self, now: float, starts: Iterable[PageRequest], listings: Sequence[Listing] = ()
    ) -> list[Visit]:
        """Crawl once, with the sitemaps and feeds in `listings`. Returns the downloads in order."""
        config = replace(self.config, emit="changed", replay="lists", clock=lambda: now)
        add_hints(self.store, listings)
        crawl = SimulatedCrawl(Context(self.store, config), self._site, self._lists)
        return [visit for visit in crawl.run(starts) if visit.download]

    def close(self) -> None:
        self.store.close()


def revisits(visits: Iterable[Visit]) -> list[Visit]:
    """The visits that count against a budget."""
    return [visit for visit in visits if visit.reason.is_revisit]


class SimulatedCrawl:
    """Stands in for Scrapy and the spider. The decisions and the rounds are a real crawl's."""

    def __init__(
        self, context: Context, site: Callable[[str], Answer], lists: dict[int, Answer]
    ) -> None:
        self._now, self._site, self._lists = context.now, site, lists
        self._frontier, planner = Frontier(context), Planner(context)
        self._frontier.join(planner.refund)
        self._rounds, self._index = Rounds(context, planner), planner.index(FetchReason.PENDING)
        self._asked, self._ready, self._held = KeySet(), list[Visit](), dict[int, Visit]()

    def run(self, starts: Iterable[PageRequest]) -> Iterator[Visit]:
        """Crawl once. Yields each visit when it has been committed."""
        try:
            self._ask(starts, None)
            while self._ready or self._held:
                yield from self._visit_ready()
                if self._held and not self._ready:
                    held = np.fromiter(self._held, np.uint64)
                    self._release(self._rounds.next_round(held, complete=True) or {})
            self._frontier.save()
            asked = self._asked.keys()
            self._rounds.finish(asked, "finished", finished=True, whole=True, entry_failure=None)
        finally:
            self._frontier.leave(delivered=True, finished=True)

    def _release(self, picks: Picks) -> None:
        for key, pick in picks.items():
            self._offer(self._held.pop(key), pick)

    def _ask(self, targets: Iterable[PageRequest], parent: Visit | None) -> None:
        place = (parent.key, parent.page.depth + 1, 0) if parent else (ROOT, 0, Flag.START)
        for target in targets:
            key = xxh3_64_intdigest(target.url.encode())
            known, is_first = self._index.get(key), self._asked.add(key)
            if parent:
                parent.links.add(key)
                parent.new_links += is_first and not known
            if is_first:
                page = known or Summary()
                link = Link(target.url, target.kind, *place, target.options)
                entry = not parent and bool(starts_entry(page.flags))
                visit = Visit(
                    key, page, Demand(entry=entry, forced=target.options.force), link, entry=entry
                )
                self._offer(visit, FetchReason(page.reason))

    def _offer(self, visit: Visit, pick: FetchReason) -> None:
        pick = decide(visit.page, visit.demand._replace(pick=pick), _CONDITIONS)
        if pick is FetchReason.PENDING:
            self._held[visit.key] = visit
        elif pick is not FetchReason.SKIP:
            visit.demand = visit.demand._replace(pick=pick)
            self._ready.append(visit)

    def _visit_ready(self) -> list[Visit]:
        visits, self._ready, judge = self._ready, [], self._frontier.judge
        self._frontier.admit(visits, _CONDITIONS)
        self._rounds.note_admitted(visits)
        for visit in visits:
            answer = self._download(visit) if visit.reason.is_download else self._lists[visit.key]
            if answer.item is not None:
                fields = {name: zlib.crc32(repr(v).encode()) for name, v in answer.item.items()}
                visit.items.append(ItemDigests(sum(fields.values()), fields))
            self._ask(answer.links, visit)
        for visit in visits:
            judge.outages.settle(visit)
            judge.complete(visit, str)
        self._frontier.commit(visits)
        self._rounds.note_committed(visits)
        return visits

    def _download(self, visit: Visit) -> Answer:
        answer = self._site(visit.url)
        document = Document(visit.url, answer.body, answer.content_type)
        self._frontier.judge.response(visit, Download(self._now()), answer.status, document)
        if answer.links or visit.key in self._lists:
            self._lists[visit.key], visit.page.obstacle = answer, FetchReason.REPLAY
            visit.exchanges = [Exchange(0, answer.status, {}, answer.body, "", {}, [])]
        return answer
