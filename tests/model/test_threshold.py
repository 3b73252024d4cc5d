"""A ranking that is carried through a run, beside one that is made with all hints known."""

from dataclasses import replace

import numpy as np
import pytest

from scrapy_freshness.model.threshold import Threshold
from tests.model.world import DAY, Shop, World, site

PRODUCTS, PER_LIST = 1000, 20
LISTS = range(PRODUCTS, PRODUCTS + PRODUCTS // PER_LIST)


def aged_shop(**settings):
    shop = Shop(np.geomspace(0.005, 0.1, PRODUCTS) / DAY, PER_LIST, **settings)
    for _ in range(6):
        shop.wait(2 * DAY)
        shop.run(PRODUCTS // 2, list(map(shop.cards, LISTS)))
    shop.wait(DAY)
    shop.weights[PRODUCTS:] = 0
    return shop


def rank(world, forecast, count, **options):
    forecast.begin_run(world.size, count)
    longest = np.full(world.size, world.policy.max_interval, np.float32)
    return forecast.rank(
        world.weights > 0, world.weights, longest, count=count, **{"overdue": 0} | options
    )


def walk(world, count, steps, **options):
    """The picks of a run that decides some pages at each step, after hearing some listings."""
    forecast, picked = world.forecast(), []
    threshold = Threshold(forecast, rank(world, forecast, count, **options))
    for pages, listings in steps:
        threshold.hear(listings, pages, world.now)
        picks, _ = threshold.review(pages)
        threshold.close(picks, picked=True)
        threshold.close(pages)
        picked += picks.tolist()
    return picked


def list_by_list(shop):
    return list(
        zip(shop.shelf.reshape(-1, PER_LIST), ([shop.cards(n)] for n in LISTS), strict=True)
    )


@pytest.mark.parametrize("count", [None, 7, 300])
def test_without_hints_it_picks_what_the_ranking_does(count):
    world = World(site(PRODUCTS, 8), np.geomspace(0.005, 0.3, PRODUCTS) / DAY)
    world.weights = world.rng.lognormal(size=PRODUCTS).astype(np.float32)
    for _ in range(5):
        world.wait(DAY)
        world.run(200)
    world.wait(DAY)
    whole = set(rank(world, world.forecast(), count).picks.tolist())
    picked = walk(world, count, ((pages, []) for pages in np.split(np.arange(PRODUCTS), 50)))
    assert len(picked) == (count or pytest.approx(len(whole), rel=0.02))
    assert len(whole.difference(picked)) <= 1 + 0.02 * len(whole)  # near ties at the threshold


@pytest.mark.parametrize("count", [10, 60, 400])
def test_a_budget_is_spent_exactly_and_on_what_the_lists_show(count):
    shop = aged_shop(budgeted=True)
    picked = walk(shop, count, list_by_list(shop))
    whole = rank(shop, shop.forecast(list(map(shop.cards, LISTS))), count).picks
    unheard = rank(shop, shop.forecast(), count).picks
    assert len(picked) == len(set(picked)) == count
    assert shop.stale[picked].sum() == shop.stale[whole].sum() > shop.stale[unheard].sum()


@pytest.mark.parametrize("hidden", [0, 0.5, 1])
def test_the_target_is_met_with_about_the_revisits_of_a_whole_plan(hidden):
    shop = aged_shop(hidden=hidden)
    picked = walk(shop, None, list_by_list(shop))
    forecast = shop.forecast(list(map(shop.cards, LISTS)))
    whole, stale = rank(shop, forecast, None).picks, forecast.stale()[:PRODUCTS]
    assert np.delete(stale, picked).sum() <= 1.1 * (1 - shop.policy.target) * PRODUCTS
    assert len(picked) <= 1.1 * len(whole)


def test_revisits_that_follow_a_hearing_teach_how_good_its_hints_are():
    shop = Shop(np.full(PRODUCTS, 0.05 / DAY), PER_LIST)
    shop.wait(DAY)
    forecast, listings = shop.forecast(), list(map(shop.cards, LISTS))
    Threshold(forecast, rank(shop, forecast, None)).hear(listings, shop.shelf, shop.now)
    [before] = forecast.sources()
    for page in range(PRODUCTS // 2):
        shop.fetch(page)
    forecast.update(shop.addresses, shop.histories, listings, shop.now)
    [after] = forecast.sources()
    assert before.reliability < 0.5 < 0.85 < after.reliability


def test_a_list_that_is_as_it_was_vouches_for_its_pages():
    shop = aged_shop()
    none = {"addresses": shop.addresses[:0], "values": np.zeros(0), "holds": True}
    held = [(pages, [replace(one, **none)]) for pages, (one,) in list_by_list(shop)]
    assert len(walk(shop, None, held)) < len(walk(shop, None, [(shop.shelf, [])])) / 4


@pytest.mark.parametrize("has_left", [True, False])
def test_another_card_is_a_hint_only_if_the_page_has_left_its_list(has_left):
    shop = aged_shop()
    page, home, other = np.flatnonzero(~shop.stale[:PER_LIST])[0], *LISTS[:2]
    left = np.setdiff1d(np.arange(PER_LIST), [page] * has_left)
    first = shop.listing(shop.prices, "cards", left, int(shop.addresses[home]))
    second = shop.listing(shop.prices + 1, "cards", [page], int(shop.addresses[other]))
    steps = [(left[left != page], [first]), (np.array([page]), [second])]
    assert (page in walk(shop, None, steps)) == has_left


def test_a_silent_source_undoes_no_hint_and_holds_back_no_overdue_page():
    shop = aged_shop(max_interval=3 * DAY)
    overdue = np.flatnonzero(shop.now - shop.histories["visited"][:PRODUCTS] >= 3 * DAY)
    edited = np.flatnonzero(shop.edited[:PRODUCTS] == shop.now - 1)
    others = np.setdiff1d(shop.shelf, edited)
    steps = [(others, list(map(shop.cards, LISTS))), (edited, [shop.listing(shop.now - 99 * DAY)])]
    assert len(overdue)
    assert {*overdue, *edited} <= set(walk(shop, None, steps))


def test_a_capped_host_leaves_the_rest_to_the_others():
    world = World(site(50, host="a.example") + site(50, host="b.example"), 0.1 / DAY)
    world.wait(DAY)
    caps = dict(zip(world.histories["host"][[0, -1]].tolist(), (5, 50), strict=True))
    steps = [(pages, []) for pages in np.split(np.arange(100), 10)]
    assert np.bincount(np.array(walk(world, 40, steps, host_caps=caps)) // 50).tolist() == [5, 35]
