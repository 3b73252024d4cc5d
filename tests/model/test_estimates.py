import numpy as np
import pytest

from scrapy_freshness import model
from scrapy_freshness.model import groups
from scrapy_freshness.model.traits import GROUPS
from tests.model.world import DAY, START, World, site


def watch(world, gaps):
    for gap in gaps:
        world.wait(gap)
        world.round_robin(world.size)


@pytest.mark.parametrize("unit", [5, DAY, 30 * DAY])
def test_rates_are_found_from_irregular_visits_at_any_scale(unit):
    world = World(site(120, folders=2), np.tile([0.1, 1], 60) / unit, min_interval=1)
    for gap in world.rng.exponential(unit, 20) + 1:
        world.wait(gap)
        world.run(world.size)
    rates = world.forecast().rates() * unit
    assert 0.06 < rates[::2].mean() < 0.17
    assert 0.7 < rates[1::2].mean() < 1.4


def test_a_new_page_starts_from_its_cluster_and_then_follows_its_own_history():
    world = World(site(62, folders=2), np.tile([0.02, 0.5], 31) / DAY)
    watch(world, [DAY] * 15)
    for page in (0, 1):
        first = model.begin(world.traits[page], world.now, None)
        world.histories[page] = np.frombuffer(first, model.HISTORY)[0]
    forecast = world.forecast()
    assert forecast.rates()[1] > 8 * forecast.rates()[0]
    assert forecast.why(1).own_rate is None
    assert forecast.why(1).cluster == forecast.clusters()[3] != forecast.clusters()[0]
    world.rates[:2] = 1 / DAY, 0
    watch(world, [DAY] * 25)
    assert world.forecast().rates()[0] > 3 * world.forecast().rates()[1]


def test_old_evidence_fades():
    world = World(site(20), np.tile([1, 0.02], 10) / DAY)
    watch(world, [DAY] * 40)
    world.rates = world.rates[::-1]
    watch(world, [DAY] * 40)
    rates = world.forecast().rates()
    assert rates[1::2].mean() > 3 * rates[::2].mean()


@pytest.mark.parametrize("honest", [True, False])
def test_last_modified_counts_only_where_it_proves_true(honest):
    world = World(site(40), 0)
    for page, days in enumerate([1, 900] + [30] * 38):
        first = model.begin(world.traits[page], START, START - days * DAY)
        world.histories[page] = np.frombuffer(first, model.HISTORY)[0]
    world.wait(DAY)
    world.edit(slice(2, 8))
    for page in range(2, 40):
        world.fetch(page, modified=world.edited[page] if honest else START - DAY)
    recent, ancient = world.forecast().rates()[:2]
    assert recent > 3 * ancient if honest else recent == pytest.approx(ancient)


def rate_by_dates(ages, page_urls=None):
    """The daily rates, if Last-Modified gave them these ages in days, and has proved true."""
    world = World(page_urls or site(len(ages)), 0)
    for page, days in enumerate(ages):
        first = model.begin(world.traits[page], START, days and START - days * DAY)
        world.histories[page] = np.frombuffer(first, model.HISTORY)[0]
    world.wait(DAY)
    world.edit(slice(0, 6))
    for page in range(60):
        world.fetch(page, modified=world.edited[page])
    return world.forecast().rates() * DAY


@pytest.mark.parametrize(
    "ages",
    [np.ones(200), np.linspace(1, 1.1, 200), np.tile([0.5, 3], 100), np.full(200, 90)],
    ids=["a deploy", "an import of hours", "two deploys", "an old deploy"],
)
def test_a_last_modified_that_many_pages_share_gives_no_rate(ages):
    without = rate_by_dates([None] * 200).mean()
    assert rate_by_dates(ages).mean() == pytest.approx(without, rel=0.6)


@pytest.mark.parametrize("days", [1, 100])
def test_last_modified_dates_that_are_spread_out_give_the_rate(days):
    ages = np.random.default_rng(0).exponential(days, 2000)
    assert np.median(rate_by_dates(ages)) == pytest.approx(1 / days, rel=0.3)


