"""The tally of a run's health: each cause of doubt or failure, beside a run that is ordinary."""

import pytest

from scrapy_freshness.changes.entries import Row
from scrapy_freshness.changes.identities import PageItems
from scrapy_freshness.changes.ledger import _slipped
from scrapy_freshness.frontier.health import Filling, Health

KIND = "shop.example parse"
WHOLE, BARE = Filling({"sku", "price"}, ()), Filling({"sku"}, ())


def run(store, *pages, unprompted=True):
    """Review a run whose pages have given these lists of items, and had one each before."""
    health = Health(store)
    for items in pages:
        health.note_items("parse", items, 1, is_unprompted=unprompted)
    health.review(1)
    return health


def test_a_field_that_goes_empty_is_doubted_twice_and_then_believed(store):
    run(store, *[[WHOLE]] * 10)
    assert Health(store).lacking("parse", {"sku"}) == [("parse", "price")]
    assert [run(store, *[[BARE]] * 10).verdict for _ in range(4)] == [*["doubted"] * 2, "ok", "ok"]
    assert Health(store).lacking("parse", {"sku"}) == []


@pytest.mark.parametrize(
    ("usual", "now"),
    [
        pytest.param([WHOLE] * 10, [BARE] * 4 + [WHOLE] * 6, id="on fewer than half"),
        pytest.param([WHOLE] * 10, [BARE] * 4, id="on too few to tell"),
        pytest.param([WHOLE] * 6 + [BARE] * 4, [BARE] * 10, id="it was often empty"),
    ],
)
def test_a_field_may_be_empty(store, usual, now):
    run(store, usual)
    assert run(store, now).verdict == "ok"


def test_downloads_that_hints_have_picked_do_not_speak_for_all_pages(store):
    for is_unprompted, verdict in (False, "ok"), (True, "doubted"):
        run(store, [WHOLE] * 100)
        health = Health(store)
        health.note_items("parse", [WHOLE] * 90, 90, is_unprompted=False)
        health.note_items("parse", [BARE] * 10, 10, is_unprompted=is_unprompted)
        health.review(1)
        assert health.verdict == verdict


@pytest.mark.parametrize(
    ("emptied", "others", "verdict"), [(6, 5, "doubted"), (6, 6, "ok"), (4, 0, "ok")]
)
def test_pages_that_stop_yielding(store, emptied, others, verdict):
    assert run(store, *[[]] * emptied, *[[WHOLE]] * others).verdict == verdict


def test_the_counts_of_all_workers_of_a_run_are_judged_together(store):
    run(store, [WHOLE] * 10)
    for worker, number in (1, 7), (2, 7), (3, 6):
        health = Health(store)
        health.note_items(
            "parse", [BARE] * 3 if number == 7 else [WHOLE] * 50, 3, is_unprompted=True
        )
        health.share(number, worker)
    (health := Health(store)).review(7)
    assert health.emptied_fields == {("parse", "price")}


@pytest.mark.parametrize(
    ("answers", "refusals", "is_lockout", "is_new", "verdict"),
    [
        pytest.param(0, 2, False, True, "failed", id="nothing is answered"),
        pytest.param(0, 9, True, False, "failed", id="nor is in the next run"),
        pytest.param(14, 5, True, True, "failed", id="a quarter ask for a login"),
        pytest.param(900, 10, True, True, "failed", id="the last ten do"),
        pytest.param(14, 4, True, True, "ok", id="a few are for members"),
        pytest.param(14, 20, True, False, "ok", id="many have long been"),
        pytest.param(14, 20, False, True, "ok", id="many are forbidden"),
    ],
)
def test_a_lost_session(store, answers, refusals, is_lockout, is_new, verdict):
    health = Health(store)
    for _ in range(answers):
        health.note_answer(KIND)
    for _ in range(refusals):
        health.note_refusal(KIND, is_lockout=is_lockout, is_new=is_new)
    health.review(1)
    assert (health.verdict, Health(store).works(KIND)) == (verdict, verdict == "ok")


@pytest.mark.parametrize(("reordered", "shuffled"), [(8, {"tags"}), (6, set())])
def test_a_list_is_shuffled_if_a_third_of_its_downloads_are(store, reordered, shuffled):
    health = Health(store)
    health.note_items("parse", [Filling({"tags"}, {"tags"})] * 20, 20, is_unprompted=True)
    for _ in range(reordered):
        health.note_reordered("tags")
    health.review(1)
    assert Health(store).shuffled == shuffled


@pytest.mark.parametrize(
    ("new", "slipped"),
    [
        pytest.param([9, 1, 2, 4], {5}, id="in the middle, and pushed off the end"),
        pytest.param([2, 3, 4, 5, 6], {1}, id="at the start"),
        pytest.param([1, 8, 3, 4, 5], set(), id="edited, without a key"),
        pytest.param([3, 4, 5, 1], {2}, id="among shuffled rows"),
        pytest.param([], {1, 2, 3, 4, 5}, id="all"),
    ],
)
def test_which_lost_rows_a_slip_could_explain(new, slipped):
    old, new = ([Row(n, n, n) for n in each] for each in (range(1, 6), new))
    assert _slipped(old, new, PageItems(1, "", [], may_slip=True, is_ordered=True)) == slipped
    assert _slipped(old, new, PageItems(1, "", [])) == set()
