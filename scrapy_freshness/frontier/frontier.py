"""One worker's frontier, as a crawl or the simulator drives it.

    join -> (admit -> judge -> commit)... -> leave

`judge` touches no store and belongs to the crawl's own thread. Every other method blocks.
"""

from collections.abc import Callable, Collection, Sequence

from scrapy_freshness.frontier.admission import Admission
from scrapy_freshness.frontier.callbacks import Callbacks
from scrapy_freshness.frontier.commit import Committer
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.hosts import Hosts
from scrapy_freshness.frontier.judge import Judge
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.importance.impacts import Impacts
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores.protocol import Write


class Frontier:
    def __init__(self, context: Context, version: int = 0) -> None:
        """`version` differs between runs whose code or settings do."""
        store = context.store
        self._context, self.version = context, version
        self._hosts = Hosts(store)
        self._impacts = Impacts(store, context.config, context.count)
        self.leases = Leases(context)
        self.archive = ResponseArchive(store)
        self.callbacks = Callbacks(store)
        self.judge = Judge(context, self._impacts)
        self._admission = Admission(context, self.leases, self._hosts, self.archive, self._impacts)
        self.committer = Committer(
            context, self.leases, self.archive, self.callbacks, self.judge, self._impacts, version
        )

    def join(self, refund: Callable[[int], None], resume: int | None = None) -> str | None:
        """Start a run or join one. Else says what it waits for: call again a little later.

        `refund` is told how many revisits the last run had been charged for and did not make.
        """
        context = self._context
        waits_for = context.fleet.join(lambda: refund(self.leases.carry_over()), resume)
        if waits_for is None:
            self._impacts.index.refresh()
            context.deliveries.refresh()
        return waits_for

    def admit(self, visits: Sequence[Visit]) -> None:
        """Lease each visit's page and load its stored responses, or skip the visit."""
        self._admission.admit(visits)

    def hand_over(self, visits: Sequence[Visit]) -> None:
        """Leave visits that have not begun to whichever worker is free."""
        self._admission.hand_over(visits)

    def commit(self, visits: Sequence[Visit]) -> None:
        """Store what came of the visits, and release their pages."""
        self._admission.open.difference_update(visit.key for visit in visits)
        self.committer.commit(visits)
        self._context.pauses.save()

    def abandon(self, visit: Visit) -> None:
        """Release a visit's page as it was."""
        self._admission.open.discard(visit.key)
        self.leases.give_back([visit.key])

    def bar_replay(self, key: int, obstacle: FetchReason) -> None:
        """What came after a page's commit has shown that it cannot be replayed."""

        def change(key: int, page: Summary) -> Write:
            page.obstacle = obstacle
            if obstacle is not FetchReason.SECRET:
                return Write(key, page.dump())
            if record := Record.load(self._context.store.read("record", [key])[0]):
                record.excerpt = None
            return Write(key, page.dump(), record.dump() if record else None, response=b"")

        self.leases.edit([key], change)

    def save(self) -> None:
        """Keep what was learned about sites and callbacks, and look for a new query log."""
        self._hosts.save()
        self._context.pauses.save()
        self.callbacks.save()
        self._impacts.index.refresh()

    def leave(self, sealed: Collection[int] = (), *, delivered: bool, finished: bool) -> None:
        """`delivered` says that every item put out is in its feeds, `sealed` ones too."""
        deliveries = self._context.deliveries
        deliveries.close([*sealed, *filter(None, [deliveries.seal()])], delivered=delivered)
        self._context.fleet.leave(delivered=delivered, finished=finished)
