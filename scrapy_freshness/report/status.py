"""The state of a namespace in a few figures, as data and as text."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness import urls
from scrapy_freshness.hints.sources import HintSource, known_sources
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.runlog import RunLog
from scrapy_freshness.report import changes, lists, words
from scrapy_freshness.report.snapshot import Snapshot

_MOST_SOURCES, _MOST_LISTS = 10, 5
_SOURCE_FIELDS = "url", "kind", "configured", "pages", "given_up", "retry"
_OTHER_PAGES = {
    "unfetched": "not yet downloaded",
    "failing": "failing",
    "gone": "gone",
    "unlinked": "no longer linked",
}
_LABELS_AND_CAUSES = {
    **{reason.slug: (reason.label, reason.cause) for reason in FetchReason if reason.is_download},
    "sitemaps": ("for sitemaps and feeds", "they tell which pages have changed"),
    "follow_ups": ("completing other pages", "a page and its follow-ups are downloaded together"),
}


class RequestShare(NamedTuple):
    """The requests that were made for one reason."""

    requests: int
    share: float
    label: str
    cause: str


class HintRating(NamedTuple):
    """How reliable one host's hints of one kind have been."""

    kind: str
    host: str
    reliability: float
    checks: int  # the revisits that the rating rests on


def as_data(snapshot: Snapshot) -> dict[str, Any]:
    """Return the fields of `status --json`, which docs/reference/commands.md describes."""
    config, reasons, every_run = snapshot.config, snapshot.reasons, snapshot.every_run
    return {
        "namespace": snapshot.namespace,
        "store": snapshot.store.location,
        "time": snapshot.now,
        "mode": config.mode,
        **snapshot.page_counts,
        "due": int(np.count_nonzero(reasons[~every_run])),
        "due_awaits_hints": _awaits_hints(snapshot),
        "every_run": int(every_run.sum()),
        "reasons": _count_reasons(reasons),
        "every_run_reasons": _count_reasons(reasons[every_run]),
        "queued": snapshot.store.queued()[0],
        "expected_freshness": snapshot.expected_freshness(),
        "target": config.target,
        "needed_for_target": config.budget and snapshot.needed_for_target(),
        "budget": snapshot.budget_use(),
        "host_budget": config.host_budget and str(config.host_budget),
        "lists": lists.facts(snapshot, snapshot.lists),
        "hints": [rating._asdict() for rating in _hint_ratings(snapshot)],
        "sources": [
            {field: getattr(source, field) for field in _SOURCE_FIELDS}
            for source in known_sources(snapshot.store)[:_MOST_SOURCES]
        ],
        "last_run": snapshot.last_ended,
        "held": [
            {"change": kind, "cause": cause, "records": count}
            for (kind, cause), count in snapshot.held.most_common()
        ],
        "interrupted": snapshot.interrupted,
        "workers": [
            {
                "machine": beat.machine,
                "pid": beat.pid,
                "busy": beat.busy,
                "heartbeat_seconds_ago": round(silence, 1),
            }
            for beat, silence in snapshot.workers
        ],
        "settings_from_last_run": sorted(snapshot.inherited),
    }


def as_text(snapshot: Snapshot) -> str:
    """Lay out the figures of `as_data` for a terminal."""
    log, reasons, every_run = snapshot.last_ended, snapshot.reasons, snapshot.every_run
    inherited = ", ".join(sorted(snapshot.inherited))
    fewer = _awaits_hints(snapshot) and "fewer once hints have told which pages changed"
    shares = [f"{one.share:>4.0%}  {one.requests:,} {one.label}" for one in spending(log)]
    rows: list[tuple[str, str | list[str]]] = [
        ("Pages", _pages(snapshot.page_counts)),
        ("Up to date", _freshness(snapshot)),
        ("Due now", words.join("; ", _by_reason(reasons[~every_run]), fewer)),
        ("Always" if snapshot.config.continuous else "Every run", _by_reason(reasons[every_run])),
        ("Budget", _budget(snapshot)),
        ("Last hour" if log and log.mode == "continuous" else "Last run", _last_run(snapshot)),
        ("", shares),
        ("It claimed", _claim(log) if log else ""),
        ("Verdict", [log.verdict, *log.findings] if log else ""),
        ("Held back", held_groups(snapshot)),
        ("Lists", _lists(snapshot)),
        ("Hints", [*map(_hint, _hint_ratings(snapshot))] or "none"),
        ("Sources", [*map(_source, known_sources(snapshot.store)[:_MOST_SOURCES])]),
        ("Workers", [*_workers(snapshot)]),
        ("Settings", inherited and f"as in the last run: {inherited}"),
    ]
    heading = words.paragraph(f"{snapshot.namespace} in {snapshot.store.location}")
    return f"{heading}\n\n{words.columns(rows)}"


def spending(log: RunLog | None) -> list[RequestShare]:
    """Say where a run's requests went, the largest share first."""
    return _shares(Counter(log.reasons) + Counter(log.other)) if log else []


def held_groups(snapshot: Snapshot) -> list[str]:
    """Say how many of the change feed's records are held back, for each kind and cause."""
    return [changes.held_group(count, *group) for group, count in snapshot.held.most_common()]


