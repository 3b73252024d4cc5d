"""Tells a page's dossier in plain words."""

import math

from scrapy_freshness.pages.page import Flag
from scrapy_freshness.planner.runlog import entry_chain
from scrapy_freshness.report import words
from scrapy_freshness.report.explain import Dossier, Estimate
from scrapy_freshness.report.snapshot import EVERY_RUN, Snapshot
from scrapy_freshness.units import DAY, format_duration

_DUE = {
    "entry": "it is part of the entry chain",
    "forced": "its request has freshness_force",
    "unstored": "its items cannot be stored, so nothing can stand in for them",
    "list": "it only lists other pages, and without a budget no new link is to be missed",
    "new": "it has no usable version yet",
    "undelivered": "its last output may not have reached the pipelines and feeds",
    "interrupted": "its last fetch was cut short, or it was gone and is linked anew",
    "outdated": "its output is out of date: the spider's code or the request has changed, or a "
    "page that it links to was forgotten",
    "retry": "its last fetch failed or found it gone",
    "moved_link": "a link that another page has lost may have moved to it",
    "overdue": "its last visit is longer ago than FRESHNESS_MAX_INTERVAL",
    "planned": "a visit to it is among those worth most now",
}
_UNSTORABLE = {
    "callback": "its callback or errback is not a method of the spider",
    "credentials": "it holds credentials",
    "body": "it has a body",
    "class": "its class cannot be rebuilt",
    "rule": "no rule of the spider gives its callback",
    "meta": "its meta holds an object that cannot be stored",
    "cb_kwargs": "its cb_kwargs hold an object that cannot be stored",
    "refused": "the stored one could not be rebuilt, or was filtered out",
}
_NOTABLE = 1.25  # the least multiplier that is worth a mention
_OF_ALL_PAGES = "whole crawl"  # an effect that says nothing about this one


def narrate(page: Dossier, snapshot: Snapshot) -> str:
    now, estimate = snapshot.now, page.estimate
    rows = [("Last fetch", _last_fetch(page, now)), ("Last change", _last_change(page, now))]
    rows.append(("History", _history(page, now)))
    if estimate:
        rows += [
            ("Rate", _rate(estimate)),
            ("Cluster", _cluster(estimate)),
            ("Hints", _hints(estimate)),
            ("Up to date", _chance(estimate)),
            ("Importance", _importance(estimate)),
        ]
    rows += [("Request", _request(page)), ("Links", _links(page, snapshot))]
    rows.append(("Next visit", _next_visit(page, snapshot)))
    return "\n\n".join([words.paragraph(page.url), words.paragraph(page.why), words.columns(rows)])


def why(page: Dossier, snapshot: Snapshot) -> str:
    """Whether the last run fetched the page, and if not, why not."""
    run = "current run" if snapshot.workers else "last run"
    if snapshot.config.continuous and page.due not in EVERY_RUN:
        if page.due:
            return f"Due now, because {_DUE[page.due]}."
        return f"Not due now, because {_why_not(page, snapshot)}."
    if page.fetched_in_last_run and page.status:
        return f"Fetched in the {run}, and counted as {page.status}. {_verdict(page)}"
    return f"Not fetched in the {run}, because {_why_not(page, snapshot)}."


def _why_not(page: Dossier, snapshot: Snapshot) -> str:
    config, log = snapshot.config, snapshot.last_log
    began = snapshot.run.started if snapshot.run and not config.continuous else snapshot.now
    if page.unlinked and page.unlinked.left_plan:
        return "the spider no longer reaches it"
    if page.retired:
        return f"it is retired: {page.failures} fetches in a row found it gone"
    if page.rests_until:
        return "it is gone" if page.gone else f"it rests after failing {_times(page.failures)}"
    if not config.continuous and not log:
        return "its turn has not come" if snapshot.workers else "that run was cut short"
    if log and log.fresh_before is None and _entry_failed(snapshot):
        return "the entry chain failed, so no revisits went out"
    if page.attempted and began - page.attempted < config.min_interval:
        least = format_duration(config.min_interval)
        return f"its last fetch was within FRESHNESS_MIN_INTERVAL ({least})"
    if not (page.estimate and page.history):
        return "it waited for its parent or for the budget, or rested after a failure"
    chance = f"The chance that it has changed since is {words.share(page.estimate.stale)}"
    chance = f"It was last visited {words.ago(page.history.visited, snapshot.now)}. {chance}"
    budget = log.budget if log and not config.continuous else config.budget
    if budget:
        spent = "goes to visits that are" if config.continuous else "went to visits that were"
        return f"the budget of {budget} {spent} worth more. {chance}"
    capped = f", or its host had used up {config.host_budget}" if config.host_budget else ""
    return (
        f"{words.share(config.target)} of the pages could be kept up to date without it{capped}. "
        f"{chance}"
    )


def _entry_failed(snapshot: Snapshot) -> bool:
    table = snapshot.table
    gateways = entry_chain(table) & table.has(Flag.EVER_REQUESTS)
    return bool(table.rows["failures"][gateways].any())


def _verdict(page: Dossier) -> str:
    change = page.last_change
    if page.status == "changed" and change and change.reason == page.reason:
        return _with_regions(change.reason, change.regions)
    return page.reason


def _with_regions(reason: str, regions: tuple[str, ...]) -> str:
    return f"{reason} Where: {', '.join(regions)}." if regions else reason


def _last_fetch(page: Dossier, now: float) -> str:
    if page.attempted is None:
        return "None yet."
    text = f"{_when(page.attempted, now)}: {page.status}. {page.reason}"
    return f"{text} That makes {page.failures} in a row." if page.failures > 1 else text


