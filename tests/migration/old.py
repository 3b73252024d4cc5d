"""Reads the stores in `format_1`, and lays them out on Redis, without the code under test."""

import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import redis

from scrapy_freshness.model import HISTORY
from scrapy_freshness.stores.redis.shards import Shard

FILES = Path(__file__).parent / "format_1"
PARTS = "summary", "record", "links", "items"
SUMMARY = np.dtype(
    [(name, "<u8") for name in ("address", "parent", "landing")]
    + [("attempted", "<f8")]
    + [(name, "<u4") for name in ("spec", "options", "code", "request_code", "run", "worker")]
    + [(name, "<u4") for name in ("delivery", "shape", "host")]
    + [(name, "<f4") for name in ("max_interval", "importance", "impact", "size")]
    + [("flags", "<u4"), ("depth", "<u2"), ("failures", "u1"), ("history", HISTORY)]
)


class Contents(NamedTuple):
    parts: dict  # part -> key -> data
    tables: dict  # table -> name -> data


def unpack(folder):
    with tarfile.open(FILES / "store.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    return Path(folder, "store")


def database(root, emit):
    return next(root.glob(f"{emit}_*/pages.sqlite3"))


def contents(emit):
    with (
        TemporaryDirectory() as folder,
        closing(sqlite3.connect(database(unpack(folder), emit))) as db,
    ):
        rows = {part: db.execute(f"SELECT key, data FROM {part}") for part in PARTS}
        parts = {part: {key + 2**63: data for key, data in rows[part]} for part in PARTS}
        tables = {}
        for table, name, data in db.execute("SELECT * FROM entries"):
            tables.setdefault(table.decode(), {})[name.decode()] = data
    return Contents(parts, tables)


class OnRedis:
    def __init__(self, server, namespace, stored):
        self.url, self.namespace = server.url, namespace
        self._nodes = getattr(server, "nodes", [server])
        total = 16 if len(self._nodes) > 1 else 1
        self.shards = [Shard(namespace, number, total) for number in range(total)]
        commands = [("HSET", "freshness:namespaces", namespace, f"1 {total}")]
        commands += [("XADD", shard.key("changes"), "*", "keys", "") for shard in self.shards]
        for part, pages in stored.parts.items():
            commands += [
                ("HSET", self.shards[key % total].key(part), key.to_bytes(8), data)
                for key, data in pages.items()
            ]
        for table, entries in stored.tables.items():
            commands.append(("SADD", self.shards[0].key("tables"), table))
            key = self.shards[0].key(f"table:{table}")
            commands += [("HSET", key, *entry) for entry in entries.items()]
        self.run(*commands)

    def run(self, *commands):
        """Each node refuses the keys that are not its own."""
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

    def beat(self, worker, ttl):
        """The first shard's answer."""
        alive = (("ZADD", shard.key("alive"), time.time() + ttl, worker) for shard in self.shards)
        return self.run(*alive)[0]

    def lease(self, worker, key):
        shard = self.shards[key % len(self.shards)]
        self.run(("ZADD", shard.key("leases"), worker, key.to_bytes(8)))

    @property
    def format(self):
        return self.run(("HGET", "freshness:namespaces", self.namespace))[0].split()[0]

    @property
    def has_items(self):
        return any(self.run(*(("EXISTS", shard.key("items")) for shard in self.shards)))
