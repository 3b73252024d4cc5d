"""What becomes of the stores and backups that the first release wrote."""

import multiprocessing
import os
import signal
import sqlite3
import tracemalloc
from contextlib import closing
from itertools import count
from types import SimpleNamespace
from uuid import uuid4

import msgspec
import numpy as np
import pytest
from filelock import FileLock

from scrapy_freshness.errors import StoreError
from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.model.state import unpack
from scrapy_freshness.pages import format_1, migration
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.stores import MEMORY, backup, open_store, values
from scrapy_freshness.stores.protocol import MIGRATION, UNMIGRATED, Write
from scrapy_freshness.stores.redis.servers import Servers
from tests.migration import old, shop
from tests.stores.files import as_reader, modes
from tests.stores.pages import Interrupted, Interrupting, contents

FORK = multiprocessing.get_context("fork")
STORED = {emit: old.contents(emit) for emit in ("all", "changed")}
KEYS = {
    Record.load(record).url.removeprefix(shop.BASE): key
    for key, record in STORED["all"].parts["record"].items()
}


@pytest.fixture(params=["sqlite", "redis_server", "cluster"])
def old_store(request, tmp_path):
    """Makes a store of format 1, in which a dead worker may hold pages."""

    def make(emit="changed", held=()):
        if request.param == "sqlite":
            root = old.unpack(tmp_path / str(uuid4()))
            with closing(sqlite3.connect(old.database(root, emit))) as db, db:
                db.executemany("INSERT INTO leases VALUES (?, 7)", [(k - 2**63,) for k in held])
            return str(root), emit
        server = old.OnRedis(request.getfixturevalue(request.param), str(uuid4()), STORED[emit])
        for key in held:
            server.lease(7, key)
        return server.url, server.namespace

    return make


@pytest.fixture
def quick_turns(monkeypatch):
    monkeypatch.setattr(migration, "_BATCH", 6)
    monkeypatch.setattr(migration, "_POLL_SECONDS", 0.005)
    monkeypatch.setattr(migration, "_TURN_SECONDS", 0.05)


def migrated(location, namespace):
    with closing(open_store(location, namespace)) as store:
        migrate(store)
        return contents(store), store.queued(), store.members().workers


def restored(store, emit):
    checked = backup.check(old.FILES / f"{emit}.backup")
    backup.restore(store, checked, replace=False, progress=lambda pages: None)
    return store


def summary(store, path):
    return Summary.load(store.read("summary", [KEYS[path]])[0])


def test_the_formats_differ_in_the_size_of_a_summary():
    assert old.SUMMARY.itemsize == format_1.SUMMARY.size != len(Summary().dump())


@pytest.mark.parametrize("emit", ["all", "changed"])
def test_all_that_was_learned_is_kept(old_store, connect, emit):
    migrate(store := connect(*old_store(emit)))
    (parts, tables), before = contents(store), STORED[emit]
    assert (parts["links"], parts["response"]) == (before.parts["links"], {})
    assert len(parts["summary"]) == len(KEYS) == 16
    for path, key in KEYS.items():
        page, (row,) = (
            summary(store, path),
            np.frombuffer(before.parts["summary"][key], old.SUMMARY),
        )
        for name in set(old.SUMMARY.names) & set(page.__struct_fields__) - {"spec", "flags"}:
            assert getattr(page, name) == (row[name].tobytes() if name == "history" else row[name])
        assert (page.series, page.spec, page.dictionary) == (0, 0, 0)
        assert (page.obstacle, page.reason) == (FetchReason.NOT_STORED, FetchReason.PLANNED)
        is_list = path == "/" or path.startswith("/list/")
        flags = Flag.HAS_LINKS | Flag.LISTS | Flag.EVER_REQUESTS if is_list else Flag.EVER_ITEMS
        flags |= {"/": Flag.START, "/offer": Flag.IDLE}.get(path, 0)
        assert page.flags & ~(Flag.FIRST | Flag.CHANGED) == flags | Flag.SEEN | Flag.HAS_REQUEST
        assert page.items == (not is_list)
        record = Record.load(before.parts["record"][key])
        assert Record.load(parts["record"][key]) == msgspec.structs.replace(record, version=0)

    assert tables.keys() == before.tables.keys() - {"starts", "idle"}
    for table in {"runs", "deliveries"} & tables.keys():
        assert tables[table] == before.tables[table]
    del tables["state"]["unlinked pages"]
    assert tables["state"] == {n: v for n, v in before.tables["state"].items() if n != "unlinked"}
    assert Unlinked(store, 0).rows["key"].tolist() == [KEYS[f"/p/{shop.UNLINKED}"]]
    assert unpack(values.load_large(store, "model"))
    assert ImportedWeights.shared(store).refresh()
    for name, data in before.tables["importance"].items():
        if ":" in name:
            assert values.load_large(store, name.partition(":")[0], "importance") == data
    if emit == "changed":
        assert str(summary(store, f"/p/{shop.UNCONFIRMED}").delivery) in tables["deliveries"]


