"""The store protocol on SQLite. Large batches are split, so that no call holds a lock for long."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from sqlite3 import Connection
from typing import Any

from scrapy_freshness.stores.encoding import BATCH_BYTES, batched, decode, encode
from scrapy_freshness.stores.protocol import PARTS, RECLAIMED, Leased, Membership, Part, Write
from scrapy_freshness.stores.sqlite import pages
from scrapy_freshness.stores.sqlite.database import Database
from scrapy_freshness.stores.sqlite.pages import OFFSET
from scrapy_freshness.stores.sqlite.workers import Workers

_BATCH = 2000
_STORED_LEASES = "FROM leases JOIN summary USING (key) WHERE worker = ?"


class SqliteStore:
    shared = False

    def __init__(
        self,
        database: Database,
        workers: Workers,
        location: str,
        namespaces: Callable[[], list[str]],
    ) -> None:
        self.location = location
        self._database = database
        self._workers = workers
        self.namespaces = namespaces

    def beat(self, worker: int, info: bytes, ttl: float) -> Membership:
        with self._database.writing() as db:
            self._workers.beat(db, worker, info)
            return Membership(time.time(), self._workers.living(db))

    def members(self) -> Membership:
        with self._database.exclusive(), self._database.reading() as db:
            return Membership(time.time(), self._workers.living(db))

    def leave(self, worker: int) -> None:
        with self._database.writing() as db:
            self._workers.remove(db, worker)
            _reclaim(db, worker)
            if not self._workers.living(db):
                # A scan is no slower than a longer log, which in time would outgrow a small store.
                pages.forget_changes(db, _count(db))

    def read(self, part: Part, keys: Sequence[int]) -> list[bytes | None]:
        found = []
        for batch in batched(keys, _BATCH):
            with self._database.reading() as db:
                found += pages.read(db, part, batch)
        return found

    def lease(self, worker: int, keys: Sequence[int]) -> list[Leased | None]:
        taken: dict[int, Leased] = {}
        for batch in batched(keys, _BATCH):
            with self._database.writing() as db:
                free = self._free(db, batch, worker)
                taken.update(zip(free, pages.take(db, worker, free), strict=True))
        return [taken.get(key) for key in keys]

    def commit(self, worker: int, writes: Sequence[Write]) -> list[bool]:
        outcomes = []
        for batch in batched(writes, _BATCH):
            with self._database.writing() as db:
                holders = pages.holders(db, (page.key for page in batch))
                accepted = []
                for page in batch:
                    if held := holders.pop(page.key, None) == worker:
                        accepted.append(page)
                    outcomes.append(held or pages.is_stored(db, page))
                pages.write(db, accepted)
                pages.remove(db, "leases", (page.key for page in accepted))
        return outcomes

    def delete(self, keys: Sequence[int]) -> None:
        for batch in batched(keys, _BATCH):
            with self._database.writing() as db:
                for table in (*PARTS, "leases", "queue"):
                    pages.remove(db, table, batch)
                pages.log_changes(db, batch)

    def count(self) -> int:
        with self._database.reading() as db:
            return _count(db)

    def scan(self, part: Part) -> Iterator[list[tuple[int, bytes]]]:
        query = f"SELECT key, {pages.DATA} FROM {part} WHERE key > ? ORDER BY key LIMIT {_BATCH}"
        after = -math.inf
        while rows := self._some(query, after):
            after = rows[-1][0]
            yield [(row + OFFSET, data) for row, data in rows]

    def mark(self) -> bytes:
        with self._database.reading() as db:
            return pages.mark(db)

    def changes(self, mark: bytes) -> tuple[list[int], bytes] | None:
        with self._database.reading() as db:
            return pages.changes(db, mark)

    def push(self, due: Mapping[int, float]) -> None:
        # In the order of the table, each transaction touches few of its disk pages.
        for batch in batched(sorted(due), _BATCH):
            with self._database.writing() as db:
                free = self._free(db, batch)
                pages.remove(db, "leases", free)
                db.executemany(
                    "REPLACE INTO queue VALUES (?, ?)",
                    [(key - OFFSET, float(due[key])) for key in free],
                )

    def claim(self, worker: int, limit: int, until: float) -> list[Leased]:
        with self._database.writing() as db:
            for dead in self._workers.dead_holders(db):
                if dead != worker:
                    _reclaim(db, dead)
            rows = db.execute(
                "SELECT key FROM queue WHERE due <= ? ORDER BY due, key LIMIT ?",
                (until, max(limit, 0)),
            )
            keys = [row + OFFSET for (row,) in rows]
            return pages.take(db, worker, keys) if keys else []

    def queued(self) -> tuple[int, float | None]:
        with self._database.exclusive(), self._database.reading() as db:
            waiting, earliest = db.execute(
                "SELECT (SELECT count(*) FROM queue), (SELECT min(due) FROM queue)"
            ).fetchone()
            orphans = sum(
                db.execute(f"SELECT count(*) {_STORED_LEASES}", (dead,)).fetchone()[0]
                for dead in self._workers.dead_holders(db)
            )
        if orphans:
            earliest = min(earliest, RECLAIMED) if waiting else RECLAIMED
        return waiting + orphans, earliest

    def clear_queue(self) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM queue")
            for dead in self._workers.dead_holders(db):
                db.execute("DELETE FROM leases WHERE worker = ?", (dead,))

    def get(self, table: str, names: Sequence[str]) -> list[bytes | None]:
        found = []
        for batch in batched(names, _BATCH):
            with self._database.reading() as db:
                found += [_entry(db, table, name) for name in batch]
        return found

    def put(self, table: str, entries: Mapping[str, bytes | None]) -> None:
        for batch in batched(entries.items(), _BATCH):
            with self._database.writing() as db:
                for name, data in batch:
                    _set_entry(db, table, name, data)

    def swap(self, table: str, name: str, old: bytes | None, new: bytes) -> bool:
        with self._database.writing() as db:
            if unchanged := _entry(db, table, name) == old:
                _set_entry(db, table, name, new)
            return unchanged

    def entries(self, table: str) -> Iterator[tuple[str, bytes]]:
        query = "SELECT name, data FROM entries WHERE tab = ? AND name > ? ORDER BY name"
        after = ""  # Text sorts before every blob, the empty one included.
        while rows := self._some(f"{query} LIMIT {_BATCH}", encode(table), after):
            after = rows[-1][0]
            yield from ((decode(name), data) for name, data in rows)

    def tables(self) -> list[str]:
        with self._database.reading() as db:
            return sorted(decode(tab) for (tab,) in db.execute("SELECT DISTINCT tab FROM entries"))

    def sizes(self, keys: Sequence[int]) -> list[int]:
        lengths = (f"coalesce((SELECT length(data) FROM {p} WHERE key = value), 0)" for p in PARTS)
        query = f"SELECT {' + '.join(lengths)} FROM json_each(?)"
        with self._database.reading() as db:
            return [size for (size,) in db.execute(query, pages.among(keys))]

    def snapshot(self, keys: Sequence[int]) -> list[Write]:
        with self._database.reading() as db:
            return pages.snapshot(db, keys)

    def restore(self, writes: Sequence[Write], expected: Mapping[int, bytes] = {}) -> None:
        with self._database.writing() as db:
            found = dict(zip(expected, pages.read(db, "summary", list(expected)), strict=True))
            pages.write(db, [w for w in writes if found.get(w.key) == expected.get(w.key)])

    def clear(self) -> None:
        with self._database.writing() as db:
            for table in (*PARTS, "leases", "queue", "entries", "changes"):
                db.execute(f"DELETE FROM {table}")
            db.execute("INSERT INTO changes VALUES (0, randomblob(8), x'')")

    def scrub(self) -> None:
        self._database.rewrite()

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        self._database.close()
        self._workers.close()

    def _free(self, db: Connection, keys: list[int], worker: int | None = None) -> list[int]:
        """Return the keys that no living worker holds, other than `worker`."""
        holders = pages.holders(db, keys)
        harmless = {None, worker}
        if not harmless.issuperset(holders.values()):
            harmless.update(self._workers.dead_holders(db))
        return [key for key in keys if holders.get(key) in harmless]

    def _some(self, query: str, *parameters: object) -> list[tuple[Any, bytes]]:
        """Return the first rows of a query, up to a few megabytes of them."""
        rows, size = [], 0
        with self._database.reading() as db, closing(db.execute(query, parameters)) as cursor:
            for row in cursor:
                rows.append(row)
                if (size := size + len(row[1])) > BATCH_BYTES:
                    break
        return rows


def _count(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM summary").fetchone()[0])


def _reclaim(db: Connection, worker: int) -> None:
    """End a worker's leases, and put those of its pages that are stored first in the queue."""
    db.execute(f"REPLACE INTO queue SELECT key, ? {_STORED_LEASES}", (RECLAIMED, worker))
    db.execute("DELETE FROM leases WHERE worker = ?", (worker,))


def _entry(db: Connection, table: str, name: str) -> bytes | None:
    query = "SELECT data FROM entries WHERE tab = ? AND name = ?"
    row = db.execute(query, (encode(table), encode(name))).fetchone()
    return row[0] if row else None


def _set_entry(db: Connection, table: str, name: str, data: bytes | None) -> None:
    if data is None:
        db.execute("DELETE FROM entries WHERE tab = ? AND name = ?", (encode(table), encode(name)))
    else:
        db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (encode(table), encode(name), data))
