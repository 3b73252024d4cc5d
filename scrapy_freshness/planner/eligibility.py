"""Where each page stands at one moment of a run: whether it must, may or may not be downloaded."""

import math

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.model import host_id
from scrapy_freshness.model.arrays import among, by_parts
from scrapy_freshness.model.history import CLOCK_SLACK, last_changes
from scrapy_freshness.model.traits import KIND
from scrapy_freshness.pages.page import Flag, Indices, Mask
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.estimates import PageEstimates

MOST_ENTRY_PAGES = 100
_LEAST_LISTED = 4
_FEWEST_GONE, _PROBED_SHARE, _MOST_PROBES, _TRIES_A_RETURN = 5, 0.1, 3, 8

Reasons = NDArray[np.uint8]


class Eligibility:
    """Arrays over the table, valid until its next refresh."""

    def __init__(
        self, context: Context, estimates: PageEstimates, unlinked: Unlinked, asked: Mask
    ) -> None:
        """`asked` are pages that the spider is known to ask for, whatever the last run said."""
        table, config, now = estimates.table, context.config, context.now()
        rows, has = table.rows, table.has
        seen, gone, failing = has(Flag.SEEN), has(Flag.GONE), rows["failures"] > 0
        was_unlinked = unlinked.mask(table)
        self.linked = asked | ~was_unlinked
        self.kept = ~self.linked & unlinked.kept(table, now) & has(Flag.HAS_REQUEST)
        self.in_plan = self.linked | self.kept
        refused = rows["obstacle"] == FetchReason.REFUSED
        self.counted = self.in_plan & seen & ~gone & ~refused

        self.failing = self.in_plan & failing & ~gone & ~refused

        self.lost = among(table.details["delivery"], context.deliveries.lost)
        stamped = rows["run"] == context.run.id
        self.queued = stamped & has(Flag.QUEUED)
        by_the_dead = among(table.details["worker"], context.fleet.dead) | self.lost
        self.answered = self.queued | (stamped & ~by_the_dead)
        self.downloaded = stamped & ~self.queued & (rows["reason"] != FetchReason.NONE)

        # With `changed`, a page that leads nowhere has nothing to give unless it is downloaded.
        self.optional = ~has(Flag.LEADS) & (config.emit == "changed")
        self.optional &= ~among(rows["obstacle"], (FetchReason.COOKIE, FetchReason.REPEATED))
        blocked = rows["obstacle"] != FetchReason.NONE
        rested = now >= estimates.rests_until(now)
        waited = np.abs(now - rows["attempted"])
        # The entry chain repeats a login as a whole. One step alone could end the session.
        step = has(Flag.LOGIN) & (waited <= 2 * config.entry_interval) & config.continuous
        self.must: Reasons = _first(
            (~seen & ~gone & rested, FetchReason.NEW),
            (has(Flag.REQUESTED) & ~step, FetchReason.REQUESTED),
            (has(Flag.FORCED), FetchReason.FORCED),
            (blocked & ~self.optional, rows["obstacle"]),
            (blocked & (self.lost | has(Flag.OWED) & rested), FetchReason.UNDELIVERED),
        )
        """Why each page is downloaded when it is asked for, whatever the budget."""

        retired = gone & ~self.linked & (rows["failures"] >= backoff.RETIRED)
        lists = not config.budget and list_pages(table, self.linked) & self.counted
        unverified = has(Flag.NOT_MODIFIED) & among(rows["host"], context.distrusted)
        misdated = rows["attempted"] > now + CLOCK_SLACK
        self.due: Reasons = _first(
            (has(Flag.INTERRUPTED), FetchReason.INTERRUPTED),
            (gone & was_unlinked & asked, FetchReason.RETRY),
            (failing & rested & ~retired, FetchReason.RETRY),
            (
                has(Flag.ERRED) & config.has_budget & (waited >= config.min_interval),
                FetchReason.RETRY,
            ),
            (
                lists & ~failing & (waited >= config.entry_interval * config.continuous),
                FetchReason.LIST,
            ),
            (unverified & self.counted & ~failing, FetchReason.UNVERIFIED),
            # Once the clock had caught up with it, it would seem to have just been downloaded.
            (misdated & self.counted & (not config.has_budget), FetchReason.MISDATED),
        )
        """Why each goes ahead of the model's picks, as far as the budget allows."""

        self.may = (
            self.counted & (~failing | estimates.recovered()) & (waited >= config.min_interval)
        )
        """Those that the model may pick."""
        if config.continuous:
            catches_up = behind(table, self.in_plan) & (self.due == FetchReason.NONE)
            self.due[catches_up & (waited >= config.min_interval)] = FetchReason.PAGINATION
            self.may &= ~step
            self.due[step] = FetchReason.NONE
        elif not config.has_budget:
            self.due[self._gone_probes(table, rested)] = FetchReason.RETRY
            series = rows["series"]
            needed = np.unique(series[((self.must | self.due) != 0) & self.in_plan & ~gone])
            together = (series != 0) & (self.due == FetchReason.NONE) & among(series, needed)
            self.due[together] = FetchReason.PAGINATION

        self.paused = among(rows["host"], list(map(host_id, context.pauses.long())))
        """Their hosts have asked for a pause that is too long to wait for."""
        self.may &= ~self.paused
        self.due[self.paused] = FetchReason.NONE

    def _gone_probes(self, table: PageTable, rested: Mask) -> Indices:
        """A few of the linked pages that have long been gone, and more for each that is back."""
        gone = table.has(Flag.GONE) & self.linked
        resting = np.flatnonzero(gone & ~rested & ~self.answered)
        probes = min(math.ceil(_PROBED_SHARE * gone.sum()), _MOST_PROBES)
        count = probes * (gone.sum() >= _FEWEST_GONE) - (gone & self.downloaded).sum()
        count += _TRIES_A_RETURN * (table.has(Flag.RECOVERED) & self.downloaded).sum()
        return resting[np.argsort(table.rows["attempted"][resting], kind="stable")[: max(count, 0)]]


