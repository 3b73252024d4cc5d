"""Where each page stands at one moment of a run: whether it must, may or may not be downloaded."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import FLAGS_READ, Conditions, Demand, decide
from scrapy_freshness.lists.index import ListIndex
from scrapy_freshness.model.arrays import among, distinct
from scrapy_freshness.model.history import CLOCK_SLACK, last_changes
from scrapy_freshness.pages.page import Flag, Indices, Mask, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.planner import backoff

MOST_ENTRY_PAGES = 100
_FEWEST_GONE, _PROBED_SHARE, _MOST_PROBES, _TRIES_A_RETURN = 5, 0.1, 3, 8

Reasons = NDArray[np.uint8]
"""A `FetchReason` for each page, and zero for one that is not downloaded."""


class Eligibility:
    """Arrays over the table, valid until its next refresh."""

    def __init__(
        self, context: Context, table: PageTable, unlinked: Unlinked, lists: ListIndex, asked: Mask
    ) -> None:
        """`asked` are pages that the spider is known to ask for, whatever the last run said."""
        config, now, rows, has = context.config, context.now(), table.rows, table.has
        self._table, self._conditions = table, Conditions(only_changes=config.emit == "changed")
        self.now = now
        gone, failing, was_unlinked = has(Flag.GONE), rows["failures"] > 0, unlinked.mask(table)
        self.linked = asked | ~was_unlinked
        self.kept = ~self.linked & unlinked.kept(table, now) & has(Flag.HAS_REQUEST)
        self.in_plan = self.linked | self.kept
        reachable = self.in_plan & ~gone & (rows["obstacle"] != FetchReason.REFUSED)
        self.counted, self.failing = reachable & has(Flag.SEEN), reachable & failing

        self.lost = among(table.details["delivery"], context.deliveries.lost)
        stamped = rows["run"] == context.fleet.run.id
        self.queued = stamped & has(Flag.QUEUED)
        by_the_dead = among(table.details["worker"], context.fleet.dead) | self.lost
        self.answered = self.queued | (stamped & ~by_the_dead)
        self.downloaded = stamped & ~self.queued & (rows["reason"] != FetchReason.REPLAY)
        self.resting = now < backoff.rests_until(table, config, now)
        self.paused = among(rows["host"], context.pauses.long_ids())
        """Their hosts have asked for a pause that is too long to wait for."""

        waited, healthy = np.abs(now - rows["attempted"]), self.counted & ~failing
        is_old = waited >= config.min_interval
        self.by_rows = among(rows["pagination_id"], lists.by_rows)
        """The pages of the lists that are read by their rows, and choose their own revisits."""
        self.may = self.counted & (~failing | backoff.recovered(table)) & is_old & ~self.paused
        self.may &= ~self.by_rows
        """Those that the model may pick."""

        retired = gone & ~self.linked & (rows["failures"] >= backoff.RETIRED)
        retry = (gone & was_unlinked & asked) | (failing & ~self.resting & ~retired)
        retry |= gone & has(Flag.DOUBTED)
        is_list = (rows["role"] >= Role.LIST) & ~self.by_rows
        duties = {
            FetchReason.INTERRUPTED: has(Flag.INTERRUPTED),
            FetchReason.RETRY: retry | (has(Flag.ERRED) & is_old & config.has_budget),
            FetchReason.RECHECK: healthy & has(Flag.DOUBTED),
            FetchReason.LIST: healthy & is_list & (not config.budget),
            FetchReason.LIST_END: healthy & is_old & table.mask(lists.series_ends),
            FetchReason.UNVERIFIED: (
                healthy & has(Flag.NOT_MODIFIED) & among(rows["host"], context.hosts.distrusted)
            ),
            # Once the clock had caught up with it, it would seem to have just been downloaded.
            FetchReason.MISDATED: (
                self.counted & (rows["attempted"] > now + CLOCK_SLACK) & (not config.has_budget)
            ),
        }
        self.held_back = self.paused
        """The pages that the plan leaves alone, whatever is due."""
        if config.continuous:
            # The entry chain repeats a login as a whole. One step alone could end the session.
            step = (rows["role"] == Role.LOGIN) & (waited <= 2 * config.entry_interval)
            self.held_back, self.may = self.paused | step, self.may & ~step
            duties[FetchReason.LIST] &= waited >= config.entry_interval
            # A reading begins with its list's head, unless the start requests bring that anyway.
            ends = duties.pop(FetchReason.LIST_END) | (table.mask(lists.heads) & ~has(Flag.START))
            ends &= healthy & (waited >= config.entry_interval)
            lagging = behind(table, self.in_plan & ~self.by_rows) & is_old
            duties[FetchReason.PAGINATION] = ends | lagging
        elif not config.has_budget:
            duties[FetchReason.RETRY][self._gone_probes()] = True
        self.due: Reasons = np.select(
            [self.held_back, *duties.values()], np.array([0, *duties], np.uint8), np.uint8(0)
        )
        """Why the plan picks each ahead of the model's choice, as far as the budget allows."""

    @property
    def flags(self) -> NDArray[np.uint32]:
        """Each page's flags, with those that are never stored."""
        passing = np.uint32(Flag.RESTING) * self.resting | np.uint32(Flag.LOST) * self.lost
        return np.asarray(self._table.rows["flags"] | passing)

    @cached_property
    def must(self) -> Reasons:
        """Why each page is downloaded when it is asked for, whatever the plan and the budget."""
        return self.decide()

    def decide(self, picks: Reasons | None = None, entry: Mask | None = None) -> Reasons:
        """Call `decide` for an ordinary request to each page, once for pages that are alike."""
        rows, reasons = self._table.rows, np.zeros(len(self._table), np.uint8)
        kinds = np.bitwise_and(self.flags, FLAGS_READ | Flag.FORCED, dtype=np.uint64)
        for column in (rows["role"], rows["obstacle"], picks, entry):
            kinds <<= np.uint64(8)
            kinds |= np.uint8(0) if column is None else column
        for kind in distinct(kinds).tolist():
            role, obstacle, pick, is_entry = (kind & 0xFFFFFFFF).to_bytes(4)
            page = Summary(flags=kind >> 32, role=role, obstacle=obstacle)
            request = Demand(FetchReason(pick), bool(is_entry), page.has(Flag.FORCED))
            reasons[kinds == kind] = max(decide(page, request, self._conditions), 0)
        return reasons

    def _gone_probes(self) -> Indices:
        """A few of the linked pages that have long been gone, and more for each that is back."""
        table, gone = self._table, self._table.has(Flag.GONE) & self.linked
        resting = np.flatnonzero(gone & self.resting & ~self.answered)
        probes = min(math.ceil(_PROBED_SHARE * gone.sum()), _MOST_PROBES)
        count = probes * (gone.sum() >= _FEWEST_GONE) - (gone & self.downloaded).sum()
        count += _TRIES_A_RETURN * (table.has(Flag.RECOVERED) & self.downloaded).sum()
        return resting[np.argsort(table.rows["attempted"][resting], kind="stable")[: max(count, 0)]]


