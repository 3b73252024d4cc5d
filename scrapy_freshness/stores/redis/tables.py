"""Named tables: a hash on the first shard, or one on each for those that grow with the crawl."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from xxhash import xxh3_64_intdigest

from scrapy_freshness.stores.encoding import batched_by_bytes, decode, encode, entry_size
from scrapy_freshness.stores.protocol import SPREAD_TABLES
from scrapy_freshness.stores.redis.scripts import Argument, Call, script_call
from scrapy_freshness.stores.redis.shards import BATCH, Shard, Shards


class TableMethods:
    """The part of `RedisStore` that reads and writes named tables."""

    _shards: Shards

    def get(self, table: str, names: Sequence[str]) -> list[bytes | None]:
        fields = list(map(encode, names))
        return self._shards.by_key(
            [_place(table, field) for field in fields],
            lambda shard, at: shard.bounded("read", f"table:{table}", *(fields[i] for i in at)),
        )

    def put(self, table: str, entries: Mapping[str, bytes | None]) -> None:
        given = ((name, data) for name, data in entries.items() if data is not None)
        for batch in batched_by_bytes(given, BATCH, entry_size):
            self._write("put", table, [(encode(name), data) for name, data in batch])
        self._write("remove", table, [(encode(n),) for n, data in entries.items() if data is None])

    def swap(self, table: str, name: str, old: bytes | None, new: bytes) -> bool:
        row = encode(name), new, *([] if old is None else [old])
        return self._write("swap", table, [row]) == [1]

    def entries(self, table: str) -> Iterator[tuple[str, bytes]]:
        for shard in self._shards.all if table in SPREAD_TABLES else [self._shards.first]:
            # HSCAN can repeat a field, and callers count on each name coming once.
            seen: set[bytes] = set()
            for found in self._scan(shard, f"table:{table}", 100):
                yield from ((decode(n), data) for n, data in found.items() if n not in seen)
                seen.update(found)

    def tables(self) -> list[str]:
        calls = [shard.command("SMEMBERS", "tables") for shard in self._shards.all]
        return sorted(map(decode, set().union(*self._shards.servers.run(calls))))

    def spread(self, table: str) -> None:
        """Move each entry that format 2 kept on the first shard to its own. It may be repeated."""
        shards = self._shards
        for found in self._scan(shards.first, f"table:{table}", BATCH):
            if rows := [row for row in found.items() if _place(table, row[0]) % len(shards.all)]:
                self._write("adopt", table, rows)
                removal = _call(shards.first, "remove", table, *(name for name, _ in rows))
                shards.servers.run([removal], replicate=True)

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

    def _write(self, script: str, table: str, rows: Sequence[tuple[bytes, ...]]) -> list[Any]:
        """Run a script on each shard with its rows, of which each begins with an entry's name."""
        return self._shards.by_key(
            [_place(table, row[0]) for row in rows],
            lambda shard, at: _call(shard, script, table, *chain(*(rows[index] for index in at))),
            replicate=True,
        )

    def _drop(self, table: str) -> None:
        calls = [_call(shard, "remove", table) for shard in self._shards.all]
        self._shards.servers.run(calls, replicate=True)


def _place(table: str, name: bytes) -> int:
    """The number that picks an entry's shard, as a key does a page's."""
    return xxh3_64_intdigest(name) if table in SPREAD_TABLES else 0


def _call(shard: Shard, script: str, table: str, *arguments: Argument) -> Call:
    keys = [shard.key(f"table:{table}"), shard.key("tables"), shard.key("workers")]
    return script_call(shard.slot, script, keys, encode(table), *arguments)
