"""Freshness as the simulator measures it, against sums by hand and the theory."""

import math

import numpy as np
import pytest

from scrapy_freshness import model
from scrapy_freshness.errors import InputError
from scrapy_freshness.simulation import peers
from scrapy_freshness.simulation.comparison import Curve
from scrapy_freshness.simulation.synthetic import synthetic_trace
from scrapy_freshness.simulation.timeline import Copies, EventTimes, Point, Timeline
from scrapy_freshness.simulation.trace import Life, Trace
from scrapy_freshness.units import DAY


def timeline_of(lives, runs, pages=1000):
    return Timeline(Trace("test", lives, 0, runs), seconds=runs, gap=1, pages=pages, seed=0)


def poisson_timeline(rates, runs):
    rng = np.random.default_rng(0)
    changes = (np.sort(rng.uniform(0, runs, rng.poisson(rate * runs))) for rate in rates)
    return timeline_of([Life(f"/{n}", 0, times) for n, times in enumerate(changes)], runs)


def test_a_copy_is_stale_from_a_change_or_deletion_until_its_revisit():
    lives = [Life("/a", 0, [2.5, 3.25]), Life("/b", 0, [3.5], 3.5), Life("/c", 3.5, [])]
    copies = Copies(timeline_of(lives, 6))
    for run in range(6):
        known = copies.open(run)
        if run == 4:
            assert known.tolist() == [0, 1]
            assert copies.revisit(known).all()
        copies.close()
    # Runs 2 to 5 count, and in each the crawler knows two pages and holds two copies.
    assert copies.score() == pytest.approx((2 / 8, 1 - (1.5 + 0.5) / 8))


def test_events_agree_with_a_plain_search():
    rng = np.random.default_rng(1)
    times = [np.sort(rng.integers(1, 41, rng.integers(6)) / 2) for _ in range(30)]
    events, pages = EventTimes(times, 20), np.arange(30)
    for run in range(21):
        assert events.count(pages, run).tolist() == [(row <= run).sum() for row in times]
        assert events.following(pages, run).tolist() == [
            row[row > run].min(initial=21) for row in times
        ]


def test_a_sample_leaves_out_the_pages_that_no_run_meets():
    lives = [Life(f"/{n}", -math.inf, []) for n in range(9)]
    lives += [Life("/old", -9, [-1], -1), Life("/brief", 1.2, [1.8], 1.8)]
    assert len(timeline_of(lives, 5)) == 9
    sample = timeline_of(lives, 5, pages=4)
    assert (len(sample), sample.site_pages, sample.sampled) == (4, 9, True)


@pytest.mark.parametrize("runs", [2, 20_000])
def test_too_few_or_too_many_runs(runs):
    with pytest.raises(InputError, match="takes 3 to 10,000"):
        timeline_of([Life("/a", 0, [])], runs)


def test_peers_meet_cho_and_garcia_molinas_figures():
    rates = np.repeat([0.1, 0.2, 0.3, 0.4, 0.5], 50)
    points = dict(peers.sweeps(poisson_timeline(rates, 90), [0.1]))
    reached = {name: Curve(points[name]).freshness(0.1) for name in points}
    assert reached["Round robin"] == pytest.approx(0.3651, abs=0.015)
    assert reached["Proportional"] == pytest.approx(0.3167, abs=0.015)
    best = model.freshness(rates, model.allocate(rates, 25, "freshness"))
    assert reached["Oracle"] == pytest.approx(best, abs=0.015)
    assert reached["Oracle"] > reached["Round robin"] > reached["Proportional"]


def test_adaptive_rules_beat_round_robin_where_few_pages_change():
    points = dict(peers.sweeps(poisson_timeline([0.2] * 20 + [0] * 180, 60), []))
    needed = {name: Curve(points[name]).revisits(0.95) for name in points}
    assert needed["Oracle"] < needed["Nutch"] < 0.8 * needed["Round robin"]
    assert needed["Oracle"] < needed["StormCrawler"] < 0.8 * needed["Round robin"]


def test_a_curve_keeps_its_best_points_and_reads_both_ways():
    curve = Curve([Point(1, 1.0), Point(0.2, 0.9), Point(0.3, 0.85), Point(0, 0.5)])
    assert curve.points == [(0, 0.5), (0.2, 0.9), (1, 1.0)]
    assert curve.freshness(0.2) == pytest.approx(0.9)
    assert curve.revisits(curve.freshness(0.07)) == pytest.approx(0.07)
    assert curve.revisits(0.4) == 0
    assert Curve(curve.points[:2]).revisits(0.95) is None


def test_the_synthetic_site_is_seeded_and_keeps_its_size():
    trace = synthetic_trace(200, 100 * DAY, seed=3)
    assert trace == synthetic_trace(200, 100 * DAY, seed=3) != synthetic_trace(200, 100 * DAY, 4)
    for now in (trace.start, trace.start + 50 * DAY, trace.end):
        assert sum(life.created <= now < life.deleted for life in trace.pages) == 200
    assert len(trace.pages) > 200
