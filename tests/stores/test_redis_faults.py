import math

import pytest

from scrapy_freshness.errors import StoreUnavailableError
from scrapy_freshness.stores.encoding import BATCH_BYTES
from scrapy_freshness.stores.protocol import PARTS, Write
from scrapy_freshness.stores.redis import store as redis_store
from scrapy_freshness.stores.redis.servers import Servers
from tests.servers import HOST, Cluster, LossyProxy, RedisServer, Sentinels, wait_until
from tests.stores.pages import contents, join, keys, page, retried, save

PAGES = [page(key) for key in range(64)]
KEYS = keys(PAGES)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, aof=True) as server:
        yield server


@pytest.fixture
def proxy(redis_server):
    with LossyProxy(redis_server) as proxy:
        yield proxy


def test_a_claim_whose_reply_was_lost_is_handed_out_again(proxy, connect):
    save(store := connect(proxy.url), PAGES)
    store.push({key: float(key) for key in range(5)})
    proxy.lose_reply_to(b"\r\ndue\r\n")
    with pytest.raises(StoreUnavailableError):
        store.claim(1, 3, math.inf)
    assert store.queued() == (5, 0.0)
    store.lease(1, [1])
    assert [(page.key, page.due) for page in store.claim(1, 1, math.inf)] == [(0, 0.0)]
    assert keys(store.claim(1, 10, math.inf)) == [2, 3, 4]
    assert store.queued() == (0, None)


def test_a_commit_whose_reply_was_lost_can_be_repeated(proxy, connect):
    save(store := connect(proxy.url), PAGES)
    store.lease(1, [1])
    proxy.lose_reply_to(b"summary 1 v2")
    with pytest.raises(StoreUnavailableError):
        store.commit(1, [page(1, version=2)])
    assert store.snapshot([1]) == [page(1, version=2)]
    assert store.commit(1, [page(1, version=2)]) == [True]


def test_a_flushed_script_cache_goes_unnoticed(cluster, connect):
    save(store := connect(cluster.url), PAGES)
    for node in cluster.nodes:
        node.command("SCRIPT FLUSH")
    save(store, newer := [page(key, version=2) for key in KEYS])
    assert store.snapshot(KEYS) == newer


def test_a_frozen_server(server, connect):
    save(store := connect(f"{server.url}?socket_timeout=0.3"), PAGES)
    store.push({1: 0.0})
    server.freeze()
    with pytest.raises(StoreUnavailableError, match="unreachable"):
        store.claim(1, 5, 0.0)
    server.thaw()
    assert keys(retried(lambda: store.claim(1, 5, 0.0))) == [1]


def test_a_restart_keeps_pages_and_leases_and_ends_marks(server, connect):
    save(store := connect(server.url), PAGES)
    store.lease(1, [1])
    mark = store.mark()
    server.kill()
    with pytest.raises(StoreUnavailableError):
        store.count()
    server.start()
    assert store.commit(1, [page(1, version=2)]) == [True]
    assert store.snapshot(KEYS[2:]) == PAGES[2:]
    assert store.changes(mark) is None


def test_a_full_server_writes_whole_pages_or_none(server, connect):
    join(store := connect(server.url), 1)
    store.lease(1, KEYS)
    store.put("deliveries", {"done": b"1"})
    server.command("CONFIG SET", "maxmemory", server.command("INFO")["used_memory"] + 1_000_000)

    def fill():
        for key in KEYS:
            store.commit(1, [Write(key, *[bytes(20_000)] * len(PARTS))])

    with pytest.raises(StoreUnavailableError, match="out of memory"):
        fill()
    summary, *others = contents(store)[0].values()
    assert summary
    assert others == [summary] * 3

    # Workers stay alive, and whatever frees memory still works.
    server.command("CONFIG SET", "maxmemory", 1)
    assert len(store.beat(1, b"", 60).workers) == 1
    store.put("deliveries", {"done": None})
    store.delete(list(summary))
    assert connect(server.url, create=False).count() == 0


@pytest.mark.parametrize("kind", ["redis_server", "cluster"])
def test_requests_and_replies_are_bounded_by_bytes(kind, request, connect, monkeypatch):
    store, sizes, send = connect(request.getfixturevalue(kind).url), [], Servers._send

    def size(value):
        if isinstance(value, list | tuple):
            return sum(map(size, value))
        return len(value) if isinstance(value, bytes) else 0

    def measure(servers, calls, replicate):
        replies = send(servers, calls, replicate)
        sizes.extend(map(size, [*(call.command for call in calls), *replies]))
        return replies

    monkeypatch.setattr(Servers, "_send", measure)
    large = {16 * number: bytes([number]) * 1_500_000 for number in range(7)}  # on one shard
    save(store, [Write(key, b"s", response=data) for key, data in large.items()])
    assert store.read("response", [1, *large, 160]) == [None, *large.values(), None]
    store.put("table", entries := {str(key): data for key, data in large.items()})
    assert store.get("table", list(entries)) == list(large.values())
    parts, tables = contents(store)
    assert (parts["response"], tables) == (large, {"table": entries})
    assert 1_500_000 <= max(sizes) < 1.01 * BATCH_BYTES
    store.clear()


def test_a_server_that_wants_replicas_is_only_unavailable(server, connect):
    store = connect(server.url)
    server.command("CONFIG SET", "min-replicas-to-write", 1)
    with pytest.raises(StoreUnavailableError):
        store.push({1: 0.0})


def test_old_changes_are_forgotten(redis_url, connect, monkeypatch):
    monkeypatch.setattr(redis_store, "LOG_ENTRIES", 10)
    store = connect(redis_url)
    mark = store.mark()
    for key in range(250):
        store.restore([page(key)])
    assert store.changes(mark) is None


@pytest.mark.parametrize("crash", [True, False])
@pytest.mark.slow
def test_a_sentinel_failover_loses_no_commit(tmp_path, connect, crash):
    with Sentinels(tmp_path) as servers:
        save(store := connect(servers.url), PAGES)
        store.lease(1, [100, 101])
        store.commit(1, [page(100)])
        mark = store.mark()
        servers.failover(crash=crash)
        assert retried(lambda: store.commit(1, [page(101)])) == [True]
        assert connect(servers.master.url).snapshot([*KEYS, 100, 101]) == [
            *PAGES,
            page(100),
            page(101),
        ]
        assert store.changes(mark) is None


@pytest.mark.slow
def test_a_cluster_spreads_pages_and_survives_resharding_and_failover(tmp_path, connect):
    with Cluster(tmp_path) as cluster:
        save(store := connect(cluster.url), PAGES)
        shards = [node.command("KEYS", "*:summary") for node in cluster.nodes]
        assert all(4 <= len(held) <= 6 for held in shards)

        source, target, _ = cluster.nodes
        slot = source.command("CLUSTER", "KEYSLOT", shards[0][0])
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        moving = source.command("CLUSTER", "GETKEYSINSLOT", slot, 100)
        source.command("MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *moving)
        with pytest.raises(StoreUnavailableError):
            store.snapshot(KEYS)
        for node in target, source:
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        assert retried(lambda: store.snapshot(KEYS)) == PAGES

        replica = cluster.add_replica(source)
        save(store, newer := [page(key, version=2) for key in KEYS])
        written = source.command("INFO")["master_repl_offset"]
        wait_until(lambda: replica.command("INFO")["slave_repl_offset"] >= written)
        mark = store.mark()
        source.kill()
        replica.command("CLUSTER", "FAILOVER", "TAKEOVER")
        assert retried(lambda: store.snapshot(KEYS)) == newer
        assert store.changes(mark) is None
