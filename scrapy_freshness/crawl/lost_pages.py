"""Downloads once more each page that has lost its links, to learn whether it was deleted.

The spider no longer asks for it, so no callback runs.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scrapy.http import HtmlResponse, Response

from scrapy_freshness import urls
from scrapy_freshness.crawl.loop import gather
from scrapy_freshness.crawl.own_requests import Errand, OwnRequests
from scrapy_freshness.crawl.statuses import Statuses
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import Conditions, Demand
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import State, Visit
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.allowance import affordable
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.serialization.credentials import MASK

_AT_ONCE = 8
_NOT_FOUND = 404, 410
_MOST_ALIVE = 16  # after which the rest are taken to have lost only their links too


class LostPages:
    def __init__(
        self,
        context: Context,
        frontier: Frontier,
        planner: Planner,
        client: StoreClient,
        statuses: Statuses,
        own: OwnRequests,
    ) -> None:
        self._context, self._frontier, self._planner = context, frontier, planner
        self._client, self._statuses, self._own = client, statuses, own

    async def check(self, pay: Callable[[int], bool]) -> None:
        """Check the lost pages. `pay` charges a host for a request, if the budget allows.

        A page that cannot be requested or afforded now waits for a later run.
        """
        if not (pages := await self._client.call(self._choose)):
            return
        done, alive = list[int](), list[int]()
        left = await self._client.call(affordable, self._context, self._planner)

        async def check_one(page: tuple[int, int, Record]) -> None:
            nonlocal left
            key, host, record = page
            if len(alive) < _MOST_ALIVE:
                if left < 1 or not self._own.may_send(record.url, Errand(record.callback_name)):
                    return
                left -= 1
                if not await self._client.call(pay, host):
                    left += 1
                    return
                if (is_gone := await self._is_gone(key)) is None:
                    return
                if not is_gone:
                    alive.append(key)
            done.append(key)

        await gather(check_one, pages, _AT_ONCE)
        await self._client.call(self._planner.unlinked.note_checked, np.array(done, np.uint64))

    def _choose(self) -> list[tuple[int, int, Record]]:
        """The key, the host and the record of each page that is to be checked."""
        context, table = self._context, self._planner.table
        pages = table.mask(self._planner.unlinked.unchecked(context.now())) & table.has(Flag.SEEN)
        pages &= ~table.has(Flag.GONE | Flag.START | Flag.NOT_GET)
        keys, hosts = table.keys[pages].tolist(), table.rows["host"][pages].tolist()
        records = map(Record.load, context.store.read("record", keys))
        return [
            (key, host, Record(record.url, record.callback_name))
            for key, host, record in zip(keys, hosts, records, strict=True)
            # New code or settings may have dropped the link on purpose. Format 1 has no version.
            if record and record.version in (context.version, 0) and MASK not in record.url
        ]

    async def _is_gone(self, key: int) -> bool | None:
        """Download a page, and store it if it is gone. None if its host has asked for a pause."""
        visit, response = Visit(key, Summary(), Demand(FetchReason.UNLINKED)), None
        await self._client.call(self._frontier.admit, [visit], Conditions())
        if visit.state is State.DROPPED:
            return False
        with suppress(Exception):  # which leaves it unknown, as it was
            response = await self._own.send(visit.url, Errand(visit.record.callback_name))
        if response is not None and _may_tell(response) and self._statuses.is_gone(visit, response):
            visit.exchanges, visit.page.obstacle = [], FetchReason.NOT_STORED
            self._client.commit(visit)
            return True
        self._client.later(self._frontier.abandon, visit)
        return None if self._context.pauses.left(urls.host(visit.url)) else False


def _may_tell(response: Response) -> bool:
    """Whether a response may show a deletion. A refusal and a login page do not."""
    if response.status >= 400:
        return response.status in _NOT_FOUND
    return not (isinstance(response, HtmlResponse) and response.css("input[type=password]"))
