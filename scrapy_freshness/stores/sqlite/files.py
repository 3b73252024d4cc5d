"""The files in a namespace's folder: who may read them, and whose turn it is to write."""

import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from filelock import FileLock

DATABASE = "pages.sqlite3"

NAME = "namespace"
"""The file with a namespace's name, so that listing namespaces need not open any database."""

_LOCK = "write.lock"
_POLL_SECONDS = 0.002
_REWRITTEN_BYTES_A_SECOND = 5e6  # on a slow disk
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def is_writable(folder: Path) -> bool:
    paths = folder, folder / DATABASE, folder / _LOCK
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


def make_private(folder: Path) -> None:
    """Take other users' permissions from a namespace's folder and files.

    The store's own folder loses them too, unless others may write to it or it holds other things.
    """
    paths, root = [folder, *folder.iterdir()], folder.parent
    with suppress(OSError):
        mode = root.stat().st_mode
        is_shared = mode & (stat.S_IWGRP | stat.S_IWOTH)
        if mode & _OTHERS and not is_shared and all((f / NAME).exists() for f in root.iterdir()):
            paths.append(root)
    for path in paths:
        # It may be gone already, belong to someone else, or be on a disk without permissions.
        with suppress(OSError):
            if (mode := stat.S_IMODE(path.stat().st_mode)) & _OTHERS:
                path.chmod(mode & ~_OTHERS)


def _time_to_rewrite(folder: Path) -> float:
    """The seconds for which `Database.rewrite` may hold the lock. Other writers wait that out."""
    with suppress(FileNotFoundError):
        return (folder / DATABASE).stat().st_size / _REWRITTEN_BYTES_A_SECOND
    return 0.0


if sys.platform == "win32":

    class WriteLock:
        def __init__(self, folder: Path, seconds: float) -> None:
            self._lock = FileLock(folder / _LOCK, thread_local=False)
            self._folder, self._seconds = folder, seconds

        def __enter__(self) -> None:
            seconds = self._seconds + _time_to_rewrite(self._folder)
            self._lock.acquire(seconds, poll_interval=_POLL_SECONDS)

        def __exit__(self, *error: object) -> None:
            self._lock.release()

        def close(self) -> None:
            """Do nothing: the lock's file is open only while it is held."""

else:
    import fcntl

    class WriteLock:
        """A lock that keeps its file open. filelock opens it each time, which is slow."""

        def __init__(self, folder: Path, seconds: float) -> None:
            self._file = (folder / _LOCK).open("ab", buffering=0)
            self._folder, self._seconds = folder, seconds
            _open_locks.add(self)

        def __enter__(self) -> None:
            if self._file.closed:
                raise OSError("it is closed")
            deadline = time.monotonic() + self._seconds
            while True:
                with suppress(BlockingIOError):
                    return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.monotonic() > deadline + _time_to_rewrite(self._folder):
                    raise TimeoutError
                time.sleep(_POLL_SECONDS)

        def __exit__(self, *error: object) -> None:
            fcntl.flock(self._file, fcntl.LOCK_UN)

        def close(self) -> None:
            self._file.close()

    def _close_inherited() -> None:
        """Close the locks in a forked child, which would else keep a killed writer's lock."""
        for lock in _open_locks:
            lock.close()

    _open_locks: WeakSet[WriteLock] = WeakSet()
    os.register_at_fork(after_in_child=_close_inherited)
