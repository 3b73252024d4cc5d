"""Decides what becomes of each request for a page, and turns leases into visits."""

import logging
import re
import zlib
from collections.abc import Sequence
from enum import Enum, auto

import msgspec

from scrapy_freshness import urls
from scrapy_freshness.frontier import backoff, documents
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Flag, Record, Summary, unpack_keys
from scrapy_freshness.frontier.roots import note_idle_roots
from scrapy_freshness.frontier.hosts import Hosts
from scrapy_freshness.frontier.visit import Decision, Link, Options, Visit
from scrapy_freshness.model import host_id
from scrapy_freshness.stores.protocol import Leased, Write

logger = logging.getLogger(__name__)

WANTED = "wanted"
"""The table that tells whoever claims a page which others to fetch through it."""

UNSEEN = -0.5
"""In continuous mode, the due time of a page that is queued for its first version."""

MOST_ENTRY_PAGES = 100
_FEW = 3  # requests from one step of a login
_AUDIT_AFTER = 4  # 304s in a row, and up to as many again, so that audits are spread out
_NO_OPTIONS = Options()
_VARIABLE = re.compile(r"\d+|(?<==)[^&]*|(?<=[^/]/)[^/?]+(?=$|\?)")
_LOGIN_WORD = re.compile(r"(log|sign)[-_]?[io]n|auth|account|session|sso|token", re.IGNORECASE)
_NEEDS_BODY = Flag.OUTDATED | Flag.OWED | Flag.FORCED | Flag.GONE | Flag.NEEDS_CALLBACK


class Wanted(msgspec.Struct):
    """Picks of the plan that can only be fetched once a parent has yielded their request."""

    run: int = 0
    pages: set[int] = set()
    carriers: set[int] = set()  # the parents, which are fetched even a second time in a run

    def add(self, other: "Wanted") -> None:
        self.pages |= other.pages
        self.carriers |= other.carriers


class _Action(Enum):
    NONE = auto()
    AMEND = auto()  # store the request as it is yielded now
    FETCH = auto()


