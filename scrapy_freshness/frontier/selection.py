"""One round's picks, each charged to the budgets with the parents that it needs."""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from scrapy_freshness.frontier.admission import UNSEEN, Wanted
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.ledger import Ledger
from scrapy_freshness.frontier.page import Indices
from scrapy_freshness.frontier.standing import Standing
from scrapy_freshness.frontier.table import PageTable

Cost = Literal["free", "owed", "budget"]
"""On top of the budget; charged, but never cut by it; or only as far as the budget goes."""


class Selection:
    def __init__(
        self,
        context: Context,
        table: PageTable,
        standing: Standing,
        ledger: Ledger,
        parked: Collection[int],
    ) -> None:
        self.queue: dict[int, float] = {}
        self.local: list[int] = []  # pages whose parked requests this worker holds
        self.wanted: defaultdict[int, Wanted] = defaultdict(lambda: Wanted(context.run.id))
        self._heads: dict[int, int] = {}  # key -> the page that is sent for it
        self.charged: dict[int, int] = {}  # key -> host
        self.stuck = 0  # pages that no parent leads to
        self.too_dear = 0  # pages that need more parents than a whole budget allows
        self._context, self._table, self._standing = context, table, standing
        self._ledger, self._parked = ledger, parked
        self._chosen: set[int] = set()
        self._hosts = table.rows["host"]

    def __bool__(self) -> bool:
        return bool(self._chosen)

    def add(self, indices: Indices, cost: Cost, most: float = float("inf")) -> int:
        """Take pages in order, until `most` revisits are charged. Returns how many were."""
        before, now = len(self.charged), time.monotonic()
        for index in indices.tolist():
            if len(self.charged) - before >= most:
                break
            if cost == "budget" and self._ledger.available == 0:
                break
            if index in self._chosen:
                continue
            if not self._context.config.continuous:
                self._table.picked[index] = now
            if not self._take(index, cost):
                continue
            self._table.picked[index] = now
        return len(self.charged) - before

    def _take(self, index: int, cost: Cost) -> bool:
        """False when the page has to wait for the budget."""
        chain = self._chain(index)
        if chain is None:
            self.stuck += 1
            return True
        new = [page for page in chain if page not in self._chosen]
        paid = new[1:] if cost == "free" else new
        if cost == "budget" and not self._ledger.affords([int(self._hosts[page]) for page in paid]):
            self.too_dear += len(paid) > max(self._ledger.allowance, 1)
            return False
        keys = [int(self._table.keys[page]) for page in chain]
        for page in paid:
            self._ledger.charge(host := int(self._hosts[page]))
            self.charged[int(self._table.keys[page])] = host
        if len(keys) > 1:
            head = self._heads.get(keys[-1], keys[-1])
            self._heads |= dict.fromkeys(keys, head)
            self.wanted[head].add(Wanted(pages=set(keys[:-1]), carriers=set(keys[1:])))
        if chain[-1] not in self._chosen:
            self._send(keys[-1], paid=bool(paid), seen=chain[-1] < self._table.seen)
        self._chosen.update(new)
        self._table.picked[new] = time.monotonic()
        return True

    def _send(self, key: int, *, paid: bool, seen: bool) -> None:
        if key in self._parked:
            self.wanted[key].pages.add(key)
            self.local.append(key)
        elif self._context.config.continuous and not (seen or paid):
            self.queue[key] = UNSEEN  # the worker that found it may be about to commit it
        elif self._context.config.continuous:
            self.queue[key] = self._ledger.slot() if paid else self._context.now()
        else:
            self.queue[key] = len(self.queue)

    def _chain(self, index: int) -> list[int] | None:
        """The page, then each parent that has to be fetched before the spider yields it."""
        table, standing, chain = self._table, self._standing, [index]
        while standing.needs_parent[index] and index not in self._chosen:
            if int(table.keys[index]) in self._parked:
                break
            index = int(table.find(table.rows["parent"][index]))
            if index < 0 or index in chain or not standing.usable[index]:
                return None
            if standing.fetched[index] and table.rows["worker"][index] == self._context.worker:
                return None  # it has just been fetched here, and did not yield the page
            chain.append(index)
        return chain
