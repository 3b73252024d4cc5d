from html import escape
from urllib.parse import quote_plus

import pytest

from scrapy_freshness.serialization import Secrets, UnstorableError, stand_ins

OLD, NEW = "Zq8xT4+mW2/vLp9&Rk3nB7sD", "Hy5+cF1/jU6&eA0"


def stored(page, value=OLD, name="csrf", **options):
    return stand_ins.disguise(page.encode(), stand_ins.for_value(value, name, **options))


@pytest.mark.parametrize("spell", [str, quote_plus, escape, lambda text: text.replace("/", r"\/")])
def test_a_named_stand_in_is_filled_in_the_spelling_that_it_replaced(spell):
    page = f"<a>{spell(OLD)}0f</a>"
    data = stored(page, is_needed=True)
    assert (len(data), data[3:-4].isalnum()) == (len(page), True)
    assert stand_ins.fill(data, {"sid": OLD, "csrf": NEW}) == f"<a>{spell(NEW)}0f</a>".encode()
    assert Secrets({}).comparable(data.decode()) == "<a>***0f</a>"


def test_a_stand_in_without_a_value_stays_unless_the_replay_needs_one():
    assert stand_ins.fill(stored(OLD), {"sid": NEW}) == stored(OLD)
    with pytest.raises(UnstorableError):
        stand_ins.fill(stored(OLD, is_needed=True), {"sid": NEW})


def test_a_needed_value_is_not_spelled_by_guess():
    data = stored("?t=abcd1234efgh", "abcd1234efgh", is_needed=True)
    assert stand_ins.fill(data, {"csrf": "wxyz5678"}) == b"?t=wxyz5678"
    with pytest.raises(UnstorableError):
        stand_ins.fill(data, {"csrf": NEW})


def test_a_plain_stand_in_is_never_filled():
    data = stored(OLD, name="")
    assert data == b"5ec2e7" * 4
    assert stand_ins.fill(data, {"": NEW, "csrf": NEW}) == data
