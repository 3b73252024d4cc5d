"""A bad run is doubted, and the first healthy run after it is whole."""

import pytest

from tests.crawling import ShopSpider
from tests.histories import Market
from tests.website import Shop, html, redirect


@pytest.fixture
def market(site, crawls):
    """It has been crawled twice."""
    market = Market(site, crawls, products=48, sections=2)
    market.crawl(), market.crawl()
    return market


def heard(news, *runs):
    return sorted(path for run in runs for kind, path in run.signals if kind == news)


def warns(run):
    return "until later runs bear it out" in run.log


def overrule(site, pages):
    """Returns a function that undoes it."""
    usual = site.guard
    site.guard = lambda hit: pages.get(hit.path) or usual(hit)
    return pages.clear


@pytest.mark.parametrize("cause", ["an empty front page", "empty lists", "a depth limit"])
def test_a_run_without_links_costs_no_history(site, market, cause):
    mend = overrule(site, {"/": html("<p>Welcome.</p>", "Shop")} if "front" in cause else {})
    market.outage = cause if cause == "empty lists" else None
    bad = market.crawl(DEPTH_LIMIT=int("depth" in cause))
    assert (bad.items, warns(bad)) == ([], True)
    assert bad.claim < 0.1
    mend()
    market.outage = None
    back = market.crawl()
    assert back.truth == 1
    assert heard("gone", bad, back) == heard("new", bad, back) == []
    assert len(back.fetched("/p/")) < 40


def test_lists_that_stay_empty_are_not_claimed_and_are_doubted_again_next_time(market):
    for length in 4, 1:
        market.outage = "empty lists"
        runs = [market.crawl() for _ in range(length)]
        assert warns(runs[0])
        assert max(run.claim for run in runs) < 0.1
        market.outage = None
        assert market.crawl().truth == 1


def test_four_days_of_404(market):
    market.outage = "404"
    runs = [market.crawl() for _ in range(4)]
    assert warns(runs[0])
    assert heard("gone", *runs) == []
    assert max(run.claim for run in runs) < 0.1
    market.outage = None
    assert market.crawl().truth == 1


def test_a_week_of_503_while_prices_move(market):
    market.outage = "503"
    for _ in range(7):
        market.edit(market.prices)
        run = market.crawl()
        assert len(run.items) == 48
        assert run.claim < 0.1
    market.outage = None
    assert market.crawl().truth == 1


def test_the_first_healthy_run_rests_on_no_304(site, crawls):
    market = Market(site, crawls, products=20, offered=["validators"])
    market.crawl()
    market.outage, market.lying = "503", {"validators"}
    market.crawl(FRESHNESS_BUDGET="100%/run")
    market.edit(market.prices)
    market.outage = None
    assert market.crawl().truth == 1


def test_a_list_that_answers_404_and_returns_with_a_new_product(site, crawls):
    market = Market(site, crawls, products=48, sections=8)
    market.crawl()
    market.outage, market.down = "404", [0]
    runs = [market.crawl() for _ in range(4)]
    assert warns(runs[0])
    assert all(run.claim <= run.truth + 0.05 for run in runs)
    market.outage = None
    market.add()
    assert market.crawl().truth == 1


def test_a_section_that_is_taken_off_the_front_page_stops_counting(site, market):
    overrule(site, {"/": html('<ul><li><a class="list" href="/list/0">List 0</a></ul>', "Shop")})
    claims = [market.crawl().claim for _ in range(3)]
    assert max(claims[:2]) < 0.6
    assert claims[2] > 0.95


def test_deleted_products_that_redirect_to_an_error_page_are_gone(site, crawls):
    market = Market(site, crawls, products=120)
    market.crawl()
    dead = sorted(map(market.path, range(5, 120, 10)))
    error = html("<p>Sorry, that page does not exist.</p>", "Page not found")
    overrule(site, dict.fromkeys(dead, redirect("/error")) | {"/error": error})
    runs = [market.crawl(FRESHNESS_BUDGET="100%/run") for _ in range(4)]
    assert (heard("gone", *runs), heard("changed", *runs)) == (dead, [])


@pytest.mark.parametrize("target", ["/tv", "/index.php?route=product&product_id=3"])
def test_a_product_that_moves_to_a_short_address_is_not_gone(site, shop, crawls, target):
    crawls.settings["FRESHNESS_BUDGET"] = "100%/run"
    first = crawls.run(ShopSpider)
    site.pages[target], site.pages["/p/3"] = site.pages["/p/3"], redirect(target, 301)
    runs = [crawls.run(ShopSpider) for _ in range(4)]
    assert heard("gone", *runs) == []
    assert all(run.data == first.data for run in runs)


def test_most_products_answer_404_for_a_day(site, crawls):
    shop = Shop(site, products=90)
    for _ in range(3):
        crawls.run(ShopSpider)
    for number in range(60):
        del site.pages[f"/p/{number}"]
    run = crawls.run(ShopSpider)
    assert (run.signals, run.stat("items/removed"), len(run.items)) == ([], 0, len(shop.prices))


def test_pages_that_have_long_been_gone_are_found_when_they_return(site, crawls):
    shop = Shop(site, products=60)
    for number in range(12):
        del site.pages[f"/p/{number}"]
    for _ in range(10):
        run = crawls.run(ShopSpider)
    assert len({f"/p/{number}" for number in range(12)} & {*run.paths}) <= 3
    shop.publish()
    assert len(crawls.run(ShopSpider).items) == 60


def test_an_old_page_does_not_take_the_place_of_a_lost_one_with_another_date(site, crawls):
    days = [f"/p/2026-{month:02}-{day:02}" for month in range(1, 6) for day in range(1, 21)]
    site.pages |= {path: html(f"<p>The news of {path}.</p>", path) for path in days}
    site.pages["/"] = html('<a class="list" href="/list/0">News</a>')
    for listed in days, days[40:]:
        links = "".join(f'<li><a class="p" href="{path}">News</a>' for path in listed)
        site.pages["/list/0"] = html(f"<ul>{links}</ul>")
        run = crawls.run(ShopSpider)
    assert "did not ask for 40 of its" in run.log
