"""Sends each call to the master that holds its slot, in one round trip for each master.

redis-py's Sentinel and Cluster clients retry on their own and hide which connection a command took.
Here a failure has to surface within seconds, and WAIT has to follow a write on its connection. So
masters are looked up through redis-py, and each is then spoken to as a plain server.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from redis import Redis, Sentinel, exceptions
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.retry import Retry

from scrapy_freshness.errors import StoreUnavailableError
from scrapy_freshness.stores.redis.address import Address
from scrapy_freshness.stores.redis.failures import explain
from scrapy_freshness.stores.redis.scripts import Call

Host = tuple[str, int]

_REPLY_SECONDS = 3.0
_LOOKUP_SECONDS = 1.0
_REPLICA_WAIT_MILLISECONDS = 500
_REPLICA_PAUSE_SECONDS = 5.0
_FAILURES = (exceptions.RedisError, OSError)


class SlotRange(NamedTuple):
    """Consecutive hash slots, and the master that serves them."""

    slots: range
    master: Host
    replicated: bool


class Servers:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._lock = threading.Lock()
        self._clients: dict[Host, Redis] = {}
        self._seeds = list(address.hosts)
        self._routes: list[SlotRange] | None = None
        self._replicas_excused_until: dict[Host, float] = {}

    def run(self, calls: Sequence[Call], *, replicate: bool = False) -> list[Any]:
        """Send the calls, and return their replies.

        With `replicate`, wait until a replica has the writes too, if one is keeping up. Masters
        fail over one by one, so without that a later write could outlive an earlier one.
        """
        try:
            replies = self._send(calls, replicate)
            if moved := _failed(replies, exceptions.MovedError):
                self._routes = None
                self._resend(replies, {i: calls[i] for i in moved}, replicate)
            if unknown := _failed(replies, exceptions.NoScriptError):
                self._resend(replies, {i: calls[i].with_source() for i in unknown}, replicate)
            if failed := _failed(replies, Exception):
                raise replies[failed[0]]
        except _FAILURES as error:
            self._routes = None
            problem = explain(error, self.address)
        else:
            return replies
        # Raised out here, it has no context, which could quote a password.
        raise problem

    def reports(self, *command: str) -> list[dict[str, Any]]:
        """Collect the masters' answers to INFO or CONFIG GET. Hosted servers often refuse both."""
        reports = []
        for master in {route.master for route in self._routes or ()}:
            with suppress(*_FAILURES):
                reports.append(self._client(master).execute_command(*command))
        return reports

    def close(self) -> None:
        with self._lock:
            for client in self._clients.values():
                client.close()

    def _resend(self, replies: list[Any], calls: dict[int, Call], replicate: bool) -> None:
        for index, reply in zip(calls, self._send(list(calls.values()), replicate), strict=True):
            replies[index] = reply

    def _send(self, calls: Sequence[Call], replicate: bool) -> list[Any]:
        routes = self._routes = self._routes or self._look_up()
        by_master = defaultdict(list)
        for index, call in enumerate(calls):
            route = next((route for route in routes if call.slot in route.slots), None)
            if route is None:
                raise exceptions.ClusterDownError("no node serves some of the slots")
            by_master[route.master, route.replicated].append(index)
        replies: list[Any] = [None] * len(calls)
        for (master, replicated), indexes in by_master.items():
            pipeline = self._client(master).pipeline(transaction=False)
            for index in indexes:
                pipeline.execute_command(*calls[index].command)
            excused = time.monotonic() < self._replicas_excused_until.get(master, 0)
            if waits := replicate and replicated and not excused:
                pipeline.execute_command("WAIT", 1, _REPLICA_WAIT_MILLISECONDS)
            answers = pipeline.execute(raise_on_error=False)
            if waits and answers.pop() == 0:
                self._excuse_replicas(master)
            for index, answer in zip(indexes, answers, strict=True):
                replies[index] = answer
        return replies

    def _excuse_replicas(self, master: Host) -> None:
        """Stop waiting for replicas that did not confirm a write, unless one is now the master."""
        routes = self._routes = self._look_up()
        if all(route.master != master for route in routes):
            raise StoreUnavailableError(f"the store at {self.address.shown} is failing over: wait")
        self._replicas_excused_until[master] = time.monotonic() + _REPLICA_PAUSE_SECONDS

    def _look_up(self) -> list[SlotRange]:
        if self.address.kind == "standalone":
            return [SlotRange(range(REDIS_CLUSTER_HASH_SLOTS), self._seeds[0], replicated=False)]
        ask = self._ask_sentinel if self.address.kind == "sentinel" else self._ask_node
        deadline = time.monotonic() + 1.5 * _LOOKUP_SECONDS
        seeds = self._seeds
        for position, seed in enumerate(seeds, 1):
            # Seeds take turns, so that one that is frozen or out of date is not asked every time.
            self._seeds = seeds[position:] + seeds[:position]
            try:
                return ask(seed)
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                if position == len(seeds) or time.monotonic() > deadline:
                    raise
        raise AssertionError("an address has at least one host")

    def _ask_sentinel(self, seed: Host) -> list[SlotRange]:
        options = _with_defaults(self.address.sentinel_options, _LOOKUP_SECONDS)
        sentinel = Sentinel([seed], sentinel_kwargs=options)
        with sentinel.sentinels[0]:
            master = sentinel.discover_master(self.address.master_name)
        return [SlotRange(range(REDIS_CLUSTER_HASH_SLOTS), master, replicated=True)]

    def _ask_node(self, seed: Host) -> list[SlotRange]:
        with Redis(*seed, **_with_defaults(self.address.options, _LOOKUP_SECONDS)) as client:
            # Spelled as two arguments, the reply comes back unparsed in every redis-py version.
            ranges = client.execute_command("CLUSTER", "SLOTS")
        routes, nodes = [], []
        for first, last, *holders in ranges:
            # A node that does not know its own address gives an empty one.
            hosts = [(host.decode() if host else seed[0], port) for host, port, *_ in holders]
            routes.append(SlotRange(range(first, last + 1), hosts[0], replicated=len(hosts) > 1))
            nodes += hosts
        known = {*nodes, *self.address.hosts}
        self._seeds = [host for host in dict.fromkeys(self._seeds + nodes) if host in known]
        return routes

    def _client(self, host: Host) -> Redis:
        with self._lock:
            if host not in self._clients:
                options = _with_defaults(self.address.options, _REPLY_SECONDS)
                self._clients[host] = Redis(*host, **options)
            return self._clients[host]


def _with_defaults(options: dict[str, Any], timeout: float) -> dict[str, Any]:
    timeout = options.get("socket_timeout", timeout)
    # No retries: redis-py's would run a script twice unseen, and take a minute on a frozen server.
    return {
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "socket_keepalive": True,
    } | options


def _failed(replies: list[Any], kind: type[Exception]) -> list[int]:
    return [index for index, reply in enumerate(replies) if isinstance(reply, kind)]
