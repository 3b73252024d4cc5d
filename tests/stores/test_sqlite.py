import math
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from scrapy_freshness.errors import StoreError
from scrapy_freshness.stores import MEMORY, NoNamespaceError, namespaces
from scrapy_freshness.stores.protocol import RECLAIMED, Write
from scrapy_freshness.stores.sqlite import pages
from tests.stores.files import as_reader, modes
from tests.stores.pages import contents, join, keys, page, save

PRELUDE = """
import os, sys
from scrapy_freshness.errors import *
from scrapy_freshness.stores import open_store
from scrapy_freshness.stores.protocol import Write
location, namespace = sys.argv[1:]
worker = os.getpid()
"""


@pytest.fixture
def process(tmp_path, namespace):
    """Runs code in another process, on this test's store."""

    @contextmanager
    def run(code):
        command = [sys.executable, "-uc", PRELUDE + code, tmp_path, namespace]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            try:
                yield child
            finally:
                child.kill()

    return run


def database(folder):
    return next(Path(folder).glob("*/pages.sqlite3"))


def test_a_killed_worker_is_dead_at_once_and_a_silent_one_lives(process, connect, tmp_path):
    store = connect(tmp_path)
    save(store, [page(1)])
    code = """
import time
store = open_store(location, namespace)
store.beat(worker, b"", 0.001)
store.lease(worker, [1])
print("redis" in sys.modules)
time.sleep(60)
"""
    with process(code) as child:
        assert child.stdout.readline() == "False\n"
        time.sleep(0.01)
        assert [worker.id for worker in store.members().workers] == [1, child.pid]
        assert store.lease(1, [1]) == [None]
    assert [worker.id for worker in store.members().workers] == [1]
    assert [(page.key, page.due) for page in store.claim(1, 5, 0.0)] == [(1, RECLAIMED)]
    assert [lock.name for lock in tmp_path.glob("*/worker-*")] == ["worker-1.lock"]


def test_processes_killed_while_writing_leave_whole_pages(process, connect, tmp_path):
    code = """
store = open_store(location, namespace)
store.beat(worker, b"", 60)
while True:
    data = os.urandom(300)
    held = [page.key for page in store.lease(worker, range(data[0], data[0] + 50)) if page]
    assert all(store.commit(worker, [Write(key, data, data, data, data) for key in held]))
    print("wrote")
"""
    rng = random.Random(3)
    for _ in range(3):
        with process(code) as one, process(code) as two:
            assert one.stdout.readline() == two.stdout.readline() == "wrote\n"
            time.sleep(rng.uniform(0, 0.2))
            assert one.poll() is two.poll() is None
    summary, *others = contents(connect(tmp_path))[0].values()
    assert summary
    assert others == [summary] * 3
    with closing(sqlite3.connect(database(tmp_path))) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_child_does_not_keep_the_lock_of_a_killed_writer(process, connect, tmp_path):
    code = """
import signal, time
store = open_store(location, namespace)
if not os.fork():
    print(os.getpid())
    time.sleep(60)
    os._exit(0)
class Fatal(str):
    def encode(self, **options):
        os.kill(worker, signal.SIGKILL)
store.put("table", {Fatal(): b""})
"""
    with process(code) as parent:
        orphan = int(parent.stdout.readline())
        try:
            assert parent.wait() == -signal.SIGKILL
            assert connect(tmp_path).swap("table", "name", None, b"written")
        finally:
            os.kill(orphan, signal.SIGKILL)


def test_a_full_disk_passes_and_harms_nothing(process, connect, tmp_path):
    save(store := connect(tmp_path), [page(1)])
    code = """
from resource import *
store = open_store(location, namespace)
store.beat(worker, b"", 60)
store.lease(worker, [1, 2])
writes = [Write(1, b"new"), Write(2, b"large", response=bytes(5_000_000))]
limits = getrlimit(RLIMIT_FSIZE)
setrlimit(RLIMIT_FSIZE, (1_000_000, limits[1]))
try:
    store.commit(worker, writes)
except StoreUnavailableError as error:
    print(error)
print(store.read("summary", [1, 2]))
setrlimit(RLIMIT_FSIZE, limits)
print(store.commit(worker, writes))
"""
    with process(code) as child:
        error, untouched, retried = child.stdout.read().splitlines()
    assert "full" in error
    assert (untouched, retried) == ("[b'summary 1 v1', None]", "[True, True]")
    assert store.read("summary", [1, 2]) == [b"new", b"large"]


