"""`scrapy freshness refetch`: have pages downloaded whatever the plan, and keep their history."""

import argparse
from functools import partial

import numpy as np
from scrapy.settings import Settings

from scrapy_freshness.commands import editing, target
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.fleet import current_run
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.report import words
from scrapy_freshness.stores.protocol import Write

add_arguments = editing.add_arguments


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.opened(options, settings) as source:
        if not (keys := editing.find(source, options.pattern)):
            return
        context = Context(source.store, source.config)
        try:
            busy = editing.edit(context, keys, "Marking", partial(_request, context))
        finally:
            source.store.leave(context.worker)
        is_live = editing.continuous_run(source.store)
        unlinked = Unlinked(source.store, source.config.keep_unlinked).left
    editing.require_all(busy, len(keys), "marked")
    who = "The running crawl" if is_live else "The next run"
    left = int(np.isin(np.array(keys, np.uint64), unlinked).sum())
    print(f"{who} will download {words.count(len(keys) - left, 'page')}, whatever the budget.")
    if left:
        print(f"{left:,} more will be downloaded when the spider asks for them again.")


def _request(context: Context, pages: editing.Pages) -> None:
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
