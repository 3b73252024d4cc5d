"""Switches a namespace from an earlier format's keys. Each step may be repeated, by any process."""

from scrapy_freshness.stores.protocol import MIGRATION, RECLAIMED, SPREAD_TABLES, OldWorkersError
from scrapy_freshness.stores.redis import registry
from scrapy_freshness.stores.redis.scripts import script_call
from scrapy_freshness.stores.redis.shards import Shards
from scrapy_freshness.stores.redis.tables import TableMethods


def upgrade(store: TableMethods, shards: Shards, namespace: str) -> None:
    """Shut out the earlier releases and ask for a migration, unless a worker of theirs lives."""
    servers, first = shards.servers, shards.first
    names = "alive", "workers", "roll", "members", f"table:{MIGRATION[0]}", "tables"
    call = script_call(first.slot, "upgrade", list(map(first.key, names)), *MIGRATION)
    if living := servers.run([call], replicate=True)[0]:
        raise OldWorkersError(servers.address.shown, living)
    # Format 1's release has to refuse the store before its items go, or it could export without.
    registry.write(servers, namespace, len(shards.all), upgrading=True)
    for table in SPREAD_TABLES if len(shards.all) > 1 else ():
        store.spread(table)
    calls = [shard.command("UNLINK", "items") for shard in shards.all]
    for shard in shards.all[1:]:  # with this string in `workers`, a shard adopts no more entries
        calls += [shard.command("UNLINK", "alive"), shard.command("SET", "workers", "upgraded")]
    servers.run(calls, replicate=True)
    # This queues the old workers' pages, so that one that was only frozen cannot commit them.
    shards.on_each("peek", 0, RECLAIMED, RECLAIMED, 0)
    registry.write(servers, namespace, len(shards.all), upgrading=False)
