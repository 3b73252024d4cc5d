"""Signals about pages, sent before the page's callback runs.

A handler may take `url`, `response`, `spider`, `size` (the share of the content that differs) and
`regions` (where it differs). `response` is None for a page whose redirect was filtered.
"""

page_new = object()
page_changed = object()
page_gone = object()
