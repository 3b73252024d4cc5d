"""The state of a namespace in a few figures."""

import msgspec

from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.planner.runlog import RunLog, count_pages
from scrapy_freshness.report import words
from scrapy_freshness.report.snapshot import EVERY_RUN, Snapshot

_REASONS = {
    "entry": "in the entry chain",
    "forced": "forced",
    "unstored": "with items that are not stored",
    "list": "listing others",
    "new": "new",
    "undelivered": "with output that was not delivered",
    "interrupted": "cut short or linked anew",
    "outdated": "with outdated output",
    "retry": "to try again",
    "moved_link": "that may hold a moved link",
    "overdue": "past the longest interval",
    "planned": "picked by the plan",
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
    due: int  # what a run that started now would fetch, less `every_run`
    due_awaits_hints: bool  # the run's hints will rule out many of them
    every_run: int
    reasons: dict[str, int]  # both of these, by reason
    queued: int
    expected_freshness: float | None
    target: float
    needed_for_target: int | None  # with a budget: the revisits that the target would take
    budget: BudgetUse | None
    host_budget: str | None
    last_run: RunLog | None
    interrupted: bool  # a run has started since, and has not ended in order
    workers: list[WorkerStatus]
    settings_from_last_run: list[str]


def measure(snapshot: Snapshot) -> Status:
    table, config, counted = snapshot.table, snapshot.config, snapshot.counted
    gone, left = table.has(Flag.GONE), snapshot.reach.left
    sizes = {name: int(pages.sum()) for name, pages in snapshot.reasons.items()}
    every_run = sum(sizes[name] for name in EVERY_RUN)
    needed = len(snapshot.planner.toward_target(snapshot.standing)) if config.budget else None
    return Status(
        namespace=snapshot.namespace,
        store=snapshot.store.location,
        time=snapshot.now,
        mode=config.mode,
        pages=count_pages(table, counted),
        unfetched=int((~table.has(Flag.SEEN) & ~gone & ~left).sum()),
        failing=int(((table.rows["failures"] > 0) & ~gone & ~left).sum()),
        gone=int(gone.sum()),
        unlinked=int((snapshot.reach.orphaned & ~gone).sum()),
        due=sum(sizes.values()) - every_run,
        due_awaits_hints=bool(sizes["planned"] and not config.budget and snapshot.has_hints),
        every_run=every_run,
        reasons={name: size for name, size in sizes.items() if size},
        queued=snapshot.store.queued()[0],
        expected_freshness=snapshot.survey.freshness(counted) if counted.any() else None,
        target=config.target,
        needed_for_target=needed,
        budget=_budget_use(snapshot),
        host_budget=str(config.host_budget) if config.host_budget else None,
        last_run=snapshot.logs[-1] if snapshot.logs else None,
        interrupted=bool(snapshot.run and not snapshot.workers and not snapshot.last_log),
        workers=[
            WorkerStatus(presence.machine, presence.pid, presence.busy, round(silence, 1))
            for presence, silence in snapshot.workers
        ],
        settings_from_last_run=list(snapshot.inherited),
    )


def _budget_use(snapshot: Snapshot) -> BudgetUse | None:
    if not snapshot.config.budget:
        return None
    ledger = BudgetAccount(snapshot.store, snapshot.config)
    spent = ledger.account.spent if snapshot.run and ledger.account.run == snapshot.run.id else 0
    ledger.advance(snapshot.next_run, snapshot.now, {0: int(snapshot.counted.sum())})
    return BudgetUse(str(snapshot.config.budget), ledger.allowance, spent, ledger.available or 0)


def describe(status: Status) -> str:
    inherited = ", ".join(status.settings_from_last_run)
    hourly = status.last_run and status.last_run.mode == "continuous"
    fewer = "; fewer once hints have told which pages changed" * status.due_awaits_hints
    rows = [
        ("Pages", _pages(status)),
        ("Up to date", _freshness(status)),
        ("Due now", _by_reason(status, status.due, every_run=False) + fewer),
        (
            "Always" if status.mode == "continuous" else "Every run",
            _by_reason(status, status.every_run, every_run=True),
        ),
        ("Budget", _budget(status)),
        ("Last hour" if hourly else "Last run", _last_run(status)),
        ("Workers", _workers(status)),
        *(("", _worker(worker)) for worker in status.workers),
        ("Settings", inherited and f"as in the last run: {inherited}"),
    ]
    return f"{words.paragraph(f'{status.namespace} in {status.store}')}\n\n{words.columns(rows)}"


def _pages(status: Status) -> str:
    others = {
        "not yet fetched": status.unfetched,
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


def _by_reason(status: Status, total: int, *, every_run: bool) -> str:
    parts = ", ".join(
        f"{number:,} {_REASONS[name]}"
        for name, number in status.reasons.items()
        if (name in EVERY_RUN) == every_run
    )
    if not total:
        return "0"
    return parts if parts.startswith(f"{total:,} ") else f"{total:,} ({parts})"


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
        f"ended {words.ago(log.time, status.time)}: fetched {log.fetched:,} "
        f"({log.new:,} new, {log.changed:,} changed), skipped {log.skipped:,}"
    )
    return f"was cut short; the one before {text}" if status.interrupted else text


def _workers(status: Status) -> str:
    running = f"{len(status.workers):,} running" if status.workers else "none running"
    return f"{running}, {words.count(status.queued, 'page')} queued" if status.queued else running


def _worker(worker: WorkerStatus) -> str:
    state = "busy" if worker.busy else "idle"
    heartbeat = words.ago(0, worker.heartbeat_seconds_ago)
    return f"process {worker.pid} on {worker.machine}: {state}, last heartbeat {heartbeat}"
