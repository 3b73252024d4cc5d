"""No freshness is claimed that was not earned, whatever sources and clocks say."""

import os
from statistics import mean

import pytest

from tests.crawling import ShopSpider
from tests.histories import History, Market, longest_boast

SEEDS = range(int(os.environ.get("TEST_SEEDS", 5)))


def names(run):
    return {item["name"] for item in run.items}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_histories(site, crawls, seed):
    history, steps = History(seed, site, crawls), []
    for step in history:
        steps.append(step)
        assert 0 <= step.run.claim <= 1
        if step.has_recovered:
            assert names(step.run) == names(crawls.plain(ShopSpider))
    assert longest_boast(steps) < 3, "\n".join(map(str, [history, *steps]))


def edit_in_turns(market, runs, every=10):
    """Each run comes after an edit of another few products."""
    for turn in range(runs):
        market.edit(list(market.prices)[turn % every :: every])
        yield market.crawl()


def test_a_sitemap_whose_dates_stop_moving_is_found_out(site, crawls):
    market = Market(site, crawls, offered=["sitemap"])
    *_, honest = edit_in_turns(market, 5)
    assert honest.truth == 1
    assert len(honest.hits) < 35
    market.lying = {"sitemap"}
    *_, last = edit_in_turns(market, 4)
    assert last.truth >= 0.9  # no more is missed than one run's edits, of four


@pytest.mark.parametrize("lying", [set(), {"cards"}], ids=["shown", "not shown"])
def test_an_edit_of_everything_is_caught_whatever_the_cards_show(site, crawls, lying):
    market = Market(site, crawls, offered=["cards"])
    list(edit_in_turns(market, 4, every=30))
    market.lying = lying
    market.edit(market.prices)
    assert market.crawl().truth == 1


def test_hourly_runs_catch_an_edit_of_everything_after_a_quiet_month(site, crawls):
    market = Market(site, crawls)
    for days in 10, 10, 10, 1 / 24, 1 / 24:
        quiet = market.crawl(days)
    assert len(quiet.hits) < 25
    market.edit(market.prices)
    assert market.crawl(1 / 24).truth == 1


@pytest.mark.parametrize("skew", [365, -365])
def test_a_wrong_clock_leaves_no_trace(site, crawls, skew):
    market = Market(site, crawls)
    list(edit_in_turns(market, 3))
    market.skew = skew
    market.crawl(), market.crawl()
    market.skew = 0
    runs = list(edit_in_turns(market, 3))
    assert all(run.truth >= 0.9 and abs(run.claim - run.truth) <= 0.1 for run in runs)


def test_a_clock_that_stays_a_year_ahead_does_not_make_the_pages_seem_quiet(site, crawls):
    market = Market(site, crawls)
    list(edit_in_turns(market, 3))
    market.skew = 365
    assert mean(run.truth for run in edit_in_turns(market, 4)) >= 0.95


def test_a_clock_that_steps_back_does_not_make_old_downloads_seem_new(site, crawls):
    market = Market(site, crawls)
    list(edit_in_turns(market, 3))
    market.skew = -2
    market.crawl()
    market.edit(market.prices)
    assert market.crawl().truth == 1


def test_a_sample_that_a_wrong_clock_has_dated_does_not_excuse_a_later_one(site, crawls):
    market = Market(site, crawls)
    market.crawl(), market.crawl()
    market.edit(market.prices)
    market.crawl()
    market.skew = -2
    assert not market.crawl().stat("sample/pages")  # all are downloaded, for their dates
    market.edit(market.prices)
    assert market.crawl().truth == 1  # at the very time that the last sample bears


def test_a_hint_is_not_overruled_by_a_false_304(site, crawls):
    market = Market(site, crawls, offered=["cards", "validators"])
    list(edit_in_turns(market, 3))
    market.lying = {"validators"}
    market.edit([7, 8])
    assert market.crawl().truth == 1


def test_what_false_304s_hid_is_downloaded_once_they_are_found_out(site, crawls):
    market = Market(site, crawls, offered=["validators"])
    market.crawl()
    market.lying = {"validators"}
    assert market.crawl(FRESHNESS_BUDGET="100%/run").stat("requests/not_modified") > 50
    market.edit(list(market.prices)[10:])
    run = market.crawl()
    assert "with a doubtful 304" in run.log
    assert run.stat("validators/distrusted_hosts") == 1
    assert run.truth == 1


def test_validators_that_are_mended_are_used_again(site, crawls):
    market = Market(site, crawls, offered=["validators"])
    market.crawl()
    for lying in {"validators"}, set():
        market.lying = lying
        market.edit(market.prices)
        market.crawl()
        run = market.crawl(FRESHNESS_BUDGET="100%/run")
        assert run.truth == 1
        assert bool(run.stat("requests/not_modified")) == (not lying)


def test_the_summary_names_hints_that_come_too_soon(site, crawls):
    market = Market(site, crawls, offered=["cards"])
    market.crawl()
    market.edit([7, 8])
    assert "and so wait for a later run: 2." in market.crawl(10 / 86_400).log
