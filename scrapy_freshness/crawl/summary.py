"""What a run says of itself: a line of progress now and then, and its last stats and summary."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping

from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.advice import advice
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

_MOST_HOSTS, _MOST_NAMES = 5, 10
_STATUSES = "changed", "gone", "unavailable"
_LABELS = {reason.slug: reason.label for reason in FetchReason if reason.is_download}
_BREAKDOWNS = (
    ("Items", "items", {"added": "added", "changed": "changed", "removed": "removed"}),
    ("Revisits", "requests/revisited", _LABELS),
    ("Pages that could not be replayed", "requests/unstored", _LABELS),
)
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
        in_store, _ = await run.client.call(run.context.store.queued)
        fetched, now = _fetched(run.context.counts()), time.monotonic()
        clauses = _progress(run, in_store + len(run.queues), (fetched - before) / (now - since))
        logger.info("%s", ", ".join(clauses), extra={"spider": run.spider})
        before, since = fetched, now


def sum_up(run: Run, log: RunLog | None, notice: str) -> None:
    """Set the last stats, and log the summary. Its last line is `notice`, or else advice."""
    run.publish_stats()
    stats, lines = compat.stats(run.engine.crawler), [*_requests(run)]
    if log:
        lines += _results(log, run.config.min_interval)
        stats.set_value("freshness/expected_freshness", round(log.fresh_after, 4))
        if log.sampled:
            stats.set_value("freshness/sample/pages", log.sampled)
            stats.set_value("freshness/sample/changed", log.sample_changed)
        if log.would_skip is not None:
            stats.set_value("freshness/batch/saved", log.would_skip)
            stats.set_value("freshness/batch/missed", log.would_miss)
    if (health := run.context.health).reasons:
        outcome = "has failed" if health.failures else "is doubted"
        lines.append(" ".join([f"The run {outcome}.", *health.reasons]))
    if run.config.mode != "full":
        lines.append("To fetch everything, run with -s FRESHNESS_MODE=full.")
    if run.context.counts()["requests/skipped"]:
        lines.append("`scrapy freshness explain SPIDER URL` says why a page was not fetched.")
    is_heard = bool(run.changes and run.changes.is_heard)
    if log and not (health.reasons or run.config.continuous):
        is_first = 0 < log.pages <= log.new
        notice = notice or advice(
            run.context.counts(), run.config, is_first=is_first, is_heard=is_heard
        )
    logger.info("%s", "\n".join(filter(None, [*lines, notice])))
    unmatched = [name for name in run.config.ignore_fields if name not in run.ignored.matched]
    if unmatched and log and run.items.seen and len(run.context.fleet.run.workers) == 1:
        logger.warning(
            "FRESHNESS_IGNORE_FIELDS names what no item, cb_kwargs or meta of this run had: %s.",
            printable(", ".join(unmatched)),
        )
    restless = run.frontier.callbacks.restless().difference(run.config.ignore_fields)
    if restless and (run.config.emit == "changed" or is_heard):
        logger.warning(
            "These fields differ whenever a callback runs, so every item counts as changed: %s. "
            "To leave them out of comparisons, name them in FRESHNESS_IGNORE_FIELDS.",
            ", ".join(sorted(restless)),
        )


def _progress(run: Run, queued: int, per_second: float) -> Iterator[str]:
    counts = run.context.counts()
    new, changed = counts["requests/new"], counts["pages/changed"]
    yield f"Fetched {_fetched(counts):,} pages ({new:,} new, {changed:,} changed)"
    if skipped := counts["requests/skipped"]:
        yield f"{skipped:,} answered from the store"
    yield f"{queued:,} queued"
    if run.queues.held:
        yield f"{len(run.queues.held):,} waiting for the plan"
    if (left := run.planner.budget_left) is not None:
        # Only a budget tells how much is to come, and only a lone worker knows the pace.
        seconds = per_second and run.coordinator.is_alone and (queued + left) / per_second
        to_go = f" (about {format_duration(seconds)} to go)" if seconds else ""
        yield f"{left:,} more in the budget{to_go}"
    if gauges := run.planner.gauges:
        yield f"{gauges['expected_freshness']:.1%} up to date"


def _requests(run: Run) -> Iterator[str]:
    """The summary's lines on this worker's requests."""
    counts = run.context.counts()

    def parts(prefix: str, names: Mapping[str, str], form: str = "{:,} {}") -> str:
        found = ((counts[f"{prefix}/{name}"], label) for name, label in names.items())
        return ", ".join(form.format(number, label) for number, label in found if number)

    groups = f" ({parts('requests', GROUPS)})" if (fetched := _fetched(counts)) else ""
    verb = "skipped" if run.config.replay == "lists" else "replayed"
    skipped = counts["requests/skipped"]
    yield f"Fetched {words.count(fetched, 'page')}{groups} and {verb} {skipped:,}."
    yield ", ".join(f"{counts[f'pages/{status}']:,} {status}" for status in _STATUSES) + "."
    for title, prefix, labels in _BREAKDOWNS:
        if found := parts(prefix, labels):
            yield f"{title}: {found}."
    if run.askers.changed_parts:
        names = _names(run.askers.changed_parts)
        yield f"What differed from the requests that pages were stored for: {names}."
    if run.check.untrue_fields:
        yield (
            f"Replays did not give what downloads give for: {_names(run.check.untrue_fields)}. "
            'Work out a date from response.meta["freshness_fetched"], and not from the clock.'
        )
    if sitemaps := counts["requests/sitemaps"]:
        yield f"Requests for sitemaps and feeds: {sitemaps:,}."
    if reasons := parts("requests/untracked", _UNTRACKED, "{1}: {0:,}"):
        yield f"Untracked requests: {counts['requests/untracked']:,} ({reasons})."
    for host, until in list(run.context.pauses.long().items())[:_MOST_HOSTS]:
        moment = words.moment(until)
        yield f"{printable(host)} asked for a pause until {moment}, so it gets no revisits."


def _results(log: RunLog, min_interval: float) -> Iterator[str]:
    """The summary's lines on the run as a whole."""
    if log.too_soon:
        yield (
            "Pages that a hint calls changed, but that were downloaded within "
            f"FRESHNESS_MIN_INTERVAL ({format_duration(min_interval)}) and so wait for a later "
            f"run: {log.too_soon:,}."
        )
    if log.failing:
        yield f"Pages that failed when last fetched and will be tried again: {log.failing:,}."
    if log.would_skip is not None:
        yield (
            f"A batch run would have saved {log.would_skip:,} of these fetches, "
            f"and left {log.would_miss:,} of the changes for a later run."
        )
    elif log.pages:
        yield f"About {log.fresh_after:.1%} of {log.pages:,} pages are up to date."
    if log.sampled:
        yield (
            f"A blind sample found {log.sample_changed:,} of {log.sampled:,} pages changed, "
            f"where {log.sample_expected:.1f} were expected."
        )


def _names(names: Iterable[str]) -> str:
    return ", ".join(
        printable(name) or "the number of items" for name in sorted(names)[:_MOST_NAMES]
    )


def _fetched(counts: Mapping[str, int]) -> int:
    return sum(counts[f"requests/{group}"] for group in GROUPS)