def test_a_date_is_shared_only_within_a_site():
    page_urls = site(5) + site(195, host="other.example")
    rates = rate_by_dates(np.ones(200), page_urls)
    assert rates[:5].mean() > 1.3 * rate_by_dates([None] * 5 + [1] * 195, page_urls)[:5].mean()


def test_a_sample_pulls_its_cluster_forward_within_the_run():
    world = World(site(500, folders=10), 0.005 / DAY)
    for _ in range(8):
        world.wait(DAY)
        world.run(80)
    world.wait(DAY)
    world.edit(slice(3, None, 10))
    fetched = np.array(world.run(80))
    assert (fetched % 10 == 3).sum() >= 30  # round robin would find 8 of the 50


def test_a_twin_that_changed_makes_the_others_suspect():
    urls = [f"https://site.example/{tongue}/n{n}" for n in range(100) for tongue in "abc"]
    world = World(urls, 0)
    world.wait(DAY)
    world.edit(slice(0, 15))
    for page in range(0, 300, 3):
        world.fetch(page)
    stale = world.forecast().stale()
    assert stale[1:15:3].min() > 3 * stale[16::3].max()


@pytest.mark.parametrize(("host", "are_twins"), [("site.example", True), ("other.example", False)])
def test_an_unchanged_twin_vouches_for_a_page_only_on_its_own_host(host, are_twins):
    urls = [f"https://{at}/n{n}" for n in range(20) for at in ("site.example/a", f"{host}/b")]
    world = World(urls, 0)
    world.wait(DAY)
    world.fetch(0)
    stale = world.forecast().stale()
    assert (stale[1] < 0.6 * stale[3]) == are_twins


def test_the_unused_group_of_a_stored_history_changes_nothing():
    world = World(site(40, folders=2), 0.2 / DAY)
    watch(world, [DAY] * 3)
    world.wait(DAY)
    stale = world.forecast().stale()
    world.histories["groups"][:, GROUPS.index("unused")] = np.arange(40) % 3
    np.testing.assert_array_equal(world.forecast().stale(), stale)


def test_predictions_match_what_revisits_find():
    world = World(site(300), np.random.default_rng(1).lognormal(-3, 1, 300) / DAY)
    for _ in range(25):
        world.wait(DAY)
        world.run(60)
    predicted, observed, visits = np.array(world.forecast().calibration()).T
    assert visits.sum() == 25 * 60
    assert np.average(abs(predicted - observed), weights=visits) < 0.05


def test_the_order_and_layout_of_the_input_do_not_matter():
    world = World(site(90, folders=3), 0.2 / DAY)
    watch(world, [DAY] * 4)
    world.wait(DAY)
    order = world.rng.permutation(90)
    table = np.zeros(90, [("flag", "u1"), ("address", "u8"), ("history", model.HISTORY)])
    table["address"], table["history"] = world.addresses[order], world.histories[order]
    table.flags.writeable = False
    forecast = model.Forecast(world.policy, None)
    forecast.update(table["address"], table["history"], [], world.now)
    np.testing.assert_array_equal(forecast.stale(), world.forecast().stale()[order])


def test_a_crawl_of_many_blocks_is_estimated_like_one(monkeypatch):
    world = World(site(300, folders=3), np.tile([0.02, 0.1, 0.5], 100) / DAY)
    watch(world, [DAY] * 10)
    whole = world.forecast().rates().reshape(-1, 3).mean(0)
    monkeypatch.setattr(groups, "BLOCK", 100)
    assert world.forecast().rates().reshape(-1, 3).mean(0) == pytest.approx(whole, rel=0.3)


@pytest.mark.parametrize(
    ("found", "budgeted", "scale"),
    [(44, False, 0.8), (0, False, 0.6), (70, False, 1), (44, True, 1)],
)
def test_a_forecast_that_has_run_high_is_scaled_down(found, budgeted, scale):
    world = World(site(50), 0, budgeted=budgeted)
    world.wait(DAY)
    forecast = world.forecast()
    unscaled = forecast.changes()
    forecast._calibration[[2, -1]] = [80, found, 2000], [900, 0, 1000]
    assert forecast.changes() == pytest.approx(scale * unscaled)
