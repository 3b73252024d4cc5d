"""Switches a namespace from an earlier format's keys. Each step may be repeated, by any process."""

from scrapy_freshness.stores.protocol import MIGRATION, RECLAIMED, OldWorkersError
from scrapy_freshness.stores.redis import registry
from scrapy_freshness.stores.redis.scripts import script_call
from scrapy_freshness.stores.redis.shards import Shards


def upgrade(shards: Shards, namespace: str) -> None:
    """Shut out the earlier releases and ask for a migration, unless a worker of theirs lives."""
    servers, first = shards.servers, shards.first
    names = "alive", "workers", "roll", "members", f"table:{MIGRATION[0]}", "tables"
    call = script_call(first.slot, "upgrade", list(map(first.key, names)), *MIGRATION)
    if living := servers.run([call], replicate=True)[0]:
        raise OldWorkersError(servers.address.shown, living)
    # Format 1's release has to refuse the store before its items go, or it could export without.
    registry.write(servers, namespace, len(shards.all), upgrading=True)
    calls = [shard.command("UNLINK", "items") for shard in shards.all]
    calls += [s.command("UNLINK", "alive", s.key("workers")) for s in shards.all[1:]]
    servers.run(calls, replicate=True)
    # This queues the old workers' pages, so that one that was only frozen cannot commit them.
    shards.on_each("peek", 0, RECLAIMED, RECLAIMED, 0)
    registry.write(servers, namespace, len(shards.all), upgrading=False)
