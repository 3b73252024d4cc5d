"""Named tables: one hash for each, on the first shard, so that their writes keep their order."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from scrapy_freshness.stores.encoding import batched, batched_by_bytes, decode, encode, entry_size
from scrapy_freshness.stores.redis.scripts import Argument, script_call
from scrapy_freshness.stores.redis.shards import BATCH, Shard, Shards


class TableMethods:
    """The part of `RedisStore` that reads and writes named tables."""

    _shards: Shards

    def get(self, table: str, names: Sequence[str]) -> list[bytes | None]:
        reads = self._read(self._shards.first, f"table:{table}", list(map(encode, names)))
        return [data for found in reads for _, data in found]

    def put(self, table: str, entries: Mapping[str, bytes | None]) -> None:
        given = (entry for entry in entries.items() if entry[1] is not None)
        for batch in batched_by_bytes(given, BATCH, entry_size):
            pairs = ((encode(name), data or b"") for name, data in batch)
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
        (names,) = self._shards.servers.run([self._shards.first.command("SMEMBERS", "tables")])
        return sorted(map(decode, names))

    def _scan(self, shard: Shard, name: str, size: int) -> Iterator[dict[bytes, bytes]]:
        cursor = None
        while cursor != b"0":
            call = shard.bounded("scan", name, cursor or 0, size)
            ((cursor, pairs),) = self._shards.servers.run([call])
            first = list(zip(pairs[::2], pairs[1::2], strict=True))
            left_out = [field for field, data in first if data is None]
            for batch in chain([first], self._read(shard, name, left_out)):
                if found := {field: data for field, data in batch if data is not None}:
                    yield found

    def _read(
        self, shard: Shard, name: str, fields: list[bytes]
    ) -> Iterator[list[tuple[bytes, bytes | None]]]:
        done = 0
        while batch := fields[done : done + BATCH]:
            (found,) = self._shards.servers.run([shard.bounded("read", name, *batch)])
            done += len(found)
            yield list(zip(batch, found, strict=False))

    def _write(self, script: str, table: str, *arguments: Argument) -> Any:
        shard = self._shards.first
        keys = [shard.key(f"table:{table}"), shard.key("tables")]
        call = script_call(shard.slot, script, keys, encode(table), *arguments)
        return self._shards.servers.run([call], replicate=True)[0]
