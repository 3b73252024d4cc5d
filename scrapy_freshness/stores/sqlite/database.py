"""One namespace's SQLite connection: transactions, locks, and errors that users can act on."""

import errno
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from scrapy_freshness.errors import StoreError, StoreUnavailableError
from scrapy_freshness.stores.encoding import encode
from scrapy_freshness.stores.protocol import MIGRATION
from scrapy_freshness.stores.sqlite.files import DATABASE, WriteLock

_WAIT_SECONDS = 5.0
_BUSY = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_FULL = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM}
_FORBIDDEN = {sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}


class Database:
    """A connection on which threads take turns, so each transaction has to be short."""

    def __init__(self, folder: Path | None, *, read_only: bool = False) -> None:
        self.path = folder / DATABASE if folder else ":memory:"
        self._connection_lock = threading.RLock()
        self._writer_lock = threading.Lock()
        self._file_lock: WriteLock | None = None
        self._is_copy = False
        with explained(self.path):
            if folder and not read_only:
                # SQLite up to 3.51.2 can corrupt a WAL database when one process checkpoints while
                # another writes. Checkpoints are part of a commit, so this keeps the two apart.
                self._file_lock = WriteLock(folder, _WAIT_SECONDS)
            self._connection = _connect(
                _read_only_uri(folder) if folder and read_only else self.path
            )

    def move_to_copy(self) -> None:
        """Switch to a temporary copy, which can be written until its migration is over."""
        with explained(self.path), closing(self._connection) as original:
            self._connection, self._is_copy = _connect(""), True
            original.backup(self._connection)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path), self._connection_lock, self._connection as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.exclusive() as connection, self._connection_lock, connection:
            if self._is_copy and not is_migrating(connection):
                raise PermissionError("it is read-only")
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[sqlite3.Connection]:
        """Keep out the writers of every thread and process."""
        others: AbstractContextManager[None] = self._file_lock or nullcontext()
        with explained(self.path), self._writer_lock, others:
            yield self._connection

    def rewrite(self) -> None:
        """Write the database anew, and empty its log, so that neither holds anything deleted.

        `secure_delete` would not do. It leaves what was freed before it was set, and the copies of
        rows that remain when SQLite moves them from one page to another.
        """
        with self.exclusive() as connection, self._connection_lock:
            # A reader holds up the second checkpoint too, and each attempt would lengthen the log.
            _empty_log(connection)
            connection.execute("VACUUM")
            _empty_log(connection)

    def close(self) -> None:
        # Only the last connection checkpoints on closing, under SQLite's own exclusive lock.
        with self._writer_lock, self._connection_lock:
            self._connection.close()
            if self._file_lock:
                self._file_lock.close()


def is_migrating(db: sqlite3.Connection) -> bool:
    query = "SELECT 1 FROM entries WHERE tab = ? AND name = ?"
    return bool(db.execute(query, tuple(map(encode, MIGRATION))).fetchall())


def _empty_log(db: sqlite3.Connection) -> None:
    is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise TimeoutError


def _connect(name: Path | str) -> sqlite3.Connection:
    is_uri = str(name).startswith("file:")
    return sqlite3.connect(
        name, _WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=is_uri
    )


def _read_only_uri(folder: Path) -> str:
    # Without a log nobody has the database open, and SQLite would fail to make one.
    has_log = (folder / f"{DATABASE}-wal").exists()
    return f"{(folder / DATABASE).as_uri()}?mode=ro&immutable={int(not has_log)}"


@contextmanager
def explained(path: Path | str) -> Iterator[None]:
    """Turn the errors of SQLite and of the file system into a cause and a remedy."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise _explain(error, f"the store at {path}") from error


def _explain(error: OSError | sqlite3.Error, store: str) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    number = getattr(error, "errno", None)
    if code in _BUSY or isinstance(error, TimeoutError):
        return StoreUnavailableError(
            f"{store} is locked by another process: let that finish, or end it if it is stuck"
        )
    if code in _FULL or number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return StoreUnavailableError(
            f"{store} is on a disk that is full or failing ({error}): free some space"
        )
    if number in (errno.EMFILE, errno.ENFILE):
        return StoreUnavailableError(f"{store} cannot open a file ({error}): raise `ulimit -n`")
    if isinstance(error, FileExistsError | NotADirectoryError):
        return StoreError(
            f"{store} has a file in place of a folder: set FRESHNESS_STORE to a folder"
        )
    if code in _FORBIDDEN or isinstance(error, OSError):
        return StoreError(
            f"{store} is not writable ({error}): run as its owner, fix its permissions, or set "
            "FRESHNESS_STORE to another folder"
        )
    if code in _DAMAGED:
        return StoreError(
            f"{store} is damaged or not a database of this add-on ({error}): move its folder away, "
            "then import a backup or let the next run start afresh"
        )
    return StoreError(f"{store} cannot be used: {error}")
