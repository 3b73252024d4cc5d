"""What is erased leaves no copy, and every other page stays readable."""

import random
import sqlite3
import threading
from contextlib import closing, suppress
from itertools import count

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.errors import StoreUnavailableError
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.pages.erasure import Erasure
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange, ResponseArchive, template_of, zstd
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import MEMORY
from scrapy_freshness.stores.protocol import Write
from scrapy_freshness.stores.sqlite import database, files

RECORD = Record("https://shop.example/", "parse")
FRAME = random.Random(0).randbytes(6000)
SOURCE = 3
"""The page that a template's first dictionary is made of."""
KEYS = range(1, 9)
OTHERS = [key for key in KEYS if key != SOURCE]


def mark(key):
    """What only this page holds. It does not compress, so it can be searched for in files."""
    return random.Random(key).randbytes(40)


def exchanges(key):
    return [Exchange(key, 200, {}, FRAME[:3000] + mark(key) + FRAME[3000:], "", {}, [])]


def packed(archive, key):
    response, number = archive.pack(exchanges(key), template_of(RECORD), key)
    return Write(key, Summary(dictionary=number).dump(), RECORD.dump(), response=response)


def fill(store, keys=KEYS, archive=None):
    archive = archive or ResponseArchive(store)
    store.restore(writes := [packed(archive, key) for key in keys])
    archive.confirm(writes)
    return archive


def forget(store, *keys):
    (erasure := Erasure(store, ResponseArchive(store))).note(keys)
    store.delete(keys)
    erasure.finish()


def copied(store):
    """The pages of which a dictionary is a copy."""
    contents = b"".join(zstd.decompress(data) for _, data in store.entries("dictionaries"))
    return [key for key in range(1, 30) if mark(key) in contents]


def readable(store):
    """The pages that a new process can unpack."""
    archive, stored = ResponseArchive(store), (row for b in store.scan("response") for row in b)
    return sorted(key for key, data in stored if archive.unpack(data) == exchanges(key))


def on_disk(folder, keys):
    data = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return [key for key in keys if mark(key) in data]


class Watched:
    """A store that calls `hook` before each call of its own."""

    def __init__(self, store, hook):
        self._store, self._hook = store, hook

    def __getattr__(self, name):
        self._hook(name)
        return getattr(self._store, name)


def before_call(number, action):
    calls = count()
    return lambda _: next(calls) == number and action()


def test_a_dictionary_goes_with_its_page_and_the_others_get_a_new_one(store):
    fill(store)
    assert copied(store) == [SOURCE]
    forget(store, SOURCE)
    (successor,) = copied(store)
    assert (successor in OTHERS, readable(store)) == (True, OTHERS)
    assert sum(len(data) < 200 for data in store.read("response", OTHERS)) == 3
    forget(store, *KEYS)
    assert store.tables() == []


def test_another_page_costs_no_repacking(connect):
    fill(store := connect(MEMORY))
    before = store.snapshot(KEYS[:-1])
    forget(store, KEYS[-1])
    assert (copied(store), store.snapshot(KEYS[:-1])) == ([SOURCE], before)


def test_the_copy_of_a_page_that_expired_goes_too(connect):
    fill(store := connect(MEMORY))
    store.delete([SOURCE])
    forget(store, 1)
    assert (SOURCE in copied(store), readable(store)) == (False, OTHERS[1:])


@pytest.mark.parametrize("lost", [["dictionary sources"], ["dictionary sources", "dictionary ids"]])
def test_a_dictionary_that_names_no_page_may_be_of_any(connect, lost):
    fill(store := connect(MEMORY))
    for table in lost:
        store.put(table, {name: None for name, _ in store.entries(table)})
    assert readable(store) == [*KEYS]
    forget(store, SOURCE)
    assert (SOURCE in copied(store), readable(store)) == (False, OTHERS)


def test_a_damaged_page_does_not_stand_in_the_way(connect):
    fill(store := connect(MEMORY))
    (response,) = store.read("response", [4])
    store.restore([Write(4, response=response[:-1]), Write(5, b"?"), Write(6, record=b"?")])
    forget(store, SOURCE)
    assert (SOURCE in copied(store), readable(store)) == (False, [1, 2, 6, 7, 8])


def test_an_interruption_anywhere_loses_no_page_and_is_made_good(connect):
    def interrupt():
        raise KeyboardInterrupt

    for step in count(2):  # the page is deleted by then
        fill(store := connect(MEMORY))
        with suppress(KeyboardInterrupt):
            forget(Watched(store, before_call(step, interrupt)), SOURCE)
            break
        assert readable(store) == OTHERS
        Erasure(store, ResponseArchive(store)).finish()
        assert (SOURCE in copied(store), readable(store)) == (False, OTHERS)
    assert step > 15


