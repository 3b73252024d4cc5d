"""What becomes of the stores and backups that earlier releases wrote."""

import multiprocessing
import os
import signal
import sqlite3
import tracemalloc
from contextlib import closing, suppress
from itertools import count
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from filelock import FileLock

from scrapy_freshness.errors import StoreError
from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.model.state import unpack
from scrapy_freshness.pages import format_1, format_2, migration
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.stores import MEMORY, backup, open_store, values
from scrapy_freshness.stores.protocol import FORMAT, MIGRATION, RECLAIMED, SPREAD_TABLES, Write
from scrapy_freshness.stores.redis.servers import Servers
from scrapy_freshness.stores.sqlite import store as sqlite_store
from tests.migration import old, shop
from tests.migration.old import KEYS
from tests.stores.files import as_reader, modes
from tests.stores.pages import Interrupted, Interrupting, contents

FORK = multiprocessing.get_context("fork")

only_format_1 = pytest.mark.parametrize("release", [old.ONE], ids=str)
only_format_2 = pytest.mark.parametrize("release", [old.TWO], ids=str)
only_on_sqlite = pytest.mark.parametrize("kind", ["sqlite"])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(migration, "_BATCH", 6)


def migrated(stored):
    with closing(open_store(*stored.place)) as store:
        migrate(store)
        return contents(store), store.queued()


def busy(stored):
    """Give a store a queued page, and one that a worker died with."""
    stored.push(KEYS["/p/2"], 5.0)
    stored.lease(KEYS["/p/5"])
    return stored


def restored(store, release, name):
    checked = backup.check(release.files / f"{name}.backup")
    backup.restore(store, checked, replace=False, progress=lambda pages: None)
    return store


def summary(store, path):
    return Summary.load(store.read("summary", [KEYS[path]])[0])


def test_the_formats_differ_in_the_size_of_a_summary():
    sizes = [format_1.SUMMARY.size, format_2.SUMMARY.size]
    assert sizes == [old.ONE.summary.itemsize, old.TWO.summary.itemsize]
    assert len({*sizes, len(Summary().dump())}) == 3


def test_all_that_was_learned_is_kept(release, old_store, connect):
    migrate(store := connect(*old_store("changed").place))
    (parts, tables), before = contents(store), old.contents(release, "changed")
    assert parts["links"] == before.parts["links"]
    assert parts["response"] == before.parts.get("response", {})
    assert len(parts["summary"]) == len(KEYS) == 16
    for path, key in KEYS.items():
        page = summary(store, path)
        row = np.frombuffer(before.parts["summary"][key], release.summary)[0]
        for name in set(row.dtype.names) & set(page.__struct_fields__) - {"flags"}:
            assert getattr(page, name) == row[name].item()
        is_list = path == "/" or path.startswith("/list/")
        flags = Flag.HAS_LINKS | Flag.EVER_REQUESTS if is_list else Flag.EVER_ITEMS
        assert page.role == (Role.LIST if is_list else Role.LEAF)
        flags |= {"/": Flag.START, "/offer": Flag.IDLE}.get(path, 0)
        assert page.flags & ~(Flag.FIRST | Flag.CHANGED | Flag.HAS_REQUEST) == flags | Flag.SEEN
        record = Record.load(before.parts["record"][key])
        assert (page.items, page.has(Flag.HAS_REQUEST)) == (not is_list, bool(record.request))
        if release == old.ONE:
            assert (page.obstacle, page.reason) == (FetchReason.NOT_STORED, FetchReason.PLANNED)
            record = msgspec.structs.replace(record, version=0)
        assert Record.load(parts["record"][key]) == record

    assert str(summary(store, f"/p/{shop.UNCONFIRMED}").delivery) in tables["deliveries"]
    assert Unlinked(store, 0).rows["key"].tolist() == [KEYS[f"/p/{shop.UNLINKED}"]]
    assert unpack(values.load_large(store, "model"))
    assert ImportedWeights.shared(store).refresh()
    for delivery in before.tables["deliveries"]:
        assert tables.pop(f"delivery {delivery}") == {"any": b""}
    if release == old.TWO:
        assert tables == before.tables
        return
    assert tables.keys() == before.tables.keys() - {"starts", "idle"}
    assert all(tables[table] == before.tables[table] for table in ("runs", "deliveries"))
    del tables["state"]["unlinked pages"]
    assert tables["state"] == {n: v for n, v in before.tables["state"].items() if n != "unlinked"}
    for name, data in before.tables["importance"].items():
        if ":" in name:
            assert values.load_large(store, name.partition(":")[0], "importance") == data


def test_the_queue_and_a_dead_workers_pages_are_left_to_the_next_crawl(old_store, connect):
    migrate(store := connect(*busy(old_store()).place))
    claimed = [(page.key, page.due) for page in store.claim(1, 10, 10.0)]
    assert claimed == [(KEYS["/p/5"], RECLAIMED), (KEYS["/p/2"], 5.0)]


