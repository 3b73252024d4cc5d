"""Serves a crawl's figures to Prometheus. They are read when asked for, so they cost no time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args

from scrapy_freshness.crawl.run import Run
from scrapy_freshness.crawl.summary import GROUPS
from scrapy_freshness.errors import SettingError
from scrapy_freshness.frontier.health import RunVerdict
from scrapy_freshness.pages.page import Status

logger = logging.getLogger(__name__)

# name -> (help, label, the prefix of their stats, the label's values)
_COUNTERS = {
    "requests": (
        "Requests sent, by why they were sent.",
        "role",
        "requests",
        (*GROUPS, "follow_ups", "sitemaps", "untracked"),
    ),
    "fetches": (
        "Fetches of pages, by what they found.",
        "status",
        "pages",
        get_args(Status),
    ),
    "items": (
        "Items from stored responses, and items dropped as unchanged.",
        "kind",
        "items",
        ("stored", "unchanged"),
    ),
    "errors": (
        "Failed entry chains, unreadable sitemaps, and pages that could not be judged.",
        "kind",
        "errors",
        ("entry", "sitemaps", "detection"),
    ),
}
_GAUGES = {
    "pages": "Pages in the plan.",
    "expected_freshness": "The expected share of pages that are up to date.",
    "budget_left": "Revisits that the budget allows now.",
    "skipped_requests": "Requests for known pages that were not sent.",
    "workers": "Living workers in this run.",
}


@contextmanager
def serve(run: Run) -> Iterator[None]:
    """Serve the run's metrics from a registry of its own, which no other crawl shares."""
    try:
        from prometheus_client import CollectorRegistry, start_http_server
    except ImportError:
        raise SettingError(
            "FRESHNESS_METRICS_PORT is set, but prometheus_client is not installed: "
            "run pip install 'scrapy-freshness[metrics]'."
        ) from None
    host, port = run.config.metrics_host, run.config.metrics_port or 0
    registry = CollectorRegistry()
    registry.register(_Collector(run))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise SettingError(
            f"Metrics cannot be served on {host}, port {port}: {error}. Give each crawl a "
            "FRESHNESS_METRICS_PORT of its own, and check FRESHNESS_METRICS_HOST."
        ) from None
    shown = f"[{host}]" if ":" in host else host
    logger.info("Serving metrics at http://%s:%d/metrics", shown, server.server_port)
    with server:
        yield
        server.shutdown()


@dataclass(eq=False)
class _Collector:
    run: Run

    def collect(self) -> Iterator[Any]:
        """The present figures. It runs in the server's threads."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        run = self.run
        counts, spider = run.context.counts(), run.spider.name
        for name, (text, label, prefix, values) in _COUNTERS.items():
            counter = CounterMetricFamily(f"freshness_{name}", text, labels=["spider", label])
            for value in values:
                counter.add_metric([spider, value], counts[f"{prefix}/{value}"])
            yield counter
        text = "1 for the verdict on the run so far, and 0 for the others."
        verdicts = GaugeMetricFamily("freshness_verdict", text, labels=["spider", "verdict"])
        for verdict in get_args(RunVerdict):
            verdicts.add_metric([spider, verdict], verdict == run.context.health.verdict)
        yield verdicts
        levels = {
            **run.planner.gauges,
            "budget_left": run.planner.budget_left,
            "skipped_requests": counts["requests/skipped"],
            "workers": len(run.context.fleet.others) + 1,
        }
        for name, level in levels.items():
            if level is not None:
                gauge = GaugeMetricFamily(f"freshness_{name}", _GAUGES[name], labels=["spider"])
                gauge.add_metric([spider], level)
                yield gauge
