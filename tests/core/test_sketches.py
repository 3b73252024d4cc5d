"""How an item is compared with the items that its page last gave."""

import random

import pytest

from scrapy_freshness.frontier.sketches import Baseline
from tests.core.visits import item

ROWS = [{"id": n, "shop": "a", "price": n % 3, "posted": n} for n in range(9)]


def compare(old, **new):
    before, now = [item(**each) for each in old], item(**new)
    names = {name for each in old for name in each}
    return Baseline([each.sketch for each in before], names).compare(now.fields, now.empty)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ({"name": "a", "stock": 1}, set()),
        ({"name": "a", "stock": 2}, {("stock", False)}),
        ({"name": "b", "stock": 2}, {("name", False), ("stock", False)}),
        ({"name": "a", "stock": None}, {("stock", True)}),
        ({"name": "a"}, {("stock", True)}),
        ({"name": "a", "stock": 1, "note": None}, {("note", False)}),
    ],
)
def test_a_pages_only_item(new, expected):
    assert compare([{"name": "a", "stock": 1}], **new) == expected


def test_a_row_is_compared_with_itself_although_it_has_its_neighbours_date():
    assert compare(ROWS, **ROWS[4] | {"posted": 5}) == {("posted", False)}


def test_an_item_of_another_kind_has_no_earlier_self():
    assert compare([{"name": "a", "stock": 1}], seller="b", city="c") is None


def test_one_value_of_its_own_identifies_a_row():
    assert compare(ROWS, id=4, shop="b", price=7, posted=50) == {
        ("shop", False),
        ("price", False),
        ("posted", False),
    }


def test_a_row_that_the_page_did_not_give_has_no_earlier_self():
    assert compare(ROWS, id=50, shop="a", price=7, posted=50) is None


@pytest.mark.parametrize("seed", range(20))
def test_one_edited_field_is_named_whatever_the_order(seed):
    rng = random.Random(seed)
    rows = [{"id": n, **{name: rng.randrange(4) for name in "abcd"}} for n in range(200)]
    row, name = rng.choice(rows), rng.choice("abcd")
    rng.shuffle(rows)
    assert compare(rows, **row) == set()
    assert compare(rows, **row | {name: 9}) == {(name, False)}
