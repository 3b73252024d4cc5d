"""What `explain` knows of a page, in plain words."""

import math
from datetime import datetime

from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.report import changes, lists, words
from scrapy_freshness.report.explain import Estimate, PageFacts
from scrapy_freshness.units import DAY, format_duration

_UNSTORABLE = {
    "callback": "its callback or errback is not a method of the spider",
    "credentials": "it holds credentials",
    "body": "it has a body",
    "class": "its class cannot be rebuilt",
    "rule": "no rule of the spider gives its callback",
    "meta": "its meta holds an object that cannot be stored",
    "cb_kwargs": "its cb_kwargs hold an object that cannot be stored",
}


def describe(page: PageFacts) -> str:
    """Lay out a page's URL, its reason, and a row for each thing that is known of it."""
    now, estimate = page.snapshot.now, page.estimate
    rows: list[tuple[str, str | list[str]]] = [
        ("Last download", _last_download(page, now)),
        ("Stored copy", _stored_copy(page, now)),
        ("Last change", _last_change(page, now)),
        ("Its text", _text(page)),
        ("Its items", _items(page)),
        ("History", _history(page, now)),
    ]
    if its_list := page.its_list:
        rows.append(("Its list", lists.describe(its_list)))
        if (fresh := its_list.expected_freshness) is not None:
            rows.append(
                ("Up to date", f"{words.share(fresh)} of its list's rows are expected to be.")
            )
    if estimate:
        rows += [
            ("Rate", _rate(estimate)),
            ("Cluster", _cluster(estimate)),
            ("Hints", _hints(estimate)),
            ("Up to date", f"The chance is {words.share(1 - estimate.stale)}."),
            ("Importance", _importance(estimate)),
        ]
    rows += [
        ("Request", _request(page)),
        ("Links", _links(page, now)),
        ("Next visit", _next_visit(page, now)),
    ]
    url = words.paragraph(page.record.url)
    return "\n\n".join([url, words.paragraph(page.why), words.columns(rows)])


def _last_download(page: PageFacts, now: float) -> str:
    record, summary = page.record, page.summary
    if not record.status:
        return "None yet."
    text = f"Counted as {record.status}, {_when(summary.attempted, now)}. {record.reason}"
    return f"{text} That makes {summary.failures} in a row." if summary.failures > 1 else text


def _stored_copy(page: PageFacts, now: float) -> str:
    summary, obstacle = page.summary, FetchReason(page.summary.obstacle)
    has_copy = page.history and not summary.has(Flag.GONE)
    return words.join(
        " ",
        has_copy and f"The site last vouched for it {_when(summary.visited, now)}.",
        has_copy and summary.has(Flag.REBUILT) and "It has since been rebuilt with other rows.",
        obstacle and f"It cannot be replayed: {obstacle.cause}.",
    )


def _last_change(page: PageFacts, now: float) -> str:
    if not (change := page.change):
        return ""
    where = f" Where: {', '.join(change.regions)}." if change.regions else ""
    return f"Found {_when(change.time, now)}. {change.reason}{where}"


def _text(page: PageFacts) -> list[str]:
    if not (change := page.record.excerpt):
        return []
    lines = [f"  - {line}" for line in change.removed] + [f"  + {line}" for line in change.added]
    return [f"Changed on {words.moment(change.time)}", *lines]


def _items(page: PageFacts) -> list[str]:
    lines = []
    for record in page.item_changes:
        when = words.moment(datetime.fromisoformat(record["time"]).timestamp())
        lines.append(f"{record['change'].capitalize()} on {when}")
        lines += (f"  {line}" for line in changes.lines(record))
    return lines


def _history(page: PageFacts, now: float) -> str:
    if not (history := page.history):
        return ""
    first = f"First seen {words.ago(history.first_seen, now)}"
    if history.visits == 1:
        return f"{first}, and not {'seen' if page.summary.failures else 'revisited'} since."
    outcomes = ["changed" if changed else "same" for _, changed in history.recent]
    revisits = words.count(history.visits - 1, "revisit")
    latest = f" The latest, oldest first: {', '.join(outcomes)}." if len(set(outcomes)) > 1 else ""
    return f"{first}. {history.changes:,} of {revisits} found a change.{latest}"


def _cluster(estimate: Estimate) -> str:
    cluster = estimate.cluster
    size = f"{cluster.name} has {words.count(cluster.pages, 'page')}"
    pace = f"; such a page changes {words.how_often(cluster.changes_per_day / DAY)}"
    return f"{size}{'' if estimate.guessed else pace}."


