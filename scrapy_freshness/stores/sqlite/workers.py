"""Which workers live. Each holds a file lock, which the system drops when its process dies."""

import time
from pathlib import Path
from sqlite3 import Connection

from filelock import BaseFileLock, FileLock, Timeout

from scrapy_freshness.stores.protocol import Member

_SILENT_SECONDS = 10.0


class Workers:
    """The workers of one namespace, and this process's locks for its own.

    Call its methods under the database's write lock: testing a worker's lock takes it for a moment.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._own: dict[int, BaseFileLock | None] = {}

    def beat(self, db: Connection, worker: int, info: bytes) -> None:
        for (other,) in db.execute("SELECT id FROM heartbeats").fetchall():
            if not self._lives(other):
                self.remove(db, other)
        if worker not in self._own:
            self._own[worker] = self._lock(worker)
        db.execute(
            "INSERT INTO heartbeats (id, seen, info) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, info = excluded.info",
            (worker, time.time(), info),
        )

    def living(self, db: Connection) -> list[Member]:
        rows = db.execute("SELECT id, seen, info FROM heartbeats ORDER BY joined").fetchall()
        return [Member(*row) for row in rows if self._lives(row[0])]

    def dead_holders(self, db: Connection) -> list[int]:
        """List the workers that died with leases."""
        dead, worker, living = [], 0, {worker.id for worker in self.living(db)}
        following = "SELECT min(worker) FROM leases WHERE worker > ?"
        while worker := db.execute(following, (worker,)).fetchone()[0]:
            if worker not in living:
                dead.append(worker)
        return dead

    def remove(self, db: Connection, worker: int) -> None:
        db.execute("DELETE FROM heartbeats WHERE id = ?", (worker,))
        if lock := self._own.pop(worker, None):
            self._discard(lock)

    def close(self) -> None:
        for lock in filter(None, self._own.values()):
            lock.release()
        self._own.clear()

    def _lives(self, worker: int) -> bool:
        if worker in self._own:
            return True
        try:
            lock = self._lock(worker)
        except Timeout:
            return True
        if lock:
            self._discard(lock)
        return False

    def _lock(self, worker: int) -> BaseFileLock | None:
        if self._folder is None:
            return None
        lock = FileLock(self._folder / f"worker-{worker}.lock", mode=0o600, thread_local=False)
        lock.acquire(blocking=False)
        return lock

    @staticmethod
    def _discard(lock: BaseFileLock) -> None:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


class WatchedWorkers(Workers):
    """The workers of a read-only store, judged by heartbeats since no lock can be tested."""

    def living(self, db: Connection) -> list[Member]:
        query = "SELECT id, seen, info FROM heartbeats WHERE seen > ? ORDER BY joined"
        return [Member(*row) for row in db.execute(query, (time.time() - _SILENT_SECONDS,))]
