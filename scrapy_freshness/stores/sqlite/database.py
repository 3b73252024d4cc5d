"""One namespace's SQLite connection: transactions, locks, and errors that users can act on."""

import errno
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.resources import files
from pathlib import Path

from filelock import FileLock, Timeout

from scrapy_freshness.errors import StoreError, StoreUnavailableError
from scrapy_freshness.stores.protocol import FORMAT, NewerFormatError

_WAIT_SECONDS = 5.0
_BUSY = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_FULL = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM}
_FORBIDDEN = {sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}


class Database:
    """Threads take turns on one connection, so each transaction has to be short."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / "pages.sqlite3" if folder else ":memory:"
        self._connection_lock = threading.RLock()
        self._writer_lock = threading.RLock()
        # SQLite up to 3.51.2 can corrupt a WAL database when one process checkpoints while another
        # writes. Checkpoints are part of a commit, so this lock keeps the two apart.
        self._file_lock = FileLock(folder / "write.lock", thread_local=False) if folder else None
        with explained(self._path):
            self._connection = sqlite3.connect(
                self._path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )

    def prepare(self, *, writable: bool) -> None:
        """Check the format, and give a new database its tables."""
        with self.exclusive():
            connection = self._connection
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise NewerFormatError(str(self._path), found)
            if not found:
                # Nothing can be lost yet, so the switch to WAL need not wait for the disk.
                connection.executescript(
                    "PRAGMA synchronous = OFF; PRAGMA page_size = 8192; PRAGMA journal_mode = WAL"
                )
            connection.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8192;"
                "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST"
            )
            if not found:
                schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
                connection.executescript(
                    f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT}; COMMIT"
                )
            elif writable:
                # SQLite opens a read-only file without complaint. This write matches no row.
                connection.execute("DELETE FROM workers WHERE id = 0")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with explained(self._path), self._connection_lock, self._connection as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.exclusive(), self._connection_lock, self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep out the writers of every thread and process."""
        with explained(self._path), self._writer_lock, self._other_processes_kept_out():
            yield

    def _other_processes_kept_out(self) -> AbstractContextManager[object]:
        if self._file_lock is None:
            return nullcontext()
        return self._file_lock.acquire(_WAIT_SECONDS, poll_interval=0.002)

    def close(self) -> None:
        # Only the last connection checkpoints on closing, under SQLite's own exclusive lock.
        with self._writer_lock, self._connection_lock:
            self._connection.close()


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
    if code in _BUSY or isinstance(error, Timeout):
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
            f"{store} is not writable ({error}): fix its permissions, or set FRESHNESS_STORE to "
            "another folder"
        )
    if code in _DAMAGED:
        return StoreError(
            f"{store} is damaged or not a database of this add-on ({error}): move its folder away, "
            "then import a backup or let the next run start afresh"
        )
    return StoreError(f"{store} cannot be used: {error}")