@pytest.mark.parametrize("emit", ["all", "changed"])
def test_a_backup_gives_the_same_as_its_store(connect, store_location, tmp_path, emit):
    migrate(store := restored(connect(store_location), emit))
    assert contents(store) == migrated(str(old.unpack(tmp_path)), emit)[0]


def test_with_nothing_to_do_it_takes_one_read(old_store, connect):
    migrate(store := connect(*old_store()))
    for current in store, connect(MEMORY):
        migrate(Interrupting(current, 1))


def test_a_page_that_an_old_worker_died_with_goes_first(old_store, connect):
    migrate(store := connect(*old_store(held=[KEYS["/p/5"]])))
    assert [path for path in KEYS if summary(store, path).has(Flag.INTERRUPTED)] == ["/p/5"]


def test_corrupt_pages_and_values_do_not_stop_it(connect):
    store = restored(connect(MEMORY), "all")
    store.restore([Write(KEYS["/p/1"], summary=b"cut"), Write(KEYS["/p/2"], record=b"\xc1")])
    store.restore([Write(1, summary=b"\xff" * old.SUMMARY.itemsize), Write(2, record=b"alone")])
    store.put("state", {"unlinked": b"\xc1"})
    store.put("idle", {"no key": b""})
    store.put("importance", {"imported weights": b"404"})
    migrate(store)
    assert [path for path in KEYS if not summary(store, path)] == ["/p/1"]
    assert summary(store, "/p/2").items == 1
    assert ImportedWeights.shared(store).refresh() is None
    assert {"idle", MIGRATION[0]}.isdisjoint(store.tables())


@pytest.mark.usefixtures("quick_turns")
def test_a_failure_at_any_call_is_made_up_for(old_store):
    held = [KEYS["/p/5"]]
    expected = migrated(*(place := old_store(held=held)))
    for calls in count(step=5 if "cluster" in place[0] else 1):
        with closing(open_store(*(place := old_store(held=held)))) as store:
            try:
                migrate(Interrupting(store, calls))
                break
            except Interrupted:
                pass
        assert migrated(*place) == expected, calls
    assert calls > 30


def test_a_kill_at_any_sql_statement_of_the_switch_is_made_up_for(tmp_path):
    def upgrade(root, statements):
        left, connect = iter(range(statements)), sqlite3.connect

        def trace(statement):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        def traced(*arguments, **options):
            (db := connect(*arguments, **options)).set_trace_callback(trace)
            return db

        sqlite3.connect = traced
        migrated(root, "all")

    expected = migrated(str(old.unpack(tmp_path)), "all")
    for statements in [*range(20), *range(20, 150, 13)]:
        root = str(old.unpack(tmp_path / str(statements)))
        (process := FORK.Process(target=upgrade, args=(root, statements))).start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert migrated(root, "all") == expected, statements


def test_a_failure_at_any_request_of_the_switch_is_made_up_for(cluster, tmp_path, monkeypatch):
    expected, run = migrated(str(old.unpack(tmp_path)), "all"), Servers.run
    for calls in count():
        server = old.OnRedis(cluster, str(uuid4()), STORED["all"])
        failing = Interrupting(SimpleNamespace(location="", run=run), calls)
        with monkeypatch.context() as patch:
            patch.setattr(Servers, "run", lambda *a, failing=failing, **o: failing.run(*a, **o))
            try:
                open_store(server.url, server.namespace).close()
                break
            except Interrupted:
                pass
        assert server.has_items or server.format == b"2"
        assert migrated(server.url, server.namespace) == expected, calls
        assert (server.format, server.has_items) == (b"2", False)
    assert calls > 4