def entry_chain(table: PageTable) -> Mask:
    """The pages that every run begins with. Which of too many they are shows in their visits."""
    starts = np.flatnonzero(table.has(Flag.START) & starts_entry(table.rows["flags"]))
    entry = table.has(Flag.LOGIN)
    most_visited = np.argsort(table.histories["visits"][starts])[-MOST_ENTRY_PAGES:]
    entry[starts[most_visited]] = True
    return entry


def starts_entry(flags: int | NDArray[np.uint32]) -> bool | Mask:
    """Whether a start page with these flags belongs to the entry chain, while that has room."""
    return (flags & Flag.EVER_REQUESTS != 0) | (flags & Flag.EVER_ITEMS == 0)


def list_pages(table: PageTable, linked: Mask) -> Mask:
    """Those that only list pages, and any through which several of another callback were found."""
    hubs = table.has(Flag.HAS_LINKS) & (table.rows["items"] > 0)
    if hubs.any():
        pages = np.flatnonzero(linked)
        parents = table.find(table.details["parent"][pages])
        kinds = by_parts(lambda part: table.histories["groups"][part][:, KIND], len(table))
        parents = parents[(parents >= 0) & (kinds[pages] != kinds[parents])]
        hubs &= np.bincount(parents, minlength=len(table)) >= _LEAST_LISTED
    return np.asarray(hubs | table.has(Flag.LISTS))


def behind(table: PageTable, in_plan: Mask) -> Mask:
    """The pages that were last downloaded before a change was found in their paginated list.

    They may have gained or lost rows from their siblings.
    """
    rows, mask = table.rows, np.zeros(len(table), bool)
    pages = np.flatnonzero(in_plan & (rows["series"] != 0) & (rows["failures"] == 0))
    names, series = np.unique(rows["series"][pages], return_inverse=True)
    latest = np.zeros(len(names))
    np.maximum.at(latest, series, last_changes(table.histories[pages]))
    mask[pages] = rows["attempted"][pages] < latest[series]
    return mask


def _first(*cases: tuple[Mask | bool, FetchReason | Reasons]) -> Reasons:
    """For each page, the reason of the first case that holds."""
    reasons = np.zeros(np.shape(cases[0][0]), np.uint8)
    for holds, reason in reversed(cases):
        np.copyto(reasons, np.asarray(reason, np.uint8), where=holds)
    return reasons
