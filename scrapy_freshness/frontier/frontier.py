"""One worker's frontier: it leases each page for a visit, and stores what came of that.

    join -> (admit -> judge -> commit)... -> leave

`judge` touches no store and belongs to the crawl's own thread. Every method here blocks.
"""

import logging
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from scrapy_freshness import urls
from scrapy_freshness.frontier import admission
from scrapy_freshness.frontier.callbacks import Callbacks, Edition, digest_fields
from scrapy_freshness.frontier.conclusion import conclude
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import Conditions, decide
from scrapy_freshness.frontier.judge import Judge
from scrapy_freshness.frontier.leases import written
from scrapy_freshness.frontier.visit import State, Visit
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.pages.erasure import Erasure
from scrapy_freshness.pages.page import Flag, Record, Summary, pack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import ResponseArchive, template_of
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Leased, Write

logger = logging.getLogger(__name__)

_CALLBACKS = "callbacks"
_REPORTED_FAILURES = 3
_NAMED_PAGES = 10


class Frontier:
    def __init__(self, context: Context) -> None:
        self._context, self._store, self._leases = context, context.store, context.leases
        self._impacts = Impacts(context.store, context.config, context.count)
        self.archive = ResponseArchive(context.store)
        self._erasure = Erasure(context.store, self.archive)
        self.callbacks = values.load(context.store, _CALLBACKS, Callbacks) or Callbacks()
        self._saved_callbacks = values.encode(self.callbacks)
        self.judge = Judge(context, self._impacts)
        self._open: set[int] = set()  # the keys of the visits that are yet to be committed

    def join(self, refund: Callable[[int], None], resume: int | None = None) -> str | None:
        """Start a run or join one. Else says what it waits for: call again a little later.

        `refund` is told how many revisits the last run had been charged for and did not make.
        """
        waits_for = self._context.fleet.join(lambda: refund(self._leases.carry_over()), resume)
        if waits_for is None:
            self._impacts.index.refresh()
            self._context.deliveries.refresh()
        return waits_for

    def admit(self, visits: Sequence[Visit], run: Conditions) -> None:
        """Lease each visit's page, load its stored responses, and decide it."""
        context, config, going = self._context, self._context.config, self._lease(visits)
        run = run._replace(paused_hosts=context.pauses.long_ids())
        hosts = context.hosts.load(urls.host(visit.url) for visit, _ in going)
        responses = self.archive.read([visit.key for visit, _ in going])
        for (visit, passing_flags), stored in zip(going, responses, strict=True):
            visit.host, visit.stored = hosts[urls.host(visit.url)], stored
            if not (visit.stored or visit.page.obstacle):
                self._report_damage(visit, "response")
            flags = visit.page.flags | passing_flags | Flag.HAS_RESPONSE * bool(visit.stored)
            is_expired = admission.has_failed_for_long(visit.page, visit.record, context.now())
            flags |= Flag.EXPIRED * is_expired
            visit.may_stand_in = not (is_expired or run.full)
            obstacle = admission.obstacle(visit, context.now(), only_changes=run.only_changes)
            page = replace(visit.page, flags=flags, obstacle=obstacle)
            visit.begin_attempt(decide(page, visit.demand, run))
            may_validate = admission.may_validate(visit, context.now(), config.max_interval)
            visit.conditional = may_validate and not self._impacts.lacks_terms(visit.record)
        # Their links may be new, and are kept.
        self._drop([visit for visit, _ in going if visit.reason is FetchReason.SKIP])

    def hand_over(self, visits: Sequence[Visit]) -> None:
        """Leave visits that have not begun to whichever worker is free."""
        given = [visit for visit, _ in self._lease(visits) if visit.state is State.ANSWERING]
        for visit in given:
            visit.reason = visit.demand.pick
            self._leases.mark_queued(visit.page, visit.reason)
        self._release(given, [written(each.leased, each.page, each.record) for each in given])
        self._store.push({visit.key: 0.0 for visit in given})

    def commit(self, visits: Sequence[Visit]) -> None:
        """Store what came of the visits, and release their pages."""
        secret = {visit.key: visit.record for visit in visits if _drops_a_secret(visit)}
        self._erasure.note(secret)
        for record in secret.values():
            record.excerpt = None
        deliveries, writes = self._context.deliveries, list(map(self._conclude, visits))
        if delivers := any(visit.page.delivery == deliveries.current for visit in visits):
            deliveries.open()
        accepted = self._release(visits, writes)
        # A failover or a long pause may have cost leases. What nobody has visited since is kept.
        late = {
            v.key: (v, w) for v, w, done in zip(visits, writes, accepted, strict=True) if not done
        }
        self._context.count("store/lost_leases", len(late))
        self._leases.release(
            [
                late[key][1] if _is_untouched(leased, late[key][0].leased) else Write(key)
                for key, leased in self._leases.take(list(late)).items()
            ]
        )
        self.archive.confirm(writes)
        self._erasure.note(secret)
        if delivers:
            deliveries.open()  # an outage may have come in between
        self._context.pauses.save()

    def abandon(self, visit: Visit) -> None:
        """Release a visit's page as it was."""
        self._release([visit], [Write(visit.key)])

    def bar_replay(self, key: int, obstacle: FetchReason) -> None:
        """Note an obstacle that has shown after the page's commit. A secret is erased."""
        is_secret = obstacle is FetchReason.SECRET

        def change(key: int, page: Summary, record: Record) -> None:
            page.obstacle, record.excerpt = obstacle, None if is_secret else record.excerpt

        self._erasure.note(secret := [key] if is_secret and self._may_have_copies(key) else [])
        if not self._leases.edit([key], change, b"" if is_secret else None) and secret:
            self._store.restore([Write(key, response=b"")])  # it is held, or damaged
        self._erasure.note(secret)

    def lift_cookie_bar(self, key: int) -> None:
        """Let a page with items and no links be replayed, though it has set a cookie."""

        def change(key: int, page: Summary, record: Record) -> None:
            if page.obstacle == FetchReason.COOKIE and page.items and not page.leads:
                (is_stored,) = self._store.read("response", [key])
                page.obstacle = FetchReason.REPLAY if is_stored else FetchReason.NOT_STORED

        self._leases.edit([key], change)

    def save(self) -> None:
        """Keep what was learned of sites and callbacks, erase, and look for a new query log."""
        self._context.hosts.save()
        self._context.pauses.save()
        if (learned := values.encode(self.callbacks)) != self._saved_callbacks:
            self._store.put(values.STATE, {_CALLBACKS: learned})
            self._saved_callbacks = learned
        self._erasure.attempt()
        self._impacts.index.refresh()

    def leave(self, sealed: Collection[int] = (), *, delivered: bool, finished: bool) -> None:
        """Leave the run. `delivered` says that every item is in its feeds, `sealed` ones too."""
        deliveries = self._context.deliveries
        deliveries.close([*sealed, *deliveries.seal()], delivered=delivered)
        self._context.fleet.leave(delivered=delivered, finished=finished)
        self._erasure.attempt(is_last_chance=True)

    def _lease(self, visits: Sequence[Visit]) -> list[tuple[Visit, int]]:
        """Load the visits' pages. Returns those that go on, each with its unstored flags."""
        context, run, due = self._context, self._context.fleet.run, visits
        if run.is_endless or len(run.workers) > 1:
            context.deliveries.refresh()
            context.pauses.refresh()
        if run.is_endless:  # a lease would take a page off the queue, where it waits for its time
            summaries = self._store.read("summary", [visit.key for visit in visits])
            due = [v for v, data in zip(visits, summaries, strict=True) if self._is_due(v, data)]
        leases = self._leases.take([visit.key for visit in due if visit.key not in self._open])
        going, taken = [], set(leases)
        for visit in visits:
            leased, resting = leases.pop(visit.key, None), visit.page.flags & Flag.RESTING
            if leased and self._is_due(visit, leased.summary):
                self._begin(visit, leased)
            else:
                self._stand_by(visit)
            if visit.state is not State.DROPPED:
                going.append((visit, resting | Flag.LOST * (visit.delivery == "lost")))
        self._leases.give_back(taken - self._open)
        return going

    def _is_due(self, visit: Visit, summary: bytes | None) -> bool:
        return not self._leases.is_answered(summary) or (
            self._context.fleet.run.is_endless
            and admission.is_due_again(visit, Summary.load(summary) or Summary())
        )

    def _begin(self, visit: Visit, leased: Leased) -> None:
        self._open.add(visit.key)
        if not visit.load(leased, State.ANSWERING):
            self._report_damage(visit, "record")
        page, deliveries = visit.page, self._context.deliveries
        visit.was_queued = self._leases.is_queued(page)
        if visit.was_queued and not visit.demand.pick.is_download:
            visit.demand = visit.demand._replace(pick=FetchReason(page.reason))
        page.set(Flag.QUEUED, False)
        page.run, page.worker = self._context.fleet.run.id, self._context.worker
        if page.delivery in deliveries.lost | deliveries.pending:
            visit.delivery = "lost" if page.delivery in deliveries.lost else "pending"
        if visit.delivery == "lost" or page.has(Flag.UNDELIVERED):
            visit.pending_status = visit.record.pending_status
        if visit.link:
            now, is_outdated = self._context.now(), admission.is_outdated(visit.link, page)
            visit.demand = visit.demand._replace(outdated=is_outdated)
            visit.page, visit.record = admission.adopt(visit.link, page, visit.record, now)

    def _stand_by(self, visit: Visit) -> None:
        """Another visit answers the page. Let this one go on if its cookies or links are needed."""
        visit.state = State.DROPPED
        if visit.shared or visit.is_recovery_pass:
            (stored,) = self._store.snapshot([visit.key])
            visit.load(Leased(visit.key, stored.summary, stored.record, None), State.DROPPED)
            visit.demand = visit.demand._replace(entry=visit.shared, links_only=True)
            if visit.shared or visit.page.leads:
                visit.state = State.LINKS_ONLY

    def _drop(self, visits: Sequence[Visit]) -> None:
        for visit in visits:
            visit.state, visit.page.reason = State.DROPPED, FetchReason.REPLAY
        self._release(visits, [written(each.leased, each.page, each.record) for each in visits])

    def _release(self, visits: Sequence[Visit], writes: Sequence[Write]) -> list[bool]:
        self._open.difference_update(visit.key for visit in visits)
        return self._leases.release(writes)

    def _conclude(self, visit: Visit) -> Write:
        context, page, record, download = self._context, visit.page, visit.record, visit.download
        fields, version = digest_fields(visit), Edition(context.code, context.version)
        changed = self.callbacks.has_changed(visit, fields, version, self.judge.confirm)
        if download and download.verdict and context.config.watch == "page":
            changed |= download.verdict.status == "changed"
        news = conclude(visit, fields, version, changed=changed, yielding=self.callbacks.last)
        if news or visit.delivery == "lost" or (visit.emitted and context.config.emit == "changed"):
            page.delivery, record.pending_status = context.deliveries.current, news
        if download:
            context.count(f"pages/{download.status}")
            if visit.failed:
                self._report_failing(visit)
            elif not (download.not_modified or download.status == "gone"):
                self._impacts.note(visit.key, page, record, download.verdict, download.content)
        response = None
        if visit.exchanges is not None:
            template = template_of(record)
            response, page.dictionary = self.archive.pack(visit.exchanges, template, visit.key)
        return written(visit.leased, page, record, pack_keys(visit.links), response)

    def _may_have_copies(self, key: int) -> bool:
        """False for a page that is kept out of the store already, which each run may bar anew."""
        (stored,) = self._store.snapshot([key])
        obstacle = (Summary.load(stored.summary) or Summary()).obstacle
        return bool(stored.response) or obstacle not in (FetchReason.SECRET, FetchReason.NOT_STORED)

    def _report_damage(self, visit: Visit, part: str) -> None:
        logger.warning("The stored %s %016x is corrupt. Its page is downloaded.", part, visit.key)
        self._context.count("store/corrupt_records")
        visit.page.obstacle = FetchReason.DAMAGED

    def _report_failing(self, visit: Visit) -> None:
        page = visit.page
        if page.failures >= _REPORTED_FAILURES and page.obstacle != FetchReason.REFUSED:
            self._context.count("pages/failing")
            if self._context.counts()["pages/failing"] <= _NAMED_PAGES:
                message = "%s has failed %d times in a row. %s"
                logger.warning(message, visit.url, page.failures, visit.record.reason)


def _drops_a_secret(visit: Visit) -> bool:
    """Whether a visit has found a secret on a page that may have been stored with it."""
    if visit.page.obstacle != FetchReason.SECRET or visit.exchanges is None:
        return visit.masks_a_secret
    before = Summary.load(visit.leased.summary) or Summary()
    is_news = before.has(Flag.SEEN) and before.obstacle != FetchReason.SECRET
    return is_news or bool(visit.stored and not visit.exchanges)


def _is_untouched(now: Leased, before: Leased) -> bool:
    """Whether a page has not been downloaded between two leases."""
    old, new = Summary.load(before.summary), Summary.load(now.summary)
    return not new or (old is not None and new.attempted == old.attempted)
