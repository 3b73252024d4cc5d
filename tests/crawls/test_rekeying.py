"""The change feed loses nothing in the run in which FRESHNESS_ITEM_KEY is set, changed or unset."""

import os
import signal

import pytest

from tests.crawling import ShopSpider
from tests.crawls.test_changes import EMITS, FULL, Alerting, Rows, Table, delist, kinds, paginate


class Numbered(ShopSpider):
    def parse_product(self, response):
        for item in super().parse_product(response):
            yield item | {"sku": int(item["name"].split()[1])}


def edit(site, shop):
    shop.reprice(3)
    delist(shop, 4)
    del site.pages["/p/5"]


@EMITS
@pytest.mark.parametrize(("old", "new"), [(None, "sku"), ("name", "sku"), ("sku", None)])
def test_edits_and_removals_of_that_run(site, shop, crawls_on_each_store, emit, old, new):
    table = Table(crawls_on_each_store, FRESHNESS_EMIT=emit, **FULL)
    table.run(Numbered, FRESHNESS_ITEM_KEY=old)
    edit(site, shop)
    records = table.run(Numbered, FRESHNESS_ITEM_KEY=new)
    assert sorted((each["item"]["sku"], each["change"], each["before"]) for each in records) == [
        (3, "changed", {"price": "103"}),
        (4, "removed", {}),
        (5, "removed", {}),
    ]
    assert table.run(Numbered, FRESHNESS_ITEM_KEY=new) == []
    shop.reprice(6)  # which also brings back the page that was gone
    assert kinds(table.run(Numbered, FRESHNESS_ITEM_KEY=old)) == {"changed": 1, "added": 1}


@EMITS
def test_rows_of_a_list(site, crawls, emit):
    paginate(site, rows := [(f"row {number}", number) for number in range(12)])
    table = Table(crawls, FRESHNESS_EMIT=emit, **FULL)
    table.run(Rows, FRESHNESS_ITEM_KEY=None)
    rows[1] = "row 1", 99
    del rows[10]
    rows.insert(0, ("top", 1))
    assert kinds(table.run(Rows)) == {"added": 1, "changed": 1, "removed": 1}
    assert table.run(Rows) == []


def test_a_removal_that_has_waited_deletes_no_edited_row(site, crawls):
    paginate(site, rows := [(f"row {number}", number) for number in range(12)])
    table = Table(crawls, **FULL)
    table.run(Rows, FRESHNESS_ITEM_KEY=None)
    rows[4] = "row 4", 99
    del rows[11]
    crawls.run(Rows, FRESHNESS_ITEM_KEY=None)
    assert kinds(table.read(once=False)) == {"added": 1}
    assert [(each["change"], each["item"]["name"]) for each in table.run(Rows)] == [
        ("removed", "row 11")
    ]
    table.assert_holds(table.result.items)


def test_changes_that_a_handler_keeps_failing_on_still_come(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.run(Alerting)
    shop.reprice(2, 3)
    for key in None, "name":
        crawls.run(Alerting, errors=True, TEST_DOWN=True, FRESHNESS_ITEM_KEY=key, **FULL)
    logs = [crawls.run(Alerting, FRESHNESS_ITEM_KEY="name").log for _ in range(2)]
    assert [log.count("alert ") for log in logs] == [2, 0]
    assert ("alert 102 1102" in logs[0], "alert 103 1103" in logs[0]) == (True, True)


def test_an_item_that_moves_to_a_new_page_stays_in_the_table(site, shop, crawls):
    table = Table(crawls, **FULL)
    table.run(FRESHNESS_ITEM_KEY=None)
    shop.lists[0][0] = 70
    shop.publish()
    site.pages["/p/70"] = site.pages.pop("/p/0")
    for _ in range(3):
        result = crawls.run(ShopSpider)
    assert "removed" not in kinds(table.read(once=False))
    table.assert_holds(result.items)


@EMITS
def test_items_that_shared_a_key_are_told_apart(site, shop, crawls, emit):
    shop.prices = dict.fromkeys(shop.prices, 5)
    shop.publish()
    table = Table(crawls, FRESHNESS_EMIT=emit, **FULL)
    crawls.run(ShopSpider, FRESHNESS_ITEM_KEY="price")
    table.read(once=False)
    edit(site, shop)
    assert kinds(table.run()) == {"changed": 1, "removed": 2}


@pytest.mark.parametrize("writes", range(7))
def test_a_crash_after_any_write(site, shop, crawls, writes):
    class Crashing(ShopSpider):
        def __init__(self):
            from scrapy_freshness.changes.ledger import Ledger

            def rekey(ledger, page, stored, rekey=Ledger._rekey):
                if not stored.rows:
                    return rekey(ledger, page, stored)
                left, put = iter(range(writes)), ledger._store.put

                def failing(*arguments):
                    if next(left, None) is None:
                        os.kill(os.getpid(), signal.SIGKILL)
                    put(*arguments)

                ledger._store.put = failing
                return rekey(ledger, page, stored)

            Ledger._rekey = rekey

    table = Table(crawls, **FULL)
    table.run(FRESHNESS_ITEM_KEY=None)
    assert crawls.run(Crashing, errors=True).exit_code == -signal.SIGKILL
    shop.reprice(*range(20))
    assert kinds(table.run()) == {"changed": 20}
    assert table.run() == []
