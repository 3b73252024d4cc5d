"""Which pages a plan may hold and pay for."""

import math

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.stores.protocol import Write


def test_a_page_that_another_worker_has_queued_is_not_reserved_and_stays_queued(store):
    store.restore([Write(key, Summary().dump(), Record().dump()) for key in (1, 2)])
    giver, other = (Context(store, Config(), run=7).leases for _ in range(2))
    giver.enqueue({1: (FetchReason.PLANNED, 0.0)})
    assert other.reserve([1, 2]) == other.held == {2}
    assert giver.claim(9, math.inf) == [(1, b"", FetchReason.PLANNED)]
