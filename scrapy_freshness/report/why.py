"""The sentence with which `explain` says why the last run downloaded a page, or did not."""

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.frontier.decision import Conditions, Demand, decide
from scrapy_freshness.frontier.pauses import LONGEST_WAIT, pause_ends
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.planner import backoff
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.planner.runlog import last_settings
from scrapy_freshness.report import lists, words
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.units import format_duration


def explain_decision(snapshot: Snapshot, index: int, page: Summary, url: str) -> str:
    """Say what the last run did with a page and why. In continuous mode, say why it is due."""
    eligibility, answered = snapshot.eligibility, snapshot.answered[index]
    if snapshot.config.continuous:
        due = FetchReason(snapshot.reasons[index])
        if snapshot.every_run[index]:
            return f"Downloaded whenever the spider asks for it, because {due.cause}."
        if reason := (eligibility.queued[index] and page.reason) or due:
            return f"Due now, because {FetchReason(reason).cause}."
        return f"Not due now, because {_why_spared(snapshot, index, page, url, snapshot.config)}."
    run = "current run" if snapshot.workers else "last run"
    if answered and page.reason:
        return f"Downloaded in the {run}, because {FetchReason(page.reason).cause}."
    if (log := snapshot.last_log) and log.fetched and not log.reasons:
        return "The last run was made by an earlier release, which kept no reasons."
    conditions = Conditions(only_changes=snapshot.config.emit == "changed")
    # A skip leaves no trace.
    is_skippable = decide(page, Demand(FetchReason.REPLAY), conditions) is FetchReason.SKIP
    if not (answered or snapshot.last_log):
        cause = "its turn has not come" if snapshot.workers else "that run was cut short"
    elif answered or is_skippable or not eligibility.in_plan[index]:
        # The cause lies in the settings of that run, whatever they are now.
        then = Config.from_settings(last_settings(snapshot.store))
        cause = _why_spared(snapshot, index, page, url, then)
    else:
        cause = "that run ended without coming to it"
    is_stored = answered and not page.obstacle
    how = "Rebuilt" if page.has(Flag.JUST_REBUILT) else "Replayed"
    outcome = how if is_stored else "Not downloaded"
    return f"{outcome} in the {run}, because {cause}."


def _why_spared(snapshot: Snapshot, index: int, page: Summary, url: str, config: Config) -> str:
    """Say why a page got no download, trying the causes in the planner's order."""
    run = snapshot.run
    began = run.started if run and not config.continuous else snapshot.now
    if not snapshot.eligibility.in_plan[index]:
        return "the spider no longer asks for it"
    if snapshot.last_log and snapshot.last_log.entry_failure:
        return "the entry chain failed, so no revisits went out"
    if (until := pause_ends(snapshot.store, urls.host(url))) > began + LONGEST_WAIT:
        return f"its host asked for a pause until {words.moment(until)}"
    if backoff.rests_until(snapshot.table, snapshot.config, snapshot.now)[index] > began:
        failures = words.count(page.failures, "failure")
        return "it is gone" if page.has(Flag.GONE) else f"it rests after {failures}"
    if page.has(Flag.VERSIONED):
        return "its freshness_version was that of its last download"
    if page.attempted and abs(began - page.attempted) < config.min_interval:
        least = format_duration(config.min_interval)
        return f"its last download was within FRESHNESS_MIN_INTERVAL ({least})"
    its_list, was_read = lists.of_page(snapshot, index), snapshot.last_reading(page.pagination_id)
    if its_list and its_list.downloaded and was_read:
        return "the downloaded pages of its list showed which rows it holds"
    if its_list and its_list.by_rows and (was_read or config.continuous):
        unpaid = config.has_budget and not config.continuous
        return "the budget had no room for its list" if unpaid else "no page of its list was due"
    account = BudgetAccount(snapshot.store, config)
    hosts, pages = np.unique(snapshot.table.rows["host"][snapshot.counted], return_counts=True)
    account.advance(
        account.account.run, began, dict(zip(hosts.tolist(), pages.tolist(), strict=True))
    )
    if account.available != 0 and (account.host_caps() or {}).get(page.host) == 0:
        return f"its host's budget of {config.host_budget} went to downloads that were worth more"
    if config.budget and account.available and page.pagination_id:
        return f"the budget of {config.budget} had no room for the whole of its paginated list"
    if config.budget:
        return f"the budget of {config.budget} went to downloads that were worth more"
    return f"{words.share(config.target)} of the pages could be kept up to date without it"
