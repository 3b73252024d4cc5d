"""What a worker knows about each host: its template and noise, and whether its validators lie."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import astuple

from scrapy_freshness.detection import Site
from scrapy_freshness.model import host_id
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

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

    def note_change(self, *, hidden: bool, conditional: bool, after_304: bool) -> None:
        """Weigh a download that has found a change.

        `hidden` says that its validators are the old ones, and `after_304` that it was made
        without any sign of a change, on a page whose last answer was a 304.
        """
        if not self.holds:
            self.proofs += 1
        elif conditional:
            self.admits_changes = True
        elif after_304 and not self.admits_changes:
            self.surprises += 1
            hidden |= self.surprises >= _SURPRISES
        if hidden:
            self.lied += self.holds
            self.admits_changes, self.surprises, self.proofs = False, 0, 0

    def merge(self, other: "Trust") -> None:
        """Take in what another worker has found."""
        if other.lied > self.lied:
            self.lied, self.admits_changes, self.surprises, self.proofs = astuple(other)
        elif other.lied == self.lied:
            self.admits_changes |= other.admits_changes
            self.surprises = max(self.surprises, other.surprises)


@dataclass(eq=False)
class Host:
    site: Site
    trust: Trust
    saved_trust: bytes
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Pages are judged on the event loop while hosts are saved off it."""


class Hosts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._hosts: dict[str, Host] = {}  # the least recently used first

    @property
    def distrusted(self) -> list[int]:
        """The ids of the hosts, among those met so far, whose 304s are not believed."""
        return [host_id(name) for name, host in self._hosts.items() if not host.trust.holds]

    def load(self, names: Iterable[str]) -> dict[str, Host]:
        wanted = set(names)
        hosts = self._read([name for name in wanted if name not in self._hosts])
        hosts |= {name: self._hosts.pop(name) for name in wanted - hosts.keys()}
        self._hosts |= hosts
        return hosts

    def save(self) -> None:
        """Write what was learned, merged with what other workers have written."""
        dirty = [
            name
            for name, host in self._hosts.items()
            if host.site.dirty or values.encode(host.trust) != host.saved_trust
        ]
        sites, trust = {}, {}
        for name, stored in self._read(dirty).items():
            with (host := self._hosts[name]).lock:
                host.site.merge(stored.site)
                host.trust.merge(stored.trust)
                sites[name] = host.site.dump()
                trust[name] = host.saved_trust = values.encode(host.trust)
        if dirty:
            self._store.put(SITES, sites)
            self._store.put(TRUST, trust)
        for name, host in list(self._hosts.items())[:-_CACHED_HOSTS]:
            if host.trust.holds:
                del self._hosts[name]

    def _read(self, names: list[str]) -> dict[str, Host]:
        if not names:
            return {}
        trusts = [values.decode(data, Trust) or Trust() for data in self._store.get(TRUST, names)]
        return {
            name: Host(Site.load(site), trust, values.encode(trust))
            for name, site, trust in zip(names, self._store.get(SITES, names), trusts, strict=True)
        }