def test_a_backup_gives_the_same_as_its_store(release, connect, store_location, tmp_path):
    migrate(store := restored(connect(store_location), release, "changed"))
    assert contents(store) == migrated(old.OnSqlite(release, "changed", tmp_path / "old"))[0]


def test_a_verb_that_runs_during_an_import_leaves_no_page_unconverted(release, connect):
    store = connect(MEMORY)
    restore = store.restore

    def restore_after_a_verb(writes):
        store.restore = restore
        migrate(store)
        restore(writes)

    store.restore = restore_after_a_verb
    migrate(restored(store, release, "all"))
    assert all(summary(store, path) for path in KEYS)


@only_on_sqlite
def test_with_nothing_to_do_it_takes_one_read(old_store, connect):
    migrate(store := connect(*old_store().place))
    for current in store, connect(MEMORY):
        migrate(Interrupting(current, 1))


def test_corrupt_pages_and_values_do_not_stop_it(release, connect):
    store = restored(connect(MEMORY), release, "all")
    store.restore([Write(KEYS["/p/1"], summary=b"cut"), Write(KEYS["/p/2"], record=b"\xc1")])
    store.restore(
        [Write(1, b"\xff" * release.summary.itemsize, links=b"odd"), Write(2, None, b"r")]
    )
    store.put("state", {"unlinked": b"\xc1"})
    store.put("idle", {"no key": b""})
    store.put("importance", {"imported weights": b"404"})
    migrate(store)
    assert [path for path in KEYS if not summary(store, path)] == ["/p/1"]
    assert summary(store, "/p/2").items == 1
    assert ImportedWeights.shared(store).refresh() is None
    assert {"idle", MIGRATION[0]}.isdisjoint(store.tables())


@only_format_1
@pytest.mark.parametrize("stage", [b"format 1", b"pages"])
def test_an_upgrade_to_format_2_that_was_cut_short_is_finished(old_store, stage):
    (stored := old_store()).switch_to_format_2(stage)
    before, key = old.contents(old.ONE, "all").parts, KEYS["/p/1"]
    done = format_1.convert_page(Write(key, before["summary"][key], before["record"][key]), idle=0)
    stored.write("summary", key, done.summary)
    stored.write("record", key, done.record)
    stored.lease(KEYS["/p/5"])  # in the second stage by the migration itself, not by a crawl
    queue = (0, None) if stage == b"pages" else (1, RECLAIMED)
    assert migrated(stored) == (migrated(old_store())[0], queue)


def test_a_failure_at_any_call_is_made_up_for(old_store, kind):
    expected = migrated(busy(old_store()))
    for calls in count(step={"sqlite": 1, "redis_server": 3, "cluster": 7}[kind]):
        stored = busy(old_store())
        with closing(open_store(*stored.place)) as store, suppress(Interrupted):
            migrate(Interrupting(store, calls))
            break
        assert migrated(stored) == expected, calls
    assert calls > 20


@only_on_sqlite
def test_a_kill_at_any_sql_statement_of_the_switch_is_made_up_for(old_store):
    def upgrade(stored, statements):
        left, connect = iter(range(statements)), sqlite3.connect

        def trace(statement):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        def traced(*arguments, **options):
            (db := connect(*arguments, **options)).set_trace_callback(trace)
            return db

        sqlite3.connect = traced
        migrated(stored)

    expected = migrated(old_store())
    for statements in [*range(7, 18), *range(18, 110, 13)]:  # the first only read or configure
        (process := FORK.Process(target=upgrade, args=(stored := old_store(), statements))).start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert migrated(stored) == expected, statements


@pytest.mark.parametrize("kind", ["cluster"])
def test_a_failure_at_any_request_of_the_switch_is_made_up_for(old_store, monkeypatch):
    expected, run = migrated(old_store()), Servers.run
    for calls in count(1):
        stored, failing = old_store(), Interrupting(SimpleNamespace(location="", run=run), calls)
        with monkeypatch.context() as patch, suppress(Interrupted):
            patch.setattr(Servers, "run", lambda *a, failing=failing, **o: failing.run(*a, **o))
            open_store(*stored.place).close()
            break
        assert stored.has_items or stored.format > 1
        assert migrated(stored) == expected, calls
        assert (stored.format, stored.has_items) == (FORMAT, False)
    assert calls > 5


@only_format_2
@pytest.mark.parametrize("kind", ["cluster"])
def test_a_process_that_stood_still_in_the_switch_leaves_the_ledger_alone(old_store, monkeypatch):
    def overtake():
        patch.undo()
        with closing(open_store(*stored.place)) as store:
            for table in SPREAD_TABLES:
                assert dict(store.entries(table)) == before[table]
                assert store.get(table, list(before[table])) == list(before[table].values())
                store.put(table, dict.fromkeys(before[table]))
        crawled.append(True)

    before, run = old.contents(old.TWO, "all").tables, Servers.run
    for calls in count(1):
        stored, crawled = old_store(), []
        late = Interrupting(SimpleNamespace(location="", run=run), calls, overtake)
        with monkeypatch.context() as patch:
            patch.setattr(Servers, "run", lambda *a, late=late, **o: late.run(*a, **o))
            store = open_store(*stored.place)
        with closing(store):
            if not crawled:
                break
            assert set(store.tables()).isdisjoint(SPREAD_TABLES), calls
    assert calls > 8