def _rate(estimate: Estimate) -> str:
    often, own = words.how_often(estimate.changes_per_day / DAY), estimate.own_changes_per_day
    if estimate.guessed:
        return (
            "Not known: no page has been seen to change yet. Until one has, the plan guesses from "
            f"the time between runs: {often}."
        )
    if own:
        alone = words.how_often(own / DAY)
        return f"Expected to change {often}; by its own revisits alone, {alone}."
    evidence = "other pages" if own is None else "other pages and by its unchanged visits"
    return f"Expected to change {often}, judging by {evidence}."


def _hints(estimate: Estimate) -> str:
    if not (hints := estimate.hints):
        return ""
    said = {"changed": "a change", "unchanged": "no change"}.get(hints.says or "", "no word")
    return (
        f"From the site's {words.HINT_SOURCES[hints.source]}: {said} since the last visit. "
        f"That source is rated {hints.reliability:.0%} reliable."
    )


def _importance(estimate: Estimate) -> str:
    if not estimate.importance_factors:
        return "The same as every page's."
    factors = ", ".join(f"{name} x{f:.3g}" for name, f in estimate.importance_factors.items())
    return f"{estimate.importance:.3g} times the mean: {factors}."


def _request(page: PageFacts) -> str:
    source = f"Yielded by {page.parent}" if page.parent else "Made by the spider"
    source = "A start request" if page.summary.has(Flag.START) else source
    text = f"{source}, for the callback {page.record.callback_name}."
    if page.redirects_to is not None:
        text += f" It redirects to {page.redirects_to or 'another URL'}."
    if part := page.record.unstorable:
        why = _UNSTORABLE.get(part, f"its {part} cannot")
        text += f" It is not stored, because {why}, so the spider has to ask for it."
    return text


def _links(page: PageFacts, now: float) -> str:
    if page.unlinked_since is None:
        return ""
    text = f"The spider has not asked for it since {words.moment(page.unlinked_since)}"
    if not page.in_plan:
        return f"{text}, so it has left the plan."
    kept = page.snapshot.config.keep_unlinked - (now - page.unlinked_since)
    span = "for ever" if kept == math.inf else f"for {format_duration(kept)} more"
    return f"{text}. FRESHNESS_KEEP_UNLINKED keeps it {span}."


def _next_visit(page: PageFacts, now: float) -> str:
    snapshot, continuous = page.snapshot, page.snapshot.config.continuous
    if page.every_run:
        often = f"Every {format_duration(snapshot.config.entry_interval)}"
        return f"{often if continuous else 'In every run'}, because {page.due.cause}."
    if page.due == FetchReason.LIST_SAMPLE or (page.due == FetchReason.LIST_END and page.by_rows):
        return _next_reading(page)
    if page.due:
        text = f"{'Now' if continuous else 'In the next run'}, because {page.due.cause}."
        hinted = page.due == FetchReason.PLANNED and page.estimate and page.estimate.hints
        return f"{text} A new hint that it is unchanged would put that off." if hinted else text
    if not page.in_plan:
        return "None, until the spider asks for it again."
    if page.rests_until:
        wait = format_duration(page.rests_until - now)
        return f"Not before {words.moment(page.rests_until)}, in {wait}: it is backing off."
    if page.by_rows:
        return _next_reading(page)
    latest = f"It goes first once {format_duration(page.max_interval)} have passed without one."
    if page.summary.has(Flag.VERSIONED) and not page.summary.failures:
        spare = " or the budget has room for it" if snapshot.config.budget else ""
        return f"When its freshness_version changes, or it is sampled{spare}. {latest}"
    if page.next_visit is None:
        return "As soon as the budget allows."
    if snapshot.pace is None and not continuous:
        return f"When a visit is worth enough; a second run will tell how soon. {latest}"
    if page.next_visit - now <= (snapshot.run_gap or 0):
        return f"Soon, as its chance of a change grows. {latest}"
    wait = format_duration(page.next_visit - now)
    return f"In about {wait} ({words.moment(page.next_visit)}), unless news comes first. {latest}"


def _next_reading(page: PageFacts) -> str:
    """Say when a page is next downloaded, if its list is read by its rows."""
    config = page.snapshot.config
    if page.due == FetchReason.LIST_END:
        condition = " if the budget has room" if config.has_budget else ""
        return f"In the next run{condition}, because {page.due.cause}."
    if page.due:
        return "Perhaps in the next run, as its turn in its list's sample is near."
    return (
        "When its list needs it: as an end or a sample, to find a row that has come or gone, or "
        f"for stale rows. It goes first once a row is {format_duration(config.max_interval)} old."
    )


def _when(time: float, now: float) -> str:
    return f"{words.ago(time, now)} ({words.moment(time)})"
