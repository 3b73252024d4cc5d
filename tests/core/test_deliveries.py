"""The change feed's records come again if their delivery is lost, and only theirs are read."""

import pytest

from scrapy_freshness.changes.entries import ITEMS, name_of
from scrapy_freshness.changes.identities import PageItems, Sighting
from scrapy_freshness.changes.ledger import Ledger
from scrapy_freshness.changes.upkeep import Upkeep
from scrapy_freshness.config import Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.serialization.ignored import IgnoredFields


class Worker:
    def __init__(self, store):
        context = Context(store, Config())
        self.deliveries = context.deliveries
        self.deliveries.refresh()
        self.ledger = Ledger(context, Secrets({}), IgnoredFields([]))
        self._upkeep = Upkeep(context, self.ledger)

    def find(self, *keys):
        """Find new pages, each with one item that has its key for an identity."""
        for key in keys:
            self.ledger.note([PageItems(key, "", [Sighting(key, {"sku": key}, key)])])
        return self

    def confirm(self):
        self.deliveries.close(self.deliveries.seal(), delivered=True)
        self.deliveries.forget_lost(())

    def redeliver(self):
        list(self._upkeep.redeliver())
        return sorted(change.identity for change in self.ledger.news)


@pytest.fixture
def read(store, monkeypatch):
    """The names of the ledger's entries that are read."""
    names, get, entries = set(), store.get, store.entries

    def spy_get(table, wanted):
        names.update(wanted if table == ITEMS else ())
        return get(table, wanted)

    def spy_entries(table):
        names.update(dict(entries(table)) if table == ITEMS else ())
        return entries(table)

    monkeypatch.setattr(store, "get", spy_get)
    monkeypatch.setattr(store, "entries", spy_entries)
    return names


def test_a_lost_delivery_is_made_again_from_its_own_items(store, read):
    Worker(store).find(*range(1, 20)).confirm()
    Worker(store).find(20, 21)
    read.clear()
    assert Worker(store).redeliver() == [20, 21]
    assert read == {name_of(20), name_of(21)}
    # That worker has died too.
    last = Worker(store)
    assert last.redeliver() == [20, 21]
    last.confirm()
    assert Worker(store).redeliver() == []
    assert [table for table in store.tables() if table.startswith("deliver")] == []


def test_a_record_that_has_failed_comes_again_though_its_delivery_is_confirmed(store):
    worker = Worker(store).find(1, 2, 3)
    worker.ledger.fail([worker.ledger.news[1]])
    worker.confirm()
    assert Worker(store).redeliver() == [2]
