"""A line of progress in the log, as often as Scrapy's own "Crawled N pages"."""

import logging
import time

from scrapy_freshness.units import format_duration
from scrapy_freshness.crawl.course import Parts
from scrapy_freshness.crawl.summary import ROLES

logger = logging.getLogger("scrapy_freshness")


class Progress:
    def __init__(self, parts: Parts) -> None:
        assert parts.crawler.stats
        self._parts, self._stats = parts, parts.crawler.stats
        self._context = parts.frontier.context

    async def run(self) -> None:
        parts = self._parts
        interval = parts.crawler.settings.getfloat("LOGSTATS_INTERVAL")
        before, since = 0, time.monotonic()
        while interval > 0 and logger.isEnabledFor(logging.INFO):
            await parts.pump.until(lambda: False, interval)
            in_store, _ = await parts.io(parts.frontier.queued)
            fetched, now = sum(self._count(f"requests/{role}") for role in ROLES), time.monotonic()
            line = self._line(
                fetched, in_store + len(parts.queue), (fetched - before) / (now - since)
            )
            logger.info("%s", line, extra={"spider": parts.crawler.spider})
            before, since = fetched, now

    def _line(self, fetched: int, queued: int, per_second: float) -> str:
        context, gauges = self._context, self._context.gauges
        new, changed = self._count("pages/new"), self._count("pages/changed")
        clauses = [f"Fetched {fetched:,} pages ({new:,} new, {changed:,} changed)"]
        left = None if context.config.continuous else gauges.get("budget_left")
        clauses.append(f"{queued:,} queued")
        if left is not None:
            clauses.append(f"{left:,.0f} more in the budget")
            # Only a budget tells how much is to come, and only a lone worker knows the pace.
            if per_second and not context.fleet.others:
                clauses[-1] += f" (about {format_duration((queued + left) / per_second)} to go)"
        if "expected_freshness" in gauges:
            clauses.append(f"{gauges['expected_freshness']:.1%} up to date")
        return ", ".join(clauses)

    def _count(self, name: str) -> int:
        return int(self._stats.get_value(f"freshness/{name}", 0))
