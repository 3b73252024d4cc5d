"""Traffic-weighted staleness with imported traffic, as a share of the unweighted plan's.

    python benchmarks/importance_traffic.py TRACE...

A trace is a `url,time,event` file, as `scrapy freshness simulate` reads. Its pages get Zipf traffic
in a shuffled order, and the real frontier revisits them once a day on the same budget both times.
"""

import argparse
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from scrapy_freshness.config import Config
from scrapy_freshness.importance import imported
from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.simulation.driver import Driver, revisits
from scrapy_freshness.simulation.replay import TimelineSite
from scrapy_freshness.simulation.timeline import Timeline
from scrapy_freshness.simulation.trace import read_trace
from scrapy_freshness.units import DAY, parse_budget, parse_duration


def replay(timeline, config, traffic=None):
    """Each page's days out of date after the warm-up, and the revisits in all."""
    site, pages = TimelineSite(timeline, None), np.arange(len(timeline))
    stale_from, stale_days = np.full(len(pages), np.inf), np.zeros(len(pages))
    spent = 0
    with closing(Driver(site, config)) as driver:
        if traffic is not None:
            names = np.fromiter(map(imported.name, timeline.urls), np.uint64)
            weights = ImportedWeights.merge(names, traffic, traffic=True)
            ImportedWeights.shared(driver.store).publish(weights)
        for run in range(timeline.runs):
            site.go_to(run)
            visits = driver.run(site.now, [site.front])
            spent += len(revisits(visits))
            fetched = np.array([site.index[v.record.url] for v in visits if not v.entry], np.intp)
            following = timeline.changes.following(fetched, run)
            stale_from[fetched] = np.where(timeline.deleted[fetched] > run, following, np.inf)
            if run >= timeline.warm_up:
                stale_days += (run + 1 - stale_from).clip(0, 1)
    return stale_days, spent


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("traces", nargs="+", type=Path, metavar="TRACE")
    parser.add_argument("--pages", type=int, default=3000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--budget", type=parse_budget, default="5%/run")
    parser.add_argument("--max-interval", type=parse_duration, default="30d")
    parser.add_argument("--seeds", type=int, default=3, help="shuffles of the traffic")
    options = parser.parse_args()
    config = Config(budget=options.budget, max_interval=options.max_interval)
    print(f"{'Trace':<24} Pages  Revisits  Staleness  For each shuffle")
    means = []
    for path in options.traces:
        timeline = Timeline(
            read_trace(path), seconds=options.days * DAY, gap=DAY, pages=options.pages, seed=0
        )
        plain, plain_revisits = replay(timeline, config)
        ratios, mean_spent = [], 0
        for seed in range(options.seeds):
            traffic = 1 / (1 + np.random.default_rng(seed).permutation(len(timeline)))
            weighted, spent = replay(timeline, config, traffic)
            ratios.append(traffic @ weighted / (traffic @ plain))
            mean_spent += spent / options.seeds
        means.append(geometric_mean(ratios))
        print(
            f"{path.name:<24} {len(timeline):>5}  {mean_spent / plain_revisits:>8.3f}  "
            f"{means[-1]:>9.3f}  {' '.join(f'{ratio:.3f}' for ratio in ratios)}",
            flush=True,
        )
    print(f"{'Geometric mean':<42}{geometric_mean(means):>9.3f}")


if __name__ == "__main__":
    main()
