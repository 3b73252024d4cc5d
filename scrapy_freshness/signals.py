"""Signals about pages and items.

A page's handler may take `url`, `response`, `spider`, `size` (the share of the content that
differs) and `regions` (where it differs). `response` is None if its redirect was filtered.

An item's handler may take `spider` and the keys of a record in the change feed: `change`, `url`,
`time`, `item` and `before`. It may be a coroutine. If it raises, the next run calls it again.
"""

page_new = object()
page_changed = object()
page_gone = object()

item_added = object()
item_changed = object()
item_removed = object()
