"""Each rule of `decide`, beside the nearest case in which it must not apply."""

import random
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from scrapy_freshness.config import Config
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.decision import FLAGS_READ, Conditions, Demand, decide
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.reasons import FetchReason as R
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.planner.planner import Planner
from scrapy_freshness.stores.protocol import Write
from tests.core.visits import page

ASK, PASSED, PICKED = Demand(), Demand(R.REPLAY), Demand(R.PLANNED)
ALL, CHANGED, FULL = Conditions(), Conditions(only_changes=True), Conditions(full=True)
FAILED, PAUSED = Conditions(entry_failed=True), Conditions(paused_hosts={5})
UNSTORED = page(obstacle=R.NOT_STORED)
LOADED = Flag.HAS_RESPONSE

CASES = {
    "a known page waits for the plan": (page(), ASK, ALL, R.PENDING),
    "the plan's pick stands": (page(), PICKED, ALL, R.PLANNED),
    "a page that it passes is replayed": (page(), PASSED, ALL, R.REPLAY),
    "a new page does not wait": (Summary(), ASK, ALL, R.NEW),
    "nor does it for a pause": (Summary(host=5), PASSED, PAUSED, R.NEW),
    "a gone page is not new": (Summary(flags=Flag.GONE, obstacle=0), PASSED, ALL, R.REPLAY),
    "a failing new page may rest": (Summary(flags=Flag.RESTING), PASSED, CHANGED, R.SKIP),
    "but not if all items are due": (Summary(flags=Flag.RESTING), PASSED, ALL, R.NEW),
    "the entry chain is downloaded": (page(), Demand(entry=True), ALL, R.ENTRY),
    "unless it has failed": (page(LOADED), Demand(entry=True), FAILED, R.REPLAY),
    "and has something to replay": (UNSTORED, Demand(entry=True), FAILED, R.ENTRY),
    "a forced page is downloaded": (page(LOADED), Demand(forced=True), FAILED, R.FORCED),
    "a request's force is not stored": (page(Flag.FORCED), PASSED, ALL, R.REPLAY),
    "full mode downloads": (page(), ASK, FULL, R.FULL),
    "even without a login": (page(LOADED), ASK, FULL._replace(entry_failed=True), R.FULL),
    "a page that has long failed is not replayed": (page(Flag.EXPIRED), PASSED, ALL, R.SKIP),
    "but may be tried again": (page(Flag.EXPIRED), Demand(R.RETRY), ALL, R.RETRY),
    "refetch outlasts a pause": (page(Flag.REQUESTED, host=5), ASK, PAUSED, R.REQUESTED),
    "an obstacle is its own reason": (page(obstacle=R.SECRET), PASSED, ALL, R.SECRET),
    "and goes before a pick": (page(obstacle=R.SECRET), PICKED, ALL, R.SECRET),
    "a garbled obstacle is damage": (page(obstacle=255), PASSED, CHANGED, R.DAMAGED),
    "a leaf without a response is skipped": (UNSTORED, PASSED, CHANGED, R.SKIP),
    "unless the plan picks it": (UNSTORED, PICKED, CHANGED, R.PLANNED),
    "one with links is not": (page(Flag.HAS_LINKS, obstacle=R.SECRET), PASSED, CHANGED, R.SECRET),
    "nor an emptied list": (page(role=Role.LIST, obstacle=R.SECRET), PASSED, CHANGED, R.SECRET),
    "nor one that gives a token": (page(obstacle=R.SECRET), PASSED, CHANGED, R.SECRET),
    "but one with items is": (page(items=1, obstacle=R.SECRET), PASSED, CHANGED, R.SKIP),
    "nor one that gives a cookie": (page(obstacle=R.COOKIE), PASSED, CHANGED, R.COOKIE),
    "lost output is replayed": (page(Flag.LOST), PASSED, CHANGED, R.REPLAY),
    "or else downloaded": (page(Flag.LOST, obstacle=R.NOT_STORED), PASSED, CHANGED, R.UNDELIVERED),
    "refused output waits for its back-off": (
        page(Flag.UNDELIVERED | Flag.RESTING, obstacle=R.NOT_STORED),
        PASSED,
        CHANGED,
        R.SKIP,
    ),
    "a failed login stops revisits": (page(LOADED), PICKED, FAILED, R.REPLAY),
    "so does the host's pause": (page(host=5), PICKED, PAUSED, R.REPLAY),
    "but not another's": (page(host=6), PICKED, PAUSED, R.PLANNED),
    "a new version overrules the plan": (page(), PASSED._replace(outdated=True), ALL, R.OUTDATED),
    "but waits for a failed login": (page(), Demand(outdated=True), FAILED, R.REPLAY),
    "links come from the store": (page(), Demand(R.FULL, links_only=True), FULL, R.REPLAY),
    "but a login from the site": (page(), Demand(entry=True, links_only=True), ALL, R.ENTRY),
    "a repeat is always sent": (page(LOADED), Demand(R.REPEATED), FAILED, R.REPEATED),
    "a lost page keeps its reason": (UNSTORED, Demand(R.UNLINKED), FULL, R.UNLINKED),
}


@pytest.mark.parametrize("case", CASES)
def test_rule(case):
    *arguments, expected = CASES[case]
    assert decide(*arguments) is expected


def random_cases(count):
    draw = random.Random(1)
    obstacles = [R.REPLAY] * 6 + [reason for reason in R if reason.group == "unstored"]
    for _ in range(count):
        summary = Summary(
            flags=draw.getrandbits(31),
            obstacle=draw.choice(obstacles),
            role=draw.choice(list(Role)),
            host=draw.choice([5, 6]),
        )
        pick = draw.choice([R.PENDING, R.REPLAY, R.PLANNED, R.SAMPLE])
        request = Demand(pick, *(draw.random() < 0.1 for _ in range(4)))
        yield summary, request, Conditions(*(draw.random() < 0.3 for _ in range(3)), {5})


def test_what_holds_for_any_page():
    for summary, request, run in random_cases(5000):
        reason = decide(summary, request, run)
        # Asked again with its own answer, as at admission, it stands by it.
        assert decide(summary, request._replace(pick=reason), run) is reason
        assert (
            decide(structs.replace(summary, flags=summary.flags & FLAGS_READ), request, run)
            is reason
        )
        assert reason is not R.PENDING or request.pick is R.PENDING
        if reason is R.SKIP and not summary.has(Flag.EXPIRED):
            assert run.only_changes
            assert not summary.leads
        if reason is R.REPLAY and summary.obstacle:
            assert run.entry_failed
            assert summary.has(Flag.HAS_RESPONSE)


@pytest.mark.parametrize("emit", ["all", "changed"])
def test_the_planner_and_explain_get_the_same_answers_for_the_whole_table(store, emit):
    stored = Flag.EXPIRED - 1
    pages = [structs.replace(each, flags=each.flags & stored) for each, _, _ in random_cases(300)]
    store.restore([Write(key, each.dump()) for key, each in enumerate(pages, 2)])
    planner = Planner(Context(store, replace(Config(), emit=emit), run=1))
    eligibility, rng = planner.refresh(), np.random.default_rng(1)
    picks, entry = rng.choice([0, R.HINTED], 300).astype(np.uint8), rng.random(300) < 0.1
    for at, reason in enumerate(eligibility.decide(picks, entry)):
        summary = Summary.load(planner.table.summary(at))
        request = Demand(R(picks[at]), entry[at], summary.has(Flag.FORCED))
        assert reason == max(decide(summary, request, Conditions(False, emit == "changed")), 0)