class Admission:
    def __init__(self, context: Context, hosts: Hosts) -> None:
        self.open: dict[int, Visit] = {}
        self.wanted = Wanted()
        self.started: set[int] = set()  # planned pages since the last round
        self._context = context
        self._hosts = hosts
        self._entry: dict[int, bool] = {}  # key -> whether every worker of a fleet fetches it
        self._heads: set[int] = set()  # claimed pages with an entry in WANTED

    def admit(self, links: Sequence[Link]) -> list[Visit | Decision]:
        context, store = self._context, self._context.store
        note_idle_roots(context, [link.key for link in links if link.origin == "idle"])
        decisions: list[Visit | Decision] = []
        acting: dict[int, int] = {}  # key -> position
        repeats = []
        summaries = store.read("summary", [link.key for link in links])
        for position, (link, data) in enumerate(zip(links, summaries, strict=True)):
            page = Summary.load(data)
            if page is None and link.may_follow:
                decisions.append(Decision.FOLLOW)
                continue
            decisions.append(self._skip(link, page))
            if visit := self.open.get(link.key):
                if self._differs(link, visit.page):
                    visit.amendment = link
            elif link.key in acting:
                repeats.append(position)
            elif self._action(link, page) is not _Action.NONE:
                acting[link.key] = position
        if acting:
            acted = self._act([links[position] for position in acting.values()])
            for position, decision in zip(acting.values(), acted, strict=True):
                decisions[position] = decision
        if repeats:
            again = self.admit([links[position] for position in repeats])
            for position, decision in zip(repeats, again, strict=True):
                decisions[position] = decision
        return decisions

    def claim(self, limit: int) -> list[Visit]:
        """Take pages from the shared queue."""
        context, store = self._context, self._context.store
        until = context.now() if context.config.continuous else float("inf")
        claimed = [
            leased
            for leased in store.claim(context.worker, limit, until)
            if leased.key not in self.open
        ]
        if not claimed:
            return []
        self._read_wanted([leased.key for leased in claimed])
        context.deliveries.refresh()
        fetches, releases = [], []
        for leased in claimed:
            page, record = self._load(leased)
            repeat = context.covered(page) or (leased.due == UNSEEN and page.has(Flag.SEEN))
            if leased.summary is None or (repeat and leased.key not in self.wanted.carriers):
                releases.append(Write(leased.key))
            else:
                fetches.append((leased, page, record, repeat))
        if releases:
            store.commit(context.worker, releases)
        hosts = self._hosts.load(urls.host(record.url) for _, _, record, _ in fetches)
        visits = []
        for leased, page, record, repeat in fetches:
            visit = Visit(
                leased.key, page, record, hosts[urls.host(record.url)], leased.links or b""
            )
            visit.planned, visit.passive = True, repeat
            visits.append(self._begin(visit))
        return visits

    def restart_entry(self) -> None:
        self._entry.clear()

    def _act(self, links: list[Link]) -> list[Visit | Decision]:
        context = self._context
        leases = context.store.lease(context.worker, [link.key for link in links])
        context.deliveries.refresh()
        decisions: list[Visit | Decision] = []
        writes, fetches = [], []
        for link, held in zip(links, leases, strict=True):
            leased = held or Leased(link.key, None, None, None)
            page, record = self._load(leased)
            # Decided again: another worker may have committed the page since the first look.
            known = page if leased.summary else None
            action = self._action(link, known)
            by_all = self._entry.get(link.key)
            if by_all is False and context.covered(page):
                action = _Action.NONE
            needed = by_all or link.key in self.wanted.carriers
            passive = needed and not link.duplicate and (held is None or context.covered(page))
            if held is None and link.source and not needed:
                link.source.output.redo |= link.carries_data
            if held is None and not passive:
                decisions.append(Decision.SKIP)
                continue
            fetch = passive or action is _Action.FETCH
            if known is None or self._differs(link, page) or (fetch and page.spec != link.spec):
                self.adopt(link, page, record)
                summary, data = page.dump(), record.dump()
                writes.append(Write(link.key, summary, data, keep_lease=fetch and not passive))
            elif not fetch or passive:
                writes.append(Write(link.key))
            if known is None and held and link.source:
                link.source.output.new_links += 1
            decisions.append(self._skip(link, page))
            if fetch:
                fetches.append((len(decisions) - 1, link, leased, page, record, passive))
        if writes:
            context.store.commit(context.worker, writes)
        hosts = self._hosts.load(urls.host(record.url) for *_, record, _ in fetches)
        for position, link, leased, page, record, passive in fetches:
            visit = Visit(link.key, page, record, hosts[urls.host(record.url)], leased.links or b"")
            visit.entry, visit.passive = link.key in self._entry, passive
            visit.planned = link.key in self.wanted.pages
            visit.brood = link.brood if link.from_entry else None
            decisions[position] = self._begin(visit)
        return decisions

    def _action(self, link: Link, page: Summary | None) -> _Action:
        if link.key in self.wanted.pages and (
            page is None or link.key in self.wanted.carriers or not self._context.covered(page)
        ):
            return _Action.FETCH
        if not link.duplicate:
            if self._joins_entry(link, page) or page is None:
                return _Action.FETCH
            if self._always_fetched(link, page) and not self._context.covered(page):
                return _Action.FETCH
        return _Action.AMEND if page and self._differs(link, page) else _Action.NONE

    def _always_fetched(self, link: Link, page: Summary) -> bool:
        config = self._context.config
        if link.options.force or config.mode == "full":
            return True
        if not page.has(Flag.SEEN | Flag.GONE):
            return not backoff.rests(page, self._context.now(), config)
        # The plan cannot ask for a request that no page yields, so this is its only chance.
        return link.origin == "idle" and page.has(Flag.UNSTORABLE)

    def _joins_entry(self, link: Link, page: Summary | None) -> bool:
        by_all = True
        if link.origin == "start":
            entry = page is None or page.has(Flag.EVER_REQUESTS) or not page.has(Flag.EVER_ITEMS)
        elif not link.from_entry or (page and page.has(Flag.GONE)):
            return False
        elif page and page.has(Flag.SEEN):
            entry = page.has(Flag.LOGIN)
        else:
            # A new page may turn out to be a step of a login, so revisits wait for it too.
            entry = link.brood.size <= _FEW
            by_all = link.brood.size == 1 or (entry and _sounds_like_login(link))
        most = MOST_ENTRY_PAGES if link.origin == "start" else 2 * MOST_ENTRY_PAGES
        if entry and len(self._entry) < most:
            self._entry.setdefault(link.key, by_all)
        return link.key in self._entry

    def _differs(self, link: Link, page: Summary) -> bool:
        """Whether the stored request should give way to this one."""
        if page.request_code != self._context.code or self._returns(link, page):
            return True
        # Several pages may yield a request, each with its own cb_kwargs. One of them decides.
        if link.parent != page.parent:
            return self._context.depth_limited and link.depth < page.depth
        return (
            link.spec != page.spec
            or _digest(link.options) != page.options
            or (self._context.depth_limited and link.depth != page.depth)
        )

    def _returns(self, link: Link, page: Summary) -> bool:
        """Whether a link to a gone page gives cause to look again."""
        if not page.has(Flag.GONE) or page.has(Flag.DUE) or self._context.covered(page):
            return False
        if (
            link.source
            and link.source.known
            and link.key not in unpack_keys(link.source.stored_links)
        ):
            return True
        return backoff.retirement_over(page, self._context.now(), self._context.config)

    def adopt(self, link: Link, page: Summary, record: Record) -> None:
        """Make `link` the page's stored request."""
        context, options = self._context, link.options
        record.url, record.request, record.unstorable = link.details()
        record.kind, record.cluster = link.kind, options.cluster
        deeper = context.depth_limited and link.depth != page.depth
        if page.has(Flag.SEEN) and (link.spec != page.spec or deeper):
            page.set(Flag.OUTDATED)
        if self._returns(link, page):
            page.set(Flag.DUE)
        page.set(Flag.START, link.origin == "start")
        page.set(Flag.UNSTORABLE, not record.request)
        page.set(Flag.CARRIES_DATA, link.carries_data)
        page.set(Flag.FORCED, options.force)
        page.address, page.host = urls.address(record.url), host_id(urls.host(record.url))
        page.shape = zlib.crc32(f"{link.kind} {_VARIABLE.sub('', record.url)}".encode())
        page.parent, page.depth = link.parent, min(max(link.depth, 0), 0xFFFF)
        page.spec, page.options, page.request_code = link.spec, _digest(options), context.code
        page.importance, page.max_interval = options.importance, options.max_interval
        page.attempted = page.attempted or context.now()

    def _skip(self, link: Link, page: Summary | None) -> Decision:
        if page is None or not page.has(Flag.UNSTORABLE):
            return Decision.SKIP
        if link.source:
            link.source.output.needs_callback = True
        return Decision.PARK if not link.duplicate or link.parent == page.parent else Decision.SKIP

    def _load(self, leased: Leased) -> tuple[Summary, Record]:
        page, record = Summary.load(leased.summary), Record.load(leased.record)
        if leased.summary and not (page and record):
            logger.warning("The stored record %016x is corrupt. Its page is refetched.", leased.key)
            self._context.count("store/corrupt_records")
            if page:
                page.request_code = 0
                page.set(Flag.OUTDATED)
            elif record:
                page = Summary(
                    address=urls.address(record.url), host=host_id(urls.host(record.url))
                )
        return page or Summary(), record or Record()

    def _begin(self, visit: Visit) -> Visit:
        deliveries, page = self._context.deliveries, visit.page
        visit.undelivered = page.delivery in deliveries.lost
        visit.unconfirmed = page.delivery in deliveries.pending
        visit.conditional = self._may_validate(visit)
        self.open[visit.key] = visit
        if visit.planned:
            self.started.add(visit.key)
        self.wanted.pages.discard(visit.key)
        self.wanted.carriers.discard(visit.key)
        return visit

    def _may_validate(self, visit: Visit) -> bool:
        context, page, record = self._context, visit.page, visit.record
        config = context.config
        if not (record.etag or record.last_modified) or not visit.host.trust.holds:
            return False
        if visit.entry or visit.undelivered or visit.key in self.wanted.carriers:
            return False
        if config.mode == "full" or page.has(_NEEDS_BODY) or page.code != context.code:
            return False
        if context.impacts.lacks_terms(record):
            return False
        stands_in = page.has(Flag.ITEMS_STORED) and config.stands_in
        if config.emit == "all" and page.has(Flag.HAS_ITEMS) and not stands_in:
            return False
        # Now and then a "not modified" is put to the test.
        overdue = context.now() - record.downloaded > (page.max_interval or config.max_interval)
        audited = record.not_modified >= _AUDIT_AFTER + visit.key % _AUDIT_AFTER
        return not (audited or (overdue and record.not_modified))

    def _read_wanted(self, keys: list[int]) -> None:
        entries = self._context.store.get(WANTED, list(map(str, keys)))
        for key, data in zip(keys, entries, strict=True):
            if wanted := values.decode(data, Wanted):
                self._heads.add(key)
                if wanted.run == self._context.run.id:
                    self.wanted.add(wanted)

    def clear_wanted(self, visits: Sequence[Visit]) -> None:
        """These pages have yielded their requests. Until now another worker might have had to."""
        if self._heads and (done := self._heads.intersection(visit.key for visit in visits)):
            self._context.store.put(WANTED, dict.fromkeys(map(str, done)))
            self._heads -= done


def _sounds_like_login(link: Link) -> bool:
    return bool(_LOGIN_WORD.search(f"{link.kind} {link.details().url}"))


def _digest(options: Options) -> int:
    return 0 if options == _NO_OPTIONS else zlib.crc32(repr(tuple(options)).encode())
