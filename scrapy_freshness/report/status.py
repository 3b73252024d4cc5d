"""The state of a namespace in a few figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.hints.sources import known_sources
from scrapy_freshness.pages.page import Flag, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.runlog import RunLog, count_pages
from scrapy_freshness.report import words
from scrapy_freshness.report.snapshot import Snapshot

_MOST_SOURCES = 10
_OTHER_REQUESTS = {
    "sitemaps": ("for sitemaps and feeds", "they tell which pages have changed"),
    "follow_ups": ("completing other pages", "a page and its follow-ups are downloaded together"),
    "untracked": (FetchReason.UNTRACKED.label, FetchReason.UNTRACKED.cause),
}


class BudgetUse(msgspec.Struct):
    limit: str
    allowance: float  # revisits for each run or period
    spent: int  # by the last run, or by the one under way
    available: int  # to a run that started now


class WorkerStatus(msgspec.Struct):
    machine: str
    pid: int
    busy: bool
    heartbeat_seconds_ago: float


class HintStatus(msgspec.Struct):
    kind: str
    host: str
    reliability: float
    checks: int  # the revisits that it rests on

    @property
    def name(self) -> str:
        return words.HINT_SOURCES[self.kind]


class SourceStatus(msgspec.Struct):
    """A sitemap or a feed."""

    url: str
    kind: str
    configured: bool
    pages: int  # the known pages that it covers
    given_up: str  # why; empty while it is in use
    retry: float | None


class Spent(NamedTuple):
    requests: int
    share: float
    label: str
    cause: str


class Status(msgspec.Struct):
    namespace: str
    store: str
    time: float
    mode: str
    pages: int  # with a usable version, and in the plan
    unfetched: int  # linked to, but without a usable version
    failing: int
    gone: int
    unlinked: int
    due: int  # what a run that started now would download, less `every_run`
    due_awaits_hints: bool  # the run's hints will rule out many of them
    every_run: int
    reasons: dict[str, int]  # both of these, by reason
    every_run_reasons: dict[str, int]
    queued: int
    expected_freshness: float | None
    target: float
    needed_for_target: int | None  # with a budget: the revisits that the target would take
    budget: BudgetUse | None
    host_budget: str | None
    hints: list[HintStatus]
    sources: list[SourceStatus]
    last_run: RunLog | None
    interrupted: bool  # a run has started since, and has not ended in order
    workers: list[WorkerStatus]
    settings_from_last_run: list[str]


def measure(snapshot: Snapshot) -> Status:
    table, config, counted = snapshot.table, snapshot.config, snapshot.counted
    eligibility, every_run = snapshot.eligibility, snapshot.every_run
    gone, wanted = table.has(Flag.GONE), snapshot.reasons != FetchReason.NONE
    alive = eligibility.in_plan & ~gone & (table.rows["obstacle"] != FetchReason.REFUSED)
    guessed = bool((snapshot.reasons == FetchReason.PLANNED).any())
    return Status(
        namespace=snapshot.namespace,
        store=snapshot.store.location,
        time=snapshot.now,
        mode=config.mode,
        pages=count_pages(table, counted),
        unfetched=int((alive & ~table.has(Flag.SEEN)).sum()),
        failing=int(eligibility.failing.sum()),
        gone=int(gone.sum()),
        unlinked=int((~eligibility.linked & ~gone).sum()),
        due=int((wanted & ~every_run).sum()),
        due_awaits_hints=guessed and not config.budget and snapshot.has_hints,
        every_run=int(every_run.sum()),
        reasons=_count_reasons(snapshot, wanted),
        every_run_reasons=_count_reasons(snapshot, every_run),
        queued=snapshot.store.queued()[0],
        expected_freshness=_expected_freshness(snapshot),
        target=config.target,
        needed_for_target=_needed_for_target(snapshot) if config.budget else None,
        budget=_budget_use(snapshot),
        host_budget=str(config.host_budget) if config.host_budget else None,
        hints=_hints(snapshot),
        sources=[
            SourceStatus(one.url, one.kind, one.configured, one.pages, one.given_up, one.retry)
            for one in known_sources(snapshot.store)[:_MOST_SOURCES]
        ],
        last_run=snapshot.logs[-1] if snapshot.logs else None,
        interrupted=bool(snapshot.run and not snapshot.workers and not snapshot.last_log),
        workers=[
            WorkerStatus(beat.machine, beat.pid, beat.busy, round(silence, 1))
            for beat, silence in snapshot.workers
        ],
        settings_from_last_run=list(snapshot.inherited),
    )


def spending(log: RunLog | None) -> list[Spent]:
    """Where a run's requests went, the largest share first."""
    if log is None:
        return []
    rows = [(pages, reason.label, reason.cause) for reason, pages in _ranked(log.reasons)]
    rows += [
        (log.other[name], *why) for name, why in _OTHER_REQUESTS.items() if log.other.get(name)
    ]
    total = sum(row[0] for row in rows)
    return [Spent(n, n / total, *why) for n, *why in sorted(rows, key=lambda row: -row[0])]


