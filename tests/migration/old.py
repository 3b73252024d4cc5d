"""Lays out the stores in `format_1` and `format_2`, mostly without the code under test."""

import lzma
import sqlite3
import tarfile
import time
from contextlib import closing
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
import numpy as np
import redis

from scrapy_freshness.stores.redis.shards import Shard
from tests.migration import shop

DEAD_WORKER = 7


def _dtype(*groups):
    return np.dtype([(name, code) for names, code in groups for name in names.split()])


class Format(NamedTuple):
    number: int
    last_part: str
    sqlite_workers: str  # the table of the living workers
    redis_workers: str  # and their key
    summary: np.dtype

    @property
    def files(self):
        return Path(__file__).parent / f"format_{self.number}"

    def __str__(self):
        return f"format {self.number}"


_START = ("address parent landing", "<u8"), ("attempted", "<f8")
_MIDDLE = ("max_interval importance impact size", "<f4"), ("flags", "<u4"), ("depth", "<u2")
_SUMMARY_1 = _dtype(
    *_START,
    ("request options code request_code run worker delivery shape host", "<u4"),
    *_MIDDLE,
    ("failures", "u1"),
    ("history", "V110"),
)
_SUMMARY_2 = _dtype(
    *_START,
    ("series spec run worker delivery host dictionary", "<u4"),
    *_MIDDLE,
    ("items", "<u2"),
    ("failures reason obstacle", "u1"),
    ("history", "V110"),
)
ONE = Format(1, "items", "workers", "alive", _SUMMARY_1)
TWO = Format(2, "response", "members", "workers", _SUMMARY_2)


class Contents(NamedTuple):
    parts: dict  # part -> key -> data
    tables: dict  # table -> name -> data


@cache
def _archive(release):
    return lzma.decompress((release.files / "store.tar.xz").read_bytes())


def unpack(release, folder):
    with tarfile.open(fileobj=BytesIO(_archive(release))) as archive:
        archive.extractall(folder, filter="tar")
    return Path(folder, "store")


def database(root, name):
    return next(root.glob(f"{name}_*/pages.sqlite3"))


@cache
def contents(release, name):
    with (
        TemporaryDirectory() as folder,
        closing(sqlite3.connect(database(unpack(release, folder), name))) as db,
    ):
        parts = {
            part: {key + 2**63: data for key, data in db.execute(f"SELECT * FROM {part}")}
            for part in ("summary", "record", "links", release.last_part)
        }
        tables = {}
        for table, entry, data in db.execute("SELECT * FROM entries"):
            tables.setdefault(table.decode(), {})[entry.decode()] = data
    return Contents(parts, tables)


class OnSqlite:
    def __init__(self, release, name, folder):
        self.root = unpack(release, folder)
        self.place, self.path = (str(self.root), name), database(self.root, name)

    def run(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute(statement, values)

    def lease(self, key):
        self.run("INSERT INTO leases VALUES (?, ?)", key - 2**63, DEAD_WORKER)

    def push(self, key, due):
        self.run("INSERT INTO queue VALUES (?, ?)", key - 2**63, due)

    def switch_to_format_2(self, stage):
        """Do what commit 1fbe399 does on opening format 1."""
        self.run("ALTER TABLE workers RENAME TO members")
        self.run("DELETE FROM items")
        self.run("ALTER TABLE items RENAME TO response")
        self.run("PRAGMA user_version = 2")
        self.run("INSERT INTO entries VALUES (?, ?, ?)", b"migration", b"stage", stage)

    def write(self, part, key, data):
        self.run(f"REPLACE INTO {part} VALUES (?, ?)", key - 2**63, data)


class OnRedis:
    def __init__(self, release, name, server, namespace):
        self.release, self.namespace, self.place = release, namespace, (server.url, namespace)
        self._nodes = getattr(server, "nodes", [server])
        total = 16 if len(self._nodes) > 1 else 1
        self.shards = [Shard(namespace, number, total) for number in range(total)]
        stored = contents(release, name)
        commands = [("HSET", "freshness:namespaces", namespace, f"{release.number} {total}")]
        commands += [("XADD", shard.key("changes"), "*", "keys", "") for shard in self.shards]
        for part, pages in stored.parts.items():
            commands += [("HSET", *self._field(part, key), data) for key, data in pages.items()]
        for table, entries in stored.tables.items():
            commands += self._put(table, entries)
        self.run(*commands)

    def run(self, *commands):
        """Send commands to every node. Each refuses the keys that are not its own."""
        answers = []
        for node in self._nodes:
            with node.client() as client:
                pipeline = client.pipeline(transaction=False)
                for command in commands:
                    pipeline.execute_command(*command)
                answers.append(pipeline.execute(raise_on_error=False))
        return [
            next(reply for reply in replies if not isinstance(reply, redis.exceptions.MovedError))
            for replies in zip(*answers, strict=True)
        ]

    def beat(self, ttl):
        """Send an old worker's heartbeat, and return the first shard's answer."""
        keys = (shard.key(self.release.redis_workers) for shard in self.shards)
        return self.run(*(("ZADD", key, time.time() + ttl, DEAD_WORKER) for key in keys))[0]

    def lease(self, key):
        leases, field = self._field("leases", key)
        self.run(("ZADD", leases, DEAD_WORKER, field))

    def push(self, key, due):
        queue, field = self._field("queue", key)
        self.run(("ZADD", queue, due, field))

    def switch_to_format_2(self, stage):
        """Do what commit 1fbe399 does on opening format 1, up to where it would drop the items."""
        self.run(
            ("SET", self.shards[0].key("alive"), "upgraded"),
            *self._put("migration", {"stage": stage}),
            ("HSET", "freshness:namespaces", self.namespace, f"2 {len(self.shards)} upgrading"),
        )

    def write(self, part, key, data):
        self.run(("HSET", *self._field(part, key), data))

    @property
    def format(self):
        return int(self.run(("HGET", "freshness:namespaces", self.namespace))[0].split()[0])

    @property
    def has_items(self):
        return any(self.run(*(("EXISTS", shard.key("items")) for shard in self.shards)))

    def _field(self, name, key):
        return self.shards[key % len(self.shards)].key(name), key.to_bytes(8)

    def _put(self, table, entries):
        first = self.shards[0]
        writes = (("HSET", first.key(f"table:{table}"), *entry) for entry in entries.items())
        return [("SADD", first.key("tables"), table), *writes]


KEYS = {  # the same in both formats
    msgspec.msgpack.decode(record)[0].removeprefix(shop.BASE): key
    for key, record in contents(ONE, "all").parts["record"].items()
}
