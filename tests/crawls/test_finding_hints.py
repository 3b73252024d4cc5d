"""A crawl finds sitemaps and feeds, and requests them within its budget and its bounds."""

import json
import random
from contextlib import closing

import pytest
from scrapy import Request
from scrapy.spiders import SitemapSpider

from scrapy_freshness.hints.sources import known_sources
from scrapy_freshness.stores import open_store
from tests.crawling import START, ShopSpider, wait_for
from tests.hints.sites import DatedShop, changed_products, index, iso, products, rss, urlset
from tests.website import Answer, Site, redirect


@pytest.fixture
def shop(site, crawls):
    crawls.settings["FRESHNESS_NAMESPACE"] = "shop"
    return DatedShop(site, crawls, 60)


def own(run):
    """The requests that are not for the shop's pages."""
    return [path for path in run.paths if path != "/" and not path.startswith(("/p/", "/list/"))]


def robots(site, *paths, rules=""):
    lines = "".join(f"Sitemap: {site.url(path) if path[0] == '/' else path}\n" for path in paths)
    site.pages["/robots.txt"] = f"User-agent: *\n{rules}\n{lines}"


def sources(crawls):
    with closing(open_store(crawls.settings["FRESHNESS_STORE"], "shop")) as store:
        return {one.url.removeprefix(crawls.site.url("")): one for one in known_sources(store)}


def serve_parts(shop, count, date=max):
    parts = {f"/part{n}.xml": range(n, 60, count) for n in range(count)}
    for path, numbers in parts.items():
        shop.serve(path, urlset, numbers)
    shop.site.pages["/sitemap.xml"] = lambda hit: index(
        (shop.site.url(path), date(shop.edited[n] for n in numbers))
        for path, numbers in parts.items()
    )


@pytest.mark.parametrize("obeys", [True, False])
def test_the_sitemap_that_robots_txt_names_is_followed(site, shop, crawls, obeys):
    crawls.settings["ROBOTSTXT_OBEY"] = obeys
    robots(site, shop.serve("/maps/all.xml", urlset))
    assert own(crawls.run(ShopSpider)) == ["/robots.txt"] * obeys
    assert own(crawls.run(ShopSpider)) == ["/robots.txt", "/maps/all.xml"]
    shop.reprice(7, 41)
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="6/run")
    assert own(run) == ["/robots.txt", "/maps/all.xml"]
    assert run.stat("requests/sitemaps") == 2 - obeys
    assert changed_products(run) == products(7, 41)
    found = sources(crawls)["/maps/all.xml"]
    assert (found.kind, found.configured, found.pages, found.given_up) == ("sitemap", False, 60, "")


def test_an_advertised_feed_is_followed(site, shop, crawls):
    shop.serve("/feed", rss, range(20))
    head = '<link rel="alternate" type="application/rss+xml" href="{}">'
    site.guard = lambda hit: (
        hit.path == "/" and head.format("feed") + head.format("comments") + site.pages["/"]
    )
    crawls.run(ShopSpider)
    shop.reprice(3, 11)
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="12/run")
    assert own(run) == ["/robots.txt", "/sitemap.xml", "/feed"]
    assert changed_products(run) == products(3, 11)


def test_a_json_feed_of_recent_changes_is_followed_by_its_titles_and_its_silence(
    site, shop, crawls
):
    def feed(hit):
        items = [
            {"url": f"/diff/{n}", "title": f"Product {n}", "date_modified": iso(shop.edited[n])}
            for n in sorted(shop.edited, key=shop.edited.get, reverse=True)[:10]
        ]
        return Answer(json.dumps({"items": items}), headers={"Content-Type": "application/json"})

    link = '<link rel="alternate" type="application/json" href="{}">'
    head = link.format("/wp-json/wp/v2/pages/2") + link.format("/recent.json")
    site.pages["/recent.json"] = feed
    site.guard = lambda hit: hit.path == "/" and head + site.pages["/"]
    crawls.run(ShopSpider)
    for edited in ((31, 45), (22, 58), (13, 31)):
        shop.reprice(*edited)
        run = crawls.run(ShopSpider, FRESHNESS_BUDGET="12/run")
        assert changed_products(run) == products(*edited)
        assert [path for path in own(run) if "json" in path] == ["/recent.json"]
    assert sources(crawls)["/recent.json"].pages == 60


