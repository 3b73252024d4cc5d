"""The embedded store: a folder that holds one folder, with one database, for each namespace."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from scrapy_freshness.stores.encoding import decode, encode, slug
from scrapy_freshness.stores.protocol import NoNamespaceError
from scrapy_freshness.stores.sqlite import files, schema
from scrapy_freshness.stores.sqlite.database import Database, explained
from scrapy_freshness.stores.sqlite.store import SqliteStore
from scrapy_freshness.stores.sqlite.workers import WatchedWorkers, Workers


def open_store(root: Path, namespace: str, *, create: bool) -> SqliteStore:
    schema.check_library()
    folder = root / slug(namespace)
    with explained(root), ExitStack() as on_failure:
        if not _holds_namespace(folder):
            if not create:
                raise NoNamespaceError(namespace, str(root), namespaces(root))
            root.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            (folder / files.NAME).write_bytes(encode(namespace))
        read_only = not create and not files.is_writable(folder)
        database = Database(folder, read_only=read_only)
        on_failure.callback(database.close)
        if read_only:
            workers: Workers = WatchedWorkers(None)
            if schema.needs_writing(database):
                database.move_to_copy()
                schema.prepare(database, workers := Workers(None))
        else:
            # Before SQLite makes its other files, which take the database's permissions.
            files.make_private(folder)
            schema.prepare(database, workers := Workers(folder))
        on_failure.pop_all()
    return SqliteStore(database, workers, str(root), partial(namespaces, root))


def open_in_memory(namespace: str) -> SqliteStore:
    schema.check_library()
    database, workers = Database(None), Workers(None)
    schema.prepare(database, workers)
    return SqliteStore(database, workers, ":memory:", lambda: [namespace])


def namespaces(root: Path) -> list[str]:
    with explained(root):
        folders = [file.parent for file in root.glob(f"*/{files.NAME}") if os.access(file, os.R_OK)]
        return sorted(_name(folder) for folder in folders if _holds_namespace(folder))


def _holds_namespace(folder: Path) -> bool:
    try:
        return slug(_name(folder)) == folder.name
    except (FileNotFoundError, IsADirectoryError, UnicodeDecodeError):
        return False


def _name(folder: Path) -> str:
    return decode((folder / files.NAME).read_bytes())
