"""What the budgets allow. The account is written by compare-and-swap, so it holds for a fleet.

A revisit is a debt. A budget by run forgives the debt with each run, and a budget by time pays it
off at a steady rate, so that no pause between runs saves up more than one period's allowance.
"""

import math
import time
from collections.abc import Mapping

import msgspec

from scrapy_freshness.config import Config
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import Budget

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


class BudgetAccount:
    def __init__(self, store: Store, config: Config) -> None:
        self.allowance = math.inf
        self._store = store
        self._config = config
        self._host_pages: Mapping[int, int] = {}
        self._ahead = self._elapsed = 0.0
        self._advanced: float | None = None
        self._last_host: int | None = None
        self.reload()

    def reload(self) -> None:
        self._stored = self._store.get(values.STATE, [_NAME])[0]
        self.account = values.decode(self._stored, Account) or Account()

    def advance(
        self, run: int, now: float, host_pages: Mapping[int, int], ahead: float = 0
    ) -> None:
        """Pay off what `now` allows. In continuous mode, the next `ahead` seconds may be spent."""
        account, budget, cap = self.account, self._config.budget, self._config.host_budget
        fresh = run != account.run
        if not (fresh or self._config.continuous):
            now = account.time  # a run has what had been earned when it began
        elapsed = max(0.0, now - account.time)
        if self._config.continuous and self._advanced is not None:
            # Time without a plan, as in an outage, is not made up for with a burst.
            stalled = time.monotonic() - self._advanced - self._ahead - _STALL_SECONDS
            elapsed = max(0.0, elapsed - max(0.0, stalled))
        self._host_pages = host_pages
        if budget:
            self.allowance = budget.allowance(sum(host_pages.values()))
            account.debt = _pay(account.debt, budget, self.allowance, elapsed, fresh=fresh)
        if cap and self._config.continuous:
            # A host may spend what it has just earned, as a negative debt, but saves nothing up.
            debts = {host: debt for host, debt in account.host_debts.items() if debt > 0}
            account.host_debts = {h: self._paid(h, debt, elapsed) for h, debt in debts.items()}
        elif cap:
            debts = {
                host: _pay(debt, cap, self._host_allowance(host), elapsed, fresh=fresh)
                for host, debt in account.host_debts.items()
            }
            account.host_debts = {host: debt for host, debt in debts.items() if debt}
        if fresh:
            account.spent = 0
        if self._config.continuous and self._advanced is None:
            elapsed = 0.0
            self.forfeit()
        self._ahead, self._elapsed, self._advanced = ahead, elapsed, time.monotonic()
        account.run, account.time = run, now

    @property
    def per_second(self) -> float:
        budget = self._config.budget
        return self.allowance / budget.period if budget and budget.period else 0.0

    @property
    def available(self) -> int | None:
        if not self._config.budget:
            return None
        return _whole(self.allowance + self._ahead * self.per_second, self.account.debt)

    @property
    def is_limited(self) -> bool:
        return self._config.has_budget

    def host_caps(self) -> dict[int, int] | None:
        if not self._config.host_budget:
            return None
        return {host: self._host_available(host) for host in self._host_pages}

    def affords(self, hosts: list[int]) -> bool:
        """Whether there is room for one revisit to each of `hosts`."""
        if (available := self.available) is not None and available < len(hosts):
            return False
        capped = self._config.host_budget
        return not capped or all(self._host_available(h) >= hosts.count(h) for h in set(hosts))

    def could_afford(self, hosts: list[int]) -> bool:
        """Whether a whole allowance would have room for them."""
        capped = self._config.host_budget
        fits = (hosts.count(host) <= self._host_allowance(host) for host in set(hosts))
        return len(hosts) <= self.allowance and (not capped or all(fits))

    def charge(self, host: int | None, count: int = 1) -> None:
        """A negative count is a refund."""
        account, self._last_host = self.account, host
        account.spent = max(0, account.spent + count)
        account.debt = max(0.0, account.debt + count) if self._config.budget else 0.0
        if self._config.host_budget and host is not None:
            debt = self._host_debt(host) + count
            account.host_debts[host] = debt if count > 0 else max(0.0, debt)

    def slot(self) -> float:
        """When the revisit just charged may go out, so that they are evenly paced."""
        account, host, wait = self.account, self._last_host, 0.0
        if self.per_second:
            wait = (account.debt - self.allowance) / self.per_second
        if host is not None and (rate := self._host_rate(host)):
            wait = max(wait, (account.host_debts[host] - 1) / rate)
        return account.time + max(0.0, wait)

    def forfeit(self) -> None:
        """Give up what was saved, so that a lull is not followed by a burst."""
        if self._config.budget:
            self.account.debt = max(self.account.debt, self.allowance - 1)

    def save(self) -> bool:
        """False if another worker has written since. Its account then replaces this one."""
        data = values.encode(self.account)
        if self._store.swap(values.STATE, _NAME, self._stored, data):
            self._stored = data
        else:
            self.reload()  # the swap may have gone through before its reply was lost
        return self._stored == data

    def _host_allowance(self, host: int) -> float:
        assert self._config.host_budget
        return self._config.host_budget.allowance(self._host_pages.get(host, 0))

    def _host_available(self, host: int) -> int:
        allowance = self._host_allowance(host)
        if self._config.continuous:
            allowance = min(allowance, 1) + self._host_rate(host) * self._ahead
        return _whole(allowance, self._host_debt(host))

    def _host_debt(self, host: int) -> float:
        if (debt := self.account.host_debts.get(host)) is not None:
            return debt
        return self._paid(host, 0.0, self._elapsed) if self._config.continuous else 0.0

    def _paid(self, host: int, debt: float, elapsed: float) -> float:
        return max(debt - self._host_rate(host) * elapsed, min(0.0, 1 - self._host_allowance(host)))

    def _host_rate(self, host: int) -> float:
        cap = self._config.host_budget
        return self._host_allowance(host) / cap.period if cap and cap.period else 0.0


def _pay(debt: float, budget: Budget, allowance: float, elapsed: float, *, fresh: bool) -> float:
    if budget.period is None:
        return 0.0 if fresh else debt
    if fresh:
        debt = min(debt, allowance + _MOST_SLACK)  # the budget may have been lowered
    return max(0.0, debt - allowance * min(elapsed / budget.period, 2.0))


def _whole(allowance: float, debt: float) -> int:
    return max(0, math.floor(allowance - debt + min(_JITTER * allowance, _MOST_SLACK) + 1e-9))
