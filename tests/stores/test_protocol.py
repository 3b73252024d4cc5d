"""One suite over every kind of store."""

import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scrapy_freshness.stores import NoNamespaceError, namespaces
from scrapy_freshness.stores.encoding import slug
from scrapy_freshness.stores.protocol import PARTS, RECLAIMED, SPREAD_TABLES, Leased, Write
from tests.stores.pages import FOREVER, contents, join, keys, page, save

EDGE_KEYS = [0, 1, 2**63 - 1, 2**63, 2**64 - 1]


def die_holding(store, worker, held):
    """On Redis a worker dies when its time is up, and on SQLite with its connection."""
    join(store, worker)
    assert all(store.lease(worker, held))
    store.beat(worker, b"", 0.001)
    store.close()
    time.sleep(0.005)


def test_an_empty_store_and_empty_batches(store):
    assert (store.count(), store.queued(), store.tables()) == (0, (0, None), [])
    assert store.read("record", []) == store.lease(1, []) == store.commit(1, []) == []
    assert store.claim(1, 10, math.inf) == store.get("table", []) == store.members().workers == []
    store.push({})
    store.put("table", {})
    store.delete([])
    assert contents(store) == ({part: {} for part in PARTS}, {})


def test_pages_outlast_a_connection(store, connect, location):
    writes = [page(key)._replace(record=bytes(range(256))) for key in EDGE_KEYS]
    save(store, writes)
    store.close()
    again = connect(location, create=False)
    assert again.snapshot(EDGE_KEYS) == writes
    assert again.read("links", [1, 7, 1]) == [b"links 1 v1", None, b"links 1 v1"]
    assert contents(again)[0]["response"] == {write.key: write.response for write in writes}
    assert again.sizes([7, *EDGE_KEYS]) == [0, *(write.size for write in writes)]
    assert again.count() == len(writes)


def test_none_leaves_a_part_and_empty_bytes_remove_it(store):
    save(store, [page(1)])
    save(store, [Write(1, summary=b"new", links=b"")])
    assert store.lease(1, [1, 2]) == [
        Leased(1, b"new", b"record 1 v1", None),
        Leased(2, None, None, None),
    ]


def test_only_the_holder_commits(store):
    join(store, 1, 2**32 - 1)
    assert all(store.lease(2**32 - 1, [5]))
    assert store.lease(1, [5, 6]) == [None, Leased(6, None, None, None)]
    assert store.commit(1, [page(5), page(6), page(7)]) == [False, True, False]
    assert store.lease(1, [5]) == [None]
    assert store.commit(2**32 - 1, [page(5)]) == [True]
    assert store.lease(1, [5])[0].summary == b"summary 5 v1"


def test_a_repeated_commit_changes_nothing(store):
    save(store, [page(1), page(2)])
    save(store, [page(2, version=2)], worker=2)
    mark = store.mark()
    assert store.commit(1, [page(1), page(2), Write(1)]) == [True, False, False]
    assert store.snapshot([1, 2]) == [page(1), page(2, version=2)]
    assert store.changes(mark)[0] == []


def test_restore_checks_summaries_and_leaves_leases_and_the_queue(store):
    save(store, [page(1), page(2), page(3)])
    store.lease(1, [1])
    store.push({2: 5.0})
    expected = {1: page(1).summary, 2: page(2).summary, 3: b"another", 4: page(4).summary}
    store.restore([page(key, version=2) for key in range(1, 6)], expected)
    absent = Write(4, b"", b"", b"", b"")
    assert store.snapshot(range(1, 6)) == [page(1, 2), page(2, 2), page(3), absent, page(5, 2)]
    assert (store.lease(2, [1]), store.queued()) == ([None], (1, 5.0))


def test_the_membership_lists_the_longest_serving_first(store, connect, location):
    join(store, 9, 3, 5)
    store.leave(3)
    store.beat(3, b"\x00back", FOREVER)
    membership = store.beat(9, b"busy", FOREVER)
    assert [(w.id, w.info) for w in membership.workers] == [
        (9, b"busy"),
        (5, b""),
        (3, b"\x00back"),
    ]
    assert membership.workers[1].seen <= membership.workers[0].seen <= membership.now
    assert membership.now == pytest.approx(time.time(), abs=60)
    assert connect(location).members().workers == membership.workers


def test_a_dead_worker_joins_anew(store, connect, location):
    die_holding(connect(location), 2, [])
    assert store.members().workers == []
    join(store, 1, 2)
    assert [worker.id for worker in store.members().workers] == [1, 2]


