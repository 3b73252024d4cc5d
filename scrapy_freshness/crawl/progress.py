"""A line of progress in the log, as often as Scrapy's own "Crawled N pages"."""

import logging
import time

from scrapy_freshness.crawl.run import Run
from scrapy_freshness.crawl.stats import ROLES, stat
from scrapy_freshness.units import format_duration

logger = logging.getLogger("scrapy_freshness")


async def log_progress(run: Run) -> None:
    interval = run.crawler.settings.getfloat("LOGSTATS_INTERVAL")
    before, since = 0, time.monotonic()
    while interval > 0 and logger.isEnabledFor(logging.INFO):
        await run.changed.sleep(interval)
        in_store, _ = await run.client.call(run.context.store.queued)
        fetched = sum(stat(run.crawler, f"requests/{role}") for role in ROLES)
        now = time.monotonic()
        line = _line(run, fetched, in_store + len(run.queues), (fetched - before) / (now - since))
        logger.info("%s", line, extra={"spider": run.crawler.spider})
        before, since = fetched, now


def _line(run: Run, fetched: int, queued: int, per_second: float) -> str:
    gauges = run.context.gauges
    new, changed, skipped = (
        stat(run.crawler, name) for name in ("requests/new", "pages/changed", "requests/skipped")
    )
    clauses = [f"Fetched {fetched:,} pages ({new:,} new, {changed:,} changed)"]
    clauses += [f"{skipped:,} answered from the store"] * bool(skipped)
    clauses.append(f"{queued:,} queued")
    clauses += [f"{len(run.queues.held):,} waiting for the plan"] * bool(run.queues.held)
    if not run.config.continuous and (left := gauges.get("budget_left")) is not None:
        clauses.append(f"{left:,.0f} more in the budget")
        # Only a budget tells how much is to come, and only a lone worker knows the pace.
        if per_second and not run.fleet.others:
            clauses[-1] += f" (about {format_duration((queued + left) / per_second)} to go)"
    if "expected_freshness" in gauges:
        clauses.append(f"{gauges['expected_freshness']:.1%} up to date")
    return ", ".join(clauses)
