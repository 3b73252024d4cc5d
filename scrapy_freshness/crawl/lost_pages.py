"""Downloads once more each page that has lost its links, to learn whether it was deleted.

The spider no longer asks for it, so no callback runs.
"""

from collections.abc import Callable

import numpy as np
from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_freshness import urls
from scrapy_freshness.crawl.loop import gather
from scrapy_freshness.crawl.responses import OWN
from scrapy_freshness.crawl.sitemaps import Sitemaps
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag, Record
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.serialization.credentials import MASK

_AT_ONCE = 8
_MOST_ALIVE = 16  # after which the rest are taken to have lost only their links too


class LostPages:
    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        frontier: Frontier,
        planner: Planner,
        client: StoreClient,
        statuses: Statuses,
        sitemaps: Sitemaps,
    ) -> None:
        assert crawler.engine
        self._engine, self._context, self._frontier = crawler.engine, context, frontier
        self._planner, self._client = planner, client
        self._statuses, self._sitemaps = statuses, sitemaps

    async def check(self, pay: Callable[[int], bool]) -> None:
        """`pay` charges a host for a request, if the budget allows."""
        done, alive = list[int](), 0

        async def check_one(page: tuple[int, int]) -> None:
            nonlocal alive
            key, host = page
            if alive < _MOST_ALIVE:
                if not await self._client.call(pay, host):
                    return
                is_gone = await self._check(key)
                alive += not is_gone
            done.append(key)

        await gather(check_one, await self._client.call(self._choose), _AT_ONCE)
        await self._client.call(self._planner.unlinked.note_checked, np.array(done, np.uint64))

    def _choose(self) -> list[tuple[int, int]]:
        """Each page's key and host."""
        table, unlinked = self._planner.table, self._planner.unlinked
        pages = table.mask(unlinked.unchecked(self._context.now())) & table.has(Flag.SEEN)
        pages &= ~table.has(Flag.GONE | Flag.START | Flag.NOT_GET)
        keys, hosts = table.keys[pages].tolist(), table.rows["host"][pages].tolist()
        records = map(Record.load, self._context.store.read("record", keys))
        versions = self._frontier.version, 0  # the first release kept none
        return [
            (key, host)
            for key, host, record in zip(keys, hosts, records, strict=True)
            # New code or settings may have dropped the link on purpose.
            if record and record.version in versions and MASK not in record.url
        ]

    async def _check(self, key: int) -> bool:
        """Whether it is gone."""
        visit = Visit(key, None, FetchReason.UNLINKED)
        await self._client.call(self._frontier.admit, [visit])
        if visit.skipped:
            return False
        self._context.count("requests/revisited")
        self._context.count(f"requests/revisited/{FetchReason.UNLINKED.slug}")
        route = self._sitemaps.route(urls.host(visit.url))
        request = Request(visit.url, meta={OWN: True, "dont_cache": True, **route.meta})
        if route.proxy_authorization:
            request.headers[b"Proxy-Authorization"] = route.proxy_authorization
        try:
            response = await self._engine.download_async(request)
        except Exception:  # which leaves it unknown, as it was
            response = None
        if response and self._statuses.is_gone(visit, response):
            visit.exchanges, visit.obstacle = [], FetchReason.NOT_STORED
            self._client.commit(visit)
            return True
        self._client.later(self._frontier.abandon, visit)
        return False
