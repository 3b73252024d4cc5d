"""The report's charts can be drawn for any rates, however close together."""

import math
from types import SimpleNamespace

import numpy as np

from scrapy_freshness import model
from scrapy_freshness.report import figures
from tests.crawling import ShopSpider
from tests.report.test_report import report
from tests.website import Shop


def sample(seed):
    """A few pages, whose rates are equal, a rounding error apart, or far apart."""
    rng = np.random.default_rng(seed)
    pages, spread = rng.integers(1, 8), rng.choice([0, 1e-16, 1e-15, 1e-7, 3])
    return SimpleNamespace(
        rates=10 ** rng.uniform(-5, 3) * np.exp(spread * rng.normal(size=pages)),
        visits=rng.integers(1, 4, pages) * 10 ** rng.uniform(-3, 3),
        every_run=(rng.random(pages) < 0.3) & (np.arange(pages) > 0),
        allocate=lambda rates, weights, budget: model.allocate(rates, budget, "freshness", weights),
    )


def test_the_optimum_runs_from_the_slowest_planned_page_to_the_fastest():
    for seed in range(300):
        pages = sample(seed)
        chart, planned = figures.visits(pages), pages.rates[~pages.every_run]
        rates = [mark.x for mark in chart.series[-1].marks]
        assert rates == sorted(rates), seed
        assert (rates[0], rates[-1]) == (planned.min(), planned.max()), seed
        for mark in (mark for series in chart.series for mark in series.marks):
            assert math.isfinite(chart.x.place(mark.x) + chart.y.place(mark.y)), seed


def test_a_report_on_six_pages_at_any_time(site, crawls):
    Shop(site, products=4, lists=1)
    for days in np.random.default_rng(0).uniform(0.5, 2, 2):
        crawls.run(ShopSpider, days=days)
    for days in np.random.default_rng(1).uniform(0, 2, 10):
        crawls.advance(days)
        assert "Optimal" in report(crawls)
