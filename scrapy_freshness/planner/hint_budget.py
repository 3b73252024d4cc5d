"""The part of the budgets that may go to sitemaps and feeds that nobody has configured."""

import math
from collections.abc import Mapping

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.units import Budget

_SHARE = 0.25


class HintBudget:
    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._config, self._planner = context, context.config, planner
        self._left: dict[int | None, float] = {}  # requests, by host, and under None in all
        self._opened = context.now() - context.config.entry_interval

    def open(self, eligibility: Eligibility) -> None:
        """Call before each reading."""
        config, account = self._config, self._planner.account
        if not config.has_budget:
            return
        if config.continuous:
            self._earn(eligibility)
            return
        self._planner.open_account(eligibility)
        self._left = {host: _SHARE * cap for host, cap in (account.host_caps() or {}).items()}
        if account.available is not None:
            # A budget that covers every page has only its surplus to give.
            surplus = account.available - int((eligibility.counted & ~eligibility.answered).sum())
            self._left[None] = min(
                _SHARE * account.available, surplus if surplus >= 0 else math.inf
            )

    def pay(self, host: int) -> bool:
        config, account = self._config, self._planner.account
        budgets: Mapping[int | None, object] = {None: config.budget, host: config.host_budget}
        names = [name for name, budget in budgets.items() if budget]
        if any(self._left.get(name, 0) < 1 for name in names):
            return False
        is_open = account.account.run == self._context.run.id
        while names:
            if not is_open:
                self._planner.open_account(self._planner.look())
            # Paced revisits use up all that is earned. They wait for this debt to be paid off.
            if not (config.continuous or account.affords([host])):
                return False
            account.charge(host)
            if is_open := account.save():
                break
        for name in names:
            self._left[name] -= 1
        return True

    def _earn(self, eligibility: Eligibility) -> None:
        config, now = self._config, self._context.now()
        elapsed, self._opened = max(0.0, now - self._opened), now
        hosts, counts = np.unique(
            self._planner.table.rows["host"][eligibility.counted], return_counts=True
        )

        def earn(name: int | None, budget: Budget | None, pages: int) -> None:
            if budget and budget.period:
                rate = _SHARE * budget.allowance(pages) / budget.period
                most = max(1.0, rate * config.entry_interval)
                self._left[name] = min(self._left.get(name, 0) + rate * elapsed, most)

        earn(None, config.budget, int(counts.sum()))
        for host, count in zip(hosts.tolist(), counts.tolist(), strict=True):
            earn(host, config.host_budget, count)
