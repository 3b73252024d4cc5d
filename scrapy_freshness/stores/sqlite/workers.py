"""Which workers live. Each holds a file lock, which the system drops when its process dies."""

import time
from pathlib import Path
from sqlite3 import Connection

from filelock import BaseFileLock, FileLock, Timeout

from scrapy_freshness.stores.protocol import Worker


class Workers:
    """Call under the database's write lock: testing a worker's lock takes it for a moment."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._own: dict[int, BaseFileLock | None] = {}

    def beat(self, db: Connection, worker: int, info: bytes) -> None:
        for (other,) in db.execute("SELECT id FROM workers").fetchall():
            if not self._lives(other):
                self.remove(db, other)
        if worker not in self._own:
            self._own[worker] = self._lock(worker)
        db.execute(
            "INSERT INTO workers (id, seen, info) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, info = excluded.info",
            (worker, time.time(), info),
        )

    def living(self, db: Connection) -> list[Worker]:
        rows = db.execute("SELECT id, seen, info FROM workers ORDER BY joined").fetchall()
        return [Worker(*row) for row in rows if self._lives(row[0])]

    def dead_holders(self, db: Connection) -> list[int]:
        """The workers that died with leases."""
        dead, worker = [], 0
        following = "SELECT min(worker) FROM leases WHERE worker > ?"
        while worker := db.execute(following, (worker,)).fetchone()[0]:
            enrolled = db.execute("SELECT 1 FROM workers WHERE id = ?", (worker,)).fetchone()
            if not (enrolled and self._lives(worker)):
                dead.append(worker)
        return dead

    def remove(self, db: Connection, worker: int) -> None:
        db.execute("DELETE FROM workers WHERE id = ?", (worker,))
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
        lock = FileLock(self._folder / f"worker-{worker}.lock", thread_local=False)
        lock.acquire(blocking=False)
        return lock

    @staticmethod
    def _discard(lock: BaseFileLock) -> None:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
