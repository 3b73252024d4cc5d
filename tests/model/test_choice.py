from collections import Counter

import numpy as np
import pytest

from scrapy_freshness import model, spill
from scrapy_freshness.model import arrays
from scrapy_freshness.model.state import pack, unpack
from tests.model.world import DAY, HOUR, START, Shop, World, policy, site


def crawl(world, runs, budget, gap=DAY):
    for _ in range(runs):
        world.wait(gap)
        world.run(budget)
    return world


def skewed(pages, mean):
    return np.random.default_rng(0).lognormal(mean, 1.5, pages) / DAY


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_any_run_uses_its_budget_within_the_caps(seed):
    rng = np.random.default_rng(seed)
    urls = [url for host in "abc" for url in site(rng.integers(1, 20), 2, f"{host}.example")]
    world = World(
        [*urls, urls[0]],
        rng.lognormal(-12, 4, len(urls) + 1),
        objective=["freshness", "age"][seed % 2],
        continuous=seed % 3 == 0,
        min_interval=0,
        max_interval=rng.choice([HOUR, 30 * DAY, np.inf]),
    )
    world.weights *= rng.choice([0, 0.01, 1, 50], world.size)
    hosts = world.histories["host"].tolist()
    for gap in rng.choice([0, 0.01, 60, DAY, 4000 * DAY], 8):
        world.wait(gap)
        kind = rng.choice(["sitemap", "feed", "cards", "unlinked"])
        dates = rng.choice([np.nan, np.inf, 0, world.now, 1e18], world.size)
        pages = rng.integers(0, world.size, rng.integers(0, 30))
        forecast = world.forecast([world.listing(dates, kind, pages, int(world.addresses[1]))])
        count, own, other = rng.integers(0, 25, 3).tolist()
        caps = dict.fromkeys(hosts, other) | {hosts[0]: own}
        chosen = world.choose(forecast, count, count // 2, host_caps=caps).tolist()
        possible = sum(min(caps[host], pages) for host, pages in Counter(hosts).items())
        assert len(set(chosen)) == len(chosen) == min(count, possible)
        assert all(n <= caps[host] for host, n in Counter(hosts[i] for i in chosen).items())
        assert ((forecast.stale() >= 0) & (forecast.stale() <= 1) & (forecast.rates() > 0)).all()
        limits = np.full(world.size, 9 * DAY, np.float32)
        for per_second in (None, 0, 0.01):
            waits = forecast.next_visits(world.weights, limits, per_second)
            waits -= world.histories["visited"]
            assert ((waits >= 0) & (waits <= 9 * DAY + 1)).all()
        assert 0 <= forecast.why(0).stale <= 1
        world.state = b"".join(forecast.dump())
        world.run(None if count % 2 else count)


def test_a_forecast_of_no_pages():
    forecast, none = model.Forecast(policy(), None), np.zeros(0, np.float32)
    forecast.update(np.zeros(0, np.uint64), np.zeros(0, model.HISTORY), [], 0)
    assert forecast.rank(none > 0, none, none, count=5, overdue=2).picks.tolist() == []
    assert forecast.next_visits(none, none, None).tolist() == forecast.stale().tolist() == []
    assert model.Forecast(policy(), b"".join(forecast.dump())).calibration() == []


def test_history_alone_beats_round_robin():
    rates = np.where(np.arange(300) % 5, 0.002, 0.15) / DAY
    ours, plain = crawl(World(site(300, folders=5), rates), 40, 15), World(site(300), rates)
    for _ in range(40):
        plain.wait(DAY)
        plain.round_robin(22)
    assert ours.staleness() < plain.staleness()


def test_weights_buy_freshness_where_it_counts():
    plain, weighted = (World(site(300), skewed(300, -4.5)) for _ in range(2))
    weighted.weights /= np.arange(1, 301)
    for world in (plain, weighted):
        crawl(world, 40, 15)
    assert weighted.staleness(weighted.weights) < 0.7 * plain.staleness(weighted.weights)


def share_of_the_fastest(**settings):
    """The visits to pages that change all the time, over those that round robin would make."""
    world = World(site(60, folders=6), np.where(np.arange(60) % 6, 0.15, 50) / DAY, **settings)
    crawl(world, 8, 15).visits[:] = 0
    return crawl(world, 30, 15).visits[::6] / (30 * 15 / 60)


def test_the_fastest_pages_are_not_given_up():
    assert share_of_the_fastest().min() > 0.4


def test_a_page_of_little_weight_waits_no_longer_than_the_longest_interval():
    world = World(site(30), np.where(np.arange(30), 0.15, 50) / DAY, max_interval=10 * DAY)
    world.weights[0] = 1e-6
    assert crawl(world, 21, 10).visits[0] == 2


def test_age_cares_more_for_the_fastest_pages_than_freshness_does():
    assert share_of_the_fastest(objective="age").mean() > 1.1 * share_of_the_fastest().mean()


def test_overdue_pages_go_first_on_half_of_a_budget():
    world = World(site(100), 0, max_interval=10 * DAY)
    world.weights[:50] = 1e-6
    world.wait(9 * DAY)
    for page in range(50, 100):
        world.fetch(page)
    world.wait(2 * DAY)
    assert [page < 50 for page in world.run(20)] == [True] * 10 + [False] * 10
    world.wait(HOUR)
    assert {page for page in range(50) if not world.visits[page]} <= set(world.run(None))


def test_single_revisits_take_turns_for_overdue_pages():
    world = World(site(20), 0, max_interval=10 * DAY, continuous=True)
    world.weights[:10] = 1e-9
    world.wait(11 * DAY)
    for page in range(10, 20):
        world.fetch(page)
    assert crawl(world, 10, 1, gap=HOUR).visits[:10].sum() == 5


@pytest.mark.parametrize("gap", [300, DAY])
def test_without_a_budget_the_target_is_met_cheaply(gap):
    world = crawl(World(site(400), skewed(400, -6) * DAY / gap, target=0.97), 30, None, gap)
    assert 1 - np.mean(world.losses[1::2]) == pytest.approx(0.97, abs=0.015)
    assert world.visits.mean() / 30 < 0.25


@pytest.mark.parametrize("target", [0.9, 0.97])
def test_a_sample_that_finds_nothing_does_not_end_the_revisits(target):
    world = World(site(100), 0, target=target)
    crawl(world, 1, None, HOUR)
    world.rates[:] = 0.05 / HOUR
    crawl(world, 20, None, HOUR)
    assert world.stale.mean() < 0.3  # 0.63 with no revisits


def test_a_page_that_brings_new_links_earns_visits():
    world = World(site(40, folders=20), 0)
    for _ in range(3):
        world.wait(DAY)
        for page in range(40):
            world.fetch(page, new_links=2 * (page == 11))
    world.wait(DAY)
    assert world.run(1) == [11]


def test_the_gap_between_runs_shrugs_off_a_missed_night_and_an_extra_run():
    world = World(site(5), 0)
    assert world.forecast().run_gap is None
    for gap in (DAY, DAY, DAY, 2 * DAY, HOUR, 0, DAY):
        crawl(world, 1, 1, gap)
    assert world.forecast().run_gap == DAY


def test_next_visits_follow_the_plan():
    world = crawl(World(site(60, folders=2), np.tile([0.005, 0.2], 30) / DAY), 12, 60)
    due = world.forecast().next_visits(world.weights, np.full(60, 1e9), 20 / DAY)
    intervals = (due - world.now) / DAY
    assert (1 / intervals).sum() == pytest.approx(20)
    assert intervals[::2].mean() > 2 * intervals[1::2].mean()


def test_a_damaged_state_is_dropped():
    world = crawl(World(site(50), 0.1 / DAY), 3, 10)
    state, world.state = world.state, None
    afresh = world.forecast().stale()
    for world.state in (
        b"",
        b"junk",
        state[:-1],
        state[:99] + bytes([state[99] ^ 1]) + state[100:],
    ):
        np.testing.assert_array_equal(world.forecast().stale(), afresh)


def test_a_state_with_arrays_that_are_no_longer_used_keeps_the_rest():
    world = World(site(30), 0)
    world.run(0, [world.listing(world.edited)])
    world.wait(DAY)
    world.edit(4)
    world.run(0, [world.listing(world.edited)])
    saved = {name: data for name, data in unpack(world.state).items() if name != "turn"}
    unused = {"weights": np.ones(38).data, "pace": np.ones(4).data}
    world.state = b"".join(pack(saved | unused))
    assert (world.forecast().run_gap, world.forecast().why(4).hint) == (DAY, "changed")


def test_a_host_without_a_cap_takes_no_revisit_where_others_have_caps():
    world = World(site(5) + site(5, host="other.example"), 0)
    world.wait(DAY)
    caps = {model.host_id("other.example"): 3}
    assert [page >= 5 for page in world.choose(world.forecast(), 8, host_caps=caps)] == [True] * 3
    assert not len(world.choose(world.forecast(), 8, host_caps={}))
    assert len(world.choose(world.forecast(), 8)) == 8


def test_the_first_round_is_spread_over_the_clusters():
    world = World(site(200, folders=4), 0)
    world.weights[::4] = 1.2
    world.wait(DAY)
    folders = [set(world.choose(world.forecast(), 8, sampling=on) % 4) for on in (False, True)]
    assert folders == [{0}, {0, 1, 2, 3}]


def test_one_twin_goes_ahead_of_the_others():
    world = World([f"https://site.example/{tongue}/n{n}" for n in range(9) for tongue in "ab"], 0)
    world.weights[:2] = 1.2
    world.wait(DAY)
    assert len(set(world.choose(world.forecast(), 9) // 2)) == 9


def test_a_silent_sitemap_puts_off_the_next_visit():
    world = World(site(20), 0)
    world.run(0, [world.listing(world.edited)])
    world.wait(HOUR)
    forecast = world.forecast([world.listing(world.edited, pages=slice(10))])
    due = forecast.next_visits(world.weights, np.full(20, 1e9), 20 / DAY)
    assert due[:10].min() > due[10:].max()


def test_without_a_budget_a_page_of_many_items_is_revisited_sooner():
    world = crawl(World(site(200), 0.005 / DAY, target=0.5), 10, 200)
    world.wait(DAY)
    sizes = np.where(np.arange(200) == 7, 1000, 1).astype(np.uint16)
    assert world.choose(world.forecast(), None).tolist() == []
    assert world.choose(world.forecast(), None, sizes=sizes).tolist() == [7]


@pytest.mark.parametrize("budget", [None, 30])
def test_working_in_parts_changes_no_plan(monkeypatch, budget):
    def crawl():
        shop, fetched = Shop(np.geomspace(0.005, 0.3, 200) / DAY, 20, shift=3), []
        for day in range(8):
            shop.wait(DAY)
            sitemap = shop.listing(shop.edited, pages=slice(20 * day, 100 + 10 * day))
            fetched.append(shop.run(budget, [sitemap]))
        return fetched

    whole = crawl()
    monkeypatch.setattr(arrays, "_PART", 37)
    monkeypatch.setattr(spill, "WINDOW", 600)
    assert crawl() == whole


def test_a_quiet_site_is_not_claimed_fresher_than_its_few_changes_show():
    claimed, shown = 0, 0
    for seed in range(6):
        world = World(site(300), 0.004 / DAY, seed)
        for _ in range(12):
            world.wait(DAY)
            world.run(None)
        histories = world.histories
        rate = histories["changes"].sum() / (histories["visited"] - START).sum()
        claimed += world.forecast().stale().mean()
        shown += rate * (world.now - histories["visited"]).mean()
    assert shown < 1.1 * claimed
