"""One worker's frontier, as a crawl or the simulator drives it.

    join -> admit the start links -> judge, commit -> note_starts
         -> (plan_round -> claim -> judge, commit)... -> conclude -> stored_items -> leave

`judge` and `crowds` touch no store and belong to the caller's thread. The planning methods may run
in a second thread, and all others in a third. Every method but theirs blocks.
"""

import logging
from collections.abc import Collection, Sequence

from scrapy_freshness.config import Config
from scrapy_freshness.frontier import closing, documents, roots, runlog
from scrapy_freshness.frontier.admission import Admission, Wanted
from scrapy_freshness.frontier.callbacks import Callbacks
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.crowds import Crowds
from scrapy_freshness.frontier.edits import edit_pages
from scrapy_freshness.frontier.judge import Judge
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.frontier.outcome import Outcome
from scrapy_freshness.pages.page import Flag, Keys, StoredItems, Summary
from scrapy_freshness.planner.planner import Planner, Round
from scrapy_freshness.frontier.reach import LOSSES
from scrapy_freshness.frontier.hosts import Hosts
from scrapy_freshness.planner.estimates import HINTS
from scrapy_freshness.frontier.visit import Decision, Link, Visit
from scrapy_freshness.model import Listing
from scrapy_freshness.stores.protocol import RECLAIMED, Store, Write

logger = logging.getLogger(__name__)

_BATCH = 1000
_NAMED_FAILURES = 10


