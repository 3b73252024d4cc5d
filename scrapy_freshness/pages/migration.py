"""Brings a namespace that an earlier release wrote up to the current format."""

from scrapy_freshness.stores.protocol import Store


def migrate(store: Store) -> None:
    """Call after opening a store, or restoring a backup, before anything reads a page."""
