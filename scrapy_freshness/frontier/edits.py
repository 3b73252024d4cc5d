"""Changes to the summaries of pages that are not being fetched."""

from collections.abc import Callable, Sequence

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.documents import new_id
from scrapy_freshness.frontier.page import Summary
from scrapy_freshness.stores.protocol import Write

_BATCH = 1000


def edit_pages(context: Context, keys: Sequence[int], edit: Callable[[int, Summary], None]) -> None:
    """Apply `edit` to each page that no worker holds."""
    if not keys:
        return
    # Under an id of its own: the worker's id would take and release the leases of its visits.
    store, editor = context.store, new_id()
    try:
        for start in range(0, len(keys), _BATCH):
            store.beat(editor, b"", context.config.lease)
            writes = []
            for leased in filter(None, store.lease(editor, keys[start : start + _BATCH])):
                if page := Summary.load(leased.summary):
                    edit(leased.key, page)
                writes.append(Write(leased.key, page.dump() if page else None))
            store.commit(editor, writes)
    finally:
        store.leave(editor)
