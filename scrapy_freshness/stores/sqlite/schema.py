"""Gives a database the tables of the current format, whether it is new or of an earlier one."""

import sqlite3
from contextlib import closing, suppress
from importlib.resources import files

from scrapy_freshness.errors import StoreError
from scrapy_freshness.stores.encoding import encode
from scrapy_freshness.stores.protocol import (
    FORMAT,
    MIGRATION,
    NewerFormatError,
    OldWorkersError,
)
from scrapy_freshness.stores.sqlite.database import Database, is_migrating
from scrapy_freshness.stores.sqlite.workers import Workers

_OLDEST_LIBRARY = 3, 24  # for ON CONFLICT ... DO UPDATE


def check_library() -> None:
    """Raise `StoreError` if this Python's SQLite is too old, or lacks the JSON functions."""
    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.OperationalError):
        db.execute("SELECT * FROM json_each('[]')")
        if sqlite3.sqlite_version_info >= _OLDEST_LIBRARY:
            return
    raise StoreError(
        f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.24 or later with "
        "its JSON functions: use a Python with a newer SQLite, or set FRESHNESS_STORE to a Redis "
        "URL"
    )


def needs_writing(database: Database) -> bool:
    """Tell whether a database has to be upgraded or migrated before it can be read."""
    with database.reading() as db:
        return _format(database, db) < FORMAT or is_migrating(db)


def prepare(database: Database, workers: Workers) -> None:
    """Configure a connection for writing, and create or upgrade the database's tables."""
    with database.exclusive() as db, db:
        if not (found := _format(database, db)):
            # Nothing can be lost yet, so the switch to WAL need not wait for the disk.
            db.executescript(
                "PRAGMA synchronous = OFF; PRAGMA page_size = 4096; PRAGMA journal_mode = WAL"
            )
        # A replay rewrites scattered summaries. Small pages and rare checkpoints make that cheap.
        db.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8192;"
            "PRAGMA wal_autocheckpoint = 3500;"
            "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST"
        )
        if not found:
            schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
            db.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT}")
        elif found < FORMAT:
            _upgrade(database, db, workers, found)
        else:
            # SQLite opens a read-only file without complaint. This write matches no row.
            db.execute("DELETE FROM heartbeats WHERE id = 0")


def _format(database: Database, db: sqlite3.Connection) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise NewerFormatError(str(database.path), found)
    return found


def _upgrade(database: Database, db: sqlite3.Connection, workers: Workers, found: int) -> None:
    """Switch from the tables of format `found` in one transaction, unless a worker uses them."""
    db.execute("BEGIN IMMEDIATE")
    # Under its new name, an old worker that has opened the store but not yet joined cannot join.
    db.execute(f"ALTER TABLE {'workers' if found == 1 else 'members'} RENAME TO heartbeats")
    if living := workers.living(db):
        raise OldWorkersError(str(database.path), len(living))
    if found == 1:
        db.execute("DELETE FROM items")
        db.execute("ALTER TABLE items RENAME TO response")
    db.execute("REPLACE INTO entries VALUES (?, ?, x'')", tuple(map(encode, MIGRATION)))
    db.execute(f"PRAGMA user_version = {FORMAT}")
