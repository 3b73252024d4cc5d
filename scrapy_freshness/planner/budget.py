"""What the budgets allow. The account is written by compare-and-swap, so it holds for a fleet.

A revisit is a debt, to the crawl's budget and to its host's. A budget by run forgives the debt with
each run. A budget by time pays it off at a steady rate, so that no pause between runs saves up more
than one period's allowance.
"""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from scrapy_freshness.config import Config
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import Budget

ALL = -1
"""Stands for all hosts together, and so for FRESHNESS_BUDGET."""

_NAME = "budget"
# A daily run that starts a minute early still gets the whole of a small budget.
_JITTER, _MOST_SLACK = 0.05, 0.5
_STALL_SECONDS = 2.0


class Account(msgspec.Struct):
    run: int = 0
    time: float = -math.inf
    spent: int = 0  # in that run
    debt: float = 0.0
    host_debts: dict[int, float] = {}
    nonce: int = 0  # tells apart two workers' saves of the same figures


class BudgetAccount:
    """Each method that takes a `host` also takes `ALL`."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._pages: dict[int, int] = {}
        self._ahead, self._planned_until = 0.0, math.inf  # the latter by the machine's clock
        self.reload()

    def reload(self) -> None:
        (self._stored,) = self._store.get(values.STATE, [_NAME])
        self.account = values.decode(self._stored, Account) or Account()
        self._debts = {**self.account.host_debts, ALL: self.account.debt}

    def advance(self, run: int, now: float, pages: Mapping[int, int], ahead: float = 0) -> None:
        """Pay off what `now` allows, for hosts with so many `pages`.

        In continuous mode, what the next `ahead` seconds will earn may be spent too.
        """
        account, is_paced = self.account, self._config.continuous
        self._pages, is_new_run = {**pages, ALL: sum(pages.values())}, run != account.run
        if not (is_new_run or is_paced):
            return  # a run has what had been earned when it began
        elapsed, debts = now - account.time, {}
        if is_paced:  # time without a plan, as in an outage, is not made up for with a burst
            elapsed -= max(0.0, time.monotonic() - self._planned_until)
        for host in self.limits([*pages, *filter(self._debts.get, self._debts)]):
            allowance, rate = self.allowance(host), self.per_second(host)
            debt = self._debts.get(host, allowance - 1 if is_paced else 0.0)
            if is_new_run:  # the budget may have been lowered
                debt = min(debt, allowance + _MOST_SLACK)
            # A budget by run has no rate, and comes here only with a new run.
            debts[host] = max(0.0, debt - rate * max(0.0, elapsed)) if rate else 0.0
        self._debts, self.account = debts, Account(run, now, 0 if is_new_run else account.spent)
        if is_paced and self._planned_until == math.inf:
            self.forfeit()
        self._ahead = ahead

    def limits(self, hosts: Sequence[int]) -> set[int]:
        """Those of `hosts` and `ALL` that have a budget."""
        return set(filter(self._budget, (*hosts, ALL)))

    def allowance(self, host: int = ALL) -> float:
        """The revisits of one run, or of one period."""
        budget = self._budget(host)
        return budget.allowance(self._pages.get(host, 0)) if budget else math.inf

    def per_second(self, host: int = ALL) -> float:
        """The revisits that a budget by time earns. Zero for any other."""
        budget = self._budget(host)
        return self.allowance(host) / budget.period if budget and budget.period else 0.0

    def left(self, host: int) -> int:
        """The revisits that may be made now. The host must have a budget."""
        allowance = self.allowance(host) + self._ahead * self.per_second(host)
        slack = min(_JITTER * allowance, _MOST_SLACK) + 1e-9
        return max(0, math.floor(allowance + slack - self._debts.get(host, 0.0)))

    @property
    def available(self) -> int | None:
        return self.left(ALL) if self._config.budget else None

    def host_caps(self) -> dict[int, int] | None:
        hosts = self._pages.keys() - {ALL}
        return {host: self.left(host) for host in hosts} if self._config.host_budget else None

    def affords(self, hosts: Sequence[int], *, ever: bool = False) -> bool:
        """Whether there is room for a revisit to each of `hosts`: now, or in a whole allowance."""
        counts = Counter(hosts) + Counter({ALL: len(hosts)})
        room = self.allowance if ever else self.left
        return all(counts[host] <= room(host) for host in self.limits(hosts))

    def charge(self, host: int, count: int = 1) -> float:
        """Returns when the revisit may go out, if they are to be evenly paced.

        A negative count is a refund.
        """
        self.account.spent, wait = max(0, self.account.spent + count), 0.0
        for each in self.limits([host]):
            self._debts[each] = max(0.0, self._debts.get(each, 0.0) + count)
            if rate := self.per_second(each):
                wait = max(wait, (self._debts[each] - self.allowance(each)) / rate)
        return self.account.time + wait

    def spend(
        self, costs: Sequence[Sequence[int]], *, always: bool = False, each: int = 1
    ) -> list[bool]:
        """Charge for what is affordable, or `always`, and save. Returns which costs were paid.

        A cost names the host of each of its revisits. Call before they go out: a crash in between
        then wastes budget, and exceeds none.
        """
        run, now = self.account.run, self.account.time
        while any(costs) and self._config.has_budget:
            paid = []
            for hosts in costs:
                paid.append(always or self.affords(hosts))
                for host in hosts if paid[-1] else ():
                    self.charge(host, each)
            if self.save():
                return paid
            self.advance(run, now, {h: n for h, n in self._pages.items() if h != ALL}, self._ahead)
        return [True] * len(costs)

    def forfeit(self) -> None:
        """Give up what is left unused, so that a lull is not followed by a burst."""
        for host in filter(self.left, self._debts):
            self._debts[host] = max(self._debts[host], self.allowance(host) - 1)

    def save(self) -> bool:
        """False if another worker has written since. Its account then replaces this one."""
        # In continuous mode a host without an entry has earned nothing yet.
        debts = {
            host: debt for host, debt in self._debts.items() if debt or self._config.continuous
        }
        account = replace(
            self.account, debt=debts.pop(ALL, 0.0), host_debts=debts, nonce=values.new_id()
        )
        data = values.encode(account)
        is_swapped = self._store.swap(values.STATE, _NAME, self._stored, data)
        if self._pages:  # so it has been advanced, unlike one that only takes a refund
            self._planned_until = time.monotonic() + self._ahead + _STALL_SECONDS
        self.reload()  # the swap may have gone through before its reply was lost
        return is_swapped or self._stored == data

    def _budget(self, host: int) -> Budget | None:
        return self._config.budget if host == ALL else self._config.host_budget
