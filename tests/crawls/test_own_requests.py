"""Requests for sitemaps and lost pages travel as the spider's do, are counted, and stay few."""

from contextlib import closing

import pytest
from scrapy import Request

from scrapy_freshness.planner.runlog import run_logs
from scrapy_freshness.stores import open_store
from tests.crawling import DAY, Loopback, ShopSpider, wait_for
from tests.hints.sites import DatedShop, urlset
from tests.website import Answer, Shop, Site, html, redirect

LOGIN = html('<form method="post"><input name="user"><input type="password" name="pw"></form>')
KEY = {"Authorization": "Bearer 0123456789abcdef", "X-Shop": "k7", "User-Agent": "shopper/1"}


@pytest.fixture
def shop(site, crawls):
    crawls.settings["FRESHNESS_NAMESPACE"] = "shop"
    shop = DatedShop(site, crawls, 60)
    shop.serve("/sitemap.xml", urlset)
    return shop


def delete(shop, *numbers):
    shop.lists = [[number for number in each if number not in numbers] for each in shop.lists]
    for number in numbers:
        del shop.prices[number]
    shop.publish()


def sending(**options):
    """A spider that gives each of its requests these options."""

    class Sending(ShopSpider):
        async def start(self):
            yield Request(self.base + "/", **options)

        def parse(self, response):
            yield from response.follow_all(css="a.list", callback=self.parse_list, **options)

        def parse_list(self, response):
            yield from response.follow_all(css="a.p", callback=self.parse_product, **options)

    return Sending


def logs(crawls):
    with closing(open_store(crawls.settings["FRESHNESS_STORE"], "shop")) as store:
        return run_logs(store)


class Gateway:
    """A plugin that the spider chooses by meta."""

    def process_request(self, request):
        if options := request.meta.get("gateway"):
            request.headers["Via"] = f"{options['country']} {request.meta['download_slot']}"


def test_they_have_the_spiders_credentials_agent_plugin_and_slot(site, shop, crawls):
    crawls.settings["DOWNLOADER_MIDDLEWARES"] = {Gateway: 700}
    meta = {"gateway": {"country": "de"}, "download_slot": "gate"}
    spider = sending(headers=KEY, cookies={"region": "north"}, meta=meta)
    crawls.run(spider)
    delete(shop, 4)
    run = crawls.run(spider)
    assert {"/robots.txt", "/sitemap.xml", "/p/4"} <= set(run.paths)
    for hit in run.hits:
        assert [hit.headers[name.lower()] for name in KEY] == [*KEY.values()]
        assert hit.headers["via"] == "de gate"
        assert "region=north" in hit.headers["cookie"]
    assert ("gone", "/p/4") in run.signals


def test_requests_that_are_held_back_show_the_route(site, shop, crawls):
    class Products(ShopSpider):
        async def start(self):
            for number in range(60):
                yield Request(site.url(f"/p/{number}"), self.parse_product, headers=KEY)

    crawls.run(Products)
    hit = next(hit for hit in crawls.run(Products).hits if hit.path == "/sitemap.xml")
    assert hit.headers["x-shop"] == "k7"


def test_they_use_and_renew_the_session_but_add_no_cookie(site, shop, crawls):
    site.pages["/"] = Answer(site.pages["/"], headers={"Set-Cookie": "visit=1"})
    site.pages["/robots.txt"] = Answer(headers={"Set-Cookie": "currency=EUR"})
    site.pages["/sitemap.xml"] = Answer(
        urlset(shop.dates()).body, headers={"Set-Cookie": "visit=2"}
    )
    crawls.run(ShopSpider)
    cookies = [(hit.path, hit.headers.get("cookie")) for hit in crawls.run(ShopSpider).hits]
    assert ("/sitemap.xml", "visit=1") in cookies
    assert cookies[-1][1] == "visit=2"


@pytest.mark.parametrize("by_default", [False, True])
def test_credentials_do_not_follow_a_redirect_to_another_origin(site, shop, crawls, by_default):
    spider = ShopSpider if by_default else sending(headers=KEY)
    crawls.settings["FRESHNESS_SITEMAPS"] = [site.url("/moved.xml")]
    crawls.settings["DEFAULT_REQUEST_HEADERS"] = (
        {"Authorization": "Bearer 0a1b2c3d"} if by_default else {}
    )
    with closing(Site()) as other:
        site.pages["/moved.xml"] = redirect(other.url("/map.xml"))
        other.pages["/map.xml"] = urlset(shop.dates())
        crawls.run(spider)
        delete(shop, 4)
        site.pages["/p/4"] = redirect(other.url("/p/4"))
        run = crawls.run(spider)
    assert {"/moved.xml", "/p/4"} <= {h.path for h in run.hits if "authorization" in h.headers}
    assert [hit.path for hit in other.hits] == ["/map.xml"] * 2
    assert all(hit.headers.keys().isdisjoint({"authorization", "x-shop"}) for hit in other.hits)
    assert run.stat("requests/sitemaps") == 2


