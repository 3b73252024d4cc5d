"""Whole runs of the frontier and the planner, on a site that is a function."""

from collections import Counter
from contextlib import closing

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner import replanning
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.planner.runlog import run_logs
from scrapy_freshness.simulation.driver import Answer, Driver, PageRequest, revisits
from scrapy_freshness.units import DAY

SITE = "https://shop.example"
HOUR = 1 / 24
ONLY_DUTIES = {"target": 0.01}


class Shop:
    """A front page that links to each path in `prices`."""

    def __init__(self):
        self.prices, self.statuses, self.now = {}, {}, 1_900_000_000.0
        self.driver = Driver(self, Config())
        self.stock(f"/p/{number}" for number in range(20))

    def __call__(self, url):
        path = url.removeprefix(SITE)
        if path == "/":
            links = [PageRequest(SITE + each, kind="product") for each in self.prices]
            return Answer(b"Welcome to the shop.", links=links)
        if path in self.statuses or path not in self.prices:
            return Answer(status=self.statuses.get(path, 404))
        price = self.prices[path]
        return Answer(f"A fine {path}, made to last, at ${price}.".encode(), item={"price": price})

    def stock(self, paths):
        self.prices = dict.fromkeys(paths, 100)

    def edit(self, paths):
        self.prices |= {path: self.prices[path] + 1 for path in paths}

    def run(self, days=1.0, **settings):
        """The reason for each revisit, by its path."""
        self.now += days * DAY
        self.driver.config = Config.from_settings(
            {f"FRESHNESS_{n.upper()}": v for n, v in settings.items()}
        )
        visits = self.driver.run(self.now, [PageRequest(SITE + "/")])
        return {visit.url.removeprefix(SITE): visit.reason for visit in revisits(visits)}

    @property
    def log(self):
        return run_logs(self.driver.store)[-1]


@pytest.fixture
def shop():
    shop = Shop()
    with closing(shop.driver):
        yield shop


@pytest.fixture
def large_shop(shop, monkeypatch):
    """A table too large to be planned anew at each round, with the number of `plans` of its run."""
    monkeypatch.setattr(replanning, "MOST_SMALL", 100)
    monkeypatch.setattr(replanning, "_FIRST_SHARE", 0.2)

    def counting(*arguments):
        shop.plans += 1
        return plan(*arguments)

    shop.plans, plan = 0, Planner.plan
    monkeypatch.setattr(Planner, "plan", counting)
    shop.stock(f"/p/{number}" for number in range(300))
    shop.run(), shop.run(10), shop.run(10)
    shop.plans = 0
    return shop


@pytest.mark.parametrize("settings", [{"budget": "50/run"}, {"host_budget": "50/run", "target": 1}])
def test_a_large_table_spends_its_budget_exactly_with_two_plans(large_shop, settings):
    assert len(large_shop.run(**settings)) == 50
    assert large_shop.plans <= 2


def test_a_large_table_is_planned_anew_for_a_surprise(large_shop):
    assert len(large_shop.run()) < 100
    large_shop.edit(large_shop.prices)
    assert len(large_shop.run()) == 300


def test_a_budget_by_time_carries_over_between_irregular_runs(shop):
    shop.run(budget="8/day")
    schedule = {
        "on time": (1, 8),
        "early": (1 - HOUR / 4, 8),
        "late": (1 + HOUR / 2, 8),
        "a missed night saves nothing up": (2, 8),
        "again within the hour": (HOUR / 2, 0),
        "half a day after": (0.5, 4),
    }
    for name, (days, expected) in schedule.items():
        assert len(shop.run(days, budget="8/day")) == expected, name


def test_a_percentage_is_of_the_pages_that_a_run_begins_with(shop):
    shop.run()
    shop.stock(f"/p/{number}" for number in range(40))
    assert [len(shop.run(budget="25%/run")) for _ in range(2)] == [21 // 4, 41 // 4]


def test_max_interval_brings_back_pages_that_never_change(shop):
    settings = ONLY_DUTIES | {"max_interval": "3d"}
    _, early, late = (shop.run(days, **settings) for days in (1, 1, 2.1))
    assert Counter(early.values()) == {FetchReason.SAMPLE: 4}
    assert Counter(late.values())[FetchReason.OVERDUE] == 16
    assert len(early | late) == 20


def test_min_interval_leaves_budget_unspent(shop):
    runs = [shop.run(days, budget="15/run", min_interval="2d") for days in (1, 1, 1.1, 1)]
    assert list(map(len, runs)) == [0, 0, 15, 5]
    assert not runs[2].keys() & runs[3]


def test_a_sample_pulls_a_mass_edit_forward_within_the_run(shop):
    shop.stock(f"/{brand}/{n}" for n, brand in enumerate(["acme", "bolt", "crest", "dune"] * 20))
    shop.run(), shop.run(20, budget="100%/run")
    shop.edit(list(shop.prices)[1::4])
    run = shop.run(budget="32/run")
    assert len(run) == 32
    assert sum(path.startswith("/bolt") for path in run) >= 16  # a blind pick finds 8


def test_a_surprise_in_the_sample_brings_every_page(shop):
    shop.stock(f"/p/{number}" for number in range(80))
    assert len([shop.run(days) for days in (1, 10, 10, 1)][-1]) < 25
    shop.edit(shop.prices)
    assert len(shop.run()) == 80


@pytest.mark.parametrize(("objective", "fast"), [("freshness", range(3)), ("age", range(5, 7))])
def test_the_age_objective_keeps_up_with_pages_that_freshness_gives_up(shop, objective, fast):
    shop.stock(f"/{pace}/{number}" for pace in ("fast", "slow") for number in range(12))
    for hour in range(4):
        shop.edit([*list(shop.prices)[:12], f"/slow/{hour}"])
        shop.run(HOUR, budget="100%/run")
    shop.edit(list(shop.prices)[:12])
    run = shop.run(3 * HOUR, budget="6/run", objective=objective)
    assert sum(path.startswith("/fast") for path in run) in fast


def test_failing_pages_are_not_claimed_and_take_a_quarter_of_a_budget(shop):
    shop.run()
    shop.statuses = dict.fromkeys(list(shop.prices)[:4], 503)
    shop.run(budget="100%/run")
    assert shop.log.failing == 4
    assert shop.log.fresh_after == pytest.approx(17 / 21)
    assert Counter(shop.run(budget="8/run").values())[FetchReason.RETRY] == 2
    shop.statuses = {}
    assert Counter(shop.run(**ONLY_DUTIES).values())[FetchReason.RETRY] == 4
    assert not shop.log.failing


@pytest.mark.parametrize(("left", "runs_doubted"), [(17, 0), (10, 2)])
def test_pages_that_lose_their_links_leave_at_once_unless_they_are_many(shop, left, runs_doubted):
    shop.run()
    shop.stock(list(shop.prices)[:left])
    for _ in range(runs_doubted):
        shop.run()
        assert shop.log.pages == 21
        assert shop.log.fresh_after <= (left + 1) / 21 + 1e-6
    shop.run()
    assert shop.log.pages == left + 1
