"""Which page is taken to have set a cookie that has appeared in a browser context."""

import pytest

from scrapy_freshness.crawl.browser_cookies import ContextCookies

SITE = {"www.shop.test", "shop.test", "test"}


def cookie(value, name="region", domain=".shop.test"):
    return {"name": name, "value": value, "domain": domain, "path": "/"}


def one_by_one(*contents):
    """The verdict on each of a row of pages, given the context's cookies after it."""
    context, verdicts = ContextCookies(), []
    for began, cookies in enumerate(contents):
        context.update(cookies, 2 * began + 1)
        verdicts.append(context.attribute(SITE, "parse", 2 * began))
    return verdicts


def test_a_new_value_counts_and_one_that_stays_does_not():
    verdicts = one_by_one([], [cookie("us")], [cookie("us")], [cookie("de")])
    assert verdicts == [(0, False), (1, True), (0, False), (2, True)]


def test_a_cookie_that_every_page_renews_has_two_givers():
    verdicts = one_by_one(*([cookie(str(number))] for number in range(4)))
    assert verdicts == [(1, True), (2, True), (3, False), (4, False)]


@pytest.mark.parametrize(("third", "expected"), [("seen_3f0", (3, False)), ("store", (1, True))])
def test_names_that_differ_in_an_id_are_one_cookie(third, expected):
    cookies = [cookie("1", name) for name in ("seen_17", "seen_a2b", third)]
    assert one_by_one(cookies[:1], cookies[:2], cookies)[-1] == expected


@pytest.mark.parametrize(
    ("domain", "counts"), [("www.shop.test", True), (".shop.test", True), (".ads.test", False)]
)
def test_only_the_sites_own_cookies_count(domain, counts):
    assert one_by_one([cookie("de", domain=domain)]) == [(int(counts), counts)]


def test_of_pages_that_overlap_each_has_the_rank_and_each_callbacks_first_is_a_giver():
    context = ContextCookies()
    context.update([cookie("de")], now=5)
    assert context.attribute(SITE, "product", began=0) == (1, True)
    assert context.attribute(SITE, "product", began=1) == (1, False)
    assert context.attribute(SITE, "region", began=2) == (1, True)
    assert context.attribute(SITE, "list", began=6) == (0, False)