def test_a_worker_may_store_pages_with_its_cached_dictionary_at_any_moment(connect):
    for step in count():
        worker, done = fill(store := connect(MEMORY)), []

        def commit(store=store, worker=worker, done=done):
            done.append(fill(store, [5, 20], worker))

        forget(Watched(store, before_call(step, commit)), SOURCE)
        fill(store, [21], worker)
        expected = [*OTHERS, *[20] * len(done), 21]
        assert (SOURCE in copied(store), readable(store)) == (False, expected)
        if not done:
            break
    assert step > 15


def test_repacking_does_not_write_over_a_newer_response(store):
    def replace(name):
        if name == "restore":
            store.restore([Write(5, Summary(run=2).dump(), response=b"")])

    fill(store)
    forget(Watched(store, replace), SOURCE)
    assert readable(store) == [key for key in OTHERS if key != 5]


def test_a_response_that_was_read_before_its_dictionary_went_is_read_again(connect):
    fill(store := connect(MEMORY))
    (data,) = store.read("response", [5])
    forget(store, SOURCE)
    archive = ResponseArchive(store)
    assert (archive.unpack(data), archive.load(5, data)) == (None, exchanges(5))


def test_visits_that_span_the_erasure_do_not_make_the_new_dictionary_seem_unused(connect):
    fill(store := connect(MEMORY))
    summaries = store.read("summary", OTHERS)
    forget(store, SOURCE)
    store.restore(list(map(Write, OTHERS, summaries)))
    ResponseArchive(store).drop_unused(PageTable(store))
    assert readable(store) == OTHERS


@pytest.mark.parametrize("is_held", [False, True])
def test_a_page_is_erased_when_it_is_first_barred_for_a_secret(connect, is_held):
    fill(store := connect(MEMORY))
    store.beat(1, b"", 60)
    store.lease(1, [SOURCE] * is_held)
    calls = []
    frontier = Frontier(Context(Watched(store, calls.append), Config()))
    frontier.bar_replay(4, FetchReason.COOKIE)
    for _ in range(2):
        frontier.bar_replay(SOURCE, FetchReason.SECRET)
        frontier.leave(delivered=True, finished=True)
    assert (SOURCE in copied(store), readable(store)) == (False, OTHERS)
    assert calls.count("scrub") == 1


def test_sqlite_keeps_nothing_in_free_pages_or_its_log(connect, tmp_path):
    store, other, draw = connect(tmp_path), connect(tmp_path), random.Random(1)
    for key in draw.sample(range(400), 400):
        store.restore([Write(key, b"-", response=draw.randbytes(key * 30) + mark(key))])
    store.delete(range(200))
    store.restore([Write(key, response=b"replaced") for key in range(200, 300)])
    assert len(on_disk(tmp_path, range(300))) > 100
    store.scrub()
    assert on_disk(tmp_path, range(300)) == []
    assert len(on_disk(tmp_path, range(300, 400))) > 90
    assert other.count() == 200


def test_a_reader_puts_off_the_scrub_and_stops_no_crawl(connect, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(database, "_WAIT_SECONDS", 0.01)
    erasure = Erasure(store := connect(tmp_path), fill(store))
    with closing(sqlite3.connect(next(tmp_path.glob("*/pages.sqlite3")))) as reader:
        reader.executescript("BEGIN; SELECT * FROM response")
        with pytest.raises(StoreUnavailableError, match="locked by another process"):
            forget(store, SOURCE)
        erasure.attempt()
        assert "have yet to be erased" in caplog.text
    erasure.attempt()  # too soon after the last
    assert on_disk(tmp_path, [SOURCE]) == [SOURCE]
    erasure.attempt(is_last_chance=True)
    assert on_disk(tmp_path, [SOURCE]) == []


def test_writers_wait_as_long_as_a_rewrite_may_take(tmp_path):
    with closing(files.WriteLock(tmp_path, 0)) as one, closing(files.WriteLock(tmp_path, 0)) as two:
        one.__enter__()
        with pytest.raises(TimeoutError), two:
            pass
        with (tmp_path / files.DATABASE).open("wb") as sparse:
            sparse.truncate(10**8)
        (release := threading.Timer(0.1, one.__exit__)).start()
        with two:
            release.join()
