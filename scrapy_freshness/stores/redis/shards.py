"""The key layout. A shard's keys share a hash tag, so that one script can use them all."""

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from scrapy_freshness.stores.encoding import BATCH_BYTES, encode, slug
from scrapy_freshness.stores.protocol import PARTS
from scrapy_freshness.stores.redis.scripts import Argument, Call, script_call
from scrapy_freshness.stores.redis.servers import Servers

KEY = struct.Struct(">Q")
"""A page's key as a hash field or a member of a set."""

BATCH = 1000
"""The most pages for one script: it then runs for milliseconds, and Lua can unpack them all."""


class Shard:
    def __init__(self, namespace: str, number: int, total: int) -> None:
        # Each shard takes the first tag that falls in its own stretch of the slots, so the shards
        # spread as evenly over the nodes as the slots do.
        name = slug(namespace)
        for attempt in count():
            tag = f"{name}.{number}.{attempt}"
            self.slot = key_slot(tag.encode())
            if self.slot * total // REDIS_CLUSTER_HASH_SLOTS == number:
                break
        self._room = BATCH_BYTES // total
        self._prefix = f"freshness:{{{tag}}}:"
        self._keys = list(map(self.key, (*PARTS, "queue", "leases", "heartbeats", "changes")))
        if number == 0:
            self._keys.append(self.key("members"))

    def key(self, name: str) -> bytes:
        return encode(self._prefix + name)

    def command(self, verb: str, name: str, *arguments: Argument) -> Call:
        return Call(self.slot, (verb, self.key(name), *arguments))

    def script(self, name: str, *arguments: Argument) -> Call:
        return script_call(self.slot, name, self._keys, *arguments)

    def bounded(self, script: str, name: str, *arguments: Argument) -> Call:
        """Call a script that reads the hash `name`, up to this shard's share of a reply's bytes."""
        return script_call(self.slot, script, [self.key(name)], self._room, *arguments)


class Shards:
    def __init__(self, servers: Servers, namespace: str, total: int) -> None:
        self.servers = servers
        self.all = [Shard(namespace, number, total) for number in range(total)]
        self.first = self.all[0]

    def on_each(self, script: str, *arguments: Argument) -> list[Any]:
        return self.servers.run([shard.script(script, *arguments) for shard in self.all])

    def by_key(
        self,
        keys: Sequence[int],
        call: Callable[[Shard, list[int]], Call],
        *,
        replicate: bool = False,
    ) -> list[Any]:
        """Run `call(shard, indexes into keys)` where the keys live, and line the replies up.

        A shard that answers for only its first keys is asked again for the rest.
        """
        replies: list[Any] = [None] * len(keys)
        for start in range(0, len(keys), BATCH):
            groups: dict[Shard, list[int]] = defaultdict(list)
            for index in range(start, min(start + BATCH, len(keys))):
                groups[self.all[keys[index] % len(self.all)]].append(index)
            while groups:
                calls = [call(shard, indexes) for shard, indexes in groups.items()]
                answers, asked, groups = self.servers.run(calls, replicate=replicate), groups, {}
                for (shard, indexes), answer in zip(asked.items(), answers, strict=True):
                    for index, reply in zip(indexes, answer or (), strict=False):
                        replies[index] = reply
                    if answer and len(answer) < len(indexes):
                        groups[shard] = indexes[len(answer) :]
        return replies


def fields(keys: Sequence[int], indexes: list[int]) -> list[bytes]:
    return [KEY.pack(keys[index]) for index in indexes]
