"""The rules by which figures and changed values are written."""

import pytest

from scrapy_freshness.report import changes, words
from scrapy_freshness.report.chart import linear, logarithmic
from scrapy_freshness.units import DAY


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0%"), (0.0004, "under 0.1%"), (0.125, "12.5%"), (0.9996, "over 99.9%"), (1, "100%")],
)
def test_a_share_is_never_rounded_to_all_or_nothing(value, text):
    assert words.share(value) == text


@pytest.mark.parametrize(
    ("per_day", "text"),
    [(0, "almost never"), (0.001, "every 3 years"), (0.1, "every 10 days"), (1e6, "every second")],
)
def test_rates(per_day, text):
    assert words.how_often(per_day / DAY) == text


def test_only_a_list_that_was_shortened_says_so():
    assert [words.more(number) for number in (-3, 0, 1200)] == [[], [], ["and 1,200 more"]]


def test_columns_leave_out_empty_rows_and_show_control_characters():
    text = words.columns([("One", ["a", "b\x1b"]), ("Nothing", ""), ("Other", "c")])
    assert text.splitlines() == ["One    a", "       b\\x1b", "Other  c"]


def test_a_record_names_its_item_by_what_has_not_changed():
    item = {"url": "/p/7", "sku": 7, "note": None, "price": 12}
    record = {"url": "/p/7", "item": item, "before": {"price": 10}}
    assert changes.lines(record) == ["sku: 7", "price: 10 -> 12"]


def test_a_record_shows_six_changed_fields():
    fields = dict.fromkeys("abcdefg", 1)
    lines = changes.lines({"url": "", "item": fields, "before": dict.fromkeys(fields)})
    assert (lines[0], lines[6:]) == ("a: null -> 1", ["and 1 more field"])


@pytest.mark.parametrize(("low", "high"), [(0.93, 1), (1, 1), (0.004, 0.005), (3, 70_000)])
def test_an_axis_holds_its_values(low, high):
    for axis in linear(low, high, str), logarithmic(low, high, ""):
        assert axis.low <= low <= high <= axis.high
        assert 2 <= len(axis.ticks) <= 7
