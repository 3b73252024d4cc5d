"""The end of a run: whose stored items stand in, and what the run achieved."""

import msgspec
import numpy as np

from scrapy_freshness.frontier import documents
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.page import Flag, Keys
from scrapy_freshness.frontier.planner import Planner
from scrapy_freshness.stores.protocol import Store

_RUNS = "runs"
_KEPT_RUNS = 2000


class RunLog(msgspec.Struct):
    """A run, or an hour of a continuous one, as its last worker saw it."""

    time: float
    mode: str
    budget: str | None
    pages: int
    fetched: int
    skipped: int
    new: int
    changed: int
    failing: int
    fresh_before: float | None  # the expected share of up-to-date pages when planning began
    fresh_after: float
    would_skip: int | None = None  # in full mode: what a batch run would have saved,
    would_miss: int | None = None  # and the changes that it would have left for later


def run_logs(store: Store) -> list[RunLog]:
    logs = dict(documents.load_all(store, _RUNS, RunLog))
    return sorted(logs.values(), key=lambda log: log.time)


def stand_ins(context: Context, planner: Planner) -> Keys:
    """The pages whose items no worker has put out in this run."""
    table = planner.survey.table
    rows = table.rows
    delivered = [context.worker, *context.run.done]
    put_out = (rows["run"] == context.run.id) & np.isin(rows["worker"], delivered)
    has_output = table.has(Flag.HAS_ITEMS) & ~planner.reach.dropped
    # Scrapy fetches the target of several redirects once. So only the latest of them counts.
    rivals = np.flatnonzero(has_output & ~table.has(Flag.START))
    landing = np.where(rows["landing"][rivals] != 0, rows["landing"][rivals], table.keys[rivals])
    order = np.lexsort((rows["attempted"][rivals], put_out[rivals], landing))
    has_output[rivals[order[:-1][np.diff(landing[order]) == 0]]] = False
    return np.sort(table.keys[has_output & table.has(Flag.ITEMS_STORED) & ~put_out])


def log_run(context: Context, planner: Planner, since: float, rehearsal: set[int] | None) -> RunLog:
    """Call after `Planner.save`."""
    table, config, standing = planner.survey.table, context.config, planner.standing()
    fetched = standing.fetched
    if config.continuous:
        fetched = (table.rows["attempted"] >= since) & (table.rows["run"] != 0)
    first, changed = fetched & table.has(Flag.FIRST), fetched & table.has(Flag.CHANGED)
    log = RunLog(
        time=context.now(),
        mode=config.mode,
        budget=str(config.budget) if config.budget else None,
        pages=int(standing.counted.sum()),
        fetched=int(fetched.sum()),
        skipped=int((standing.counted & ~fetched).sum()),
        new=int(first.sum()),
        changed=int(changed.sum()),
        failing=int(((table.rows["failures"] > 0) & ~table.has(Flag.GONE)).sum()),
        fresh_before=planner.fresh_before,
        fresh_after=planner.survey.freshness(standing.counted),
    )
    if rehearsal is not None:
        entry = table.has(Flag.START) & (
            table.has(Flag.EVER_REQUESTS) | ~table.has(Flag.EVER_ITEMS)
        )
        entry |= table.has(Flag.LOGIN)
        skipped = fetched & table.has(Flag.SEEN) & ~first & ~entry & ~table.mask(list(rehearsal))
        log.would_skip, log.would_miss = int(skipped.sum()), int((skipped & changed).sum())
    _keep(context.store, log)
    return log


def _keep(store: Store, log: RunLog) -> None:
    """The logs form a ring, so that the table stays small and no run has to read it."""
    number = (documents.load(store, _RUNS, int) or 0) + 1
    documents.save(store, str(number % _KEPT_RUNS), log, _RUNS)
    documents.save(store, _RUNS, number)