def test_entries_match_across_spellings_and_redirects(site, shop, crawls):
    def sitemap(hit):
        spellings = ["https://www.{}/", "http://{}?utm_source=map", "http://{}/moved"]
        return urlset(
            (spellings[n % 3].format(url.removeprefix("http://")), date)
            for n, (url, date) in enumerate(shop.dates())
        )

    def moved(hit):
        path = hit.path.removesuffix("/moved")
        if path.startswith("/p/") and int(path[3:]) % 3 == 2:
            return redirect(f"{path}/moved", 301) if path == hit.path else site.pages[path]
        return None

    site.pages["/sitemap.xml"], site.guard = sitemap, moved
    crawls.run(ShopSpider)
    shop.reprice(30, 31, 32)
    assert changed_products(crawls.run(ShopSpider, FRESHNESS_BUDGET="8/run")) == products(
        30, 31, 32
    )
    assert sources(crawls)["/sitemap.xml"].pages == 60


def test_only_the_parts_whose_dates_moved_are_read(site, shop, crawls):
    serve_parts(shop, 4)
    crawls.run(ShopSpider)
    assert len(own(crawls.run(ShopSpider))) == 6
    assert own(crawls.run(ShopSpider, days=10)) == ["/robots.txt", "/sitemap.xml"]
    shop.reprice(6)
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="8/run")
    assert own(run) == ["/robots.txt", "/sitemap.xml", "/part2.xml"]
    assert changed_products(run) == products(6)


def test_a_304_is_as_good_as_a_reading(site, shop, crawls):
    """The budget leaves the freshness to rest on the sitemap's silence."""
    sitemap, status = urlset(shop.dates()).body, 304
    site.pages["/sitemap.xml"] = lambda hit: (
        Answer(status=status)
        if hit.headers.get("if-none-match") == '"1"'
        else Answer(sitemap, headers={"ETag": '"1"'})
    )
    crawls.settings |= {
        "FRESHNESS_SITEMAPS": [site.url("/sitemap.xml")],
        "FRESHNESS_BUDGET": "0/run",
    }
    claims = {}
    for status in (304, 503):
        crawls.settings["FRESHNESS_NAMESPACE"] = f"answers-{status}"
        crawls.run(ShopSpider)
        run = crawls.run(ShopSpider, days=5, RETRY_ENABLED=False)
        claims[status] = run.stat("expected_freshness")
    assert 1 - claims[304] < 0.8 * (1 - claims[503])


def test_dates_that_never_move_are_given_up(site, shop, crawls):
    site.pages["/sitemap.xml"], rng = urlset(shop.dates()), random.Random(1)
    for _ in range(7):
        crawls.run(ShopSpider, FRESHNESS_BUDGET="40/run")
        shop.reprice(*rng.sample(range(60), 50))
    assert sources(crawls)["/sitemap.xml"].given_up == "its dates say little about changes"


def test_nothing_is_asked_of_a_path_or_host_that_the_spider_does_not_visit(site, shop, crawls):
    with closing(Site()) as other:
        elsewhere = other.url("/sitemap.xml")  # allowed_domains lets it through
        robots(
            site, "/private/a.xml", elsewhere, "/away.xml", "/in.xml", rules="Disallow: /private"
        )
        site.pages["/away.xml"] = redirect(elsewhere)
        site.pages["/in.xml"] = redirect("/private/b.xml")
        site.pages["/sitemap.xml"] = index([(elsewhere, START), (site.url("/private/c"), START)])
        crawls.run(ShopSpider)
        run = crawls.run(ShopSpider)
    assert sorted(own(run)) == ["/away.xml", "/in.xml", "/robots.txt", "/sitemap.xml"]
    assert not other.hits


