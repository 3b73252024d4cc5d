"""Switches a namespace from format 1's keys. Each step may be repeated, by any process."""

from scrapy_freshness.stores.encoding import encode
from scrapy_freshness.stores.protocol import MIGRATION, UNMIGRATED, OldWorkersError
from scrapy_freshness.stores.redis import registry
from scrapy_freshness.stores.redis.scripts import script_call
from scrapy_freshness.stores.redis.shards import Shards


def upgrade(shards: Shards, namespace: str) -> None:
    servers, first, (table, entry) = shards.servers, shards.first, MIGRATION
    keys = [first.key(name) for name in ("alive", "roll", f"table:{table}", "tables")]
    call = script_call(first.slot, "upgrade", keys, encode(table), encode(entry), UNMIGRATED)
    if living := servers.run([call], replicate=True)[0]:
        raise OldWorkersError(servers.address.shown, living)
    # The old release has to refuse the store before its items go, or it could export them missing.
    registry.write(servers, namespace, len(shards.all), upgrading=True)
    calls = [shard.command("UNLINK", "items") for shard in shards.all]
    calls += [shard.command("UNLINK", "alive") for shard in shards.all[1:]]
    servers.run(calls, replicate=True)
    registry.write(servers, namespace, len(shards.all), upgrading=False)
