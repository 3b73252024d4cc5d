"""Names the model's clusters, which it knows only by number."""

from itertools import takewhile

import numpy as np

from scrapy_freshness.pages.page import Indices
from scrapy_freshness.report.snapshot import Snapshot

_SAMPLE = 30


def members(snapshot: Snapshot, cluster: int) -> Indices:
    seen = snapshot.table.seen
    return np.flatnonzero((snapshot.forecast.clusters() == cluster) & snapshot.counted[:seen])


def name(snapshot: Snapshot, pages: Indices) -> str:
    """The user's own name for it, or else what the URLs of its pages have in common."""
    records = snapshot.records(pages[:_SAMPLE])
    if records[0].cluster is not None:
        return records[0].cluster
    first, last = min(record.url for record in records), max(record.url for record in records)
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return first if first == last else f"{first[: len(list(shared))]}*"