def entry_chain(table: PageTable) -> Mask:
    """The pages that every run begins with. Of too many start pages, the most visited count."""
    starts = np.flatnonzero(table.has(Flag.START) & starts_entry(table.rows["flags"]))
    entry: Mask = table.rows["role"] == Role.LOGIN
    entry[starts[np.argsort(table.histories["visits"][starts])[-MOST_ENTRY_PAGES:]]] = True
    return entry


def starts_entry(flags: int | NDArray[np.uint32]) -> bool | Mask:
    """Whether a start page with these flags belongs to the entry chain, while that has room."""
    return (flags & Flag.EVER_REQUESTS != 0) | (
        flags & (Flag.EVER_ITEMS | Flag.SIBLINGS_YIELD) == 0
    )


def behind(table: PageTable, in_plan: Mask) -> Mask:
    """The pages that were last downloaded before a change was found in their paginated list.

    They may have gained or lost rows from their siblings.
    """
    rows = table.rows
    pages = np.flatnonzero(in_plan & (rows["pagination_id"] != 0) & (rows["failures"] == 0))
    names, lists = np.unique(rows["pagination_id"][pages], return_inverse=True)
    np.maximum.at(latest := np.zeros(len(names)), lists, last_changes(table.histories[pages]))
    return table.mask(table.keys[pages[rows["attempted"][pages] < latest[lists]]])
