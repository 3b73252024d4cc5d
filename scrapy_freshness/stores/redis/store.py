"""The store protocol on Redis and Valkey."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from scrapy_freshness.stores.encoding import batched_by_bytes
from scrapy_freshness.stores.protocol import Member, Membership, Part, Write
from scrapy_freshness.stores.redis import registry
from scrapy_freshness.stores.redis.leases import LeaseMethods
from scrapy_freshness.stores.redis.scripts import Argument, Call
from scrapy_freshness.stores.redis.shards import BATCH, KEY, Shard, Shards, fields
from scrapy_freshness.stores.redis.tables import TableMethods

LOG_ENTRIES = 64_000
"""How many writes, of up to 64 keys, `changes` looks back over. The shards share them."""

_MEMBER = struct.Struct(">dd")  # the order of joining and the last heartbeat; then the info
_ANY_WORKER = 0


class RedisStore(LeaseMethods, TableMethods):
    shared = True

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards)
        self._servers = shards.servers
        self._log_entries = LOG_ENTRIES // len(shards.all)
        self.location = self._servers.address.shown

    def beat(self, worker: int, info: bytes, ttl: float) -> Membership:
        self._shards.on_each("beat", worker, float(ttl), info)
        return self.members()

    def members(self) -> Membership:
        ((now, living),) = self._servers.run([self._shards.first.script("members")])
        workers = [
            Member(int(worker), _MEMBER.unpack_from(entry)[1], entry[_MEMBER.size :])
            for worker, entry in sorted(living, key=lambda pair: _MEMBER.unpack_from(pair[1]))
        ]
        return Membership(float(now), workers)

    def read(self, part: Part, keys: Sequence[int]) -> list[bytes | None]:
        def call(shard: Shard, at: list[int]) -> Call:
            if part == "summary":  # which is small
                return shard.command("HMGET", part, *fields(keys, at))
            return shard.bounded("read", part, *fields(keys, at))

        return self._shards.by_key(keys, call)

    def commit(
        self, worker: int, writes: Sequence[Write], expected: Mapping[int, bytes] = {}
    ) -> list[bool]:
        batches = batched_by_bytes(writes, BATCH, attrgetter("size"))
        return [done for batch in batches for done in self._commit(worker, batch, expected)]

    def _commit(
        self, worker: int, writes: list[Write], expected: Mapping[int, bytes]
    ) -> list[bool]:
        def call(shard: Shard, at: list[int]) -> Call:
            pages = chain.from_iterable(_arguments(writes[index], expected) for index in at)
            return shard.script("commit", worker, self._log_entries, *pages)

        keys = [page.key for page in writes]
        return list(map(bool, self._shards.by_key(keys, call, replicate=True)))

    def delete(self, keys: Sequence[int]) -> None:
        self._shards.by_key(
            keys,
            lambda shard, at: shard.script("delete", self._log_entries, *fields(keys, at)),
            replicate=True,
        )

    def count(self) -> int:
        return sum(self._servers.run([s.command("HLEN", "summary") for s in self._shards.all]))

    def scan(self, part: Part) -> Iterator[list[tuple[int, bytes]]]:
        for shard in self._shards.all:
            for found in self._scan(shard, part, 4000 if part == "summary" else 250):
                yield list(zip(_keys(b"".join(found)), found.values(), strict=True))

    def mark(self) -> bytes:
        return b" ".join(mark for mark, _ in self._shards.on_each("changes"))

    def changes(self, mark: bytes) -> tuple[list[int], bytes] | None:
        if len(since := mark.split(b" ")) != len(self._shards.all):
            return None
        calls = [s.script("changes", m) for s, m in zip(self._shards.all, since, strict=True)]
        marks, logged = zip(*self._servers.run(calls), strict=True)
        if None in logged:
            return None
        return list(dict.fromkeys(_keys(b"".join(logged)))), b" ".join(marks)

    def push(self, due: Mapping[int, float]) -> None:
        keys, times = list(due), list(map(float, due.values()))

        def call(shard: Shard, at: list[int]) -> Call:
            return shard.script("push", *fields(keys, at), *(times[index] for index in at))

        self._shards.by_key(keys, call)

    def clear_queue(self) -> None:
        self._shards.on_each("clear_queue")

    def sizes(self, keys: Sequence[int]) -> list[int]:
        return self._shards.by_key(keys, lambda shard, at: shard.script("sizes", *fields(keys, at)))

    def snapshot(self, keys: Sequence[int]) -> list[Write]:
        pages = self._shards.by_key(
            keys, lambda shard, at: shard.script("snapshot", *fields(keys, at))
        )
        return [Write(key, *parts) for key, parts in zip(keys, pages, strict=True)]

    def restore(self, writes: Sequence[Write], expected: Mapping[int, bytes] = {}) -> None:
        self.commit(_ANY_WORKER, writes, expected)

    def clear(self) -> None:
        # The pages go first: without its tables, an undelivered page would pass for delivered.
        self._shards.on_each("clear")
        for table in self.tables():
            self._drop(table)

    def namespaces(self) -> list[str]:
        return registry.namespaces(self._servers)

    def scrub(self) -> None:
        """Do nothing: only an administrator may have the server rewrite its files."""

    def warnings(self) -> list[str]:
        found = set()
        for report in self._servers.reports("INFO"):
            # The volatile-* policies evict only keys that expire, and none of these do.
            if (policy := report.get("maxmemory_policy", "")).startswith("allkeys"):
                found.add(
                    f"has the eviction policy {policy}, which drops pages when memory runs short: "
                    "set `maxmemory-policy noeviction`, on a managed service in its parameters"
                )
            if report.get("aof_enabled") == 0 and (problem := self._persistence(report)):
                found.add(problem)
        return [f"the store at {self.location} {problem}" for problem in sorted(found)]

    def close(self) -> None:
        self._servers.close()

    def _persistence(self, report: dict[str, Any]) -> str | None:
        """Say what a server without an append-only file can lose, if anything."""
        if not (saves := self._servers.reports("CONFIG GET", "save")):
            # A managed service: its users cannot set `appendonly`, and may have replicas instead.
            if report.get("connected_slaves"):
                return None
            return (
                "reports neither an append-only file nor a replica, so losing its node may lose "
                "every page: add a replica with automatic failover, turn on the service's "
                "persistence, or take backups with `scrapy freshness export`"
            )
        if any(not any(save.values()) for save in saves):
            return "has no persistence, so a restart loses every page: set `appendonly yes`"
        return (
            "has no append-only file, so a crash loses all since its last snapshot: set "
            "`appendonly yes`"
        )


def _arguments(page: Write, expected: Mapping[int, bytes]) -> tuple[Argument, ...]:
    """Lay out a write as commit.lua takes it."""
    flags, given = 0, []
    for number, data in enumerate((expected.get(page.key), *page.parts)):
        if data is not None:
            flags |= 1 << number
            given.append(data)
    return KEY.pack(page.key), flags, *given


def _keys(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f">{len(packed) // KEY.size}Q", packed)