def sample_finding(log: RunLog | None) -> str:
    if not (log and log.sampled):
        return ""
    return (
        f"{log.sample_changed:,} of {words.count(log.sampled, 'page')} in the blind sample had "
        f"changed; the model expected {log.sample_expected:,.1f}"
    )


def _expected_freshness(snapshot: Snapshot) -> float | None:
    eligibility, log = snapshot.eligibility, snapshot.last_log
    if not (eligibility.counted | eligibility.failing).any():
        return None
    # What a run could not check, it did not claim. Nothing has been checked since.
    claimed = log.fresh_after if log and not snapshot.workers else 1.0
    return min(snapshot.planner.freshness(eligibility), claimed)


def _ranked(reasons: Mapping[str, int]) -> list[tuple[FetchReason, int]]:
    """Counts by slug as counts by reason, the largest first."""
    counts = Counter({r: reasons[r.slug] for r in FetchReason if reasons.get(r.slug)})
    return counts.most_common()


def _count_reasons(snapshot: Snapshot, pages: Mask) -> dict[str, int]:
    counts = np.bincount(snapshot.reasons[pages], minlength=max(FetchReason) + 1)
    return {reason.slug: int(counts[reason]) for reason in FetchReason if counts[reason]}


def _needed_for_target(snapshot: Snapshot) -> int:
    may = snapshot.eligibility.may[: snapshot.table.seen]
    longest = snapshot.estimates.max_intervals()
    return len(snapshot.forecast.choose(may, snapshot.weights, longest, count=None, overdue=0))


def _hints(snapshot: Snapshot) -> list[HintStatus]:
    sources = [one for one in snapshot.forecast.sources() if one.checks or one.kind != "unlinked"]
    found = []
    for source in sorted(sources, key=lambda one: -one.checks)[:_MOST_SOURCES]:
        pages = np.flatnonzero(snapshot.table.rows["host"] == source.site)[:1]
        host = "".join(urls.host(record.url) for record in snapshot.records(pages))
        found.append(HintStatus(source.kind, host, source.reliability, source.checks))
    return found


def _budget_use(snapshot: Snapshot) -> BudgetUse | None:
    if not snapshot.config.budget:
        return None
    budget = BudgetAccount(snapshot.store, snapshot.config)
    spent = budget.account.spent if snapshot.run and budget.account.run == snapshot.run.id else 0
    budget.advance(snapshot.next_run, snapshot.now, {0: int(snapshot.counted.sum())})
    return BudgetUse(str(snapshot.config.budget), budget.allowance, spent, budget.available or 0)


