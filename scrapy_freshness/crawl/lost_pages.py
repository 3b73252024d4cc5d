"""Downloads once more each page that has lost its links, to learn whether it was deleted.

The spider no longer asks for it, so no callback runs.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scrapy import Request
from scrapy.core.engine import ExecutionEngine

from scrapy_freshness import urls
from scrapy_freshness.crawl.loop import gather
from scrapy_freshness.crawl.records import OWN
from scrapy_freshness.crawl.sitemaps import Sitemaps
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import Conditions, Demand
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import State, Visit
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.serialization.credentials import MASK

_AT_ONCE = 8
_MOST_ALIVE = 16  # after which the rest are taken to have lost only their links too


class LostPages:
    def __init__(
        self,
        engine: ExecutionEngine,
        context: Context,
        frontier: Frontier,
        planner: Planner,
        client: StoreClient,
        statuses: Statuses,
        sitemaps: Sitemaps,
    ) -> None:
        self._engine, self._context, self._frontier = engine, context, frontier
        self._planner = planner
        self._client, self._statuses, self._sitemaps = client, statuses, sitemaps

    async def check(self, pay: Callable[[int], bool]) -> None:
        """Check the lost pages. `pay` charges a host for a request, if the budget allows."""
        done, alive = list[int](), list[int]()

        async def check_one(page: tuple[int, int]) -> None:
            key, host = page
            if len(alive) < _MOST_ALIVE:
                if not await self._client.call(pay, host):
                    return
                if not await self._is_gone(key):
                    alive.append(key)
            done.append(key)

        await gather(check_one, await self._client.call(self._choose), _AT_ONCE)
        await self._client.call(self._planner.unlinked.note_checked, np.array(done, np.uint64))

    def _choose(self) -> list[tuple[int, int]]:
        """The key and the host of each page that is to be checked."""
        context, table = self._context, self._planner.table
        pages = table.mask(self._planner.unlinked.unchecked(context.now())) & table.has(Flag.SEEN)
        pages &= ~table.has(Flag.GONE | Flag.START | Flag.NOT_GET)
        keys, hosts = table.keys[pages].tolist(), table.rows["host"][pages].tolist()
        records = map(Record.load, context.store.read("record", keys))
        return [
            (key, host)
            for key, host, record in zip(keys, hosts, records, strict=True)
            # New code or settings may have dropped the link on purpose. Format 1 has no version.
            if record and record.version in (context.version, 0) and MASK not in record.url
        ]

    async def _is_gone(self, key: int) -> bool:
        visit, response = Visit(key, Summary(), Demand(FetchReason.UNLINKED)), None
        await self._client.call(self._frontier.admit, [visit], Conditions())
        if visit.state is State.DROPPED:
            return False
        self._context.count("requests/revisited")
        self._context.count(f"requests/revisited/{visit.reason.slug}")
        route = self._sitemaps.route(urls.host(visit.url))
        request = Request(visit.url, meta={OWN: True, "dont_cache": True, **route.meta})
        if route.proxy_authorization:
            request.headers[b"Proxy-Authorization"] = route.proxy_authorization
        with suppress(Exception):  # which leaves it unknown, as it was
            response = await self._engine.download_async(request)
        if is_gone := response is not None and self._statuses.is_gone(visit, response):
            visit.exchanges, visit.page.obstacle = [], FetchReason.NOT_STORED
            self._client.commit(visit)
        else:
            self._client.later(self._frontier.abandon, visit)
        return is_gone
