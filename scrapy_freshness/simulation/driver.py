"""Takes a crawl's frontier and planner through batch runs of a site that is a function.

with closing(Driver(site, Config(budget=parse_budget("5%/run")))) as driver:
    for day in range(30):
        visits = driver.run(day * DAY, [PageRequest("https://shop.example/")])
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.judge import Reply
from scrapy_freshness.frontier.visit import Link, Options, Visit
from scrapy_freshness.hints.listings import add_hints
from scrapy_freshness.model import Listing
from scrapy_freshness.pages.page import ROOT, Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.rounds import Rounds
from scrapy_freshness.planner.runlog import log_run
from scrapy_freshness.stores import MEMORY, open_store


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


class _Item(NamedTuple):
    digest: int
    fields: dict[str, int]
    data: bytes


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
        return _Pass(Context(self.store, config), self._site, self._lists).crawl(starts)

    def close(self) -> None:
        self.store.close()


def revisits(visits: Iterable[Visit]) -> list[Visit]:
    """Those that count against a budget."""
    return [visit for visit in visits if visit.reason and visit.reason.role == "revisited"]


class _Pass:
    """Stands in for Scrapy and `crawl.batch`: asks for pages, and holds the undecided ones."""

    def __init__(
        self, context: Context, site: Callable[[str], Answer], lists: dict[int, Answer]
    ) -> None:
        self._context, self._site, self._lists = context, site, lists
        self._frontier, self._planner = Frontier(context), Planner(context)
        self._frontier.join(self._planner.refund)
        self._index = self._planner.index()
        self._rounds = Rounds(context, self._planner, self._frontier.leases)
        self._asked: set[int] = set()
        self._held: dict[int, tuple[PageRequest, Visit | None]] = {}
        self._ready: list[Visit] = []

    def crawl(self, starts: Iterable[PageRequest]) -> list[Visit]:
        frontier, planner, visits = self._frontier, self._planner, []
        try:
            self._ask(starts, None)
            while self._ready or self._held:
                if self._ready:
                    visits += self._visit_ready()
                    continue
                held = np.fromiter(self._held, np.uint64)
                for key, reason in (self._rounds.next_round(held, complete=True) or {}).items():
                    target, parent = self._held.pop(key)
                    if reason or key in self._lists:
                        self._send(key, target, parent, reason)
            frontier.save()
            planner.unlink(np.fromiter(self._asked, np.uint64))
            planner.save_unlinked()
            log_run(self._context, planner)
        finally:
            frontier.leave(delivered=True, finished=True)
        return [visit for visit in visits if visit.download]

    def _ask(self, targets: Iterable[PageRequest], parent: Visit | None) -> None:
        for target in targets:
            key = xxh3_64_intdigest(target.url.encode())
            if parent:
                parent.output.links.add(key)
            if key in self._asked:
                continue
            self._asked.add(key)
            if (known := self._index.get(key)) is None:
                self._send(key, target, parent, FetchReason.NEW)
                if parent:
                    parent.output.new_links += 1
            elif reason := known.reason if parent else FetchReason.ENTRY:
                self._send(key, target, parent, reason)
            else:
                self._held[key] = target, parent

    def _send(
        self, key: int, target: PageRequest, parent: Visit | None, reason: FetchReason
    ) -> None:
        place = (parent.key, parent.page.depth + 1, 0) if parent else (ROOT, 0, Flag.START)
        link = Link(target.url, target.kind, *place, target.options)
        self._ready.append(Visit(key, link, reason, entry=parent is None))

    def _visit_ready(self) -> list[Visit]:
        frontier = self._frontier
        outages = self._frontier.judge.outages
        visits = self._ready
        self._ready = []
        frontier.admit(visits)
        self._rounds.charge(visits)
        for visit in visits:
            answer = self._download(visit) if visit.reason else self._lists[visit.key]
            if answer.item is not None:
                fields = {name: zlib.crc32(repr(v).encode()) for name, v in answer.item.items()}
                visit.output.items.append(_Item(sum(fields.values()), fields, b""))
            self._ask(answer.links, visit)
        frontier.commit([visit for visit in visits if not outages.hold(visit)] + outages.release())
        self._rounds.note_commits(visits)
        return visits

    def _download(self, visit: Visit) -> Answer:
        answer = self._site(visit.url)
        document = Document(visit.url, answer.body, answer.content_type)
        self._frontier.judge.response(visit, Reply(answer.status, document))
        self._frontier.judge.complete(visit)
        if answer.links or visit.key in self._lists:
            self._lists[visit.key], visit.obstacle = answer, FetchReason.NONE
            visit.exchanges = [Exchange(0, answer.status, {}, answer.body, "", {}, [])]
        return answer
