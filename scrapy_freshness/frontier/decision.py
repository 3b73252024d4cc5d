"""Download or replay? This module alone answers that, for crawls, the simulator and `explain`."""

from collections.abc import Container
from typing import NamedTuple

from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason

FLAGS_READ = (
    Flag.SEEN
    | Flag.GONE
    | Flag.HAS_LINKS
    | Flag.REQUESTED
    | Flag.UNDELIVERED
    | Flag.EXPIRED
    | Flag.RESTING
    | Flag.LOST
    | Flag.HAS_RESPONSE
)
"""The flags of a page on which `decide` depends."""

_SETTLED = FetchReason.UNTRACKED, FetchReason.REPEATED, FetchReason.UNLINKED
_NEVER_SKIPPED = FetchReason.COOKIE, FetchReason.REPEATED, FetchReason.DAMAGED


class Demand(NamedTuple):
    """What `decide` needs to know of a request."""

    pick: FetchReason = FetchReason.PENDING  # the plan's or its list's reason, or REPLAY
    entry: bool = False  # the run cannot do without the site's own answer to it
    forced: bool = False  # it has `freshness_force`
    links_only: bool = False  # another visit answers the page, and this one needs its links
    outdated: bool = False  # it names another version of the page than the stored one


class Conditions(NamedTuple):
    """What `decide` needs to know of the run."""

    full: bool = False  # FRESHNESS_MODE is "full"
    only_changes: bool = False  # FRESHNESS_EMIT is "changed"
    entry_failed: bool = False  # a login has failed, or every start page
    paused_hosts: Container[int] = ()  # they have asked for a pause too long to wait for


def decide(page: Summary, request: Demand, run: Conditions) -> FetchReason:
    """Why the request is downloaded, or else REPLAY or SKIP. The first rule that applies wins.

    PENDING says that the answer hangs on the plan, which has not yet been asked.
    """
    pick, obstacle = request.pick, FetchReason(page.obstacle)
    # With `changed` output, a page that leads nowhere has nothing to give unless it is downloaded.
    gives_token = obstacle is FetchReason.SECRET and not page.items
    skippable = run.only_changes and not (page.leads or gives_token or obstacle in _NEVER_SKIPPED)
    if pick in _SETTLED:
        return pick
    if not (page.has(Flag.SEEN | Flag.GONE) or (skippable and page.has(Flag.RESTING))):
        return FetchReason.NEW
    if request.links_only and not request.entry:
        return obstacle
    # While a login or the start pages fail, the site would not give what it gave.
    halted = (
        run.entry_failed
        and page.has(Flag.HAS_RESPONSE)
        and not (run.full or page.has(Flag.EXPIRED))
    )
    if request.entry:
        return FetchReason.REPLAY if halted else FetchReason.ENTRY
    if request.forced:
        return FetchReason.FORCED
    if (run.full or page.has(Flag.REQUESTED)) and not halted:
        return FetchReason.FULL if run.full else FetchReason.REQUESTED
    if obstacle and not skippable:
        return obstacle
    is_owed = page.has(Flag.UNDELIVERED) and not page.has(Flag.RESTING)
    if obstacle and (is_owed or page.has(Flag.LOST)):
        return FetchReason.UNDELIVERED
    if not (run.entry_failed or page.host in run.paused_hosts):
        if request.outdated:
            return FetchReason.OUTDATED
        if pick not in (FetchReason.REPLAY, FetchReason.SKIP):
            return pick
    return FetchReason.SKIP if obstacle or page.has(Flag.EXPIRED) else FetchReason.REPLAY
