"""Serves a crawl's figures to Prometheus. They are read when asked for, so they cost no time."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from scrapy.crawler import Crawler

from scrapy_freshness.crawl.stats import ROLES, stat
from scrapy_freshness.errors import SettingError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.pages.page import Status

if TYPE_CHECKING:
    from prometheus_client import Metric

logger = logging.getLogger(__name__)

# name -> (help, label, the label's values -> their stats)
_COUNTERS = {
    "requests": (
        "Requests sent, by why they were sent.",
        "role",
        {role: f"requests/{role}" for role in (*ROLES, "follow_ups", "sitemaps", "untracked")},
    ),
    "fetches": (
        "Fetches of pages, by what they found.",
        "status",
        {status: f"pages/{status}" for status in get_args(Status)},
    ),
    "items": (
        "Items from stored responses, and items dropped as unchanged.",
        "kind",
        {kind: f"items/{kind}" for kind in ("stored", "unchanged")},
    ),
    "errors": (
        "Failed entry chains, unreadable sitemaps, and pages that could not be judged.",
        "kind",
        {kind: f"errors/{kind}" for kind in ("entry", "sitemaps", "detection")},
    ),
}
_GAUGES = {
    "pages": "Pages in the plan.",
    "expected_freshness": "The expected share of pages that are up to date.",
    "budget_left": "Revisits that the budget allows now.",
    "skipped_requests": "Requests for known pages that were not sent.",
    "workers": "Living workers in this run.",
}


class Metrics:
    """With a registry of its own, so that crawlers in one process do not meet."""

    def __init__(self, crawler: Crawler, context: Context) -> None:
        try:
            from prometheus_client import CollectorRegistry, start_http_server
        except ImportError:
            raise SettingError(
                "FRESHNESS_METRICS_PORT is set, but prometheus_client is not installed: "
                "run pip install 'scrapy-freshness[metrics]'."
            ) from None
        assert crawler.spider
        self._crawler, self._context, self._spider = crawler, context, crawler.spider.name
        host, port = self._context.config.metrics_host, self._context.config.metrics_port or 0
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise SettingError(
                f"Metrics cannot be served on {host}, port {port}: {error}. Give each crawl a "
                "FRESHNESS_METRICS_PORT of its own, and check FRESHNESS_METRICS_HOST."
            ) from None
        shown = f"[{host}]" if ":" in host else host
        logger.info("Serving metrics at http://%s:%d/metrics", shown, self._server.server_port)

    def collect(self) -> Iterator[Metric]:
        """Runs in the server's threads."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, (text, label, stats) in _COUNTERS.items():
            counter = CounterMetricFamily(f"freshness_{name}", text, labels=["spider", label])
            for value, source in stats.items():
                counter.add_metric([self._spider, value], stat(self._crawler, source))
            yield counter
        values = self._context.gauges | {
            "skipped_requests": stat(self._crawler, "requests/skipped"),
            "workers": len(self._context.fleet.others) + 1,
        }
        for name, level in values.items():
            gauge = GaugeMetricFamily(f"freshness_{name}", _GAUGES[name], labels=["spider"])
            gauge.add_metric([self._spider], level)
            yield gauge

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