def _last_change(page: Dossier, now: float) -> str:
    change = page.last_change
    if not change or (page.status == "changed" and _verdict(page) in page.why):
        return ""
    found = f"Found {words.ago(change.time, now)} ({words.moment(change.time)})"
    return f"{found}. {_with_regions(change.reason, change.regions)}"


def _history(page: Dossier, now: float) -> str:
    if not (history := page.history):
        return ""
    first = f"First seen {words.ago(history.first_seen, now)}"
    if history.visits == 1:
        return f"{first}, and not revisited since."
    recent = ", ".join("changed" if visit.changed else "same" for visit in history.recent)
    mixed = len({visit.changed for visit in history.recent}) > 1
    return (
        f"{first}. {history.changes:,} of {words.count(history.visits - 1, 'revisit')} found a "
        f"change.{f' The latest, oldest first: {recent}.' if mixed else ''}"
    )


def _cluster(estimate: Estimate) -> str:
    cluster = estimate.cluster
    size = f"{cluster.name} has {words.count(cluster.pages, 'page')}"
    pace = f"; such a page changes {words.how_often(cluster.changes_per_day / DAY)}"
    return f"{size}{'' if estimate.guessed else pace}."


def _rate(estimate: Estimate) -> str:
    if estimate.guessed:
        return (
            "Not known: no page has been seen to change yet. Until one has, the plan guesses from "
            f"the time between runs: {words.how_often(estimate.changes_per_day / DAY)}."
        )
    text = f"Expected to change {words.how_often(estimate.changes_per_day / DAY)}"
    if estimate.own_changes_per_day is None:
        text += ", judging by other pages."
    elif estimate.own_changes_per_day:
        own = words.how_often(estimate.own_changes_per_day / DAY)
        text += f"; by its own revisits alone, {own}."
    else:
        text += ", judging by other pages and by its unchanged visits."
    return text


def _chance(estimate: Estimate) -> str:
    text = f"The chance is {words.share(1 - estimate.stale)}."
    notable = [
        f"{name} x{factor:.2g}"
        for name, factor in estimate.multipliers.items()
        if name != _OF_ALL_PAGES and factor > 0 and abs(math.log(factor)) >= math.log(_NOTABLE)
    ]
    return (
        f"{text} Learned effects on the changes expected: {', '.join(notable)}."
        if notable
        else text
    )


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


def _request(page: Dossier) -> str:
    source = f"Yielded by {page.parent}" if page.parent else "Made by the spider"
    text = f"{'A start request' if page.is_start else source}, for the callback {page.callback}."
    if page.redirects_to is not None:
        text += f" It redirects to {page.redirects_to or 'another URL'}."
    if page.through_parent:
        cause = "The spider's code has changed since it was stored"
        if page.unstorable:
            detail = _UNSTORABLE.get(page.unstorable, f"its {page.unstorable} cannot")
            cause = f"It is not stored, because {detail}"
        maker = "its parent is fetched to yield it" if page.parent else "the spider must yield it"
        text += f" {cause}, so {maker} again when it is due."
    return text


def _links(page: Dossier, snapshot: Snapshot) -> str:
    if not (unlinked := page.unlinked):
        return ""
    text = f"No page has linked to it since {words.moment(unlinked.since)}"
    if unlinked.left_plan:
        return f"{text}, so it has left the plan."
    kept = snapshot.config.keep_unlinked - (snapshot.now - unlinked.since)
    if kept > 0:
        span = "for ever" if kept == math.inf else f"for {format_duration(kept)} more"
        return f"{text}. FRESHNESS_KEEP_UNLINKED keeps it {span}."
    return f"{text}. It stays until the pages that its link may have moved to have been fetched."


def _next_visit(page: Dossier, snapshot: Snapshot) -> str:
    now, continuous = snapshot.now, snapshot.config.continuous
    if page.due in EVERY_RUN:
        often = f"Every {format_duration(snapshot.config.entry_interval)}"
        return f"{often if continuous else 'In every run'}, because {_DUE[page.due]}."
    if page.due:
        text = f"{'Now' if continuous else 'In the next run'}, because {_DUE[page.due]}."
        hinted = page.due == "planned" and page.estimate and page.estimate.hints
        return f"{text} A new hint that it is unchanged would put that off." if hinted else text
    if page.unlinked and page.unlinked.left_plan:
        return "None, until a page links to it again."
    if page.retired:
        return "When a new link leads to it, and now and then while the old ones do."
    if page.rests_until:
        wait = format_duration(page.rests_until - now)
        return f"Not before {words.moment(page.rests_until)}, in {wait}: it is backing off."
    if page.outdated:
        return f"As soon as the budget allows, because {_DUE['outdated']}."
    if page.next_visit is None:
        return "As soon as the budget allows."
    latest = f"It goes first once {format_duration(page.max_interval)} have passed without one."
    if snapshot.pace is None and not continuous:
        return f"When a visit is worth enough; a second run will tell how soon. {latest}"
    if page.next_visit - now <= (snapshot.run_gap or 0):
        return f"Soon, as its chance of a change grows. {latest}"
    wait = format_duration(page.next_visit - now)
    return f"In about {wait} ({words.moment(page.next_visit)}), unless news comes first. {latest}"


def _when(time: float, now: float) -> str:
    return f"{words.ago(time, now).capitalize()} ({words.moment(time)})"


def _times(number: int) -> str:
    return "once" if number == 1 else f"{number} times in a row"
