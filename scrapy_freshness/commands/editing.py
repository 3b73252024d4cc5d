"""Finds the pages that a verb is to edit, and takes them from a crawl that may be running."""

import argparse
import time
from collections.abc import Callable
from itertools import islice

from scrapy_freshness.commands import target
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import current_run
from scrapy_freshness.pages.page import Summary
from scrapy_freshness.report import lookup, words
from scrapy_freshness.report.bars import bar, with_progress
from scrapy_freshness.serialization import redact
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.terminal import printable

Pages = dict[int, Summary | None]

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


def find(source: target.Opened, pattern: str) -> list[int]:
    """The keys of the pages that match. It prints which they are, or else the nearest."""
    if not (pattern := pattern.strip()):
        raise InputError("the pattern is empty: for every page, write '*'")
    store = with_progress(source.store)
    pages, spared = lookup.matching(store, pattern)
    if not pages:
        nearest = lookup.nearest(store, redact(pattern))
        text = f"No page of {source.namespace} matches {redact(pattern)}."
        print(printable("\n  ".join([f"{text} Nearest:", *nearest]) if nearest else text))
        return []
    verb, total = "matches" if len(pages) == 1 else "match", words.count(store.count(), "page")
    lines = [f"{len(pages):,} of the {total} in {source.namespace} {verb}:"]
    lines += sorted(islice(pages.values(), _SHOWN))
    if len(pages) > _SHOWN:
        lines.append(f"and {len(pages) - _SHOWN:,} more")
    print(printable("\n  ".join(lines)), flush=True)
    if spared:
        print(f"Add * to the URL for the {words.count(spared, 'other page')} whose URL holds it.")
    return list(pages)


def edit(context: Context, keys: list[int], title: str, change: Callable[[Pages], None]) -> int:
    """Has `change` commit or delete each batch. Returns how many pages a crawl would not let go.

    Each is leased first, or a visit under way would write over the edit.
    """
    store, lease = context.store, context.config.lease
    # A dead worker's leases end within `lease`, and a living one's downloads mostly do.
    deadline = time.monotonic() + 1.5 * lease
    with bar(title, len(keys)) as progress:
        while True:
            busy = []
            for batch in batched(keys, _BATCH):
                store.beat(context.worker, b"", lease)
                leases = filter(None, store.lease(context.worker, batch))
                held = {leased.key: Summary.load(leased.summary) for leased in leases}
                change(held)
                busy += [key for key in batch if key not in held]
                progress.update(len(held))
            if not (keys := busy) or time.monotonic() > deadline:
                return len(busy)
            time.sleep(_POLL_SECONDS)


def continuous_run(store: Store) -> int | None:
    """The id of the continuous run that is under way, if one is."""
    run = current_run(store)
    if run and run.mode == "continuous":
        return run.id if any(w.id in run.workers for w in store.members().workers) else None
    return None


def require_all(busy: int, total: int, done: str) -> None:
    if busy:
        raise InputError(
            f"a crawl is working on {busy:,} of these pages, so only the other "
            f"{total - busy:,} were {done}: try again later"
        )