@pytest.mark.usefixtures("quick_turns")
def test_processes_that_start_together_all_succeed(old_store):
    expected, place, barrier = migrated(*old_store()), old_store(), FORK.Barrier(3)

    def upgrade():
        barrier.wait()
        assert migrated(*place)[0] == expected[0]

    processes = [FORK.Process(target=upgrade) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert migrated(*place) == expected


@pytest.mark.usefixtures("quick_turns")
@pytest.mark.parametrize("calls", range(1, 50, 2))
def test_a_process_that_stood_still_undoes_nothing(redis_server, connect, namespace, calls):
    old.OnRedis(redis_server, namespace, STORED["all"])
    slow, other, crawled = connect(redis_server.url), connect(redis_server.url), []

    def overtake():
        migrate(other)
        other.restore([Write(key, Summary(run=9).dump(), b"newer") for key in KEYS.values()])
        values.save_large(other, "unlinked pages", b"newer")
        values.save_large(other, "link weights", b"newer", "importance")
        crawled.append(contents(other))

    migrate(Interrupting(slow, calls, overtake))
    assert crawled == [contents(slow)]


def test_an_old_worker_on_sqlite_is_waited_for_and_then_kept_out(connect, tmp_path):
    path = old.database(root := old.unpack(tmp_path), "all")
    join = "INSERT INTO workers (id, seen, info) VALUES (7, 0, x'')"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        with FileLock(path.with_name("worker-7.lock")):
            db.execute(join)
            before = list(db.iterdump())
            with pytest.raises(StoreError, match=r"1 worker.* earlier .* stop them"):
                connect(root, "all")
            assert list(db.iterdump()) == before
        connect(root, "all")
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        with pytest.raises(sqlite3.OperationalError):
            db.execute(join)


@pytest.mark.parametrize("kind", ["redis_server", "cluster"])
def test_an_old_worker_on_redis_is_waited_for_and_then_kept_out(kind, request, connect, namespace):
    server = old.OnRedis(request.getfixturevalue(kind), namespace, STORED["all"])
    server.beat(7, 60)
    with pytest.raises(StoreError, match=r"1 worker.* earlier .* stop them"):
        connect(server.url)
    assert (server.format, server.has_items) == (b"1", True)
    server.beat(7, -1)
    connect(server.url)
    assert server.format == b"2"
    assert "WRONGTYPE" in str(server.beat(8, 60))


def test_an_old_store_becomes_private(connect, tmp_path):
    root = old.unpack(tmp_path)
    assert (False, 0o644) in modes(root)
    for emit in STORED:
        migrate(connect(root, emit))
    assert modes(root) == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("begun", [False, True])
def test_a_read_only_store_is_upgraded_in_a_copy(tmp_path, begun):
    path = old.database(root := old.unpack(tmp_path), "all")
    if begun:
        open_store(str(root), "all").close()
    before = path.read_bytes()
    code = f"""
from scrapy_freshness.errors import StoreError
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.pages.page import Summary
from scrapy_freshness.stores import open_store
migrate(store := open_store({str(root)!r}, "all", create=False))
print(sum(bool(Summary.load(data)) for batch in store.scan("summary") for _, data in batch))
try:
    store.delete([1])
except StoreError as error:
    print("not writable" in str(error))
"""
    assert as_reader(root, code).split() == ["16", "True"]
    assert path.read_bytes() == before


def test_memory_does_not_grow_with_the_pages(connect, tmp_path):
    parts, peaks = [STORED["all"].parts[part][KEYS["/p/1"]] for part in old.PARTS[:2]], []
    for pages in 4000, 12_000:
        store = connect(tmp_path, str(pages))
        store.restore([Write(key, *parts) for key in range(pages)])
        store.put("idle", dict.fromkeys(map(str, range(pages)), b""))
        store.put(MIGRATION[0], {MIGRATION[1]: UNMIGRATED})
        tracemalloc.start()
        migrate(store)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert Summary.load(store.read("summary", [pages - 1])[0]).has(Flag.IDLE)
    assert peaks[1] < 1.2 * peaks[0]
