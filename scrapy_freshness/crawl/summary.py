"""The one summary at the end of a run."""

from collections.abc import Mapping
from typing import Any

from scrapy_freshness.planner.runlog import RunLog

# Why a page is fetched: the stats `freshness/requests/<role>`
ROLES = {
    "new": "new",
    "revisited": "revisited",
    "entry": "in the entry chain",
    "forced": "forced",
    "unstored": "because their items are not stored",
}
_UNTRACKED = {
    "method": "not GET",
    "dont_filter": "dont_filter set in a callback",
    "opted_out": "freshness_track=False",
    "direct": "robots.txt or media",
}


def summarize(stats: Mapping[str, Any], log: RunLog | None, mode: str) -> str:
    def count(name: str) -> int:
        return int(stats.get(f"freshness/{name}", 0))

    def parts(prefix: str, names: Mapping[str, str], form: str) -> str:
        counts = ((count(f"{prefix}/{name}"), words) for name, words in names.items())
        return ", ".join(form.format(number, words) for number, words in counts if number)

    fetched = sum(count(f"requests/{role}") for role in ROLES)
    roles = f" ({parts('requests', ROLES, '{:,} {}')})" if fetched else ""
    lines = [
        f"Fetched {fetched:,} pages{roles} and skipped {count('requests/skipped'):,}.",
        f"{count('pages/changed'):,} changed, {count('pages/gone'):,} gone, "
        f"{count('pages/unavailable'):,} unavailable.",
    ]
    if stored := count("items/stored"):
        lines.append(f"Stored items that stood in for pages not downloaded: {stored:,}.")
    if untracked := count("requests/untracked"):
        reasons = parts("requests/untracked", _UNTRACKED, "{1}: {0:,}")
        lines.append(f"Untracked requests, which are always fetched: {untracked:,} ({reasons}).")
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
    if mode != "full":
        lines.append("To fetch everything, run with -s FRESHNESS_MODE=full.")
    if count("requests/skipped"):
        lines.append("`scrapy freshness explain SPIDER URL` says why a page was skipped.")
    return "\n".join(lines)
