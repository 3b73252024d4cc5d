"""The embedded store: a folder that holds one folder, with one database, for each namespace."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from scrapy_freshness.stores.encoding import decode, encode, slug
from scrapy_freshness.stores.protocol import NoNamespaceError
from scrapy_freshness.stores.sqlite.database import Database, explained
from scrapy_freshness.stores.sqlite.store import SqliteStore
from scrapy_freshness.stores.sqlite.workers import Workers

# The name has a file of its own, so that one damaged database does not hide the others.
_NAME_FILE = "namespace"


def open_store(root: Path, namespace: str, *, create: bool) -> SqliteStore:
    folder = root / slug(namespace)
    with explained(root):
        if not _holds_namespace(folder):
            if not create:
                raise NoNamespaceError(namespace, str(root), namespaces(root))
            root.mkdir(parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            (folder / _NAME_FILE).write_bytes(encode(namespace))
    database = Database(folder)
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        database.prepare(writable=create)
        on_failure.pop_all()
    return SqliteStore(database, Workers(folder), str(root), partial(namespaces, root))


def open_in_memory(namespace: str) -> SqliteStore:
    database = Database(None)
    database.prepare(writable=True)
    return SqliteStore(database, Workers(None), ":memory:", lambda: [namespace])


def namespaces(root: Path) -> list[str]:
    with explained(root):
        folders = [file.parent for file in root.glob(f"*/{_NAME_FILE}") if os.access(file, os.R_OK)]
        return sorted(_name(folder) for folder in folders if _holds_namespace(folder))


def _holds_namespace(folder: Path) -> bool:
    try:
        return slug(_name(folder)) == folder.name
    except (FileNotFoundError, IsADirectoryError, UnicodeDecodeError):
        return False


def _name(folder: Path) -> str:
    return decode((folder / _NAME_FILE).read_bytes())