def sample_finding(log: RunLog | None) -> str:
    """Say what a run's blind sample found. Empty if it drew none."""
    if not (log and log.sampled):
        return ""
    return (
        f"{log.sample_changed:,} of {words.count(log.sampled, 'page')} in the blind sample had "
        f"changed; the model expected {log.sample_expected:,.1f}"
    )


def _shares(requests: Mapping[str, int]) -> list[RequestShare]:
    """Rank counts of requests by the slug of their reason, the largest first."""
    counts = Counter({slug: requests[slug] for slug in _LABELS_AND_CAUSES if slug in requests})
    return [
        RequestShare(count, count / counts.total(), *_LABELS_AND_CAUSES[slug])
        for slug, count in counts.most_common()
    ]


def _count_reasons(reasons: NDArray[np.uint8]) -> dict[str, int]:
    """Count the downloads among pages' reasons, by slug."""
    found, counts = np.unique(reasons[reasons != FetchReason.REPLAY], return_counts=True)
    return {FetchReason(reason).slug: int(n) for reason, n in zip(found, counts, strict=True)}


def _awaits_hints(snapshot: Snapshot) -> bool:
    """Tell whether a run's hints may yet rule out most of the pages that seem due."""
    is_guessed = FetchReason.PLANNED in snapshot.reasons
    return is_guessed and not snapshot.config.budget and snapshot.has_hints


def _hint_ratings(snapshot: Snapshot) -> Iterator[HintRating]:
    sources = [one for one in snapshot.forecast.sources() if one.checks or one.kind != "unlinked"]
    for source in sorted(sources, key=lambda one: -one.checks)[:_MOST_SOURCES]:
        pages = np.flatnonzero(snapshot.table.rows["host"] == source.site)[:1]
        host = "".join(urls.host(record.url) for record in snapshot.records(pages))
        yield HintRating(source.kind, host, source.reliability, source.checks)


def _pages(counts: Mapping[str, int]) -> str:
    notes = ", ".join(
        f"{counts[key]:,} {name}" for key, name in _OTHER_PAGES.items() if counts[key]
    )
    return f"{counts['pages']:,}" + (notes and f" with a usable version; {notes}")


def _freshness(snapshot: Snapshot) -> str:
    if (expected := snapshot.expected_freshness()) is None:
        return ""
    text, target = f"{words.share(expected)} expected", words.share(snapshot.config.target)
    if not snapshot.config.budget:
        return f"{text}; the target is {target}"
    if needed := snapshot.needed_for_target():
        return f"{text}; reaching {target} would take {words.count(needed, 'revisit')}"
    return text


def _by_reason(reasons: NDArray[np.uint8]) -> str:
    parts = [f"{one.requests:,} {one.label}" for one in _shares(_count_reasons(reasons))]
    if len(parts) > 1:
        return f"{np.count_nonzero(reasons):,} ({', '.join(parts)})"
    return "".join(parts) or "0"


def _claim(log: RunLog) -> str:
    failure = log.entry_failure and f"the entry chain failed at {log.entry_failure}"
    check = failure or sample_finding(log) or "it drew no blind sample"
    return f"{words.share(log.fresh_after)} up to date; {check}"


def _lists(snapshot: Snapshot) -> list[str]:
    found = lists.facts(snapshot, snapshot.lists)
    return [*map(lists.describe, found[:_MOST_LISTS]), *words.more(len(found) - _MOST_LISTS)]


def _source(source: HintSource) -> str:
    use = f"given up: {source.given_up}" if source.given_up else words.count(source.pages, "page")
    return f"{source.url} ({use})"


def _hint(hint: HintRating) -> str:
    rating = f"{hint.reliability:.0%} reliable over {words.count(hint.checks, 'check')}"
    source = f"{words.HINT_SOURCES[hint.kind]} of {hint.host}"
    return f"{source}: {rating if hint.checks else 'not checked yet'}"


def _budget(snapshot: Snapshot) -> str:
    use, cap = snapshot.budget_use(), snapshot.config.host_budget
    spender = "this run has" if snapshot.workers else "the last run"
    text = use and f"{use.limit}: {spender} spent {use.spent:,}, {use.available:,} available"
    return words.join("; ", text or "none", cap and f"at most {cap} for each host")


def _last_run(snapshot: Snapshot) -> str:
    if not (log := snapshot.last_ended):
        return "cut short" if snapshot.interrupted else "none has ended yet"
    text = (
        f"ended {words.ago(log.time, snapshot.now)}: downloaded {log.fetched:,} "
        f"({log.new:,} new, {log.changed:,} changed), saved {log.saved:,}"
    )
    return f"was cut short; the one before {text}" if snapshot.interrupted else text


def _workers(snapshot: Snapshot) -> Iterator[str]:
    running, queued = len(snapshot.workers) or "none", snapshot.store.queued()[0]
    yield words.join(", ", f"{running} running", queued and f"{words.count(queued, 'page')} queued")
    for beat, silence in snapshot.workers:
        state, heard = "busy" if beat.busy else "idle", words.ago(0, silence)
        yield f"process {beat.pid} on {beat.machine}: {state}, last heartbeat {heard}"
