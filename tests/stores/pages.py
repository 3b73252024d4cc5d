"""Shorthands for the stores' tests."""

import time

from scrapy_freshness.errors import StoreUnavailableError
from scrapy_freshness.stores.protocol import PARTS, Write

FOREVER = 600.0


def join(store, *workers):
    for worker in workers:
        store.beat(worker, b"", FOREVER)


def page(key, version=1):
    return Write(key, *(f"{part} {key} v{version}".encode() for part in PARTS))


def save(store, writes, worker=1):
    join(store, worker)
    assert all(store.lease(worker, [write.key for write in writes]))
    assert all(store.commit(worker, writes))


def keys(pages):
    return [page.key for page in pages]


def contents(store):
    """Everything that a backup holds."""
    parts = {part: dict(pair for batch in store.scan(part) for pair in batch) for part in PARTS}
    return parts, {table: dict(store.entries(table)) for table in store.tables()}


def retried(call):
    deadline = time.monotonic() + 30
    while True:
        try:
            return call()
        except StoreUnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Interrupted(BaseException):
    pass


class Interrupting:
    """A store that lets `calls` through. Then `event` happens, or else every call fails."""

    def __init__(self, store, calls, event=None):
        self.location = store.location
        self._store, self._left, self._event = store, calls, event

    def __getattr__(self, name):
        self._left -= 1
        if self._left < 0 and not self._event:
            raise Interrupted
        if self._left == -1:
            self._event()
        return getattr(self._store, name)