def describe(status: Status) -> str:
    inherited = ", ".join(status.settings_from_last_run)
    log = status.last_run
    hourly = log and log.mode == "continuous"
    fewer = "; fewer once hints have told which pages changed" * status.due_awaits_hints
    due = Counter(status.reasons) - Counter(status.every_run_reasons)
    rows = [
        ("Pages", _pages(status)),
        ("Up to date", _freshness(status)),
        ("Due now", _by_reason(due) + fewer),
        (
            "Always" if status.mode == "continuous" else "Every run",
            _by_reason(status.every_run_reasons),
        ),
        ("Budget", _budget(status)),
        ("Last hour" if hourly else "Last run", _last_run(status)),
        *(("", f"{one.share:>4.0%}  {one.requests:,} {one.label}") for one in spending(log)),
        ("It claimed", _claim(log)),
        *_labelled("Hints", [*map(_hint, status.hints)] or ["none"]),
        *_labelled("Sources", map(_source, status.sources)),
        ("Workers", _workers(status)),
        *(("", _worker(worker)) for worker in status.workers),
        ("Settings", inherited and f"as in the last run: {inherited}"),
    ]
    return f"{words.paragraph(f'{status.namespace} in {status.store}')}\n\n{words.columns(rows)}"


def _pages(status: Status) -> str:
    others = {
        "not yet downloaded": status.unfetched,
        "failing": status.failing,
        "gone": status.gone,
        "no longer linked": status.unlinked,
    }
    notes = ", ".join(f"{number:,} {name}" for name, number in others.items() if number)
    return f"{status.pages:,} with a usable version; {notes}" if notes else f"{status.pages:,}"


def _freshness(status: Status) -> str:
    if status.expected_freshness is None:
        return ""
    text = f"{words.share(status.expected_freshness)} expected"
    target = words.share(status.target)
    if not status.budget:
        return f"{text}; the target is {target}"
    if needed := status.needed_for_target:
        return f"{text}; reaching {target} would take {words.count(needed, 'revisit')}"
    return text


def _by_reason(reasons: Mapping[str, int]) -> str:
    parts = [f"{pages:,} {reason.label}" for reason, pages in _ranked(reasons)]
    return (
        f"{sum(reasons.values()):,} ({', '.join(parts)})"
        if len(parts) > 1
        else "".join(parts) or "0"
    )


def _labelled(label: str, lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    return (("" if number else label, line) for number, line in enumerate(lines))


def _claim(log: RunLog | None) -> str:
    if log is None:
        return ""
    failure = log.entry_failure and f"the entry chain failed at {log.entry_failure}"
    check = failure or sample_finding(log) or "it drew no blind sample"
    return f"{words.share(log.fresh_after)} up to date; {check}"


def _source(source: SourceStatus) -> str:
    use = f"given up: {source.given_up}" if source.given_up else words.count(source.pages, "page")
    return f"{source.url} ({use})"


def _hint(source: HintStatus) -> str:
    rating = f"{source.reliability:.0%} reliable over {words.count(source.checks, 'check')}"
    return f"{source.name} of {source.host}: {rating if source.checks else 'not checked yet'}"


def _budget(status: Status) -> str:
    cap = f"; at most {status.host_budget} for each host" if status.host_budget else ""
    if not (budget := status.budget):
        return f"none{cap}"
    spender = "this run has" if status.workers else "the last run"
    return f"{budget.limit}: {spender} spent {budget.spent:,}, {budget.available:,} available{cap}"


def _last_run(status: Status) -> str:
    if not (log := status.last_run):
        return "cut short" if status.interrupted else "none has ended yet"
    text = (
        f"ended {words.ago(log.time, status.time)}: downloaded {log.fetched:,} "
        f"({log.new:,} new, {log.changed:,} changed), saved {log.skipped:,}"
    )
    return f"was cut short; the one before {text}" if status.interrupted else text


def _workers(status: Status) -> str:
    running = f"{len(status.workers):,} running" if status.workers else "none running"
    return f"{running}, {words.count(status.queued, 'page')} queued" if status.queued else running


def _worker(worker: WorkerStatus) -> str:
    state = "busy" if worker.busy else "idle"
    heartbeat = words.ago(0, worker.heartbeat_seconds_ago)
    return f"process {worker.pid} on {worker.machine}: {state}, last heartbeat {heartbeat}"
