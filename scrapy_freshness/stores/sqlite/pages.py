"""Reads and writes pages, and the log of their changes, inside a transaction."""

from array import array
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from msgspec import json

from scrapy_freshness.stores.protocol import PARTS, Leased, Part, Write

OFFSET = 1 << 63
"""SQLite's integers are signed, so a page's row is its key less this."""

AMONG = "key IN (SELECT value FROM json_each(?))"
"""A condition that takes `among(keys)`, so that a statement is compiled once for any keys."""

DATA = "CAST(data AS BLOB)"
"""A part as bytes. SQLite lets a damaged or edited row hold a value of any type."""

REMEMBERED_CHANGES = 500_000

_LEASED = (
    f"SELECT (SELECT {DATA} FROM summary WHERE key = value), "
    f"(SELECT {DATA} FROM record WHERE key = value), (SELECT {DATA} FROM links WHERE key = value), "
    "(SELECT due FROM queue WHERE key = value) FROM json_each(?)"
)


def among(keys: Iterable[int]) -> tuple[str]:
    return (json.encode([key - OFFSET for key in keys]).decode(),)


def read(db: Connection, part: Part, keys: Sequence[int]) -> list[bytes | None]:
    query = f"SELECT (SELECT {DATA} FROM {part} WHERE key = value) FROM json_each(?)"
    return [data for (data,) in db.execute(query, among(keys))]


def snapshot(db: Connection, keys: Sequence[int]) -> list[Write]:
    columns = ([data or b"" for data in read(db, part, keys)] for part in PARTS)
    return list(map(Write, keys, *columns))


def holders(db: Connection, keys: Iterable[int]) -> dict[int, int]:
    rows = db.execute(f"SELECT key, worker FROM leases WHERE {AMONG}", among(keys))
    return {row + OFFSET: worker for row, worker in rows}


def take(db: Connection, worker: int, keys: Sequence[int]) -> list[Leased]:
    """Lease pages to `worker`, whoever holds them, and take them off the queue."""
    rows = among(keys)
    found = db.execute(_LEASED, rows).fetchall()
    if any(due is not None for *_, due in found):
        db.execute(f"DELETE FROM queue WHERE {AMONG}", rows)
    db.execute("REPLACE INTO leases SELECT value, ? FROM json_each(?)", (worker, *rows))
    return [Leased(key, *row) for key, row in zip(keys, found, strict=True)]


def remove(db: Connection, table: str, keys: Iterable[int]) -> None:
    db.execute(f"DELETE FROM {table} WHERE {AMONG}", among(keys))


def write(db: Connection, writes: Sequence[Write]) -> None:
    for part in PARTS:
        given = {page.key: data for page in writes if (data := getattr(page, part)) is not None}
        if not given:
            continue
        db.executemany(
            f"INSERT INTO {part} VALUES (?, ?) "
            "ON CONFLICT (key) DO UPDATE SET data = excluded.data",
            [(key - OFFSET, data) for key, data in given.items() if data],
        )
        if emptied := [key for key, data in given.items() if not data]:
            remove(db, part, emptied)
        if part == "summary":
            log_changes(db, list(given))


def is_stored(db: Connection, page: Write) -> bool:
    """Tell whether `page` has parts, and they are the stored ones."""
    (stored,) = snapshot(db, [page.key])
    same = [
        new == old for new, old in zip(page.parts, stored.parts, strict=True) if new is not None
    ]
    return bool(same) and all(same)


def log_changes(db: Connection, keys: Sequence[int]) -> None:
    db.execute(
        "INSERT INTO changes SELECT max(position) + ?, randomblob(8), ? FROM changes",
        (len(keys), array("Q", keys).tobytes()),
    )
    forget_changes(db, REMEMBERED_CHANGES)


def forget_changes(db: Connection, kept: int) -> None:
    query = "DELETE FROM changes WHERE position < (SELECT max(position) FROM changes) - ?"
    db.execute(query, (kept,))


def mark(db: Connection) -> bytes:
    position, token = db.execute(
        "SELECT position, token FROM changes ORDER BY position DESC LIMIT 1"
    ).fetchone()
    return b"%b%b" % (position.to_bytes(8), token)


def changes(db: Connection, since: bytes) -> tuple[list[int], bytes] | None:
    position = int.from_bytes(since[:8], signed=True)
    remembered = "SELECT 1 FROM changes WHERE position = ? AND token = ?"
    if not db.execute(remembered, (position, since[8:])).fetchone():
        return None
    rows = db.execute("SELECT keys FROM changes WHERE position > ?", (position,))
    return list(dict.fromkeys(array("Q", b"".join(keys for (keys,) in rows)))), mark(db)
