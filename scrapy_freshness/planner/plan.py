"""A plan: the revisits that a run would make from here on, were it to learn nothing more."""

from collections.abc import Sequence

import numpy as np

from scrapy_freshness.model import Listing
from scrapy_freshness.model.threshold import Threshold
from scrapy_freshness.pages.page import Flag, Indices, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.eligibility import Eligibility, Reasons
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.planner.sampling import Sample

RETRY_SHARE = 0.25  # of a budget
CAPPED = FetchReason.RETRY, FetchReason.PAGINATION
"""The duties that might otherwise take the whole of a budget, and so share that part of it."""

_BY_THE_MODEL = FetchReason.PLANNED, FetchReason.HINTED, FetchReason.OVERDUE
_FEWEST_ENDS = 4  # that a budget has room for. Beyond those, the ends of series take half of it


class Plan:
    """Arrays over the table, valid until its next refresh."""

    def __init__(
        self,
        estimates: PageEstimates,
        account: BudgetAccount,
        eligibility: Eligibility,
        open_pages: Mask,
    ) -> None:
        """`open_pages` are those that can still be downloaded."""
        self._estimates, self._table, self._account = estimates, estimates.table, account
        self._eligibility, self._open, self.size = eligibility, open_pages, 0
        self.reasons: Reasons = np.zeros(len(open_pages), np.uint8)
        self._ranks = np.zeros(len(open_pages), np.int32)
        self._threshold: Threshold | None = None

    def room(self, set_aside: int = 0) -> int | None:
        """The revisits that the budget has left beyond this plan."""
        available = self._account.available
        return None if available is None else max(available - self.size - set_aside, 0)

    def wanted(self, pages: Indices | None = None) -> Indices:
        """The picks, or those among `pages`, in order. The sample's come first."""
        pages = np.flatnonzero(self.reasons) if pages is None else pages[self.reasons[pages] != 0]
        return pages[np.argsort(self._ranks[pages], kind="stable")]

    def drop(self, pages: Indices) -> None:
        self.reasons[pages] = 0

    def review(
        self, pages: Indices, listings: Sequence[Listing], now: float, *, alone: bool
    ) -> None:
        """Pick anew among some pages of a `lasting` plan, by what has happened since it was made.

        `listings` are new since the last review. Unless this worker is `alone`, others spend from
        the account on pages that still count as undecided here.
        """
        if self._threshold:
            pages = pages[pages < self._table.seen]
            self._threshold.hear(listings, pages, now)
            pages = pages[(self.reasons[pages] == 0) | self._is_by_model(pages)]
            most = self._account.available if alone else None
            picks, hinted = self._threshold.review(pages, most)
            is_overdue = self.reasons[picks] == FetchReason.OVERDUE
            self.drop(pages)
            self.reasons[picks] = _why(hinted, is_overdue)
            self._ranks[picks] = self.size + np.arange(len(picks))

    def close(self, pages: Indices, *, picked: bool = False) -> None:
        """Note that pages have been decided. Call before those that were picked are dropped."""
        if self._threshold:
            pages = pages[pages < self._table.seen]
            self._threshold.close(pages)
            if picked:  # the others have had their own part of the budget
                self._threshold.close(pages[self._is_by_model(pages)], picked=True)

    def fill(
        self,
        counted: Mask,
        now: float,
        sample: Sample,
        *,
        retries: float,
        overdue: int,
        sampling: bool = False,
        lasting: bool = False,
    ) -> None:
        """Add the duties, the model's picks and the sample.

        `counted` are the pages whose staleness is this plan's to mend. It takes up to `retries`
        duties in `CAPPED`. For `overdue` and `sampling`, see `Forecast.rank`. A `lasting`
        plan can be kept current with `review` and `close`.
        """
        estimates, seen, may = self._estimates, self._table.seen, self._eligibility.may
        self._add(sample.waiting(), FetchReason.SAMPLE)
        self.add_duties(retries, lacking := sample.lacking)
        if self.room(lacking) != 0 and (eligible := (self._is_unpicked() & may)[:seen]).any():
            counted = (counted & (self.reasons == 0) & ~self._eligibility.by_rows)[:seen]
            ranking = estimates.forecast.rank(
                eligible,
                estimates.weights(self._eligibility.counted) * counted,
                estimates.max_intervals(),
                count=self.room(lacking),
                overdue=overdue,
                sampling=sampling,
                host_caps=self._account.host_caps(),
                sizes=self._table.rows["items"],
            )
            picks, hinted = ranking.picks, ranking.hinted[ranking.places[ranking.picks]]
            self._threshold = Threshold(estimates.forecast, ranking) if lasting else None
            del ranking
            self._add(picks, _why(hinted, estimates.overdue(now)[picks]), lacking)
        # The sample is drawn last, from the pages that the plan would leave alone.
        room = self.room()
        drawn = sample.draw(
            np.flatnonzero(self._is_unpicked() & may),
            min(lacking, lacking if room is None else room),
        )
        self._add(drawn, FetchReason.SAMPLE)
        self._ranks[self.reasons == FetchReason.SAMPLE] = -1

    def add_duties(self, retries: float, set_aside: int = 0) -> None:
        """Add what goes ahead of the model's picks, with up to `retries` of those in `CAPPED`."""
        due, rows = self._eligibility.due, self._table.rows
        pages = np.flatnonzero(self._is_unpicked() & (due != 0))
        # Parents go before the rest, because their download may bring the rest up to date.
        leaves = rows["flags"][pages] & Flag.HAS_LINKS == 0
        pages = pages[np.lexsort((rows["attempted"][pages], leaves, due[pages]))]
        is_capped = np.isin(due[pages], CAPPED)
        pages = pages[~is_capped | (np.cumsum(is_capped) <= retries)]
        is_end = due[pages] == FetchReason.LIST_END
        pages = pages[~is_end | (np.cumsum(is_end) <= max(2 * retries, _FEWEST_ENDS))]
        self._add(pages, due[pages], set_aside)

    def add_the_rest(self) -> None:
        """Add every page that may be picked."""
        self._threshold = None
        self._add(np.flatnonzero(self._is_unpicked() & self._eligibility.may), FetchReason.PLANNED)

    def sample_among(self, pages: Indices, sample: Sample, count: int) -> None:
        """Draw some of `pages` for the sample, in the place of others that would come later."""
        waiting = np.sort(sample.waiting())
        waiting = waiting[self.reasons[waiting] == FetchReason.SAMPLE]
        drawn = sample.draw(pages[self._is_unpicked(pages) & self._eligibility.may[pages]], count)
        later = waiting[~np.isin(waiting, pages)][: len(drawn)]
        sample.withdraw(later)
        self.drop(later)
        self._ranks[drawn], self.reasons[drawn] = -1, FetchReason.SAMPLE

    def join_list(self, pages: Indices, *, is_needed: bool) -> None:
        """Want all of a list's pages or none. `is_needed` says that one is downloaded anyway.

        A list that no budget could ever cover is left to be picked page by page.
        """
        pages = pages[self._open[pages]]
        hosts = self._table.rows["host"][pages].tolist()
        if (is_needed or self.reasons[pages].any()) and self._account.affords(hosts, ever=True):
            self.reasons[pages[self.reasons[pages] == 0]] = FetchReason.PAGINATION
            if not self._account.affords(hosts):
                self.drop(pages)

    def _is_unpicked(self, pages: Indices | slice = slice(None)) -> Mask:
        return np.asarray(self._open[pages] & (self.reasons[pages] == 0))

    def _is_by_model(self, pages: Indices) -> Mask:
        return np.isin(self.reasons[pages], _BY_THE_MODEL, kind="sort")

    def _add(self, pages: Indices, reasons: FetchReason | np.ndarray, set_aside: int = 0) -> None:
        """Append those of the pages that are open, as far as there is room."""
        chosen = np.flatnonzero(self._is_unpicked(pages))[: self.room(set_aside)]
        self.reasons[pages[chosen]] = np.broadcast_to(reasons, pages.shape)[chosen]
        self._ranks[pages[chosen]] = self.size + np.arange(len(chosen))
        self.size += len(chosen)


def _why(hinted: Mask, overdue: Mask) -> Reasons:
    """The reasons for the model's picks."""
    why = np.where(overdue, np.uint8(FetchReason.OVERDUE), np.uint8(FetchReason.PLANNED))
    return np.where(hinted, np.uint8(FetchReason.HINTED), why)


def retry_allowance(available: int | None) -> float:
    return np.inf if available is None else max(1, RETRY_SHARE * available)