def test_claims_go_earliest_first_and_stop_at_the_time(store):
    rng = random.Random(1)
    due = {rng.getrandbits(64): 1.8e9 + rng.random() for _ in range(200)}
    order = sorted(due, key=due.get)
    join(store, 1)
    store.push(due)
    assert store.queued() == (200, due[order[0]])
    assert store.claim(1, 0, math.inf) == []
    assert [(p.key, p.due) for p in store.claim(1, 30, math.inf)] == [
        (key, due[key]) for key in order[:30]
    ]
    assert keys(store.claim(1, 500, due[order[99]])) == order[30:100]
    assert store.lease(1, [order[100]])[0].due == due[order[100]]
    assert store.queued() == (99, due[order[101]])


def test_a_dead_workers_stored_pages_come_first(store, connect, location):
    save(store, [page(key) for key in range(5)])
    store.push({0: 0.0})
    die_holding(connect(location), 2, [1, 2, 3, 4, 99])
    assert store.queued() == (5, RECLAIMED)
    assert store.lease(1, [3])[0].summary == b"summary 3 v1"
    store.push({4: 7.0})
    claimed = store.claim(1, 10, 10.0)
    assert sorted(keys(claimed[:2])) == [1, 2]
    assert [page.due for page in claimed] == [RECLAIMED, RECLAIMED, 0.0, 7.0]
    assert store.commit(2, [page(1, version=2)]) == [False]


def test_clearing_the_queue_spares_living_workers(store, connect, location):
    save(store, [page(1), page(2), page(3)])
    store.push({1: 5.0})
    store.lease(1, [2])
    die_holding(connect(location), 2, [3])
    store.clear_queue()
    assert store.queued() == (0, None)
    assert store.commit(1, [page(2, version=2)]) == [True]


def test_changes_follow_summaries(store, connect, location):
    start = store.mark()
    save(store, [page(1), page(2), page(3)])
    changed, middle = connect(location).changes(start)
    assert sorted(changed) == [1, 2, 3]
    save(store, [page(1, version=2), Write(2, record=b"only the record")])
    store.delete([3])
    changed, end = store.changes(middle)
    assert sorted(changed) == [1, 3]
    assert store.changes(end) == ([], end)


def test_a_mark_from_another_history_asks_for_a_scan(store, connect, location, namespace):
    mark = store.mark()
    time.sleep(0.002)
    assert connect(location, f"{namespace}/other").changes(mark) is None
    assert store.changes(b"") is store.changes(b"\xff" * 16) is None
    save(store, [page(1)])
    store.put("plan", {"threshold": b"1"})
    store.clear()
    assert store.changes(mark) is None
    assert contents(store) == ({part: {} for part in PARTS}, {})
    assert store.changes(store.mark())[0] == []


def test_tables(store):
    entries = {"": b"", "a*[b]{c}": b"\x00", "ü\x00\udcff": b"x", "A": b"1", "a": b"2"}
    store.put("t {x}", entries)
    store.put("other", {"a": b"3"})
    assert dict(store.entries("t {x}")) == entries
    assert store.get("t {x}", ["a", "absent", ""]) == [b"2", None, b""]
    store.put("other", {"a": None, "absent": None})
    assert store.tables() == ["t {x}"]


def test_swap(store):
    assert not store.swap("budget", "spent", b"", b"1")
    assert store.swap("budget", "spent", None, b"")
    assert not store.swap("budget", "spent", None, b"1")
    assert store.swap("budget", "spent", b"", b"1")
    assert (store.get("budget", ["spent"]), store.tables()) == ([b"1"], ["budget"])


@pytest.mark.parametrize("table", SPREAD_TABLES)
def test_a_table_that_is_spread_is_like_any_other(store, table):
    store.put(table, entries := {f"{n:x}": b"%d" % n for n in range(1200)})
    assert store.get(table, ["absent", *entries]) == [None, *entries.values()]
    assert (sorted(store.entries(table)), store.tables()) == (sorted(entries.items()), [table])
    assert [store.swap(table, "a", old, b"new") for old in (None, b"10")] == [False, True]
    store.put(table, dict.fromkeys(entries.keys() - {"a"}))
    assert contents(store)[1] == {table: {"a": b"new"}}
    store.clear()
    assert (store.tables(), store.get(table, ["a"])) == ([], [None])


def test_a_cluster_has_a_part_of_the_ledger_on_each_shard(cluster, connect, namespace):
    store = connect(cluster.url)
    for table in "items", "other":
        store.put(table, {f"{n:x}": b"x" for n in range(1600)})

    def sizes(table):
        pattern = f"*{slug(namespace)}*:table:{table}"
        found = ((node, key) for node in cluster.nodes for key in node.command("KEYS", pattern))
        return [node.command("HLEN", key) for node, key in found]

    assert [60 < size < 140 for size in sizes("items")] == [True] * 16
    assert sizes("other") == [1600]


