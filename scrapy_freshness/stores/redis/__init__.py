"""The store for a fleet: Redis 7 or later, or Valkey; standalone, behind Sentinel, or a cluster."""

from contextlib import ExitStack, closing

from scrapy_freshness.stores.redis import address, registry
from scrapy_freshness.stores.redis.servers import Servers
from scrapy_freshness.stores.redis.shards import Shards
from scrapy_freshness.stores.redis.store import RedisStore
from scrapy_freshness.stores.redis.upgrade import upgrade


def open_store(url: str, namespace: str, *, create: bool) -> RedisStore:
    servers = Servers(address.parse(url))
    with ExitStack() as on_failure:
        on_failure.callback(servers.close)
        total, is_old = registry.read(servers, namespace, create=create)
        shards = Shards(servers, namespace, total)
        store = RedisStore(shards)
        if is_old:
            upgrade(store, shards, namespace)
        if create:
            shards.on_each("open")
        on_failure.pop_all()
    return store


def namespaces(url: str) -> list[str]:
    with closing(Servers(address.parse(url))) as servers:
        return registry.namespaces(servers)
