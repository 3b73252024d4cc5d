"""The real frontier under the simulator's driver."""

from contextlib import closing

import numpy as np
import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.visit import Options
from scrapy_freshness.simulation import peers
from scrapy_freshness.simulation.driver import Answer, Driver, PageRequest, revisits
from scrapy_freshness.simulation.replay import TimelineSite, replay
from scrapy_freshness.simulation.synthetic import synthetic_trace
from scrapy_freshness.simulation.timeline import Timeline
from scrapy_freshness.units import DAY, parse_budget

HOME = "https://shop.example/"


def synthetic(pages, days):
    trace = synthetic_trace(pages, days * DAY, seed=0)
    return Timeline(trace, seconds=days * DAY, gap=DAY, pages=pages, seed=0)


def test_the_driver_follows_links_and_passes_options_on():
    links = [PageRequest(f"{HOME}{n}", Options(force=n == 9), "product") for n in range(10)]

    def site(url):
        return (
            Answer(b"Home", links=links) if url == HOME else Answer(url.encode(), item={"url": url})
        )

    with closing(Driver(site, Config(budget=parse_budget("2/run")))) as driver:
        first, second = (driver.run(day * DAY, [PageRequest(HOME)]) for day in (1, 2))
    assert [visit.download.status for visit in first] == ["new"] * 11
    assert [visit.record.url for visit in second if visit not in revisits(second)] == [
        HOME,
        f"{HOME}9",
    ]
    assert [visit.download.status for visit in revisits(second)] == ["unchanged"] * 2


def test_the_frontier_sees_exactly_the_changes_of_the_trace():
    timeline = synthetic(60, 20)
    site, statuses = TimelineSite(timeline, None), set()
    with closing(Driver(site, Config(budget=parse_budget("100%/run")))) as driver:
        for run in range(timeline.runs):
            site.go_to(run)
            for visit in driver.run(site.now, [site.front]):
                if (page := site.index.get(visit.record.url)) is None:
                    continue
                changed = timeline.changes.latest(page, site.run) > site.run - 1
                expected = "changed" if changed else "unchanged"
                expected = "gone" if timeline.deleted[page] <= site.run else expected
                assert visit.download.status == (
                    "new" if timeline.born[page] == site.run else expected
                )
                statuses.add(visit.download.status)
    assert statuses == {"new", "changed", "unchanged", "gone"}


def test_an_honest_sitemap_gives_nearly_a_full_recrawl_for_the_budget():
    timeline = synthetic(100, 18)
    ours = replay(timeline, Config(), 0.1, "honest")
    blind, full = peers.round_robin(timeline, [0.1, 1])
    assert ours.revisits == pytest.approx(0.1, abs=0.01)
    assert full.freshness - ours.freshness < 0.25 * (full.freshness - blind.freshness)


def test_sitemaps_tell_all_some_or_nothing():
    timeline, dates = synthetic(300, 30), {}
    for kind in ("honest", "noisy", "lying"):
        site = TimelineSite(timeline, kind)
        site.go_to(29)
        dates[kind] = site.listings()[0].values
    changed = dates["honest"] > timeline.start
    assert 0.2 < np.mean(dates["noisy"][changed] == dates["honest"][changed]) < 0.7
    assert (dates["lying"] == site.now).all()


def test_a_run_begins_with_a_sample_of_every_cluster():
    links = [PageRequest(f"{HOME}{brand}/{n}") for n, brand in enumerate(["a", "b", "c", "d"] * 50)]

    def site(url):
        return Answer(b"Home", links=links) if url == HOME else Answer(url.encode(), item={})

    with closing(Driver(site, Config(budget=parse_budget("60/run")))) as driver:
        for day in range(4):
            first_round = revisits(driver.run(day * DAY, [PageRequest(HOME)]))[:12]
            assert not day or len({visit.record.url.split("/")[3] for visit in first_round}) == 4
