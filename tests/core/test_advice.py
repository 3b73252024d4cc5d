"""Which advice ends a summary."""

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.crawl.advice import advice
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.units import parse_budget


def given(counts, *, is_heard=False, **settings):
    return advice(counts, Config(**settings), is_first=False, is_heard=is_heard)


def test_the_largest_cause_is_named_with_its_remedy():
    counts = {"skipped": 20, "revisited/list": 30, "untracked/method": 50, "untracked": 50}
    line = given({f"requests/{name}": count for name, count in counts.items()})
    assert line.startswith("20% of the requests were saved.")
    assert "of the 80 that were made: 50 that are not GET." in line
    assert "freshness_track=True" in line


@pytest.mark.parametrize("reason", [r for r in FetchReason if r >= FetchReason.NOT_STORED])
def test_every_reason_has_its_line(reason):
    assert f"7 {reason.label}. " in given({f"requests/{reason.group}/{reason.slug}": 7})


@pytest.mark.parametrize("reason", ["planned", "list"])
def test_a_budget_is_not_advised_to_a_run_that_has_spent_one(reason):
    counts = {f"requests/revisited/{reason}": 50}
    assert "a FRESHNESS_BUDGET" in given(counts)
    assert "Lower FRESHNESS_BUDGET" in given(counts, budget=parse_budget("5000/day"))
    assert "BUDGET" not in given({"requests/forced": 50}, budget=parse_budget("5000/day"))


@pytest.mark.parametrize(
    ("counts", "settings"),
    [
        ({"requests/skipped": 50, "requests/forced": 50}, {}),
        ({"requests/revisited/full": 50}, {"mode": "full"}),
        ({}, {}),
    ],
)
def test_there_is_none_if_half_is_saved_or_nothing_was_to_be(counts, settings):
    assert given(counts, **settings) == ""


@pytest.mark.parametrize(
    ("counts", "options", "is_advised"),
    [
        ({}, {}, True),
        ({}, {"item_key": ("sku",)}, False),
        ({}, {"is_heard": False}, False),
        ({"pages/new": 10, "pages/gone": 10}, {}, False),
        ({"items/added": 100}, {}, False),
        ({"items/added": 2, "items/removed": 2}, {}, False),
    ],
)
def test_items_that_come_and_go_in_pairs_need_a_key(counts, options, is_advised):
    counts = {"items/added": 10, "items/removed": 10} | counts
    assert ("FRESHNESS_ITEM_KEY" in given(counts, **{"is_heard": True} | options)) == is_advised
