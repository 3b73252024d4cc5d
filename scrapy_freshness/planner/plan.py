"""A plan: the revisits that a run would make from here on, were it to learn nothing more."""

import math

import numpy as np

from scrapy_freshness.pages.page import Flag, Indices, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.eligibility import Eligibility
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.planner.sampling import Sample

UNWANTED = np.iinfo(np.int32).max
RETRY_SHARE = 0.25  # of a budget
CAPPED = FetchReason.RETRY, FetchReason.PAGINATION
"""The duties that might otherwise take the whole of a budget, and so share that part of it."""


class Plan:
    """Arrays over the table, valid until its next refresh."""

    def __init__(self, estimates: PageEstimates, account: BudgetAccount, open_pages: Mask) -> None:
        """`open_pages` are those that can still be downloaded."""
        self._estimates, self._table, self._account = estimates, estimates.table, account
        self.open = open_pages.copy()
        self.ranks = np.full(len(self._table), UNWANTED, np.int32)
        self.reasons = np.zeros(len(self._table), np.uint8)
        self.size = 0
        self._set_aside = 0  # of the budget, for the sample

    @property
    def room(self) -> int | None:
        """The revisits that the budget has left beyond this plan."""
        available = self._account.available
        return None if available is None else max(available - self.size - self._set_aside, 0)

    @property
    def pages(self) -> Indices:
        """In order."""
        wanted = np.flatnonzero(self.ranks != UNWANTED)
        return wanted[np.argsort(self.ranks[wanted], kind="stable")]

    def add(self, pages: Indices, reasons: FetchReason | np.ndarray) -> None:
        """Append those of the pages that are open, as far as there is room."""
        chosen = np.flatnonzero(self.open[pages])[: self.room]
        pages = pages[chosen]
        self.reasons[pages] = reasons[chosen] if isinstance(reasons, np.ndarray) else reasons
        self.ranks[pages] = np.arange(self.size, self.size + len(pages))
        self.open[pages] = False
        self.size += len(pages)

    def begin_sample(self, sample: Sample) -> None:
        """Call first: its pages go ahead of all others, since it may show the plan to be wrong."""
        self.add(sample.waiting(), FetchReason.SAMPLE)
        self._set_aside = sample.lacking

    def complete_sample(self, sample: Sample, eligibility: Eligibility) -> None:
        """Call last: it is drawn from the pages that the plan would leave alone."""
        self._set_aside = 0
        count = min(sample.lacking, math.inf if self.room is None else self.room)
        if count:
            drawn = sample.draw(np.flatnonzero(self.open & eligibility.may), int(count))
            self.add(drawn, FetchReason.SAMPLE)
        self.ranks[(self.reasons == FetchReason.SAMPLE) & (self.ranks != UNWANTED)] = -1

    def add_duties(self, eligibility: Eligibility, retries: float) -> None:
        """What goes ahead of the model's picks, with up to `retries` of those in `CAPPED`."""
        due, rows = eligibility.due, self._table.rows
        pages = np.flatnonzero(self.open & (due != FetchReason.NONE))
        # Parents go before the rest, because their download may bring the rest up to date.
        leaves = rows["flags"][pages] & Flag.HAS_LINKS == 0
        pages = pages[np.lexsort((rows["attempted"][pages], leaves, due[pages]))]
        pages = pages[np.cumsum(np.isin(due[pages], CAPPED)) <= retries]
        self.add(pages, due[pages])

    def add_picks(
        self, eligibility: Eligibility, counted: Mask, now: float, *, overdue: int, sampling: bool
    ) -> None:
        """The model's picks. `counted` are the pages whose staleness is this plan's to mend."""
        estimates, seen = self._estimates, self._table.seen
        eligible = (self.open & eligibility.may)[:seen]
        if self.room == 0 or not eligible.any():
            return
        weights = estimates.weights(eligibility.counted)
        weights *= (counted & (self.ranks == UNWANTED))[:seen]
        picks = estimates.forecast.choose(
            eligible,
            weights,
            estimates.max_intervals(),
            count=self.room,
            overdue=overdue,
            sampling=sampling,
            host_caps=self._account.host_caps(),
            sizes=self._table.rows["items"],
        )
        reasons = np.where(estimates.overdue(now)[picks], FetchReason.OVERDUE, FetchReason.PLANNED)
        reasons[estimates.forecast.hinted()[picks]] = FetchReason.HINTED
        self.add(picks, reasons)

    def join_series(self, open_pages: Mask, torn: Mask) -> dict[int, list[int]]:
        """Want all of a paginated list or none. Returns the hosts of each wanted list's pages.

        `torn` are pages that were replayed, which rules out the rest of their lists. A list that no
        budget could ever cover is left to be picked page by page.
        """
        rows, costs = self._table.rows, {}
        series = rows["series"]
        members = np.flatnonzero((series != 0) & open_pages)
        members = members[np.argsort(series[members], kind="stable")]
        replayed = set(np.unique(series[torn]).tolist())
        for pages in np.split(members, np.flatnonzero(np.diff(series[members])) + 1):
            rank = self.ranks[pages].min(initial=UNWANTED)
            if rank == UNWANTED or not self._account.could_afford(rows["host"][pages].tolist()):
                continue
            if (name := int(series[pages[0]])) in replayed:
                self.ranks[pages] = UNWANTED
            else:
                # Under a budget, this reason has the first page pay for all, and bring the others.
                others = pages if self._account.is_limited else pages[self.ranks[pages] == UNWANTED]
                self.ranks[pages], self.reasons[others] = rank, FetchReason.PAGINATION
                costs[name] = rows["host"][pages].tolist()
        return costs


def retry_allowance(available: int | None) -> float:
    return math.inf if available is None else max(1, RETRY_SHARE * available)
