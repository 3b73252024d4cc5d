"""`scrapy freshness forget`: drop pages, so that a later run finds them as new."""

import argparse
import math
import sys
import time
from collections.abc import Collection
from itertools import islice

import numpy as np
from scrapy.settings import Settings

from scrapy_freshness.serialization import redact
from scrapy_freshness.commands import target
from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError
from scrapy_freshness.stores import values
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.graph import LinkGraph
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.frontier.roots import load_roots
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.report import lookup, words
from scrapy_freshness.report.bars import bar, with_progress
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Leased, Store, Write
from scrapy_freshness.terminal import printable

_SHOWN = 10
_BATCH = 2000
_POLL_SECONDS = 0.1
_OF_THE_REQUEST = Flag.START | Flag.UNSTORABLE | Flag.CARRIES_DATA | Flag.FORCED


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
        _forget(store, source.config, pages)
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
        return input("Forget their history and stored items? [y/N] ").strip().lower() in (
            "y",
            "yes",
        )
    except (EOFError, KeyboardInterrupt):
        print()
        return False


def _forget(store: Store, config: Config, keys: Collection[int]) -> None:
    """The pages that lead to them are held throughout, so that no running crawl slips between."""
    parents, bridges = _surroundings(store, config, keys)
    editor = values.new_id()
    try:
        held = _hold(store, editor, [*parents, *bridges], config.lease)
        writes = (_bridge(page) if page.key in bridges else _outdate(page) for page in held)
        # Before the pages go, so that a crash in between costs only a fetch.
        store.commit(editor, [write._replace(keep_lease=True) for write in writes])
        with bar("Forgetting", len(keys) - len(bridges)) as progress:
            for batch in batched((key for key in keys if key not in bridges), _BATCH):
                store.beat(editor, b"", config.lease)
                store.delete(batch)
                progress.update(len(batch))
        store.commit(editor, [Write(page.key) for page in held])
    finally:
        store.leave(editor)


def _surroundings(store: Store, config: Config, keys: Collection[int]) -> tuple[set[int], set[int]]:
    """The pages that lead to forgotten ones, and the forgotten ones that lead to others."""
    table = PageTable(store)
    table.refresh()
    roots = load_roots(Context(store, config, 0, depth_limited=False), -math.inf)
    _, before = LinkGraph(store, table).search(table.mask(roots))
    forgotten, bridges = table.mask(list(keys)), np.zeros(len(table), bool)
    below = np.flatnonzero(~forgotten).astype(np.int32)
    while len(below):
        above = np.unique(before[below])
        below = above[(above >= 0) & forgotten[above] & ~bridges[above]]
        bridges[below] = True
    parents = np.unique(before[forgotten])
    parents = parents[(parents >= 0) & ~forgotten[parents]]
    return set(table.keys[parents].tolist()), set(table.keys[bridges].tolist())


def _hold(store: Store, editor: int, keys: list[int], lease: float) -> list[Leased]:
    """A dead worker's leases end within `lease`, and a living one's fetches mostly do."""
    held, deadline = [], time.monotonic() + 1.5 * lease
    while keys:
        busy = []
        for batch in batched(keys, _BATCH):
            store.beat(editor, b"", lease)
            for key, page in zip(batch, store.lease(editor, batch), strict=True):
                if page:
                    held.append(page)
                else:
                    busy.append(key)
        if busy and time.monotonic() > deadline:
            store.commit(editor, [Write(page.key) for page in held])
            raise InputError(
                f"a crawl is fetching {words.count(len(busy), 'page')} on the way to these, so "
                "nothing was forgotten: try again later"
            )
        if keys := busy:
            time.sleep(_POLL_SECONDS)
    return held


def _outdate(leased: Leased) -> Write:
    """It is fetched ahead of the plan and without validators, so it yields its links again."""
    if not (page := Summary.load(leased.summary)):
        return Write(leased.key)
    page.set(Flag.OUTDATED)
    return Write(leased.key, page.dump())


def _bridge(leased: Leased) -> Write:
    """It becomes a page that was never fetched. Its links stay, or their pages would be dropped."""
    old, record = Summary.load(leased.summary), Record.load(leased.record)
    if not (old and record):
        return Write(leased.key)
    kept = "address parent spec options request_code shape host max_interval importance depth"
    page = Summary(**{name: getattr(old, name) for name in kept.split()})
    page.attempted, page.flags = old.attempted, old.flags & (_OF_THE_REQUEST | Flag.HAS_LINKS)
    request = Record(record.url, record.kind, record.request, record.unstorable, record.cluster)
    return Write(leased.key, page.dump(), request.dump(), items=b"")
