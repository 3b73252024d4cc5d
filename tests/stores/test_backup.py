import gzip
import random
from contextlib import closing

import pytest

from scrapy_freshness.errors import InputError, StoreError, StoreUnavailableError
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.stores import MEMORY, backup, namespaces
from scrapy_freshness.stores.encoding import BATCH_BYTES
from scrapy_freshness.stores.protocol import Write
from tests.crawling import Crawls
from tests.servers import RedisServer
from tests.stores.pages import contents, page, save
from tests.website import Site


@pytest.fixture
def source(connect):
    store = connect(MEMORY)
    store.restore([*map(page, [*range(600), 2**64 - 1]), Write(700, b"only a summary")])
    store.put("deliveries", {"7": b"undelivered", "\udcff": b""})
    store.put("plan", {"rates": random.Random(0).randbytes(1_100_000), "threshold": b"1"})
    return store


@pytest.fixture
def path(source, tmp_path):
    backup.export(source, "shop", tmp_path / "shop.backup", ignore)
    return tmp_path / "shop.backup"


def ignore(pages):
    pass


def load(store, path, replace=False):
    backup.restore(store, backup.check(path), replace=replace, progress=ignore)


def test_a_backup_moves_to_any_store_and_back(source, path, store, connect):
    load(store, path)
    assert contents(store) == contents(source)
    backup.export(store, "shop", path, ignore)
    load(back := connect(MEMORY), path)
    assert contents(back) == contents(source)


def test_only_replace_overwrites_and_never_under_a_worker(source, path, connect, store_location):
    store = connect(store_location)
    save(store, [page(9000)])
    store.put("old", {"a": b"1"})
    before = contents(store)
    with pytest.raises(InputError, match="1 running worker"):
        load(store, path, replace=True)
    store.leave(1)
    with pytest.raises(InputError, match="--replace"):
        load(store, path)
    assert contents(store) == before
    load(store, path, replace=True)
    assert contents(store) == contents(source)


def test_an_export_beside_a_crawl_loses_no_undelivered_version(source, connect, tmp_path):
    def crawl(pages):
        if source.read("summary", [0]) != [None]:
            source.put("deliveries", {"7": None, "1": b"undelivered"})
            save(source, [page(1, version=2)])
            source.delete([0])

    backup.export(source, "shop", tmp_path / "live", crawl)
    load(copy := connect(MEMORY), tmp_path / "live")
    assert contents(copy)[0] == contents(source)[0]
    assert copy.get("deliveries", ["1", "7"]) == [b"undelivered", b"undelivered"]


def test_a_failed_export_leaves_the_last_backup(source, path):
    def fail(pages):
        raise StoreUnavailableError

    before = path.read_bytes()
    with pytest.raises(StoreUnavailableError):
        backup.export(source, "shop", path, fail)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_import_that_does_not_fit_leaves_no_half(source, connect, tmp_path):
    source.restore([Write(key, b"s", response=bytes(10_000)) for key in range(1000)])
    backup.export(source, "shop", tmp_path / "large", ignore)
    with RedisServer(tmp_path / "redis", "maxmemory 7mb") as server:
        store = connect(server.url)
        with pytest.raises(StoreError, match=r"out of memory.*import again"):
            load(store, tmp_path / "large")
        assert (store.count(), store.tables()) == (0, [])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a backup"),
        (lambda data: b"url,time,event\n", "not a backup"),
        (gzip.compress, "not a backup"),
        (lambda data: data.replace(b"backup 3", b"backup 4", 1), "format 4.*upgrade"),
        (lambda data: data[:26], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:-8] + bytes(8), "corrupt"),
        (lambda data: data + b"more", "corrupt"),
    ],
)
def test_a_damaged_file_is_named(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        backup.check(path)


def test_any_flipped_bit_is_noticed_or_harmless(connect, tmp_path):
    store, path = connect(MEMORY), tmp_path / "small"
    store.restore([page(1), page(2)])
    store.put("table", {"name": b"data"})
    backup.export(store, "shop", path, ignore)
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            load(copy := connect(MEMORY), path)
        except InputError:
            refused += 1
        else:
            migrate(copy)  # the format's number may have become an earlier one
            assert contents(copy) == contents(store)
    assert refused > 0.9 * len(whole)


def test_frames_are_bounded_by_bytes(connect, tmp_path):
    store = connect(MEMORY)
    store.restore([Write(key, b"s", response=bytes(1 << 20)) for key in range(10)])
    store.put("dictionaries", dict.fromkeys("abcdefghij", bytes(1 << 20)))
    backup.export(store, "shop", path := tmp_path / "large", ignore)
    frames, lengths = gzip.decompress(path.read_bytes().partition(b"\n")[2]), []
    while frames:
        lengths.append(int.from_bytes(frames[:4]))
        frames = frames[4 + lengths[-1] :]
    assert max(lengths) < 1.01 * BATCH_BYTES
    load(copy := connect(MEMORY), path)
    assert contents(copy) == contents(store)


def test_only_its_owner_can_read_a_backup(source, path):
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    backup.export(source, "shop", path, ignore)
    assert path.stat().st_mode & 0o777 == 0o600


def test_paths_that_cannot_be_used(source, tmp_path):
    for path, message in (tmp_path, "not a regular file"), (tmp_path / "a" / "b", "No such file"):
        with pytest.raises(InputError, match=message):
            backup.export(source, "shop", path, ignore)
        with pytest.raises(InputError, match=message):
            backup.check(path)


def test_the_commands_move_a_folder_to_redis(connect, namespace, redis_url, tmp_path):
    def freshness(location, *words, **settings):
        return crawls.command("freshness", *words, FRESHNESS_STORE=location, **settings)

    save(local := connect(tmp_path / "store"), [page(1), page(2)])
    stored = contents(local)
    local.close()  # a forked process must not inherit the connection
    with closing(Site()) as site, closing(Crawls(site, tmp_path, "store")) as crawls:
        exported = freshness("store", "export", "file", FRESHNESS_NAMESPACE=namespace)
        assert exported.log == f"Exported 2 pages of {namespace} to file\n"
        assert freshness(redis_url, "import", "file").log.startswith("Imported 2 pages")
        assert contents(connect(redis_url)) == stored

        (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-3])
        refused = freshness("elsewhere", "import", "shop", "file")
    assert (refused.exit_code, "cut short" in refused.log) == (1, True)
    assert namespaces(str(tmp_path / "elsewhere")) == []
