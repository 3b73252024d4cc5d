"""Backups of one namespace, which also move it between stores.

A backup is a line that names the format, then a gzip stream of MessagePack frames, each after its
length. Later frames overrule earlier ones.
"""

import gzip
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import msgspec

from scrapy_freshness.errors import InputError, StoreError
from scrapy_freshness.stores.encoding import batched, batched_by_bytes, decode, encode, entry_size
from scrapy_freshness.stores.protocol import FORMAT, MIGRATION, Store, Write

Progress = Callable[[int], object]
"""A function that is called with the number of pages done since its last call."""

_FIRST_LINE = re.compile(rb"scrapy-freshness backup (\d+)\n")
_LENGTH = struct.Struct(">I")
_PAGES_A_FRAME = 250
_ENTRIES_A_FRAME = 10_000
_LARGEST_FRAME = 1 << 30
_CATCH_UP_ROUNDS = 3


class _StartFrame(msgspec.Struct, tag="start", array_like=True):
    namespace: bytes


class _PagesFrame(msgspec.Struct, tag="pages", array_like=True):
    pages: Sequence[Sequence[Any]]  # each has the fields of a `Write`


class _EntriesFrame(msgspec.Struct, tag="entries", array_like=True):
    table: bytes
    entries: dict[bytes, bytes]


class _EndFrame(msgspec.Struct, tag="end", array_like=True):
    """Shows that the backup was written to its end."""


_Frame = _StartFrame | _PagesFrame | _EntriesFrame | _EndFrame


@dataclass(frozen=True)
class Backup:
    """A file that has been read to its end and found whole."""

    path: Path
    namespace: str
    pages: int
    format: int


def export(store: Store, namespace: str, path: Path, progress: Progress) -> None:
    """Write a backup, or leave `path` as it was. A crawl may be running."""
    with _replacing(path) as file:
        file.write(b"scrapy-freshness backup %d\n" % FORMAT)
        # Much of a page is hashes, so higher levels cost more time than they save space.
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as stream:
            for frame in _frames_of(store, namespace, progress):
                data = msgspec.msgpack.encode(frame)
                stream.write(_LENGTH.pack(len(data)) + data)


def check(path: Path) -> Backup:
    """Read a backup to its end, and raise `InputError` unless it is whole."""
    namespace, pages = "", 0
    for frame in _frames_in(path):
        if isinstance(frame, _StartFrame):
            namespace = decode(frame.namespace)
        elif isinstance(frame, _PagesFrame):
            pages += len(frame.pages)
    with path.open("rb") as file:
        return Backup(path, namespace, pages, _format(path, file))


def restore(store: Store, backup: Backup, *, replace: bool, progress: Progress) -> None:
    """Replace a namespace's contents with a backup's.

    Call `pages.migration.migrate` next: the backup may be of an earlier format.
    """
    if workers := store.members().workers:
        raise InputError(
            f"the namespace is in use by {len(workers)} running worker(s): stop them first"
        )
    if not replace and (store.count() or store.tables()):
        raise InputError("the namespace is not empty: pass --replace to discard what it holds")
    pending = {MIGRATION[1]: b"" if backup.format < FORMAT else None}
    try:
        store.clear()
        store.put(MIGRATION[0], pending)
        # Tables go in first. If this process is killed, a page that is missing is fetched as new,
        # but a page without its entry among the undelivered would never be delivered.
        for frame in _frames_in(backup.path):
            if isinstance(frame, _EntriesFrame):
                entries = {decode(name): data for name, data in frame.entries.items()}
                store.put(decode(frame.table), entries)
        for frame in _frames_in(backup.path):
            if isinstance(frame, _PagesFrame):
                store.restore([Write(*page) for page in frame.pages])
                progress(len(frame.pages))
        # A verb that has opened the namespace meanwhile has migrated only what was there by then.
        store.put(MIGRATION[0], pending)
    except BaseException as error:
        with suppress(StoreError):
            store.clear()
        if isinstance(error, StoreError):
            raise StoreError(f"{error}. Then import again, with --replace") from None
        raise


def _frames_of(store: Store, namespace: str, progress: Progress) -> Iterator[_Frame]:
    """Yield the frames of a backup, while a crawl may be writing to the store.

    A crawl notes undelivered versions in tables, and takes the notes out again. So tables are read
    before and after the pages and never lose an entry in between, and pages that changed meanwhile
    are read anew. At worst, a restored crawl delivers a version twice.
    """
    yield _StartFrame(encode(namespace))
    mark = store.mark()
    yield from _tables(store)
    for frame in _pages(store, (key for batch in store.scan("summary") for key, _ in batch)):
        yield frame
        progress(len(frame.pages))
    yield from _tables(store)
    for _ in range(_CATCH_UP_ROUNDS):
        if not (changes := store.changes(mark)) or not changes[0]:
            break
        changed, mark = changes
        yield from _pages(store, changed)
        yield from _tables(store)
    yield _EndFrame()


def _pages(store: Store, keys: Iterable[int]) -> Iterator[_PagesFrame]:
    for batch in batched(keys, _PAGES_A_FRAME):
        sized = zip(batch, store.sizes(batch), strict=True)
        for frame in batched_by_bytes(sized, _PAGES_A_FRAME, itemgetter(1)):
            yield _PagesFrame(store.snapshot([key for key, _ in frame]))


def _tables(store: Store) -> Iterator[_EntriesFrame]:
    for table in store.tables():
        for batch in batched_by_bytes(store.entries(table), _ENTRIES_A_FRAME, entry_size):
            yield _EntriesFrame(encode(table), {encode(name): data for name, data in batch})


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a private draft, which takes the place of `path` once it is complete."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file: name a file to write the backup to")
    try:
        with TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(0o600)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _frames_in(path: Path) -> Iterator[_Frame]:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file: name a backup that `export` wrote")
    decoder = msgspec.msgpack.Decoder(_Frame)
    try:
        with path.open("rb") as file:
            found = _format(path, file)
            with gzip.GzipFile(fileobj=file) as stream:
                frame = None
                # Reading past the last frame makes gzip compare its checksum.
                while prefix := stream.read(_LENGTH.size):
                    (length,) = _LENGTH.unpack(prefix)
                    if length > _LARGEST_FRAME:
                        raise zlib.error
                    frame = decoder.decode(stream.read(length))
                    if isinstance(frame, _PagesFrame):
                        # Format 1 has items in the place of responses, and formats 1 and 2 have a
                        # sixth element that means nothing.
                        pages = [page[: 4 if found == 1 else 5] for page in frame.pages]
                        frame.pages = msgspec.convert(pages, list[Write], builtin_types=[bytes])
                    yield frame
                if not isinstance(frame, _EndFrame):
                    raise EOFError
    except EOFError:
        raise InputError(f"{path} is cut short: copy it again, or export anew") from None
    except (gzip.BadGzipFile, zlib.error, struct.error, msgspec.DecodeError, UnicodeDecodeError):
        raise InputError(f"{path} is corrupt: copy it again, or export anew") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _format(path: Path, file: BinaryIO) -> int:
    """Read a backup's format from its first line, and refuse one that is too new."""
    if not (match := _FIRST_LINE.fullmatch(file.readline(64))):
        raise InputError(
            f"{path} is not a backup: give a file as `scrapy freshness export` wrote it, not "
            "packed, unpacked or saved as text"
        )
    if (found := int(match[1])) > FORMAT:
        raise InputError(
            f"{path} has format {found}, newer than the {FORMAT} that this version reads: upgrade "
            "scrapy-freshness"
        )
    return found