def test_without_create_nothing_is_made(connect, tmp_path):
    with pytest.raises(NoNamespaceError) as absent:
        connect(tmp_path / "store", create=False)
    assert absent.value.known == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("below", ["", "deeper"])
def test_a_file_in_place_of_the_folder(connect, tmp_path, below):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="a file in place of a folder"):
        connect(tmp_path / "file" / below)


def test_a_folder_that_is_not_writable(connect, tmp_path):
    tmp_path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may write anywhere.
    try:
        with pytest.raises(StoreError, match=r"not writable.*FRESHNESS_STORE"):
            connect(tmp_path / "store")
    finally:
        os.seteuid(user)


def test_a_damaged_database_spares_the_other_namespaces(connect, tmp_path, namespace):
    connect(tmp_path).close()
    database(tmp_path).write_text("not a database " * 100)
    (tmp_path / "stray").mkdir()
    with pytest.raises(StoreError, match="damaged or not a database"):
        connect(tmp_path)
    assert connect(tmp_path, "other").namespaces() == ["other", namespace]


def test_a_newer_format_is_refused(connect, tmp_path):
    connect(tmp_path).close()
    with closing(sqlite3.connect(database(tmp_path))) as db:
        db.execute("PRAGMA user_version = 4")
    with pytest.raises(StoreError, match=r"format 4.*upgrade"):
        connect(tmp_path)


def test_an_old_library_is_named(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.22.0")
    with pytest.raises(StoreError, match=r"has SQLite 3\.22\.0.*needs 3\.24"):
        connect(tmp_path / "store")
    assert list(tmp_path.iterdir()) == []


def test_only_its_owner_can_read_a_store(connect, tmp_path):
    save(connect(root := tmp_path / "store"), [page(1)])
    assert {path.name for path in root.rglob("*")} >= {"pages.sqlite3-wal", "worker-1.lock"}
    assert modes(root) == {(True, 0o700), (False, 0o600)}


def test_a_folder_that_holds_other_things_keeps_its_permissions(connect, tmp_path):
    (tmp_path / "notes").touch()
    tmp_path.chmod(0o755)
    connect(tmp_path)
    assert tmp_path.stat().st_mode & 0o777 == 0o755
    assert modes(database(tmp_path).parent) == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("running", [False, True])
def test_a_read_only_store_can_be_read(connect, namespace, running, tmp_path):
    save(store := connect(tmp_path), [page(1), page(2)])
    store.put("table", {"name": b"data"})
    store.lease(1, [1])
    if not running:
        store.leave(1)
        store.close()
    code = f"""
from scrapy_freshness.errors import StoreError
from scrapy_freshness.stores import open_store
store = open_store({str(tmp_path)!r}, {namespace!r}, create=False)
print(store.count(), store.get("table", ["name"]), len(store.members().workers), store.queued()[0])
for write in lambda: store.delete([1]), lambda: open_store(store.location, {namespace!r}):
    try:
        write()
    except StoreError as error:
        print("not writable" in str(error))
"""
    facts, *refused = as_reader(tmp_path, code).splitlines()
    assert facts == f"2 [b'data'] {int(running)} {int(not running)}"
    assert refused == ["True", "True"]


def test_a_small_store_stays_small(connect, tmp_path):
    rng = random.Random(0)
    writes = [
        Write(rng.getrandbits(64), *map(rng.randbytes, (200, 700, 80, rng.randint(1000, 3000))))
        for _ in range(250)
    ]
    save(store := connect(tmp_path), writes)
    for _ in range(300):
        save(store, [Write(write.key, write.summary) for write in writes])
        store.leave(1)
    store.close()
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) < 5000 * len(writes)


def test_old_changes_are_forgotten(connect, monkeypatch):
    monkeypatch.setattr(pages, "REMEMBERED_CHANGES", 10)
    store = connect(MEMORY)
    old = store.mark()
    store.restore([Write(key, b"s") for key in range(8)])
    recent = store.mark()
    store.restore([Write(key, b"s") for key in range(8, 16)])
    assert store.changes(old) is None
    assert store.changes(recent)[0] == list(range(8, 16))


def test_a_store_in_memory_is_private_and_leaves_no_file(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(store := connect(MEMORY), [page(1)])
    join(store, 2)
    store.lease(1, [1])
    store.leave(1)
    assert keys(store.claim(2, 1, math.inf)) == [1]
    assert connect(MEMORY).count() == 0
    assert namespaces(MEMORY) == list(tmp_path.iterdir()) == []
