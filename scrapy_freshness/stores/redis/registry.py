"""The one hash that lists a server's namespaces, each with its format and number of shards."""

from typing import Any

from redis.crc import key_slot

from scrapy_freshness.errors import StoreError
from scrapy_freshness.stores.encoding import decode, encode
from scrapy_freshness.stores.protocol import FORMAT, NewerFormatError, NoNamespaceError
from scrapy_freshness.stores.redis.scripts import Argument, Call
from scrapy_freshness.stores.redis.servers import Servers

KEY = b"freshness:namespaces"
CLUSTER_SHARDS = 16
_UPGRADING = b" upgrading"


def namespaces(servers: Servers) -> list[str]:
    return sorted(map(decode, _run(servers, "HKEYS")))


def read(servers: Servers, namespace: str, *, create: bool) -> tuple[int, bool]:
    """Return a namespace's number of shards, and whether its keys are of an earlier format.

    With `create`, a new namespace is entered first.
    """
    location = servers.address.shown
    while (entry := _run(servers, "HGET", encode(namespace))) is None:
        if not create:
            raise NoNamespaceError(namespace, location, namespaces(servers))
        wanted = CLUSTER_SHARDS if _is_cluster(servers) else 1
        _run(servers, "HSETNX", encode(namespace), f"{FORMAT} {wanted}")
    found, _, shards = entry.removesuffix(_UPGRADING).partition(b" ")
    if found.isdigit() and int(found) > FORMAT:
        raise NewerFormatError(location, int(found))
    if not (found.isdigit() and shards.isdigit()):
        raise StoreError(
            f"the store at {location} has other data under {KEY.decode()}: use another database"
        )
    return int(shards), int(found) < FORMAT or entry.endswith(_UPGRADING)


def write(servers: Servers, namespace: str, shards: int, *, upgrading: bool) -> None:
    """Enter a namespace as of the current format, which earlier releases refuse."""
    data = b"%d %d%b" % (FORMAT, shards, _UPGRADING if upgrading else b"")
    servers.run([Call(key_slot(KEY), ("HSET", KEY, encode(namespace), data))], replicate=True)


def _is_cluster(servers: Servers) -> bool:
    """Tell whether the server is part of a cluster, even if a redis:// URL names it alone.

    That mistake must not pin a namespace to one node.
    """
    return servers.address.kind == "cluster" or any(
        report.get("cluster_enabled") for report in servers.reports("INFO", "cluster")
    )


def _run(servers: Servers, verb: str, *arguments: Argument) -> Any:
    return servers.run([Call(key_slot(KEY), (verb, KEY, *arguments))])[0]
