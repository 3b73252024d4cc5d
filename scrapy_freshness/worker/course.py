"""What the courses of a batch run and a continuous one have in common."""

import logging
from dataclasses import dataclass

from scrapy.crawler import Crawler

from scrapy_freshness.frontier import Frontier
from scrapy_freshness.frontier.planner import Round
from scrapy_freshness.worker.feeds import Feeds
from scrapy_freshness.worker.hints import Sitemaps
from scrapy_freshness.worker.loop import Lane
from scrapy_freshness.worker.outbox import Outbox
from scrapy_freshness.worker.pump import Pump
from scrapy_freshness.worker.standins import StandIns
from scrapy_freshness.worker.tracker import Queue, Tracker

logger = logging.getLogger(__name__)


@dataclass
class Parts:
    crawler: Crawler
    frontier: Frontier
    io: Lane
    planning: Lane
    queue: Queue
    tracker: Tracker
    outbox: Outbox
    pump: Pump
    feeds: Feeds
    sitemaps: Sitemaps
    stand_ins: StandIns

    async def close_entry(self) -> bool:
        """Act on an entry chain that has been answered. False if it failed."""
        entry = self.tracker.entry
        self.pump.claiming = entry.failure is None
        if entry.failure:
            logger.error("No revisits go out, because the entry chain failed at %s", entry.failure)
            self.frontier.context.count("errors/entry")
        await self.io(self.frontier.note_starts, set(entry.keys), complete=entry.complete)
        return self.pump.claiming

    async def await_fleet(self) -> None:
        """Until every worker has committed its part of a round, for the next to learn from."""
        pump, fleet = self.pump, self.frontier.fleet
        await pump.until(lambda: pump.drained)
        if len(fleet.run.workers) > 1 or fleet.others:
            await self.io(fleet.refresh)
            drained = fleet.time
            await pump.until(lambda: pump.drained and fleet.others_idle(drained))
            await self.io(fleet.refresh)

    async def start_round(self, planned: Round) -> None:
        await self.io(self.frontier.want, planned)
        for key in planned.local:
            if key in self.tracker.parked:
                self.tracker.unpark(key)
        self.pump.expect_work()