def test_a_configured_host_gets_nothing_of_a_request_that_was_filtered(site, shop, crawls):
    with closing(Site()) as other:
        base = other.url("").replace("127.0.0.1", "localhost")
        other.pages["/map.xml"] = urlset(shop.dates())
        site.pages["/"] += f'<a class="list" href="{base}/list">Partner</a>'
        crawls.run(sending(headers=KEY), FRESHNESS_SITEMAPS=[f"{base}/map.xml"])
    assert [(hit.path, hit.headers.get("x-shop")) for hit in other.hits] == [("/map.xml", None)]


def test_no_file_is_requested_of_a_host_that_only_a_browser_visits(site, shop, crawls):
    spider = sending(meta={"playwright": True})
    crawls.run(spider)
    delete(shop, 4)
    run = crawls.run(spider, FRESHNESS_SITEMAPS=[site.url("/map.xml")])
    assert not [path for path in run.paths if path.endswith((".xml", ".txt"))]
    assert "/map.xml: it was not requested, since the spider's way to its host" in run.log
    assert ("gone", "/p/4") in run.signals


def test_no_file_is_sought_where_every_url_holds_a_key(site, shop, crawls):
    class Keyed(ShopSpider):
        paths = [f"/p/{number}?api_key=0f3a9c77d1e24b58" for number in range(60)]
        parse = ShopSpider.parse_product

    assert [crawls.run(Keyed).stat("requests/sitemaps") for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("answer", "is_gone"),
    [
        (Answer("Sign in", 401), False),
        (LOGIN, False),
        (redirect("/login"), False),
        (redirect("/?redirect=4"), False),
        (redirect("/?from=4"), True),
    ],
)
def test_a_refusal_or_a_login_page_is_no_deletion(site, shop, crawls, answer, is_gone):
    crawls.run(ShopSpider)
    delete(shop, 4)
    site.pages |= {"/p/4": answer, "/login": LOGIN, "/?redirect=4": site.pages["/"] + LOGIN}
    run = crawls.run(ShopSpider)
    assert "/p/4" in run.paths
    assert (("gone", "/p/4") in run.signals) == is_gone


def test_they_stop_at_a_retry_after_and_go_on_when_it_is_over(site, shop, crawls):
    lost = {f"/p/{number}" for number in range(4)}
    crawls.run(ShopSpider)
    delete(shop, *range(4))
    site.guard = lambda hit: hit.path in lost and Answer("", 429, {"Retry-After": 2 * DAY})
    assert len([p for p in crawls.run(ShopSpider, DOWNLOAD_DELAY=0.01).paths if p in lost]) == 1
    site.guard = None
    assert crawls.run(ShopSpider, FRESHNESS_SITEMAPS=[site.url("/map.xml")]).paths == ["/"]
    assert {path for news, path in crawls.run(ShopSpider, days=2).signals if news == "gone"} == lost


def test_a_worker_that_stays_open_renews_robots_txt_for_them(site, crawls):
    shop = DatedShop(site, crawls, 4)
    sitemap = shop.serve("/map.xml", urlset)
    worker = crawls.start(
        ShopSpider, FRESHNESS_MODE="continuous", FRESHNESS_SITEMAPS=[sitemap], ROBOTSTXT_OBEY=True
    )
    wait_for(lambda: crawls.advance(0.001) or "/map.xml" in [hit.path for hit in site.hits])
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /map.xml"
    crawls.advance(2)
    wait_for(lambda: crawls.advance(0.001) or "Scrapy refused it" in worker.log)
    worker.send()
    paths = worker.wait().paths
    assert "/map.xml" not in paths[paths.index("/robots.txt", 1) :]


def test_every_figure_counts_them(site, shop, crawls):
    crawls.run(ShopSpider)
    delete(shop, 4)
    shop.lists[0].remove(6)
    shop.publish()
    run, plain = crawls.run(ShopSpider), crawls.plain(ShopSpider)
    stats = ("entry", "revisited", "sitemaps")
    assert sum(run.stat(f"requests/{name}") for name in stats) == len(run.paths)
    log, saved = logs(crawls)[-1], len(plain.paths) - len(run.paths)
    assert (log.spent, log.full_crawl, log.saved) == (len(run.paths), len(plain.paths), saved)
    assert (log.reasons["unlinked"], log.other["sitemaps"]) == (2, 2)


def test_a_crawl_that_saves_nothing_spends_little_on_lost_pages(site, crawls):
    """Each day a fifth of the products are deleted, and as many are added."""
    shop, ours = Shop(site, products=0), 0
    for day in range(8):
        shop.prices = dict.fromkeys(range(6 * day, 6 * day + 30), 5)
        shop.lists = [list(shop.prices)]
        shop.publish()
        ours += len(crawls.run(ShopSpider, FRESHNESS_MODE="full").paths) * bool(day)
    assert 7 * 32 < ours <= 1.05 * 7 * 32


def test_urls_with_todays_date_are_not_asked_for_again_and_raise_no_doubt(site, shop, crawls):
    class Dated(Loopback):
        async def start(self):
            yield Request(f"{self.base}/list/0?day={day}")

        def parse(self, response):
            for link in response.css("a.p::attr(href)").getall()[:10]:
                yield response.follow(f"{link}?day={day}", self.parse_product)

        parse_product = ShopSpider.parse_product

    for day in "2030-03-30", "2030-03-31", "2030-04-01", "2030-04-02":
        run = crawls.run(Dated)
        assert [path.endswith(day) for path in run.paths] == [True] * 11
        assert "did not ask for" not in run.log
