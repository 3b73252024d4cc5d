"""Where pages are kept between runs: SQLite in a folder, or Redis for a fleet."""

from pathlib import Path

from scrapy_freshness.stores import sqlite
from scrapy_freshness.stores.protocol import NoNamespaceError, Store

__all__ = ["MEMORY", "NoNamespaceError", "Store", "namespaces", "open_store"]

MEMORY = ":memory:"
"""The location of a private store that lasts until it is closed."""


def open_store(location: str, namespace: str, *, create: bool = True) -> Store:
    """Connect to a folder or a Redis URL, and check the namespace's format.

    Without `create` an absent namespace raises `NoNamespaceError`, and a read-only one opens.
    Call `pages.migration.migrate` next: the contents may be of an earlier format.
    """
    if "://" in location:
        # A crawl on SQLite does not pay for importing redis-py.
        from scrapy_freshness.stores import redis

        return redis.open_store(location, namespace, create=create)
    if location == MEMORY:
        return sqlite.open_in_memory(namespace)
    return sqlite.open_store(Path(location).absolute(), namespace, create=create)


def namespaces(location: str) -> list[str]:
    """List the namespaces in a folder or at a Redis URL, without opening any."""
    if "://" in location:
        from scrapy_freshness.stores import redis

        return redis.namespaces(location)
    return sqlite.namespaces(Path(location))
