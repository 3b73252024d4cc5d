"""What a crawl tells while it runs: Prometheus metrics, and the line of progress."""

import re
import socket
import sys
import threading
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests.crawling import ShopSpider, wait_for


def scrape(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    connection.close()
    return {
        (sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_and_progress_during_a_run(site, shop, crawls):
    assert "metrics" not in crawls.run(ShopSpider).log.replace(crawls.folder.name, "")
    crawls.advance()
    release, site.hits = threading.Event(), []
    site.guard = lambda hit: hit.path.startswith("/p/") and not release.wait(30)
    running = crawls.start(
        ShopSpider, FRESHNESS_METRICS_PORT="0", FRESHNESS_BUDGET="20/run", LOGSTATS_INTERVAL=0.1
    )
    line = r"\(0 new, 0 changed\), .*\d+ queued, .*?(\d+) more in the budget.* up to date"
    wait_for(lambda: any(hit.path.startswith("/p/") for hit in site.hits))
    lines = running.log.count("more in the budget")
    wait_for(lambda: running.log.count("more in the budget") > lines + 3)
    left = int(re.findall(line, running.log)[-1])
    port = re.search(r"Serving metrics at http://127\.0\.0\.1:(\d+)/metrics", running.log)[1]
    metrics = scrape(int(port))
    assert metrics["freshness_requests_total", "entry", "shop"] == 1
    assert metrics["freshness_requests_total", "revisited", "shop"] >= 1
    assert metrics["freshness_fetches_total", "shop", "unchanged"] >= 1
    assert metrics["freshness_pages", "shop"] == 23
    verdicts = [metrics["freshness_verdict", "shop", each] for each in ("ok", "doubted", "failed")]
    assert verdicts == [1, 0, 0]
    assert metrics["freshness_budget_left", "shop"] == left < 20
    assert 0 < metrics["freshness_expected_freshness", "shop"] < 1
    assert all(name.startswith("freshness_") for name, *_ in metrics)
    release.set()
    assert running.wait().exit_code == 0


def test_a_port_in_use_stops_the_crawl_at_its_start(shop, crawls):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = crawls.run(ShopSpider, errors=True, FRESHNESS_METRICS_PORT=port)
    assert (run.exit_code, run.hits) == (1, [])
    assert f"Metrics cannot be served on 127.0.0.1, port {port}" in run.log


def test_a_missing_library_stops_the_crawl_at_its_start(shop, crawls, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    run = crawls.run(ShopSpider, errors=True, FRESHNESS_METRICS_PORT=0)
    assert (run.exit_code, run.hits) == (1, [])
    assert "pip install 'scrapy-freshness[metrics]'" in run.log