def test_an_entry_larger_than_a_batch(store):
    data = random.Random(0).randbytes(1 << 20) * 5
    store.put("plan", {"rates": data})
    assert store.get("plan", ["rates"]) == [data]
    store.put("plan", {"rates": None})


def test_batches_of_any_size(store):
    many = list(range(4500))
    mark = store.mark()
    save(store, [Write(key, b"%d" % key) for key in many])
    assert store.read("summary", many) == [b"%d" % key for key in many]
    assert sorted(contents(store)[0]["summary"]) == sorted(store.changes(mark)[0]) == many
    store.push({key: key for key in many})
    assert keys(store.claim(1, 10_000, math.inf)) == many
    store.put("table", dict.fromkeys(map(str, many), b"x"))
    assert sorted(int(name) for name, _ in store.entries("table")) == many
    store.delete(many)
    assert store.count() == 0


def test_namespaces_are_any_text_and_share_nothing(store, connect, location, namespace):
    names = [namespace + end for end in ("a", "A", "/../a", "{a}", "*", "é", "\udcff", "x" * 999)]
    for key, name in enumerate(names):
        save(connect(location, name), [page(key)])
    for key, name in enumerate(names):
        assert list(contents(connect(location, name))[0]["summary"]) == [key]
    with pytest.raises(NoNamespaceError) as absent:
        connect(location, "absent", create=False)
    assert absent.value.known == namespaces(location) == store.namespaces()
    assert set(names) <= set(absent.value.known)
    assert "absent" not in absent.value.known


def test_racing_workers_get_each_page_once(store, connect, location):
    store.push(dict.fromkeys(range(300), 0.0))
    stores = {1: store, 2: store, 3: connect(location), 4: connect(location)}

    def work(worker):
        own, done = stores[worker], []
        join(own, worker)
        while pages := own.claim(worker, 7, 1.0):
            assert all(own.commit(worker, [page(key) for key in keys(pages)]))
            done += keys(pages)
        return done

    with ThreadPoolExecutor(4) as pool:
        done = [key for share in pool.map(work, stores) for key in share]
    assert sorted(done) == list(range(300))


def test_writes_go_on_during_a_scan(store):
    save(store, [Write(key, b"old") for key in range(4500)])
    scan = store.scan("summary")
    seen = dict(next(scan))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(save, store, [page(9000)]).result(timeout=20)
    seen.update(pair for batch in scan for pair in batch)
    assert set(range(4500)) <= set(seen)


def test_random_calls_match_a_model(store):
    rng = random.Random(7)
    summaries, holders, queue = {}, {}, {}
    join(store, 1, 2)
    for _ in range(300):
        worker, batch = rng.choice([1, 2]), rng.sample(range(40), rng.randrange(6))
        match rng.choice(["lease", "commit", "commit", "push", "claim", "delete", "leave"]):
            case "lease":
                for key, leased in zip(batch, store.lease(worker, batch), strict=True):
                    free = holders.setdefault(key, worker) == worker
                    expected = Leased(key, summaries.get(key), None, None, queue.pop(key, None))
                    assert leased == (expected if free else None)
            case "commit":
                writes = [Write(k, rng.randbytes(8)) for k in batch]
                for write, done in zip(writes, store.commit(worker, writes), strict=True):
                    assert done == (holders.get(write.key) == worker)
                    if done:
                        summaries[write.key] = write.summary
                        del holders[write.key]
            case "push":
                due = {key: rng.random() for key in batch}
                store.push(due)
                queue |= {key: at for key, at in due.items() if key not in holders}
            case "claim":
                first = sorted((at, key) for key, at in queue.items() if at <= 0.5)[:3]
                assert [(p.due, p.key) for p in store.claim(worker, 3, 0.5)] == first
                for _, key in first:
                    holders[key] = worker
                    del queue[key]
            case "delete":
                store.delete(batch[:2])
                for key in batch[:2]:
                    for known in summaries, holders, queue:
                        known.pop(key, None)
            case "leave":
                store.leave(worker)
                join(store, worker)
                queue |= {k: RECLAIMED for k in summaries if holders.get(k) == worker}
                holders = {key: holder for key, holder in holders.items() if holder != worker}
        assert store.queued() == (len(queue), min(queue.values(), default=None))
    assert contents(store)[0]["summary"] == summaries
