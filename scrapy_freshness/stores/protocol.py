"""What the frontier asks of a store. Stores hold opaque bytes and no policy.

One store object is one namespace. Its methods block, may be called from several threads, take
batches of any size, and are safe to repeat after `StoreUnavailableError`. Keys are unsigned 64-bit
integers, and worker ids are positive 32-bit integers.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, get_args

from scrapy_freshness.errors import StoreError

FORMAT = 3
"""The version of everything stored. A namespace of a newer format is refused on opening."""

MIGRATION = "migration", "pending"
"""The table and the entry that exist while a namespace's contents are of an earlier format.

A store sets the entry as it switches its own layout. The rest is up to `pages.migration`.
"""

SPREAD_TABLES = "items", "items by page"
"""The tables that grow with the crawl. A store on several servers spreads their entries over all.

It keeps every other table on one, so that even a failover leaves their writes in order.
"""

Part = Literal["summary", "record", "links", "response"]
"""A page's parts. The summary is small and of fixed width: plans and skips read nothing else."""

PARTS: tuple[Part, ...] = get_args(Part)

RECLAIMED = -1.0
"""The due time of a page that went back to the queue because its worker left or died."""


class NoNamespaceError(StoreError):
    """The namespace does not exist, and was not to be created."""

    def __init__(self, namespace: str, location: str, known: list[str]) -> None:
        super().__init__(f"nothing is stored for {namespace} at {location}: run the spider first")
        self.known = known


class NewerFormatError(StoreError):
    def __init__(self, location: str, found: int) -> None:
        super().__init__(
            f"the store at {location} has format {found}, newer than the {FORMAT} that this "
            "version reads: upgrade scrapy-freshness, or point FRESHNESS_STORE elsewhere"
        )


class OldWorkersError(StoreError):
    def __init__(self, location: str, workers: int) -> None:
        super().__init__(
            f"the store at {location} has to be upgraded to format {FORMAT}, but {workers} "
            "worker(s) of an earlier scrapy-freshness are using it: stop them, and try again"
        )


class Leased(NamedTuple):
    """A page that a worker now holds. The parts are None when the page is not stored."""

    key: int
    summary: bytes | None
    record: bytes | None
    links: bytes | None
    due: float | None = None  # its place in the queue, when it came from there


class Write(NamedTuple):
    """New parts of a page. None leaves a part as it is, and empty bytes remove it."""

    key: int
    summary: bytes | None = None
    record: bytes | None = None
    links: bytes | None = None
    response: bytes | None = None

    @property
    def parts(self) -> tuple[bytes | None, ...]:
        """The four parts, in the order of `PARTS`."""
        return self.summary, self.record, self.links, self.response

    @property
    def size(self) -> int:
        return sum(map(len, filter(None, self.parts)))


class Member(NamedTuple):
    id: int
    seen: float  # its last heartbeat, by the store's clock
    info: bytes


class Membership(NamedTuple):
    now: float  # the store's clock
    workers: list[Member]  # the living ones, the longest-serving first


class Store(Protocol):
    shared: bool
    """Whether workers on several machines can use the store."""

    location: str
    """The store's folder or URL, without a password, so that it can be logged."""

    # Workers. A lease lasts as long as its worker lives, so one heartbeat renews them all.

    def beat(self, worker: int, info: bytes, ttl: float) -> Membership:
        """Keep `worker` alive for `ttl` seconds. One that had died joins anew, at the end.

        In a store that is not shared, it lives instead until it leaves or its process ends.
        """

    def members(self) -> Membership: ...

    def leave(self, worker: int) -> None:
        """End `worker` now. The stored pages that it still holds are queued as `RECLAIMED`."""

    # Pages

    def read(self, part: Part, keys: Sequence[int]) -> list[bytes | None]: ...

    def lease(self, worker: int, keys: Sequence[int]) -> list[Leased | None]:
        """Take pages, stored or not, and off the queue. None where another living worker holds one.

        A worker may take again what it already holds.
        """

    def commit(self, worker: int, writes: Sequence[Write]) -> list[bool]:
        """Write each page atomically and release it. False where `worker` does not hold it.

        A write without parts only releases. Repeating a commit that went through changes nothing,
        and is True again for each write whose parts are still the stored ones.
        """

    def delete(self, keys: Sequence[int]) -> None:
        """Remove pages with their leases and places in the queue."""

    def count(self) -> int:
        """Count the pages that have a summary."""

    def scan(self, part: Part) -> Iterator[list[tuple[int, bytes]]]:
        """Yield every page that has `part`, in batches of bounded size. A page may come twice."""

    def mark(self) -> bytes:
        """Return the present position in the order of writes, to pass to `changes`."""

    def changes(self, mark: bytes) -> tuple[list[int], bytes] | None:
        """Return the keys whose summary was written or deleted since `mark`, and a new mark.

        Returns None when the store no longer remembers that far back: scan instead.
        """

    # The queue of pages to fetch

    def push(self, due: Mapping[int, float]) -> None:
        """Queue pages, or move them. Pages that a living worker holds are left out."""

    def claim(self, worker: int, limit: int, until: float) -> list[Leased]:
        """Lease up to `limit` queued pages that are due by `until`, the earliest first.

        The stored pages of other, dead workers are queued as `RECLAIMED` first. No page is lost
        when a reply is: what a failed call took is handed out again.
        """

    def queued(self) -> tuple[int, float | None]:
        """Return how many pages wait, those of dead workers too, and the earliest due time."""

    def clear_queue(self) -> None:
        """Empty the queue, and forget what dead workers held."""

    # Named tables, for everything that is not a page

    def get(self, table: str, names: Sequence[str]) -> list[bytes | None]: ...

    def put(self, table: str, entries: Mapping[str, bytes | None]) -> None:
        """Set entries, of which None removes one. For megabytes there is `values.save_large`."""

    def swap(self, table: str, name: str, old: bytes | None, new: bytes) -> bool:
        """Set an entry if it still holds `old`, atomically. None stands for no entry.

        Repeating a swap that went through is False: read the entry to learn what it holds.
        """

    def entries(self, table: str) -> Iterator[tuple[str, bytes]]: ...

    def tables(self) -> list[str]: ...

    # Backups and migrations

    def sizes(self, keys: Sequence[int]) -> list[int]:
        """Return the number of bytes in each page's parts."""

    def snapshot(self, keys: Sequence[int]) -> list[Write]:
        """Read each page's parts at one moment, with empty bytes for those that it lacks."""

    def restore(self, writes: Sequence[Write], expected: Mapping[int, bytes] = {}) -> None:
        """Write each page atomically, whoever holds it, and leave the leases and the queue alone.

        A page whose key is in `expected` is written only if that is still its summary.
        """

    def clear(self) -> None:
        """Remove every page and table, and end every mark."""

    # The store as a whole

    def namespaces(self) -> list[str]:
        """List every namespace at this store's location."""

    def scrub(self) -> None:
        """Overwrite whatever the store's own files still hold of deleted and replaced data.

        This may take as long as copying the store. A server's files are beyond its reach.
        """

    def warnings(self) -> list[str]:
        """Describe what in the server's configuration could lose data."""

    def close(self) -> None: ...