def test_what_the_spider_reads_is_not_downloaded_twice(site, shop, crawls):
    serve_parts(shop, 2)
    robots(site, "/sitemap.xml")

    class FromSitemap(SitemapSpider):
        name, allowed_domains = "shop", ShopSpider.allowed_domains
        sitemap_urls = [site.url("/robots.txt")]
        parse = ShopSpider.parse_product

    assert [crawls.run(FromSitemap).stat("requests/sitemaps") for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("setting", ["FRESHNESS_BUDGET", "FRESHNESS_HOST_BUDGET"])
@pytest.mark.parametrize(("budget", "each_run"), [("3/run", 0), ("8/run", 2), ("8/day", 2)])
def test_found_sources_take_at_most_a_quarter_of_a_budget(shop, crawls, setting, budget, each_run):
    serve_parts(shop, 5)
    crawls.run(ShopSpider)
    for day in range(3):
        shop.reprice(*range(20))
        run = crawls.run(ShopSpider, **{setting: budget})
        renewals = bool(day and each_run)  # of robots.txt
        assert len(own(run)) == each_run + renewals
        assert len(run.paths) - 1 <= int(budget[0])


def test_a_clock_that_ran_ahead_is_not_believed(shop, crawls):
    shop.serve("/sitemap.xml", urlset)
    crawls.settings["FRESHNESS_BUDGET"] = "8/run"
    crawls.run(ShopSpider)
    crawls.run(
        ShopSpider,
        days=400,
        FRESHNESS_SITEMAPS=[shop.site.url("/sitemap.xml")],
        FRESHNESS_BUDGET="0/run",
    )
    crawls.advance(-400)
    shop.reprice(9, 50)
    assert changed_products(crawls.run(ShopSpider)) == products(9, 50)


def test_a_secret_in_a_parts_url_is_used_but_not_stored(site, shop, crawls):
    part = shop.serve("/part.xml", urlset) + "?token=0f3a9c77d1e24b58"
    site.pages["/index.xml"], site.etags = index([(part, START)]), True
    crawls.settings["FRESHNESS_SITEMAPS"] = [site.url("/index.xml")]
    for _ in range(2):
        assert own(crawls.run(ShopSpider)) == ["/index.xml", part.removeprefix(site.url(""))]
    stored = (path.read_bytes() for path in (crawls.folder / "store").rglob("*") if path.is_file())
    assert b"0f3a9c77d1e24b58" not in b"".join(stored)


def test_found_sources_go_through_the_spiders_proxy(site, shop, crawls):
    with closing(Site()) as proxy:
        proxy.guard = lambda hit: site.pages.get(hit.path.removeprefix(site.url("")))
        shop.serve("/sitemap.xml", urlset)

        class Proxied(ShopSpider):
            async def start(self):
                yield Request(site.url("/"), meta={"proxy": proxy.url("")})

        crawls.run(Proxied)
        assert own(crawls.run(Proxied)) == []
    assert site.url("/sitemap.xml") in [hit.path for hit in proxy.hits]


@pytest.mark.parametrize("budget", [None, "240/day"])
def test_a_worker_that_stays_open_finds_and_follows_a_sitemap(site, shop, crawls, budget):
    shop.serve("/sitemap.xml", urlset)
    crawls.run(ShopSpider)
    worker = crawls.start(ShopSpider, FRESHNESS_MODE="continuous", FRESHNESS_BUDGET=budget)

    def advance_until(path):
        first = len(site.hits)

        def is_asked():
            crawls.advance(1 / 1000)
            return path in [hit.path for hit in site.hits[first:]]

        wait_for(is_asked)

    advance_until("/sitemap.xml")
    shop.edited[33] = shop.now()
    advance_until("/sitemap.xml")
    advance_until("/p/33")
    worker.send()
    run = worker.wait()
    assert "Traceback" not in run.log
    assert run.stat("requests/revisited/hinted") >= 1


def test_a_found_sitemap_that_is_bad_costs_one_quiet_request(site, shop, crawls):
    site.pages["/sitemap.xml"] = Answer(headers={"Content-Length": 2**30})
    crawls.run(ShopSpider)
    run = crawls.run(ShopSpider)
    assert own(run) == ["/robots.txt", "/sitemap.xml"]
    assert "Sitemap http" not in run.log
    assert "larger than the limit" in sources(crawls)["/sitemap.xml"].given_up


def test_a_configured_sitemap_that_stays_missing_is_logged_once(site, crawls):
    DatedShop(site, crawls, 10)
    crawls.settings["FRESHNESS_SITEMAPS"] = [site.url("/sitemap.xml")]
    runs = [crawls.run(ShopSpider, days=2) for _ in range(2)]
    assert [(len(own(run)), run.log.count("answered 404")) for run in runs] == [(1, 1), (1, 0)]