class Frontier:
    def __init__(
        self, store: Store, config: Config, code: int = 1, *, depth_limited: bool = False
    ) -> None:
        """`code` is the digest of the spider's code."""
        self.context = Context(store, config, code, depth_limited=depth_limited)
        self.fleet = self.context.fleet
        self.deliveries = self.context.deliveries
        self.crowds = Crowds()
        self.judge = Judge(self.context, self.crowds)
        self.callbacks = Callbacks(store)
        self._store = store
        self._hosts = Hosts(store)
        self._admission = Admission(self.context, self._hosts)
        self._planner: Planner | None = None
        self._rehearsal: set[int] | None = None
        self._failures_named = 0

    def join(self, resume: int | None = None) -> str | None:
        """Start a run or join one. Else says what it waits for: call again a little later."""
        self.context.impacts.index.refresh()
        waits_for = self.fleet.join(self._carry_over, resume)
        if waits_for is None:
            runlog.note_settings(self._store, self.context.config)
        return waits_for

    def _carry_over(self) -> None:
        """What the last run was fetching when it stopped goes first. What it had queued is void."""
        context, store = self.context, self._store
        unfetched, _ = store.queued()
        if not unfetched:
            return
        while held := store.claim(context.worker, _BATCH, RECLAIMED):
            writes = []
            for leased in held:
                if page := Summary.load(leased.summary):
                    page.set(Flag.DUE, page.has(Flag.SEEN))
                writes.append(Write(leased.key, page.dump() if page else None))
            store.commit(context.worker, writes)
        store.clear_queue()
        ledger = Ledger(store, context.config)
        ledger.charge(None, -min(unfetched, ledger.account.spent))
        ledger.save()

    # Fetching

    def admit(self, links: Sequence[Link]) -> list[Visit | Decision]:
        """For each link, a visit if its page is to be fetched now."""
        return self._admission.admit(links)

    def claim(self, limit: int) -> list[Visit]:
        """Visits to queued pages, the most valuable first."""
        return self._admission.claim(limit)

    def commit(self, visits: Sequence[Visit]) -> None:
        """Store what judged visits found, and release their pages."""
        context, writes, losses, delivers = self.context, [], set(), False
        attempts = {visit.key: visit.page.attempted for visit in visits if not visit.passive}
        for visit in visits:
            self._admission.open.pop(visit.key, None)
            if visit.passive:
                writes.append(Write(visit.key))
                continue
            outcome = Outcome(visit, context, self.callbacks)
            if visit.amendment:
                self._admission.adopt(visit.amendment, visit.page, visit.record)
            writes.append(outcome.write())
            delivers |= outcome.delivers
            if outcome.lost_links:
                losses.add(visit.page.shape)
            context.count(f"pages/{visit.status}")
            if outcome.keeps_failing:
                self._report_failing(visit)
        self._admission.clear_wanted(visits)
        if delivers:
            self.deliveries.open()
        # Before, so that a crash cannot hide the loss. After, so that the planner cannot miss it.
        self._note_losses(losses)
        accepted = self._store.commit(context.worker, writes)
        refused = (write for write, done in zip(writes, accepted, strict=True) if not done)
        if again := [write for write in refused if write.key in attempts]:
            self._commit_without_lease(again, attempts)
        if delivers:
            self.deliveries.open()  # an outage may have come in between
        self._note_losses(losses)

    def _commit_without_lease(self, writes: list[Write], attempts: dict[int, float]) -> None:
        """A failover or a long pause has cost the leases. What nobody has fetched since is kept."""
        context, store, kept = self.context, self._store, []
        context.count("store/lost_leases", len(writes))
        leases = store.lease(context.worker, [write.key for write in writes])
        for write, held in zip(writes, leases, strict=True):
            page = Summary.load(held.summary) if held else None
            untouched = page and page.attempted == attempts[write.key]
            kept.append(write if untouched else Write(write.key))
        store.commit(context.worker, kept)

    def give_up(self, visits: Sequence[Visit]) -> None:
        """The stored requests of claimed pages are of no use, so their parents must yield them."""
        writes = []
        for visit in visits:
            self._admission.open.pop(visit.key, None)
            self._admission.started.discard(visit.key)
            visit.page.set(Flag.UNSTORABLE | Flag.OUTDATED)
            visit.page.request_code = 0
            writes.append(Write(visit.key, visit.page.dump()))
        self._store.commit(self.context.worker, writes)

    def hand_over(self, visits: Sequence[Visit]) -> None:
        """Leave pages that this worker has not begun to whichever worker is free."""
        for visit in visits:
            self._admission.open.pop(visit.key, None)
        self._store.commit(self.context.worker, [Write(visit.key) for visit in visits])
        self._store.push(dict.fromkeys((visit.key for visit in visits), 0.0))

    def hear(self, listings: Sequence[Listing]) -> None:
        """Leave hints for the planner."""
        names = (f"{self.context.worker}:{values.new_id()}" for _ in listings)
        self._store.put(HINTS, dict(zip(names, map(Listing.dump, listings), strict=True)))

    def note_starts(self, keys: Collection[int], *, complete: bool) -> None:
        """The entry chain has been answered."""
        roots.note_starts(self.context, keys, complete=complete)
        if complete:
            self._admission.restart_entry()

    def queued(self) -> tuple[int, float | None]:
        return self._store.queued()

    def take_started(self, *, forget_wanted: bool) -> set[int]:
        """The planned pages that have gone out. The others may be given up, for a refund."""
        admission = self._admission
        started, admission.started = admission.started, set()
        if forget_wanted:
            admission.wanted = Wanted()
        return started

    def is_wanted(self, key: int) -> bool:
        return key in self._admission.wanted.pages

    def want(self, planned: Round) -> None:
        self._admission.wanted.add(planned.wanted)

    def save(self) -> None:
        """Keep what was learned about sites and callbacks, and look for a new query log."""
        self._hosts.save()
        self.callbacks.save()
        self.context.impacts.index.refresh()

    def _note_losses(self, shapes: set[int]) -> None:
        if shapes:
            self._store.put(LOSSES, {f"{shape}:{values.new_id()}": b"1" for shape in shapes})

    def _report_failing(self, visit: Visit) -> None:
        self.context.count("pages/failing")
        self._failures_named += 1
        if self._failures_named <= _NAMED_FAILURES:
            logger.warning(
                "%s has failed %d times in a row and is tried ever less often. %s",
                visit.record.url,
                visit.page.failures,
                visit.record.reason,
            )

    # Planning, by the worker that leads

    @property
    def planner(self) -> Planner:
        if self._planner is None:
            self._planner = Planner(self.context)
        return self._planner

    def stop_planning(self) -> None:
        """Another worker leads, so this one's view of the ledger and the model will go stale."""
        self._planner = None
        self.context.gauges = {}

    def rehearse(self) -> None:
        """In full mode, before the first fetch: note what a batch run would do."""
        self._rehearsal = self.planner.rehearse()

    def conclude(self, *, links_known: bool = True) -> Keys:
        """Drop the unlinked pages. Returns those whose stored items have to stand in."""
        planner = self.planner
        if links_known:
            planner.reach.update(final=True)
        planner.survey.table.refresh()
        return closing.stand_ins(self.context, planner)

    def log_run(self, since: float = 0.0) -> runlog.RunLog:
        self.planner.save()
        return runlog.log_run(self.context, self.planner, since, self._rehearsal)

    # The end

    def stored_items(self, keys: Sequence[int]) -> list[StoredItems | None]:
        return [values.decode(data, StoredItems) for data in self._store.read("items", keys)]

    def discard_items(self, keys: Sequence[int]) -> None:
        """These pages' items cannot be restored, so the next round fetches them."""

        def discard(key: int, page: Summary) -> None:
            page.set(Flag.ITEMS_STORED, False)
            page.run = 0

        edit_pages(self.context, keys, discard)

    def leave(self, sealed: Collection[int] = (), *, delivered: bool) -> None:
        """`delivered` says that every item put out is in its feeds, `sealed` ones too."""
        last = self.deliveries.seal()
        self.deliveries.close([*sealed, *filter(None, [last])], delivered=delivered)
        self.fleet.leave(delivered=delivered)
