"""Budgets, back-off and doubts about lost links, as arithmetic."""

import random

import numpy as np
import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.health import Losses
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.unlinking import doubts_loss
from scrapy_freshness.units import DAY, HOUR, WEEK


def config(**settings):
    return Config.from_settings({f"FRESHNESS_{name.upper()}": v for name, v in settings.items()})


def spend_all(store, settings, run, now, pages=None):
    """Run once with a new account, and return the revisits that each host got."""
    account, pages = BudgetAccount(store, settings), pages or {5: 100}
    account.advance(run, now, pages)
    return [sum(account.spend([[host]] * count)) for host, count in pages.items()]


def test_a_budget_by_run_is_renewed_for_a_new_run_only(store):
    settings = config(budget="10%/run")
    assert [spend_all(store, settings, run, 0) for run in (1, 1, 2)] == [[10], [0], [10]]


def test_a_budget_by_time_is_earned_up_to_one_periods_worth(store):
    settings, times = config(budget="24/day"), [0, HOUR, 7 * HOUR, 10 * DAY, 11 * DAY - 60, 5 * DAY]
    spent = [spend_all(store, settings, run, now)[0] for run, now in enumerate(times, 1)]
    assert spent == [24, 1, 6, 24, 24, 0]


def test_a_budget_that_is_lowered_owes_no_more_than_one_period(store):
    spend_all(store, config(budget="100/day"), 1, 0)
    assert spend_all(store, config(budget="10/day"), 2, 1.1 * DAY) == [10]


def test_a_host_gets_its_cap_or_what_the_others_leave(store):
    settings = config(budget="25/run", host_budget="10/run")
    assert spend_all(store, settings, 1, 0, {5: 100, 6: 3, 7: 100, 8: 100}) == [10, 3, 10, 2]


def test_a_cost_is_paid_whole_or_not_at_all_unless_it_cannot_be_cut(store):
    account = BudgetAccount(store, config(budget="4/run"))
    account.advance(1, 0, {5: 100})
    assert account.spend([[5] * 3, [5] * 2, [5]]) == [True, False, True]
    assert (account.affords([5] * 4, ever=True), account.affords([5] * 5, ever=True)) == (
        True,
        False,
    )
    account.spend([[5] * 2], always=True)
    account.spend([[5] * 3], always=True, each=-1)
    assert (account.available, account.account.spent) == (1, 3)


def test_two_planners_share_one_allowance(store):
    accounts = [BudgetAccount(store, config(budget="10/run")) for _ in range(2)]
    for account in accounts:
        account.advance(1, 0.0, {5: 100})
    assert [sum(account.spend([[5]] * 7)) for account in accounts] == [7, 3]


@pytest.mark.parametrize("name", ["budget", "host_budget"])
def test_continuous_revisits_are_evenly_spaced(store, name):
    account = BudgetAccount(store, config(mode="continuous", **{name: "30/minute"}))
    draw, now, slots = random.Random(1), 0.0, []
    account.advance(1, now, {5: 100})  # as for the hints, and not saved
    while now < 3600:
        account.reload()
        account.advance(1, now, {5: 100}, ahead=12)
        while account.affords([5]):
            slots.append(account.charge(5))
        account.forfeit()
        account.save()
        now += draw.uniform(1, 11)
    assert len(slots) == pytest.approx(1800, rel=0.01)
    assert slots == pytest.approx([2.0 * n for n in range(len(slots))])


def test_a_lull_in_continuous_mode_is_not_followed_by_a_burst(store):
    account = BudgetAccount(store, config(mode="continuous", budget="60/hour"))
    for now in range(0, 3600, 60):
        account.advance(1, now, {5: 100})
        account.forfeit()
        account.save()
    assert account.available == 1


@pytest.mark.parametrize(
    ("settings", "gone", "pauses"),
    [
        ({}, False, [0, 0, 0, 0, 0, 0, 0, 0]),
        ({}, True, [0, 0, 0, 0, 0, 0, 2 * DAY, 4 * DAY]),
        ({"budget": "5/run"}, False, [0, HOUR, 6 * HOUR, 36 * HOUR, 9 * DAY, 30 * DAY]),
        ({"budget": "5/run"}, True, [HOUR, 36 * HOUR, WEEK, 2 * WEEK]),
        ({"mode": "continuous"}, False, [60, HOUR]),
    ],
)
def test_how_long_a_page_rests(settings, gone, pauses):
    failures = np.arange(1, len(pauses) + 1, dtype=np.uint8)
    assert backoff.pause(failures, np.bool_(gone), config(**settings)).tolist() == pauses


@pytest.mark.parametrize(
    ("before", "lost", "cut", "pages", "is_doubted"),
    [
        pytest.param(Losses(), 21, 0, 100, True, id="over a fifth"),
        pytest.param(Losses(), 20, 0, 100, False, id="a fifth"),
        pytest.param(Losses(), 4, 4, 10, False, id="too few to tell"),
        pytest.param(Losses(), 6, 6, 100, True, id="behind an empty list"),
        pytest.param(Losses(usual=0.3), 50, 0, 100, False, id="as a front page usually does"),
        pytest.param(Losses(doubted=2), 50, 0, 100, False, id="for the third time"),
    ],
)
def test_doubts_about_lost_links(before, lost, cut, pages, is_doubted):
    assert doubts_loss(before, lost, cut, pages) == is_doubted


def test_one_loss_that_has_lasted_is_no_habit():
    losses = Losses()
    for _ in range(3):
        losses = losses.after(50, 100, is_doubted=doubts_loss(losses, 50, 0, 100))
    assert not losses.doubted
    assert doubts_loss(losses, 25, 0, 50)


def test_a_refund_at_a_restart_earns_no_burst(store):
    settings = config(mode="continuous", budget="200/hour")
    spend_all(store, settings, 1, 0)
    account = BudgetAccount(store, settings)
    account.spend([[5]], always=True, each=-1)
    account.advance(2, 2 * HOUR, {5: 100})
    assert account.available == 1


def test_hosts_without_a_debt_are_not_stored(store):
    spend_all(store, config(host_budget="5/day"), 1, 0, {5: 100, 6: 0, 7: 0})
    assert BudgetAccount(store, config()).account.host_debts == {5: 5}


def test_a_charge_is_not_repeated_when_another_worker_saves_right_after_it(store, monkeypatch):
    def swap_and_be_overtaken(*arguments):
        monkeypatch.undo()
        is_swapped = store.swap(*arguments)
        assert spend_all(store, settings, 1, 0, {5: 3}) == [3]
        return is_swapped

    account = BudgetAccount(store, settings := config(budget="10/run"))
    account.advance(1, 0, {5: 100})
    monkeypatch.setattr(store, "swap", swap_and_be_overtaken)
    assert (account.spend([[5]] * 2), account.available) == ([True, True], 5)
