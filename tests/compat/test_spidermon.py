"""With the real Spidermon."""

import pytest
from spidermon import MonitorSuite
from spidermon.contrib.scrapy import monitors

from tests.compat.modes import EVERY_PAGE, NO_PAGE
from tests.crawling import ShopSpider


class Suite(MonitorSuite):
    monitors = [
        monitors.SuccessfulRequestsMonitor,
        monitors.ItemCountMonitor,
        monitors.ErrorCountMonitor,
        monitors.FinishReasonMonitor,
        monitors.UnwantedHTTPCodesMonitor,
        monitors.DownloaderExceptionMonitor,
        monitors.RetryCountMonitor,
    ]


SETTINGS = {
    "EXTENSIONS": {"spidermon.contrib.scrapy.extensions.Spidermon": 500},
    "SPIDERMON_ENABLED": True,
    "SPIDERMON_SPIDER_CLOSE_MONITORS": [f"{__name__}.Suite"],
    "SPIDERMON_MIN_SUCCESSFUL_REQUESTS": 23,
    "SPIDERMON_MIN_ITEMS": 20,
    "SPIDERMON_MAX_ERRORS": 0,
    "SPIDERMON_MAX_DOWNLOADER_EXCEPTIONS": 0,
    "SPIDERMON_MAX_RETRIES": 0,
}


@pytest.mark.parametrize("budget", [EVERY_PAGE, NO_PAGE], ids=["304", "replay"])
def test_the_monitors_of_a_full_crawl_pass_on_a_recrawl(site, shop, crawls, budget):
    site.etags = True
    crawls.run(ShopSpider)
    log = crawls.run(ShopSpider, **SETTINGS, **budget).log
    assert "Should have at least the minimum number of successful requests... OK" in log
    # A monitor of errors is skipped when there are none.
    assert log.count("... OK") + log.count("... SKIPPED") == len(Suite.monitors)


def test_a_page_that_is_gone_is_still_missed(site, shop, crawls):
    crawls.run(ShopSpider)
    del site.pages["/p/3"]
    log = crawls.run(ShopSpider, errors=True, **SETTINGS, **EVERY_PAGE).log
    assert "Too few (22) successful requests" in log
