"""`scrapy freshness forget`: drop pages, so that a later run finds them as new."""

import argparse
import sys

from scrapy.settings import Settings

from scrapy_freshness.changes.entries import name_of
from scrapy_freshness.changes.ledger import FORGOTTEN
from scrapy_freshness.commands import editing, target
from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.leases import Leases
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.runlog import last_settings
from scrapy_freshness.report import words
from scrapy_freshness.stores import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    editing.add_arguments(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.opened(options, settings) as source:
        if not (keys := editing.find(source, options.pattern)):
            return
        if not (options.yes or _confirmed()):
            raise InputError("nothing was forgotten")
        store, parents = source.store, set[int]()
        context = Context(store, source.config)

        def delete(pages: editing.Pages) -> None:
            store.put(FORGOTTEN, dict.fromkeys(map(name_of, pages), values.encode(context.now())))
            store.delete(list(pages))
            parents.update(page.parent for page in pages.values() if page)

        try:
            busy = editing.edit(context, keys, "Forgetting", delete)
            _replay(context, list(parents))
        finally:
            store.leave(context.worker)
    editing.require_all(busy, len(keys), "forgotten")
    print(f"Forgot {words.count(len(keys), 'page')}. What the spider still reaches returns as new.")


def _confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on: pass --yes to forget these pages")
    try:
        answer = input("Forget their history and stored responses? [y/N] ")
    except (EOFError, KeyboardInterrupt):
        print()
        return False
    return answer.strip().lower() in ("y", "yes")


def _replay(context: Context, parents: list[int]) -> None:
    """A continuous crawl makes no second pass, so it is told to replay the pages' parents."""
    store = context.store
    if run := editing.continuous_run(store):
        context.run.id = run
        pages = zip(parents, map(Summary.load, store.read("summary", parents)), strict=True)
        idle = (k for k, p in pages if p and p.has(Flag.HAS_REQUEST) and not p.has(Flag.QUEUED))
        # Its workers find out which pages are unknown when they next repeat the entry chain.
        due = context.now() + 1.5 * Config.from_settings(last_settings(store)).entry_interval
        Leases(context).enqueue(dict.fromkeys(idle, (FetchReason.NONE, due)))
