"""Known pages in a store, without a crawl."""

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.hints.matching import KnownPages
from scrapy_freshness.model import Traits, begin, host_id
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Write


def known_pages(store, pages, visited=None):
    """`pages` maps each URL to the one that it redirects to, or to None."""
    writes = []
    for key, (url, to) in enumerate(pages.items(), 1):
        summary = Summary(address=urls.address(url), redirect_key=urls.address(to) if to else 0)
        summary.host = host_id(urls.host(url))
        if visited:
            summary.history = begin(Traits(url, "parse", None), visited, None)
        record = Record(url, landed=to and (urls.loose_address(to), 1))
        writes.append(Write(key, summary.dump(), record.dump()))
    store.restore(writes)
    table = PageTable(store)
    table.refresh()
    return KnownPages(store, table, np.ones(len(pages), bool))
