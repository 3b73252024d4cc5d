import numpy as np
import pytest

from scrapy_freshness.model import samples
from scrapy_freshness.model.samples import Events, Finding, weigh
from scrapy_freshness.model.state import pack, unpack
from tests.model.world import DAY, World, site


def found(changes, pages, predicted=0.01):
    return weigh(np.full(pages, predicted), np.arange(pages) < changes)


def test_the_least_sample_catches_a_fifth_19_times_in_20():
    assert 0.8 ** samples.sample_size(20) < 0.05 < 0.8 ** (samples.sample_size(20) - 1)
    assert samples.sample_size(1_000_000) > samples.sample_size(10_000) > samples.LEAST_SAMPLE


@pytest.mark.filterwarnings("error")
def test_doubt_and_share_grow_with_the_changes_found():
    doubts, shares = np.array([found(changes, 14) for changes in range(15)]).T
    assert (np.diff(doubts) > -1e-12).all()
    assert (np.diff(shares) > 0).all()
    assert doubts[0] < 0.05 < 0.99 < doubts[5]
    assert found(500, 1000).share == pytest.approx(0.5, abs=0.03)
    assert found(0, 5000, predicted=1.0).doubt <= 1


@pytest.mark.parametrize("mean", [0.002, 0.05, 0.3])
def test_a_true_forecast_is_seldom_doubted_and_a_missed_sale_nearly_always(mean):
    rng = np.random.default_rng(0)
    predicted = rng.uniform(0, 2 * mean, (300, 42))

    def doubted(chances):
        outcomes = rng.random(chances.shape) < chances
        return np.mean([weigh(*pair).doubt > 0.5 for pair in zip(predicted, outcomes, strict=True)])

    assert doubted(predicted) < 0.03
    assert doubted(1 - (1 - predicted) * 0.4) > 0.95


def test_a_surprise_widens_the_sample_until_its_meaning_is_plain():
    assert found(0, 14).next_size(14, 14, 500) == 14
    assert found(2, 14).next_size(14, 14, 500) == found(14, 14).next_size(14, 14, 500) == 42
    assert found(42, 42).next_size(42, 14, 500) == 42
    assert Finding(0.5, 0.1).next_size(112, 14, 500) == 112


def test_a_sample_does_not_widen_over_a_doubt_about_less_than_one_page():
    assert Finding(0.2, 0.04).next_size(42, 14, 120) == 42
    assert Finding(0.2, 0.04).next_size(42, 14, 1200) == 98
    assert Finding(0.2, 0.4).next_size(42, 14, 120) == 98
    assert Finding(0.2, 0.2).next_size(4, 4, 20) == 12  # where half a page is several points


def visit(world, runs):
    for _ in range(runs):
        world.wait(DAY)
        world.round_robin(world.size)


def two_hosts():
    return World(site(20) + site(20, host="other.example"), 0), Events({})


def test_an_event_makes_the_pages_not_visited_since_suspect_and_its_own_group_most():
    world, events = two_hosts()
    world.wait(DAY)
    sample = np.array([*range(6), *range(20, 26)])
    for page in sample:
        world.fetch(page)
    for _ in range(2):  # a run's later finding takes the place of its earlier one
        events.note(world.now, world.histories[sample], np.zeros(12), sample < 20)
    share = found(6, 12, predicted=0).share
    for kept in events, Events(unpack(b"".join(pack(events.save())))):
        stale = -np.expm1(-kept.changes(world.histories))
        assert not stale[sample].any()
        assert stale[6:20] == pytest.approx((6 + 2 * share) / 8)
        assert stale[26:] == pytest.approx(2 * share / 8)
    assert not events.changes(world.histories, since=world.now + 1).any()
    events.withdraw(world.now)
    assert not events.changes(world.histories).any()


def test_a_group_that_was_not_sampled_gets_the_overall_share():
    world, events = two_hosts()
    events.note(world.now + 1, world.histories[:10], np.zeros(10), np.arange(10) < 6)
    stale = -np.expm1(-events.changes(world.histories[20:]))
    assert stale == pytest.approx(found(6, 10, predicted=0).share)


@pytest.mark.parametrize(
    ("oldest", "latest", "kept"), [(0, 2, True), (1, 2, False), (-1, 0, False)]
)
def test_events_from_long_ago_or_the_future_are_pruned(oldest, latest, kept):
    world, events = World(site(5), 0), Events({})
    events.note(world.now + 1, world.histories, np.zeros(5), np.ones(5, bool))
    events.prune(world.now + oldest, world.now + latest)
    assert events.changes(world.histories).any() == kept


@pytest.mark.parametrize(
    ("days", "share", "bits"),
    [([3], 0.9, 0b100000), ([1, 8], 0.9, 0b10000001), ([3, 4, 5], 0.9, 0), ([3], 0.2, 0)],
)
def test_only_a_rare_edit_of_most_pages_is_a_mass_edit(days, share, bits):
    world, events = World(site(5), 0), Events({})
    for day in range(1, 9):
        visit(world, 1)
        if day in days:
            events.note_changes(world.now, share)
    assert events.mass_edits(world.histories, DAY).tolist() == [bits] * 5
