"""Named tables: one hash for each, on the first shard, so that their writes keep their order."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from scrapy_freshness.stores.encoding import batched, decode, encode
from scrapy_freshness.stores.redis.scripts import Argument, script_call
from scrapy_freshness.stores.redis.shards import BATCH, Shard, Shards


class Tables:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def get(self, table: str, names: Sequence[str]) -> list[bytes | None]:
        found = []
        for batch in batched(map(encode, names), BATCH):
            found += self._command("HMGET", f"table:{table}", *batch)
        return found

    def put(self, table: str, entries: Mapping[str, bytes | None]) -> None:
        given = ((encode(name), data) for name, data in entries.items() if data is not None)
        for pairs in batched(given, BATCH):
            self._write("put", table, *chain.from_iterable(pairs))
        removed = (encode(name) for name, data in entries.items() if data is None)
        for names in batched(removed, BATCH):
            self._write("remove", table, *names)

    def swap(self, table: str, name: str, old: bytes | None, new: bytes) -> bool:
        return bool(self._write("swap", table, encode(name), new, *([] if old is None else [old])))

    def entries(self, table: str) -> Iterator[tuple[str, bytes]]:
        # HSCAN can repeat a field, and callers count on each name coming once.
        seen: set[bytes] = set()
        for found in self._scan(self._shards.first, f"table:{table}", 100):
            yield from ((decode(name), data) for name, data in found.items() if name not in seen)
            seen.update(found)

    def tables(self) -> list[str]:
        return sorted(map(decode, self._command("SMEMBERS", "tables")))

    def _drop_tables(self) -> None:
        for table in self.tables():
            self._write("remove", table)

    def _scan(self, shard: Shard, name: str, size: int) -> Iterator[dict[bytes, bytes]]:
        cursor = 0
        while True:
            call = shard.command("HSCAN", name, cursor, "COUNT", size)
            ((cursor, found),) = self._shards.servers.run([call])
            if found:
                yield found
            if not cursor:
                return

    def _command(self, verb: str, name: str, *arguments: Argument) -> Any:
        return self._shards.servers.run([self._shards.first.command(verb, name, *arguments)])[0]

    def _write(self, script: str, table: str, *arguments: Argument) -> Any:
        shard = self._shards.first
        keys = [shard.key(f"table:{table}"), shard.key("tables")]
        call = script_call(shard.slot, script, keys, encode(table), *arguments)
        return self._shards.servers.run([call], replicate=True)[0]
