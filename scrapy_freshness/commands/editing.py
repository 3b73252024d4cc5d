"""Forgets pages or marks them for a download, also while a crawl is running.

No other module of `commands` uses the frontier or the planner.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice

from scrapy_freshness.changes.entries import name_of
from scrapy_freshness.changes.ledger import FORGOTTEN
from scrapy_freshness.commands import target
from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError, StoreError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import current_run
from scrapy_freshness.pages.erasure import Erasure
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.planner.runlog import last_settings
from scrapy_freshness.report import lookup, progress, words
from scrapy_freshness.serialization import redact
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store, Write
from scrapy_freshness.terminal import printable

_Leased = dict[int, Summary | None]

_SHOWN = 10
_BATCH = 2000
_POLL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument(
        "pattern",
        metavar="PATTERN",
        help="a page's URL, or a pattern that is searched for in URLs, such as '/news/*'",
    )


def find(source: target.Target, pattern: str) -> list[int]:
    """Return the keys of the matching pages. Print their URLs, or else the nearest ones."""
    if not (pattern := pattern.strip()):
        raise InputError("the pattern is empty: for every page, write '*'")
    store = progress.with_scan_bars(source.store)
    pages, spared = lookup.matching(store, pattern)
    if not pages:
        message = f"No page of {source.namespace} matches {redact(pattern)}."
        print(printable(message + lookup.suggestions(store, redact(pattern))))
        return []
    verb, total = "matches" if len(pages) == 1 else "match", words.count(store.count(), "page")
    heading = f"{len(pages):,} of the {total} in {source.namespace} {verb}:"
    shown = sorted(islice(pages.values(), _SHOWN)) + words.more(len(pages) - _SHOWN)
    print(printable("\n  ".join([heading, *shown])), flush=True)
    if spared:
        print(f"Add * to the URL for the {words.count(spared, 'other page')} whose URL holds it.")
    return list(pages)


def forget(source: target.Target, keys: list[int]) -> None:
    """Erase pages. Their items stay in the change feed if the spider finds them again."""
    erasure = Erasure(source.store, ResponseArchive(source.store))
    try:
        _edit(source, keys, partial(_delete, erasure), "Forgetting", "forgotten")
    except InputError:  # a crawl holds some, and the others are deleted
        erase(source.store)
        raise
    erase(source.store)


def erase(store: Store) -> None:
    """Erase the copies of forgotten pages, also those that an interrupted command has left."""
    try:
        Erasure(store, ResponseArchive(store)).finish()
    except StoreError as error:
        raise StoreError(f"{error}. Then forget the pages again, to erase them for good") from None


def request_download(source: target.Target, keys: list[int]) -> None:
    """Mark pages to be downloaded whatever the plan says."""
    _edit(source, keys, _mark_requested, "Marking", "marked")


def continuous_run(store: Store) -> int | None:
    """Return the id of the continuous run that is under way, if there is one."""
    run, living = current_run(store), {worker.id for worker in store.members().workers}
    return run.id if run and run.is_endless and living & set(run.workers) else None


def _edit(
    source: target.Target,
    keys: list[int],
    change: Callable[[Context, _Leased], None],
    doing: str,
    done: str,
) -> None:
    """Lease the pages in batches, and have `change` commit or delete each batch.

    Without a lease, a visit under way would write over the edit. If a crawl holds some pages for
    too long, the others are edited and `InputError` is raised.
    """
    store, lease = source.store, source.config.lease
    context = Context(store, source.config, run=continuous_run(store) or 0)
    # A dead worker's leases end within `lease`, and a living one's downloads mostly do.
    deadline, waiting = time.monotonic() + 1.5 * lease, set(keys)
    try:
        with progress.bar(doing, len(keys)) as bar:
            while True:
                for batch in batched(sorted(waiting), _BATCH):
                    store.beat(context.worker, b"", lease)
                    leases = filter(None, store.lease(context.worker, batch))
                    held = {leased.key: Summary.load(leased.summary) for leased in leases}
                    change(context, held)
                    waiting.difference_update(held)
                    bar.update(len(held))
                if not waiting or time.monotonic() > deadline:
                    break
                time.sleep(_POLL_SECONDS)
    finally:
        store.leave(context.worker)
    if waiting:
        raise InputError(
            f"a crawl is working on {len(waiting):,} of these pages, so only the other "
            f"{len(keys) - len(waiting):,} were {done}: try again later"
        )


def _delete(erasure: Erasure, context: Context, pages: _Leased) -> None:
    store = context.store
    store.put(FORGOTTEN, dict.fromkeys(map(name_of, pages), values.encode(context.now())))
    erasure.note(pages)
    store.delete(list(pages))
    erasure.note(pages)
    # A continuous crawl makes no second pass, so it is told to replay the pages' parents.
    if context.fleet.run.id:
        keys = list({page.parent for page in pages.values() if page})
        parents = zip(keys, map(Summary.load, store.read("summary", keys)), strict=True)
        idle = (k for k, p in parents if p and p.has(Flag.HAS_REQUEST) and not p.has(Flag.QUEUED))
        # Its workers find out which pages are unknown when they next repeat the entry chain.
        due = context.now() + 1.5 * Config.from_settings(last_settings(store)).entry_interval
        context.leases.enqueue(dict.fromkeys(idle, (FetchReason.REPLAY, due)))


def _mark_requested(context: Context, pages: _Leased) -> None:
    store, run = context.store, current_run(context.store)
    writes, queued = [], []
    for key, page in pages.items():
        if page:
            page.set(Flag.REQUESTED)
            if run and page.run == run.id and page.has(Flag.QUEUED):
                queued.append(key)  # its lease has taken it off the queue
        writes.append(Write(key, page.dump() if page else None))
    store.commit(context.worker, writes)
    store.push(dict.fromkeys(queued, context.now()))
