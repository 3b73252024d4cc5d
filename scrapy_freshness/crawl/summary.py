"""What a run says of itself: a line of progress now and then, and its last stats and summary."""

import logging
import time
from collections.abc import Mapping

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.run import Run
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.report import words
from scrapy_freshness.terminal import printable
from scrapy_freshness.units import format_duration

logger = logging.getLogger("scrapy_freshness")

GROUPS = {
    "new": "new",
    "revisited": "revisited",
    "entry": "in the entry chain",
    "forced": "forced",
    "unstored": "that cannot be replayed",
}
"""What a page's download counts as: the stats `freshness/requests/<group>`."""

_MOST_HOSTS = 5
_ITEMS = {kind: kind for kind in ("added", "changed", "removed")}
_LABELS = {reason.slug: reason.label for reason in FetchReason if reason.is_download}
_UNTRACKED = {
    "method": "not GET",
    "dont_filter": "repeats of a URL",
    "opted_out": "freshness_track=False",
    "direct": "robots.txt or media",
}


async def log_progress(run: Run) -> None:
    """Log a line as often as Scrapy's own "Crawled N pages"."""
    interval, before, since = run.engine.settings.getfloat("LOGSTATS_INTERVAL"), 0, time.monotonic()
    while interval > 0 and logger.isEnabledFor(logging.INFO):
        await run.changed.sleep(interval)
        queued = (await run.client.call(run.context.store.queued))[0] + len(run.queues)
        counts, gauges, now = run.context.counts(), run.planner.gauges, time.monotonic()
        fetched, left = _fetched(counts), run.planner.budget_left
        # Only a budget tells how much is to come, and only a lone worker knows the pace.
        pace = (fetched - before) / (now - since) * (not run.fleet.others)
        to_go = f" (about {format_duration((queued + (left or 0)) / pace)} to go)" if pace else ""
        clauses = {
            f"Fetched {fetched:,} pages ({counts['requests/new']:,} new, {counts['pages/changed']:,} changed)": True,
            f"{counts['requests/skipped']:,} answered from the store": counts["requests/skipped"],
            f"{queued:,} queued": True,
            f"{len(run.queues.held):,} waiting for the plan": run.queues.held,
            f"{left or 0:,} more in the budget{to_go}": left is not None,
            f"{gauges.get('expected_freshness', 0):.1%} up to date": gauges,
        }
        logger.info(
            "%s", ", ".join(filter(clauses.get, clauses)), extra={"spider": run.engine.spider}
        )
        before, since = fetched, now


def sum_up(run: Run, log: RunLog | None) -> None:
    """Set the last stats, and log the summary."""
    run.publish_stats()
    figures = log and {
        "expected_freshness": round(log.fresh_after, 4),
        "batch/saved": log.would_skip,
        "batch/missed": log.would_miss,
        **(
            {"sample/pages": log.sampled, "sample/changed": log.sample_changed}
            if log.sampled
            else {}
        ),
    }
    for name, value in (figures or {}).items():
        if value is not None:
            compat.stats(run.engine.crawler).set_value(f"freshness/{name}", value)
    lines = _requests(run) | (_results(run, log) if log else {})
    lines["To fetch everything, run with -s FRESHNESS_MODE=full."] = run.config.mode != "full"
    lines["`scrapy freshness explain SPIDER URL` says why a page was not fetched."] = (
        run.context.counts()["requests/skipped"]
    )
    logger.info("%s", "\n".join(filter(lines.get, lines)))
    restless = run.frontier.callbacks.restless().difference(run.config.ignore_fields)
    if restless and (run.config.emit == "changed" or (run.changes and run.changes.is_heard)):
        logger.warning(
            "These fields differ whenever a callback runs, so every item counts as changed: %s. "
            "To leave them out of comparisons, name them in FRESHNESS_IGNORE_FIELDS.",
            ", ".join(sorted(restless)),
        )


def _requests(run: Run) -> dict[str, object]:
    """The summary's lines on this worker's requests, each with whether it applies."""
    counts = run.context.counts()

    def parts(prefix: str, names: Mapping[str, str], form: str = "{:,} {}") -> str:
        found = ((counts[f"{prefix}/{name}"], label) for name, label in names.items())
        return ", ".join(form.format(number, label) for number, label in found if number)

    fetched, untracked = _fetched(counts), counts["requests/untracked"]
    groups = f" ({parts('requests', GROUPS)})" if fetched else ""
    verb = "skipped" if run.config.replay == "lists" else "replayed"
    return {
        f"Fetched {words.count(fetched, 'page')}{groups} and {verb} {counts['requests/skipped']:,}.": True,
        f"{counts['pages/changed']:,} changed, {counts['pages/gone']:,} gone, "
        f"{counts['pages/unavailable']:,} unavailable.": True,
        f"Items: {(items := parts('items', _ITEMS))}.": items,
        f"Revisits: {parts('requests/revisited', _LABELS)}.": counts["requests/revisited"],
        f"Pages that could not be replayed: {parts('requests/unstored', _LABELS)}.": counts[
            "requests/unstored"
        ],
        f"Requests for sitemaps and feeds: {counts['requests/sitemaps']:,}.": counts[
            "requests/sitemaps"
        ],
        f"Untracked requests: {untracked:,} ({parts('requests/untracked', _UNTRACKED, '{1}: {0:,}')}).": untracked,
        **{
            f"{printable(host)} asked for a pause until {words.moment(until)}, so it gets no revisits.": True
            for host, until in list(run.context.pauses.long().items())[:_MOST_HOSTS]
        },
    }


def _results(run: Run, log: RunLog) -> dict[str, object]:
    """The summary's lines on the run as a whole, each with whether it applies."""
    is_full = log.would_skip is not None
    return {
        "Pages that a hint calls changed, but that were downloaded within FRESHNESS_MIN_INTERVAL "
        f"({format_duration(run.config.min_interval)}) and so wait for a later run: {log.too_soon:,}.": log.too_soon,
        f"Pages that failed when last fetched and will be tried again: {log.failing:,}.": log.failing,
        f"A batch run would have saved {log.would_skip or 0:,} of these fetches, "
        f"and left {log.would_miss or 0:,} of the changes for a later run.": is_full,
        f"About {log.fresh_after:.1%} of {log.pages:,} pages are up to date.": log.pages
        and not is_full,
        f"A blind sample found {log.sample_changed:,} of {log.sampled:,} pages changed, "
        f"where {log.sample_expected:.1f} were expected.": log.sampled,
    }


def _fetched(counts: Mapping[str, int]) -> int:
    return sum(counts[f"requests/{group}"] for group in GROUPS)
