"""The plans of a crawl that stays open."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.planner.pacing import Pacing
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.units import HOUR
from tests.core.test_rounds import Shop


@pytest.mark.parametrize("readings", range(8))
def test_no_budget_is_lost_if_the_clock_jumps_in_the_middle_of_a_plan(readings):
    shop, times = Shop(), []
    with closing(shop.driver):
        shop.run()
        settings = {"FRESHNESS_MODE": "continuous", "FRESHNESS_BUDGET": "10/hour"}
        config = replace(
            Config.from_settings(settings), clock=lambda: times.pop() if times else shop.now
        )
        context = Context(shop.driver.store, config)
        planner, frontier = Planner(context), Frontier(context)
        frontier.join(planner.refund)
        context.fleet.stop()  # its heartbeat would read the clock too
        pacing, asked = Pacing(context, planner), np.zeros(0, np.uint64)
        planner.refresh()
        parked = set(planner.table.keys.tolist())
        assert not pacing.tick(asked, parked, 0)
        times += [shop.now] * readings
        shop.now += HOUR
        picks = pacing.tick(asked, parked, 0)
        times.clear()
        assert len(picks | pacing.tick(asked, parked, 0)) == 10
