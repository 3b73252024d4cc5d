"""Whatever befalls the store or a worker, no change is lost."""

import signal
from contextlib import closing

import pytest

from scrapy_freshness.pages.page import Record
from scrapy_freshness.stores import open_store
from scrapy_freshness.stores.protocol import Write
from tests.crawling import ShopSpider, wait_for
from tests.fleet.crews import PATIENCE, Crew, Feed, catalogue, is_product, output, repeats
from tests.servers import Cluster, RedisServer, Sentinels

CHANGES = {"FRESHNESS_EMIT": "changed", "FRESHNESS_BUDGET": "100%/run"}


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis", "appendfsync no", aof=True) as server:
        yield server


def halfway(crawls, shop, gate, url, size, **settings):
    """Workers in the middle of a run that has every price to deliver."""
    crawls.settings |= {"FRESHNESS_STORE": url, **CHANGES}
    crawls.settings["FRESHNESS_EMIT"] = settings.get("FRESHNESS_EMIT", "changed")
    crawls.run(ShopSpider)
    shop.reprice(*shop.prices)
    crew = Crew(crawls, gate, **settings)
    crew.assemble(size, lambda hit: is_product(hit) and len(crew.fetched()) > 20)
    wait_for(lambda: len(crew.fetched()) > 20, PATIENCE)
    return crew


def await_log(crew, text):
    wait_for(lambda: all(text in worker.log for worker in crew.workers), PATIENCE)


def test_a_frozen_server_outlasts_every_lease(shop, crawls, gate, server):
    crew = halfway(crawls, shop, gate, server.url, 4, FRESHNESS_LEASE=3, FRESHNESS_EMIT="all")
    server.freeze()
    gate.open()
    await_log(crew, "Trying again")
    server.thaw()
    results = crew.finish()
    assert sorted(set(output(results))) == catalogue(shop)
    assert all("The store is back" in result.log for result in results)


def test_a_server_that_crashes_and_comes_back(shop, crawls, gate, server):
    crew = halfway(crawls, shop, gate, server.url, 4)
    server.kill()
    gate.open()
    await_log(crew, "Trying again")
    server.start()
    assert output(crew.finish()) == catalogue(shop)
    assert not repeats(crew.fetched())


def test_a_failover_with_a_killed_worker(shop, crawls, gate, tmp_path):
    with Sentinels(tmp_path / "redis") as sentinels:
        crew = halfway(crawls, shop, gate, sentinels.url, 4, FRESHNESS_LEASE=3)
        crew.workers[0].send(signal.SIGKILL)
        gate.open()
        sentinels.failover()
        results = [*crew.finish(killed=[0]), crawls.run(ShopSpider, days=0)]
    assert sorted(set(output(results))) == catalogue(shop)


def test_a_full_server(shop, crawls, gate, server):
    crew = halfway(crawls, shop, gate, server.url, 2)
    server.command("CONFIG", "SET", "maxmemory", 1)
    gate.open()
    await_log(crew, "is out of memory")
    server.command("SCRIPT", "FLUSH")
    server.command("CONFIG", "SET", "maxmemory", 0)
    assert output(crew.finish()) == catalogue(shop)


def test_a_server_that_stays_away_ends_the_crawl(shop, crawls, gate, server):
    crew = halfway(crawls, shop, gate, server.url, 2, FRESHNESS_STORE_TIMEOUT=1, FRESHNESS_LEASE=3)
    server.kill()
    gate.open()
    for worker in crew.workers:
        result = worker.wait(PATIENCE)
        assert result.exit_code != 0
        assert result.stats["finish_reason"] == "freshness_store_unavailable"
        assert "is unreachable" in result.log
        assert "Traceback" not in result.log, result.log
    server.start()
    assert output([crawls.run(ShopSpider)]) == catalogue(shop)


def test_an_open_worker_carries_on_after_a_restart(shop, crawls, server, tmp_path):
    feed = Feed(tmp_path)
    worker = crawls.start(
        ShopSpider,
        FRESHNESS_STORE=server.url,
        FRESHNESS_MODE="continuous",
        FRESHNESS_CLOCK=None,
        FRESHNESS_MIN_INTERVAL=0.5,
        FRESHNESS_BUDGET="3000/minute",
        FEEDS=feed.setting(),
    )
    wait_for(lambda: feed.latest() == catalogue(shop), PATIENCE)
    server.kill()
    shop.reprice(*shop.prices)
    wait_for(lambda: "Trying again" in worker.log)
    server.start()
    wait_for(lambda: feed.latest() == catalogue(shop), PATIENCE)


def test_a_planner_that_was_taken_for_dead_steps_back(shop, crawls, gate, server):
    budget = {"FRESHNESS_BUDGET": "50/run", "FRESHNESS_EMIT": "all"}
    crew = halfway(crawls, shop, gate, server.url, 2, FRESHNESS_LEASE=3, **budget)
    crew.workers[0].send(signal.SIGSTOP)
    gate.open()
    (follower,) = crew.finish(killed=[0])
    crew.workers[0].send(signal.SIGCONT)
    planner, _ = crew.finish()
    assert len(follower.items) == len({item["name"] for item in follower.items}) == 60
    assert not planner.stat("items/stored")
    assert len(set(crew.fetched(("/p/", "/list/")))) <= 50


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_clock_that_is_an_hour_off(shop, fleet, gate, hours):
    fleet.run(ShopSpider)
    shop.reprice(*shop.prices)
    clock = fleet.settings["FRESHNESS_CLOCK"]
    crew = Crew(fleet, gate, **CHANGES).assemble(1, lambda hit: True)
    crew.add(FRESHNESS_CLOCK=lambda: clock() + hours * 3600)
    gate.hold(crew.until_all_have_a_product)
    results = crew.finish()
    assert output(results) == catalogue(shop)
    assert "clock is 3600 seconds" in results[1].log
    # Had it kept its clock, its pages would now count as an hour old, or an hour away.
    assert not fleet.run(ShopSpider, days=0, **CHANGES).fetched("/p/")


@pytest.mark.parametrize("part", ["summary", "record"])
def test_a_corrupt_record_is_reported_and_refetched(shop, fleet, part):
    fleet.settings["FRESHNESS_BUDGET"] = "1000/run"
    fleet.run(ShopSpider)
    location, namespace = (fleet.settings[f"FRESHNESS_{name}"] for name in ("STORE", "NAMESPACE"))
    with closing(open_store(location, namespace)) as store:
        records = (pair for batch in store.scan("record") for pair in batch)
        key = next(key for key, data in records if Record.load(data).url.endswith("/p/7"))
        store.restore([Write(key, **{part: b"\xc1 garbage"})])
    shop.reprice(7)
    run = fleet.run(ShopSpider)
    assert f"{key:016x} is corrupt" in run.log
    assert output([run]) == catalogue(shop)
    again = fleet.run(ShopSpider)
    assert "is corrupt" not in again.log
    assert output([again]) == catalogue(shop)


def test_a_fleet_on_a_cluster(shop, crawls, gate, tmp_path):
    with Cluster(tmp_path / "redis") as cluster:
        crew = halfway(crawls, shop, gate, cluster.url, 2, FRESHNESS_EMIT="all")
        gate.open()
        assert output(crew.finish()) == catalogue(shop)
        assert not repeats(crew.fetched())
        assert all(node.command("DBSIZE") for node in cluster.nodes)
