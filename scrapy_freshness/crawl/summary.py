"""The last stats of a run, and its one summary."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

from scrapy_freshness.crawl.run import Run
from scrapy_freshness.crawl.stats import ROLES, stat
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.report import words
from scrapy_freshness.terminal import printable
from scrapy_freshness.units import format_duration

logger = logging.getLogger("scrapy_freshness")

_MOST_HOSTS = 5
_UNTRACKED = {
    "method": "not GET",
    "dont_filter": "repeats of a URL",
    "opted_out": "freshness_track=False",
    "direct": "robots.txt or media",
}


def sum_up(run: Run) -> None:
    run.publish_stats()
    stats, log = run.crawler.stats, run.log
    assert stats
    if log:
        stats.set_value("freshness/expected_freshness", round(log.fresh_after, 4))
    if log and log.sampled:
        stats.set_value("freshness/sample/pages", log.sampled)
        stats.set_value("freshness/sample/changed", log.sample_changed)
    if log and log.would_skip is not None:
        stats.set_value("freshness/batch/saved", log.would_skip)
        stats.set_value("freshness/batch/missed", log.would_miss)
    logger.info("%s", _summary(run))
    restless = [
        name for name in run.frontier.callbacks.restless() if name not in run.config.ignore_fields
    ]
    if restless and (run.config.emit == "changed" or (run.changes and run.changes.is_heard)):
        logger.warning(
            "These fields differ whenever a callback runs, so every item counts as changed: %s. "
            "To leave them out of comparisons, name them in FRESHNESS_IGNORE_FIELDS.",
            ", ".join(restless),
        )


def _summary(run: Run) -> str:
    count, log = partial(stat, run.crawler), run.log

    def parts(prefix: str, names: Mapping[str, str], form: str = "{:,} {}") -> str:
        counts = ((count(f"{prefix}/{name}"), label) for name, label in names.items())
        return ", ".join(form.format(number, label) for number, label in counts if number)

    labels = {reason.slug: reason.label for reason in FetchReason}
    fetched = sum(count(f"requests/{role}") for role in ROLES)
    roles = f" ({parts('requests', ROLES)})" if fetched else ""
    verb = "skipped" if run.config.replay == "lists" else "replayed"
    lines = [
        f"Fetched {words.count(fetched, 'page')}{roles} and {verb} {count('requests/skipped'):,}.",
        f"{count('pages/changed'):,} changed, {count('pages/gone'):,} gone, "
        f"{count('pages/unavailable'):,} unavailable.",
    ]
    if items := parts("items", {kind: kind for kind in ("added", "changed", "removed")}):
        lines.append(f"Items: {items}.")
    if revisits := parts("requests/revisited", labels):
        lines.append(f"Revisits: {revisits}.")
    if unstored := parts("requests/unstored", labels):
        lines.append(f"Pages that could not be replayed: {unstored}.")
    if sitemaps := count("requests/sitemaps"):
        lines.append(f"Requests for sitemaps and feeds: {sitemaps:,}.")
    if untracked := count("requests/untracked"):
        reasons = parts("requests/untracked", _UNTRACKED, "{1}: {0:,}")
        lines.append(f"Untracked requests: {untracked:,} ({reasons}).")
    for host, until in list(run.context.pauses.long().items())[:_MOST_HOSTS]:
        moment = datetime.fromtimestamp(until, UTC).isoformat(" ", "seconds")
        lines.append(f"{printable(host)} asked for a pause until {moment}, so it gets no revisits.")
    if log and log.too_soon:
        least = format_duration(run.config.min_interval)
        lines.append(
            "Pages that a hint calls changed, but that were downloaded within "
            f"FRESHNESS_MIN_INTERVAL ({least}) and so wait for a later run: {log.too_soon:,}."
        )
    if log and log.failing:
        lines.append(
            f"Pages that failed when last fetched and will be tried again: {log.failing:,}."
        )
    if log and log.would_skip is not None:
        lines.append(
            f"A batch run would have saved {log.would_skip:,} of these fetches, "
            f"and left {log.would_miss:,} of the changes for a later run."
        )
    elif log and log.pages:
        lines.append(f"About {log.fresh_after:.1%} of {log.pages:,} pages are up to date.")
    if log and log.sampled:
        lines.append(
            f"A blind sample found {log.sample_changed:,} of {log.sampled:,} pages changed, "
            f"where {log.sample_expected:.1f} were expected."
        )
    if run.config.mode != "full":
        lines.append("To fetch everything, run with -s FRESHNESS_MODE=full.")
    if count("requests/skipped"):
        lines.append("`scrapy freshness explain SPIDER URL` says why a page was not fetched.")
    return "\n".join(lines)
