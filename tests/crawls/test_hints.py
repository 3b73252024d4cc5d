"""Sitemaps, feeds and list pages tell a run where to look, as far as they have proved true."""

import gzip
from contextlib import closing

import pytest
from scrapy import Request
from scrapy.spiders import SitemapSpider, XMLFeedSpider

from tests.crawling import DAY, START, ShopSpider
from tests.hints.sites import (
    XML,
    DatedShop,
    atom,
    changed_products,
    gzipped,
    index,
    products,
    rss,
    urlset,
)
from tests.website import Answer, PricedShop, Site, html


@pytest.fixture
def dated(site, crawls):
    return DatedShop(site, crawls)


def test_every_format_is_followed_on_top_of_the_budget(site, dated, crawls):
    children = [
        dated.serve("/plain.xml", urlset, range(10)),
        dated.serve("/packed.xml.gz", gzipped, range(10, 20)),
    ]
    site.pages["/index.xml"] = index((url, START) for url in [*children, site.url("/index.xml")])
    site.pages["/robots.txt"] = f"User-agent: *\nSitemap: {site.url('/index.xml')}\n"
    feeds = [dated.serve("/rss", rss, range(20, 30)), dated.serve("/atom", atom, range(30, 40))]
    crawls.settings["FRESHNESS_SITEMAPS"] = ",".join([site.url("/robots.txt"), *feeds])
    crawls.run(ShopSpider)
    dated.reprice(3, 14, 25, 36)
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="4/run")
    assert run.fetched("/p/") == changed_products(run) == products(3, 14, 25, 36)
    assert (run.stat("requests/sitemaps"), len(run.paths)) == (6, 1 + 6 + 4)


def test_a_sitemap_adds_no_pages(site, shop, crawls):
    site.pages["/unlinked"] = html("<p>No page links here.</p>")
    site.pages["/sitemap.xml"] = urlset([(site.url("/unlinked"), START + DAY / 2)])
    run = crawls.run(ShopSpider, FRESHNESS_SITEMAPS=[site.url("/sitemap.xml")])
    assert "/sitemap.xml" in run.paths
    assert "/unlinked" not in run.paths
    assert len(run.items) == 20


def test_a_sitemap_spider_needs_no_setting(site, dated, crawls):
    parts = {f"/part{n}.xml.gz": range(10 * n, 10 * n + 10) for n in range(4)}
    for path, numbers in parts.items():
        dated.serve(path, gzipped, numbers)
    site.pages["/index.xml"] = lambda hit: index(
        (site.url(path), max(dated.edited[n] for n in numbers)) for path, numbers in parts.items()
    )

    class FromSitemap(SitemapSpider):
        name, allowed_domains = "shop", ShopSpider.allowed_domains
        sitemap_urls = [site.url("/index.xml")]
        parse = ShopSpider.parse_product

    crawls.run(FromSitemap)
    dated.reprice(12, 17)
    run = crawls.run(FromSitemap, FRESHNESS_BUDGET="6/run")
    assert changed_products(run) == products(12, 17)
    assert len(run.items) == 40


def test_a_feed_spider_needs_no_setting(dated, crawls):
    class FromFeed(XMLFeedSpider):
        name, allowed_domains = "shop", ShopSpider.allowed_domains
        start_urls = [dated.serve("/rss", rss)]
        parse_product = ShopSpider.parse_product

        def parse_node(self, response, node):
            yield Request(node.xpath("link/text()").get(), self.parse_product)

    crawls.run(FromFeed)
    dated.reprice(5, 31)
    assert crawls.run(FromFeed, FRESHNESS_BUDGET="2/run").fetched("/p/") == products(5, 31)


@pytest.mark.parametrize("budget", [None, "8/run"])
def test_a_price_on_a_list_leads_to_its_product_in_the_same_run(site, crawls, budget):
    shop = PricedShop(site, products=60, lists=3)
    crawls.run(ShopSpider)
    shop.lists[1].insert(0, shop.lists[0].pop())
    shop.reprice(7, 32, 57)
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET=budget)
    assert changed_products(run) == products(7, 32, 57)
    assert len(run.fetched("/p/")) < 40
    assert len(run.items) == 60


def test_a_lying_source_is_no_longer_followed_but_an_honest_one_is(site, dated, crawls):
    """The feed calls other pages new each day, so only revisits can show that it lies."""

    def lies(hit):
        day = round((dated.now() - START) / DAY)
        return rss((url, dated.now() - 60) for url, _ in dated.dates(range(20 + day % 4, 40, 4)))

    site.pages["/rss"] = lies
    sources = [site.url("/rss"), dated.serve("/sitemap.xml", urlset, range(20))]
    crawls.settings |= {"FRESHNESS_SITEMAPS": sources, "FRESHNESS_BUDGET": "8/run"}
    crawls.run(ShopSpider)
    for day in range(3):
        dated.reprice(day, day + 10)
        crawls.run(ShopSpider)
    dated.reprice(5, 6, 15, 16)
    assert crawls.run(ShopSpider, FRESHNESS_BUDGET="4/run").fetched("/p/") == products(5, 6, 15, 16)


def test_bad_sitemaps_are_logged_once_and_the_run_goes_on(site, dated, crawls):
    future = [(url, START + 400 * DAY) for url, _ in dated.dates(range(20, 40))]
    bad = {
        "/missing": (None, "the server answered 404"),
        "/cut": (Answer("<urlset><url><loc>/p/1</lo", headers=XML), "it is not well-formed XML"),
        "/page": ("<html><p>Welcome.</p></html>", "it is an HTML page"),
        "/bomb": (Answer(gzip.compress(bytes(2**20), 1) * 65), "it is larger than the limit"),
        "/huge": (Answer(headers={"Content-Length": 2**30}), "it is larger than the limit"),
        "/future": (urlset(future), "20 of its dates lie in the future"),
    }
    crawls.run(ShopSpider)
    site.pages |= {path: answer for path, (answer, _) in bad.items()}
    site.pages["/index.xml"] = index((site.url(path), START) for path in bad)
    sources = [*map(site.url, ["/index.xml", *bad]), dated.serve("/good", urlset, range(20))]
    dated.reprice(4, 9)
    run = crawls.run(ShopSpider, FRESHNESS_SITEMAPS=sources, FRESHNESS_BUDGET="2/run")
    for path, (_, cause) in bad.items():
        assert run.log.count(f"Sitemap {site.url(path)}: ") == 1
        assert f"Sitemap {site.url(path)}: {cause}" in run.log
    assert run.stat("errors/sitemaps") == len(bad)
    assert run.fetched("/p/") == products(4, 9)
    assert len(run.items) == 40


def test_an_index_leads_only_where_the_spider_may_go(site, shop, crawls):
    with closing(Site()) as other:
        offsite = other.url("/sitemap.xml").replace("127.0.0.1", "localhost")
        site.pages["/index.xml"] = index([(offsite, START)])
        run = crawls.run(ShopSpider, FRESHNESS_SITEMAPS=[site.url("/index.xml")])
    assert not other.hits
    assert f"Sitemap {offsite}: Scrapy refused it, by allowed_domains" in run.log


def test_the_first_hints_are_followed_although_the_target_is_met(site, crawls):
    shop = PricedShop(site, products=200, lists=4)
    crawls.settings["FRESHNESS_TARGET"] = 0.5
    crawls.run(ShopSpider)
    shop.reprice(3, 50, 121)
    assert crawls.run(ShopSpider, days=0.01).data == crawls.plain(ShopSpider).data
