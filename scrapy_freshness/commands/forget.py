"""`scrapy freshness forget`: drop pages, so that a later run finds them as new."""

import argparse
import sys
import time
from itertools import islice

from scrapy.settings import Settings

from scrapy_freshness.commands import target
from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import current_run
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.runlog import last_settings
from scrapy_freshness.report import lookup, words
from scrapy_freshness.report.bars import bar, with_progress
from scrapy_freshness.serialization import redact
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.terminal import printable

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
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def run(options: argparse.Namespace, settings: Settings) -> None:
    if not (pattern := options.pattern.strip()):
        raise InputError("the pattern is empty: to forget every page, write '*'")
    with target.opened(options, settings) as source:
        store = with_progress(source.store)
        pages, spared = lookup.matching(store, pattern)
        if not pages:
            nearest = lookup.nearest(store, redact(pattern))
            text = f"No page of {source.namespace} matches {redact(pattern)}."
            print(printable("\n  ".join([f"{text} Nearest:", *nearest]) if nearest else text))
            return
        _show(pages, spared, store.count(), source.namespace)
        if not (options.yes or _confirmed()):
            raise InputError("nothing was forgotten")
        context = Context(store, source.config)
        try:
            parents, busy = _delete(context, list(pages))
            _replay(context, list(parents))
        finally:
            store.leave(context.worker)
    if busy:
        raise InputError(
            f"a crawl is working on {len(busy):,} of these pages, so only the other "
            f"{len(pages) - len(busy):,} were forgotten: try again later"
        )
    print(
        f"Forgot {words.count(len(pages), 'page')}. What the spider still reaches returns as new."
    )


def _show(pages: dict[int, str], spared: int, total: int, namespace: str) -> None:
    verb = "matches" if len(pages) == 1 else "match"
    lines = [f"{len(pages):,} of the {words.count(total, 'page')} in {namespace} {verb}:"]
    lines += sorted(islice(pages.values(), _SHOWN))
    if len(pages) > _SHOWN:
        lines.append(f"and {len(pages) - _SHOWN:,} more")
    print(printable("\n  ".join(lines)), flush=True)
    if spared:
        print(f"Add * to the URL for the {words.count(spared, 'other page')} whose URL holds it.")


def _confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on: pass --yes to forget these pages")
    try:
        answer = input("Forget their history and stored responses? [y/N] ")
    except (EOFError, KeyboardInterrupt):
        print()
        return False
    return answer.strip().lower() in ("y", "yes")


def _delete(context: Context, keys: list[int]) -> tuple[set[int], list[int]]:
    """Returns the parents of the deleted pages, and the pages that a crawl would not let go.

    Each is leased first, or a visit under way would write half of it back.
    """
    store, lease, parents = context.store, context.config.lease, set[int]()
    # A dead worker's leases end within `lease`, and a living one's downloads mostly do.
    deadline = time.monotonic() + 1.5 * lease
    with bar("Forgetting", len(keys)) as progress:
        while True:
            busy = []
            for batch in batched(keys, _BATCH):
                store.beat(context.worker, b"", lease)
                held = {one.key: one.summary for one in store.lease(context.worker, batch) if one}
                store.delete(list(held))
                parents.update(page.parent for page in map(Summary.load, held.values()) if page)
                busy += [key for key in batch if key not in held]
                progress.update(len(held))
            if not (keys := busy) or time.monotonic() > deadline:
                return parents, busy
            time.sleep(_POLL_SECONDS)


def _replay(context: Context, parents: list[int]) -> None:
    """A continuous crawl makes no second pass, so it is told to replay the pages' parents."""
    store, run = context.store, current_run(context.store)
    if (
        run
        and run.mode == "continuous"
        and any(w.id in run.workers for w in store.members().workers)
    ):
        context.run.id = run.id
        pages = zip(parents, map(Summary.load, store.read("summary", parents)), strict=True)
        idle = (k for k, p in pages if p and p.has(Flag.HAS_REQUEST) and not p.has(Flag.QUEUED))
        # Its workers find out which pages are unknown when they next repeat the entry chain.
        due = context.now() + 1.5 * Config.from_settings(last_settings(store)).entry_interval
        Leases(context).enqueue(dict.fromkeys(idle, (FetchReason.NONE, due)))
