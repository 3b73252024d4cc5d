"""The part of the budgets that may go to sitemaps and feeds that nobody has configured."""

from collections import defaultdict

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.hints.reading import Purpose
from scrapy_freshness.planner.allowance import affordable
from scrapy_freshness.planner.budget import ALL
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.planner import Planner

_SHARE = 0.25


class HintBudget:
    def __init__(self, context: Context, planner: Planner) -> None:
        self._now, self._config, self._planner = context.now, context.config, planner
        self._left = defaultdict[int, float](float)  # requests, by host and for `ALL`
        self._context, self._affordable = context, 0.0
        self._opened = context.now() - context.config.entry_interval

    def open(self, eligibility: Eligibility) -> None:
        """Set a share of the budgets aside. Call before each reading."""
        account, interval = self._planner.account, self._config.entry_interval
        elapsed, self._opened = max(0.0, self._now() - self._opened), self._now()
        self._planner.open_account(eligibility)
        self._affordable = affordable(self._context, self._planner)
        for host in account.limits(list(account.host_caps() or ())):
            if self._config.continuous:
                rate = _SHARE * account.per_second(host)
                self._left[host] = min(self._left[host] + rate * elapsed, max(1, rate * interval))
                continue
            self._left[host] = _SHARE * account.left(host)
            # A budget that covers every page has only its surplus to give.
            surplus = account.left(host) - (eligibility.counted & ~eligibility.answered).sum()
            if host == ALL and surplus >= 0:
                self._left[host] = min(self._left[host], surplus)

    def pay(self, host: int, purpose: Purpose) -> bool:
        """Charge for one request, if the share and the add-on's allowance have room for it.

        First looks have a bound of their own in place of the allowance. A robots.txt is charged on
        top of the share, or a small one would be spent on nothing else.
        """
        account = self._planner.account
        if purpose is Purpose.PERMISSION:
            self._affordable -= 1
            return all(account.spend([[host]], always=True))
        if purpose is Purpose.READING and self._affordable < 1:
            return False
        limits = account.limits([host])
        # Paced revisits use up all that is earned. They wait for this debt to be paid off.
        is_paid = all(self._left[each] >= 1 for each in limits) and all(
            account.spend([[host]], always=self._config.continuous)
        )
        for each in limits:
            self._left[each] -= is_paid
        self._affordable -= is_paid
        return is_paid
