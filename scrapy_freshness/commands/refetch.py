"""`scrapy freshness refetch`: have pages downloaded whatever the plan, and keep their history."""

import argparse

import numpy as np
from scrapy.settings import Settings

from scrapy_freshness.commands import editing, target
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.report import words

add_arguments = editing.add_arguments


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.opened(options, settings) as source:
        if not (keys := editing.find(source, options.pattern)):
            return
        editing.request_download(source, keys)
        who = "The running crawl" if editing.continuous_run(source.store) else "The next run"
        unlinked = Unlinked(source.store, source.config.keep_unlinked).left
    left = int(np.isin(np.array(keys, np.uint64), unlinked).sum())
    print(f"{who} will download {words.count(len(keys) - left, 'page')}, whatever the budget.")
    if left:
        print(f"{left:,} more will be downloaded when the spider asks for them again.")
