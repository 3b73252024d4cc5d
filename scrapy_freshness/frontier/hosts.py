"""What a worker knows about each host: its template and noise, and whether its validators lie."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import astuple

from scrapy_freshness.detection import Site
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

SITES, TRUST = "sites", "trust"
_CACHED_HOSTS = 500
_SURPRISES = 3
_PROOFS = 20  # that win trust back, and twice as many after each relapse


class Trust(msgspec.Struct):
    """Evidence on a host's ETag and Last-Modified."""

    lied: int | bool = 0  # how often trust in them was lost; older stores hold a bool
    admits_changes: bool = False  # a conditional request was once answered with a body
    surprises: int = 0  # changes that only an unconditional fetch after a 304 found
    proofs: int = 0  # changes that they have shown since the last that they hid

    @property
    def holds(self) -> bool:
        return not self.lied or self.proofs >= _PROOFS << self.lied - 1

    def note_lie(self) -> None:
        self.lied += self.holds
        self.admits_changes, self.surprises, self.proofs = False, 0, 0

    def note_surprise(self) -> None:
        self.surprises += not self.admits_changes
        if self.surprises >= _SURPRISES and not self.admits_changes:
            self.note_lie()

    def merge(self, other: "Trust") -> None:
        if other.lied > self.lied:
            self.lied, self.admits_changes, self.surprises, self.proofs = astuple(other)
        elif other.lied == self.lied:
            self.admits_changes |= other.admits_changes
            self.surprises = max(self.surprises, other.surprises)


@dataclass(eq=False)
class Host:
    name: str
    site: Site
    trust: Trust
    trust_dirty: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Pages are judged on the event loop while hosts are saved off it."""


class Hosts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._hosts: dict[str, Host] = {}  # the least recently used first

    def load(self, names: Iterable[str]) -> dict[str, Host]:
        found = {name: self._hosts.pop(name, None) for name in dict.fromkeys(names)}
        missing = [name for name, host in found.items() if host is None]
        hosts = {name: host for name, host in found.items() if host} | self._read(missing)
        self._hosts |= hosts
        return hosts

    def save(self) -> None:
        """Write what was learned, merged with what other workers have written."""
        dirty = [host for host in self._hosts.values() if host.site.dirty or host.trust_dirty]
        stored = self._read([host.name for host in dirty])
        sites, trust = {}, {}
        for host in dirty:
            with host.lock:
                host.site.merge(stored[host.name].site)
                host.trust.merge(stored[host.name].trust)
                sites[host.name] = host.site.dump()
                if host.trust_dirty:
                    trust[host.name], host.trust_dirty = values.encode(host.trust), False
        for table, entries in ((SITES, sites), (TRUST, trust)):
            if entries:
                self._store.put(table, entries)
        for name in list(self._hosts)[:-_CACHED_HOSTS]:
            del self._hosts[name]

    def _read(self, names: list[str]) -> dict[str, Host]:
        if not names:
            return {}
        rows = zip(names, self._store.get(SITES, names), self._store.get(TRUST, names), strict=True)
        return {
            name: Host(name, Site.load(site), values.decode(trust, Trust) or Trust())
            for name, site, trust in rows
        }