def test_processes_that_start_together_all_succeed(old_store):
    expected, stored, barrier = migrated(busy(old_store())), busy(old_store()), FORK.Barrier(3)

    def upgrade():
        barrier.wait()
        (parts, _), queue = migrated(stored)
        assert (parts, queue) == (expected[0][0], expected[1])

    processes = [FORK.Process(target=upgrade) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert migrated(stored) == expected


def test_a_process_that_stood_still_undoes_nothing(release, connect):
    def overtake():
        migrate(store)
        store.restore([Write(key, Summary(run=9).dump(), b"newer") for key in KEYS.values()])
        store.push({KEYS["/p/2"]: 5.0})
        values.save_large(store, "unlinked pages", b"newer")
        values.save_large(store, "link weights", b"newer", "importance")
        crawled.append((contents(store), store.queued()))

    for calls in count(1):
        store, crawled = restored(connect(MEMORY), release, "all"), []
        migrate(Interrupting(store, calls, overtake))
        if not crawled:
            break
        assert crawled == [(contents(store), store.queued())], calls
    assert calls > 20


@only_on_sqlite
def test_an_old_worker_on_sqlite_is_waited_for_and_then_kept_out(release, old_store, connect):
    stored = old_store()
    join = f"INSERT INTO {release.sqlite_workers} (id, seen, info) VALUES (7, 0, x'')"
    with closing(sqlite3.connect(stored.path, isolation_level=None)) as db:
        with FileLock(stored.path.with_name("worker-7.lock")):
            db.execute(join)
            before = list(db.iterdump())
            with pytest.raises(StoreError, match=r"1 worker.* earlier .* stop them"):
                connect(*stored.place)
            assert list(db.iterdump()) == before
        connect(*stored.place)
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT,)
        with pytest.raises(sqlite3.OperationalError):
            db.execute(join)


@pytest.mark.parametrize("kind", ["redis_server", "cluster"])
def test_an_old_worker_on_redis_is_waited_for_and_then_kept_out(release, old_store, connect):
    (stored := busy(old_store())).beat(60)
    with pytest.raises(StoreError, match=r"1 worker.* earlier .* stop them"):
        connect(*stored.place)
    assert (stored.format, stored.has_items) == (release.number, release == old.ONE)
    stored.beat(-1)
    store = connect(*stored.place)
    assert stored.format == FORMAT
    assert "WRONGTYPE" in str(stored.beat(60))
    assert store.commit(old.DEAD_WORKER, [Write(KEYS["/p/5"], b"too late")]) == [False]


def test_a_store_of_format_1_becomes_private(connect, tmp_path):
    root = old.unpack(old.ONE, tmp_path)
    assert (False, 0o644) in modes(root)
    for name in "all", "changed":
        migrate(connect(root, name))
    assert modes(root) == {(True, 0o700), (False, 0o600)}


@only_on_sqlite
@pytest.mark.parametrize(("release", "begun"), [(old.ONE, False), (old.TWO, True)], ids=str)
def test_a_read_only_store_is_upgraded_in_a_copy(old_store, begun):
    stored = old_store()
    if begun:
        open_store(*stored.place).close()
    before = stored.path.read_bytes()
    code = f"""
from scrapy_freshness.errors import StoreError
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.pages.page import Summary
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.stores import open_store
migrate(store := open_store(*{stored.place!r}, create=False))
print(sum(bool(Summary.load(data)) for batch in store.scan("summary") for _, data in batch))
try:
    store.delete([1])
except StoreError as error:
    print("not writable" in str(error))
"""
    assert as_reader(stored.root, code).split() == ["16", "True"]
    assert stored.path.read_bytes() == before


def test_memory_does_not_grow_with_the_pages(connect, monkeypatch):
    monkeypatch.setattr(migration, "_BATCH", 100)
    monkeypatch.setattr(sqlite_store, "_BATCH", 200)
    stored = old.contents(old.ONE, "all").parts
    parts = [stored[part][KEYS["/p/1"]] for part in ("summary", "record")]

    def peak(pages):
        store = connect(MEMORY)
        store.restore([Write(key, *parts) for key in range(pages)])
        store.put("idle", dict.fromkeys(map(str, range(pages)), b""))
        store.put(MIGRATION[0], {MIGRATION[1]: b""})
        tracemalloc.start()
        migrate(store)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert Summary.load(store.read("summary", [pages - 1])[0]).has(Flag.IDLE)
        return most

    # The lesser of two leaves out what the interpreter happens to allocate once.
    assert min(peak(2400), peak(2400)) < 1.5 * min(peak(600), peak(600))
